"""Cases together with the model: saving what was ranked, and loading it again."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from scan_core.arrays import Floats
from scan_core.data.deduplication import find_near_duplicates
from scan_core.data.files import PhotoFile
from scan_core.data.metadata import Basis
from scan_core.errors import PhotoError, ScanError
from scan_core.services.cases_accuracy import ClinicAccuracy, compute_accuracy
from scan_core.services.cases_results import load_result, serialize_result
from scan_core.services.fingerprints import load_copy_candidates
from scan_core.services.query import Query
from scan_core.services.result import Result
from scan_core.storage.case_records import Case, CaseDetails, CaseStatus, NewCasePhoto
from scan_core.storage.case_store import CaseStore, check_photo_count
from scan_core.storage.feature_cache import FeatureCache
from scan_core.storage.records import NewPhoto, compute_sha256

if TYPE_CHECKING:
    from scan_core.services.clinic import Clinic

_TEACHING_EXECUTOR = ThreadPoolExecutor(thread_name_prefix="prepare-teaching")
_TEACHING_JOB_SIZE = 2  # The encoder's priority: after any single photo that a user is waiting for.


class _StoredCopy(NamedTuple):
    jpeg: bytes
    features: Floats
    """Of `jpeg`, and not of the original, so that they equal those that the library would compute."""


class CaseService(CaseStore):
    """`Clinic.cases`. The inherited methods list, edit, diagnose and delete cases."""

    def __init__(self, clinic: Clinic) -> None:
        super().__init__(clinic.library)
        self.clinic = clinic
        self._stored_copies: WeakKeyDictionary[Query, Future[_StoredCopy]] = WeakKeyDictionary()

    def prepare_teaching(self, queries: Sequence[Query]) -> None:
        """Start the slow part of saving `queries` with a diagnosis, in the background. Nothing is written."""
        for query in queries:
            if query not in self._stored_copies:
                self._stored_copies[query] = _TEACHING_EXECUTOR.submit(self._encode_stored_copy, query)

    def save_case(
        self,
        queries: Sequence[Query | PhotoError],
        details: CaseDetails | None = None,
        result: Result | None = None,
        *,
        status: CaseStatus = CaseStatus.OPEN,
        diagnosis: str = "",
        basis: Basis | None = None,
        suggestion: str = "",
        follows: int | None = None,
    ) -> Case:
        """Store a case with `result`, the ranking that the clinician saw. Without one, the photos are ranked now.

        `queries` come from `Clinic.encode_queries`; an error among them is raised, and nothing is stored. With a
        `diagnosis` the case is also diagnosed, as by `diagnose_case`, in the same transaction and undoable step.
        """
        valid_queries = _check_queries(queries)
        details, photos = details or CaseDetails(), self._prepare_photos(valid_queries)
        ranking = serialize_result(result or self.clinic.predict_case(valid_queries, age=details.age))
        if diagnosis and status == CaseStatus.DIAGNOSED:
            status = CaseStatus.OPEN
        with self.library.history.record_edit("save case") as operation:
            case = self.create_case(photos, details, ranking, status, follows)
            if diagnosis:
                case = self.diagnose_case(case.id, diagnosis, basis, suggestion=suggestion)
                operation.description += f", diagnosed as “{case.diagnosis}”"
                self._store_prepared_features(case, valid_queries)
            return case

    def add_photos(self, case_id: int, queries: Sequence[Query | PhotoError]) -> Case:
        return self.insert_photos(case_id, self._prepare_photos(_check_queries(queries)))

    def get_result(self, case_id: int) -> Result:
        """Return the result as it was given. Evidence that can no longer be shown is left out."""
        return load_result(self.library, case_id, self.clinic.model.version)

    def load_queries(self, case_id: int) -> list[Query]:
        """Encode the stored photos of a case, with their boxes, to rank or show them again."""
        queries = []
        for photo in self.get_case(case_id).photos:
            file = PhotoFile.from_bytes(photo.file_name, self.library.get_jpeg(photo.id))
            (query,) = _check_queries(list(self.clinic.encode_queries([file], photo.box, photo.kind)))
            queries.append(replace(query, sha256=photo.sha256))
        return queries

    def compute_accuracy(self) -> ClinicAccuracy:
        return compute_accuracy(self.library)

    def _encode_stored_copy(self, query: Query) -> _StoredCopy:
        jpeg, encoder = _encode_jpeg(query), self.clinic.model.encoder
        pixels = encoder.load_pixels(PhotoFile.from_bytes(query.file.name, jpeg), query.box)
        return _StoredCopy(jpeg, encoder.encode(pixels[None], _TEACHING_JOB_SIZE)[0])

    def _get_stored_copy(self, query: Query) -> _StoredCopy | None:
        """Wait for the outcome of `prepare_teaching`. Return None if it was not started, or has failed."""
        future = self._stored_copies.get(query)
        return future.result() if future and future.exception() is None else None

    def _store_prepared_features(self, case: Case, queries: Sequence[Query]) -> None:
        cache = FeatureCache(self.library.database, self.clinic.model.encoder.spec.key)
        for query in queries:
            if copy := self._get_stored_copy(query):
                photo = self.library.find_photo_by_hash(compute_sha256(copy.jpeg))
                if photo and (photo.case_id, photo.metadata.box) == (case.id, query.box):
                    cache.store_photo_features(photo, copy.features)

    def _prepare_photos(self, queries: Sequence[Query]) -> list[NewCasePhoto]:
        not_skin = self.clinic.model.not_skin(self.clinic.embed(queries))
        jpegs = [copy.jpeg if (copy := self._get_stored_copy(query)) else _encode_jpeg(query) for query in queries]
        return [
            NewCasePhoto(query.file.name, digest, jpeg, query.kind, query.box, bool(flag))
            for query, digest, jpeg, flag in zip(
                queries, self._find_original_hashes(queries), jpegs, not_skin, strict=True
            )
        ]

    def _find_original_hashes(self, queries: Sequence[Query]) -> list[str]:
        """Return each query's SHA-256, or that of the taught photo of which it is a resized or recompressed copy.

        The store then treats such a copy as it does the photo itself, and never teaches it under a second label.
        """
        query_fingerprints = [query.fingerprint for query in queries]
        taught = load_copy_candidates(self.library, self.library.list_photos(), query_fingerprints)
        hashes = [photo.sha256 for photo, _ in taught] + [query.sha256 for query in queries]
        fingerprints = [fingerprint for _, fingerprint in taught] + query_fingerprints
        for original, copy in find_near_duplicates(fingerprints, start=len(taught)):
            if original < len(taught):
                hashes[copy] = hashes[original]
        return hashes[len(taught) :]


def _encode_jpeg(query: Query) -> bytes:
    return NewPhoto.read(query.to_labelled_photo("")).jpeg


def _check_queries(queries: Sequence[Query | PhotoError]) -> list[Query]:
    valid_queries = []
    for query in queries:
        if isinstance(query, PhotoError):
            raise query
        valid_queries.append(query)
    if not valid_queries:
        raise ScanError("A case needs at least one photo.")
    check_photo_count(len(valid_queries))
    return valid_queries
