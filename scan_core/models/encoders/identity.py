"""Hashes that identify weights, so that features of different encoders are never mixed."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from scan_core.arrays import Floats
from scan_core.paths import get_cache_directory, write_atomically

IDENTITY_LENGTH = 16


def hash_weights_file(path: Path) -> str:
    """Return a hash of the whole file. Hashing takes seconds, so it is cached by the file's path, size and times."""
    status = path.stat()
    version = f"{path.resolve()}/{status.st_ino}/{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"
    cache_path = get_cache_directory() / "weight-hashes" / hashlib.sha256(version.encode(errors="replace")).hexdigest()
    with suppress(OSError, ValueError):
        if len(identity := cache_path.read_text(encoding="ascii")) == IDENTITY_LENGTH:
            return identity
    with path.open("rb") as file:
        identity = hashlib.file_digest(file, "sha256").hexdigest()[:IDENTITY_LENGTH]
    with suppress(OSError):  # A read-only cache directory only costs time.
        write_atomically(cache_path, identity.encode())
    return identity


def hash_arrays(arrays: Mapping[str, Floats]) -> str:
    """Return a hash of named arrays, or "" if there are none."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(name.encode())
        digest.update(array.tobytes())
    return digest.hexdigest()[:IDENTITY_LENGTH] if arrays else ""
