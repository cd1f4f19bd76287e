"""Seeded N-way K-shot episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scan_core.arrays import Ints
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.errors import ScanError
from scan_core.text import format_count

_MAX_ATTEMPTS = 50
_MAX_CLASSES_IN_ERROR = 8


@dataclass(frozen=True)
class Episode:
    """Indices into the sampler's photos, ordered by class."""

    support: Ints
    queries: Ints


def get_group_indices(photos: Sequence[LabelledPhoto]) -> Ints:
    """An index for each patient or lesion, across all labels. A photo with none recorded is a group of its own."""
    indices: dict[object, int] = {}
    keys = (photo.metadata.patient or index for index, photo in enumerate(photos))
    return np.array([indices.setdefault(key, len(indices)) for key in keys], int)


class EpisodeSampler:
    """With `groups_apart`, no group is in both the support and the query set, even under another label.

    Without it photos are sampled independently, as in the papers. `pad_classes` then fills a class that is too small
    for an episode by repeating some of its photos once, as the SCAN authors' Derm7pt list does.
    """

    def __init__(self, photos: Sequence[LabelledPhoto], groups_apart: bool = True, pad_classes: bool = False) -> None:
        self.labels = np.array([photo.label for photo in photos])
        self.groups = get_group_indices(photos) if groups_apart else np.arange(len(photos))
        self.members = {str(label): np.flatnonzero(self.labels == label) for label in np.unique(self.labels)}
        self.pad_classes = pad_classes and not groups_apart

    def get_eligible_labels(self, shot: int, queries: int) -> list[str]:
        """The classes that can supply `shot` support photos and `queries` query photos."""
        padded_labels = self.get_padded_labels(shot, queries)
        return [
            label
            for label, indices in self.members.items()
            if label in padded_labels or _can_partition(self.groups[indices], shot, queries)
        ]

    def get_padded_labels(self, shot: int, queries: int) -> list[str]:
        """The classes in which a photo can appear twice in one episode."""
        sizes = {label: len(indices) for label, indices in self.members.items() if self.pad_classes}
        return [label for label, size in sizes.items() if size < shot + queries <= 2 * size]

    def get_excluded_labels(self, shot: int, queries: int) -> list[str]:
        return sorted(self.members.keys() - self.get_eligible_labels(shot, queries))

    def sample_episodes(self, way: int, shot: int, queries: int, count: int, seed: int = 0) -> list[Episode]:
        if way < 2 or min(shot, queries, count) < 1:
            raise ScanError(
                "An episode needs a way of at least 2, and at least 1 shot, query and episode; "
                f"got {way}, {shot}, {queries} and {count}."
            )
        labels = self.get_eligible_labels(shot, queries)
        if len(labels) < way:
            raise ScanError(
                f"{way}-way {shot}-shot episodes need {way} conditions, each with {shot} support photos and "
                f"{queries} query photos of other patients. {len(labels)} of {len(self.members)} have that. "
                + "; ".join(map(self._describe_class, self.get_excluded_labels(shot, queries)[:_MAX_CLASSES_IN_ERROR]))
            )
        random = np.random.default_rng([seed, way, shot])
        return [self.sample_episode(random, labels, [shot] * way, queries) for _ in range(count)]

    def sample_episode(
        self, random: np.random.Generator, labels: Sequence[str], shots: Sequence[int], queries: int
    ) -> Episode:
        """One episode of `len(shots)` classes out of `labels`, with `shots[i]` support photos of its i-th class."""
        for _ in range(_MAX_ATTEMPTS):
            is_support_group: dict[int, bool] = {}
            parts = []
            for label, shot in zip(random.choice(labels, len(shots), replace=False), shots, strict=True):
                for _ in range(_MAX_ATTEMPTS):
                    assignment = dict(is_support_group)
                    part = self._sample_class(random, label, shot, queries, assignment)
                    if tuple(map(len, part)) == (shot, queries):
                        parts.append(part)
                        is_support_group = assignment
                        break
            if len(parts) == len(shots):
                return Episode(*(np.concatenate(indices) for indices in zip(*parts, strict=True)))
        raise ScanError("These conditions share too many patients to keep each patient on one side of an episode.")

    def _describe_class(self, label: str) -> str:
        indices = self.members[label]
        group_count = len(set(self.groups[indices]))
        return f"{label} has {format_count(len(indices), 'photo')} in {format_count(group_count, 'group')}"

    def _sample_class(
        self, random: np.random.Generator, label: str, shot: int, queries: int, is_support_group: dict[int, bool]
    ) -> tuple[list[int], list[int]]:
        """One class's support and query indices, which may be too few. Adds its groups to `is_support_group`."""
        indices = random.permutation(self.members[label])
        if self.pad_classes and len(indices) < shot + queries:
            padded = random.permutation(np.resize(indices, shot + queries)).tolist()
            return padded[:shot], padded[shot:]
        # Round-robin over the groups in random order, so that a patient with many photos is not oversampled.
        groups = self.groups[indices].tolist()
        priorities = {group: random.random() for group in groups}
        order = []
        for index, group in zip(indices.tolist(), groups, strict=True):
            priorities[group] += 1
            order.append((priorities[group], index, group))
        support_indices: list[int] = []
        query_indices: list[int] = []
        for _, index, group in sorted(order):
            needs_support = len(support_indices) / shot <= len(query_indices) / queries
            is_support = is_support_group.setdefault(group, needs_support)
            target, capacity = (support_indices, shot) if is_support else (query_indices, queries)
            if len(target) < capacity:
                target.append(index)
            if (len(support_indices), len(query_indices)) == (shot, queries):
                break
        return support_indices, query_indices


def _can_partition(groups: Ints, shot: int, queries: int) -> bool:
    subset_sums = 1  # Bit n is set when some groups together hold exactly n photos.
    for size in np.unique(groups, return_counts=True)[1].tolist():
        subset_sums |= subset_sums << size
    return any(subset_sums >> total & 1 for total in range(shot, len(groups) - queries + 1))
