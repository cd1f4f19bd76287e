"""Joining near-duplicate photos into one group, so that a photo and its copy are never on both sides of a test."""

from collections.abc import Sequence
from dataclasses import replace

from scan_core.data.deduplication import compute_fingerprint, group_near_duplicates
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.parallel import map_photos
from scan_core.errors import PhotoError
from scan_core.progress import Progress, ignore_progress


def merge_duplicate_groups(
    photos: Sequence[LabelledPhoto], progress: Progress = ignore_progress
) -> list[LabelledPhoto]:
    """Give copies of a photo, and all other photos of their patients, one patient code. Unreadable photos are kept."""
    fingerprints = {}
    for index, result in enumerate(map_photos(lambda photo: compute_fingerprint(photo.file), photos)):
        if not isinstance(result, PhotoError):
            fingerprints[index] = result
        progress("Finding copies", index + 1, len(photos))
    groups = group_near_duplicates(list(fingerprints.values()), [photos[i].metadata.patient for i in fingerprints])
    members: dict[int, list[int]] = {}
    for index, group in zip(fingerprints, groups.tolist(), strict=True):
        members.setdefault(group, []).append(index)
    merged = list(photos)
    for indices in (indices for indices in members.values() if len(indices) > 1):
        code = max(photos[index].metadata.patient for index in indices) or f"copies of {photos[indices[0]].file.path}"
        for index in indices:
            merged[index] = replace(photos[index], metadata=replace(photos[index].metadata, patient=code))
    return merged
