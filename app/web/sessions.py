"""What the server holds for each browser and for each of its tabs, and the limits on it."""

import secrets
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Self

from cachetools import LRUCache

from app.web.access import Role
from app.web.jobs import JobQueue
from app.web.uploads import UploadStore
from scan_core.errors import ScanError
from scan_core.models.model import Model
from scan_core.services.clinic import Clinic
from scan_core.storage.library import Library

GRACE_SECONDS = 60.0
"""How long a closed page is kept, which covers a reload."""
_MAX_CACHED_REPORTS = 30


@dataclass(frozen=True)
class Limits:
    upload_bytes: int = 50_000_000_000
    """The total size of a session's uploads that the server holds at one time."""
    photo_count: int = 1_000_000
    """In a library, or in one batch to label."""
    requests_per_minute: int = 100_000
    page_count: int = 50
    session_count: int = 1000
    idle_seconds: float = 24 * 3600


COLLEAGUE_LIMITS = Limits(upload_bytes=5_000_000_000, requests_per_minute=600, session_count=200, idle_seconds=8 * 3600)
DEMO_LIMITS = Limits(
    upload_bytes=300_000_000,
    photo_count=600,
    requests_per_minute=240,
    page_count=5,
    session_count=30,
    idle_seconds=1800,
)


@dataclass(frozen=True)
class Identity:
    """Who sent a request."""

    session_id: str
    role: Role
    account: str = ""
    actor: str = ""
    can_sign_out: bool = False

    @classmethod
    def from_request_state(cls, state: Any) -> Self:
        return cls(state.session_id, state.role, state.account, state.actor, state.can_sign_out)


class PrivateLibrary:
    """An in-memory library: a demo visitor's own, or one for trying the examples."""

    def __init__(self, library: Library, model: Model) -> None:
        self.key = secrets.token_hex(8)
        self.states: dict[type, object] = {}
        self._clinic = Clinic(library, model)

    def get_clinic(self, model: Model) -> Clinic:
        if self._clinic.model is not model:
            self._clinic = Clinic(self._clinic.library, model)
        return self._clinic


@dataclass
class PageRecord:
    """The state of one browser tab while it shows one library. `private_library=None` means the owner's."""

    id: str
    private_library: PrivateLibrary | None
    jobs: dict[str, JobQueue] = field(default_factory=dict)
    """The background actions, by tab name."""
    states: dict[type, object] = field(default_factory=dict)
    state_lock: threading.RLock = field(default_factory=threading.RLock)
    """Held while a tab renders, and while a background action replaces the state that it renders."""
    sent_updates: dict[object, object] = field(default_factory=dict)
    """The last rendered update of each component, so that an unchanged one is not sent again."""
    closed_at: float | None = None


class UserSession:
    def __init__(self, identity: Identity, limits: Limits, demo_library: PrivateLibrary | None) -> None:
        self.identity, self.limits, self.demo_library = identity, limits, demo_library
        self.pages: LRUCache[str, PageRecord] = LRUCache(limits.page_count)
        self.uploads = UploadStore(limits.upload_bytes)
        self.reports: LRUCache[str, str] = LRUCache(_MAX_CACHED_REPORTS)
        """The HTML of the opened reports of unsaved cases, so that each link keeps showing its own case."""
        self.states: dict[type, object] = {}
        """For the owner's library. See `Page.get_session_state`."""
        self.last_seen = time.monotonic()
        self._request_times: deque[float] = deque()

    def count_request(self) -> None:
        """Raise `ScanError` if the session exceeds `requests_per_minute`."""
        self.last_seen = now = time.monotonic()
        while self._request_times and now - self._request_times[0] > 60:
            self._request_times.popleft()
        if len(self._request_times) >= (limit := self.limits.requests_per_minute):
            raise ScanError(f"The limit here is {limit} requests a minute. Please wait a moment.")
        self._request_times.append(now)

    def check_photo_count(self, photo_count: int) -> None:
        if photo_count > self.limits.photo_count:
            raise ScanError(f"That would make {photo_count:,} photos; the limit here is {self.limits.photo_count:,}.")

    def expire_resources(self, now: float) -> bool:
        """Drop closed pages and unused uploads. Return whether a page was dropped."""
        self.uploads.expire(now)
        expired = [page.id for page in self.pages.values() if now - (page.closed_at or now) > GRACE_SECONDS]
        for page_id in expired:
            del self.pages[page_id]
        return bool(expired)
