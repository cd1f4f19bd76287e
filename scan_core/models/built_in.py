"""Built-in conditions: a linear probe for the trained ones, and prototypes for those with few photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scan_core.arrays import Bools, Floats, Ints, l2_normalize
from scan_core.models.embedding import COMPARABLE, MODALITIES, Embeddings

NAME_SCORE_SCALE = 60.0
"""The factor from a cosine with text features to a logit, both in adapter training and in the probe."""


@dataclass(frozen=True)
class Probe:
    """The trained conditions. A condition's score is its name score plus a learned linear residual."""

    conditions: list[str]
    name_features: Floats
    """[conditions, text width]: unit rows times the names' weight, or zeros for an encoder without a text tower."""
    weights: Floats
    """[conditions, vector width]"""
    means: Floats
    """[2, conditions, vector width]: the mean vector for each modality, or zeros."""
    photo_counts: Ints
    """[2, conditions]: by modality."""

    @cached_property
    def comparable_counts(self) -> Ints:
        """[3, conditions]: how many photos a query is compared with, by its `certain_modalities`."""
        return np.asarray(COMPARABLE[:, : len(MODALITIES)] @ self.photo_counts)

    @cached_property
    def directions(self) -> Floats:
        """[3, conditions, vector width]: unit means by query modality, over all photos if none is comparable."""
        sums = self.means * self.photo_counts[..., None].astype(np.float32)
        both = sums.sum(axis=0, keepdims=True)
        return l2_normalize(np.where(self.comparable_counts[..., None] > 0, np.vstack([sums, both]), both))

    def compute_scores(self, queries: Embeddings) -> Floats:
        """Return uncalibrated logits [queries, conditions] under a uniform prior."""
        return np.asarray(NAME_SCORE_SCALE * queries.pooled @ self.name_features.T + queries.vectors @ self.weights.T)


@dataclass(frozen=True)
class Prototypes:
    """Conditions that are each summarised from their own photos alone, whether taught or built in.

    The first axis of each array is the query's `certain_modalities`. Where a condition has no comparable photo, its
    row summarises all its photos and `comparable_counts` is 0.
    """

    conditions: list[str]
    means: Floats
    """[3, conditions, vector width]"""
    differentials: Floats
    """[3, conditions, trained conditions]: the mean of `scoring.compute_differentials`."""
    comparable_counts: Ints
    """[3, conditions]"""
    name_features: Floats
    """[3, conditions, text width]: centred text features."""
    name_offsets: Floats
    """[3, conditions]: what is subtracted from a query's product with `name_features`."""
    name_weights: Floats
    """[3, conditions]: from 0 to 1, how well the name matches the photos. A name in the taxonomy has 1."""
    is_local: Bools
    """[conditions]: whether the photos are the user's own, which gives it at least a taught condition's prior."""

    @classmethod
    def allocate(cls, conditions: Sequence[str], probe: Probe) -> Prototypes:
        """Return arrays of zeros in the right shapes."""
        shape = len(COMPARABLE), len(conditions)
        return cls(
            list(conditions),
            means=np.zeros((*shape, probe.weights.shape[1]), np.float32),
            differentials=np.zeros((*shape, len(probe.conditions)), np.float32),
            comparable_counts=np.zeros(shape, np.int64),
            name_features=np.zeros((*shape, probe.name_features.shape[1]), np.float32),
            name_offsets=np.zeros(shape, np.float32),
            name_weights=np.zeros(shape, np.float32),
            is_local=np.ones(len(conditions), bool),
        )

    @cached_property
    def directions(self) -> Floats:
        return l2_normalize(self.means)

    @cached_property
    def differential_roots(self) -> Floats:
        return np.sqrt(self.differentials)

    @cached_property
    def sample_counts(self) -> Floats:
        """[3, conditions]: the number of photos in each of `means`."""
        return np.where(self.comparable_counts > 0, self.comparable_counts, self.comparable_counts[-1]).astype("f4")


def project_by_modality(rows: Floats, modalities: Ints, directions: Floats) -> Floats:
    """Multiply each row with `directions[modality]` [3, conditions, width]. Returns [rows, conditions]."""
    products = np.empty((len(rows), directions.shape[1]), np.float32)
    for modality in np.unique(modalities):
        products[modalities == modality] = rows[modalities == modality] @ directions[modality].T
    return products
