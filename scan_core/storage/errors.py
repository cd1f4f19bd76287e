"""Storage errors that a front end may want to tell apart."""

from typing import Protocol

from scan_core.errors import ScanError


class NotFoundError(ScanError):
    """The requested record does not exist, or is in the trash."""


class ConflictError(ScanError):
    """The library has changed since the caller read it. Nothing was written."""


class Versioned(Protocol):
    @property
    def version(self) -> int: ...


def check_version(record: Versioned, expected_version: int | None) -> None:
    """Raise `ConflictError` unless `record` has `expected_version`. `None` skips the check."""
    if expected_version is not None and record.version != expected_version:
        raise ConflictError(
            f"This {type(record).__name__.lower()} was changed by someone else, or in another tab, after you opened "
            "it. Your edit was not saved. Open it again to see that change."
        )
