"""The one classifier behind the page, the commands, the API, the evaluation and the benchmarks.

With `built_in`, each condition gets odds against the trained conditions as a whole, and the odds are normalised:

- a trained condition's are its probability under the probe and the prior;
- a few-shot condition's, taught or built in, are `exp` of its logit from `scoring`, scaled by its prior;
- a condition that is both built in and taught gets the sum of the two.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scan_core.arrays import Bools, Floats, Ints, compute_logsumexp, group_indices
from scan_core.classifiers.age import compute_age_offsets
from scan_core.classifiers.prior import TAUGHT_PRIOR, ClinicPrior, discount_few_photos, get_taught_priors
from scan_core.classifiers.prototypes import PhotoSums, build_prototypes_from_sums, compute_photo_sums
from scan_core.classifiers.scores import Scores
from scan_core.classifiers.scoring import PrototypeScorer, Terms, compute_logits
from scan_core.classifiers.taught_only import TaughtOnlyScorer, fit_ridge
from scan_core.errors import ScanError
from scan_core.models.built_in import project_by_modality
from scan_core.models.embedding import COMPARABLE, Embeddings, interpolate_modalities
from scan_core.models.model import Model
from scan_core.taxonomy import get_condition_key
from scan_core.text import get_name_key


@dataclass(frozen=True)
class TrainedScores:
    """The trained conditions' side of the ranking. Each array is [queries, trained conditions]."""

    log_probabilities: Floats
    candidate_mask: Bools
    similarities: Floats
    rival_terms: Terms
    """The terms that turn a few-shot logit into log odds against the trained conditions."""
    probe_scores: Floats


class _PartScores(NamedTuple):
    """The scores of the trained, the built-in few-shot or the taught conditions, which are `columns` of all classes."""

    columns: Ints
    logits: Floats
    mask: Bools
    similarities: Floats

    @property
    def candidate_logits(self) -> Floats:
        return np.where(self.mask, self.logits, -np.inf)


class Ranker:
    """`names` gives the condition of each of `support`. `classes` lists the taught conditions first, sorted.

    `photo_sums` is `compute_photo_sums` of `support` for the sorted conditions, if the caller already has it.
    """

    def __init__(
        self,
        model: Model,
        support: Embeddings,
        names: Sequence[Any],
        *,
        use_names: bool = True,
        built_in: bool = False,
        descriptions: Mapping[Any, str] | None = None,
        prior: ClinicPrior | None = None,
        photo_sums: PhotoSums | None = None,
    ) -> None:
        if len(support) != len(names):
            raise ScanError(f"X has {len(support)} samples but y has {len(names)}.")
        if not len(names) and not built_in:
            raise ScanError("Nothing has been taught yet. Teach a condition, or let the built-in ones compete.")
        self.model, self.support, self.built_in = model, support, built_in
        self.classes, self.labels = _encode_labels(names)
        self.taught_count = len(self.classes)
        taught_names = [str(name) for name in self.classes]
        descriptions = {str(name): text for name, text in (descriptions or {}).items()}
        self._rows_by_label = group_indices(self.labels, self.taught_count)
        sums = compute_photo_sums(model, support, self._rows_by_label) if photo_sums is None else photo_sums
        prototypes = build_prototypes_from_sums(model, sums, taught_names, use_names, descriptions)
        self.taught_scorer = PrototypeScorer(model.probe, prototypes)
        self._taught_only_scorer = TaughtOnlyScorer(
            model, self.taught_scorer, partial(fit_ridge, support, self.labels, self.taught_count)
        )
        self.taught_counts = prototypes.comparable_counts
        self.reference_counts = np.zeros_like(self.taught_counts)
        """[3, classes]: the built-in photos that a query of each modality is compared with."""
        if built_in:
            self._add_built_in_conditions(taught_names, prior or ClinicPrior())

    def _add_built_in_conditions(self, taught_names: list[str], prior: ClinicPrior) -> None:
        probe, prototypes = self.model.probe, self.model.prototypes
        indices = {get_condition_key(name): index for index, name in enumerate(taught_names)}
        for name in self.model.built_in_conditions:
            if indices.setdefault(get_condition_key(name), len(self.classes)) == len(self.classes):
                self.classes.append(name)
        self._trained_columns, self._few_shot_columns = (
            np.array([indices[get_condition_key(name)] for name in part.conditions], np.int64)
            for part in (probe, prototypes)
        )
        self.taught_counts = np.pad(self.taught_counts, ((0, 0), (0, len(self.classes) - self.taught_count)))
        self.reference_counts = np.zeros_like(self.taught_counts)
        self.reference_counts[:, self._trained_columns] += probe.comparable_counts
        self.reference_counts[:, self._few_shot_columns] += prototypes.comparable_counts
        self._few_shot_scorer = PrototypeScorer(probe, prototypes)
        self._trained_log_priors = np.log(prior.compute_priors(probe.conditions, probe.conditions))
        few_shot_priors = prior.compute_priors(prototypes.conditions, probe.conditions)
        min_priors = prototypes.is_local * get_taught_priors(prototypes.conditions, probe.conditions)
        self._few_shot_offsets = np.log(np.maximum(few_shot_priors, min_priors) / TAUGHT_PRIOR)
        case_shares = prior.compute_case_shares(taught_names, probe.conditions)
        taught_priors = np.maximum(case_shares, get_taught_priors(taught_names, probe.conditions))
        self._taught_offsets = np.log(taught_priors / TAUGHT_PRIOR)

    @property
    def min_familiarity(self) -> float:
        calibration = self.model.calibration
        threshold = calibration.min_joint_familiarity if self.built_in else calibration.min_taught_familiarity
        return -np.inf if threshold is None else threshold

    def score(self, queries: Embeddings) -> Scores:
        return self._score_joint(queries) if self.built_in else self._taught_only_scorer.score(queries)

    def combine(self, scores: Scores, modalities: Ints, age: float | None = None) -> Scores:
        """Combine the scores of one case's photos into one row. Like the prior, `age` counts only with `built_in`."""
        combined = scores.combine(modalities, self.model.calibration.fusion_weight)
        if age is None or not self.built_in:
            return combined
        return replace(combined, logits=combined.logits + compute_age_offsets(self.classes, age))

    def score_trained(self, queries: Embeddings) -> TrainedScores:
        probe, modalities = self.model.probe, queries.certain_modalities
        scores, mask = probe.compute_scores(queries), probe.comparable_counts[modalities] > 0
        mask |= ~mask.any(axis=1, keepdims=True)
        scales = interpolate_modalities(np.array(self.model.calibration.probe_scales)[:, None], queries.dermoscopic)
        logits = scales * scores + self._trained_log_priors
        masked_scores = np.where(mask, scores, -np.inf)
        confidence = masked_scores.max(axis=1, keepdims=True) - compute_logsumexp(masked_scores)
        similarities = project_by_modality(queries.vectors, modalities, probe.directions)
        return TrainedScores(
            logits - compute_logsumexp(np.where(mask, logits, -np.inf)),
            mask,
            similarities,
            {"rival_confidence": confidence, "bias": np.ones_like(confidence)},
            scores,
        )

    def compute_taught_terms(self, queries: Embeddings) -> Terms:
        """Return the terms of a ranking among the taught conditions alone, which add a ridge regression."""
        return self._taught_only_scorer.compute_terms(queries)

    def _score_few_shot(
        self, queries: Embeddings, trained: TrainedScores, scorer: PrototypeScorer, columns: Ints, offsets: Floats
    ) -> _PartScores:
        prototypes, modalities = scorer.prototypes, queries.certain_modalities
        terms = scorer.compute_terms(queries, trained.probe_scores) | trained.rival_terms
        logits = compute_logits(terms, self.model.calibration.joint_weights, queries.dermoscopic) + offsets
        logits += np.log(discount_few_photos(prototypes.sample_counts[modalities]))
        return _PartScores(columns, logits, prototypes.comparable_counts[modalities] > 0, terms["photo_match"])

    def _score_joint(self, queries: Embeddings) -> Scores:
        trained = self.score_trained(queries)
        trained_part = _PartScores(
            self._trained_columns, trained.log_probabilities, trained.candidate_mask, trained.similarities
        )
        few_shot_part = self._score_few_shot(
            queries, trained, self._few_shot_scorer, self._few_shot_columns, self._few_shot_offsets
        )
        taught_part = self._score_few_shot(
            queries, trained, self.taught_scorer, np.arange(self.taught_count), self._taught_offsets
        )
        shape = len(queries), len(self.classes)
        comparable_logits, all_logits, similarities = np.full(shape, -np.inf), np.full(shape, -np.inf), np.zeros(shape)
        for part in (trained_part, few_shot_part, taught_part):
            columns = part.columns
            is_first = np.isneginf(all_logits[:, columns])
            similarities[:, columns] = np.where(part.mask | is_first, part.similarities, similarities[:, columns])
            all_logits[:, columns] = np.logaddexp(all_logits[:, columns], part.logits)
            comparable_logits[:, columns] = np.logaddexp(comparable_logits[:, columns], part.candidate_logits)
        mask = np.isfinite(comparable_logits)
        # Photos of the other modality count only for a class that has no others, and only if the user restricts to it.
        logits = np.where(mask, comparable_logits, all_logits)
        # The calibration is fitted without the built-in few-shot conditions, so familiarity leaves them out.
        total = compute_logsumexp(np.hstack([trained_part.candidate_logits, taught_part.candidate_logits]))
        references = np.full(shape, -np.inf)
        references[:, self._trained_columns] = trained_part.candidate_logits
        return Scores(logits, mask, similarities, logits - total, references)

    def get_comparable_rows(self, label: int, modalities: Ints) -> Ints:
        """Return the rows of `support` that this label's score rests on, for queries of these `certain_modalities`."""
        rows = self._rows_by_label[label]
        is_comparable = COMPARABLE[modalities].any(axis=0)[self.support.certain_modalities[rows]]
        return rows[is_comparable] if is_comparable.any() or self.reference_counts[modalities, label].any() else rows


def _encode_labels(names: Sequence[Any]) -> tuple[list[Any], Ints]:
    """Return the sorted classes and each name's index. Names that differ in case or spacing take the first spelling."""
    keys = {name: get_name_key(str(name)) for name in dict.fromkeys(names)}
    classes = sorted({key: name for name, key in reversed(keys.items())}.values())
    indices = {keys[name]: index for index, name in enumerate(classes)}
    return classes, np.array([indices[keys[name]] for name in names], np.int64)
