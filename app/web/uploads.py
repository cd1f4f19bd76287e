"""Files from the page. They are kept in an unnamed temporary file, so not even a crash leaves a photo on disk.

Starlette holds a buffer or a file descriptor for each part of a multipart request. The page therefore sends a large
directory in batches, and each batch is appended to one `Upload`.
"""

import io
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from weakref import WeakSet, finalize

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from scan_core.data.files import MAX_FILES, PhotoFile, is_system_file, is_table, list_zip_files
from scan_core.errors import ScanError

MAX_FILES_PER_REQUEST = 200
UNUSED_UPLOAD_SECONDS = 300.0
_MAX_MEMORY_BYTES = 2_000_000


@dataclass(frozen=True)
class _Entry:
    path: str
    offset: int
    size: int


class Upload:
    """The files stay readable for as long as this object, or a `PhotoFile` from it, is referenced."""

    def __init__(self) -> None:
        self.size, self.updated_at = 0, time.monotonic()
        self._entries: list[_Entry] = []
        self._spool = tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        finalize(self, self._spool.close)

    @classmethod
    def from_files(cls, files: Sequence[UploadFile]) -> Upload:
        upload = cls()
        upload.append_files(files)
        return upload

    def append_files(self, files: Sequence[UploadFile]) -> None:
        with self._lock:
            if len(self._entries) + len(files) > MAX_FILES:
                raise ScanError(f"The upload has more than {MAX_FILES:,} files, which is the limit.")
            for file in files:
                offset = self._spool.seek(0, io.SEEK_END)
                shutil.copyfileobj(file.file, self._spool)
                self._entries.append(_Entry(_parse_file_name(file), offset, self._spool.tell() - offset))
            self.size, self.updated_at = self._spool.tell(), time.monotonic()

    def read_range(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._spool.seek(offset)
            return self._spool.read(size)

    def list_parts(self) -> list[PhotoFile]:
        """Return every file as it was sent, in order."""
        return [self._open_entry(entry) for entry in self._entries]

    def list_files(self) -> dict[str, PhotoFile]:
        """Return the files by path, with each zip replaced by its members. A repeated path gets a suffix."""
        files: dict[str, PhotoFile] = {}
        for entry in self._entries:
            for path, file in self._expand_entry(entry):
                files[f"{path} ({len(files)})" if path in files else path] = file
        return files

    def list_photos(self) -> list[PhotoFile]:
        photos = [file for file in self.list_files().values() if not is_table(file.name)]
        if not photos:
            raise ScanError("There is no photo among those files.")
        return photos

    def _open_entry(self, entry: _Entry) -> PhotoFile:
        return PhotoFile(entry.path, entry.size, partial(self.read_range, entry.offset, entry.size))

    def _expand_entry(self, entry: _Entry) -> Iterable[tuple[str, PhotoFile]]:
        if is_system_file(entry.path):
            return []
        if not entry.path.lower().endswith(".zip"):
            return [(entry.path, self._open_entry(entry))]
        members = list_zip_files(io.BufferedReader(_EntryReader(self, entry)), entry.path)
        # A zip with no directory and no table in it is read as a directory of the zip's name.
        is_flat = all("/" not in name and not is_table(name) for name in members)
        directory = PurePosixPath(entry.path).with_suffix("") if is_flat else PurePosixPath(entry.path).parent
        return [(str(directory / name), file) for name, file in members.items()]


class UploadStore:
    """One session's uploads. `max_bytes` covers those in transit, those not yet taken, and those still in use."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._pending: dict[str, Upload] = {}
        self._live: WeakSet[Upload] = WeakSet()
        self._bytes_in_transit = 0

    def take(self, key: str) -> Upload:
        """Remove an upload from the store and return it."""
        if (upload := self._pending.pop(key, None)) is None:
            raise ScanError("Choose one or more photos first.")
        return upload

    def expire(self, now: float) -> None:
        for key, upload in list(self._pending.items()):
            if now - upload.updated_at > UNUSED_UPLOAD_SECONDS:
                self._pending.pop(key, None)

    async def receive(self, request: Request) -> str:
        """Add the request's `files` to the upload that `?key=` names, or to a new one. Return its key."""
        if "content-length" not in request.headers:
            raise ScanError("An upload needs a Content-Length header.")
        key = request.query_params.get("key", "")
        # Out of the store while the batch arrives, so that it cannot expire, and is dropped whole after a failure.
        upload, size = self.take(key) if key else Upload(), int(request.headers["content-length"])
        self._live.add(upload)
        if size + self._bytes_in_transit + sum(live.size for live in self._live) > self.max_bytes:
            raise ScanError(
                f"That upload has at least {(upload.size + size) / 1e6:,.0f} MB; the limit here is "
                f"{self.max_bytes / 1e6:,.0f} MB, together with the photos that you have open."
            )
        self._bytes_in_transit += size
        try:
            async with request.form(max_files=MAX_FILES_PER_REQUEST, max_fields=0) as form:
                files = [part for part in form.getlist("files") if isinstance(part, UploadFile)]
                await run_in_threadpool(upload.append_files, files)
        finally:
            self._bytes_in_transit -= size
        self._pending[key := key or secrets.token_hex(8)] = upload
        return key


def build_upload_route(get_store: Callable[[Request], UploadStore]) -> Route:
    """`get_store` may raise `ScanError` to refuse a session that is over a limit."""

    async def receive_upload(request: Request) -> Response:
        try:
            store = await run_in_threadpool(get_store, request)
        except ScanError as error:
            return PlainTextResponse(str(error), 429)
        try:
            return PlainTextResponse(await store.receive(request))
        except (ScanError, OSError, ClientDisconnect) as error:
            return PlainTextResponse(str(error), 413)

    return Route("/scan/upload", receive_upload, methods=["POST"])


def _parse_file_name(file: UploadFile) -> str:
    """Undo the three escapes that the HTML standard applies to a multipart file name."""
    return (file.filename or "photo").replace("%22", '"').replace("%0A", "\n").replace("%0D", "\r")


class _EntryReader(io.RawIOBase):
    """One file of an upload, as the seekable stream that `zipfile` needs."""

    def __init__(self, upload: Upload, entry: _Entry) -> None:
        self._upload, self._entry, self._position = upload, entry, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._entry.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = max(0, min(len(buffer), self._entry.size - self._position))
        content = self._upload.read_range(self._entry.offset + self._position, size)
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
