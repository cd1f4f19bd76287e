"""The one photo reader: any supported file to upright sRGB pixels."""

import io
import math
import os
import re
import struct

import pillow_heif
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from scan_core.data.colour import convert_to_srgb, flatten_image, read_nclx_profile
from scan_core.data.files import PhotoFile
from scan_core.data.jpeg_repair import END_MARKER, is_missing_only_end_marker
from scan_core.data.metadata import Box
from scan_core.errors import PhotoError
lazy from scan_core.data.dicom import open_dicom

PhotoLike = str | os.PathLike[str] | PhotoFile | Image.Image

SHORT_SIDE = 1024
MAX_PIXELS = 260_000_000
_MAX_ASPECT_RATIO = 8
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
# Canon CR2, CR3 and CRW, Olympus ORF, Panasonic RW2, Fujifilm RAF and Sigma X3F.
_RAW_SIGNATURE = re.compile(rb"II\*\0....CR|....ftypcrx |II....HEAPCCDR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|FOVb", re.DOTALL)
_RAW_PHOTOMETRIC_INTERPRETATIONS = (32803, 34892)
_REDUCED_RESOLUTION_FLAG = 1
_EXIF_ERRORS = (SyntaxError, ValueError, TypeError, OSError, struct.error)
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
# Pillow's default limit refuses a 200 MP phone photo.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS


def read_photo(photo: PhotoLike, short_side: int = SHORT_SIDE) -> Image.Image:
    """Return the photo upright, in sRGB and without metadata, scaled down to `short_side` if it is larger."""
    if isinstance(photo, Image.Image):
        return _normalize_image(photo, short_side)
    file = photo if isinstance(photo, PhotoFile) else PhotoFile.from_path(photo)
    content = file.read()
    if not content:
        raise PhotoError(f"{file.path} is empty.")
    if _is_raw_photo(content):
        raise PhotoError(f"{file.path} is a camera raw photo, which SCAN does not develop. Export it as JPEG.")
    try:
        return _normalize_image(_decode_image(content, short_side), short_side)
    except UnidentifiedImageError as error:
        raise PhotoError(
            f"{file.path} is not a photo, or it is cut off or damaged. "
            "SCAN reads JPEG, HEIC, AVIF, WebP, PNG, TIFF, BMP, GIF and DICOM."
        ) from error
    except Image.DecompressionBombError as error:
        raise PhotoError(f"{file.path} has more than {MAX_PIXELS // 10**6} megapixels, which is the limit.") from error
    except Exception as error:  # The decoders raise a dozen unrelated types for damaged files.
        raise PhotoError(f"{file.path} is cut off or damaged ({error}).") from error


def read_region(photo: PhotoLike, box: Box | None, short_side: int) -> Image.Image:
    """Return the region inside `box`, decoded at the lowest resolution that gives it `short_side` pixels."""
    if box is None:
        return read_photo(photo, short_side)
    left, top, right, bottom = Box(*box).validate()
    image = read_photo(photo, min(math.ceil(short_side / min(right - left, bottom - top)), SHORT_SIDE))
    width, height = image.size
    return image.crop((int(left * width), int(top * height), math.ceil(right * width), math.ceil(bottom * height)))


def _is_raw_photo(content: bytes) -> bool:
    """DNG, NEF, ARW and PEF are TIFF files whose first image is sensor data or a thumbnail."""
    if _RAW_SIGNATURE.match(content):
        return True
    if not content.startswith((b"II*\0", b"MM\0*")):
        return False
    try:
        tags = Image.Exif()
        tags.load(content)
        return (
            ExifTags.Base.DNGVersion in tags
            or tags.get(ExifTags.Base.PhotometricInterpretation) in _RAW_PHOTOMETRIC_INTERPRETATIONS
            or (ExifTags.Base.SubIFDs in tags and _is_thumbnail(tags))
        )
    except _EXIF_ERRORS:
        return False  # Decoding reports the damage.


def _is_thumbnail(tags: Image.Exif) -> bool:
    return bool(tags.get(ExifTags.Base.NewSubfileType, 0) & _REDUCED_RESOLUTION_FLAG)


def _decode_image(content: bytes, short_side: int) -> Image.Image:
    if content[128:132] == b"DICM":
        return open_dicom(content, MAX_PIXELS)
    image = _open_image(content, short_side)
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO") or not is_missing_only_end_marker(content):
            raise
        image = _open_image(content + END_MARKER, short_side)
    if not image.info.get("icc_profile"):
        image.info["icc_profile"] = read_nclx_profile(image, content)
    return image


def _open_image(content: bytes, short_side: int) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    if image.format == "TIFF" and all(_is_thumbnail(page.getexif()) for page in ImageSequence.Iterator(image)):
        image.seek(0)  # Otherwise the iterator has stopped at the first page that is not a thumbnail.
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    image.draft(None, _compute_scaled_size(image.size, short_side))
    return image


def _compute_scaled_size(size: tuple[int, int], short_side: int) -> tuple[int, int]:
    scale = min(1, short_side / min(size), _MAX_ASPECT_RATIO * short_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _normalize_image(image: Image.Image, short_side: int) -> Image.Image:
    image.load()
    flat = flatten_image(image)
    # Scaling first keeps the transposition and the colour conversion cheap.
    scaled = flat.resize(_compute_scaled_size(flat.size, short_side), Image.Resampling.BILINEAR, reducing_gap=2)
    if (transposition := _get_transposition(image)) is not None:
        scaled = scaled.transpose(transposition)
    converted = convert_to_srgb(scaled, image.info.get("icc_profile"))
    converted.info = {}
    return converted


def _get_transposition(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TRANSPOSITIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _EXIF_ERRORS:
        return None  # Viewers ignore invalid EXIF.
