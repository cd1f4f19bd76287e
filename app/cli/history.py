"""`scan history`, `scan undo`, `scan trash` and `scan erase`."""

import json
import sys
from datetime import datetime
from typing import Annotated

from typer import Argument, Option, Typer, confirm

from app.cli.library import open_library
from app.cli.options import AsJson, LibraryPath
from app.cli.terminal import print_message, sanitize_terminal_text
from scan_core.errors import ScanError
from scan_core.text import format_count

Confirmed = Annotated[bool, Option("--yes", help="Do not ask for confirmation.")]

trash_commands = Typer(help="List, restore or purge deleted photos and cases.", no_args_is_help=True)


def print_history(
    library: LibraryPath = None,
    limit: Annotated[int, Option(min=1, help="The number of steps to print.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List who changed, exported or erased what, newest first."""
    for operation in open_library(library).list_history(limit):
        if as_json:
            print(json.dumps(operation.to_json()))
            continue
        state = "[undone]" if operation.undone else "[can be undone]" if operation.can_undo else ""
        fields = [_format_time(operation.created_at), operation.actor, operation.description or operation.kind, state]
        print_message(f"{operation.id:>5}  {'  '.join(filter(None, fields))}")


def undo_operation(
    step: Annotated[int | None, Argument(help="A number from `scan history`. By default the latest step.")] = None,
    library: LibraryPath = None,
) -> None:
    """Undo an import, a removal, a merge or any other edit of the last 30 days."""
    opened_library = open_library(library)
    if step is None:
        if not (latest := opened_library.list_operations(limit=1)):
            raise ScanError("There is nothing to undo.")
        step = latest[0].id
    operation = opened_library.undo_operation(step)
    print_message(f"Undid step {operation.id}: {operation.description or operation.kind}")


def erase_patient(
    patient: Annotated[str, Argument(metavar="CODE", help="The patient code.")],
    library: LibraryPath = None,
    confirmed: Confirmed = False,
) -> None:
    """Erase all photos and cases of one patient. This skips the trash, and cannot be undone."""
    opened_library = open_library(library)
    erasure = opened_library.preview_erasure(patient)
    if erasure.photo_count and not confirmed:
        _confirm(f"This erases {erasure} of patient “{patient}” permanently.")
    print_message(f"Erased {opened_library.erase_patient(patient)}. Earlier backups and exports still hold them.")


@trash_commands.command("list")
def list_trash(library: LibraryPath = None, as_json: AsJson = False) -> None:
    """List the trash, most recently deleted first."""
    for item in open_library(library).trash.list_items():
        if as_json:
            print(json.dumps(item.to_json()))
            continue
        file_name = item.name if item.kind == "photo" else ""
        fields = [file_name, item.condition, item.patient, f"kept until {_format_time(item.expires_at)}"]
        print_message(f"{item.kind} {item.id}  {'  '.join(filter(None, fields))}")


@trash_commands.command("restore")
def restore_trash(
    photo_ids: Annotated[list[int] | None, Option("--photo", help="A photo's number. May be repeated.")] = None,
    case_ids: Annotated[list[int] | None, Option("--case", help="A case's number. May be repeated.")] = None,
    library: LibraryPath = None,
) -> None:
    """Put photos or cases back."""
    photos, cases = set(photo_ids or ()), set(case_ids or ())
    if not (photos or cases):
        raise ScanError("Name what to restore with --photo or --case. `scan trash list` shows the numbers.")
    opened_library = open_library(library)
    description = f"Restored {format_count(len(photos), 'photo')} and {format_count(len(cases), 'case')}"
    with opened_library.history.record_edit("restore", description):
        for case_id in cases:
            opened_library.trash.restore_case(case_id)
        opened_library.trash.restore_photos(photos)
    print_message(f"{description}.")


@trash_commands.command("empty")
def empty_trash(library: LibraryPath = None, confirmed: Confirmed = False) -> None:
    """Delete everything in the trash permanently."""
    trash = open_library(library).trash
    if (item_count := len(trash.list_items())) and not confirmed:
        _confirm(f"This deletes {format_count(item_count, 'item')} permanently.")
    trash.empty()
    print_message("The trash is empty.")


def _confirm(consequence: str) -> None:
    if not sys.stdin.isatty():
        raise ScanError(f"{consequence} Add --yes to confirm. Nothing was changed.")
    confirm(sanitize_terminal_text(f"{consequence} Continue?"), abort=True, err=True)


def _format_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"
