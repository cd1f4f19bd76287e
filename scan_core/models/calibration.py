"""The fitted numbers that turn scores into probabilities and warnings."""

from collections.abc import Mapping
from dataclasses import dataclass, field

type ModalityPair = tuple[float, float]
"""A value for clinical photos and one for dermoscopic photos."""
type TermWeights = Mapping[str, ModalityPair]
"""A weight for each term of `classifiers.scoring`."""

# The start of a fit, and the weights of a model that has no photos to fit on.
DEFAULT_TAUGHT_WEIGHTS: TermWeights = {
    "photo_match": (2.0, 2.0),
    "differential_match": (8.0, 8.0),
    "name_match": (55.0, 35.0),
    "probe_match": (0.4, 0.4),
    "sample_size": (1.0, 1.0),
    "ridge": (4.0, 4.0),
    "ridge_mean": (-7.0, -7.0),
}
DEFAULT_JOINT_WEIGHTS: TermWeights = {
    "photo_match": (6.0, 6.0),
    "differential_match": (8.0, 8.0),
    "name_match": (50.0, 35.0),
    "probe_match": (0.3, 0.3),
    "sample_size": (0.5, 0.5),
    "rival_confidence": (-0.5, -0.5),
    "bias": (-3.5, -3.5),
}


@dataclass(frozen=True)
class Calibration:
    taught_weights: TermWeights = field(default_factory=lambda: DEFAULT_TAUGHT_WEIGHTS)
    """For a ranking of the taught conditions alone."""
    joint_weights: TermWeights = field(default_factory=lambda: DEFAULT_JOINT_WEIGHTS)
    """For a few-shot condition's log odds against the trained ones."""
    probe_scales: ModalityPair = (0.7, 0.7)
    """The inverse temperature of the probe's scores."""
    fusion_weight: float = 0.6
    """The weight of each modality's log-probabilities in a case that has both."""
    min_taught_familiarity: float | None = None
    min_joint_familiarity: float | None = None
    min_skin_score: float | None = None
    min_evidence_similarity: float = 0.0
    """A taught photo that is less similar to the query is no nearer than photos of other conditions are."""
    min_reference_similarity: float = 0.0
    """The same for the atlas's photos, whose similarity is that of their map features."""
    fitted_on: str = ""
    """A description of the photos that these were fitted on, or "" if there were none."""
