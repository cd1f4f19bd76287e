"""k-means, and measures of how clusters relate to classes and to data sources."""

import warnings

import numpy as np
lazy from sklearn.cluster import KMeans
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.metrics import adjusted_mutual_info_score, silhouette_score

from scan_core.arrays import Floats, Ints

MIN_CLUSTER_SIZE = 4
_MAX_SILHOUETTE_CLUSTERS = 5
_MIN_SILHOUETTE = 0.06
_SILHOUETTE_SAMPLE_SIZE = 2000
_RESTART_COUNT = 3


def fit_k_means(rows: Floats, count: int, seed: int = 0, start: Floats | None = None) -> Ints:
    """Return each row's cluster, from the initial centres `start` if given. With few distinct rows, some are empty."""
    k_means = KMeans(min(count, len(rows)), init="k-means++" if start is None else start, n_init=1, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return np.asarray(k_means.fit_predict(rows), dtype=np.int64)


def cluster_by_silhouette(rows: Floats) -> Ints:
    """Return the k-means clustering with the best silhouette score, or one cluster if none exceeds the minimum."""
    best_clusters: Ints = np.zeros(len(rows), np.int64)
    best_score = _MIN_SILHOUETTE
    sample_size = min(len(rows), _SILHOUETTE_SAMPLE_SIZE)
    for count in range(2, min(_MAX_SILHOUETTE_CLUSTERS, len(rows) // (MIN_CLUSTER_SIZE + 1)) + 1):
        for clusters in (fit_k_means(rows, count, seed) for seed in range(_RESTART_COUNT)):
            if np.bincount(clusters, minlength=count).min() >= MIN_CLUSTER_SIZE:
                score = silhouette_score(rows, clusters, sample_size=sample_size, random_state=0)
                if score > best_score:
                    best_clusters, best_score = clusters, score
    return best_clusters


def renumber_by_size(clusters: Ints) -> Ints:
    """Return `clusters` renumbered so that 0 is the largest."""
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters]


def compute_contingency(clusters: Ints, labels: Ints) -> Ints:
    """Return the sample count of each class in each cluster: [clusters, classes]."""
    counts = np.zeros((clusters.max() + 1, labels.max() + 1), np.int64)
    np.add.at(counts, (clusters, labels), 1)
    return counts


def compute_cluster_error(clusters: Ints, labels: Ints) -> float:
    """Return the fraction of samples whose class is not the majority class of their cluster."""
    return float(1 - compute_contingency(clusters, labels).max(axis=1).sum() / len(labels))


def compute_source_ami(clusters: Ints, sources: Ints, groups: Ints) -> float:
    """Return the adjusted mutual information of `clusters` and `sources` within each of `groups`.

    The result is a mean weighted by sample count. Groups with one source or one cluster always score 0, so they are
    excluded; if no group remains, the result is 0.
    """
    scores, weights = [], []
    for mask in (groups == group for group in np.unique(groups)):
        if np.ptp(sources[mask]) > 0 and np.ptp(clusters[mask]) > 0:
            scores.append(adjusted_mutual_info_score(sources[mask], clusters[mask]))
            weights.append(mask.sum())
    return float(np.average(scores, weights=weights)) if scores else 0.0
