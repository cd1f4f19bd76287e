"""What the FastAPI endpoints depend on: the running server's objects, and the caller's role."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from app.web.access import Role
from app.web.authentication import Authenticator
from app.web.rate_limiting import RateLimiter
from app.web.state import AppState
from scan_core.services.clinic import Clinic
from scan_core.storage.history import current_actor
from scan_core.storage.library import Library

MAX_ID = 2**63 - 1
API_REQUESTS_PER_MINUTE = 600
DEMO_API_REQUESTS_PER_MINUTE = 120


@dataclass(frozen=True)
class ServerContext:
    app_state: AppState
    authenticator: Authenticator
    shared_urls: list[str] = field(default_factory=list)
    """Filled once the port and the share link are known."""
    ready: threading.Event = field(default_factory=threading.Event)
    """Set once the encoder is loaded and the library is indexed."""

    @cached_property
    def api_limiter(self) -> RateLimiter:
        return RateLimiter(DEMO_API_REQUESTS_PER_MINUTE if self.app_state.access.demo else API_REQUESTS_PER_MINUTE)

    @cached_property
    def demo_clinic(self) -> Clinic:
        """The empty library that a demo's API reads. Its callers are viewers, so it stays empty."""
        return Clinic(Library.in_memory(), self.app_state.model)


@dataclass(frozen=True)
class RequireRole:
    """Refuses a lower role, and names the caller in the library's history."""

    min_role: Role

    async def __call__(self, request: Request) -> None:
        if request.state.role < self.min_role:
            raise HTTPException(403, f"This needs the role {self.min_role.label}; yours is {request.state.role.label}.")
        # Async, so that this runs in the request's own context, which the endpoint's thread then copies.
        current_actor.set(request.state.actor)


async def get_context(request: Request) -> ServerContext:
    context: ServerContext = request.app.state.context
    return context


Context = Annotated[ServerContext, Depends(get_context)]
REQUIRE_VIEWER, REQUIRE_EDITOR, REQUIRE_OWNER = ([Depends(RequireRole(role))] for role in Role)
