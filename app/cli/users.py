"""`scan users`: accounts and API tokens. Changes apply to a running server at once."""

import json
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer, prompt

from app.cli.options import AsJson, LibraryPath
from app.cli.terminal import print_message, print_table
lazy from app.web.access import Role, generate_password
lazy from app.web.account_manager import AccountManager
lazy from app.web.accounts import AccountStore
lazy from scan_core.storage.library import Library, get_default_library_path

commands = Typer(help="Manage the accounts and API tokens of a library.", no_args_is_help=True, rich_markup_mode=None)

AccountName = Annotated[str, Argument(metavar="NAME", show_default=False)]
RoleLabel = Literal["viewer", "editor", "owner"]
PasswordFromStdin = Annotated[
    bool, Option("--password-stdin", help="Read the password from the first line of standard input.")
]


@commands.command("list")
def list_accounts(library: LibraryPath = None, as_json: AsJson = False) -> None:
    """List the accounts and their tokens."""
    with _open_manager(library) as manager:
        accounts, tokens = manager.store.list_accounts(), manager.store.list_tokens()
    rows = [("name", "role", "tokens")]
    for account in accounts:
        owned = [{"id": token.id, "label": token.label} for token in tokens if token.account_name == account.name]
        rows.append((account.name, account.role.label, ", ".join(f"{item['id']}: {item['label']}" for item in owned)))
        if as_json:
            print(json.dumps({"name": account.name, "role": account.role.label, "tokens": owned}))
    if not as_json:
        print_table(rows) if accounts else print_message("There are no accounts. Add one with `scan users add NAME`.")


@commands.command("add")
def add_account(
    name: AccountName,
    role: RoleLabel = "viewer",
    password_stdin: PasswordFromStdin = False,
    library: LibraryPath = None,
) -> None:
    """Add an account. A terminal asks for its password; otherwise one is generated and printed."""
    with _open_manager(library) as manager, _read_password(password_stdin) as password:
        print_message(manager.add_account(name, Role.parse(role), password))


@commands.command("remove")
def remove_account(name: AccountName, library: LibraryPath = None) -> None:
    """Remove an account. That signs it out everywhere and revokes its tokens."""
    with _open_manager(library) as manager:
        print_message(manager.remove_account(name))


@commands.command("set-role")
def set_role(name: AccountName, role: Annotated[RoleLabel, Argument()], library: LibraryPath = None) -> None:
    """Change an account's role."""
    with _open_manager(library) as manager:
        print_message(manager.set_role(name, Role.parse(role)))


@commands.command("set-password")
def set_password(name: AccountName, password_stdin: PasswordFromStdin = False, library: LibraryPath = None) -> None:
    """Replace an account's password, and sign it out everywhere."""
    with _open_manager(library) as manager:
        manager.store.get_account(name)  # Fail before the prompt.
        with _read_password(password_stdin) as password:
            print_message(manager.set_password(name, password))


@commands.command("create-token")
def create_token(
    name: AccountName,
    label: Annotated[str, Option(help="What the token is for.")] = "API",
    library: LibraryPath = None,
) -> None:
    """Print a new bearer token with the account's role. It cannot be shown again."""
    with _open_manager(library) as manager:
        print_message(manager.create_token(name, label))


@commands.command("revoke-token")
def revoke_token(token_id: Annotated[int, Argument(metavar="ID")], library: LibraryPath = None) -> None:
    """Revoke a token, by the id that `scan users list` shows."""
    with _open_manager(library) as manager:
        print_message(manager.revoke_token(token_id))


@contextmanager
def _open_manager(library_path: Path | None) -> Iterator[AccountManager]:
    path = library_path or get_default_library_path()
    with closing(Library.open(path)) as library, closing(AccountStore.open_for_library(path)) as store:
        yield AccountManager(store, library)


@contextmanager
def _read_password(from_stdin: bool) -> Iterator[str]:
    """Yield the password. A generated one is printed only after the block has stored it."""
    if from_stdin:
        yield sys.stdin.readline().rstrip("\r\n")
    elif sys.stdin.isatty():
        yield prompt("Password", hide_input=True, confirmation_prompt=True)
    else:
        yield (password := generate_password())
        print_message(f"Password: {password}")
