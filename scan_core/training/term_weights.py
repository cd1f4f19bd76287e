"""Fitting the weights of `classifiers.scoring` on simulated libraries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize

from scan_core.arrays import Bools, Floats, Ints
from scan_core.classifiers.prior import TAUGHT_PRIOR
from scan_core.classifiers.ranker import Ranker
from scan_core.classifiers.scoring import Terms
from scan_core.evaluation.libraries import PhotoPool
from scan_core.evaluation.ranking import build_acceptance_matrix
from scan_core.models.calibration import TermWeights
from scan_core.models.model import Model
from scan_core.progress import Progress
from scan_core.taxonomy import find_condition

_WAYS = (2, 3, 5, 5, 6, 10)
_SHOTS = (1, 1, 2, 3, 4, 5, 5, 10, 20)
_TAUGHT_QUERY_COUNT = 4
_COMMON_QUERY_COUNT = 60
_TRAINED_LIBRARY_RATE = 0.25
_NAMELESS_RATE = 0.15
# The penalty on leaving the default weights, in photos: it matters only when there are few to fit on.
_PRIOR_STRENGTH = 2.0


@dataclass(frozen=True)
class Trial:
    """The queries to one simulated library."""

    terms: Terms  # each broadcasts to [queries, taught conditions]
    dermoscopic: Floats  # [queries]
    is_correct: Bools  # [queries, taught conditions]
    weights: Floats  # [queries]
    trained_likelihoods: Floats | None = None
    """[queries]: the probability of the right answer among the trained conditions, if they compete."""


def simulate_libraries(
    model: Model, pools: Sequence[PhotoPool], count: int, progress: Progress
) -> tuple[list[Trial], list[Trial]]:
    """Return trials among the taught conditions alone, and trials in which the trained conditions compete."""
    pools = [pool.select(pool.embeddings.modalities == modality) for pool in pools for modality in (0, 1)]
    simulators = [_Simulator(model, pool) for pool in pools if len(set(pool.labels)) > 1]
    random, taught, joint = np.random.default_rng(0), list[Trial](), list[Trial]()
    for done in range(1, 1 + count * bool(simulators)):
        taught_trial, joint_trial = simulators[done % len(simulators)].simulate(random)
        taught += [taught_trial] * bool(len(taught_trial.weights))
        joint += [joint_trial] * bool(len(joint_trial.weights))
        progress("Calibrating", done, count)
    return taught, joint


def find_trained_photos(model: Model, pool: PhotoPool) -> Bools:
    """Mask the photos whose label is a trained condition, or a composite of trained conditions."""
    trained = set(model.probe.conditions)
    rows = {label: find_condition(label) for label in set(pool.labels.tolist())}
    composites = {label for label, row in rows.items() if row and row.members and trained.issuperset(row.members)}
    return np.isin(pool.labels, list(trained | composites))


class _Simulator:
    """Draws libraries from one clinic's photos of one modality, so that support and queries share a camera."""

    def __init__(self, model: Model, pool: PhotoPool) -> None:
        self.model, self.pool = model, pool
        self.is_trained = find_trained_photos(model, pool)
        self.trained = Ranker(model, model.create_empty_embeddings(), [], built_in=True).score_trained(pool.embeddings)
        accepted = build_acceptance_matrix(pool.labels.tolist(), model.probe.conditions) & self.trained.candidate_mask
        self.likelihoods = (np.exp(self.trained.log_probabilities) * accepted).sum(axis=1) * self.is_trained
        _, labels, counts = np.unique(pool.labels, return_inverse=True, return_counts=True)
        self.balancing_weights = 1 / counts[labels]

    def simulate(self, random: np.random.Generator) -> tuple[Trial, Trial]:
        pool, conditions = self.pool, self._sample_conditions(random)
        shots = random.choice(_SHOTS, len(conditions) if random.random() < 0.6 else 1)
        library = pool.sample_library(random, dict(zip(conditions, np.resize(shots, len(conditions)), strict=True)))
        # A name that means nothing must not lose to those that do.
        names = {
            name: f"Group {index}" if random.random() < _NAMELESS_RATE else name
            for index, name in enumerate(conditions)
        }
        support_names = [names[label] for label in pool.labels[library.support]]
        use_names = bool(random.random() > _NAMELESS_RATE)
        ranker = Ranker(self.model, pool.embeddings[library.support], support_names, use_names=use_names)
        is_correct = pool.labels[:, None] == sorted(conditions, key=names.__getitem__)
        queries = random.permutation(library.queries)
        taught = np.concatenate([queries[column][:_TAUGHT_QUERY_COUNT] for column in is_correct[queries].T])
        common = self._sample_common(random, queries)
        rows = np.concatenate([taught, common])
        embeddings = pool.embeddings[rows]
        rivals = {name: term[rows] for name, term in self.trained.rival_terms.items()}
        odds = np.where(np.arange(len(rows)) < len(taught), TAUGHT_PRIOR / _TAUGHT_QUERY_COUNT, 1 / max(1, len(common)))
        joint_terms = ranker.taught_scorer.compute_terms(embeddings) | rivals
        joint = Trial(joint_terms, embeddings.dermoscopic, is_correct[rows], odds, self.likelihoods[rows])
        embeddings, weights = pool.embeddings[taught], np.ones(len(taught)) / max(1, len(taught))
        return Trial(
            ranker.compute_taught_terms(embeddings), embeddings.dermoscopic, is_correct[taught], weights
        ), joint

    def _sample_conditions(self, random: np.random.Generator) -> list[str]:
        """Usually conditions that were not trained, which stand in for rare ones; otherwise any."""
        candidates = np.unique(self.pool.labels[~self.is_trained])
        if len(candidates) < 2 or random.random() < _TRAINED_LIBRARY_RATE:
            candidates = np.unique(self.pool.labels)
        return [str(name) for name in random.permutation(candidates)[: random.choice(_WAYS)]]

    def _sample_common(self, random: np.random.Generator, queries: Ints) -> Ints:
        queries = queries[self.likelihoods[queries] > 0]
        weights = self.balancing_weights[queries]
        return random.choice(queries, _COMMON_QUERY_COUNT, p=weights / weights.sum()) if len(queries) else queries


def fit_term_weights(trials: Sequence[Trial], defaults: TermWeights, photo_count: int) -> TermWeights:
    """Maximise the likelihood of a softmax over the taught conditions and, if they compete, the trained ones."""
    if not trials:
        return defaults
    features = np.vstack([_stack_features(trial, list(defaults)) for trial in trials])
    is_correct = np.concatenate([trial.is_correct.ravel() for trial in trials])
    sizes = np.concatenate([np.full(len(trial.weights), trial.is_correct.shape[1]) for trial in trials])
    starts, weights = np.cumsum(sizes) - sizes, np.concatenate([trial.weights for trial in trials])
    likelihoods = [trial.trained_likelihoods for trial in trials if trial.trained_likelihoods is not None]
    trained_likelihoods, trained_odds = (np.concatenate(likelihoods), 1) if likelihoods else (0, 0)
    weights, penalty = weights / weights.sum(), _PRIOR_STRENGTH / photo_count
    initial, scales = np.ravel(list(defaults.values())), features.std(axis=0).clip(min=1e-3)

    def compute_loss(step: Floats) -> tuple[float, Floats]:
        odds = np.exp((features @ (initial + step / scales)).clip(-60, 60))
        totals = np.add.reduceat(odds, starts) + trained_odds
        correct = np.add.reduceat(odds * is_correct, starts) + trained_likelihoods
        gradient = odds * ((weights / totals).repeat(sizes) - (weights / correct).repeat(sizes) * is_correct)
        loss = weights @ np.log(totals / correct) + penalty * step @ step
        return float(loss), gradient @ features / scales + 2 * penalty * step

    # A better match must never lower a logit, even where correlated terms would let the fit prefer that.
    is_match = np.repeat([name.endswith("_match") for name in defaults], 2)
    bounds = Bounds(np.where(is_match, -initial * scales, -np.inf))
    fitted = initial + minimize(compute_loss, np.zeros(len(initial)), jac=True, bounds=bounds).x / scales
    return {name: (a, b) for name, (a, b) in zip(defaults, fitted.reshape(-1, 2).round(3).tolist(), strict=True)}


def _stack_features(trial: Trial, names: Sequence[str]) -> Floats:
    """Return [queries * conditions, terms * 2]: each term times the query's clinical and its dermoscopic share."""
    terms = np.stack([np.broadcast_to(trial.terms[name], trial.is_correct.shape) for name in names], axis=-1)
    shares = np.stack([1 - trial.dermoscopic, trial.dermoscopic], axis=-1)
    return (terms[..., None] * shares[:, None, None]).reshape(-1, 2 * len(names)).astype(np.float64)
