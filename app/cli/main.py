"""The entry point, and the registry of commands."""

import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated
lazy import getpass

import typer

from app.cli import atlas, cases, check, classify, embed, evaluate, history, library, serve, teach, train, users
from app.cli.terminal import print_message, print_warnings
from scan_core import __version__
from scan_core.errors import ScanError
lazy from scan_core.storage.history import use_actor

# Importing torch and Gradio allocates a million long-lived objects, which the default threshold scans many times.
_GC_THRESHOLD = 100_000

commands = typer.Typer(
    help="Teach skin conditions from a few photos, and classify new photos with evidence.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serve.serve,
    "teach": teach.teach,
    "classify": classify.classify,
    "check": check.check,
    "export": library.export,
    "restore": library.restore,
    "undo": history.undo_operation,
    "history": history.print_history,
    "erase": history.erase_patient,
    "train": train.train,
    "evaluate": evaluate.evaluate,
    "embed": embed.embed,
    "download": atlas.download,
    "map": atlas.draw_map,
    "stage-space": serve.stage_space,
}
for name, command in _COMMANDS.items():
    commands.command(name)(command)
commands.add_typer(cases.commands, name="cases")
commands.add_typer(history.trash_commands, name="trash")
commands.add_typer(users.commands, name="users")


def _print_version(requested: bool) -> None:
    if requested:
        print_message(f"scan {__version__}")
        raise typer.Exit


@commands.callback()
def _set_actor(
    context: typer.Context,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    if context.invoked_subcommand != "serve":  # The server records each request's account instead.
        actor = "command line"
        with suppress(OSError):  # A container's user may have no name.
            actor = f"{getpass.getuser()} (command line)"
        context.with_resource(use_actor(actor))


def main(arguments: list[str] | None = None) -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # NumPy's idle threads would otherwise spin while torch needs the cores.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    gc.set_threshold(_GC_THRESHOLD)
    try:
        commands(arguments, prog_name="scan")
    except (ScanError, OSError) as error:
        print_warnings([f"Error: {error}"])
        sys.exit(1)
    finally:
        # Freezing keeps the collection at exit from traversing all that torch imported. Triton, which torch's
        # optimizers import, would report frozen objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()
