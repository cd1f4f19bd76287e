"""Opening a library for a command, and `scan export` and `scan restore`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from app.cli.options import LibraryPath
from app.cli.terminal import print_message, print_warnings, show_progress_bars
from scan_core.errors import ScanError
from scan_core.outputs import EXPORT, OutputType, is_export, open_output
from scan_core.text import format_count
lazy from scan_core.models.selection import get_selected_model
lazy from scan_core.services.clinic import Clinic
lazy from scan_core.storage.backup import is_backup, restore_backup, verify_backup, write_backup
lazy from scan_core.storage.export import export_library
lazy from scan_core.storage.library import Library, get_default_library_path

# A backup may replace an export, which holds less. An export never replaces a backup.
BACKUP = OutputType("a backup", lambda path: is_backup(path) or is_export(path))


def open_clinic(library: Path | None, model: Path | None, may_create: bool = False) -> Clinic:
    if library and not may_create:
        _check_library_exists(library)
    return Clinic.open(library, model or get_selected_model())


def open_library(path: Path | None) -> Library:
    """Open an existing library without loading a model."""
    _check_library_exists(path or get_default_library_path())
    return Library.open(path)


def _check_library_exists(path: Path) -> None:
    if not path.expanduser().exists():
        raise ScanError(f"There is no library at {path}. `scan teach` makes one.")


def export(
    out: Annotated[Path, Option(metavar="ZIP", help="The zip to write.")],
    library: LibraryPath = None,
    condition: Annotated[list[str] | None, Option(help="Export only this condition. May be repeated.")] = None,
    backup: Annotated[
        bool,
        Option("--backup", help="Keep file names and patient codes. Without --condition, keep the whole library."),
    ] = False,
) -> None:
    """Write the taught photos as a zip that `scan teach` reads back, or a backup for `scan restore`."""
    if out.suffix.lower() != ".zip":
        raise ScanError(f"The export is a zip, so {out} should end in .zip.")
    source = open_library(library)
    if backup and not condition:
        with show_progress_bars() as progress, open_output(out, BACKUP) as target:
            report = write_backup(source, target, progress)
        print_warnings(report.problems)
        print_message(f"Wrote {report} to {out}.")
        raise Exit(bool(report.problems))
    condition_ids = [_find_condition_id(source, name) for name in condition] if condition else None
    with show_progress_bars() as progress, open_output(out, EXPORT) as target:
        photo_count = export_library(source, target, condition_ids, backup, progress)
    print_message(f"Wrote {format_count(photo_count, 'photo')} to {out}.")


def restore(
    backup: Annotated[Path, Argument(metavar="ZIP", help="A zip that `scan export --backup` wrote.")],
    library: LibraryPath = None,
    verify_only: Annotated[bool, Option("--verify-only", help="Check the backup, and restore nothing.")] = False,
) -> None:
    """Verify a backup, and restore it as a new library. An existing library is never replaced."""
    backup = backup.expanduser()
    with show_progress_bars() as progress:
        report = verify_backup(backup, progress) if verify_only else restore_backup(backup, library, progress)
    print_warnings(report.problems)
    destination = library or get_default_library_path()
    print_message(f"Verified {report}." if verify_only else f"Restored {report} to {destination}.")
    raise Exit(bool(report.problems))


def _find_condition_id(library: Library, name: str) -> int:
    if (condition := library.find_condition(library.resolve_condition_name(name))) is None:
        raise ScanError(f"The library has no condition “{name}”.")
    return condition.id
