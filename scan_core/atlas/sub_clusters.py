"""From the clusters of training to the sub-clusters of each condition and modality."""

import numpy as np

from scan_core.arrays import Bools, Floats, Ints, compute_group_means, find_nearest_rows
from scan_core.atlas.clustering import (
    MIN_CLUSTER_SIZE,
    cluster_by_silhouette,
    compute_contingency,
    compute_source_ami,
    fit_k_means,
    renumber_by_size,
)

MAX_SOURCE_AMI = 0.1


def refine_clusters(features: Floats, initial_clusters: Ints, is_held_out: Bools) -> Ints:
    """Continue k-means from `initial_clusters`, which training assigned under dropout and augmentation.

    No label is used. Held-out points get the nearest cluster; other points with an initial cluster of -1 keep it.
    """
    clusters = np.full(len(features), -1)
    if (is_trained := initial_clusters >= 0).any():
        centres = compute_group_means(features[is_trained], _renumber(initial_clusters[is_trained]))
        clusters[is_trained] = _renumber(fit_k_means(features[is_trained], len(centres), start=centres))
        clusters[is_held_out] = _assign_nearest(features[is_held_out], features[is_trained], clusters[is_trained])
    return clusters


def center_sources(features: Floats, groups: Ints, sources: Ints) -> Floats:
    """Translate the rows of each source so that, within each group, all sources have the group's mean."""
    cells = _renumber(groups * (sources.max() + 1) + sources)
    return features - compute_group_means(features, cells)[cells] + compute_group_means(features, groups)[groups]


def compute_sub_clusters(
    features: Floats, groups: Ints, sources: Ints, unsupervised_clusters: Ints, is_held_out: Bools
) -> Ints:
    """Partition each of `groups` into sub-clusters, numbered by group and then by descending size.

    A group starts from the unsupervised clusters in which it is the majority. Every group needs a point that is not
    held out; held-out points get the nearest sub-cluster of their group.
    """
    initial_clusters = np.where(is_held_out, -1, unsupervised_clusters)
    majority_groups = compute_contingency(initial_clusters + 1, groups).argmax(axis=1)
    initial_clusters[majority_groups[initial_clusters + 1] != groups] = -1
    sub_clusters, offset = np.empty(len(features), np.int64), 0
    for mask in (groups == group for group in np.unique(groups)):
        clusters = _split_group(features[mask], sources[mask], initial_clusters[mask], is_held_out[mask])
        sub_clusters[mask] = offset + renumber_by_size(clusters)
        offset += int(clusters.max()) + 1
    return sub_clusters


def _split_group(features: Floats, sources: Ints, initial_clusters: Ints, is_held_out: Bools) -> Ints:
    """Run k-means, dropping the smallest cluster until none is too small and the source AMI is below the limit."""
    training_features, has_cluster = features[~is_held_out], initial_clusters >= 0
    if has_cluster.any():
        centres = compute_group_means(features[has_cluster], _renumber(initial_clusters[has_cluster]))
    else:
        centres = compute_group_means(training_features, cluster_by_silhouette(training_features))
    clusters = np.zeros(len(features), np.int64)
    while len(centres) > 1:
        fitted = _renumber(fit_k_means(training_features, len(centres), start=centres))
        clusters[~is_held_out] = fitted
        clusters[is_held_out] = _assign_nearest(features[is_held_out], training_features, fitted)
        sizes = np.bincount(fitted)
        source_ami = compute_source_ami(clusters, sources, np.zeros_like(sources))
        if sizes.min() >= MIN_CLUSTER_SIZE and source_ami < MAX_SOURCE_AMI:
            return clusters
        centres = np.delete(compute_group_means(training_features, fitted), sizes.argmin(), axis=0)
    return np.zeros_like(clusters)


def _assign_nearest(features: Floats, fitted_features: Floats, fitted_clusters: Ints) -> Ints:
    return find_nearest_rows(features, compute_group_means(fitted_features, fitted_clusters), 1)[1][:, 0]


def _renumber(clusters: Ints) -> Ints:
    """Map the distinct values of `clusters` to 0, 1, 2, ..."""
    return np.unique(clusters, return_inverse=True)[1]
