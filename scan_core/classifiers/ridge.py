"""Ridge regression on one-hot labels. It contrasts the taught conditions, so only a ranking of those alone uses it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.linalg.blas import ssyrk
lazy from scipy.linalg.lapack import spotrf, spotrs

from scan_core.arrays import Floats, Ints, group_indices

PENALTY = 0.4
_BATCH_SIZE = 2048
# Holding out fewer rows than this fraction of the width is faster as a low-rank update than as a new factorisation.
_MAX_UPDATE_RANK_FRACTION = 0.2


@dataclass(frozen=True)
class Ridge:
    weights: Floats  # [classes, width]
    mean_outputs: Floats
    """[classes]: the output for the mean support vector. What all of a clinic's photos share, such as its camera,
    otherwise favours the classes with more photos."""

    @classmethod
    def from_weights(cls, weights: Floats, class_sums: Floats, class_counts: Ints) -> Self:
        is_present = class_counts > 0
        mean_vector = (class_sums[is_present] / class_counts[is_present, None]).mean(axis=0)
        outputs = weights @ mean_vector.astype(weights.dtype)
        return cls(weights, outputs - outputs[is_present].mean())


class RidgeSystem:
    """The normal equations of `vectors[rows]`. Their Gram matrix is computed once, for all held-out subsets.

    `subsystem` has some of the same rows, whose outer products are then not computed a second time.
    """

    def __init__(
        self, vectors: Floats, labels: Ints, rows: Ints, class_count: int, subsystem: RidgeSystem | None = None
    ) -> None:
        self._vectors, self._labels, self._rows, self._class_count = vectors, labels, rows, class_count
        self._subsystem = subsystem
        self._own_rows: Ints = np.setdiff1d(rows, subsystem._rows, assume_unique=True) if subsystem else rows
        self._last_gram: tuple[Ints, Floats] | None = None
        self._class_sums, self._class_counts = self._sum_classes(rows)

    def fit(self) -> Ridge:
        """Solves the dual system while there are fewer rows than columns, so the cost is linear in many rows."""
        if len(self._rows) < self._vectors.shape[1]:
            vectors = self._vectors[self._rows]
            kernel = vectors @ vectors.T + PENALTY * np.eye(len(vectors), dtype=np.float32)
            weights: Floats = np.linalg.solve(kernel, self._encode_targets(self._rows)).T @ vectors
        else:
            weights = self._weights
        return Ridge.from_weights(weights, self._class_sums, self._class_counts)

    def fit_without(self, held_out_rows: Ints, classes: Ints) -> Ridge:
        """Return the regression of `classes` on the rows that are not in `held_out_rows`."""
        rows = np.intersect1d(held_out_rows, self._rows, assume_unique=True)
        sums, counts = self._sum_classes(rows)
        sums, counts = self._class_sums - sums, self._class_counts - counts
        if len(rows) < _MAX_UPDATE_RANK_FRACTION * self._vectors.shape[1]:
            # The Woodbury identity.
            vectors = self._vectors[rows]
            solved = _solve(self._factor, vectors)
            residuals = vectors @ self._weights.T - self._encode_targets(rows)
            correction = np.linalg.solve(np.eye(len(rows), dtype=np.float32) - vectors @ solved.T, residuals)
            weights: Floats = self._weights + correction.T @ solved
        else:
            weights = _solve(_factorize(self._compute_gram_without(held_out_rows)), sums)
        return Ridge.from_weights(weights[classes], sums[classes], counts[classes])

    def _compute_gram_without(self, held_out_rows: Ints) -> Floats:
        """Return the lower triangle of the penalised Gram matrix, in Fortran order. The last result is kept."""
        if self._last_gram is None or not np.array_equal(self._last_gram[0], held_out_rows):
            if self._subsystem:
                gram: Floats = self._own_gram + self._subsystem._compute_gram_without(held_out_rows)
            else:
                gram = self._own_gram.copy("F")
                gram[np.diag_indices_from(gram)] += PENALTY
            rows = np.intersect1d(held_out_rows, self._own_rows, assume_unique=True)
            self._last_gram = held_out_rows, self._add_outer_products(gram, rows, -1)
        return self._last_gram[1]

    @cached_property
    def _own_gram(self) -> Floats:
        width = self._vectors.shape[1]
        return self._add_outer_products(np.zeros((width, width), np.float32, "F"), self._own_rows, 1)

    @cached_property
    def _factor(self) -> Floats:
        return _factorize(self._compute_gram_without(self._rows[:0]))

    @cached_property
    def _weights(self) -> Floats:
        return _solve(self._factor, self._class_sums)

    def _add_outer_products(self, gram: Floats, rows: Ints, factor: float) -> Floats:
        for start in range(0, len(rows), _BATCH_SIZE):
            batch = self._vectors[rows[start : start + _BATCH_SIZE]]
            gram = ssyrk(factor, batch.T, 1, gram, lower=True, overwrite_c=True)
        return gram

    def _sum_classes(self, rows: Ints) -> tuple[Floats, Ints]:
        groups = group_indices(self._labels[rows], self._class_count)
        sums = np.array([self._vectors[rows[group]].sum(axis=0, dtype=float) for group in groups])
        return sums, np.array([len(group) for group in groups])

    def _encode_targets(self, rows: Ints) -> Floats:
        return np.asarray(self._labels[rows, None] == np.arange(self._class_count), np.float32)


def _factorize(gram: Floats) -> Floats:
    factor, status = spotrf(gram, lower=True, clean=False)
    if status:
        raise np.linalg.LinAlgError(f"The Gram matrix is not positive definite (spotrf returned {status}).")
    return np.asarray(factor)


def _solve(factor: Floats, rows: Floats) -> Floats:
    """Multiply each of `rows` with the inverse of the matrix whose Cholesky factor is `factor`."""
    return np.asarray(spotrs(factor, rows.T, lower=True)[0].T)
