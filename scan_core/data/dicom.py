"""Decoding the first frame of a DICOM file as a viewer shows it. No other tags are kept."""

import io
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut, convert_color_space, pixel_array
lazy import imagecodecs

from scan_core.arrays import Pixels
from scan_core.data.colour import infer_range, scale_to_8_bit

_ADOBE_RGB_SEGMENT = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def open_dicom(content: bytes, max_pixels: int) -> Image.Image:
    dataset = pydicom.dcmread(io.BytesIO(content))
    if "PixelData" not in dataset:
        raise ValueError("this DICOM file has no pixel data")
    if dataset.Rows * dataset.Columns > max_pixels:
        raise Image.DecompressionBombError
    samples = _decode_frame(dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels = _apply_palette(samples, dataset)
    elif samples.ndim == 2:
        pixels = _apply_window(samples, dataset)
    else:
        pixels = samples if samples.dtype == np.uint8 else scale_to_8_bit(samples, *infer_range(samples))
    image = Image.fromarray(pixels)
    image.info["icc_profile"] = dataset.get("ICCProfile")
    return image


def _decode_frame(dataset: pydicom.Dataset) -> NDArray[Any]:
    """Return the first frame, [rows, columns] or [rows, columns, 3] in RGB."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        return pixel_array(dataset, index=0)
    frame = get_frame(dataset.PixelData, 0, number_of_frames=int(dataset.get("NumberOfFrames") or 1))
    if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit) and dataset.BitsStored == 8:
        return _decode_lossy_jpeg(frame, dataset)
    if b"\xff\xd9" not in frame[-16:]:
        raise ValueError("its compressed frame has no end marker")
    shape = (dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)
    # A buffer of the declared size makes the decoder refuse a frame whose own header claims more.
    buffer = bytearray(int(np.prod(shape)) * dataset.BitsAllocated // 8)
    if syntax in uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(frame, out=buffer)  # type: ignore[arg-type]
    else:
        colour_space = "RGB" if dataset.SamplesPerPixel == 3 else None  # Equal spaces disable libjpeg's conversion.
        samples = imagecodecs.jpeg8_decode(frame, colorspace=colour_space, outcolorspace=colour_space, out=buffer)
    if samples.ndim == 3 and samples.shape != shape:
        samples = np.moveaxis(samples, 0, -1)
    if dataset.PixelRepresentation:  # Extend the sign bit.
        shift = 8 * samples.itemsize - dataset.BitsStored
        samples = (samples << shift).view(f"i{samples.itemsize}") >> shift
    is_ybr = dataset.PhotometricInterpretation.startswith("YBR")
    return np.asarray(convert_color_space(samples, "YBR_FULL", "RGB") if is_ybr else samples)


def _decode_lossy_jpeg(frame: bytes, dataset: pydicom.Dataset) -> Pixels:
    """Take the colour space from the JPEG stream, and from the often wrong tag only if the stream gives no sign."""
    image: Any = Image.open(io.BytesIO(frame), formats=["JPEG"])
    if image.width * image.height > dataset.Rows * dataset.Columns:
        raise ValueError("its JPEG frame is larger than its Rows and Columns")
    has_marker = "jfif" in image.info or "adobe" in image.info
    # Encoders subsample and quantize chroma differently from luma, and treat red, green and blue alike.
    has_chroma = len({component[1:] for component in image.layer}) > 1
    if dataset.PhotometricInterpretation == "RGB" and not has_marker and not has_chroma:
        image = Image.open(io.BytesIO(frame[:2] + _ADOBE_RGB_SEGMENT + frame[2:]), formats=["JPEG"])
    image.load()
    return np.asarray(image)


def _apply_palette(indices: NDArray[Any], dataset: pydicom.Dataset) -> Pixels:
    colours = apply_color_lut(indices, dataset)[..., :3]
    # Files hold 8-bit entries in the low or the high byte of 16-bit words, whatever their descriptors say.
    return scale_to_8_bit(colours, 0, 255 if colours.max() <= 255 else 65535)


def _apply_window(samples: NDArray[Any], dataset: pydicom.Dataset) -> Pixels:
    if dataset.get("VOILUTSequence") or (dataset.get("WindowCenter") is not None and dataset.get("WindowWidth")):
        values = apply_modality_lut(samples, dataset)
        values = np.rint(values).astype(np.int32) if dataset.get("VOILUTSequence") else values
        black, white = apply_voi_lut(np.array([-(2**30), 2**30]), dataset)
        pixels = scale_to_8_bit(apply_voi_lut(values, dataset), float(black), float(white))
    else:
        pixels = scale_to_8_bit(samples, *infer_range(samples))
    return 255 - pixels if dataset.PhotometricInterpretation == "MONOCHROME1" else pixels
