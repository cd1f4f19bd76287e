"""Encoding photos for storage and display, as JPEG without metadata."""

import base64
import io

from PIL import Image

from scan_core.data.decoding import PhotoLike, read_photo

THUMBNAIL_SIDE = 288


def encode_jpeg(image: Image.Image, quality: int = 85) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality, subsampling="4:4:4" if quality > 90 else "4:2:0")
    return buffer.getvalue()


def create_thumbnail(photo: PhotoLike, short_side: int = THUMBNAIL_SIDE) -> bytes:
    return encode_jpeg(read_photo(photo, short_side))


def encode_data_uri(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()


def encode_stored_jpeg(original: bytes, image: Image.Image) -> bytes:
    """Return the bytes to store. An `original` without metadata is kept, so that re-importing never degrades it."""
    has_jfif_header = original[:11] == b"\xff\xd8\xff\xe0\x00\x10JFIF\x00"
    if has_jfif_header and original.find(b"\xff\xd9") == len(original) - 2 and not _has_extra_segment(original):
        decoded = Image.open(io.BytesIO(original))
        if (decoded.size, decoded.mode) == (image.size, "RGB"):
            return original
    return encode_jpeg(image, quality=94)


def _has_extra_segment(jpeg: bytes) -> bool:
    # Entropy-coded data never contains these markers, so this also finds them between a progressive file's scans.
    return any(jpeg.find(bytes([0xFF, marker]), 4) >= 0 for marker in (*range(0xE0, 0xF0), 0xFE))
