"""Lazily read files, and the listing of a directory's files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Self

from scan_core.data.zips import list_zip_members
from scan_core.errors import PhotoError, ScanError

MAX_FILE_BYTES = 500_000_000
MAX_FILES = 500_000

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".numbers")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *WORKBOOK_SUFFIXES)
_PHOTO_SUFFIX = re.compile(
    r"\.(jpe?g|jfif|png|webp|avif|hei[cf]|hif|tiff?|bmp|gif|dcm|dicom|dng|cr[23]|nef|arw|orf|raf|rw2|pef)$", re.I
)
_DOCUMENT_SUFFIX = re.compile(
    r"(\.(md|pdf|docx?|odt|rtf|pptx?|html?|json|xml|xmp|aae|ya?ml|ini|log|py|ipynb|sqlite)|^(readme|licen[sc]e))$", re.I
)
# Metadata, thumbnails, snapshots and recycle bins of macOS, Windows, Linux, Synology, QNAP, NetApp and Lightroom.
_SYSTEM_NAME = re.compile(
    r"\..*|~\$.*|__macosx|icon\r|network trash folder|temporary items|(eh)?thumbs(_vista)?\.db|desktop\.ini"
    r"|\$?recycle\.bin|recycle[rd]|system volume information|found\.\d{3}|lost\+found|dicomdir|[#@~]snapshots?"
    r"|[#@]recycle|@(eadir|tmp|sharesnap|syno.*|__thumb|transcode|recently-snapshot)|syno(photo|file)_thumb.*"
    r"|.*@syno(eastream|resource)|.*:zone\.identifier|.*\.lrdata",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class PhotoFile:
    """A file that is read on demand. `path` is the name shown to the user, with forward slashes."""

    path: str
    size: int
    fetch: Callable[[], bytes]

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        file = Path(path)
        display_path = file.as_posix().encode(errors="replace").decode()
        return cls(display_path, file.stat().st_size if os.path.isfile(file) else 0, file.read_bytes)

    @classmethod
    def from_bytes(cls, path: str, content: bytes) -> Self:
        return cls(path, len(content), lambda: content)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def read(self) -> bytes:
        if self.size > MAX_FILE_BYTES:
            raise PhotoError(f"{self.path} has {self.size / 1e6:,.0f} MB; the limit is {MAX_FILE_BYTES / 1e6:.0f} MB.")
        try:
            return self.fetch()
        except OSError as error:
            raise PhotoError(f"{self.path} cannot be opened: {error.strerror or error}.") from error


def is_system_file(path: str) -> bool:
    """Return whether a component of `path` is hidden, or is created by an operating system or a file server."""
    return any(map(_SYSTEM_NAME.fullmatch, PurePosixPath(path).parts))


def is_table(name: str) -> bool:
    return name.lower().endswith(_TABLE_SUFFIXES)


def is_document(name: str) -> bool:
    """Return whether `name` is that of a document or a sidecar file, which is not expected to be a photo."""
    return _DOCUMENT_SUFFIX.search(name) is not None


def has_photo_suffix(name: str) -> bool:
    return _PHOTO_SUFFIX.search(name) is not None


def list_directory_files(directory: Path) -> dict[str, PhotoFile]:
    """Return every file below `directory` except system files, keyed by relative path."""
    files: dict[str, PhotoFile] = {}
    for relative_path, path in _walk_directory(directory, "", frozenset()):
        files[relative_path] = PhotoFile.from_path(path)
        if len(files) > MAX_FILES:
            raise ScanError(f"{directory} holds more than {MAX_FILES:,} files, which is the limit.")
    return files


def _walk_directory(directory: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[tuple[str, str]]:
    if (real_path := directory.resolve()) in ancestors:  # A symbolic link cycle.
        return
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError as error:
        raise ScanError(f"The directory {directory} cannot be opened: {error.strerror}.") from error
    for entry in entries:
        if _SYSTEM_NAME.fullmatch(entry.name):
            continue
        path = Path(entry.path)
        if path.is_dir():
            yield from _walk_directory(path, f"{prefix}{entry.name}/", ancestors | {real_path})
        elif entry.is_file() or not path.exists():  # A dangling link is listed, so that reading it reports it.
            yield prefix + entry.name, entry.path


def list_zip_files(archive: Path | IO[bytes], name: str, encoding: str = "") -> dict[str, PhotoFile]:
    """Return every file of a zip except system files, keyed by path. Nothing is extracted to disk."""
    files: dict[str, PhotoFile] = {}
    for path, size, fetch in list_zip_members(archive, name, MAX_FILES, encoding):
        if not is_system_file(path):
            # A zip can hold several members with one path.
            key = f"{path} ({len(files)})" if path in files else path
            files[key] = PhotoFile(path, size, fetch)
    return files


def collect_photo_files(paths: Iterable[Path]) -> list[PhotoFile]:
    """Return the files at `paths`, with each directory or zip replaced by its files other than tables."""
    collected: list[PhotoFile] = []
    for path in paths:
        if path.is_dir() or (path.suffix.lower() == ".zip" and path.is_file()):
            files = list_directory_files(path) if path.is_dir() else list_zip_files(path, str(path))
            photos = [file for file in files.values() if not is_table(file.name)]
            if not photos:
                raise ScanError(f"{path} holds no photos.")
            collected += photos
        else:
            collected.append(PhotoFile.from_path(path))
    return collected
