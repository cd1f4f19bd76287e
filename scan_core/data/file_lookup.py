"""Resolving the paths in a table to the files of a source."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from scan_core.data.files import PhotoFile, has_photo_suffix, is_document, is_table, list_directory_files
from scan_core.errors import ScanError

_ABSOLUTE_PATH = re.compile(r"/|~/|[a-z]+:/", re.IGNORECASE)


class FileLookup:
    """Finds a file in any letter case and Unicode form, with or without its extension.

    Without `root`, only `files` can be found, so a table in a zip or an upload cannot read from the disk. With
    `root`, paths are also tried on the disk, and `files=None` defers listing `root` until a path is not found there.
    """

    def __init__(self, files: Mapping[str, PhotoFile] | None, root: Path | None = None) -> None:
        self._listed_files, self._root = files, root

    def find_file(self, path: str, directory: str) -> PhotoFile | None:
        """Return the file at `path` relative to `directory`. Raise `ScanError` if several files match."""
        path = _normalize_path(path)
        is_absolute = _ABSOLUTE_PATH.match(path) is not None
        relative_path = posixpath.normpath(posixpath.join(directory, path))
        if self._listed_files and relative_path in self._listed_files:
            return self._listed_files[relative_path]
        if self._root and "\0" not in path and os.path.isfile(self._root / relative_path):
            file = PhotoFile.from_path(os.path.normpath(self._root / relative_path))
            return self._files_by_real_path.get(os.path.realpath(file.path), file) if self._listed_files else file
        # An absolute path from another computer still ends in the source's own directories.
        candidates = (
            [posixpath.join(directory, end) for end in _list_suffixes(path)] if is_absolute else [relative_path]
        )
        return _select_match(path, (self._files_by_key.get(_get_path_key(candidate), []) for candidate in candidates))

    def search_file(self, path: str, directory: str) -> PhotoFile | None:
        """Return the one file whose path ends in `path`, preferring files below `directory`."""
        prefix, path = f"{directory}/" if directory else "", _normalize_path(path)
        for suffix in _list_suffixes(path):
            if paths := self._paths_by_suffix.get(_get_path_key(suffix)):
                inner_paths = [candidate for candidate in paths if candidate.startswith(prefix)]
                return _select_match(path, [[self._files[candidate] for candidate in inner_paths or paths]])
            if not _ABSOLUTE_PATH.match(path) and suffix.count("/") <= 1:
                break  # Dropping the last directory could match another patient's file of the same name.
        return None

    @cached_property
    def _files(self) -> Mapping[str, PhotoFile]:
        files = list_directory_files(self._root) if self._listed_files is None and self._root else self._listed_files
        return {path: file for path, file in (files or {}).items() if not is_table(path) and not is_document(path)}

    @cached_property
    def _files_by_real_path(self) -> dict[str, PhotoFile]:
        return {os.path.realpath(file.path): file for file in self._files.values()}

    @cached_property
    def _files_by_key(self) -> dict[str, list[PhotoFile]]:
        index = defaultdict(list)
        for path, file in self._files.items():
            for key in _list_path_keys(path):
                index[key].append(file)
        return index

    @cached_property
    def _paths_by_suffix(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self._files:
            for key in _list_path_keys(path):
                for suffix in _list_suffixes(key):
                    index[suffix].append(path)
        return index


def _normalize_path(path: str) -> str:
    path = path.strip('"').replace("\\", "/")  # Windows Explorer's "Copy as path" adds the quotes.
    return unquote(path) if path.lower().startswith("file:") else path


def _list_suffixes(path: str) -> list[str]:
    """Return "a/b/c", "b/c" and "c" for "a/b/c"."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _get_path_key(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _list_path_keys(path: str) -> list[str]:
    key = _get_path_key(path)
    return [key, key.rpartition(".")[0]] if has_photo_suffix(key) else [key]


def _select_match(path: str, candidate_lists: Iterable[list[PhotoFile]]) -> PhotoFile | None:
    matches = next(filter(None, candidate_lists), [])
    if len(matches) > 1:
        raise ScanError(f"“{path}” could be {matches[0].path} or {matches[1].path}.")
    return matches[0] if matches else None
