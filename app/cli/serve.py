"""`scan serve` and `scan stage-space`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from app.cli.options import LibraryPath, ModelPath
from app.cli.terminal import print_message
lazy from app.web.access import AccessConfig, Role
lazy from app.web.accounts import AccountStore
lazy from app.web.server import run_server
lazy from app.web.space import stage_space_files
lazy from scan_core.storage.library import get_default_library_path


def serve(
    library: LibraryPath = None,
    model: ModelPath = None,
    port: Annotated[int | None, Option(min=1, max=65535, help="By default the first free one from 7860.")] = None,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    share: Annotated[bool, Option("--share", help="Also make a Gradio link. Needs a sign-in.")] = False,
    host: Annotated[str | None, Option(help="Listen on this address, such as 0.0.0.0. Needs a sign-in.")] = None,
    public_url: Annotated[
        str | None, Option(metavar="URL", help="Where a reverse proxy shows the page. Needs a sign-in.")
    ] = None,
    allow_edit: Annotated[
        bool, Option("--allow-edit", help="Let visitors with the shared password change and export the library.")
    ] = False,
    demo: Annotated[bool, Option("--demo", help="No sign-in; each visitor gets a private library in memory.")] = False,
) -> None:
    """Open the app. People sign in with an account (see `scan users`) or with the shared password.

    The shared password is SCAN_PASSWORD. If that is unset and no owner account exists, one is generated and printed.
    """
    demo = demo or bool(os.environ.get("SPACE_ID"))
    accounts = AccountStore(None) if demo else AccountStore.open_for_library(library or get_default_library_path())
    access = AccessConfig.from_options(
        os.environ,
        host=host,
        share=share,
        public_url=public_url,
        demo=demo,
        allow_edit=allow_edit,
        has_owner_account=accounts.has_account(Role.OWNER),
    )
    run_server(access, accounts, library, model, port, browser)


def stage_space(
    output_directory: Annotated[Path, Argument(metavar="DIR", help="A new or empty directory.", show_default=False)],
) -> None:
    """Copy SCAN's own files, and nothing else, into a directory to upload as a Hugging Face Space."""
    file_count = stage_space_files(output_directory)
    print_message(f"Staged {file_count} files. To publish them:")
    print_message(f"  hf upload YOUR_NAME/YOUR_SPACE {shlex.quote(output_directory.as_posix())} . --repo-type space")
