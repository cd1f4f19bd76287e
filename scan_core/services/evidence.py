"""Finding the taught and the reference photos that are nearest to a case."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scan_core.arrays import Floats, Ints, group_indices
from scan_core.classifiers.ranker import Ranker
from scan_core.models.embedding import COMPARABLE, Embeddings
from scan_core.services.index import LibraryIndex
from scan_core.services.result import Evidence
from scan_core.taxonomy import find_condition, get_condition_key

MAX_EVIDENCE_COUNT = 3


def list_reference_points(ranker: Ranker) -> list[Ints]:
    """Return the training points of each class, with those of a composite label that includes it."""
    atlas = ranker.model.atlas
    labels_by_key: dict[str, list[int]] = {}
    for label, name in enumerate(atlas.conditions if ranker.built_in else ()):
        condition = find_condition(name)
        for member in (name, *(condition.members if condition else ())):
            labels_by_key.setdefault(get_condition_key(member), []).append(label)
    labels = (labels_by_key.get(get_condition_key(name), []) for name in ranker.classes)
    is_member = (atlas.labels == atlas.cluster_labels[atlas.clusters]) & ~atlas.held_out
    points = [each[is_member[each]] for each in group_indices(atlas.labels, len(atlas.conditions))]
    return [np.sort(np.concatenate([np.empty(0, np.int64), *(points[label] for label in each)])) for each in labels]


@dataclass(frozen=True)
class EvidenceFinder:
    """Evidence for one case. A photo that is no nearer than photos of other conditions usually are is left out."""

    ranker: Ranker
    index: LibraryIndex
    reference_points: list[Ints]
    case: Embeddings
    preferred_points: Collection[int]
    """Reference points to use where any is near enough, such as those whose photo is on this computer."""

    @cached_property
    def taught_similarities(self) -> Floats:
        """[case photos, library photos]"""
        return self.case.vectors @ self.index.embeddings.vectors.T

    @cached_property
    def _reference_similarities(self) -> Floats:
        """[points]: to the nearest photo of the case that has a comparable modality, or -1."""
        atlas = self.ranker.model.atlas
        is_comparable = COMPARABLE[self.case.certain_modalities][:, atlas.modalities]
        return np.asarray(np.where(is_comparable, self.case.map_features @ atlas.features[:, :-1].T, -1).max(axis=0))

    def find_evidence(self, label: int) -> list[Evidence]:
        return self._find_taught_evidence(label) + self._find_reference_evidence(label)

    def _find_taught_evidence(self, label: int) -> list[Evidence]:
        if label >= self.ranker.taught_count:
            return []
        rows = self.ranker.get_comparable_rows(label, self.case.certain_modalities)
        similarities = self.taught_similarities[:, rows].max(axis=0)
        threshold = self.ranker.model.calibration.min_evidence_similarity
        evidence = []
        for position in _rank_above(similarities, threshold)[:MAX_EVIDENCE_COUNT]:
            photo, similarity = self.index.photos[rows[position]], min(1.0, float(similarities[position]))
            basis, credit = photo.metadata.basis, photo.metadata.credit
            evidence.append(Evidence(photo.file_name, similarity, photo.id, basis=basis, credit=credit))
        return evidence

    def _find_reference_evidence(self, label: int) -> list[Evidence]:
        model, points = self.ranker.model, self.reference_points[label]
        if not len(points):
            return []
        similarities = self._reference_similarities
        nearest = points[_rank_above(similarities[points], model.calibration.min_reference_similarity)].tolist()
        preferred = [point for point in nearest if point in self.preferred_points]
        evidence = []
        for point in (preferred or nearest)[:MAX_EVIDENCE_COUNT]:
            cluster, similarity = int(model.atlas.clusters[point]), min(1.0, float(similarities[point]))
            evidence.append(Evidence(model.atlas.get_cluster_title(cluster), similarity, cluster=cluster, point=point))
        return evidence


def _rank_above(similarities: Floats, threshold: float) -> Ints:
    """Return the indices of the values from `threshold` up, in descending order."""
    indices = np.flatnonzero(similarities >= threshold)
    return indices[np.argsort(-similarities[indices], kind="stable")]
