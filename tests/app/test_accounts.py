"""The account store, `scan users` and the rate limiter."""

import io
import json
import sqlite3
import time
from contextlib import closing

import pytest

from app.web.access import Role
from app.web.accounts import SIGN_IN_SECONDS, AccountStore, SignIn
from app.web.rate_limiting import WINDOW_SECONDS, RateLimiter
from scan_core import Library, ScanError

PASSWORD = "correct horse"


@pytest.fixture
def store(tmp_path):
    with closing(AccountStore.open_for_library(tmp_path / "library.sqlite")) as opened:
        yield opened


def test_file_is_private_and_holds_no_secret(store, tmp_path):
    account = store.add_account("Reception", Role.EDITOR, PASSWORD)
    secrets = [PASSWORD, store.create_token(account, "Records"), store.create_sign_in(SignIn(account))]
    path = tmp_path / "library.sqlite.accounts"
    assert b"$argon2id$" in path.read_bytes()
    assert not any(secret.encode() in path.read_bytes() for secret in secrets)
    AccountStore.open_for_library(tmp_path / "new" / "library.sqlite").close()
    assert [each.stat().st_mode & 0o077 for each in (path, tmp_path / "new")] == [0, 0]


@pytest.mark.parametrize("names", [("a.sqlite", "b.sqlite"), ("clinic.2025", "clinic.2026"), ("a", "a.sqlite")])
def test_each_library_has_its_own_accounts(names, tmp_path):
    first, second = (AccountStore.open_for_library(tmp_path / name) for name in names)
    first.add_account("Reception", Role.OWNER, PASSWORD)
    assert second.list_accounts() == []


def test_name_and_password_match_in_any_unicode_form(store):
    account = store.add_account(" Salle  d'opération ", Role.VIEWER, "contraseña")
    assert store.verify_password("SALLE D'OPE\u0301RATION", "contrasen\u0303a") == account
    assert store.verify_password(account.name, "contrasena") is None
    assert store.verify_password("unknown", "contraseña") is None
    with pytest.raises(ScanError, match="already exists"):
        store.add_account(account.name.upper(), Role.OWNER, PASSWORD)


@pytest.mark.parametrize(
    ("name", "password", "message"),
    [(" ", PASSWORD, "1 to 64"), ("a" * 65, PASSWORD, "1 to 64"), ("a\x1b", PASSWORD, "printable"), ("a", "1", "8 to")],
)
def test_invalid_account_is_refused(store, name, password, message):
    with pytest.raises(ScanError, match=message):
        store.add_account(name, Role.VIEWER, password)


def test_recreated_account_inherits_no_token_or_sign_in(store):
    account = store.add_account("Locum", Role.EDITOR, PASSWORD)
    token, sign_in_id = store.create_token(account, "Records"), store.create_sign_in(SignIn(account))
    assert (store.verify_token(token), store.find_sign_in(sign_in_id)) == (account, SignIn(account))
    store.remove_account(account)
    assert store.add_account("Locum", Role.EDITOR, PASSWORD).id != account.id
    assert (store.verify_token(token), store.find_sign_in(sign_in_id)) == (None, None)


def test_sign_in_expires(store, monkeypatch):
    sign_in_id, now = store.create_sign_in(SignIn(None, "digest")), time.time()
    monkeypatch.setattr("time.time", lambda: now + SIGN_IN_SECONDS - 60)
    assert store.find_sign_in(sign_in_id)
    monkeypatch.setattr("time.time", lambda: now + SIGN_IN_SECONDS + 1)
    assert store.find_sign_in(sign_in_id) is None


def test_damaged_or_newer_file_is_refused(tmp_path):
    (tmp_path / "damaged").write_bytes(b"not a database" * 100)
    with closing(sqlite3.connect(tmp_path / "newer")) as connection:
        connection.execute("PRAGMA user_version = 2")
    for name, message in (("damaged", "cannot be used"), ("newer", "has format 2")):
        with pytest.raises(ScanError, match=message):
            AccountStore(tmp_path / name)


def test_users_commands(scan, store, tmp_path, monkeypatch):
    def run(*arguments, expected_status=0):
        status, output, errors = scan("users", *arguments, "--library", tmp_path / "library.sqlite")
        assert status == expected_status, errors
        return (errors if status else output).strip()

    assert "no accounts" in run("list")
    generated_password = run("add", "Locum").rpartition("Password: ")[2]
    assert store.verify_password("Locum", generated_password).role == Role.VIEWER
    assert "already exists" in run("add", "locum", expected_status=1)

    sign_in_id = store.create_sign_in(SignIn(store.get_account("Locum")))
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{PASSWORD}\r\n"))
    run("set-password", "Locum", "--password-stdin")
    run("set-role", "Locum", "editor")
    assert store.verify_password("Locum", PASSWORD).role == Role.EDITOR
    assert store.find_sign_in(sign_in_id) is None

    token = run("create-token", "Locum", "--label", "Records")
    assert store.verify_token(token).name == "Locum"
    expected = {"name": "Locum", "role": "editor", "tokens": [{"id": 1, "label": "Records"}]}
    assert json.loads(run("list", "--json")) == expected
    run("revoke-token", 1)
    assert store.verify_token(token) is None

    run("remove", "Locum")
    assert "no account named" in run("remove", "Locum", expected_status=1)
    history = Library.open(tmp_path / "library.sqlite").list_history()
    verbs = [operation.description.split()[0] for operation in reversed(history)]
    assert verbs == ["Added", "Replaced", "Changed", "Created", "Revoked", "Removed"]


def test_rate_limiter_window_slides():
    now = 0
    limiter = RateLimiter(2, lambda: now)
    limiter.record_event("a")
    now = WINDOW_SECONDS - 1
    assert not limiter.is_exceeded("a")
    limiter.record_event("a")
    assert (limiter.is_exceeded("a"), limiter.is_exceeded("b")) == (True, False)
    now = WINDOW_SECONDS
    assert not limiter.is_exceeded("a")
    limiter.record_event("a")
    assert limiter.is_exceeded("a")
