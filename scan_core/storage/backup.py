"""Backups: an export that keeps identifiers, plus a hidden directory with everything else in the library.

    labels.csv, 01 Name/photo-0001.jpg    the taught photos, as `scan teach` reads them
    .scan/photos/ID.jpg                   untaught, trashed and damaged photos
    .scan/library.sqlite                  every table but `pixels`
    .scan/manifest.json                   `Manifest`

Each photo is stored once.
"""

import os
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from scan_core.data.files import MAX_FILE_BYTES
from scan_core.errors import ScanError
from scan_core.progress import Progress, ignore_progress
from scan_core.storage.database import Database
from scan_core.storage.errors import ConflictError
from scan_core.storage.export import LABELS_PATH, assign_paths, serialize_labels
from scan_core.storage.library import Library
from scan_core.storage.records import compute_sha256
from scan_core.text import format_count

BACKUP_FORMAT_VERSION = 2
MANIFEST_PATH = ".scan/manifest.json"
DATABASE_PATH = ".scan/library.sqlite"
_MAX_DATABASE_BYTES = 2**31 - 1  # The most that SQLite can serialize.
_USER_DATA_TABLES = ("conditions", "photos", "cases", "cluster_names")


class Member(BaseModel):
    path: str
    sha256: str


class Manifest(BaseModel):
    format: int
    database: Member
    photos: dict[int, Member]


class _ManifestHeader(BaseModel):
    format: int


@dataclass(frozen=True)
class BackupReport:
    photo_count: int
    """All photos, those in cases and in the trash included."""
    case_count: int
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{format_count(self.photo_count, 'photo')} and {format_count(self.case_count, 'case')}"


def write_backup(library: Library, target: IO[bytes], progress: Progress = ignore_progress) -> BackupReport:
    """Write the library as it was at one moment, while other threads and processes go on using it.

    The tables are copied in one transaction. Pixels never change, so they are read one photo at a time. A damaged
    photo is reported, and kept out of the part that `scan teach` reads.
    """
    if _is_unused(library.database):  # Or a scheduled backup would replace a good one after the library is lost.
        raise ScanError("The library is empty, so there is nothing to back up.")
    problems = []
    try:
        library.record_event("backup", "Started a backup")
    except ScanError as error:  # A library on a full or read-only disk is the one that most needs a backup.
        problems.append(f"The backup could not be recorded in the history. {error}")
    with closing(Library.in_memory()) as snapshot, zipfile.ZipFile(target, "w") as archive:
        try:
            _copy_tables(library.database, snapshot.database)
        except sqlite3.IntegrityError as error:
            raise ScanError(f"The library {library.path} is damaged ({error}), so it was not backed up.") from error
        conditions = {condition.id: condition for condition in snapshot.list_conditions()}
        taught_photos = snapshot.list_photos()
        paths = assign_paths(conditions, taught_photos)
        rows = snapshot.database.fetch_rows("SELECT id, file_name, stored_sha256 FROM photos ORDER BY id")
        members = {}
        for done, (photo_id, file_name, stored_sha256) in enumerate(rows, 1):
            jpeg = _read_jpeg(library, photo_id)
            if (digest := compute_sha256(jpeg)) != stored_sha256:
                problems.append(_describe_damage(photo_id, file_name))
                paths.pop(photo_id, None)
            members[photo_id] = Member(path=paths.get(photo_id, f".scan/photos/{photo_id}.jpg"), sha256=digest)
            archive.writestr(members[photo_id].path, jpeg)
            progress("Backing up", done, len(rows))
        intact_photos = [photo for photo in taught_photos if photo.id in paths]
        archive.writestr(LABELS_PATH, serialize_labels(conditions, intact_photos, paths, anonymize=False))
        content = snapshot.database.serialize()
        archive.writestr(DATABASE_PATH, content)  # Most of it is features, which do not compress.
        database = Member(path=DATABASE_PATH, sha256=compute_sha256(content))
        manifest = Manifest(format=BACKUP_FORMAT_VERSION, database=database, photos=members)
        archive.writestr(MANIFEST_PATH, manifest.model_dump_json(indent=1), zipfile.ZIP_DEFLATED)
        return BackupReport(len(rows), _count_cases(snapshot.database), problems)


def verify_backup(path: Path, progress: Progress = ignore_progress) -> BackupReport:
    """Check every file of a backup against its manifest. Raises `ScanError` if it cannot be restored whole."""
    with _open_backup(path) as backup:
        return backup.verify(progress)


def restore_backup(
    path: Path, library_path: str | os.PathLike[str] | None = None, progress: Progress = ignore_progress
) -> BackupReport:
    """Verify a backup, then restore it in one transaction. The library must be new or empty."""
    with _open_backup(path) as backup:
        report = backup.verify(progress)
        with closing(Library.open(library_path)) as library, library.database.write_transaction() as connection:
            if not _is_unused(library.database):
                raise ScanError(
                    f"{library.path} is a library in use, and a restore never replaces one. Name a new file with "
                    "--library, or close SCAN and move this one away."
                )
            _copy_tables(backup.database, library.database)
            for done, (photo_id, member) in enumerate(backup.manifest.photos.items(), 1):
                connection.execute("INSERT INTO pixels VALUES (?, ?)", (photo_id, backup.read_member(member)))
                progress("Restoring", done, report.photo_count)
        return report


def is_backup(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return MANIFEST_PATH in archive.namelist() and archive.infolist()[0].header_offset == 0
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        return False


class _BackupReader:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        content = self._read_file(MANIFEST_PATH, MAX_FILE_BYTES)
        if (version := _ManifestHeader.model_validate_json(content).format) > BACKUP_FORMAT_VERSION:
            raise ScanError(
                f"{archive.filename} was written by a newer SCAN (backup format {version}; this one reads up to "
                f"{BACKUP_FORMAT_VERSION}). Update SCAN."
            )
        self.manifest = Manifest.model_validate_json(content)
        self.database = Database(None, self.read_member(self.manifest.database, _MAX_DATABASE_BYTES))

    def read_member(self, member: Member, max_bytes: int = MAX_FILE_BYTES) -> bytes:
        content = self._read_file(member.path, max_bytes)
        if compute_sha256(content) != member.sha256:
            raise self._create_error(f"{member.path} does not match its checksum")
        return content

    def verify(self, progress: Progress) -> BackupReport:
        if self.database.fetch_column("PRAGMA integrity_check") != ["ok"] or self.database.fetch_rows(
            "PRAGMA foreign_key_check"
        ):
            raise self._create_error(f"{DATABASE_PATH} fails SQLite's integrity check")
        rows = self.database.fetch_rows("SELECT id, file_name, stored_sha256 FROM photos")
        if {row["id"] for row in rows} != self.manifest.photos.keys():
            raise self._create_error("its manifest and its library list different photos")
        problems = []
        for done, (photo_id, file_name, stored_sha256) in enumerate(rows, 1):
            self.read_member(member := self.manifest.photos[photo_id])
            if member.sha256 != stored_sha256:
                problems.append(_describe_damage(photo_id, file_name))
            progress("Verifying", done, len(rows))
        return BackupReport(len(rows), _count_cases(self.database), problems)

    def _read_file(self, path: str, max_bytes: int) -> bytes:
        try:
            size = self.archive.getinfo(path).file_size
            if size > max_bytes:
                raise self._create_error(f"{path} has {size:,} bytes, and the limit is {max_bytes:,}")
            with self.archive.open(path) as stream:
                return stream.read(size + 1)
        except KeyError:
            raise self._create_error(f"{path} is missing") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, UnicodeDecodeError) as error:
            raise self._create_error(f"{path} cannot be unpacked ({error})") from error

    def _create_error(self, cause: str) -> ScanError:
        return ScanError(f"The backup {self.archive.filename} is damaged: {cause}. Nothing was restored.")


@contextmanager
def _open_backup(path: Path) -> Iterator[_BackupReader]:
    if not is_backup(path):
        raise ScanError(
            f"{path} is not a complete SCAN backup. If it is an export, or a backup from SCAN 0.1.0, read it with "
            "`scan teach`."
        )
    with zipfile.ZipFile(path) as archive:
        try:
            backup = _BackupReader(archive)
        except ValidationError as error:
            raise ScanError(f"The backup {path} is damaged: its manifest is invalid. Nothing was restored.") from error
        with closing(backup.database):
            yield backup


def _copy_tables(source: Database, target: Database) -> None:
    """Replace the rows of every table of `target`, except `pixels`, by those of `source`."""
    with source.read_transaction() as reader, target.write_transaction() as writer:
        # Referenced tables come first. sqlite_sequence is last, because inserts into the other tables write to it.
        tables = target.fetch_column(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'pixels' "
            "ORDER BY name = 'sqlite_sequence', name NOT IN ('conditions', 'cases', 'operations'), name != 'photos'"
        )
        for table in tables:
            columns = target.fetch_column("SELECT name FROM pragma_table_info(?)", table)
            writer.execute(f"DELETE FROM {table}")
            writer.executemany(
                f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})",
                reader.execute(f"SELECT {', '.join(columns)} FROM {table}"),
            )


def _read_jpeg(library: Library, photo_id: int) -> bytes:
    """Return the photo's bytes, or none if damage to the file makes them unreadable."""
    with library.database.read_transaction():
        if not library.database.fetch_rows("SELECT 1 FROM photos WHERE id = ?", photo_id):
            raise ConflictError("A photo was erased while the backup was being written. Start the backup again.")
        try:
            return library.get_jpeg(photo_id)
        except ScanError:
            return b""


def _is_unused(database: Database) -> bool:
    return not any(database.fetch_rows(f"SELECT 1 FROM {table} LIMIT 1") for table in _USER_DATA_TABLES)


def _count_cases(database: Database) -> int:
    return int(database.fetch_column("SELECT count(*) FROM cases")[0])


def _describe_damage(photo_id: int, file_name: str) -> str:
    return (
        f"Photo {photo_id} ({file_name}) is damaged: the library's copy differs from what was stored. "
        "Remove it, and teach its original again."
    )
