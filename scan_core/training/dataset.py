"""Splitting the sources' photos into training, held-out and tuning sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Self

import numpy as np

from scan_core.arrays import Bools
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.sources import Source, merge_synonyms
from scan_core.errors import ScanError
from scan_core.evaluation.episodes import get_group_indices
from scan_core.evaluation.grouping import merge_duplicate_groups
from scan_core.models.encoders.feature_cache import drop_exact_duplicates
from scan_core.progress import Progress, ignore_progress
from scan_core.taxonomy import standardize_name
from scan_core.text import format_count


@dataclass(frozen=True)
class TrainingPhotos:
    base: Source
    tuning: list[Source]
    """Each source's `val` photos. No `novel` photo is ever read."""

    @classmethod
    def from_sources(
        cls, sources: Sequence[Source], paper_protocol: bool = False, progress: Progress = ignore_progress
    ) -> Self:
        """Synonyms are merged, and copies of a photo share a patient code.

        With `paper_protocol`, sources that have splits keep their publisher's classes.
        """
        base = [photo for source in sources for photo in source.photos if photo.split == "base" or not source.splits]
        if not base:
            raise ScanError("The photos have a split column, but none of them is marked “base” or “train”.")
        tuning = [[photo for photo in source.photos if photo.split == "val"] for source in sources]
        photos = merge_duplicate_groups([*base, *chain.from_iterable(tuning)], progress)
        if not (paper_protocol and all(source.splits for source in sources)):
            photos = merge_synonyms(replace(photo, label=standardize_name(photo.label)) for photo in photos)
        remaining = iter(photos)
        base, *tuning = (list(islice(remaining, len(part))) for part in (base, *tuning))
        base_patients = {photo.metadata.patient for photo in base} - {""}
        tuning = [[photo for photo in part if photo.metadata.patient not in base_patients] for part in tuning]
        distinct, problems = drop_exact_duplicates(base)
        problems = [problem for source in sources for problem in source.problems] + problems
        return cls(Source(distinct, problems), [Source(part) for part in tuning if part])


def check_trainable(base: Source) -> None:
    condition_count = len({photo.label for photo in base.photos})
    if condition_count < 2:
        counts = f"{format_count(len(base.photos), 'readable photo')} of {format_count(condition_count, 'condition')}"
        message = f"Training needs photos of at least 2 conditions; found {counts}."
        raise ScanError(" ".join([message, *base.problems[:3]]))


def select_held_out(photos: Sequence[LabelledPhoto], fraction: float) -> Bools:
    """Mask about `fraction` of each condition's patients, with their photos under any label. No seed changes it."""
    groups, random = get_group_indices(photos), np.random.default_rng(0)
    strata = np.unique([f"{photo.label}/{photo.metadata.kind}" for photo in photos], return_inverse=True)[1]
    held_out = np.zeros(len(photos), bool)
    for stratum in range(strata.max() + 1):
        patients = random.permutation(np.unique(groups[strata == stratum]))
        is_selected = np.isin(patients, groups[held_out])
        missing_count = max(0, int(fraction * len(patients) + 0.5) - int(is_selected.sum()))
        held_out |= np.isin(groups, patients[~is_selected][:missing_count])
    for stratum in np.setdiff1d(strata, strata[~held_out]).tolist():
        held_out &= ~np.isin(groups, groups[strata == stratum])  # Every stratum keeps training photos.
    return held_out
