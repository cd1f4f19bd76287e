"""The history of operations on a library, and the row-level changes that make them undoable.

Every edit of `conditions`, `photos` and `cases` goes through `insert_row` or `update_row`. Deleting is an update of
`deleted_at`. A change holds the old and new values of the edited columns as JSON; an insert has no old values.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from scan_core.errors import ScanError
from scan_core.storage.database import Database
from scan_core.storage.errors import NotFoundError

type Table = Literal["conditions", "photos", "cases"]

current_actor: ContextVar[str] = ContextVar("current_actor", default="")
"""The account name that the history records for operations in this context."""

_IS_UNDOABLE = "EXISTS (SELECT 1 FROM changes WHERE operation_id = operations.id AND new_values IS NOT NULL)"
_SELECT_OPERATIONS = f"SELECT *, {_IS_UNDOABLE} AS can_undo FROM operations"


@contextmanager
def use_actor(name: str) -> Iterator[None]:
    with current_actor.set(name):
        yield


@dataclass(frozen=True)
class Operation:
    id: int
    created_at: datetime
    actor: str
    kind: str
    description: str
    can_undo: bool
    undone: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "time": self.created_at.isoformat(timespec="seconds"),
            "actor": self.actor,
            "kind": self.kind,
            "description": self.description,
            "can_undo": self.can_undo,
            "undone": self.undone,
        }


@dataclass
class OpenOperation:
    """An operation in progress. `description` may be set until it ends. Afterwards `id` is `None` if it was empty."""

    id: int | None
    description: str


_open_operations: ContextVar[dict[History, OpenOperation]] = ContextVar("open_operations")


class History:
    def __init__(self, database: Database) -> None:
        self.database = database

    @contextmanager
    def record_operation(self, kind: str, description: str = "") -> Iterator[OpenOperation]:
        """Group the edits made in this context, in any number of transactions, into one undoable operation.

        A nested operation joins the outer one, and lends it its description if that has none.
        """
        open_operations = _open_operations.get({})
        if outer := open_operations.get(self):
            inner = OpenOperation(outer.id, description)
            lacks_description = not outer.description
            yield inner
            if lacks_description:
                outer.description = inner.description
            return
        operation = OpenOperation(self.record_event(kind, description), description)
        try:
            with _open_operations.set(open_operations | {self: operation}):
                yield operation
        except BaseException:
            with suppress(ScanError):  # The original error is the one to report.
                self._close_operation(operation)
            raise
        self._close_operation(operation)

    def _close_operation(self, operation: OpenOperation) -> None:
        with self.database.write_transaction() as connection:
            if connection.execute("SELECT 1 FROM changes WHERE operation_id = ?", (operation.id,)).fetchone():
                connection.execute(
                    "UPDATE operations SET description = ? WHERE id = ?", (operation.description, operation.id)
                )
            else:
                connection.execute("DELETE FROM operations WHERE id = ?", (operation.id,))
                operation.id = None

    @contextmanager
    def record_edit(self, kind: str, description: str = "") -> Iterator[OpenOperation]:
        """Record an operation that is also one transaction."""
        with self.database.write_transaction(), self.record_operation(kind, description) as operation:
            yield operation

    def record_event(self, kind: str, description: str) -> int:
        """Append an entry to the history, and return its id."""
        with self.database.write_transaction():
            (operation_id,) = self.database.fetch_column(
                "INSERT INTO operations (created_at, actor, kind, description) VALUES (?, ?, ?, ?) RETURNING id",
                *(time.time(), current_actor.get(), kind, description),
            )
            return int(operation_id)

    def insert_row(self, table: Table, /, **values: object) -> int:
        """Insert a row as part of the open operation, and return its id."""
        query = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))}) RETURNING id"
        (row_id,) = self.database.fetch_column(query, *values.values())
        self._record_change(table, row_id, None, {})
        return int(row_id)

    def update_row(self, table: Table, row_id: int, /, **values: object) -> None:
        """Update a row as part of the open operation. Columns that already have their value are not recorded."""
        (row,) = self.database.fetch_rows(f"SELECT {', '.join(values)} FROM {table} WHERE id = ?", row_id)
        if changed := {column: value for column, value in values.items() if row[column] != value}:
            write_row(self.database, table, row_id, changed)
            self._record_change(table, row_id, {column: row[column] for column in changed}, changed)

    def _record_change(
        self, table: Table, row_id: int, old_values: dict[str, object] | None, new_values: dict[str, object]
    ) -> None:
        self.database.fetch_rows(
            "INSERT INTO changes (operation_id, table_name, row_id, old_values, new_values) VALUES (?, ?, ?, ?, ?)",
            *(_open_operations.get()[self].id, table, row_id),
            old_values and json.dumps(old_values, ensure_ascii=False),
            json.dumps(new_values, ensure_ascii=False),
        )

    def get_operation(self, operation_id: int) -> Operation:
        rows = self.database.fetch_rows(f"{_SELECT_OPERATIONS} WHERE id = ?", operation_id)
        if not rows:
            raise NotFoundError(f"The history has no step {operation_id}.")
        return _parse_operation(rows[0])

    def list_operations(self, limit: int, before_id: int | None, undoable_only: bool) -> list[Operation]:
        """Return up to `limit` operations older than `before_id`, newest first."""
        rows = self.database.fetch_rows(
            f"{_SELECT_OPERATIONS} WHERE id < ? {'AND can_undo' * undoable_only} ORDER BY id DESC LIMIT ?",
            float("inf") if before_id is None else before_id,
            limit,
        )
        return [_parse_operation(row) for row in rows]


def write_row(database: Database, table: Table, row_id: int, values: dict[str, object]) -> None:
    """Update a row and increment its version, without recording the change."""
    assignments = ", ".join(f"{column} = ?" for column in values)
    database.fetch_rows(
        f"UPDATE {table} SET {assignments}, version = version + 1 WHERE id = ?", *values.values(), row_id
    )


def _parse_operation(row: Any) -> Operation:
    created_at = datetime.fromtimestamp(row["created_at"], UTC)
    return Operation(
        row["id"], created_at, row["actor"], row["kind"], row["description"], bool(row["can_undo"]), bool(row["undone"])
    )
