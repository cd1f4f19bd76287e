"""Grouped cross-validation of a library: each patient's photos are classified without that patient."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from scan_core.arrays import Ints, group_indices
from scan_core.classifiers.taught_only import score_held_out
from scan_core.data.deduplication import find_near_duplicates, find_same_shots, label_components
from scan_core.data.metadata import Basis
from scan_core.evaluation.intervals import compute_wilson_interval
from scan_core.progress import Progress, ignore_progress
from scan_core.services.clinic import Clinic
from scan_core.services.fingerprints import load_fingerprints
from scan_core.services.index import LibraryIndex
from scan_core.storage.records import Photo, count_patients, get_patient_key

# Up to this many groups, each is one fold. Beyond it, they are spread over _FOLD_COUNT stratified folds.
_MAX_LEAVE_ONE_OUT_GROUPS = 100
_FOLD_COUNT = 10
_RECOMMENDED_PATIENT_COUNT = 5
_GOOD_ACCURACY = 0.8
_CONFUSION_COUNT = 3
# A photo is suspect if its label is this improbable, and another condition this probable.
_MAX_SUSPECT_LABEL_PROBABILITY = 0.1
_MIN_SUSPECT_TOP_PROBABILITY = 0.7


@dataclass(frozen=True)
class ConditionCheck:
    condition: str
    photos: int
    patients: int
    tested_patients: int
    accuracy: float | None
    """Top-1 accuracy, averaged over patients. `None` with fewer than two tested patients."""
    interval: tuple[float, float] | None
    confused_with: list[tuple[str, int]]
    near_duplicates: list[tuple[Photo, Photo]]
    suspects: list[tuple[Photo, str]]
    """Photos that may be mislabelled, each with its predicted condition."""
    hint: str

    @property
    def verdict(self) -> str:
        if self.accuracy is None or self.interval is None:
            return "cannot be checked yet"
        return f"{self.accuracy:.0%} recognised (likely {self.interval[0]:.0%} to {self.interval[1]:.0%})"

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "confused_with": dict(self.confused_with),
            "near_duplicates": [[first.file_name, second.file_name] for first, second in self.near_duplicates],
            "suspects": [{"name": photo.file_name, "looks_like": name} for photo, name in self.suspects],
        }


@dataclass(frozen=True)
class _Sample:
    photo: Photo
    group: int
    prediction: str | None
    """None if holding out the photo's group leaves fewer than two conditions."""
    is_suspect: bool


def check_library(clinic: Clinic, progress: Progress = ignore_progress) -> list[ConditionCheck]:
    """Return one result for each condition, sorted by name. Only taught conditions compete."""
    index = clinic.get_index(progress)
    if not index.photos:
        return []
    duplicate_pairs = _find_duplicate_pairs(clinic, index, progress)
    samples, duplicates = defaultdict(list), defaultdict(list)
    groups = _assign_groups(index.photos, duplicate_pairs)
    for name, sample in zip(index.names, _predict_held_out(clinic, index, groups, progress), strict=True):
        samples[name].append(sample)
    for first, second in duplicate_pairs:
        for name in {index.names[first], index.names[second]}:
            duplicates[name].append((index.photos[first], index.photos[second]))
    return [_summarize_condition(name, samples[name], duplicates[name], len(samples)) for name in sorted(samples)]


def _find_duplicate_pairs(clinic: Clinic, index: LibraryIndex, progress: Progress) -> list[tuple[int, int]]:
    """Return the index pairs of copies, and of nearly identical shots."""
    fingerprints = load_fingerprints(clinic.library, index.photos, progress)
    indices = [position for position, photo in enumerate(index.photos) if photo.id in fingerprints]
    copies = {(indices[first], indices[second]) for first, second in find_near_duplicates([*fingerprints.values()])}
    return sorted(copies.union(find_same_shots(index.embeddings.vectors)))


def _assign_groups(photos: list[Photo], duplicate_pairs: list[tuple[int, int]]) -> Ints:
    """Group one patient's photos, near-duplicates, and each condition's photos without a patient code."""
    first_indices: dict[str | int, int] = {}
    links = [
        (first_indices.setdefault(get_patient_key(photo.metadata.patient) or photo.condition_id, position), position)
        for position, photo in enumerate(photos)
    ]
    return label_components(len(photos), duplicate_pairs + links)


def _assign_folds(groups: Ints, labels: list[str]) -> Ints:
    if groups.max() < _MAX_LEAVE_ONE_OUT_GROUPS:
        return groups
    groups_by_label = list(dict.fromkeys(groups[np.argsort(labels, kind="stable")].tolist()))
    return np.asarray((np.argsort(groups_by_label) % _FOLD_COUNT)[groups])


def _predict_held_out(clinic: Clinic, index: LibraryIndex, groups: Ints, progress: Progress) -> list[_Sample]:
    samples = [_Sample(photo, group, None, False) for photo, group in zip(index.photos, groups.tolist(), strict=True)]
    conditions, labels = np.unique(index.names, return_inverse=True)
    names, folds = conditions.tolist(), _assign_folds(groups, index.names)
    fold_rows, done = group_indices(folds, int(folds.max()) + 1), 0
    batches = score_held_out(clinic.model, index.embeddings, labels, names, index.descriptions, fold_rows)
    for rows, classes, probabilities in batches:
        is_label_improbable = (classes == labels[rows, None]) & (probabilities < _MAX_SUSPECT_LABEL_PROBABILITY)
        is_suspect = is_label_improbable.any(axis=1) & (probabilities.max(axis=1) > _MIN_SUSPECT_TOP_PROBABILITY)
        for row, label, flag in zip(rows, classes[probabilities.argmax(axis=1)], is_suspect.tolist(), strict=True):
            samples[row] = _Sample(index.photos[row], samples[row].group, names[label], flag)
        done += len(rows)
        progress("Checking", done, len(samples))
    return samples


def _summarize_condition(
    name: str, samples: list[_Sample], duplicates: list[tuple[Photo, Photo]], condition_count: int
) -> ConditionCheck:
    photos, group_count = [sample.photo for sample in samples], len({sample.group for sample in samples})
    # An accepted suggestion is the model's own output, so it would inflate the accuracy.
    tests = [
        (sample, sample.prediction)
        for sample in samples
        if sample.prediction and group_count > 1 and sample.photo.metadata.basis != Basis.SUGGESTION
    ]
    outcomes = defaultdict(list)
    for sample, prediction in tests:
        outcomes[sample.group].append(prediction == name)
    accuracies = [sum(correct) / len(correct) for correct in outcomes.values()]
    confusions = Counter(prediction for _, prediction in tests if prediction != name).most_common(_CONFUSION_COUNT)
    is_measurable = len(accuracies) > 1
    return ConditionCheck(
        condition=name,
        photos=len(photos),
        patients=count_patients(photos),
        tested_patients=len(accuracies),
        accuracy=float(np.mean(accuracies)) if is_measurable else None,
        interval=compute_wilson_interval(sum(accuracies), len(accuracies)) if is_measurable else None,
        confused_with=confusions,
        near_duplicates=duplicates,
        suspects=[(sample.photo, prediction) for sample, prediction in tests if sample.is_suspect and group_count > 2],
        hint=_choose_hint(photos, group_count, accuracies, confusions, condition_count),
    )


def _choose_hint(
    photos: list[Photo],
    group_count: int,
    accuracies: list[float],
    confusions: list[tuple[str, int]],
    condition_count: int,
) -> str:
    if condition_count < 2:
        return "Teach a second condition, so that there is something to tell this one from."
    if group_count < _RECOMMENDED_PATIENT_COUNT and sum(not photo.metadata.patient for photo in photos) > 1:
        return "Record which patient each photo shows. Until then they count as one patient."
    if group_count > 1 and len(accuracies) < 2:
        return "Add photos whose diagnosis you made yourself: accepted suggestions are never used as tests."
    if group_count < _RECOMMENDED_PATIENT_COUNT:
        return "Add photos from other patients."
    if confusions and np.mean(accuracies) < _GOOD_ACCURACY:
        return f"Add photos that show how it differs from {confusions[0][0]}, or draw a box around each lesion."
    return "Recognised well among your own conditions. More patients narrow the range."
