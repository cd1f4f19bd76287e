"""Metrics of a ranking over many conditions: top-k accuracy, calibration, sensitivity and confusions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from scan_core.arrays import Bools, Floats, Ints
from scan_core.errors import ScanError
from scan_core.evaluation.intervals import compute_wilson_interval
from scan_core.evaluation.metrics import Reliability
from scan_core.taxonomy import find_condition, get_condition_key, is_serious, standardize_name

UNRANKED = np.iinfo(np.int32).max
"""The rank of a photo for which no accepted class competed."""

# Data sets use these labels for conditions that the taxonomy does not list under them.
_ADDITIONAL_MEMBERS = {
    "Squamous cell carcinoma": ("Bowen disease", "Keratoacanthoma"),
    "Acne vulgaris": ("Steroid acne",),
    "Folliculitis": ("Folliculitis decalvans",),
}


def build_acceptance_matrix(labels: Sequence[str], classes: Sequence[str]) -> Bools:
    """[labels, classes]: whether the class is a correct answer for the label.

    A label accepts itself, its `members` in the taxonomy, and their subtypes by `parent`. A broader class is not
    accepted for a subtype. Synonyms match.
    """
    lineages = [_get_lineage(str(name)) for name in classes]
    rows = {label: _get_member_keys(str(label)) for label in set(labels)}
    accepted = {label: [not keys.isdisjoint(lineage) for lineage in lineages] for label, keys in rows.items()}
    return np.array([accepted[label] for label in labels], bool).reshape(len(labels), len(classes))


def compute_ranks(probabilities: Floats, accepted: Bools) -> Ints:
    """The 0-based rank of each photo's most probable accepted class, or `UNRANKED`. Ties count against it."""
    best = np.where(accepted, probabilities, 0).max(axis=1, keepdims=True, initial=0)
    return np.where(best[:, 0] > 0, ((probabilities >= best) & ~accepted).sum(axis=1), UNRANKED)


@dataclass(frozen=True)
class Proportion:
    """`count` of `total` photos."""

    count: int
    total: int

    @classmethod
    def from_outcomes(cls, outcomes: Bools) -> Self:
        return cls(int(outcomes.sum()), len(outcomes))

    @property
    def value(self) -> float | None:
        return self.count / self.total if self.total else None

    def __str__(self) -> str:
        if not self.total:
            return "-"
        low, high = compute_wilson_interval(self.count, self.total)
        return f"{100 * self.count / self.total:.1f} ({100 * low:.0f} to {100 * high:.0f})"


@dataclass(frozen=True)
class RankingResult:
    """A classifier's probabilities for labelled photos. A class that does not compete for a photo has probability 0."""

    labels: Sequence[str]  # [photos]
    classes: Sequence[str]  # [classes]
    probabilities: Floats  # [photos, classes]

    def __post_init__(self) -> None:
        expected_shape = len(self.labels), len(self.classes)
        if self.probabilities.shape != expected_shape or 0 in expected_shape:
            raise ScanError(
                f"probabilities has shape {self.probabilities.shape}; expected a non-empty {expected_shape}."
            )

    @cached_property
    def ranks(self) -> Ints:
        return compute_ranks(self.probabilities, build_acceptance_matrix(self.labels, self.classes))

    @cached_property
    def condition_masks(self) -> dict[str, Bools]:
        """Each condition's photos, by its standard name, in alphabetical order."""
        names = np.array([standardize_name(str(label)) for label in self.labels])
        return {str(name): names == name for name in np.unique(names)}

    @cached_property
    def serious_photos(self) -> Bools:
        return np.array([is_serious(str(label)) for label in self.labels])

    @cached_property
    def serious_classes(self) -> Bools:
        return np.array([is_serious(str(name)) for name in self.classes])

    @property
    def reliability(self) -> Reliability:
        return Reliability.from_predictions(self.probabilities.max(axis=1), self.ranks == 0)

    def compute_accuracy(self, k: int, mask: Bools | None = None) -> Proportion:
        """Top-k accuracy over all photos, or over those in `mask`."""
        return Proportion.from_outcomes((self.ranks if mask is None else self.ranks[mask]) < k)

    def compute_balanced_accuracy(self, k: int) -> float:
        """Top-k accuracy as a mean over conditions."""
        return float(np.mean([(self.ranks[mask] < k).mean() for mask in self.condition_masks.values()]))

    def compute_serious_rates(self, k: int) -> tuple[Proportion, Proportion]:
        """How often any serious class is in the top k: for serious photos (sensitivity), and for the others."""
        is_flagged = compute_ranks(self.probabilities, self.serious_classes[None]) < k
        serious = self.serious_photos
        return Proportion.from_outcomes(is_flagged[serious]), Proportion.from_outcomes(is_flagged[~serious])

    def compute_confusion(self) -> dict[str, dict[str, int]]:
        """Photo counts by condition, then by top-1 class, most frequent first. Accepted classes count as the label."""
        predictions = np.array([standardize_name(str(name)) for name in self.classes])[
            self.probabilities.argmax(axis=1)
        ]
        return {
            name: dict(Counter(np.where(self.ranks[mask] == 0, name, predictions[mask]).tolist()).most_common())
            for name, mask in self.condition_masks.items()
        }

    def to_json(self) -> dict[str, Any]:
        """`top_k` are means over conditions, and `photo_top_k` means over photos. All values are fractions."""
        summary: dict[str, Any] = {"photos": len(self.labels), "classes": len(self.classes)}
        for k in (1, 3):
            sensitivity, false_alarms = self.compute_serious_rates(k)
            summary |= {
                f"top_{k}": self.compute_balanced_accuracy(k),
                f"photo_top_{k}": self.compute_accuracy(k).value,
                f"serious_top_{k}": self.compute_accuracy(k, self.serious_photos).value,
                f"serious_sensitivity_top_{k}": sensitivity.value,
                f"serious_false_alarms_top_{k}": false_alarms.value,
            }
        conditions = {
            name: {"photos": int(mask.sum())} | {f"top_{k}": self.compute_accuracy(k, mask).value for k in (1, 3)}
            for name, mask in self.condition_masks.items()
        }
        return summary | {
            "serious_photos": int(self.serious_photos.sum()),
            "unranked_photos": int((self.ranks == UNRANKED).sum()),
            "calibration_error": self.reliability.error,
            "reliability": asdict(self.reliability),
            "conditions": conditions,
            "confusion": self.compute_confusion(),
        }


def _get_member_keys(label: str) -> set[str]:
    condition = find_condition(label)
    members = (*condition.members, *_ADDITIONAL_MEMBERS.get(condition.name, ())) if condition else ()
    return {get_condition_key(name) for name in (label, *members)}


def _get_lineage(name: str) -> set[str]:
    """The keys of `name` and of all its ancestors."""
    condition = find_condition(name)
    return {get_condition_key(name)} | (_get_lineage(condition.parent) if condition and condition.parent else set())
