"""SCAN's directories, and atomic file writes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def get_assets_directory() -> Path:
    """Return the bundled assets' directory: inside the installed package, or beside it in a checkout."""
    installed = Path(__file__).parent / "assets"
    return installed if installed.is_dir() else Path(__file__).parent.parent / "assets"


def get_data_directory() -> Path:
    """Return the directory of the default library and of trained models."""
    return Path(os.environ.get("SCAN_HOME") or platformdirs.user_data_path("scan", appauthor=False))


def get_cache_directory() -> Path:
    """Return the directory of cached features."""
    return Path(os.environ.get("SCAN_CACHE") or platformdirs.user_cache_path("scan", appauthor=False))


@contextmanager
def replace_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `target` once it is synced. A user's path goes through `open_output`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # The name is not hidden, because the file that a killed export leaves behind contains photos.
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f"{target.name}.", suffix=".partial")
    os.close(descriptor)
    partial_path = Path(name)
    try:
        yield partial_path
        with partial_path.open("rb+") as written:
            os.fsync(written.fileno())
        partial_path.replace(target)
    finally:
        partial_path.unlink(missing_ok=True)


def write_atomically(target: Path, content: bytes) -> None:
    with replace_atomically(target) as partial_path:
        partial_path.write_bytes(content)
