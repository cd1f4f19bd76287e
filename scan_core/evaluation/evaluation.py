"""The predictions for one setting's episodes, and the metrics derived from them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scan_core.arrays import Bools, Floats, Ints
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.evaluation.episodes import Episode
from scan_core.evaluation.intervals import Estimate
from scan_core.evaluation.metrics import Reliability, Separation, summarize_episodes
from scan_core.evaluation.settings import EvaluationSettings
from scan_core.models.model import Model


@dataclass(frozen=True)
class Evaluation:
    model: Model
    split: str | None
    settings: EvaluationSettings
    photos: Sequence[LabelledPhoto]
    episodes: Sequence[Episode]
    predictions: Ints  # [episodes, queries]: indices into each episode's order of classes
    confidence: Floats | None  # [episodes, queries]
    separation: Separation
    excluded_labels: list[str]
    padded_labels: list[str]

    @property
    def title(self) -> str:
        return f"{self.settings.way}-way {self.settings.shot}-shot"

    @property
    def targets(self) -> Ints:
        return np.arange(self.settings.way).repeat(self.settings.queries)

    @property
    def correct(self) -> Bools:
        return np.asarray(self.predictions == self.targets)

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        return summarize_episodes(self.predictions, self.settings.way)

    @property
    def reliability(self) -> Reliability | None:
        if self.confidence is None:
            return None
        return Reliability.from_predictions(self.confidence.ravel(), self.correct.ravel())

    @cached_property
    def photo_accuracy(self) -> Floats:
        """Each photo's accuracy as a query; NaN for a photo that was never a query."""
        query_indices = np.ravel([episode.queries for episode in self.episodes])
        counts = np.bincount(query_indices, minlength=len(self.photos))
        return np.bincount(query_indices, self.correct.ravel(), len(self.photos)) / np.where(counts, counts, np.nan)

    @property
    def by_skin_type(self) -> dict[int, tuple[Estimate, int]]:
        """Accuracy with an interval over photos, since episodes reuse them, and the number of photos."""
        types = np.array([photo.skin_type or 0 for photo in self.photos]) * np.isfinite(self.photo_accuracy)
        return {
            int(value): (Estimate.from_samples(self.photo_accuracy[types == value]), int((types == value).sum()))
            for value in np.unique(types[types > 0])
        }

    def compute_paired_gain(self, other: Evaluation) -> Estimate:
        """The paired difference in accuracy from another evaluation on the same episodes."""
        return Estimate.from_samples(self.correct.mean(axis=1) - other.correct.mean(axis=1))

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if not self.settings.groups_apart:
            warnings.append("Photos were sampled independently, so one patient can be on both sides of an episode.")
        elif ungrouped_count := sum(not photo.metadata.patient for photo in self.photos):
            warnings.append(
                f"{ungrouped_count} photos have no patient recorded; each was taken to show a different one."
            )
        if self.excluded_labels:
            warnings.append(
                f"{self.title} episodes leave out these conditions, which cannot supply {self.settings.shot} support "
                f"and {self.settings.queries} query photos: {', '.join(self.excluded_labels)}."
            )
        if self.padded_labels:
            warnings.append(
                f"{self.title} episodes repeat photos of these small conditions, as the paper's do, so a query can be "
                f"a support photo: {', '.join(self.padded_labels)}."
            )
        return warnings

    def to_json(self, other: Evaluation | None = None) -> dict[str, Any]:
        record: dict[str, Any] = {"model": self.model.version, "split": self.split, **asdict(self.settings)}
        record |= {"photos": len(self.photos), "classes": len({photo.label for photo in self.photos})}
        record |= {"excluded_classes": self.excluded_labels, "padded_classes": self.padded_labels}
        for name, estimate in self.metrics.items():
            record |= {name: estimate.mean, f"{name}_ci95": estimate.margin}
        record["calibration_error"] = self.reliability and self.reliability.error
        record["by_skin_type"] = {
            str(skin_type): {"accuracy": estimate.mean, "accuracy_ci95": estimate.margin, "photos": count}
            for skin_type, (estimate, count) in self.by_skin_type.items()
        }
        if other:
            gain = self.compute_paired_gain(other)
            record["against"] = {
                "model": other.model.version,
                "accuracy": other.metrics["accuracy"].mean,
                "difference": gain.mean,
                "difference_ci95": gain.margin,
            }
        return (
            record | self.model.atlas.compute_cluster_errors() | asdict(self.separation) | {"cautions": self.warnings}
        )
