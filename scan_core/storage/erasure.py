"""Erasing a patient: her photos, cases and cached features, in the trash, the undo data and the history too."""

import json
import re
from dataclasses import dataclass

from scan_core.errors import ScanError
from scan_core.storage.database import Database
from scan_core.storage.errors import NotFoundError
from scan_core.storage.history import History, Table
from scan_core.storage.records import get_patient_key
from scan_core.storage.trash import purge_rows
from scan_core.text import format_count, get_name_key

ERASED_DESCRIPTION = "(details erased with a patient)"
_VACUUM_PENDING_SETTING = "vacuum_pending"
# Importing a directory at the wrong level makes a condition of each patient's name.
_SELECT_UNUSED_CONDITIONS = (
    "SELECT id FROM conditions WHERE key = ? AND NOT EXISTS (SELECT 1 FROM photos WHERE condition_id = conditions.id)"
)


@dataclass(frozen=True)
class Erasure:
    """The rows of one patient, trashed ones included."""

    photo_ids: list[int]
    case_ids: list[int]

    @property
    def photo_count(self) -> int:
        return len(self.photo_ids)

    @property
    def case_count(self) -> int:
        return len(self.case_ids)

    def __str__(self) -> str:
        return f"{format_count(self.photo_count, 'photo')} and {format_count(self.case_count, 'case')}"


def preview_erasure(database: Database, patient: str) -> Erasure:
    """Find the patient's rows. A copy of one of her photos that has no patient code counts as hers."""
    if not (key := get_patient_key(patient)):
        raise ScanError("Give the code of the patient to erase.")
    with database.read_transaction():
        cases = database.fetch_rows("SELECT id, patient FROM cases")
        photos = database.fetch_rows("SELECT id, patient, case_id, sha256, stored_sha256 FROM photos")
    case_ids = {row["id"] for row in cases if get_patient_key(row["patient"]) == key}
    own_photos = [row for row in photos if row["case_id"] in case_ids or get_patient_key(row["patient"]) == key]
    hashes = {digest for row in own_photos for digest in (row["sha256"], row["stored_sha256"])}
    copies = [row for row in photos if not row["patient"] and hashes & {row["sha256"], row["stored_sha256"]}]
    return Erasure(sorted({row["id"] for row in own_photos + copies}), sorted(case_ids))


def erase_patient(history: History, patient: str) -> Erasure:
    """Erase the patient permanently, in one transaction, then rewrite the file. The history records only the counts."""
    database = history.database
    with database.write_transaction():
        erasure = preview_erasure(database, patient)
        operation_ids = _erase_undo_data(database, patient)
        if not (erasure.photo_ids or erasure.case_ids or operation_ids):
            raise NotFoundError(f"The library has no patient with the code “{patient}”. Nothing was erased.")
        rows: dict[Table, list[int]] = {"photos": erasure.photo_ids, "cases": erasure.case_ids}
        for table, row_ids in rows.items():
            operation_ids += database.fetch_column(
                "SELECT operation_id FROM changes WHERE table_name = ? AND row_id IN (SELECT value FROM json_each(?))",
                *(table, json.dumps(row_ids)),
            )
            purge_rows(database, table, row_ids)
        purge_rows(database, "conditions", database.fetch_column(_SELECT_UNUSED_CONDITIONS, get_name_key(patient)))
        _erase_descriptions(database, set(operation_ids), patient)
        history.record_event("erase", f"Erased a patient, with {erasure}")
        database.fetch_rows("INSERT OR REPLACE INTO settings VALUES (?, '')", _VACUUM_PENDING_SETTING)
    finish_erasure(database)
    return erasure


def finish_erasure(database: Database) -> None:
    """Rewrite the file if an erasure has been committed since it was last rewritten."""
    if not database.fetch_rows("SELECT 1 FROM settings WHERE name = ?", _VACUUM_PENDING_SETTING):
        return
    try:
        database.vacuum()
    except ScanError as error:
        raise ScanError(
            "The patient's photos and cases are erased, but fragments may remain in the file, because it could not be "
            f"rewritten ({error.__cause__}). That needs free disk space of twice the library's size. SCAN tries again "
            "each time it opens the library."
        ) from error
    database.fetch_rows("DELETE FROM settings WHERE name = ?", _VACUUM_PENDING_SETTING)


def _erase_undo_data(database: Database, patient: str) -> list[int]:
    """Drop the undo data of operations that put the code on a row or took it off, and return their ids."""
    key = get_patient_key(patient)
    changes = database.fetch_rows(
        "SELECT id, operation_id, json_extract(old_values, '$.patient'), json_extract(new_values, '$.patient') "
        "FROM changes WHERE json_extract(new_values, '$.patient') IS NOT NULL"
    )
    matches = [change for change in changes if key in (get_patient_key(change[2]), get_patient_key(change[3]))]
    database.fetch_rows(
        "UPDATE changes SET old_values = NULL, new_values = NULL WHERE id IN (SELECT value FROM json_each(?))",
        json.dumps([change["id"] for change in matches]),
    )
    return [change["operation_id"] for change in matches]


def _erase_descriptions(database: Database, operation_ids: set[int], patient: str) -> None:
    """Blank the descriptions of `operation_ids`, and of any operation whose description contains the code."""
    pattern = re.compile(rf"(?<![^\W_]){re.escape(get_patient_key(patient))}(?![^\W_])")
    # A code made of digits alone cannot be told from the counts and case numbers in a description.
    is_distinctive = not patient.strip().isdigit()
    for operation_id, description in database.fetch_rows("SELECT id, description FROM operations"):
        if operation_id in operation_ids or (is_distinctive and pattern.search(get_patient_key(description))):
            database.fetch_rows("UPDATE operations SET description = ? WHERE id = ?", ERASED_DESCRIPTION, operation_id)
