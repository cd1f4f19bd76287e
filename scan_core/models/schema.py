"""The schema of a model's `settings.json` and the names of its tensors. Every key here is part of model format 2."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field

from scan_core.models.built_in import Probe, Prototypes
from scan_core.models.embedding import FeatureNormalizer, Head
from scan_core.models.text_prior import TextPrior

FORMAT_VERSION = 2

TENSOR_NAMES: Mapping[type, Mapping[str, str]] = {
    FeatureNormalizer: {
        "detector_weights": "statistics/kind_weights",
        "means": "statistics/means",
        "directions": "statistics/directions",
        "gains": "statistics/gains",
    },
    Head: {
        "hidden_weight": "head/hidden_weight",
        "hidden_bias": "head/hidden_bias",
        "output_weight": "head/output_weight",
        "output_bias": "head/output_bias",
        "means": "head/means",
    },
    TextPrior: {"skin_terms": "language/skin_terms", "other_subjects": "language/other_subjects"},
    Probe: {
        "name_features": "probe/name_features",
        "weights": "probe/weights",
        "means": "probe/means",
        "photo_counts": "probe/photo_counts",
    },
    Prototypes: {
        "means": "prototypes/means",
        "differentials": "prototypes/differentials",
        "name_offsets": "prototypes/name_offsets",
        "comparable_counts": "prototypes/comparable_counts",
        "name_features": "prototypes/name_features",
        "name_weights": "prototypes/name_weights",
        "is_local": "prototypes/is_local",
    },
}
"""For each component, the stored name of each of its array fields."""
NAME_FEATURES_TENSOR = "names/features"


class StoredPart(BaseModel):
    name: str
    width: int
    weight: float


class StoredEncoder(BaseModel):
    name: str
    identity: str
    side: int
    parts: list[StoredPart] = Field(min_length=1)
    reads_text: bool


class StoredCalibration(BaseModel):
    taught_weights: dict[str, tuple[float, float]]
    joint_weights: dict[str, tuple[float, float]]
    probe_scales: tuple[float, float]
    fusion_weight: float
    min_taught_familiarity: float | None
    min_joint_familiarity: float | None
    min_skin_score: float | None
    min_evidence_similarity: float
    min_reference_similarity: float
    fitted_on: str


class StoredHeader(BaseModel):
    """The keys that every format has."""

    format: int
    weights_sha256: str


class StoredSettings(StoredHeader):
    encoder: StoredEncoder
    training: dict[str, Any]
    calibration: StoredCalibration
    names: list[str]
    """The text of each row of `NAME_FEATURES_TENSOR`."""
    probe_conditions: list[str]
    prototype_conditions: list[str]
    atlas: dict[str, Any]
    """See `atlas.serialization`."""
