import io
import zipfile

import pytest

from scan_core import ScanError
from scan_core.outputs import CASE_REPORT, EVALUATION_REPORT, EXPORT, MAP_FILE, SUGGESTIONS_TABLE, open_output
from scan_core.services.labelling import serialize_suggestions


def create_zip(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    return buffer.getvalue()


OUTPUTS = {
    SUGGESTIONS_TABLE: serialize_suggestions([]),
    CASE_REPORT: b"<!doctype html>\n<title>SCAN case report</title>",
    EVALUATION_REPORT: b"<!doctype html>\n<title>SCAN evaluation</title>",
    MAP_FILE: b"<!doctype html>\n<title>SCAN: map of skin conditions</title>",
    EXPORT: create_zip("01 Acne/photo-0001.jpg", "labels.csv"),
}
USER_FILES = [
    b"\xff\xd8\xff\xe0 a photo",
    b"SQLite format 3\0" + OUTPUTS[EXPORT],
    b"path,label\na.jpg,Acne",
    OUTPUTS[SUGGESTIONS_TABLE].replace(b'"', b""),
    b"<!doctype html><title>A letter</title>",
    create_zip("Acne/a.jpg", "labels.csv"),
]


def write_output(path, output_type, content=b"new"):
    with open_output(path, output_type) as file:
        file.write(content)


@pytest.mark.parametrize("output_type", OUTPUTS, ids=lambda output_type: output_type.description)
def test_only_an_output_of_the_same_type_is_replaced(tmp_path, output_type):
    path = tmp_path / "output"
    for content in [b"", *OUTPUTS.values(), *USER_FILES]:
        path.write_bytes(content)
        if content in (b"", OUTPUTS[output_type]):
            write_output(path, output_type)
            assert path.read_bytes() == b"new"
        else:
            with pytest.raises(ScanError, match="was not replaced"):
                write_output(path, output_type)
            assert path.read_bytes() == content
    with pytest.raises(ScanError, match="was not replaced"):
        write_output(tmp_path, output_type)


def test_failed_write_keeps_the_earlier_output(tmp_path):
    write_output(tmp_path / "map.html", MAP_FILE, OUTPUTS[MAP_FILE])
    with pytest.raises(TypeError):
        write_output(tmp_path / "map.html", MAP_FILE, "not bytes")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [OUTPUTS[MAP_FILE]]


def test_file_created_during_the_write_is_kept(tmp_path):
    with pytest.raises(ScanError, match="was not replaced"), open_output(tmp_path / "x", MAP_FILE):
        (tmp_path / "x").write_bytes(USER_FILES[0])
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [USER_FILES[0]]
