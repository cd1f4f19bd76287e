"""Resumable downloads of byte ranges from the Hugging Face Hub, verified against a pinned hash."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

lazy from filelock import FileLock, Timeout
lazy from huggingface_hub.utils import build_hf_headers, get_session
lazy from tqdm import tqdm

type ByteSource = Callable[[int], Iterator[bytes]]
"""Yields a file's content from the given offset to its end."""

_NETWORK_TIMEOUT_SECONDS = 60
_LOCK_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class PinnedFile:
    size: int
    sha256: str


def stream_range(url: str, start: int, stop: int) -> Iterator[bytes]:
    """Yield the bytes of `url` from `start` up to `stop`. A broken transfer resumes as long as it makes progress."""
    while start < stop:
        initial_start = start
        try:
            for chunk in _request_range(url, start, stop):
                start += len(chunk)
                yield chunk
        except Exception:  # The hub's client passes on whatever its transport raises.
            if start == initial_start:
                raise
        if start == initial_start:
            raise OSError(f"the response for {url} ends before byte {start}")


def _request_range(url: str, start: int, stop: int) -> Iterator[bytes]:
    headers = build_hf_headers() | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    with get_session().stream("GET", url, headers=headers, timeout=_NETWORK_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        offset = start if response.status_code == 206 else 0  # A proxy may ignore the range.
        for chunk in response.iter_bytes():
            yield chunk[max(0, start - offset) : stop - offset]
            if (offset := offset + len(chunk)) >= stop:
                return


def download_file(
    target: Path,
    expected: PinnedFile,
    source: ByteSource,
    lock_path: Path,
    label: str | None,
    replacement: Path | None = None,
) -> None:
    """Create `target` from `source` unless it or its `replacement` exists, or wait while another process does so.

    With a `label`, the progress is shown on standard error.
    """

    def is_present() -> bool:
        # `target` is deleted only after `replacement` is complete, so it is tested first.
        return target.is_file() or (replacement is not None and replacement.is_file())

    if is_present():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial_path, lock = get_partial_path(target), FileLock(lock_path)
    initial_size = get_file_size(partial_path)
    with tqdm(
        desc=label, total=expected.size, initial=initial_size, unit="B", unit_scale=True, disable=not label
    ) as bar:
        while not lock.is_locked:
            with suppress(Timeout):
                lock.acquire(_LOCK_POLL_SECONDS)
            bar.update(max(0, get_file_size(partial_path) - bar.n))
        try:
            if not is_present():
                with partial_path.open("ab") as file:
                    for chunk in source(file.tell()):
                        bar.update(file.write(chunk))
                    file.flush()
                    os.fsync(file.fileno())
                _verify_file(partial_path, expected.sha256)
                partial_path.replace(target)
        finally:
            lock.release()


def get_partial_path(target: Path) -> Path:
    return target.with_name(f"{target.name}.partial")


def get_file_size(path: Path) -> int:
    """Return 0 if `path` does not exist."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _verify_file(path: Path, sha256: str) -> None:
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, "sha256").hexdigest()
    if actual != sha256:
        path.unlink()
        raise OSError(f"{path.stem} arrived with SHA-256 {actual}, not {sha256}, and was discarded")
