"""One running app: its model, the owner's library, and the sessions."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from app.web.access import AccessConfig, Role
from app.web.sessions import (
    COLLEAGUE_LIMITS,
    DEMO_LIMITS,
    GRACE_SECONDS,
    Identity,
    Limits,
    PageRecord,
    PrivateLibrary,
    UserSession,
)
from app.web.training_job import TrainingJob, remove_incomplete_models
from scan_core.errors import ScanError
from scan_core.memory import release_memory
from scan_core.models.selection import get_selected_model, select_model
from scan_core.models.serialization import load_model
from scan_core.progress import Progress
from scan_core.services.atlas_photos import ReferencePhotos
from scan_core.services.clinic import Clinic
from scan_core.storage.library import Library


class AppState:
    def __init__(self, access: AccessConfig, library: Path | None, model: Path | None) -> None:
        if access.demo and library:
            raise ScanError("A demo never opens a library of yours, so --library cannot be used with it.")
        self.access = access
        self.model_directory = model or (None if access.demo else get_selected_model())
        self.model = load_model(self.model_directory)
        self._open_reference_photos()
        self.owner_clinic = None if access.demo else Clinic(Library.open(library), self.model)
        library_path = self.owner_clinic.library.database.path if self.owner_clinic else None
        self.owner_library_key = hashlib.sha256(bytes((library_path or Path()).resolve())).hexdigest()[:16]
        self.sessions: dict[str, UserSession] = {}
        self.training_job: TrainingJob | None = None
        self.get_text_download_fraction: Callable[[], float] = lambda: 1
        """Less than 1 while the text tower is being downloaded in the background."""
        self._lock = threading.RLock()
        if not access.demo:
            remove_incomplete_models()

    def get_session(self, identity: Identity) -> UserSession:
        """Return the session, creating it if it is new. The role is refreshed, because the owner can change it."""
        with self._lock:
            if identity.session_id not in self.sessions:
                self.sessions[identity.session_id] = self._create_session(identity)
            user_session = self.sessions[identity.session_id]
            user_session.identity = identity
            return user_session

    def _create_session(self, identity: Identity) -> UserSession:
        limits = DEMO_LIMITS if self.access.demo else Limits() if identity.role == Role.OWNER else COLLEAGUE_LIMITS
        if len(self.sessions) >= limits.session_count:
            raise ScanError(
                f"SCAN has its limit of {limits.session_count} visitors. Please come back in a few minutes."
            )
        demo_library = PrivateLibrary(Library.in_memory(), self.model) if self.access.demo else None
        return UserSession(identity, limits, demo_library)

    def close_session(self, session_id: str) -> None:
        with self._lock:
            self.sessions.pop(session_id, None)

    def open_page(self, user_session: UserSession, page_id: str) -> PageRecord:
        """Return the page's record, creating it if it is new."""
        with self._lock:
            record = user_session.pages.setdefault(page_id, PageRecord(page_id, user_session.demo_library))
            record.closed_at = None
            return record

    def list_pages(self, user_session: UserSession) -> list[PageRecord]:
        with self._lock:
            return list(user_session.pages.values())

    def replace_page(self, user_session: UserSession, record: PageRecord) -> None:
        with self._lock:
            user_session.pages[record.id] = record

    def get_clinic(self, private_library: PrivateLibrary | None) -> Clinic:
        clinic = private_library.get_clinic(self.model) if private_library else self.owner_clinic
        assert clinic is not None
        return clinic

    def discard_cached_reports(self) -> None:
        with self._lock:
            for user_session in self.sessions.values():
                user_session.reports.clear()

    def switch_model(self, directory: Path | None, progress: Progress) -> None:
        """The old model keeps answering until the new one has indexed the library."""
        model = load_model(directory)
        if model.encoder.spec == self.model.encoder.spec:
            model = replace(model, encoder=self.model.encoder)
        clinic = Clinic(self.get_clinic(None).library, model)
        clinic.get_index(progress)
        select_model(directory)
        self.reference_photos.cancel_downloads()
        self.model_directory, self.model, self.owner_clinic = directory, model, clinic
        self._open_reference_photos()

    def _open_reference_photos(self) -> None:
        self.reference_photos = ReferencePhotos(self.model, use_local_files=not self.access.demo)
        # The local photos of a trained model are the clinic's patients.
        self.viewer_reference_photos = (
            ReferencePhotos(self.model, use_local_files=False) if self.model_directory else self.reference_photos
        )

    def expire_sessions(self, now: float) -> None:
        has_expired = False
        with self._lock:
            for session_id, user_session in list(self.sessions.items()):
                has_expired |= user_session.expire_resources(now)
                timeout = user_session.limits.idle_seconds if user_session.pages else GRACE_SECONDS
                if now - user_session.last_seen > timeout:
                    del self.sessions[session_id]
                    has_expired = True
        if has_expired:
            release_memory()
