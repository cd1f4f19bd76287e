"""Accounts, API tokens and sign-ins, in one SQLite file beside the library.

Passwords are stored as argon2 hashes. Tokens and sign-in ids have 256 random bits, so SHA-256 is enough for them.
"""

import hashlib
import secrets
import sqlite3
import threading
import time
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from app.web.access import MIN_PASSWORD_LENGTH, Role
from scan_core.errors import ScanError

SIGN_IN_SECONDS = 12 * 3600
TOKEN_PREFIX = "scan_"
MAX_NAME_LENGTH = 64
MAX_PASSWORD_LENGTH = 256

_SCHEMA_VERSION = 1
_SCHEMA = (
    "CREATE TABLE signing_keys (key TEXT NOT NULL) STRICT",
    """CREATE TABLE accounts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, name_key TEXT NOT NULL UNIQUE,
        role INTEGER NOT NULL, password_hash TEXT NOT NULL) STRICT""",
    """CREATE TABLE tokens (
        id INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT NOT NULL UNIQUE, label TEXT NOT NULL,
        account_id INTEGER NOT NULL REFERENCES accounts ON DELETE CASCADE, created_at REAL NOT NULL) STRICT""",
    """CREATE TABLE sign_ins (
        digest TEXT PRIMARY KEY, account_id INTEGER REFERENCES accounts ON DELETE CASCADE,
        password_digest TEXT NOT NULL, has_owner_link INTEGER NOT NULL, expires_at REAL NOT NULL) STRICT""",
)
PASSWORD_HASHER = PasswordHasher()


@dataclass(frozen=True)
class Account:
    id: int
    name: str
    role: Role


@dataclass(frozen=True)
class Token:
    id: int
    account_name: str
    label: str
    created_at: float


@dataclass(frozen=True)
class SignIn:
    """A sign-in by an account, or else by the shared password that has `password_digest`."""

    account: Account | None
    password_digest: str = ""
    has_owner_link: bool = False


class AccountStore:
    """Thread-safe. Nothing is cached, so a change by `scan users` applies to a running server's next request."""

    def __init__(self, path: Path | None) -> None:
        """Open or create the file at `path`. `None` gives an empty store in memory."""
        self._path, self._lock = path, threading.Lock()
        if path:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            if not path.exists():
                path.touch(mode=0o600)
        with self._translate_errors():
            self._connection = sqlite3.connect(path or ":memory:", check_same_thread=False, isolation_level=None)
            self._connection.execute("PRAGMA foreign_keys = ON")
            self._create_schema()
        self.signing_key: str = self._execute("SELECT key FROM signing_keys")[0][0]

    @classmethod
    def open_for_library(cls, library_path: Path) -> Self:
        """Each library has its own accounts, so an account for one never opens another."""
        path = library_path.expanduser().resolve()
        return cls(path.with_name(f"{path.name}.accounts"))

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def list_accounts(self) -> list[Account]:
        return [_to_account(row) for row in self._execute("SELECT id, name, role FROM accounts ORDER BY name_key")]

    def get_account(self, name: str) -> Account:
        rows = self._execute("SELECT id, name, role FROM accounts WHERE name_key = ?", get_account_key(name))
        if not rows:
            raise ScanError(f"There is no account named “{name}”.")
        return _to_account(rows[0])

    def has_account(self, min_role: Role = Role.VIEWER) -> bool:
        return bool(self._execute("SELECT 1 FROM accounts WHERE role >= ? LIMIT 1", min_role))

    def add_account(self, name: str, role: Role, password: str) -> Account:
        name = _validate_name(name, "An account's name")
        rows = self._execute(
            "INSERT INTO accounts (name, name_key, role, password_hash) VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO NOTHING RETURNING id, name, role",
            *(name, get_account_key(name), role, _hash_password(password)),
        )
        if not rows:
            raise ScanError(f"An account named “{name}” already exists.")
        return _to_account(rows[0])

    def remove_account(self, account: Account) -> None:
        """Delete the account with its tokens and sign-ins."""
        self._execute("DELETE FROM accounts WHERE id = ?", account.id)

    def set_role(self, account: Account, role: Role) -> None:
        self._execute("UPDATE accounts SET role = ? WHERE id = ?", role, account.id)

    def set_password(self, account: Account, password: str) -> None:
        """Replace the password and end the account's sign-ins. Its tokens stay valid."""
        self._execute("UPDATE accounts SET password_hash = ? WHERE id = ?", _hash_password(password), account.id)
        self._execute("DELETE FROM sign_ins WHERE account_id = ?", account.id)

    def verify_password(self, name: str, password: str) -> Account | None:
        rows = self._execute(
            "SELECT id, name, role, password_hash FROM accounts WHERE name_key = ?", get_account_key(name)
        )
        if not rows:
            PASSWORD_HASHER.hash(_encode_password(password))  # The same delay, so that timing reveals no names.
            return None
        try:
            PASSWORD_HASHER.verify(rows[0][3], _encode_password(password))
        except VerificationError:
            return None
        return _to_account(rows[0])

    def list_tokens(self) -> list[Token]:
        rows = self._execute(
            "SELECT tokens.id, name, label, created_at FROM tokens JOIN accounts ON accounts.id = account_id "
            "ORDER BY tokens.id"
        )
        return [Token(*row) for row in rows]

    def create_token(self, account: Account, label: str) -> str:
        """Return the secret, which cannot be read again."""
        secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
        self._execute(
            "INSERT INTO tokens (digest, label, account_id, created_at) VALUES (?, ?, ?, ?)",
            *(compute_digest(secret), _validate_name(label, "A token's label"), account.id, time.time()),
        )
        return secret

    def revoke_token(self, token_id: int) -> Token:
        token = next((token for token in self.list_tokens() if token.id == token_id), None)
        if token is None:
            raise ScanError(f"There is no token with the id {token_id}.")
        self._execute("DELETE FROM tokens WHERE id = ?", token_id)
        return token

    def verify_token(self, secret: str) -> Account | None:
        rows = self._execute(
            "SELECT accounts.id, name, role FROM tokens JOIN accounts ON accounts.id = account_id WHERE digest = ?",
            compute_digest(secret),
        )
        return _to_account(rows[0]) if rows else None

    def create_sign_in(self, sign_in: SignIn) -> str:
        """Return the id to keep in the cookie."""
        sign_in_id, now = secrets.token_urlsafe(32), time.time()
        self._execute("DELETE FROM sign_ins WHERE expires_at < ?", now)
        self._execute(
            "INSERT INTO sign_ins VALUES (?, ?, ?, ?, ?)",
            compute_digest(sign_in_id),
            sign_in.account and sign_in.account.id,
            sign_in.password_digest,
            sign_in.has_owner_link,
            now + SIGN_IN_SECONDS,
        )
        return sign_in_id

    def find_sign_in(self, sign_in_id: str) -> SignIn | None:
        rows = self._execute(
            "SELECT id, name, role, password_digest, has_owner_link FROM sign_ins "
            "LEFT JOIN accounts ON id = account_id WHERE digest = ? AND expires_at > ?",
            *(compute_digest(sign_in_id), time.time()),
        )
        return next((SignIn(_to_account(row) if row[0] else None, row[3], bool(row[4])) for row in rows), None)

    def delete_sign_in(self, sign_in_id: str) -> None:
        self._execute("DELETE FROM sign_ins WHERE digest = ?", compute_digest(sign_in_id))

    def _create_schema(self) -> None:
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > _SCHEMA_VERSION:
                raise ScanError(f"{self._path} has format {version}; this version of SCAN reads {_SCHEMA_VERSION}.")
            if version == 0:
                for statement in _SCHEMA:
                    connection.execute(statement)
                connection.execute("INSERT INTO signing_keys VALUES (?)", (secrets.token_hex(32),))
                connection.execute(f"PRAGMA user_version = {_SCHEMA_VERSION}")

    def _execute(self, statement: str, *parameters: object) -> list[sqlite3.Row]:
        with self._lock, self._translate_errors():
            return self._connection.execute(statement, parameters).fetchall()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise ScanError(f"The accounts file {self._path} cannot be used: {error}.") from error


def compute_digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def get_account_key(name: str) -> str:
    """Return the same key for names that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).encode(errors="replace").decode()


def _validate_name(name: str, subject: str) -> str:
    name = " ".join(name.split())
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise ScanError(f"{subject} must have 1 to {MAX_NAME_LENGTH} printable characters.")
    return name


def _encode_password(password: str) -> bytes:
    # A phone and a desktop keyboard may compose the same accented letter differently.
    return unicodedata.normalize("NFKC", password).encode(errors="replace")


def _hash_password(password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise ScanError(
            f"The password has {len(password)} characters; it must have {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH}."
        )
    return PASSWORD_HASHER.hash(_encode_password(password))


def _to_account(row: sqlite3.Row) -> Account:
    return Account(row[0], row[1], Role(row[2]))
