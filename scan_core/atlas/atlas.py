"""The atlas: one point for each reference photo, and the sub-clusters of each condition."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scan_core.arrays import Bools, Floats, Ints, compute_group_means, find_nearest_rows, l2_normalize
from scan_core.atlas.clustering import compute_contingency, compute_source_ami

PROJECTIONS = ("tsne", "umap")
PREDICTION_COUNT = 3


@dataclass(frozen=True, eq=False)
class Atlas:
    conditions: list[str]
    ids: list[str]
    """[points], from `compute_photo_id`: an ISIC id, or a hash of the file name."""
    digests: list[str]
    """[points]: a prefix of each file's SHA-256."""
    labels: Ints
    """[points]: indices into `conditions`."""
    held_out: Bools
    """[points]: excluded from training and from fitting the sub-clusters."""
    clusters: Ints
    """[points]: sub-cluster indices. In a format 1 model, a point can be in a sub-cluster of another condition."""
    features: Floats
    """[points, width], from `append_modality`."""
    positions: Floats
    """[projections, points, 2]. Positions are comparable only between points of the same modality."""
    trustworthiness: list[float]
    """[projections]: the mean over modalities, weighted by point count."""
    cluster_labels: Ints
    """[clusters]: the condition of each sub-cluster."""
    descriptions: list[str]
    """[clusters]: a model-labelled description, or ""."""
    sources: Ints
    """[points]: the index of the data set that each photo is from."""
    unsupervised_clusters: Ints
    """[points]: k-means clusters computed without labels, or -1 for a point whose condition was not trained on."""
    predictions: Ints
    """[points, PREDICTION_COUNT]: the top-ranked conditions, best first, from a classifier that was not fitted on the
    photo's patient. -1 where no such prediction was made."""

    @cached_property
    def identity(self) -> str:
        """A hash of the photos and their sub-clusters: the key under which a library stores sub-cluster names."""
        return hashlib.sha256("".join(self.digests).encode() + self.clusters.astype("<i8").tobytes()).hexdigest()[:16]

    @cached_property
    def counts(self) -> Ints:
        """Point counts: [clusters, conditions]."""
        return compute_contingency(self.clusters, self.labels)

    @cached_property
    def modalities(self) -> Ints:
        """[points]: 0 for clinical, 1 for dermoscopic."""
        return get_modalities(self.features)

    @cached_property
    def cluster_members(self) -> list[Ints]:
        """For each sub-cluster, the points of its own condition, in descending order of similarity to their mean."""
        is_member = self.labels == self.cluster_labels[self.clusters]
        members = (
            np.flatnonzero(is_member & (self.clusters == cluster)) for cluster in range(len(self.cluster_labels))
        )
        return [points[sort_by_typicality(self.features[points])] for points in members]

    @cached_property
    def cluster_modalities(self) -> Ints:
        """[clusters]: 0 for clinical, 1 for dermoscopic."""
        return self.modalities[[points[0] for points in self.cluster_members]]

    @cached_property
    def cluster_similarities(self) -> Floats:
        """Cosine similarities of the sub-clusters' mean features: [clusters, clusters]."""
        means = l2_normalize(compute_group_means(self.features[:, :-1], self.clusters))
        return means @ means.T

    @cached_property
    def source_ami(self) -> float:
        """Adjusted mutual information of sub-cluster and source, within a condition and modality."""
        return compute_source_ami(self.clusters, self.sources, 2 * self.labels + self.modalities)

    def compute_cluster_errors(self) -> dict[str, float | None]:
        """Return the fractions of training and held-out points outside their unsupervised cluster's majority class."""
        is_clustered = self.unsupervised_clusters >= 0
        training, held_out = is_clustered & ~self.held_out, is_clustered & self.held_out
        if not training.any():
            return {"cluster_error": None, "held_out_cluster_error": None}
        majority = compute_contingency(self.unsupervised_clusters[training], self.labels[training]).argmax(axis=1)
        is_wrong = majority[self.unsupervised_clusters] != self.labels
        return {
            "cluster_error": float(is_wrong[training].mean()),
            "held_out_cluster_error": float(is_wrong[held_out].mean()) if held_out.any() else None,
        }

    def get_sub_clusters(self, label: int) -> list[int]:
        return [int(cluster) for cluster in np.flatnonzero(self.cluster_labels == label)]

    def get_cluster_title(self, cluster: int) -> str:
        """Return a title such as "Psoriasis, subtype 2"."""
        label = int(self.cluster_labels[cluster])
        return f"{self.conditions[label]}, subtype {self.get_sub_clusters(label).index(cluster) + 1}"

    def find_similar_conditions(self, cluster: int, count: int) -> list[int]:
        """Return the labels of the `count` other conditions with the most similar sub-cluster of the same modality."""
        order = np.argsort(-self.cluster_similarities[cluster])
        order = order[self.cluster_modalities[order] == self.cluster_modalities[cluster]]
        labels = dict.fromkeys(self.cluster_labels[order].tolist())
        return [label for label in labels if label != self.cluster_labels[cluster]][:count]

    def find_nearest_points(self, features: Floats, count: int) -> Ints:
        """Return the training points nearest to each row of `features`, nearest first: [rows, count].

        Held-out points are excluded, so that a held-out photo does not find itself.
        """
        points = np.flatnonzero(~self.held_out)
        return points[find_nearest_rows(features, self.features[points], count)[1]]


def append_modality(map_features: Floats, modalities: Ints) -> Floats:
    """Append a column of -1 (clinical) or 1 (dermoscopic), so that nearest neighbours have the same modality."""
    return np.hstack([map_features, 2 * modalities[:, None] - 1], dtype=np.float32)


def get_modalities(features: Floats) -> Ints:
    """Return the `modalities` argument that `append_modality` was called with."""
    return (features[:, -1] > 0).astype(np.int64)


def sort_by_typicality(features: Floats) -> Ints:
    """Return row indices in descending order of similarity to the mean row."""
    return np.argsort(-(features @ features.mean(axis=0)), kind="stable")
