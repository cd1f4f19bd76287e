"""Every stored format opens whole. The files in tests/formats were written by the release that introduced them."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from scan_core import Clinic, Library, ScanError, load_model, read_source
from scan_core.data.metadata import Basis, Box, Modality, PhotoMetadata
from scan_core.services.cases_results import load_result
from scan_core.storage.backup import BACKUP_FORMAT_VERSION, restore_backup
from scan_core.storage.case_records import CaseDetails, CaseStatus
from scan_core.storage.migrations import FORMAT_VERSION, MIGRATIONS
from scan_core.storage.records import NewPhoto
from tests.storage.helpers import VISIT_DATE, add_photo, dump_tables, get_contents, start_python
from tests.synthetic_images import create_photo_file

FORMATS_DIRECTORY = Path(__file__).parents[1] / "formats"
FIRST_METADATA = PhotoMetadata("p1", Modality.DERMOSCOPIC, Basis.HISTOLOGY, Box(0.1, 0.2, 0.8, 0.9), "drawn")

# A cache of one page makes SQLite write to the file before the commit, so the kill leaves a hot journal.
KILLED_MIGRATION_SCRIPT = """
import os, sqlite3, sys
from pathlib import Path
from scan_core.storage.database import Database

connect = sqlite3.connect

def connect_with_kill(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.execute("PRAGMA cache_size = 1")
    connection.set_trace_callback(lambda statement: sys.argv[2] in statement and os.kill(os.getpid(), 9))
    return connection

sqlite3.connect = connect_with_kill
Database(Path(sys.argv[1]))
"""


def copy_fixture(name, directory):
    return Path(shutil.copy(FORMATS_DIRECTORY / name, directory))


def dump_file(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone(), list(connection.iterdump())


def list_schema(library):
    return sorted(library.database.fetch_column("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL"))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_library_of_each_format_opens_whole(version, tmp_path, model, library):
    opened = Library.open(copy_fixture(f"library-{version}.sqlite", tmp_path))
    first, second = get_contents(opened)
    assert (first[0], first[1], first[3]) == (("Dark spot", "Notes", True), "spot.jpg", FIRST_METADATA)
    assert (second[0], second[3]) == (("Red ring", "", None), PhotoMetadata())
    assert opened.get_cluster_names("atlas") == {3: "My name"}
    assert list_schema(opened) == list_schema(library)
    result = Clinic(opened, model).classify(create_photo_file("ring", 9), taught_only=True)
    assert result.ranking[0].condition == "Red ring"


def test_format_2_keeps_cases_trash_and_undo_data(tmp_path, monkeypatch):
    monkeypatch.setattr("scan_core.storage.trash.RETENTION_DAYS", 36_500)
    library = Library.open(copy_fixture("library-2.sqlite", tmp_path))
    (case,) = library.cases.list_cases()
    assert case.details == CaseDetails("p2", VISIT_DATE, "Left shin", 54, "Itchy")
    assert (case.status, case.photos[0].box) == (CaseStatus.AWAITING_HISTOLOGY, Box(0.1, 0.1, 0.9, 0.9))
    best = load_result(library, case.id).ranking[0]
    assert (best.condition, best.evidence[0].name) == ("Dark spot", "spot.jpg")
    assert library.get_setting("clinic_type") == "lesions"
    assert [item.name for item in library.trash.list_items()] == ["3.png"]
    library.undo_operation(library.list_operations()[0].id)
    assert (library.count_photos(), library.trash.list_items()) == (3, [])


@pytest.mark.parametrize("statement", ["DROP TABLE photos", "PRAGMA user_version = 2"])
def test_killed_migration_leaves_the_old_format_whole(tmp_path, statement):
    path = copy_fixture("library-1.sqlite", tmp_path)
    before, original_bytes = dump_file(path), path.read_bytes()
    assert start_python(KILLED_MIGRATION_SCRIPT, path, statement).wait() == -9
    assert path.read_bytes() != original_bytes
    assert dump_file(path) == before
    assert Library.open(path).count_photos() == 2


def test_failed_migration_leaves_the_old_format_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("scan_core.storage.database.MIGRATIONS", (MIGRATIONS[0], MIGRATIONS[1] + "; not SQL"))
    before = dump_file(path := copy_fixture("library-1.sqlite", tmp_path))
    with pytest.raises(ScanError, match="was not saved"):
        Library.open(path)
    assert dump_file(path) == before


def test_migration_does_not_reuse_the_ids_of_deleted_rows(tmp_path):
    with closing(sqlite3.connect(path := copy_fixture("library-1.sqlite", tmp_path))) as connection:
        connection.executescript("PRAGMA foreign_keys = ON; DELETE FROM conditions WHERE id = 2")
    photo = add_photo(Library.open(path), 1, "Lupus")
    assert (photo.id, photo.condition_id) == (3, 3)


@pytest.mark.parametrize("name", ["export-1.zip", "backup-2.zip"])
def test_export_of_each_format_reads_as_a_source(name, tmp_path, library):
    for photo in read_source(FORMATS_DIRECTORY / name).photos:
        library.add_photo(NewPhoto.read(photo))
    assert get_contents(library) == get_contents(Library.open(copy_fixture("library-1.sqlite", tmp_path)))


@pytest.mark.parametrize("version", range(2, BACKUP_FORMAT_VERSION + 1))
def test_backup_of_each_format_restores_whole(version, tmp_path):
    restore_backup(FORMATS_DIRECTORY / f"backup-{version}.zip", tmp_path / "restored.sqlite")
    expected = dump_tables(Library.open(copy_fixture(f"library-{version}.sqlite", tmp_path)))
    assert dump_tables(Library.open(tmp_path / "restored.sqlite")) == expected


def test_model_of_format_1_classifies(library):
    clinic = Clinic(library, load_model(FORMATS_DIRECTORY / "model-1"))
    assert clinic.classify(create_photo_file("spot", 0)).ranking[0].condition == "Dark spot"


@pytest.mark.parametrize("kind", ["newer", "another database", "text", "one byte"])
def test_foreign_file_is_refused_untouched(tmp_path, kind):
    path = tmp_path / "library.sqlite"
    if kind == "newer":
        Library.open(path).close()
    if kind in ("text", "one byte"):
        path.write_text("x" if kind == "one byte" else "notes " * 99)
    else:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(f"CREATE TABLE other (x); PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = path.read_bytes()
    with pytest.raises(ScanError, match="newer SCAN" if kind == "newer" else "not a SCAN library"):
        Library.open(path)
    assert path.read_bytes() == before


def test_damaged_schema_gets_a_message(tmp_path):
    path = copy_fixture("library-1.sqlite", tmp_path)
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE pixels", b"CREATE T\xc1BLE pixels"))
    with pytest.raises(ScanError, match="malformed"):
        Library.open(path)
