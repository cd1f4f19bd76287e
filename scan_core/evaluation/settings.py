"""Evaluation settings, with each paper's protocol."""

from dataclasses import dataclass
from typing import Any, Self

from scan_core.errors import ScanError

LEARNERS = ("product", "calibration", "logistic", "svm", "tree", "neighbours", "prototypes")
PROTOCOLS: dict[str, dict[str, Any]] = {
    "product": {},
    "scan": {"learner": "calibration", "groups_apart": False},
    "representative": {"learner": "logistic", "normalise": True, "groups_apart": False},
}


@dataclass(frozen=True)
class EvaluationSettings:
    way: int = 5
    shot: int = 5
    queries: int = 5
    episodes: int = 600
    seed: int = 0
    protocol: str = "product"
    learner: str = "product"
    """The product's own classifier on its embedding, or one of the papers' learners on the raw features."""
    use_names: bool = True
    groups_apart: bool = True
    normalise: bool = False
    augment: int = 0
    """The number of augmented copies of each support photo to add."""

    @classmethod
    def from_protocol(cls, protocol: str = "product", **overrides: Any) -> Self:
        """The protocol's settings, updated with each of `overrides` that is not `None`."""
        if protocol not in PROTOCOLS:
            raise ScanError(f"The protocol “{protocol}” should be one of: {', '.join(PROTOCOLS)}.")
        values = PROTOCOLS[protocol] | {name: value for name, value in overrides.items() if value is not None}
        if values.get("learner", "product") != "product":
            values["use_names"] = False
        return cls(protocol=protocol, **values)

    def __post_init__(self) -> None:
        if self.learner not in LEARNERS:
            raise ScanError(f"The learner “{self.learner}” should be one of: {', '.join(LEARNERS)}.")
        if self.learner in ("product", "calibration") and (self.normalise or self.augment):
            raise ScanError(f"The learner “{self.learner}” takes neither normalisation nor augmented copies.")
        if min(self.seed, self.augment) < 0:
            raise ScanError(f"The seed ({self.seed}) and the augmented copies ({self.augment}) cannot be negative.")
