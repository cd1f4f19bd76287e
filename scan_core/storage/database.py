"""The connection to a library file: format checks, migration and transactions."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scan_core.errors import ScanError
from scan_core.storage.errors import NotFoundError
from scan_core.storage.migrations import FORMAT_VERSION, MIGRATIONS

APPLICATION_ID = int.from_bytes(b"SCAN", "big")
_BUSY_TIMEOUT_SECONDS = 60


class Database:
    """One connection, shared by threads one transaction at a time.

    With `path=None` the database is in memory, and starts from `content`, the bytes of a library file, if given.
    """

    def __init__(self, path: Path | None, content: bytes = b"") -> None:
        self.path = path
        self._lock = threading.RLock()
        self._rollback_count = 0
        with self._translate_errors():
            if path is not None and not path.exists():
                # On Windows a file's mode is ignored, but this directory mode sets an ACL that files inherit.
                path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._connection = _connect(path)
            try:
                if content:
                    _load_content(content, self._connection)
                self._initialize()
            except BaseException:
                self.close()
                raise

    def _initialize(self) -> None:
        with self.read_transaction() as connection:
            version = self._read_format_version(connection)
        # A rollback journal, unlike a write-ahead log, leaves no second file that holds deleted photos.
        for pragma in ("secure_delete = ON", "synchronous = EXTRA", "temp_store = MEMORY"):
            self._connection.execute(f"PRAGMA {pragma}")
        if version == 0 and self.path:
            self.path.chmod(0o600)
        while version < FORMAT_VERSION:
            version = self._migrate_once()
        self._connection.execute("PRAGMA foreign_keys = ON")

    def _migrate_once(self) -> int:
        """Apply the next migration in one transaction, and return the file's format version."""
        with self.write_transaction() as connection:
            version = self._read_format_version(connection)
            if version == FORMAT_VERSION:  # Another process migrated the file first.
                return version
            for statement in MIGRATIONS[version].split(";"):
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {version + 1}")
            return version + 1

    def _read_format_version(self, connection: sqlite3.Connection) -> int:
        """Return 0 for an empty file. Any other file must be a library in a supported format."""
        try:
            application_id, version, table_count = connection.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            ).fetchone()
        except UnicodeDecodeError as error:  # SQLite's error message quotes the damaged bytes.
            raise sqlite3.DatabaseError("malformed database schema") from error
        # SQLite takes a file of one byte for an empty database.
        if (application_id, version, table_count) == (0, 0, 0) and not (self.path and self.path.stat().st_size == 1):
            return 0
        if application_id != APPLICATION_ID or version < 1:
            raise self._create_format_error()
        if version > FORMAT_VERSION:
            raise ScanError(
                f"{self.path or 'The library'} was written by a newer SCAN (format {version}; this one reads up to "
                f"{FORMAT_VERSION}). Update SCAN. The file was not changed."
            )
        return int(version)

    def _create_format_error(self) -> ScanError:
        return ScanError(f"{self.path or 'That file'} is not a SCAN library. The file was not changed.")

    @property
    def revision(self) -> tuple[int, int, int]:
        """A value that differs after any change, by this process or another, and after a change is rolled back."""
        with self.read_transaction() as connection:
            (data_version,) = connection.execute("PRAGMA data_version").fetchone()
            return connection.total_changes, self._rollback_count, data_version

    @contextmanager
    def read_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translate_errors():
            if self._connection.in_transaction:
                yield self._connection
            else:
                with self._begin("DEFERRED"):
                    yield self._connection

    @contextmanager
    def write_transaction(self) -> Iterator[sqlite3.Connection]:
        """Commit on exit, or roll back on an exception. A nested transaction is a savepoint."""
        with self._lock, self._translate_errors():
            try:
                with self._create_savepoint() if self._connection.in_transaction else self._begin("IMMEDIATE"):
                    yield self._connection
            except BaseException:
                self._rollback_count += 1
                raise

    @contextmanager
    def _begin(self, mode: str) -> Iterator[None]:
        self._connection.execute(f"BEGIN {mode}")
        with self._connection:
            yield

    @contextmanager
    def _create_savepoint(self) -> Iterator[None]:
        self._connection.execute("SAVEPOINT nested")
        try:
            yield
        except BaseException:
            if self._connection.in_transaction:  # After an I/O error SQLite has already rolled everything back.
                self._connection.execute("ROLLBACK TO nested")
                self._connection.execute("RELEASE nested")
            raise
        self._connection.execute("RELEASE nested")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ScanError(f"The library {self.path} cannot be opened: {error.strerror}.") from error
        except OverflowError as error:
            raise NotFoundError("The library has no record with so large a number.") from error
        except UnicodeEncodeError as error:
            raise ScanError(f"The text {error.object[:50]!a} is not valid Unicode.") from error
        except sqlite3.IntegrityError, sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise self._create_format_error() from error
            raise ScanError(
                f"The library {self.path} cannot be used: {error}. This step was not saved; earlier ones are safe."
            ) from error

    def fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        """Run a query. Its rows can be indexed by position or by column name."""
        with self.read_transaction() as connection:
            cursor = connection.execute(query, parameters)
            cursor.row_factory = sqlite3.Row
            return cursor.fetchall()

    def fetch_column(self, query: str, *parameters: object) -> list[Any]:
        """Run a query, and return the first value of each row."""
        with self.read_transaction() as connection:
            return [row[0] for row in connection.execute(query, parameters)]

    def serialize(self) -> bytes:
        """Return a consistent copy of the whole file."""
        with self.read_transaction() as connection:
            return connection.serialize()

    def vacuum(self) -> None:
        """Rewrite the file. `secure_delete` zeroes a deleted row, but not the copies that page splits left of it."""
        with self._lock, self._translate_errors():
            # The intermediate copy of a file may not fit in memory, and that of an in-memory library must stay there.
            self._connection.execute(f"PRAGMA temp_store = {'FILE' if self.path else 'MEMORY'}")
            try:
                self._connection.execute("VACUUM")
            finally:
                self._connection.execute("PRAGMA temp_store = MEMORY")

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def _connect(path: Path | None) -> sqlite3.Connection:
    return sqlite3.connect(
        path or ":memory:", timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
    )


def _load_content(content: bytes, target: sqlite3.Connection) -> None:
    # A deserialized database cannot grow past 1 GB, so it is copied into an ordinary in-memory one.
    source = _connect(None)
    try:
        source.deserialize(content)
        source.backup(target)
    finally:
        source.close()
