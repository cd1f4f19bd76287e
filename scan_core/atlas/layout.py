"""2-D layouts, and interpolation of new points into them. Layouts are for display only, never for classification."""

import warnings

import numpy as np
lazy from sklearn.decomposition import PCA
lazy from sklearn.manifold import TSNE, trustworthiness
lazy from umap import UMAP

from scan_core.arrays import Floats, Ints, find_nearest_rows

# With fewer points, t-SNE and UMAP fail or show spurious structure, so the first two principal components are used.
MIN_MANIFOLD_POINTS = 40
_MAX_FITTED_POINTS = 10_000
_MAX_SCORED_POINTS = 3_000
_PCA_WIDTH = 64
_NEIGHBOR_COUNT = 10
_DISTANCE_DECAY = 10


def compute_layout(features: Floats, clusters: Ints, projection: str) -> Floats:
    """Return positions [points, 2] in the range -1..1."""
    if len(features) <= _MAX_FITTED_POINTS:
        return normalize_positions(_project_features(features, projection))
    sample = np.random.default_rng(0).permutation(len(features))[:_MAX_FITTED_POINTS]
    sample_positions = compute_layout(features[sample], clusters[sample], projection)
    positions = interpolate_positions(features, features[sample], clusters[sample], sample_positions)
    positions[sample] = sample_positions
    return positions


def normalize_positions(positions: Floats) -> Floats:
    """Centre the bounding box of `positions` on the origin and scale its longer side to -1..1."""
    centered = positions - (positions.max(axis=0) + positions.min(axis=0)) / 2
    return np.asarray(centered / max(np.abs(centered).max(), 1e-9), np.float32)


def _project_features(features: Floats, projection: str) -> Floats:
    if len(features) < MIN_MANIFOLD_POINTS:
        left_vectors, singular_values, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
        return np.pad(left_vectors * singular_values, ((0, 0), (0, 2)))[:, :2]
    with warnings.catch_warnings(action="ignore"):
        reduced = PCA(min(_PCA_WIDTH, *features.shape), random_state=0).fit_transform(features)
        if projection == "tsne":
            reducer = TSNE(perplexity=min(30, len(features) / 5), max_iter=600, angle=0.7, random_state=0)
        else:
            reducer = UMAP(min_dist=0.6, init="pca", random_state=0)
        return np.asarray(reducer.fit_transform(reduced))


def interpolate_positions(
    features: Floats, known_features: Floats, known_clusters: Ints, known_positions: Floats
) -> Floats:
    """Return, for each row of `features`, a weighted mean of the positions of its nearest known points.

    Only neighbours in the nearest point's cluster have weight: a mean over clusters would lie between them.
    """
    distances, nearest = find_nearest_rows(features, known_features, _NEIGHBOR_COUNT)
    is_same_cluster = known_clusters[nearest] == known_clusters[nearest[:, :1]]
    weights = np.exp(-_DISTANCE_DECAY * (distances - distances[:, :1])) * is_same_cluster
    return np.asarray(np.einsum("rn,rnp->rp", weights / weights.sum(axis=1, keepdims=True), known_positions[nearest]))


def compute_trustworthiness(features: Floats, positions: Floats) -> float:
    """Return how well `positions` preserve nearest neighbours, from 0 to 1. Fewer than five points score 1."""
    sample = np.random.default_rng(0).permutation(len(features))[:_MAX_SCORED_POINTS]
    neighbor_count = min(_NEIGHBOR_COUNT, (len(sample) - 1) // 2)
    if neighbor_count < 2:
        return 1.0
    return float(trustworthiness(features[sample], positions[sample], n_neighbors=neighbor_count))
