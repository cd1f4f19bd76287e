"""Accuracy and confusions of the built-in conditions, from the predictions stored in an atlas."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from scan_core.atlas.atlas import Atlas
from scan_core.evaluation.intervals import compute_wilson_interval
from scan_core.taxonomy import find_condition, standardize_name

MAX_CONFUSION_COUNT = 4


@dataclass(frozen=True)
class ReferenceAccuracy:
    """The results of one condition's held-out photos of one modality."""

    modality: int
    photo_count: int
    top1_count: int
    top3_count: int
    confusions: list[tuple[int, int]]
    """The most frequent wrong top-1 labels, each with its photo count."""

    @property
    def top1_interval(self) -> tuple[float, float]:
        return compute_wilson_interval(self.top1_count, self.photo_count)


def compute_reference_accuracy(atlas: Atlas, label: int) -> list[ReferenceAccuracy]:
    """Return an entry for each modality in which condition `label` has predictions.

    For a composite label such as "Benign keratosis", a prediction of any of its members is correct.
    """
    correct_labels = [label]
    if (condition := find_condition(atlas.conditions[label])) and condition.members:
        names = map(standardize_name, atlas.conditions)
        correct_labels += [index for index, name in enumerate(names) if name in condition.members]
    is_tested, results = (atlas.labels == label) & (atlas.predictions[:, 0] >= 0), []
    for modality in np.unique(atlas.modalities[is_tested]).tolist():
        predictions = atlas.predictions[is_tested & (atlas.modalities == modality)]
        is_correct = np.isin(predictions, correct_labels)
        results.append(
            ReferenceAccuracy(
                modality=modality,
                photo_count=len(predictions),
                top1_count=int(is_correct[:, 0].sum()),
                top3_count=int(is_correct.any(axis=1).sum()),
                confusions=Counter(predictions[~is_correct[:, 0], 0].tolist()).most_common(MAX_CONFUSION_COUNT),
            )
        )
    return results
