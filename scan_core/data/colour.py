"""Converting decoded pixels to 8-bit sRGB."""

import io
import re
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms
lazy import imagecodecs

from scan_core.arrays import Floats, Pixels

_SRGB = ImageCms.createProfile("sRGB")
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_MAX_UNIT_RANGE_VALUE = 2  # Resampling and HDR overshoot 1 in a float image.
_NCLX_BOX = re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL)
_HEIF_HEADER_BYTES = 2**18
# ITU-T H.273 code points: the x and y of red, green and blue in BT.709, BT.2020, DCI-P3 and Display P3.
_BT709, _P3 = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06), (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
_PRIMARIES = {9: (0.708, 0.292, 0.17, 0.797, 0.131, 0.046), 11: _P3, 12: _P3}
_D65 = (0.3127, 0.329, 1.0)
_PQ_TRANSFER = 16
_PQ_REFERENCE_WHITE_NITS = 203


def scale_to_8_bit(values: NDArray[np.number], black: float, white: float) -> Pixels:
    scaled = (values.astype(np.float32) - black) * (255 / ((white - black) or 1))
    return np.asarray(np.rint(np.nan_to_num(scaled.clip(0, 255))), np.uint8)


def infer_range(values: NDArray[np.number]) -> tuple[float, float]:
    """Return black and white for samples whose file does not say: the smallest usual range that holds them."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if low < -0.1 * high or high >= 2 ** _BIT_DEPTHS[-1]:
        return low, high
    if values.dtype.kind == "f" and high <= _MAX_UNIT_RANGE_VALUE:
        return 0, 1
    return 0, next(2**depth - 1 for depth in _BIT_DEPTHS if high < 2**depth)


def flatten_image(image: Image.Image) -> Image.Image:
    """Return `image` with 8 bits a sample and transparency replaced by white, in mode RGB, L or CMYK."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        return Image.fromarray(scale_to_8_bit(values, *infer_range(values)))
    if image.has_transparency_data:
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return flat.convert("L" if image.mode in ("L", "LA") else "RGB")
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    transform = _build_transform(profile, image.mode) if profile else None
    return transform.apply(image) if transform else image.convert("RGB")


def read_nclx_profile(image: Image.Image, content: bytes) -> bytes | None:
    """Return an ICC profile for a HEIF or AVIF file that gives its colour space as code points."""
    if nclx := image.info.get("nclx_profile"):
        return _create_profile(nclx["color_primaries"], nclx["transfer_characteristics"])
    # Pillow does not expose an AVIF file's code points. Encoders write the primary image's properties first.
    if image.format == "AVIF" and (box := _NCLX_BOX.search(content, 0, _HEIF_HEADER_BYTES)):
        return _create_profile(box[1][0], box[2][0])
    return None


@cache
def _create_profile(primaries: int, transfer: int) -> bytes | None:
    if primaries not in _PRIMARIES and transfer != _PQ_TRANSFER:
        return None
    signal = np.linspace(0, 1, 1024)
    # Viewers show every other transfer function of a photo with sRGB's curve, which HLG is designed to allow.
    curve = _decode_pq(signal) if transfer == _PQ_TRANSFER else _decode_srgb(signal)
    chromaticities = np.reshape(_PRIMARIES.get(primaries, _BT709), (3, 2))
    xyy = np.column_stack([chromaticities, np.ones(3)]).ravel().tolist()
    table = np.rint(curve * 65535).astype(np.uint16)
    return bytes(imagecodecs.cms_profile("rgb", whitepoint=_D65, primaries=xyy, transferfunction=table))


def _decode_srgb(signal: Floats) -> Floats:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _decode_pq(signal: Floats) -> Floats:
    """Apply SMPTE ST 2084, and clip at the reference white of ITU-R BT.2408."""
    power = signal ** (1 / 78.84375)
    nits = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    return np.asarray(np.minimum(nits / _PQ_REFERENCE_WHITE_NITS, 1))


@lru_cache(maxsize=8)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        # A LittleCMS transform is thread-safe only without its one-pixel cache.
        return ImageCms.buildTransform(io.BytesIO(profile), _SRGB, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError:
        return None  # Viewers ignore a profile that is invalid or is for other channels.
