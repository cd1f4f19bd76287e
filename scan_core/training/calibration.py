"""Fitting a model's calibration by maximum likelihood, on photos that it was not trained on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from scan_core.arrays import Bools, Floats
from scan_core.classifiers.ranker import Ranker
from scan_core.classifiers.scoring import compute_logits
from scan_core.evaluation.libraries import PhotoPool
from scan_core.evaluation.ranking import build_acceptance_matrix
from scan_core.models.calibration import DEFAULT_JOINT_WEIGHTS, DEFAULT_TAUGHT_WEIGHTS, Calibration, ModalityPair
from scan_core.models.embedding import MODALITIES
from scan_core.models.model import Model
from scan_core.progress import Progress
from scan_core.text import format_count
from scan_core.training.term_weights import Trial, find_trained_photos, fit_term_weights, simulate_libraries

FALSE_ALARM_RATE = 0.1
_SKIN_REJECTION_RATE = 0.001
_MIN_SKIN_SAMPLE_COUNT = 200
_MIN_SAMPLE_COUNT = 50
_MAX_TRIAL_COUNT = 1500
# Evidence must be nearer than this fraction of the pairs of photos of different conditions from one clinic.
_UNRELATED_QUANTILE = 0.9
_MAX_PAIRED_PHOTO_COUNT = 1000
_MAX_CASE_COUNT = 500


@dataclass(frozen=True)
class TuningPhotos:
    """One pool for each source. A pool may mix trained conditions with others, which stand in for rare ones."""

    held_out: list[PhotoPool]
    """Other patients of the sources that were trained on."""
    external: list[PhotoPool]
    """Sources that were not trained on."""

    @property
    def pools(self) -> list[PhotoPool]:
        return [*self.held_out, *self.external]


def fit_calibration(model: Model, tuning: TuningPhotos, progress: Progress) -> Calibration:
    """`model` must have no built-in few-shot conditions yet: they never affect the calibration."""
    photo_count = sum(len(pool.photos) for pool in tuning.pools)
    if photo_count < _MIN_SAMPLE_COUNT:
        return model.calibration

    def update(**values: object) -> None:
        nonlocal model
        model = replace(model, calibration=replace(model.calibration, **values))  # type: ignore[arg-type]

    update(probe_scales=_fit_probe_scales(model, tuning))
    update(fusion_weight=_fit_fusion_weight(model, tuning.pools))
    # Other clinics are what the model is used in, so their libraries are drawn twice as often.
    pools = [*tuning.pools, *tuning.external]
    taught, joint = simulate_libraries(model, pools, min(_MAX_TRIAL_COUNT, 2 * photo_count), progress)
    update(
        taught_weights=fit_term_weights(taught, DEFAULT_TAUGHT_WEIGHTS, photo_count),
        joint_weights=fit_term_weights(joint, DEFAULT_JOINT_WEIGHTS, photo_count),
    )
    known = [_select_trained(model, pool) for pool in tuning.external or tuning.held_out]
    skin_scores = np.concatenate([model.compute_skin_scores(pool.embeddings) for pool in tuning.pools])
    update(
        min_taught_familiarity=_get_quantile([_get_familiarity(model, trial) for trial in taught], FALSE_ALARM_RATE),
        min_joint_familiarity=_get_quantile(
            [_create_ranker(model).score(pool.embeddings).familiarity for pool in known], FALSE_ALARM_RATE
        ),
        min_skin_score=_get_quantile([skin_scores], _SKIN_REJECTION_RATE, _MIN_SKIN_SAMPLE_COUNT),
        min_evidence_similarity=compute_unrelated_similarity(tuning.pools, lambda pool: pool.embeddings.vectors),
        min_reference_similarity=compute_unrelated_similarity(tuning.pools, lambda pool: pool.embeddings.map_features),
        fitted_on=f"{format_count(photo_count, 'photo')} of {format_count(len(tuning.pools), 'source')}",
    )
    return model.calibration


def compute_unrelated_similarity(pools: Sequence[PhotoPool], get_features: Callable[[PhotoPool], Floats]) -> float:
    similarities = []
    for pool in pools:
        rows = np.random.default_rng(0).permutation(len(pool.photos))[:_MAX_PAIRED_PHOTO_COUNT]
        features, labels, modalities = get_features(pool)[rows], pool.labels[rows], pool.embeddings.modalities[rows]
        is_unrelated = (labels[:, None] != labels) & (modalities[:, None] == modalities)
        similarities.append((features @ features.T)[is_unrelated])
    return _get_quantile(similarities, _UNRELATED_QUANTILE) or 0.0


def _create_ranker(model: Model) -> Ranker:
    return Ranker(model, model.create_empty_embeddings(), [], built_in=True)


def _select_trained(model: Model, pool: PhotoPool) -> PhotoPool:
    return pool.select(find_trained_photos(model, pool))


def _fit_probe_scales(model: Model, tuning: TuningPhotos) -> ModalityPair:
    """Fit on other clinics' photos where there are any, since held-out patients flatter the probe.

    A modality without such photos gets its held-out scale, reduced by the ratio that the other modality shows.
    """
    held_out, external = (
        np.array([_fit_probe_scale(model, pools, modality) for modality in range(len(MODALITIES))])
        for pools in (tuning.held_out, tuning.external)
    )
    ratios = (external / held_out)[np.isfinite(external / held_out)]
    scales = np.where(np.isnan(external), held_out * (ratios.min(initial=1)), external)
    clinical, dermoscopic = np.where(np.isnan(scales), model.calibration.probe_scales, scales).round(3).tolist()
    return clinical, dermoscopic


def _fit_probe_scale(model: Model, pools: Sequence[PhotoPool], modality: int) -> float:
    """Return the most likely scale, or NaN if the modality has too few photos."""
    pools = [_select_trained(model, pool.select(pool.embeddings.modalities == modality)) for pool in pools]
    pools = [pool for pool in pools if len(pool.photos) >= _MIN_SAMPLE_COUNT]
    accepted = [build_acceptance_matrix(pool.labels.tolist(), model.probe.conditions) for pool in pools]

    def compute_loss(scale: float) -> float:
        ranker = _create_ranker(replace(model, calibration=Calibration(probe_scales=(scale, scale))))
        probabilities = (ranker.score(pool.embeddings).probabilities for pool in pools)
        return sum(map(_compute_log_loss, probabilities, accepted, strict=True))

    return float(minimize_scalar(compute_loss, bounds=(0.1, 2), options={"xatol": 0.01}).x) if pools else np.nan


def _fit_fusion_weight(model: Model, pools: Sequence[PhotoPool]) -> float:
    """Fit on the groups that have both modalities of one trained condition."""
    ranker, cases, labels = _create_ranker(model), [], []
    for pool in (_select_trained(model, pool) for pool in pools):
        scores, modalities = ranker.score(pool.embeddings), pool.embeddings.modalities
        for group in np.intersect1d(pool.groups[modalities == 0], pool.groups[modalities == 1])[:_MAX_CASE_COUNT]:
            rows = np.flatnonzero(pool.groups == group)
            if len(set(pool.labels[rows])) == 1:
                cases.append((scores[rows], modalities[rows]))
                labels.append(str(pool.labels[rows[0]]))
    if len(cases) < _MIN_SAMPLE_COUNT:
        return model.calibration.fusion_weight
    accepted = build_acceptance_matrix(labels, ranker.classes)

    def compute_loss(weight: float) -> float:
        combined = (scores.combine(modalities, weight) for scores, modalities in cases)
        return _compute_log_loss(np.vstack([scores.probabilities for scores in combined]), accepted)

    # The held-out pairs flatter the probe, so the fit could undo its scale. A weight of 1 is full independence.
    return round(float(minimize_scalar(compute_loss, bounds=(0.5, 0.75), options={"xatol": 0.01}).x), 3)


def _compute_log_loss(probabilities: Floats, accepted: Bools) -> float:
    return float(-np.log((probabilities * accepted).sum(axis=1).clip(min=1e-6)).mean())


def _get_familiarity(model: Model, trial: Trial) -> Floats:
    logits = compute_logits(trial.terms, model.calibration.taught_weights, trial.dermoscopic)
    return np.asarray(logits.max(axis=1))


def _get_quantile(samples: Sequence[Floats], fraction: float, min_count: int = _MIN_SAMPLE_COUNT) -> float | None:
    values = np.concatenate([np.empty(0), *samples])
    return round(float(np.quantile(values, fraction)), 4) if len(values) >= min_count else None
