import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from scan_core import PhotoError, read_photo
from scan_core.data.decoding import read_region
from scan_core.data.files import MAX_FILE_BYTES, PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Box
from scan_core.storage.records import NewPhoto
from tests.synthetic_images import draw_skin, encode_image

EXPECTED = draw_skin("spot", 0)
EXPECTED.paste((20, 160, 60), (0, 0, 80, 48))  # Marks a corner, to expose any rotation or reflection.


def decode_bytes(content, name="photo.jpg"):
    return read_photo(PhotoFile.from_bytes(name, content))


def compute_difference(image, expected=EXPECTED):
    assert (image.mode, image.size) == ("RGB", expected.size)
    return np.abs(np.asarray(image, float) - np.asarray(expected.convert("RGB"))).mean()


def encode_heic(image, **options):
    buffer = io.BytesIO()
    pillow_heif.from_pillow(image).save(buffer, quality=90, **options)
    return buffer.getvalue()


def encode_png_chunk(chunk_type, data):
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def encode_png(width, height, rows):
    header = encode_png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + encode_png_chunk(b"IDAT", zlib.compress(rows)) + encode_png_chunk(b"IEND", b"")
    )


FORMATS = {
    "progressive": lambda: encode_image(EXPECTED, progressive=True),
    "cmyk": lambda: encode_image(EXPECTED.convert("CMYK")),
    "multi-frame": lambda: encode_image(EXPECTED, "MPO", save_all=True, append_images=[ImageOps.invert(EXPECTED)]),
    "with a video": lambda: encode_image(EXPECTED) + b"\0\0\0\x18ftypmp42" + bytes(5000),
    "heic": lambda: encode_heic(EXPECTED),
    "avif": lambda: encode_image(EXPECTED, "AVIF"),
    "webp": lambda: encode_image(EXPECTED, "WEBP"),
    "alpha": lambda: encode_image(EXPECTED.convert("RGBA"), "PNG"),
    "palette": lambda: encode_image(EXPECTED.quantize(), "PNG"),
    "16-bit": lambda: encode_png(
        *EXPECTED.size, b"".join(b"\0" + row.repeat(2).tobytes() for row in np.asarray(EXPECTED))
    ),
    "tiff": lambda: encode_image(EXPECTED, "TIFF", quality=None),
    "bmp": lambda: encode_image(EXPECTED, "BMP"),
}


@pytest.mark.parametrize("image_format", FORMATS)
def test_each_format_is_detected_by_content(image_format, tmp_path):
    path = tmp_path / "皮膚 صورة é.PNG"
    path.write_bytes(FORMATS[image_format]())
    assert compute_difference(read_photo(path)) < 3


def test_16_bit_grey_is_scaled_not_clipped():
    grey = EXPECTED.convert("L")
    assert (
        compute_difference(decode_bytes(encode_image(Image.fromarray(np.asarray(grey, np.uint16) * 257), "PNG")), grey)
        == 0
    )


def test_transparency_is_white():
    assert decode_bytes(encode_image(Image.new("RGBA", (9, 9), (0, 0, 0, 0)), "PNG")).getpixel((4, 4)) == (
        255,
        255,
        255,
    )


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIC"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied(image_format, orientation):
    transpositions = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
    transpositions |= {6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}
    stored = EXPECTED.transpose(Image.Transpose[transpositions[orientation]]) if orientation > 1 else EXPECTED
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"exif": exif.tobytes()} | ({"quality": None} if image_format == "TIFF" else {})
    assert (
        compute_difference(
            decode_bytes(
                encode_heic(stored, **options)
                if image_format == "HEIC"
                else encode_image(stored, image_format, **options)
            )
        )
        < 3
    )


def create_display_p3_profile():
    """sRGB's profile with Display P3's primaries, as adapted to D50."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {b"rXYZ": (0.5151, 0.2412, -0.001), b"gXYZ": (0.292, 0.6922, 0.0419), b"bXYZ": (0.1571, 0.0666, 0.7841)}
    for tag, values in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(65536 * value) for value in values))
    return bytes(profile)


@pytest.mark.parametrize("save", [encode_image, encode_heic])
def test_display_p3_becomes_srgb(save):
    wide = ImageCms.profileToProfile(EXPECTED, ImageCms.createProfile("sRGB"), io.BytesIO(create_display_p3_profile()))
    wide.info.clear()
    assert compute_difference(decode_bytes(save(wide))) > 4
    assert compute_difference(decode_bytes(save(wide, icc_profile=create_display_p3_profile()))) < 2.5


def test_200_megapixels():
    image = decode_bytes(encode_image(Image.new("L", (16320, 12240), 90)))
    assert (image.size, image.getpixel((5, 5))) == ((1365, 1024), (90, 90, 90))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"Dear colleague", "is not a photo"),
        (encode_image(EXPECTED)[:4000], "cut off"),
        (encode_image(EXPECTED, "PNG")[:9000], "cut off"),
        (encode_png(17_000, 17_000, b""), "260 megapixels"),
    ],
    ids=range(5),
)
def test_error_names_the_file_and_the_cause(content, cause):
    with pytest.raises(PhotoError, match=f"arm.jpg .*{cause}"):
        decode_bytes(content, "arm.jpg")


def test_a_huge_file_is_refused_unread():
    with pytest.raises(PhotoError, match="limit is 500 MB"):
        read_photo(PhotoFile("film.jpg", MAX_FILE_BYTES + 1, lambda: pytest.fail("It was read.")))


def encode_tagged_jpeg():
    exif = Image.Exif()
    exif[0x010E] = "SECRET"
    return encode_image(EXPECTED, exif=exif)


@pytest.mark.parametrize(
    "content",
    [
        encode_tagged_jpeg(),
        encode_image(EXPECTED, comment="SECRET"),
        encode_image(EXPECTED, xmp=b"SECRET"),
        encode_image(EXPECTED) + b"SECRET",
    ],
    ids=["exif", "comment", "xmp", "trailer"],
)
def test_a_stored_photo_keeps_no_metadata(content):
    stored = NewPhoto.read(LabelledPhoto(PhotoFile.from_bytes("a", content), "A")).jpeg
    assert b"SECRET" in content
    assert b"SECRET" not in stored
    assert compute_difference(decode_bytes(stored)) < 3


def test_a_box_is_in_fractions_of_the_upright_photo():
    corner = read_region(EXPECTED, Box(0, 0, 0.25, 0.2), 224)
    assert (corner.size, corner.getcolors()) == ((80, 48), [(80 * 48, (20, 160, 60))])


@pytest.mark.parametrize(
    ("dtype", "white"), [("f4", 1), ("f4", 255), ("f4", 65535), ("u2", 1023), ("u2", 4095), ("i4", 255)]
)
def test_deep_samples_are_scaled_by_the_range_that_they_use(dtype, white):
    grey = EXPECTED.convert("L")
    samples = (np.asarray(grey) / 255 * white).astype(dtype)
    assert compute_difference(decode_bytes(encode_image(Image.fromarray(samples), "TIFF", quality=None)), grey) < 1


@pytest.mark.parametrize("image_format", ["HEIC", "AVIF"])
def test_display_p3_code_points_become_srgb(image_format):
    wide = ImageCms.profileToProfile(EXPECTED, ImageCms.createProfile("sRGB"), io.BytesIO(create_display_p3_profile()))
    wide.info.clear()
    content = encode_heic(wide, color_primaries=1) if image_format == "HEIC" else encode_image(wide, "AVIF")
    assert compute_difference(decode_bytes(content)) > 4
    assert compute_difference(decode_bytes(content.replace(b"colrnclx\0\x01", b"colrnclx\0\x0c"))) < 2.5


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"XX\0\0garbage!", b"II*\0", b"MM\0*\xff\xff\xff\xff"], ids=range(3))
def test_invalid_exif_is_ignored(image_format, exif):
    content = encode_image(EXPECTED, image_format, exif=b"Exif\0\0" + exif, dpi=(72, 72))
    assert compute_difference(decode_bytes(content)) < 3


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"optimize": True}], ids=str
)
def test_jpeg_may_lack_its_end_marker_but_no_pixel_data(options):
    content = encode_image(EXPECTED, **options)
    for missing_count in (1, 2):
        assert compute_difference(decode_bytes(content[:-missing_count]), decode_bytes(content)) == 0
    last_marker = max(content.rfind(bytes([0xFF, code])) for code in (0xC4, 0xDA, *range(0xD0, 0xD8)))
    for end in (-8, -40, -600, last_marker, content.rfind(b"\xff\xc4")):
        with pytest.raises(PhotoError, match="cut off"):
            decode_bytes(content[:end])


@pytest.mark.parametrize(
    "content",
    [
        encode_image(EXPECTED, "TIFF", quality=None, tiffinfo={254: 1, 50706: b"\x01\x04\0\0"}),
        encode_image(EXPECTED, "TIFF", quality=None, tiffinfo={254: 1, 330: 8}),
        b"II*\0\x10\0\0\0CR\x02\0" + bytes(200),
        b"FUJIFILMCCD-RAW 0201" + encode_image(EXPECTED),
    ],
    ids=["dng", "nef", "cr2", "raf"],
)
def test_raw_photo_is_refused_and_not_read_as_its_thumbnail(content):
    with pytest.raises(PhotoError, match=r"arm\.jpg is a camera raw photo"):
        decode_bytes(content, "arm.jpg")


def test_tiff_thumbnail_page_is_skipped():
    thumbnail, page = EXPECTED.reduce(8), EXPECTED.copy()
    page.encoderinfo = {"tiffinfo": {254: 0}}
    content = encode_image(thumbnail, "TIFF", quality=None, tiffinfo={254: 1}, save_all=True, append_images=[page])
    assert compute_difference(decode_bytes(content)) == 0


# 148 encodes 203 nits in PQ. The BT.2020 values are sRGB's red, (255, 0, 0), in those primaries.
@pytest.mark.parametrize(
    ("code_points", "stored", "expected"),
    [(b"\0\x09\0\x0d", (207, 74, 34), (255, 0, 0)), (b"\0\x09\0\x10", (148, 148, 148), (255, 255, 255))],
    ids=["bt.2020", "pq"],
)
def test_other_code_points(code_points, stored, expected):
    content = encode_image(Image.new("RGB", (32, 32), stored), "AVIF", quality=100)
    image = decode_bytes(content.replace(b"colrnclx\0\x01\0\x0d", b"colrnclx" + code_points))
    assert image.getpixel((9, 9)) == pytest.approx(expected, abs=8)
