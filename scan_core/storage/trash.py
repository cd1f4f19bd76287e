"""Deleted photos and cases, kept for `RETENTION_DAYS`. Undo data expires after the same time."""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

from scan_core.storage.case_store import CaseStore
from scan_core.storage.database import Database
from scan_core.storage.errors import ConflictError, NotFoundError
from scan_core.storage.history import Table
from scan_core.text import format_count

if TYPE_CHECKING:
    from scan_core.storage.library import Library

RETENTION_DAYS = 30

# The photos of a trashed case are listed, restored and purged with that case.
_SELECT_PHOTOS = """
SELECT photos.*, conditions.name AS condition FROM photos
LEFT JOIN conditions ON conditions.id = condition_id LEFT JOIN cases ON cases.id = case_id
WHERE photos.deleted_at IS NOT NULL AND cases.deleted_at IS NULL
"""
_SELECT_CASES = """
SELECT *, (SELECT min(id) FROM photos WHERE case_id = cases.id) AS photo_id FROM cases WHERE deleted_at IS NOT NULL
"""
_SELECT_EXPIRED_CHANGES = """
SELECT id FROM changes INDEXED BY undoable_changes
WHERE new_values IS NOT NULL AND operation_id <= (
    SELECT id FROM operations WHERE created_at <= ? ORDER BY created_at DESC LIMIT 1
)
"""
_SELECT_EXPIRED_CONDITIONS = """
SELECT id FROM conditions WHERE deleted_at <= ? AND NOT EXISTS (SELECT 1 FROM photos WHERE condition_id = conditions.id)
"""


@dataclass(frozen=True)
class TrashItem:
    kind: Literal["photo", "case"]
    id: int
    name: str
    condition: str
    patient: str
    deleted_at: datetime
    photo_id: int | None
    """The photo to show for this item."""

    @property
    def expires_at(self) -> datetime:
        return self.deleted_at + timedelta(RETENTION_DAYS)

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "id": self.id,
            "name": self.name,
            "condition": self.condition,
            "patient": self.patient,
            "deleted": self.deleted_at.isoformat(timespec="seconds"),
            "expires": self.expires_at.isoformat(timespec="seconds"),
        }


class Trash:
    def __init__(self, library: Library) -> None:
        self._library, self._database, self._history = library, library.database, library.history

    def list_items(self) -> list[TrashItem]:
        """Return the trashed photos and cases, most recently deleted first."""
        self.purge_expired()
        with self._database.read_transaction():
            photos, cases = self._database.fetch_rows(_SELECT_PHOTOS), self._database.fetch_rows(_SELECT_CASES)
        items = [_create_item("photo", row, row["file_name"], row["condition"] or "", row["id"]) for row in photos]
        items += [_create_item("case", row, f"Case {row['id']}", row["diagnosis"], row["photo_id"]) for row in cases]
        return sorted(items, key=lambda item: item.deleted_at, reverse=True)

    def restore_photos(self, photo_ids: Iterable[int]) -> None:
        """Put photos back in their case or condition. A deleted condition is restored with its description."""
        photo_ids = list(dict.fromkeys(photo_ids))
        with self._history.record_edit("restore", f"Restored {format_count(len(photo_ids), 'photo')} from the trash"):
            for photo_id in photo_ids:
                rows = self._database.fetch_rows(f"{_SELECT_PHOTOS} AND photos.id = ?", photo_id)
                if not rows:
                    raise NotFoundError(f"Photo {photo_id} is not in the trash.")
                if rows[0]["case_id"] is None:
                    self._restore_taught_photo(rows[0])
                else:
                    CaseStore(self._library).restore_photos(rows[0]["case_id"], [photo_id])

    def _restore_taught_photo(self, row: Any) -> None:
        if existing := self._library.find_photo_by_hash(row["sha256"], row["stored_sha256"]):
            name = self._library.get_condition(existing.condition_id).name
            raise ConflictError(f"{row['file_name']} has been added again, as “{name}”, so nothing was restored.")
        if condition := self._library.find_condition(self._library.resolve_condition_name(row["condition"])):
            condition_id = condition.id
        else:
            condition_id = row["condition_id"]
            self._history.update_row("conditions", condition_id, deleted_at=None)
        self._history.update_row("photos", row["id"], condition_id=condition_id, deleted_at=None)

    def restore_case(self, case_id: int) -> None:
        with self._history.record_edit("restore", f"Restored case {case_id} from the trash"):
            rows = self._database.fetch_rows(f"{_SELECT_CASES} AND id = ?", case_id)
            if not rows:
                raise NotFoundError(f"Case {case_id} is not in the trash.")
            photo_ids = self._database.fetch_column(
                "SELECT id FROM photos WHERE case_id = ? AND deleted_at = ?", case_id, rows[0]["deleted_at"]
            )
            self._history.update_row("cases", case_id, deleted_at=None)
            CaseStore(self._library).restore_photos(case_id, photo_ids)

    def empty(self) -> None:
        """Delete all trashed photos and cases permanently, and shrink the file."""
        with self._database.write_transaction():
            photo_count, case_count = self._purge_items(float("inf"))
            if photo_count or case_count:
                counts = f"{format_count(photo_count, 'photo')} and {format_count(case_count, 'case')}"
                self._history.record_event("empty trash", f"Emptied the trash of {counts}")
        if photo_count or case_count:
            self._database.vacuum()

    def purge_expired(self) -> None:
        """Delete the trashed rows and undo data older than `RETENTION_DAYS`. Writes nothing if there are none."""
        cutoff = time.time() - timedelta(RETENTION_DAYS).total_seconds()
        queries = [f"SELECT id FROM {table} WHERE deleted_at <= ?" for table in ("photos", "cases")]
        queries += [_SELECT_EXPIRED_CHANGES, _SELECT_EXPIRED_CONDITIONS]
        if not any(self._database.fetch_rows(f"{query} LIMIT 1", cutoff) for query in queries):
            return
        with self._database.write_transaction() as connection:
            self._purge_items(cutoff)
            purge_rows(self._database, "conditions", self._database.fetch_column(_SELECT_EXPIRED_CONDITIONS, cutoff))
            connection.execute(
                f"UPDATE changes SET old_values = NULL, new_values = NULL WHERE id IN ({_SELECT_EXPIRED_CHANGES})",
                (cutoff,),
            )

    def _purge_items(self, cutoff: float) -> tuple[int, int]:
        photo_ids = self._database.fetch_column("SELECT id FROM photos WHERE deleted_at <= ?", cutoff)
        case_ids = self._database.fetch_column("SELECT id FROM cases WHERE deleted_at <= ?", cutoff)
        purge_rows(self._database, "photos", photo_ids)
        purge_rows(self._database, "cases", case_ids)
        return len(photo_ids), len(case_ids)


def purge_rows(database: Database, table: Table, row_ids: Iterable[int]) -> None:
    """Delete rows permanently, with their undo data. Pixels, features and results cascade."""
    ids = json.dumps(list(row_ids))
    with database.write_transaction() as connection:
        connection.execute(
            "DELETE FROM changes WHERE table_name = ? AND row_id IN (SELECT value FROM json_each(?))", (table, ids)
        )
        connection.execute(f"DELETE FROM {table} WHERE id IN (SELECT value FROM json_each(?))", (ids,))


def _create_item(
    kind: Literal["photo", "case"], row: Any, name: str, condition: str, photo_id: int | None
) -> TrashItem:
    deleted_at = datetime.fromtimestamp(row["deleted_at"], UTC)
    return TrashItem(kind, row["id"], name, condition, row["patient"], deleted_at, photo_id)
