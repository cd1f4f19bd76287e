"""One browser tab showing one library: what every action, route and template receives."""

import threading
from dataclasses import dataclass
from typing import cast

from app.web.access import Role
from app.web.sessions import PageRecord, PrivateLibrary, UserSession
from app.web.state import AppState
from app.web.uploads import Upload
from scan_core.errors import ScanError
from scan_core.services.atlas_photos import ReferencePhotos
from scan_core.services.clinic import Clinic
from scan_core.storage.library import Library

_REFUSALS = {
    Role.EDITOR: "The owner has not allowed you to change or export this library, or to see its cases.",
    Role.OWNER: "Only the owner can do that.",
}


class ForbiddenError(ScanError):
    """The user's role is lower than the required one."""


@dataclass(frozen=True)
class Page:
    """An instance never changes its library, so a running action cannot write to another one."""

    app_state: AppState
    user_session: UserSession
    record: PageRecord

    @property
    def clinic(self) -> Clinic:
        return self.app_state.get_clinic(self.record.private_library)

    @property
    def library(self) -> Library:
        return self.clinic.library

    @property
    def library_key(self) -> str:
        """Identifies the library. The owner's key is the same after a restart."""
        private_library = self.record.private_library
        return private_library.key if private_library else self.app_state.owner_library_key

    @property
    def url(self) -> str:
        """The prefix of the page's routes. It is relative, so that it also holds under a proxy's sub-path."""
        return f"scan/{self.library_key}/{self.record.id}/"

    @property
    def role(self) -> Role:
        """The user's role, raised to editor in a private library."""
        return max(self.user_session.identity.role, Role.EDITOR if self.record.private_library else Role.VIEWER)

    @property
    def may_edit(self) -> bool:
        return self.role >= Role.EDITOR

    @property
    def is_owner(self) -> bool:
        return self.role >= Role.OWNER

    @property
    def shows_examples(self) -> bool:
        return self.record.private_library not in (None, self.user_session.demo_library)

    @property
    def reference_photos(self) -> ReferencePhotos:
        """The atlas photos that the user may see. A private library does not raise the role for this."""
        is_viewer = self.user_session.identity.role == Role.VIEWER
        return self.app_state.viewer_reference_photos if is_viewer else self.app_state.reference_photos

    def require_role(self, required_role: Role) -> None:
        if self.role < required_role:
            raise ForbiddenError(_REFUSALS[required_role])

    def get_state[State](self, state_type: type[State]) -> State:
        """Return this page's instance of `state_type`, which is created with no arguments on first use."""
        return cast(State, self.record.states.setdefault(state_type, state_type()))

    def get_session_state[State](self, state_type: type[State]) -> State:
        """Like `get_state`, but shared by the session's pages on this library, so that it survives a reload."""
        states = (self.record.private_library or self.user_session).states
        return cast(State, states.setdefault(state_type, state_type()))

    def open_library(self, library: Library | None) -> Page:
        """Show an in-memory library in this browser tab only, or with None the user's own. Return the new page."""
        private_library = PrivateLibrary(library, self.app_state.model) if library else self.user_session.demo_library
        record = PageRecord(self.record.id, private_library, self.record.jobs)
        self.app_state.replace_page(self.user_session, record)
        return Page(self.app_state, self.user_session, record)

    def take_upload(self, key: str) -> Upload:
        return self.user_session.uploads.take(key)

    def check_photo_limit(self, added_count: int) -> None:
        """Raise `ScanError` if `added_count` more photos would put the library over the session's limit."""
        self.user_session.check_photo_count(self.library.count_stored_photos() + added_count)

    def prepare_predictor(self) -> None:
        """Refit the classifier in the background after an edit, so that the next photo does not wait for it."""
        threading.Thread(target=self.clinic.get_predictor, daemon=True).start()
