"""Reading and editing a library. Each editing method is one transaction and one undoable operation."""

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import Self

from scan_core.data.metadata import PhotoMetadata
from scan_core.errors import ScanError
from scan_core.paths import get_data_directory
from scan_core.storage import erasure, feature_cache, undo
from scan_core.storage.case_store import CaseStore
from scan_core.storage.database import Database
from scan_core.storage.errors import NotFoundError, check_version
from scan_core.storage.history import History, OpenOperation, Operation
from scan_core.storage.photo_cache import PhotoCache
from scan_core.storage.records import Condition, NewPhoto, Photo, compute_sha256, serialize_metadata
from scan_core.storage.trash import Trash
from scan_core.taxonomy import get_condition_key, is_serious
from scan_core.text import format_count, get_name_key, normalize_whitespace, parse_condition_name

MAX_DESCRIPTION_LENGTH = 2000
_SELECT_CONDITIONS = "SELECT * FROM conditions WHERE deleted_at IS NULL"
_SELECT_PHOTOS = "SELECT * FROM taught_photos"
_PHOTO_NOT_FOUND = "That photo is no longer in the library."


class Library:
    def __init__(self, database: Database) -> None:
        self.database, self.history = database, History(database)
        self._photo_cache = PhotoCache(database)

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Open or create the library at `path`, by default the one in the user's data directory."""
        library = cls(Database(Path(path).expanduser() if path else get_default_library_path()))
        with suppress(ScanError):  # A library on a full or read-only disk can still be read and backed up.
            library.trash.purge_expired()
            erasure.finish_erasure(library.database)
        return library

    @classmethod
    def in_memory(cls, copy_of: Path | None = None) -> Self:
        if copy_of is None:
            return cls(Database(None))
        with closing(Database(copy_of)) as original:
            return cls(Database(None, original.serialize()))

    def close(self) -> None:
        self.database.close()

    @property
    def path(self) -> Path | None:
        return self.database.path

    @property
    def cases(self) -> CaseStore:
        return CaseStore(self)

    @property
    def trash(self) -> Trash:
        return Trash(self)

    # Conditions

    def list_conditions(self) -> list[Condition]:
        return self._select_conditions("ORDER BY key")

    def list_taught_conditions(self) -> list[Condition]:
        """Return the conditions that have a photo."""
        has_photo = "EXISTS (SELECT 1 FROM taught_photos WHERE condition_id = conditions.id)"
        return self._select_conditions(f"AND {has_photo} ORDER BY key")

    def get_condition(self, condition_id: int) -> Condition:
        if not (conditions := self._select_conditions("AND id = ?", condition_id)):
            raise NotFoundError("That condition is no longer in the library.")
        return conditions[0]

    def find_condition(self, name: str) -> Condition | None:
        return next(iter(self._select_conditions("AND key = ?", get_name_key(name))), None)

    def resolve_condition_name(self, name: str) -> str:
        """Return the library's name for this condition, matched by spelling or synonym, or else `name` normalized."""
        name = parse_condition_name(name)
        if existing := self.find_condition(name):
            return existing.name
        key = get_condition_key(name)
        return next((other.name for other in self.list_conditions() if get_condition_key(other.name) == key), name)

    def ensure_condition(self, name: str) -> Condition:
        """Return the condition called `name`, creating it if necessary."""
        with self.database.write_transaction():
            if existing := self.find_condition(name):
                return existing
            name = parse_condition_name(name)
            with self.history.record_operation("add condition", f"Added the condition “{name}”"):
                return self.get_condition(self.history.insert_row("conditions", name=name, key=get_name_key(name)))

    def edit_condition(
        self, condition_id: int, name: str, description: str, serious: bool | None, expected_version: int | None = None
    ) -> None:
        name, description = parse_condition_name(name), _parse_description(description)
        with self.history.record_edit("edit condition", f"Edited “{name}”") as operation:
            condition = self.get_condition(condition_id)
            check_version(condition, expected_version)
            other = self.find_condition(name)
            if other and other.id != condition_id:
                raise ScanError(f"There is already a condition “{other.name}”. Merge the two instead.")
            self._update_condition(condition, name, description, serious)
            self.cases.rename_condition(condition.name, name)
            if name != condition.name:
                operation.description = f"Renamed “{condition.name}” to “{name}”"

    def merge_conditions(self, condition_id: int, into_id: int) -> None:
        """Move every photo and diagnosis to `into_id`, which keeps both descriptions and is serious if either was."""
        if condition_id == into_id:
            raise ScanError("Choose another condition to merge into.")
        with self.history.record_edit("merge") as operation:
            source, target = self.get_condition(condition_id), self.get_condition(into_id)
            operation.description = f"Merged “{source.name}” into “{target.name}”"
            description = "\n".join(dict.fromkeys(filter(None, [target.description, source.description])))
            source_is_serious = is_serious(source.name) if source.serious is None else source.serious
            self._update_condition(
                target, target.name, _parse_description(description), True if source_is_serious else target.serious
            )
            for photo_id in self.database.fetch_column("SELECT id FROM photos WHERE condition_id = ?", condition_id):
                self.history.update_row("photos", photo_id, condition_id=into_id)
            self.cases.rename_condition(source.name, target.name)
            self.history.update_row("conditions", condition_id, deleted_at=time.time())

    def delete_condition(self, condition_id: int) -> None:
        """Delete a condition, and remove its photos as `remove_photos` does. Cases keep their diagnoses."""
        with self.history.record_edit("delete condition") as operation:
            name, photos = self.get_condition(condition_id).name, self.list_photos(condition_id)
            operation.description = f"Deleted “{name}” with {format_count(len(photos), 'photo')}"
            self.remove_photos(photo.id for photo in photos)
            self.history.update_row("conditions", condition_id, deleted_at=time.time())

    def _update_condition(self, condition: Condition, name: str, description: str, serious: bool | None) -> None:
        if (name, description) != (condition.name, condition.description):
            self.database.fetch_rows("DELETE FROM name_features WHERE condition_id = ?", condition.id)
        self.history.update_row(
            "conditions", condition.id, name=name, key=get_name_key(name), description=description, serious=serious
        )

    def _select_conditions(self, clause: str, *parameters: object) -> list[Condition]:
        rows = self.database.fetch_rows(f"{_SELECT_CONDITIONS} {clause}", *parameters)
        return [Condition.from_row(row) for row in rows]

    # Taught photos

    def list_photos(self, condition_id: int | None = None) -> list[Photo]:
        if condition_id is None:
            return self._photo_cache.list_photos()
        return self._select_photos("WHERE condition_id = ? ORDER BY id", condition_id)

    def count_photos(self) -> int:
        return int(self.database.fetch_column("SELECT count(*) FROM taught_photos")[0])

    def count_stored_photos(self) -> int:
        """Count all photos that take space: taught, in a case or in the trash."""
        return int(self.database.fetch_column("SELECT count(*) FROM photos")[0])

    def find_photo(self, photo_id: int) -> Photo | None:
        return next(iter(self._select_photos("WHERE id = ?", photo_id)), None)

    def get_photo(self, photo_id: int) -> Photo:
        if (photo := self.find_photo(photo_id)) is None:
            raise NotFoundError(_PHOTO_NOT_FOUND)
        return photo

    def find_photo_by_hash(self, *digests: str) -> Photo | None:
        """Find the taught photo whose original or stored copy has one of these SHA-256 digests."""
        for digest in digests:
            for column in ("sha256", "stored_sha256"):
                if photos := self._select_photos(f"WHERE {column} = ?", digest):
                    return photos[0]
        return None

    def get_jpeg(self, photo_id: int) -> bytes:
        """Return the stored bytes of any photo: taught, in a case or in the trash."""
        query = "SELECT CAST(jpeg AS BLOB) FROM pixels WHERE photo_id = ?"
        if not (jpegs := self.database.fetch_column(query, photo_id)):
            raise NotFoundError(_PHOTO_NOT_FOUND)
        return bytes(jpegs[0])

    def add_photo(self, new: NewPhoto) -> tuple[Photo, bool]:
        """Teach a photo, unless it is already taught. Returns the library's photo and whether it is new."""
        hashes = {"sha256": new.sha256, "stored_sha256": compute_sha256(new.jpeg)}
        with self.history.record_edit("import") as operation:
            if existing := self.find_photo_by_hash(*hashes.values()):
                return existing, False
            labelled = new.labelled
            operation.description = f"Added a photo to “{labelled.label}”"
            condition = self.ensure_condition(labelled.label)
            description = condition.description or _parse_description(labelled.description)
            serious = labelled.serious if condition.serious is None else condition.serious
            self._update_condition(condition, condition.name, description, serious)
            metadata = serialize_metadata(labelled.metadata)
            photo_id = self.insert_photo_row(
                new.jpeg, condition_id=condition.id, file_name=new.file_name, **hashes, **metadata
            )
            return self.get_photo(photo_id), True

    def insert_photo_row(self, jpeg: bytes, **columns: object) -> int:
        """Insert a photo and its pixels as part of the open operation, and return its id."""
        photo_id = self.history.insert_row("photos", **columns)
        self.database.fetch_rows("INSERT INTO pixels VALUES (?, ?)", photo_id, jpeg)
        return photo_id

    def set_metadata(self, photo_id: int, metadata: PhotoMetadata, expected_version: int | None = None) -> None:
        with self.history.record_edit("edit photo", f"Edited photo {photo_id}"):
            photo = self.get_photo(photo_id)
            check_version(photo, expected_version)
            if metadata.patient.strip() != photo.metadata.patient:
                _check_not_in_case(photo, "patient code")
            self.history.update_row("photos", photo_id, **serialize_metadata(metadata))

    def move_photos(self, photo_ids: Iterable[int], name: str) -> Condition:
        """Relabel photos as the condition `name`, which is created if it is new."""
        with self.history.record_edit("relabel") as operation:
            photos = [self.get_photo(photo_id) for photo_id in dict.fromkeys(photo_ids)]
            target = self.ensure_condition(name)
            operation.description = f"Moved {self._describe_photos(photos)} to “{target.name}”"
            for photo in photos:
                if photo.condition_id != target.id:
                    _check_not_in_case(photo, "diagnosis")
                    self.history.update_row("photos", photo.id, condition_id=target.id)
            return target

    def remove_photos(self, photo_ids: Iterable[int]) -> None:
        """Move photos to the trash. A photo of a case stops being taught instead, and stays in its case."""
        with self.history.record_edit("remove") as operation:
            photos = list(filter(None, map(self.find_photo, dict.fromkeys(photo_ids))))
            operation.description = f"Removed {self._describe_photos(photos)}"
            now = time.time()
            for photo in photos:
                columns = {"deleted_at": now} if photo.case_id is None else {"condition_id": None, "basis": None}
                self.history.update_row("photos", photo.id, **columns)

    def get_fingerprints(self, photo_ids: Iterable[int]) -> dict[int, bytes]:
        """Return the cached perceptual fingerprints by photo id. Missing and damaged ones are left out."""
        return feature_cache.load_fingerprints(self.database, photo_ids)

    def set_fingerprints(self, fingerprints: Mapping[int, bytes]) -> None:
        feature_cache.store_fingerprints(self.database, fingerprints)

    def _select_photos(self, clause: str, *parameters: object) -> list[Photo]:
        return [Photo.from_row(row) for row in self.database.fetch_rows(f"{_SELECT_PHOTOS} {clause}", *parameters)]

    def _describe_photos(self, photos: list[Photo]) -> str:
        condition_ids = {photo.condition_id for photo in photos}
        if len(condition_ids) == 1:
            return f"{format_count(len(photos), 'photo')} from “{self.get_condition(*condition_ids).name}”"
        return f"{format_count(len(photos), 'photo')} from {format_count(len(condition_ids), 'condition')}"

    # Patients

    def list_patients(self) -> list[str]:
        """Return every patient code, those in cases and in the trash included."""
        query = "SELECT patient FROM photos WHERE patient != '' UNION SELECT patient FROM cases ORDER BY 1"
        return self.database.fetch_column(query)

    def preview_erasure(self, patient: str) -> erasure.Erasure:
        return erasure.preview_erasure(self.database, patient)

    def erase_patient(self, patient: str) -> erasure.Erasure:
        return erasure.erase_patient(self.history, patient)

    def count_diagnosed_cases(self) -> dict[str, int]:
        return self.cases.count_diagnosed_cases()

    # History and undo

    def record_operation(self, kind: str, description: str = "") -> AbstractContextManager[OpenOperation]:
        """Make all edits in a `with` block one undoable operation. `description` must not identify a patient."""
        return self.history.record_operation(kind, description)

    def record_event(self, kind: str, description: str) -> None:
        """Append an entry that cannot be undone to the history."""
        self.history.record_event(kind, description)

    def undo_operation(self, operation_id: int) -> Operation:
        self.trash.purge_expired()
        return undo.undo_operation(self.history, operation_id)

    def list_operations(self, limit: int = 50) -> list[Operation]:
        """Return the operations that can be undone, newest first."""
        self.trash.purge_expired()
        return self.history.list_operations(limit, None, undoable_only=True)

    def list_history(self, limit: int = 200, before_id: int | None = None) -> list[Operation]:
        self.trash.purge_expired()
        return self.history.list_operations(limit, before_id, undoable_only=False)

    # Settings

    def get_setting(self, name: str, default: str = "") -> str:
        return next(iter(self.database.fetch_column("SELECT value FROM settings WHERE name = ?", name)), default)

    def set_setting(self, name: str, value: str) -> None:
        with self.database.write_transaction() as connection:
            if value != self.get_setting(name):
                connection.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))
                self.record_event("setting", f"Set {name} to “{value}”")

    def get_cluster_names(self, atlas: str) -> dict[int, str]:
        return dict(self.database.fetch_rows("SELECT cluster, name FROM cluster_names WHERE atlas = ?", atlas))

    def set_cluster_name(self, atlas: str, cluster: int, name: str) -> None:
        """Store the user's name for a sub-cluster. An empty `name` restores the model's."""
        with self.database.write_transaction() as connection:
            connection.execute("DELETE FROM cluster_names WHERE atlas = ? AND cluster = ?", (atlas, cluster))
            if normalize_whitespace(name):
                connection.execute(
                    "INSERT INTO cluster_names VALUES (?, ?, ?)", (atlas, cluster, parse_condition_name(name))
                )
            self.record_event("rename sub-cluster", f"Renamed sub-cluster {cluster}")


def get_default_library_path() -> Path:
    return get_data_directory() / "library.sqlite"


def _parse_description(text: str) -> str:
    if len(text) > MAX_DESCRIPTION_LENGTH:
        raise ScanError(f"The description has {len(text):,} characters; the limit is {MAX_DESCRIPTION_LENGTH:,}.")
    return text.strip()


def _check_not_in_case(photo: Photo, field_name: str) -> None:
    if photo.case_id is not None:
        raise ScanError(f"{photo.file_name} belongs to case {photo.case_id}. Change the {field_name} of that case.")
