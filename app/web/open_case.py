"""The case that is open in the Classify tab. It is in memory only, until the user saves it."""

import secrets
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from app.web.page import Page
from scan_core.data.files import PhotoFile
from scan_core.data.jpeg import create_thumbnail
from scan_core.data.parallel import WORKER_COUNT
from scan_core.errors import PhotoError, ScanError
from scan_core.models.model import Model
from scan_core.services.query import Query
from scan_core.services.result import Result
from scan_core.storage.case_records import CaseDetails

MAX_CASE_PHOTOS = 8
# A 12 MP JPEG decodes at a quarter of its size for this, as it does for the encoder.
PREVIEW_SIDE = 720
_PREVIEW_EXECUTOR = ThreadPoolExecutor(WORKER_COUNT, "preview")


@dataclass
class OpenCase:
    id: str = ""
    queries: list[Query] = field(default_factory=list)
    model: Model | None = None
    """The model that encoded `queries`."""
    previews: dict[str, Future[bytes]] = field(default_factory=dict)
    """The picture of each photo by `Query.key`. It is decoded in parallel with the encoder's input."""
    upload_keys: list[str] = field(default_factory=list)
    """The browser keeps these uploads' files, to send them again after a restart."""
    is_forced: bool = False
    """Whether to rank photos that are flagged as not skin, too dark or blurred."""
    has_stale_form: bool = False
    """Whether the browser's form may still hold the previous patient's entries, which must not reach the ranking."""
    age: int | None = None
    """As given to the ranking."""
    result: Result | None = None
    """As last shown."""
    details: CaseDetails = field(default_factory=CaseDetails)
    """As last typed, for the report."""

    def reset(self) -> None:
        vars(self).update(vars(OpenCase(secrets.token_hex(8))))


def get_case_queries(page: Page) -> list[Query]:
    """Return the open case's photos, encoded again if the model was switched."""
    case, clinic = page.get_state(OpenCase), page.clinic
    if case.model is not clinic.model:
        queries = (next(clinic.encode_queries([query.file], query.box, query.kind)) for query in case.queries)
        case.queries, case.model = [query for query in queries if isinstance(query, Query)], clinic.model
    return case.queries


def open_case_files(page: Page, files: Sequence[PhotoFile], *, append: bool = False) -> list[str]:
    """Open `files` as a new case, or `append` them. Return a message for each unreadable file.

    If none is readable, the open case is left as it is.
    """
    case, clinic = page.get_state(OpenCase), page.clinic
    if len(files) + append * len(case.queries) > MAX_CASE_PHOTOS:
        raise ScanError(
            f"A case can have {MAX_CASE_PHOTOS} photos. For photos of different patients, use “Label photos”."
        )
    previews = [_PREVIEW_EXECUTOR.submit(create_thumbnail, file, PREVIEW_SIDE) for file in files]
    items = list(clinic.encode_queries(files))
    if queries := [item for item in items if isinstance(item, Query)]:
        with page.record.state_lock:
            if not (append and get_case_queries(page)):
                case.reset()
                case.has_stale_form = True
            known_hashes = {query.sha256 for query in case.queries}
            added = {query.sha256: query for query in queries if query.sha256 not in known_hashes}
            case.queries, case.model, case.is_forced = [*case.queries, *added.values()], clinic.model, False
            pairs = zip(items, previews, strict=True)
            case.previews |= {item.key: preview for item, preview in pairs if isinstance(item, Query)}
    return [str(item) for item in items if isinstance(item, PhotoError)]
