"""Array types, and the operations that several parts of the mathematics share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]

_BATCH_SIZE = 512


def l2_normalize(rows: Floats) -> Floats:
    """Scale along the last axis to length 1. A row of zeros is unchanged."""
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12))


def compute_group_means(rows: Floats, groups: Ints, count: int | None = None) -> Floats:
    """The mean row of each group 0..count-1; zeros for an empty one."""
    means = np.zeros((int(groups.max()) + 1 if count is None else count, rows.shape[1]), rows.dtype)
    for group in np.unique(groups):
        means[group] = rows[groups == group].mean(axis=0)
    return means


def group_indices(groups: Ints, count: int) -> list[Ints]:
    """The ascending indices at which each group 0..count-1 occurs."""
    order: Ints = np.argsort(groups, kind="stable")
    return np.split(order, np.bincount(groups, minlength=count).cumsum())[:-1]


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def compute_logsumexp(logits: Floats) -> Floats:
    """Reduce the last axis to length 1. Each row needs a finite value."""
    maximum = logits.max(axis=-1, keepdims=True)
    return np.asarray(maximum + np.log(np.exp(logits - maximum).sum(axis=-1, keepdims=True)))


def find_nearest_rows(rows: Floats, references: Floats, count: int) -> tuple[Floats, Ints]:
    """Squared distances to the nearest `references` rows, and their indices, nearest first."""
    count, squares = min(count, len(references)), np.square(references).sum(axis=1)
    distances, indices = np.empty((len(rows), count), np.float32), np.empty((len(rows), count), np.int64)
    for batch in (slice(start, start + _BATCH_SIZE) for start in range(0, len(rows), _BATCH_SIZE)):
        batch_distances = squares - 2 * rows[batch] @ references.T + np.square(rows[batch]).sum(axis=1, keepdims=True)
        nearest = np.argpartition(batch_distances, count - 1, axis=1)[:, :count]
        indices[batch] = np.take_along_axis(
            nearest, np.take_along_axis(batch_distances, nearest, axis=1).argsort(axis=1), axis=1
        )
        distances[batch] = np.take_along_axis(batch_distances, indices[batch], axis=1)
    return distances, indices
