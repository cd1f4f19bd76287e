"""A library and a model together: teaching, and classifying with evidence."""

import os
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Self

import numpy as np
from PIL import Image

from scan_core.classifiers.prior import ClinicType
from scan_core.classifiers.ranker import Ranker
from scan_core.data.deduplication import compute_fingerprint
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Box, Modality
from scan_core.errors import PhotoError, ScanError
from scan_core.models.embedding import MODALITIES, Embeddings
from scan_core.models.model import Model
from scan_core.models.serialization import load_model
from scan_core.progress import Progress, ignore_progress
from scan_core.services.cases import CaseService
from scan_core.services.import_plan import ImportOptions, ImportPlan, plan_import
from scan_core.services.importing import ImportResult, apply_import
from scan_core.services.index import CLINIC_TYPE_SETTING, LibraryIndex, refresh_index
from scan_core.services.photo_quality import detect_quality_issue
from scan_core.services.prediction import PredictionOptions, Predictor
from scan_core.services.query import Query
from scan_core.services.result import Result
from scan_core.storage.case_records import parse_age
from scan_core.storage.library import Library
from scan_core.storage.records import compute_sha256
from scan_core.taxonomy import get_condition_key

_CASE_BATCH_SIZE = 256


class Clinic:
    """Follows the library file, so that edits by `library` or by another process count at once. Thread-safe."""

    def __init__(self, library: Library, model: Model) -> None:
        self.library, self.model = library, model
        self.cases = CaseService(self)
        self.index_progress: tuple[int, int] | None = None
        """(done, total) while the library's photos are being encoded for this model. Predictions wait until it ends."""
        self._lock = threading.RLock()
        self._index = LibraryIndex.create_empty(model)
        self._index_revision: object = None
        self._predictors: dict[bool, Predictor] = {}

    @classmethod
    def open(cls, library: str | os.PathLike[str] | None = None, model: str | os.PathLike[str] | None = None) -> Self:
        loaded_model = load_model(model)
        return cls(Library.open(library), loaded_model)

    @property
    def clinic_type(self) -> ClinicType:
        """Which conditions the prior favours. It is stored in the library."""
        return ClinicType(self.library.get_setting(CLINIC_TYPE_SETTING, ClinicType.GENERAL))

    def set_clinic_type(self, value: str) -> None:
        if value not in ClinicType:
            raise ScanError(f"The clinic type is “{value}”; it should be one of: {', '.join(ClinicType)}.")
        self.library.set_setting(CLINIC_TYPE_SETTING, ClinicType(value).value)

    def teach(
        self,
        photos: Sequence[LabelledPhoto],
        progress: Progress = ignore_progress,
        options: ImportOptions | None = None,
    ) -> ImportResult:
        return self.apply_import(plan_import(self.library, photos, options or ImportOptions(), progress), progress)

    def apply_import(self, plan: ImportPlan, progress: Progress = ignore_progress) -> ImportResult:
        result = apply_import(self.library, self.model, plan, progress)
        self.get_index(progress)
        return result

    def get_index(self, progress: Progress = ignore_progress) -> LibraryIndex:
        def record_progress(task: str, done: int, total: int) -> None:
            self.index_progress = done, total
            progress(task, done, total)

        with self._lock:
            try:
                # Read before the snapshot, so that a write in between causes another refresh.
                if (revision := self.library.database.revision) != self._index_revision:
                    self._index = refresh_index(self._index, self.library, self.model, record_progress)
                    self._index_revision = revision
            finally:
                self.index_progress = None
            return self._index

    def list_condition_names(self, built_in: bool = True) -> list[str]:
        """Return the names that `considering` may hold, without waiting for the index."""
        taught = [condition.name for condition in self.library.list_taught_conditions()]
        names = [*(self.model.built_in_conditions if built_in else ()), *taught]
        return sorted({get_condition_key(name): name for name in names}.values(), key=str.casefold)

    def get_predictor(self, built_in: bool = True) -> Predictor:
        with self._lock:
            index, predictor = self.get_index(), self._predictors.get(built_in)
            if predictor is None or predictor.index is not index:
                ranker = Ranker(
                    self.model,
                    index.embeddings,
                    index.names,
                    built_in=built_in,
                    descriptions=index.descriptions,
                    prior=index.prior,
                    photo_sums=index.photo_sums,
                )
                self._predictors[built_in] = Predictor(ranker, index, self.library)
            return self._predictors[built_in]

    def encode_queries(
        self, files: Sequence[PhotoFile], box: Box | None = None, kind: Modality | None = None
    ) -> Iterator[Query | PhotoError]:
        """Yield each file's query, or the error that reading it raised."""
        results = self.model.encoder.decode_and_encode(((file, box) for file in files), len(files))
        for file, result in zip(files, results, strict=True):
            if isinstance(result, PhotoError):
                yield result
            else:
                pixels, raw = result
                fingerprint = compute_fingerprint(Image.fromarray(pixels))
                yield Query(
                    file, compute_sha256(file.read()), raw, fingerprint, box, kind, detect_quality_issue(pixels)
                )

    def apply_box(self, query: Query, box: Box | None) -> Query:
        if box == query.box:
            return query
        pixels = self.model.encoder.load_pixels(query.file, box)
        raw = self.model.encoder.encode(pixels[None])[0]
        return replace(query, box=box, raw=raw, quality_issue=detect_quality_issue(pixels))

    def embed(self, queries: Sequence[Query]) -> Embeddings:
        raw = np.array([query.raw for query in queries], np.float32).reshape(-1, self.model.encoder.spec.width)
        return self.model.embed_features(raw, [query.kind for query in queries])

    def detect_modalities(self, queries: Sequence[Query]) -> list[Modality]:
        return [MODALITIES[modality] for modality in self.embed(queries).modalities]

    def predict_case(
        self,
        case: Sequence[Query],
        taught_only: bool = False,
        considering: Collection[str] = (),
        force: bool = False,
        preferred_points: Collection[int] = (),
        age: int | None = None,
    ) -> Result:
        """Return one result for the photos of one case. See `PredictionOptions` for the last four parameters."""
        options = PredictionOptions(considering, None, force, preferred_points, parse_age(age))
        return next(self.predict_cases([case], taught_only, options))

    def predict_cases(
        self, cases: Sequence[Sequence[Query]], taught_only: bool, options: PredictionOptions
    ) -> Iterator[Result]:
        if not all(cases):
            raise ScanError("A case needs at least one photo.")
        with self._lock:
            predictor, joint = self.get_predictor(built_in=not taught_only), self.get_predictor()
        for batch in batched(cases, _CASE_BATCH_SIZE, strict=False):
            embeddings = self.embed([query for case in batch for query in case])
            yield from predictor.predict_cases(batch, embeddings, options, joint)

    def classify(
        self,
        photo: str | os.PathLike[str] | PhotoFile,
        taught_only: bool = False,
        considering: Collection[str] = (),
        box: Box | None = None,
        kind: Modality | None = None,
        force: bool = False,
        age: int | None = None,
    ) -> Result:
        (query,) = self.encode_queries(
            [photo if isinstance(photo, PhotoFile) else PhotoFile.from_path(photo)], box, kind
        )
        if isinstance(query, PhotoError):
            raise query
        return self.predict_case([query], taught_only, considering, force, age=age)
