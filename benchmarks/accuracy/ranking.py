"""The default ranking, in which every built-in condition of the photo's modality competes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.accuracy.data import BenchmarkData
from scan_core.arrays import Bools, Floats, Ints
from scan_core.classifiers.prior import ClinicPrior, ClinicType
from scan_core.classifiers.ranker import Ranker
from scan_core.data.metadata import Modality
from scan_core.evaluation.intervals import compute_wilson_interval
from scan_core.evaluation.libraries import PhotoPool
from scan_core.evaluation.metrics import Reliability
from scan_core.evaluation.ranking import build_acceptance_matrix, compute_ranks
from scan_core.models.model import Model
from scan_core.services.result import MIN_TAUGHT_PROBABILITY
from scan_core.taxonomy import find_condition, is_serious

CANCERS = ("Melanoma", "Basal cell carcinoma", "Squamous cell carcinoma")
LIBRARY_COUNT = 30
LIBRARY_SHOTS = (5, 1, 3, 4, 2, 3)
RARE_QUERY_FRACTION = 0.25


@dataclass(frozen=True)
class Outcomes:
    """One entry for each query."""

    labels: Any
    ranks: Ints
    confidences: Floats
    has_serious_in_top_3: Bools

    @classmethod
    def from_probabilities(cls, labels: Any, classes: Sequence[str], probabilities: Floats) -> Outcomes:
        serious_ranks = compute_ranks(probabilities, np.array([[is_serious(name) for name in classes]]))
        ranks = compute_ranks(probabilities, build_strict_acceptance(labels, classes))
        return cls(labels, ranks, probabilities.max(axis=1), serious_ranks < 3)

    @classmethod
    def from_ranker(cls, ranker: Ranker, pool: PhotoPool) -> Outcomes:
        return cls.from_probabilities(pool.labels, ranker.classes, ranker.score(pool.embeddings).probabilities)

    @classmethod
    def concatenate(cls, parts: Sequence[Outcomes]) -> Outcomes:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def select(self, mask: Any) -> Outcomes:
        return Outcomes(*(values[mask] for values in vars(self).values()))

    def summarize(self) -> dict[str, Any]:
        """`top` is top-1 and top-3 accuracy as a mean over conditions. The other values are over photos."""
        top = [np.mean([(self.ranks[self.labels == name] < k).mean() for name in set(self.labels)]) for k in (1, 3)]
        error = Reliability.from_predictions(self.confidences, self.ranks == 0).error
        return {"top": top, "calibration_error": error, "photos": len(self.ranks)}


def build_strict_acceptance(labels: Any, classes: Sequence[str]) -> Bools:
    """Like `build_acceptance_matrix`, but a subtype counts only for acne, eczema and folliculitis, and by its name."""
    words = {"Acne vulgaris": ("Steroid acne",), "Eczema": ("czema", "Atopic"), "Folliculitis": ("olliculitis",)}
    names, indices = np.unique(labels, return_inverse=True)
    is_subtype = np.array([bool((row := find_condition(name)) and row.parent) for name in classes])
    accepted = build_acceptance_matrix(names.tolist(), classes)
    for row, label in zip(accepted, names.tolist(), strict=True):
        row &= ~is_subtype | [any(word in name for word in (label, *words.get(label, ()))) for name in classes]
    return np.asarray(accepted[indices])


def create_ranker(model: Model, taught: PhotoPool | None = None, prior: ClinicPrior | None = None) -> Ranker:
    support, names = (taught.embeddings, taught.labels.tolist()) if taught else (model.create_empty_embeddings(), [])
    return Ranker(model, support, names, built_in=True, prior=prior)


def measure_empty_library(data: BenchmarkData, name: str) -> dict[str, Any]:
    pool = data.load_pool(name, "external")
    priors = {
        "default": ClinicPrior(),
        "lesions": ClinicPrior(ClinicType.LESIONS),
        "cases": ClinicPrior(case_counts=Counter(data.load_pool(name, "external_val").labels.tolist())),
    }
    outcomes = {key: Outcomes.from_ranker(create_ranker(data.model, prior=p), pool) for key, p in priors.items()}
    outcomes["shipped"] = Outcomes.from_ranker(create_ranker(data.shipped_model), pool)
    if any(photo.age is not None for photo in pool.photos):
        outcomes["age"] = rank_with_ages(create_ranker(data.model), pool)
    default = outcomes["default"]
    is_benign = np.array([not is_serious(label) for label in pool.labels])
    masks = {"all": np.isin(pool.labels, CANCERS), "benign": is_benign} | {c: pool.labels == c for c in CANCERS}
    skin_types = np.array([photo.skin_type or 0 for photo in pool.photos])
    bands = {"1-2": (1, 2), "3-4": (3, 4), "5-6": (5, 6)}
    by_skin_type = {band: default.select(np.isin(skin_types, types)) for band, types in bands.items()}
    return {key: each.summarize() for key, each in outcomes.items()} | {
        "serious": {key: summarize_rate(default.has_serious_in_top_3[mask]) for key, mask in masks.items()},
        "skin_types": {
            band: {
                "top_1": summarize_rate(each.ranks < 1),
                "top_3": summarize_rate(each.ranks < 3),
                "serious": summarize_rate(each.has_serious_in_top_3[np.isin(each.labels, CANCERS)]),
            }
            for band, each in by_skin_type.items()
        },
    }


def rank_with_ages(ranker: Ranker, pool: PhotoPool) -> Outcomes:
    scores, modalities = ranker.score(pool.embeddings), pool.embeddings.modalities
    cases = (ranker.combine(scores[[row]], modalities[[row]], photo.age) for row, photo in enumerate(pool.photos))
    return Outcomes.from_probabilities(pool.labels, ranker.classes, np.vstack([case.probabilities for case in cases]))


def summarize_rate(outcomes: Bools) -> list[float]:
    """Return the rate, its 95% interval and the count."""
    return (
        [outcomes.mean(), *compute_wilson_interval(int(outcomes.sum()), len(outcomes)), len(outcomes)]
        if len(outcomes)
        else []
    )


def measure_after_teaching(data: BenchmarkData) -> dict[str, Any]:
    """Teach the `val` conditions of fitzpatrick17k, and ask about their other photos and about its common ones."""
    rare, common = (data.load_pool("fitzpatrick17k", split) for split in ("val", "external"))
    random, rare_outcomes, common_outcomes, named, one_photo_wins = np.random.default_rng(0), [], [], [], []
    for _ in range(LIBRARY_COUNT):
        shots = dict(zip(random.permutation(np.unique(rare.labels)).tolist(), LIBRARY_SHOTS, strict=False))
        library = rare.sample_library(random, shots)
        ranker = create_ranker(data.model, rare.take(library.support))
        queries = PhotoPool.concatenate([rare.take(library.queries), common])
        is_rare, probabilities = np.isin(queries.labels, rare.labels), ranker.score(queries.embeddings).probabilities
        outcomes = Outcomes.from_probabilities(queries.labels, ranker.classes, probabilities)
        rare_outcomes.append(outcomes.select(is_rare))
        common_outcomes.append(outcomes.select(~is_rare))
        taught = probabilities[:, : ranker.taught_count]
        is_named = taught.max(axis=1) >= MIN_TAUGHT_PROBABILITY
        is_right = np.array(ranker.classes)[taught.argmax(axis=1)] == queries.labels
        named.append([(is_named & is_right)[is_rare].mean(), is_named[~is_rare].mean()])
        one_photo = next(name for name, shot in shots.items() if shot == 1)
        wins = probabilities.argmax(axis=1) == ranker.classes.index(one_photo)
        one_photo_wins.append([wins[queries.labels == one_photo].mean(), wins[~is_rare].mean()])
    all_rare, all_common = Outcomes.concatenate(rare_outcomes), Outcomes.concatenate(common_outcomes)
    rare_count = round(len(all_common.ranks) * RARE_QUERY_FRACTION / (1 - RARE_QUERY_FRACTION))
    mixed = Outcomes.concatenate([all_common, all_rare.select(random.permutation(len(all_rare.ranks))[:rare_count])])
    return {
        "rare": all_rare.summarize(),
        "common": all_common.summarize(),
        "mixed": mixed.summarize(),
        "named": np.mean(named, axis=0).tolist(),
        "one_photo": np.mean(one_photo_wins, axis=0).tolist(),
    }


def measure_teaching_built_in(data: BenchmarkData, name: str) -> dict[str, Any]:
    """Teach one common condition with five `external_val` photos, and then all of them with ten."""
    own, queries = (data.load_pool(name, split) for split in ("external_val", "external"))
    random, conditions = np.random.default_rng(0), np.unique(own.labels).tolist()

    def teach(shots: dict[str, int]) -> Outcomes:
        return Outcomes.from_ranker(
            create_ranker(data.model, own.take(own.sample_library(random, shots).support)), queries
        )

    trials = [(queries.labels == condition, teach({condition: 5})) for condition in conditions * 3]
    return {
        "taught": Outcomes.concatenate([outcomes.select(mask) for mask, outcomes in trials]).summarize(),
        "others": Outcomes.concatenate([outcomes.select(~mask) for mask, outcomes in trials]).summarize(),
        "all": Outcomes.concatenate([teach(dict.fromkeys(conditions, 10)) for _ in range(10)]).summarize(),
    }


def measure_held_out(data: BenchmarkData) -> dict[str, Any]:
    """Held-out patients of the sources that were trained on, and MILK10k's pairs of both modalities as one case."""
    ranker = create_ranker(data.model)
    pools = {name: data.load_pool(name, "base_val") for name in ("sd198", "ham10000", "isic-archive")}
    pools |= {f"milk10k {modality}": data.load_pool("milk10k", "base_val", modality=modality) for modality in Modality}
    results = {name: Outcomes.from_ranker(ranker, pool).summarize() for name, pool in pools.items()}
    pool = data.load_pool("milk10k", "base_val")
    scores = ranker.score(pool.embeddings)
    pairs = [rows for group in np.unique(pool.groups) if len(rows := np.flatnonzero(pool.groups == group)) == 2]
    probabilities = np.vstack([ranker.combine(scores[r], pool.embeddings.modalities[r]).probabilities for r in pairs])
    labels = pool.labels[[rows[0] for rows in pairs]]
    return results | {"milk10k both": Outcomes.from_probabilities(labels, ranker.classes, probabilities).summarize()}
