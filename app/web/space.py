"""Stages the product's own files for a Hugging Face Space.

The selection is the allow-list in `.dockerignore`, because a checkout often holds photos, tables and reports too.
"""

import shutil
from pathlib import Path

from scan_core.errors import ScanError

CHECKOUT_DIRECTORY = Path(__file__).parents[2]


def stage_space_files(output_directory: Path, checkout_directory: Path = CHECKOUT_DIRECTORY) -> int:
    """Copy the files into `output_directory`, which must be new or empty. Return their number."""
    allow_list = checkout_directory / ".dockerignore"
    if not allow_list.is_file():
        raise ScanError("A Space is staged from a checkout of SCAN, but this copy is installed outside one.")
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise ScanError(f"{output_directory} must be a new or empty directory, since all of it will be published.")
    patterns = [line[1:] for line in allow_list.read_text(encoding="utf-8").splitlines() if line.startswith("!")]
    paths = [path for pattern in patterns for path in checkout_directory.glob(pattern)]
    for path in paths:
        target = output_directory / path.relative_to(checkout_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    return len(paths)
