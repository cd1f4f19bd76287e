"""Roles, and the three modes of serving: local, shared with colleagues, and public demo."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Self
from urllib.parse import urlsplit

from scan_core.errors import ScanError

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
MIN_PASSWORD_LENGTH = 8


class Role(IntEnum):
    """Each role has all the permissions of the lower ones."""

    VIEWER = 1
    EDITOR = 2
    OWNER = 3

    @property
    def label(self) -> str:
        return self.name.lower()

    @classmethod
    def parse(cls, label: str) -> Role:
        if label.upper() not in cls.__members__:
            raise ScanError(f"The role must be viewer, editor or owner, not “{label}”.")
        return cls[label.upper()]


def generate_password() -> str:
    """Return 64 random bits in a form that is easy to type on a phone."""
    return "-".join(secrets.token_hex(2) for _ in range(4))


@dataclass(frozen=True)
class AccessConfig:
    host: str = "127.0.0.1"
    share: bool = False
    public_url: str = ""
    demo: bool = False
    allow_edit: bool = False
    password: str = ""
    """The shared password. Empty if only accounts can sign in, or if no sign-in is required."""
    is_password_generated: bool = False
    embedding_origin: str = ""
    """The origin that may show the page in a cross-site iframe. Empty if none may."""
    owner_key: str = field(default_factory=secrets.token_urlsafe)
    """Identifies the owner's browser. Its address cannot: a tunnel or a proxy connects from loopback too."""
    public_hosts: set[str] = field(default_factory=set)

    @classmethod
    def from_options(
        cls,
        environment: Mapping[str, str],
        *,
        host: str | None = None,
        share: bool = False,
        public_url: str | None = None,
        demo: bool = False,
        allow_edit: bool = False,
        has_owner_account: bool = False,
    ) -> Self:
        is_space = bool(environment.get("SPACE_ID"))
        host, demo = host or ("0.0.0.0" if is_space else "127.0.0.1"), demo or is_space
        url = urlsplit(public_url or "")
        if public_url and not (url.scheme in ("http", "https") and url.netloc):
            raise ScanError(f"--public-url is “{public_url}”; expected a URL such as https://clinic.example/scan.")
        is_remote = share or bool(public_url) or host not in LOOPBACK_HOSTS
        password = environment.get("SCAN_PASSWORD", "")
        if is_remote and 0 < len(password) < MIN_PASSWORD_LENGTH:
            raise ScanError(
                f"SCAN_PASSWORD has {len(password)} characters; sharing needs at least {MIN_PASSWORD_LENGTH}."
            )
        is_password_generated = is_remote and not (demo or password or has_owner_account)
        return cls(
            host=host,
            share=share,
            public_url=(public_url or "").rstrip("/"),
            demo=demo,
            allow_edit=allow_edit,
            password=generate_password() if is_password_generated else password,
            is_password_generated=is_password_generated,
            embedding_origin="https://huggingface.co" if is_space else "",
            public_hosts={url.netloc.lower(), *environment.get("SPACE_HOST", "").lower().split(",")} - {""},
        )

    @property
    def shared(self) -> bool:
        """Whether anyone but the owner can connect."""
        return self.demo or self.share or bool(self.public_url) or self.host not in LOOPBACK_HOSTS
