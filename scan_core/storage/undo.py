"""Reverting an operation from its recorded changes."""

import json
import sqlite3
import time
from typing import Any

from scan_core.errors import ScanError
from scan_core.storage.database import Database
from scan_core.storage.errors import ConflictError
from scan_core.storage.history import History, Operation, write_row

_CONFLICT_MESSAGE = "This step cannot be undone, because a later one changed the same records. Undo that one first."

_SELECT_INCONSISTENT_CASE_PHOTO = """
SELECT 1 FROM photos JOIN cases ON cases.id = case_id LEFT JOIN conditions ON conditions.id = condition_id
WHERE photos.deleted_at IS NULL AND (
    cases.deleted_at IS NOT NULL OR photos.patient != cases.patient OR conditions.name != cases.diagnosis
) LIMIT 1
"""
_SELECT_EMPTY_CASE = """
SELECT 1 FROM cases WHERE deleted_at IS NULL
AND NOT EXISTS (SELECT 1 FROM photos WHERE case_id = cases.id AND photos.deleted_at IS NULL) LIMIT 1
"""


def undo_operation(history: History, operation_id: int) -> Operation:
    """Revert all of an operation or none of it. Rows that it inserted go to the trash."""
    database = history.database
    with database.write_transaction() as connection:
        operation = history.get_operation(operation_id)
        if not operation.can_undo:
            reason = "has already been undone" if operation.undone else "cannot be undone"
            raise ScanError(f"Step {operation_id} {reason}.")
        changes = database.fetch_rows(
            "SELECT * FROM changes WHERE operation_id = ? AND new_values IS NOT NULL ORDER BY id DESC", operation_id
        )
        try:
            _revert_changes(database, changes)
            _restore_referenced_conditions(database)
        except sqlite3.IntegrityError as error:
            raise ConflictError(_CONFLICT_MESSAGE) from error
        if database.fetch_rows(_SELECT_INCONSISTENT_CASE_PHOTO) or database.fetch_rows(_SELECT_EMPTY_CASE):
            raise ConflictError(_CONFLICT_MESSAGE)
        connection.execute(
            "UPDATE changes SET old_values = NULL, new_values = NULL WHERE operation_id = ?", (operation_id,)
        )
        connection.execute("UPDATE operations SET undone = 1 WHERE id = ?", (operation_id,))
        history.record_event("undo", f"Undid step {operation_id}")
        return history.get_operation(operation_id)


def _revert_changes(database: Database, changes: list[Any]) -> None:
    inserted = {(change["table_name"], change["row_id"]) for change in changes if change["old_values"] is None}
    now = time.time()
    for change in changes:
        table, row_id = change["table_name"], change["row_id"]
        (row,) = database.fetch_rows(f"SELECT * FROM {table} WHERE id = ?", row_id)
        if change["old_values"] is None:
            is_in_use = table == "conditions" and database.fetch_rows(
                "SELECT 1 FROM taught_photos WHERE condition_id = ? LIMIT 1", row_id
            )
            if row["deleted_at"] is None and not is_in_use:
                write_row(database, table, row_id, {"deleted_at": now})
        elif (table, row_id) not in inserted:
            old_values, new_values = json.loads(change["old_values"]), json.loads(change["new_values"])
            if any(row[column] not in (new_values[column], old_values[column]) for column in old_values):
                raise ConflictError(_CONFLICT_MESSAGE)
            write_row(database, table, row_id, old_values)


def _restore_referenced_conditions(database: Database) -> None:
    """Take conditions out of the trash if the undo has given them photos again."""
    for condition_id in database.fetch_column(
        "SELECT id FROM conditions WHERE deleted_at IS NOT NULL AND id IN (SELECT condition_id FROM taught_photos)"
    ):
        write_row(database, "conditions", condition_id, {"deleted_at": None})
