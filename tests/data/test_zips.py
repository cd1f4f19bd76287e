import random
import struct
import zipfile
import zlib

import inflate64
import pytest

from scan_core import PhotoError, ScanError, read_source
from scan_core.data.layout import Layout
from tests.data.source_files import read_photos, write_files, write_zip


@pytest.mark.parametrize(
    ("name", "encoding", "layout"),
    [
        ("Lúpus crônico", "cp850", Layout()),
        ("Sjögren 皮膚", "utf-8", Layout()),
        ("Экзема", "cp866", Layout(encoding="cp866")),
    ],
)
def test_names_without_the_utf8_flag(tmp_path, name, encoding, layout):
    placeholder = "#" * len(name.encode(encoding))
    path = write_zip(tmp_path / "x.zip", ["Röschen/b.jpg"], {f"{placeholder}/a.jpg": "x"})
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), name.encode(encoding)))
    assert read_photos(path, layout=layout) == [("a.jpg", name, ""), ("b.jpg", "Röschen", "")]


def write_deflate64_zip(path, content, declared_content):
    deflater = inflate64.Deflater()
    archive = bytearray(write_zip(path, [], {"Acne/a.jpg": deflater.deflate(content) + deflater.flush()}).read_bytes())
    for method_offset in (8, archive.rindex(b"PK\1\2") + 10):
        struct.pack_into("<H", archive, method_offset, 9)
        struct.pack_into("<I", archive, method_offset + 6, zlib.crc32(declared_content))
        struct.pack_into("<I", archive, method_offset + 14, len(declared_content))
    path.write_bytes(archive)
    return read_source(path).photos[0].file


def test_deflate64(tmp_path):
    content = 5 * random.Random(0).randbytes(40_000)  # Repeats beyond Deflate's 32 kB window.
    assert write_deflate64_zip(tmp_path / "x.zip", content, content).read() == content
    for declared_content in (content[:100], content[::-1]):
        with pytest.raises(PhotoError, match=r"a\.jpg cannot be extracted"):
            write_deflate64_zip(tmp_path / "y.zip", content, declared_content).read()


def test_members_with_one_path_are_all_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("Acne/a.jpg", "1")
        archive.writestr("./Acne/a.jpg", "2")
    assert sorted(photo.file.read() for photo in read_source(tmp_path / "x.zip").photos) == [b"1", b"2"]


def test_table_in_a_zip_cannot_read_files_outside_it(tmp_path):
    outside = write_files(tmp_path, ["outside.jpg"]) / "outside.jpg"
    table = f"path,label\n{outside},A\n../outside.jpg,A\ninside.jpg,A"
    source = read_source(write_zip(tmp_path / "x.zip", ["inside.jpg"], {"labels.csv": table}))
    assert [photo.file.name for photo in source.photos] == ["inside.jpg"]
    assert [problem.endswith("No such file.") for problem in source.problems] == [True, True]


def test_zip_beyond_the_compression_ratio_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("A/a.jpg", "x")
        archive.infolist()[0].file_size = 3_000_000_000
    with pytest.raises(ScanError, match=r"unpacks to 3\.0 GB"):
        read_source(tmp_path / "x.zip")
