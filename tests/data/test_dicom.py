import io

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space

from scan_core import PhotoError, read_photo
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.storage.records import NewPhoto
from tests.synthetic_images import draw_skin, encode_image

IMAGE = draw_skin("ring", 0, (128, 96))
RGB, GREY = np.asarray(IMAGE), np.asarray(IMAGE.convert("L"))


def create_dicom(samples, interpretation, bit_count=8, frame=None, syntax=None, **tags):
    dataset, buffer = pydicom.Dataset(), io.BytesIO()
    dataset.PatientName, dataset.SOPClassUID = "SECRET", uid.VLPhotographicImageStorage
    dataset.set_pixel_data(samples, interpretation, bit_count)
    if frame:
        dataset.file_meta.TransferSyntaxUID, dataset.PixelData = syntax, encapsulate([bytes(frame)])
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.update(tags)
    dataset.save_as(buffer, enforce_file_format=True)
    return PhotoFile.from_bytes("arm.dcm", buffer.getvalue())


def assert_decodes_to(file, expected, tolerance=1):
    pixels = np.asarray(read_photo(file), float)
    assert np.abs(pixels - np.atleast_3d(expected)).mean() < tolerance


def remove_first_segment(jpeg):
    return jpeg[:2] + jpeg[4 + int.from_bytes(jpeg[4:6]) :]


@pytest.mark.parametrize("interpretation", ["RGB", "YBR_FULL"])
def test_uncompressed_colour(interpretation):
    assert_decodes_to(create_dicom(convert_color_space(RGB, "RGB", interpretation), interpretation), RGB)


@pytest.mark.parametrize("interpretation", ["RGB", "YBR_FULL_422"])
@pytest.mark.parametrize("has_marker", [True, False])
@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 2}, {"keep_rgb": True}], ids=str)
def test_jpeg_stream_overrules_the_photometric_interpretation(interpretation, has_marker, options):
    frame = encode_image(IMAGE, **options)
    frame = frame if has_marker else remove_first_segment(frame)
    file = create_dicom(RGB, "RGB", 8, frame, uid.JPEGBaseline8Bit, PhotometricInterpretation=interpretation)
    assert_decodes_to(file, RGB, tolerance=3)


def test_rgb_jpeg_without_any_sign_follows_the_tag():
    frame = remove_first_segment(encode_image(IMAGE, keep_rgb=True))
    frame = frame.replace(b"R\x11\0G\x11\0B\x11\0", b"\1\x11\0\2\x11\0\3\x11\0").replace(b"R\0G\0B\0", b"\1\0\2\0\3\0")
    assert b"R\x11" not in frame[:200]
    assert_decodes_to(create_dicom(RGB, "RGB", 8, frame, uid.JPEGBaseline8Bit), RGB, tolerance=3)


@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.JPEGLosslessSV1], ids=["jpeg-ls", "lossless"])
@pytest.mark.parametrize("interpretation", ["RGB", "YBR_FULL", "MONOCHROME2"])
def test_lossless_compression(syntax, interpretation):
    is_grey = interpretation == "MONOCHROME2"
    samples = GREY.astype(np.uint16) * 257 if is_grey else convert_color_space(RGB, "RGB", interpretation)
    bit_count = 8 * samples.itemsize
    if syntax == uid.JPEGLSLossless:
        frame = imagecodecs.jpegls_encode(samples)
    else:
        frame = imagecodecs.jpeg8_encode(samples, lossless=True, bitspersample=bit_count)
    assert_decodes_to(create_dicom(samples, interpretation, bit_count, frame, syntax), GREY if is_grey else RGB)
    with pytest.raises(PhotoError, match="cut off"):
        read_photo(create_dicom(samples, interpretation, bit_count, frame[: len(frame) // 2], syntax))


@pytest.mark.parametrize(
    ("samples", "interpretation", "tags"),
    [
        (GREY.astype("u2") * 16, "MONOCHROME2", {}),
        (GREY.astype("u2") * 2 + 1000, "MONOCHROME2", {"WindowCenter": [1256, 40], "WindowWidth": [512, 80]}),
        (4095 - GREY.astype("u2") * 16, "MONOCHROME1", {"WindowCenter": 2048, "WindowWidth": 4096}),
        (GREY.astype("i2") - 128, "MONOCHROME2", {"WindowCenter": 0, "WindowWidth": 256}),
        (
            GREY.astype("u2") + 500,
            "MONOCHROME2",
            {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": 256, "WindowWidth": 512},
        ),
    ],
    ids=["no window", "several windows", "inverted", "signed", "rescaled"],
)
def test_16_bit_grey_is_shown_through_its_window(samples, interpretation, tags):
    assert_decodes_to(create_dicom(samples, interpretation, 16, **tags), GREY, tolerance=1.5)


@pytest.mark.parametrize(
    ("bit_count", "dtype", "scale"), [(8, "u1", 1), (8, "<u2", 1), (16, "<u2", 257), (16, "<u2", 1)]
)
def test_palette(bit_count, dtype, scale):
    indexed, tags = IMAGE.quantize(), {}
    for name, entries in zip(["Red", "Green", "Blue"], np.resize(indexed.getpalette(), (256, 3)).T, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, bit_count]
        tags[f"{name}PaletteColorLookupTableData"] = (entries * scale).astype(dtype).tobytes()
    assert_decodes_to(create_dicom(np.asarray(indexed), "PALETTE COLOR", **tags), np.asarray(indexed.convert("RGB")))


def test_truncated_file_is_refused():
    with pytest.raises(PhotoError, match=r"arm\.dcm is cut off"):
        read_photo(PhotoFile.from_bytes("arm.dcm", create_dicom(RGB, "RGB").read()[:9000]))


def test_stored_copy_has_no_tags():
    file = create_dicom(RGB, "RGB")
    assert b"SECRET" in file.read()
    assert b"SECRET" not in NewPhoto.read(LabelledPhoto(file, "A")).jpeg


def test_rle_and_jpeg_2000():
    frame = encode_image(IMAGE, "JPEG2000", no_jp2=True)
    assert_decodes_to(create_dicom(RGB, "RGB", 8, frame, uid.JPEG2000Lossless), RGB)
    dataset, buffer = pydicom.dcmread(io.BytesIO(create_dicom(RGB, "RGB").read())), io.BytesIO()
    dataset.compress(uid.RLELossless)
    dataset.save_as(buffer)
    assert_decodes_to(PhotoFile.from_bytes("arm.dcm", buffer.getvalue()), RGB)
