"""Embeddings, and the transforms that compute them from an encoder's raw features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from scan_core.arrays import Floats, Ints, l2_normalize
from scan_core.data.metadata import Modality
from scan_core.models.encoders.encoder import FeaturePart

MODALITIES = (Modality.CLINICAL, Modality.DERMOSCOPIC)
UNCERTAIN = len(MODALITIES)
"""The modality index of a photo that might be either, as some close-ups from a phone are."""
COMPARABLE = np.array([[True, False, True], [False, True, True], [True, True, True]])
"""Whether two `Embeddings.certain_modalities` are compared. An uncertain detection must not split a library."""
_MODALITY_MARGIN = 0.15


@dataclass(frozen=True, eq=False)
class Embeddings:
    """The embeddings of some photos. Index it with a slice, a mask or a list of indices."""

    vectors: Floats
    """[photos, width]: unit vectors whose dot product is the similarity of two photos."""
    projections: Floats
    """[photos, head width]: the SCAN head's centred unit output. The width is 0 for a model without a head."""
    pooled: Floats
    """[photos, text width]: the encoder's unit pooled output, which is comparable with text features."""
    dermoscopic: Floats
    """[photos]: the probability that the photo is dermoscopic."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(part._get_arrays() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.dermoscopic)

    def __getitem__(self, index: Any) -> Embeddings:
        return Embeddings(*(array[index] for array in self._get_arrays()))

    @property
    def map_features(self) -> Floats:
        """The unit vectors from which sub-clusters and the map are computed."""
        return self.projections if self.projections.shape[1] else self.vectors

    @property
    def modalities(self) -> Ints:
        """Each photo's index in `MODALITIES`."""
        return (self.dermoscopic > 0.5).astype(np.int64)

    @cached_property
    def certain_modalities(self) -> Ints:
        """`modalities`, with `UNCERTAIN` where the detector is in doubt."""
        return np.where(np.abs(self.dermoscopic - 0.5) < 0.5 - _MODALITY_MARGIN, UNCERTAIN, self.modalities)

    def copy(self) -> Embeddings:
        return Embeddings(*(array.copy() for array in self._get_arrays()))

    def pack(self) -> Floats:
        """Return one float32 row for each photo, as the public `embed` does."""
        return np.column_stack(self._get_arrays()).astype(np.float32, copy=False)

    def _get_arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.vectors, self.projections, self.pooled, self.dermoscopic


@dataclass(frozen=True)
class EmbeddingLayout:
    """The column counts of a packed row."""

    vector_width: int
    head_width: int
    pooled_width: int

    @property
    def width(self) -> int:
        return self.vector_width + self.head_width + self.pooled_width + 1

    def unpack(self, rows: Floats) -> Embeddings:
        """Invert `Embeddings.pack`, without copying."""
        boundaries = np.cumsum([self.vector_width, self.head_width, self.pooled_width])
        vectors, projections, pooled, dermoscopic = np.split(rows, boundaries, axis=1)
        return Embeddings(vectors, projections, pooled, dermoscopic[:, 0])


def normalize_parts(raw: Floats, parts: Sequence[FeaturePart], weighted: bool = False) -> Floats:
    """Scale each part of each row to unit length, or with `weighted` to the part's weight."""
    blocks = np.split(raw, np.cumsum([part.width for part in parts])[:-1], axis=1)
    return np.hstack(
        [l2_normalize(block) * (part.weight if weighted else 1) for block, part in zip(blocks, parts, strict=True)]
    )


def interpolate_modalities(values: Floats, dermoscopic: Floats) -> Floats:
    """Interpolate between the clinical and the dermoscopic row of `values` [2, width]. Returns [photos, width]."""
    return np.asarray(values[0] + dermoscopic[:, None] * (values[1] - values[0]))


@dataclass(frozen=True)
class FeatureNormalizer:
    """Modality detection, centring and whitening, estimated on the training photos."""

    detector_weights: Floats
    """[width + 1]: a logistic regression for "dermoscopic", with its intercept last."""
    means: Floats
    """[2, width]: the mean of each modality."""
    directions: Floats
    """[rank, width]: directions along which photos of one condition vary."""
    gains: Floats
    """[rank]: the factor applied along each direction."""

    def detect_dermoscopy(
        self, raw: Floats, parts: Sequence[FeaturePart], modalities: Sequence[Modality | None]
    ) -> Floats:
        """Return each photo's probability of being dermoscopic: exactly 0 or 1 where `modalities` gives it."""
        logits = normalize_parts(raw, parts) @ self.detector_weights[:-1] + self.detector_weights[-1]
        pairs = zip(modalities, 0.5 + 0.5 * np.tanh(logits / 2), strict=True)
        return np.array([MODALITIES.index(given) if given else detected for given, detected in pairs], np.float32)

    def center(self, raw: Floats, parts: Sequence[FeaturePart], dermoscopic: Floats) -> Floats:
        """Subtract the modality's mean, so that the modality does not count as similarity."""
        centered = normalize_parts(raw, parts) - interpolate_modalities(self.means, dermoscopic)
        return l2_normalize(normalize_parts(centered, parts, weighted=True))

    def whiten(self, centered: Floats) -> Floats:
        return l2_normalize(centered + (centered @ self.directions.T * (self.gains - 1)) @ self.directions)


@dataclass(frozen=True)
class Head:
    """SCAN's projection head, with its batch norm folded in, and the mean of its output for each modality."""

    hidden_weight: Floats
    hidden_bias: Floats
    output_weight: Floats
    output_bias: Floats
    means: Floats

    def project(self, features: Floats) -> Floats:
        hidden = np.maximum(features @ self.hidden_weight + self.hidden_bias, 0)
        return l2_normalize(np.maximum(hidden @ self.output_weight + self.output_bias, 0))

    def project_and_center(self, features: Floats, dermoscopic: Floats) -> Floats:
        return l2_normalize(self.project(features) - interpolate_modalities(self.means, dermoscopic))
