"""The ranking among the taught conditions alone: the terms of `scoring`, and a ridge regression that contrasts them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from scan_core.arrays import Floats, Ints, group_indices
from scan_core.classifiers.prototypes import build_prototypes_from_sums, compute_photo_sums
from scan_core.classifiers.ridge import Ridge, RidgeSystem
from scan_core.classifiers.scores import Scores
from scan_core.classifiers.scoring import PrototypeScorer, Terms, compute_logits
from scan_core.models.embedding import COMPARABLE, UNCERTAIN, Embeddings
from scan_core.models.model import Model

_QUERY_BATCH_SIZE = 1024


@dataclass(frozen=True)
class TaughtOnlyScorer:
    model: Model
    scorer: PrototypeScorer
    fit_ridge: Callable[[int], Ridge]
    """Fits the regression on the photos that are comparable with a modality."""
    _ridges: dict[int, Ridge] = field(default_factory=dict)

    def compute_terms(self, queries: Embeddings) -> Terms:
        modalities = self._select_support_modalities(queries)
        outputs, means = np.empty((2, len(queries), len(self.scorer.prototypes.conditions)), np.float32)
        for modality in np.unique(modalities).tolist():
            if modality not in self._ridges:
                self._ridges[modality] = self.fit_ridge(modality)
            ridge, rows = self._ridges[modality], modalities == modality
            outputs[rows], means[rows] = queries.vectors[rows] @ ridge.weights.T, ridge.mean_outputs
        return self.scorer.compute_terms(queries) | {"ridge": outputs, "ridge_mean": means}

    def score(self, queries: Embeddings) -> Scores:
        terms = self.compute_terms(queries)
        logits = compute_logits(terms, self.model.calibration.taught_weights, queries.dermoscopic)
        mask = self.scorer.prototypes.comparable_counts[self._select_support_modalities(queries)] > 0
        return Scores(logits, mask, terms["photo_match"], logits, np.where(mask, logits, -np.inf))

    def _select_support_modalities(self, queries: Embeddings) -> Ints:
        """Return each query's modality, or `UNCERTAIN`, which admits all photos, if fewer than two conditions have it.

        A condition must not win merely by being the only one with photos of the query's modality.
        """
        condition_counts = np.count_nonzero(self.scorer.prototypes.comparable_counts, axis=1)
        return np.where(condition_counts[queries.certain_modalities] < 2, UNCERTAIN, queries.certain_modalities)


def fit_ridge(support: Embeddings, labels: Ints, class_count: int, modality: int) -> Ridge:
    return _create_ridge_system(support, labels, class_count, modality).fit()


def score_held_out(
    model: Model,
    embeddings: Embeddings,
    labels: Ints,
    conditions: Sequence[str],
    descriptions: Mapping[str, str],
    folds: Iterable[Ints],
) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Score the rows of each fold as a `Ranker` that is fitted on all other rows would, without refitting one.

    Yields batches of rows, the labels that remain without their fold, and the probabilities [rows, those labels]. A
    fold that leaves fewer than two labels yields nothing.
    """
    sums = compute_photo_sums(model, embeddings, group_indices(labels, len(conditions)))
    main_modality = int(np.bincount(embeddings.modalities).argmax())
    create_system = partial(_create_ridge_system, embeddings, labels, len(conditions))
    systems = {modality: create_system(modality) for modality in range(UNCERTAIN)}
    systems[UNCERTAIN] = create_system(UNCERTAIN, systems[main_modality])

    def fit_ridge_without(rows: Ints, classes: Ints, modality: int) -> Ridge:
        return systems[modality].fit_without(rows, classes)

    for rows in folds:
        fold_rows = [rows[indices] for indices in group_indices(labels[rows], len(conditions))]
        remaining_sums = sums - compute_photo_sums(model, embeddings, fold_rows)
        classes = np.flatnonzero(remaining_sums[..., 0].any(axis=1))
        if len(classes) < 2:
            continue
        names = [conditions[label] for label in classes.tolist()]
        prototypes = build_prototypes_from_sums(model, remaining_sums[classes], names, descriptions=descriptions)
        scorer = TaughtOnlyScorer(
            model, PrototypeScorer(model.probe, prototypes), partial(fit_ridge_without, rows, classes)
        )
        for batch in np.array_split(rows, 1 + len(rows) // _QUERY_BATCH_SIZE):
            yield batch, classes, scorer.score(embeddings[batch]).probabilities


def _create_ridge_system(
    support: Embeddings, labels: Ints, class_count: int, modality: int, subsystem: RidgeSystem | None = None
) -> RidgeSystem:
    rows = np.flatnonzero(COMPARABLE[modality, support.certain_modalities])
    return RidgeSystem(support.vectors, labels, rows, class_count, subsystem)
