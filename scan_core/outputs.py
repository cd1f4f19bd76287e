"""Output files at paths that the user names. An output replaces only an earlier output of its own type."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO
lazy import zipfile

from scan_core.errors import ScanError
from scan_core.paths import replace_atomically

_HEADER_BYTE_COUNT = 2048
_EXPORTED_PHOTO_PATH = re.compile(r"\d+[^/]*/photo-\d+\.jpg")


@dataclass(frozen=True)
class OutputType:
    description: str
    matches: Callable[[Path], bool]
    """Whether an existing, non-empty regular file is an output of this type."""


def match_header(pattern: bytes) -> Callable[[Path], bool]:
    """Return a predicate that matches the regular expression `pattern` at the start of a file."""

    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(pattern, file.read(_HEADER_BYTE_COUNT), re.DOTALL) is not None

    return matches


def is_export(path: Path) -> bool:
    """Whether `path` is a zip with nothing but an export's table and its numbered photos."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = set(archive.namelist())
    except zipfile.BadZipFile, UnicodeDecodeError, NotImplementedError:
        return False
    return (
        match_header(rb"PK\x03\x04")(path)
        and "labels.csv" in names
        and all(map(_EXPORTED_PHOTO_PATH.fullmatch, names - {"labels.csv"}))
    )


# A spreadsheet program that saves the table drops these quotes, so a table that holds the user's edits is refused.
SUGGESTIONS_TABLE = OutputType("a table of suggestions", match_header(rb'\xef\xbb\xbf"photo","suggestion","probabil'))
CASE_REPORT = OutputType("a case report", match_header(rb"<!doctype html>.*<title>SCAN case report"))
EVALUATION_REPORT = OutputType("an evaluation report", match_header(rb"<!doctype html>.*<title>SCAN evaluation"))
MAP_FILE = OutputType("a map", match_header(rb"<!doctype html>.*<title>SCAN: map"))
EXPORT = OutputType("an export", is_export)


def check_output(path: Path, output_type: OutputType) -> None:
    """Raise `ScanError` unless `path` is absent, empty or an earlier output of `output_type`."""
    path = path.expanduser()
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or output_type.matches(path))):
        raise ScanError(
            f"{path} exists and is not {output_type.description} that SCAN wrote, so it was not replaced. "
            "Choose another path."
        )


@contextmanager
def open_output(path: Path, output_type: OutputType) -> Iterator[IO[bytes]]:
    """Yield a binary file that atomically replaces `path` when the block ends without an exception."""
    check_output(path, output_type)
    with replace_atomically(path.expanduser().resolve()) as partial_path:
        with partial_path.open("w+b") as file:
            yield file
        check_output(path, output_type)  # Another process may have created the file since.
