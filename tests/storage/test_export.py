"""Exports, backups and restores."""

import io
import json
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pytest

from scan_core import Library, ScanError, read_source
from scan_core.data.metadata import Basis
from scan_core.storage.backup import DATABASE_PATH, MANIFEST_PATH, restore_backup, verify_backup, write_backup
from scan_core.storage.errors import ConflictError
from scan_core.storage.feature_cache import FeatureCache
from scan_core.storage.records import NewPhoto
from tests.storage.helpers import add_case, add_photo, dump_tables, export_to_buffer, get_contents, get_labels


@pytest.fixture
def full_library(tmp_path):
    """A library file with a row in every table."""
    library = Library.open(tmp_path / "library.sqlite")
    photos = [add_photo(library, number, "Lupus", "Chart 4711") for number in (1, 2, 3, 4)]
    library.ensure_condition("No photos yet")
    library.cases.diagnose_case(add_case(library, [5], "Chart 4712", notes="Old mill").id, "Morphea", Basis.HISTOLOGY)
    add_case(library, [6], "Chart 4713", body_site="Left earlobe")
    library.remove_photos([add_photo(library, 7, "Lupus").id])
    library.trash.empty()
    library.remove_photos([photos[3].id])
    library.set_cluster_name("atlas", 3, "My name")
    library.set_setting("clinic_type", "lesions")
    library.set_fingerprints({photos[0].id: b"fingerprint"})
    cache = FeatureCache(library.database, "encoder")
    cache.store_photo_features(photos[0], np.float32([1, 2]))
    cache.store_text_features(library.find_condition("Lupus"), "lupus", np.float32([3, 4]))
    return library


def save_backup(library, path, **options):
    with path.open("wb") as target:
        return write_backup(library, target, **options)


def rewrite_zip(path, name, edit):
    """Replace the member `name` by `edit(content)`, or drop it if that is None."""
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as source, zipfile.ZipFile(path, "w") as target:
        for member in source.namelist():
            if (content := edit(source.read(member)) if member == name else source.read(member)) is not None:
                target.writestr(member, content)


def test_anonymized_export_has_no_patient_data_but_keeps_the_grouping(full_library, tmp_path):
    (path := tmp_path / "export.zip").write_bytes(export_to_buffer(full_library).getvalue())
    with zipfile.ZipFile(path) as archive:
        names, content = archive.namelist(), b"".join(map(archive.read, archive.namelist()))
    assert names == [*(f"01 Lupus/photo-000{n}.jpg" for n in (1, 2, 3)), "02 Morphea/photo-0004.jpg", "labels.csv"]
    assert [trace for trace in (b"Chart", b".png", b"Old mill", b"earlobe", b"2026-03") if trace in content] == []
    photos = read_source(path).photos
    patients = [photo.metadata.patient for photo in photos]
    assert [patients.index(patient) for patient in patients] == [0, 0, 0, 3]
    assert not any(full_library.add_photo(NewPhoto.read(photo))[1] for photo in photos)
    assert full_library.list_history()[0].description == "Exported 4 photos without patient codes"


def test_export_directories_have_safe_names(library):
    add_photo(library, 1, "../../CON: x")
    assert zipfile.ZipFile(export_to_buffer(library)).namelist() == ["01 CON x/photo-0001.jpg", "labels.csv"]


def test_restored_library_equals_the_original_table_by_table(full_library, tmp_path):
    report = save_backup(full_library, tmp_path / "backup.zip")
    assert restore_backup(tmp_path / "backup.zip", tmp_path / "restored.sqlite") == report
    assert (report.photo_count, report.case_count, report.problems) == (6, 2, [])
    restored, expected = Library.open(tmp_path / "restored.sqlite"), dump_tables(full_library)
    assert all(expected.values())
    assert dump_tables(restored) == expected
    restored.undo_operation(restored.list_operations()[0].id)
    assert get_labels(restored)[4] == "Lupus"


def test_backup_is_also_a_source_of_the_taught_photos(full_library, library, tmp_path):
    save_backup(full_library, tmp_path / "backup.zip")
    source = read_source(tmp_path / "backup.zip")
    for photo in source.photos:
        library.add_photo(NewPhoto.read(photo))
    assert (get_contents(library), source.problems) == (get_contents(full_library), [])


def test_backup_is_a_snapshot_while_another_connection_writes(full_library, tmp_path):
    other, snapshots = Library.open(full_library.path), []

    def edit_library(_task, done, _total):
        snapshots.append(dump_tables(other))
        add_photo(other, 20 + done, "Psoriasis")
        other.remove_photos([done + 1])

    save_backup(full_library, tmp_path / "backup.zip", progress=edit_library)
    restore_backup(tmp_path / "backup.zip", tmp_path / "restored.sqlite")
    assert dump_tables(Library.open(tmp_path / "restored.sqlite")) == snapshots[0]


def test_erasure_during_a_backup_stops_it(full_library, tmp_path):
    with pytest.raises(ConflictError, match="erased while"):
        save_backup(
            full_library,
            tmp_path / "backup.zip",
            progress=lambda _task, done, _total: done == 1 and full_library.erase_patient("Chart 4711"),
        )


@pytest.mark.parametrize(
    "damage",
    ["UPDATE pixels SET jpeg = substr(jpeg, 1, 99) WHERE photo_id = 2", "DELETE FROM pixels WHERE photo_id = 2"],
)
def test_damaged_photo_is_reported(full_library, tmp_path, damage):
    full_library.database.fetch_rows(damage)
    (problem,) = save_backup(full_library, path := tmp_path / "backup.zip").problems
    assert "Photo 2 (2.png) is damaged" in problem
    assert [photo.original_name for photo in read_source(path).photos] == ["1.png", "3.png", "5.png"]
    assert restore_backup(path, tmp_path / "restored.sqlite").problems == [problem]
    with pytest.raises(ScanError):
        export_to_buffer(full_library)


def test_inconsistent_library_is_not_backed_up(full_library, tmp_path):
    with closing(sqlite3.connect(full_library.path)) as connection:
        connection.executescript("UPDATE photos SET condition_id = 99 WHERE id = 1")
    with pytest.raises(ScanError, match="is damaged"):
        save_backup(full_library, tmp_path / "backup.zip")


def test_library_that_cannot_be_written_is_backed_up(full_library, tmp_path):
    full_library.database.fetch_rows("PRAGMA query_only = ON")
    assert "not be recorded in the history" in save_backup(full_library, tmp_path / "backup.zip").problems[0]
    assert verify_backup(tmp_path / "backup.zip").photo_count == 6


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("01 Lupus/photo-0002.jpg", lambda content: content[:-1], "photo-0002.jpg does not match"),
        (".scan/photos/6.jpg", lambda _: None, "6.jpg is missing"),
        (DATABASE_PATH, lambda content: content.replace(b"Old mill", b"New mill"), "sqlite does not match"),
        (MANIFEST_PATH, lambda content: content[:50], "manifest is invalid"),
        (MANIFEST_PATH, lambda content: json.dumps(json.loads(content) | {"photos": {}}), "different photos"),
        (MANIFEST_PATH, lambda _: '{"format": 99}', "newer SCAN"),
        (MANIFEST_PATH, lambda _: None, "read it with `scan teach`"),
    ],
)
def test_damaged_backup_restores_nothing(full_library, tmp_path, name, edit, message):
    save_backup(full_library, path := tmp_path / "backup.zip")
    rewrite_zip(path, name, edit)
    with pytest.raises(ScanError, match=message):
        restore_backup(path, tmp_path / "restored.sqlite")
    assert not (tmp_path / "restored.sqlite").exists()


def test_restore_never_replaces_a_file(full_library, tmp_path):
    save_backup(full_library, path := tmp_path / "backup.zip")
    for target, message in (full_library.path, "never replaces"), (path, "not a SCAN library"):
        before = target.read_bytes()
        with pytest.raises(ScanError, match=message):
            restore_backup(path, target)
        assert target.read_bytes() == before


def test_interrupted_restore_can_be_repeated(full_library, tmp_path):
    def interrupt(task, done, _total):
        if (task, done) == ("Restoring", 3):
            raise KeyboardInterrupt

    save_backup(full_library, path := tmp_path / "backup.zip")
    with pytest.raises(KeyboardInterrupt):
        restore_backup(path, tmp_path / "restored.sqlite", interrupt)
    running_app = Library.open(tmp_path / "restored.sqlite")
    assert running_app.list_conditions() == []
    restore_backup(path, tmp_path / "restored.sqlite")
    assert dump_tables(running_app) == dump_tables(full_library)
