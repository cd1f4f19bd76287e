"""The papers' episode and embedding metrics, and the calibration of probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scan_core.arrays import Bools, Floats, Ints, compute_group_means, l2_normalize
from scan_core.evaluation.intervals import Estimate

METRICS = ("accuracy", "sensitivity", "specificity", "f1", "one_vs_rest_accuracy")
_BIN_COUNT = 10


def compute_episode_metrics(targets: Ints, predictions: Ints, way: int) -> dict[str, float]:
    """Means over the classes. `accuracy` is top-1; what SCAN's 5-way tables call accuracy is `one_vs_rest_accuracy`."""
    confusion = np.bincount(way * targets + predictions, minlength=way * way).reshape(way, way)
    true_positives, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    true_negatives = len(targets) - actual - predicted + true_positives
    recall, precision = (true_positives / actual).mean(), (true_positives / predicted.clip(min=1)).mean()
    return {
        "accuracy": true_positives.sum() / len(targets),
        "sensitivity": recall,
        "specificity": (true_negatives / (len(targets) - actual)).mean(),
        "f1": 2 * precision * recall / max(precision + recall, 1e-12),
        "one_vs_rest_accuracy": (true_positives + true_negatives).mean() / len(targets),
    }


def summarize_episodes(predictions: Ints, way: int) -> dict[str, Estimate]:
    """Each of `METRICS` over episodes. predictions: [episodes, queries], with the queries ordered by class."""
    targets = np.arange(way).repeat(predictions.shape[1] // way)
    metrics = [compute_episode_metrics(targets, row, way) for row in predictions]
    return {name: Estimate.from_samples([values[name] for values in metrics]) for name in METRICS}


@dataclass(frozen=True)
class Separation:
    """SCAN's equations 8 to 10."""

    d_inter: float
    d_intra: float
    phi: float | None

    @classmethod
    def from_features(cls, features: Floats, labels: Ints) -> Self:
        features = l2_normalize(features)
        centroids = compute_group_means(features, labels)
        # The mean squared distance over all pairs of centroids is twice their variance.
        d_inter = float(2 * centroids.var(axis=0, ddof=1).sum())
        d_intra = float(
            compute_group_means(np.square(features - centroids[labels]).sum(axis=1, keepdims=True), labels).mean()
        )
        return cls(d_inter, d_intra, d_inter / d_intra if d_intra > 1e-9 else None)


@dataclass(frozen=True)
class Reliability:
    """For each non-empty bin of the top probability: its mean, its accuracy, and its fraction of all predictions."""

    confidence: list[float]
    accuracy: list[float]
    fraction: list[float]

    @classmethod
    def from_predictions(cls, confidence: Floats, correct: Bools) -> Self:
        bins = np.minimum((confidence * _BIN_COUNT).astype(int), _BIN_COUNT - 1)
        masks = [bins == index for index in np.unique(bins)]
        means, accuracies = ([float(values[mask].mean()) for mask in masks] for values in (confidence, correct))
        return cls(means, accuracies, [float(mask.mean()) for mask in masks])

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.abs(np.subtract(self.confidence, self.accuracy)) @ self.fraction)
