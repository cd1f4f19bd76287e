"""Identifies the sender of a request: by bearer token, by sign-in cookie, or as the local user."""

import asyncio
import hmac
import secrets
from collections.abc import Hashable
from dataclasses import dataclass, replace

from argon2.low_level import Type, hash_secret_raw
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from app.web.access import AccessConfig, Role
from app.web.accounts import (
    PASSWORD_HASHER,
    TOKEN_PREFIX,
    Account,
    AccountStore,
    SignIn,
    compute_digest,
    get_account_key,
)
from app.web.rate_limiting import WINDOW_SECONDS, RateLimiter

MAX_FAILURES_PER_CLIENT = 5
# Higher than the limit for a client, so that one client cannot lock an account.
MAX_FAILURES_PER_ACCOUNT = 20


@dataclass(frozen=True)
class Identity:
    role: Role
    account: Account | None = None
    is_signed_in: bool = False

    @classmethod
    def from_account(cls, account: Account) -> Identity:
        return cls(account.role, account, is_signed_in=True)

    @property
    def actor(self) -> str:
        """The name in the library's history."""
        if self.account:
            return self.account.name
        return "owner (no account)" if self.role == Role.OWNER else "visitor (shared password)"

    @property
    def key(self) -> str:
        """Equal for two identities that may share one browser's open work."""
        return f"account {self.account.id}" if self.account else self.role.label


class Authenticator:
    """Keeps these keys in `request.session`, which is signed but readable by the browser.

    `browser_id`: random, and replaced at sign-out. `sign_in_id`: a row of the account store. `owner_link`: proof that
    this run's owner link was opened. `known_account`: the last account that signed in, which is then throttled apart.
    """

    def __init__(self, access: AccessConfig, accounts: AccountStore) -> None:
        self.access, self.accounts = access, accounts
        self._password_digest = _derive_password_digest(access.password, accounts.signing_key)
        self._client_failures = RateLimiter(MAX_FAILURES_PER_CLIENT)
        self._account_failures = RateLimiter(MAX_FAILURES_PER_ACCOUNT)
        # Parallel guesses would pass the limiters together, and each argon2 hash allocates 64 MB.
        self._verification_lock = asyncio.Lock()

    @property
    def is_sign_in_required(self) -> bool:
        access = self.access
        return bool(access.password) or (access.shared and not access.demo) or self.accounts.has_account(Role.OWNER)

    def identify_browser(self, request: Request) -> Identity | None:
        """Return `None` if the browser must sign in first."""
        sign_in = self._find_sign_in(request)
        if sign_in and sign_in.account:
            return Identity.from_account(sign_in.account)
        if sign_in:
            return Identity(self._get_shared_role(sign_in.has_owner_link), is_signed_in=True)
        return None if self.is_sign_in_required else Identity(self._get_shared_role(has_owner_link=False))

    async def identify_bearer(self, request: Request, secret: str) -> Identity:
        """Accept an account's token, or the shared password. Raise `HTTPException` otherwise."""
        if account := self.accounts.verify_token(secret):
            return Identity.from_account(account)
        if not self.access.password or secret.startswith(TOKEN_PREFIX):
            raise HTTPException(401, "The bearer token is unknown or revoked.")
        await self._verify_credentials(request, "", secret)
        return Identity(self._get_shared_role(has_owner_link=False), is_signed_in=True)

    async def sign_in(self, request: Request, name: str, password: str) -> None:
        """An empty `name` means the shared password. Raise `HTTPException` if the attempt is wrong or throttled."""
        if account := await self._verify_credentials(request, name, password):
            self._replace_sign_in(request, SignIn(account))
        else:
            has_owner_link = request.session.get("owner_link") == compute_digest(self.access.owner_key)
            self._replace_sign_in(request, SignIn(None, self._password_digest, has_owner_link))
        request.session["known_account"] = get_account_key(name)

    def sign_out(self, request: Request) -> None:
        self.accounts.delete_sign_in(request.session.get("sign_in_id", ""))
        request.session.clear()

    def accept_owner_link(self, request: Request, owner_key: str) -> None:
        """Make the shared password give the owner's role in this browser, if `owner_key` is this run's."""
        if self.access.demo or not _is_equal(owner_key, self.access.owner_key):
            return
        request.session["owner_link"] = compute_digest(owner_key)
        if (sign_in := self._find_sign_in(request)) and not sign_in.account:
            self._replace_sign_in(request, replace(sign_in, has_owner_link=True))

    def _find_sign_in(self, request: Request) -> SignIn | None:
        sign_in = self.accounts.find_sign_in(request.session.get("sign_in_id", ""))
        is_valid = sign_in and (sign_in.account or sign_in.password_digest == self._password_digest)
        return sign_in if is_valid else None

    def _replace_sign_in(self, request: Request, sign_in: SignIn) -> None:
        self.accounts.delete_sign_in(request.session.get("sign_in_id", ""))
        request.session["sign_in_id"] = self.accounts.create_sign_in(sign_in)

    def _get_shared_role(self, has_owner_link: bool) -> Role:
        if has_owner_link or not self.access.shared:
            return Role.OWNER
        return Role.EDITOR if self.access.allow_edit and not self.access.demo else Role.VIEWER

    def _select_limiters(self, request: Request, name: str) -> list[tuple[RateLimiter, Hashable]]:
        account_key = get_account_key(name)
        if request.session.get("known_account") == account_key:
            # Others' failures never lock out a browser that has signed in before, even from the same address.
            return [(self._client_failures, ("known browser", account_key))]
        return [(self._client_failures, get_client_address(request)), (self._account_failures, account_key)]

    async def _verify_credentials(self, request: Request, name: str, password: str) -> Account | None:
        """Return the account, or `None` for the shared password."""
        limiters = self._select_limiters(request, name)
        async with self._verification_lock:
            if any(limiter.is_exceeded(key) for limiter, key in limiters):
                raise HTTPException(429, "Too many attempts. Wait a minute.", {"Retry-After": str(WINDOW_SECONDS)})
            if not name.strip():
                if self.access.password and _is_equal(password, self.access.password):
                    return None
            elif account := await run_in_threadpool(self.accounts.verify_password, name, password):
                return account
            for limiter, key in limiters:
                limiter.record_event(key)
        raise HTTPException(401, "The name or the password is wrong." if name else "That is not the password.")


def get_client_address(request: Request) -> str:
    """Uvicorn has already applied `X-Forwarded-For`, if the connection is from a trusted proxy."""
    return request.client.host if request.client else ""


def ensure_browser_id(request: Request) -> None:
    if "browser_id" not in request.session:
        request.session["browser_id"] = secrets.token_hex(16)


def derive_session_id(request: Request, identity: Identity) -> str:
    """Return the key of the browser's open work, or "" if it sent no cookie.

    A restart or a repeated sign-in keeps the key. Another person who signs in at the same browser gets another.
    """
    browser_id = request.session.get("browser_id")
    return compute_digest(f"{browser_id}/{identity.key}")[:32] if browser_id else ""


def _derive_password_digest(password: str, salt: str) -> str:
    """Identify the shared password across restarts, so that changing it ends its sign-ins."""
    if not password:
        return ""
    hasher = PASSWORD_HASHER
    costs = (hasher.time_cost, hasher.memory_cost, hasher.parallelism, hasher.hash_len)
    return hash_secret_raw(password.encode(errors="replace"), salt.encode(), *costs, Type.ID).hex()


def _is_equal(candidate: str, secret: str) -> bool:
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode(errors="replace"))
