"""Turning a ranker's scores into a `Result`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from scan_core.arrays import Bools, Floats, Ints
from scan_core.classifiers.ranker import Ranker
from scan_core.classifiers.scores import Scores
from scan_core.data.deduplication import compute_fingerprint, is_near_duplicate, select_duplicate_candidates
from scan_core.errors import ScanError
from scan_core.models.embedding import MODALITIES, Embeddings
from scan_core.services.evidence import EvidenceFinder, list_reference_points
from scan_core.services.index import LibraryIndex, load_stored_file
from scan_core.services.photo_quality import PhotoIssue
from scan_core.services.query import Query
from scan_core.services.result import Candidate, LibraryMatch, Result, must_display
from scan_core.storage.library import Library
from scan_core.storage.records import count_patients
from scan_core.taxonomy import get_condition_key, is_serious


@dataclass(frozen=True)
class PredictionOptions:
    considering: Collection[str] = ()
    """If not empty, only these conditions are ranked."""
    top_count: int | None = None
    """If set, the ranking stops after this many conditions, serious ones aside, and has no evidence."""
    force: bool = False
    """Whether to rank photos that are not recognised as skin."""
    preferred_points: Collection[int] = ()
    age: int | None = None
    """The patient's, in years. It counts wherever the built-in conditions compete."""


@dataclass(frozen=True)
class Predictor:
    """A ranker, with the library snapshot that it was fitted on."""

    ranker: Ranker
    index: LibraryIndex
    library: Library

    @cached_property
    def _templates(self) -> list[Candidate]:
        """For each class, the fields that do not depend on the query."""
        marks = {condition.name: condition.serious for condition in self.index.conditions.values()}
        templates = []
        for name in self.ranker.classes:
            photos, serious = self.index.by_name.get(name, []), is_serious(name, marks.get(name))
            templates.append(
                Candidate(name, None, 0, not photos, serious, False, len(photos), count_patients(photos), [])
            )
        return templates

    @cached_property
    def _reference_points(self) -> list[Ints]:
        return list_reference_points(self.ranker)

    def predict_cases(
        self, cases: Sequence[Sequence[Query]], embeddings: Embeddings, options: PredictionOptions, joint: Predictor
    ) -> Iterator[Result]:
        """`embeddings` has a row for each photo of `cases`. `joint` lets all conditions compete, and may be `self`."""
        model, scores = self.ranker.model, self.ranker.score(embeddings)
        joint_scores = scores if joint is self else joint.ranker.score(embeddings)
        restriction, not_skin = self._build_restriction(options.considering), model.not_skin(embeddings)
        all_rows = np.split(np.arange(len(embeddings)), np.cumsum([len(case) for case in cases])[:-1])
        for case, rows in zip(cases, all_rows, strict=True):
            is_ranked = ~not_skin[rows] | options.force
            result = Result(
                photo=", ".join(query.file.path for query in case),
                kind=MODALITIES[embeddings.modalities[rows[is_ranked] if is_ranked.any() else rows].max()],
                model_version=model.version,
                not_skin=not is_ranked.any(),
                unfamiliar=True,
                ranking=[],
                serious_elsewhere=[],
                in_library=[],
                photo_issues=[
                    query.quality_issue or (PhotoIssue.NOT_SKIN if not_skin[row] else None)
                    for query, row in zip(case, rows, strict=True)
                ],
                excluded_photos=np.flatnonzero(~is_ranked).tolist(),
            )
            if is_ranked.any():
                queries, rows = list(compress(case, is_ranked)), rows[is_ranked]
                result = self._add_ranking(result, queries, embeddings[rows], scores[rows], restriction, options)
                result = joint._add_serious(result, embeddings[rows], joint_scores[rows], options)
            yield result

    def _build_restriction(self, names: Collection[str]) -> Bools | None:
        if not names:
            return None
        keys = [get_condition_key(name) for name in self.ranker.classes]
        for name in names:
            if get_condition_key(name) not in keys:
                raise ScanError(f"“{name}” is not among the conditions that can be compared. Teach it first.")
        return np.isin(keys, [get_condition_key(name) for name in names])

    def _add_ranking(
        self,
        result: Result,
        queries: Sequence[Query],
        case: Embeddings,
        scores: Scores,
        restriction: Bools | None,
        options: PredictionOptions,
    ) -> Result:
        scores = self.ranker.combine(scores, case.modalities, options.age)
        not_compared = np.flatnonzero(~scores.candidate_mask[0, : self.ranker.taught_count])
        if restriction is not None:
            scores, not_compared = scores.restrict(restriction), not_compared[:0]
        finder = self._create_finder(case, options)
        matches = (
            self._find_match(query, finder.taught_similarities[row] if finder else None)
            for row, query in enumerate(queries)
        )
        return replace(
            result,
            unfamiliar=bool(scores.familiarity[0] < self.ranker.min_familiarity),
            ranking=self._build_ranking(case, scores, finder, options.top_count),
            in_library=list(dict.fromkeys(filter(None, matches))),
            not_compared=[self.ranker.classes[label] for label in not_compared],
            age=options.age if self.ranker.built_in else None,
        )

    def _add_serious(self, result: Result, case: Embeddings, scores: Scores, options: PredictionOptions) -> Result:
        scores = self.ranker.combine(scores, case.modalities, options.age)
        ranked_keys = {get_condition_key(candidate.condition) for candidate in result.ranking}
        serious = self._build_ranking(case, scores, self._create_finder(case, options), top_count=0)
        return replace(
            result,
            serious_elsewhere=[each for each in serious if get_condition_key(each.condition) not in ranked_keys],
            serious_probability=float(scores.probabilities[0] @ [template.serious for template in self._templates]),
        )

    def _create_finder(self, case: Embeddings, options: PredictionOptions) -> EvidenceFinder | None:
        if options.top_count is not None:
            return None
        return EvidenceFinder(self.ranker, self.index, self._reference_points, case, options.preferred_points)

    def _build_ranking(
        self, case: Embeddings, scores: Scores, finder: EvidenceFinder | None, top_count: int | None
    ) -> list[Candidate]:
        probabilities, labels = scores.probabilities[0].tolist(), np.flatnonzero(scores.candidate_mask[0])
        modalities = np.unique(case.certain_modalities)
        taught_counts = self.ranker.taught_counts[modalities].max(axis=0)
        reference_counts = self.ranker.reference_counts[modalities].max(axis=0)
        ranking = []
        for rank, label in enumerate(labels[np.argsort(-scores.logits[0, labels], kind="stable")].tolist()):
            template = self._templates[label]
            if top_count is None or rank < top_count or must_display(template.serious, probabilities[label]):
                reference_count = int(reference_counts[label] or self.ranker.reference_counts[-1, label])
                candidate = replace(
                    template,
                    probability=probabilities[label] if len(labels) > 1 else None,
                    likeness=float(scores.similarities[0, label]),
                    lacks_kind=not (taught_counts[label] or reference_counts[label]),
                    photos=template.photos or reference_count,
                    reference_photos=reference_count,
                    evidence=finder.find_evidence(label) if finder else [],
                )
                ranking.append(candidate)
        return ranking

    def _find_match(self, query: Query, similarities: Floats | None) -> LibraryMatch | None:
        """Return the library photo that is the query itself or, given its `similarities`, a near-duplicate of it."""
        index = self.index
        if photo := index.by_hash.get(query.sha256):
            return LibraryMatch(photo.file_name, index.conditions[photo.condition_id].name, True, photo.id)
        if similarities is not None:
            photos = {row: index.photos[row] for row in select_duplicate_candidates(similarities)}
            cached = self.library.get_fingerprints(photo.id for photo in photos.values())
            for row, photo in photos.items():
                fingerprint = cached.get(photo.id) or compute_fingerprint(load_stored_file(self.library, photo))
                if is_near_duplicate(similarities[row], query.fingerprint, fingerprint):
                    return LibraryMatch(photo.file_name, index.names[row], False, photo.id)
        return None
