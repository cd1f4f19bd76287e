"""Simulated libraries: a few photos of some conditions are taught, and other patients' photos are the queries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scan_core.arrays import Ints
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.evaluation.episodes import Episode, get_group_indices
from scan_core.models.embedding import Embeddings


@dataclass(frozen=True)
class PhotoPool:
    """One clinic's labelled photos with their embeddings."""

    photos: Sequence[LabelledPhoto]
    embeddings: Embeddings

    @classmethod
    def concatenate(cls, pools: Sequence[PhotoPool]) -> PhotoPool:
        photos = [photo for pool in pools for photo in pool.photos]
        return cls(photos, Embeddings.concatenate([pool.embeddings for pool in pools]))

    @cached_property
    def labels(self) -> NDArray[Any]:
        return np.array([photo.label for photo in self.photos], str)

    @cached_property
    def groups(self) -> Ints:
        return get_group_indices(self.photos)

    def select(self, mask: Any) -> PhotoPool:
        return self.take(np.flatnonzero(mask))

    def take(self, rows: Ints) -> PhotoPool:
        return PhotoPool([self.photos[row] for row in rows], self.embeddings[rows])

    def sample_library(self, random: np.random.Generator, shots: Mapping[str, int]) -> Episode:
        """Teach up to `shots[condition]` photos, and at most half, of each condition. No query shares their groups."""
        support: list[int] = []
        for condition, shot in shots.items():
            rows = random.permutation(np.flatnonzero(self.labels == condition))
            support.extend(rows[: max(1, min(shot, len(rows) // 2))])
        return Episode(np.array(support, np.int64), np.flatnonzero(~np.isin(self.groups, self.groups[support])))
