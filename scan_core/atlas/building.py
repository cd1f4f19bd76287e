"""Building an atlas from the features of the reference photos."""

from collections.abc import Sequence

import numpy as np

from scan_core.arrays import Bools, Floats, Ints, compute_group_means
from scan_core.atlas.atlas import PREDICTION_COUNT, PROJECTIONS, Atlas, get_modalities
from scan_core.atlas.layout import compute_layout, compute_trustworthiness
from scan_core.atlas.photo_ids import DIGEST_LENGTH, compute_photo_id
from scan_core.atlas.sub_clusters import center_sources, compute_sub_clusters, refine_clusters
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.progress import Progress, ignore_progress

# Layout inputs are moved toward the mean of their sub-cluster and of their condition, so that each is contiguous
# enough to carry a label. Trustworthiness is measured against the unmodified features.
_CLUSTER_MEAN_WEIGHT = 0.5
_CONDITION_MEAN_WEIGHT = 0.5


def build_atlas(
    photos: Sequence[LabelledPhoto],
    features: Floats,
    held_out: Bools,
    clusters: Ints,
    progress: Progress = ignore_progress,
    sources: Ints | None = None,
) -> Atlas:
    """Return an atlas with one point for each of `photos`, and no predictions.

    Args:
        features: [photos, width], from `append_modality` on unit rows.
        held_out: [photos]. It is cleared for a condition and modality that has only held-out photos, because those
            then define a sub-cluster.
        clusters: the training cluster of each photo that is not held out, or -1 if the head was not trained on it.
        sources: [photos], the index of each photo's data set. By default there is one source.
    """
    conditions, labels = np.unique([photo.label for photo in photos], return_inverse=True)
    sources = np.zeros(len(photos), np.int64) if sources is None else sources
    groups = 2 * labels + get_modalities(features)
    initial_clusters = np.full(len(photos), -1)
    initial_clusters[~held_out] = clusters
    held_out = held_out & np.isin(groups, groups[~held_out])
    is_trained_condition = np.isin(labels, labels[initial_clusters >= 0])
    unsupervised_clusters = refine_clusters(features, initial_clusters, held_out & is_trained_condition)

    centered = center_sources(features, groups, sources)
    sub_clusters = compute_sub_clusters(centered, groups, sources, unsupervised_clusters, held_out)
    layout_features = (
        centered
        + _CLUSTER_MEAN_WEIGHT * compute_group_means(centered, sub_clusters)[sub_clusters]
        + _CONDITION_MEAN_WEIGHT * compute_group_means(centered, groups)[groups]
    )
    positions, trustworthiness = _compute_layouts(features, layout_features, sub_clusters, progress)
    cluster_labels = labels[np.unique(sub_clusters, return_index=True)[1]]
    return Atlas(
        conditions=conditions.tolist(),
        ids=[compute_photo_id(photo.file.name) for photo in photos],
        digests=[photo.original_sha256[:DIGEST_LENGTH] for photo in photos],
        labels=labels,
        held_out=held_out,
        clusters=sub_clusters,
        features=features,
        positions=positions,
        trustworthiness=trustworthiness,
        cluster_labels=cluster_labels,
        descriptions=[""] * len(cluster_labels),
        sources=sources,
        unsupervised_clusters=unsupervised_clusters,
        predictions=np.full((len(photos), PREDICTION_COUNT), -1),
    )


def _compute_layouts(
    features: Floats, layout_features: Floats, clusters: Ints, progress: Progress
) -> tuple[Floats, list[float]]:
    """Lay out each modality separately. Return positions [projections, points, 2] and trustworthiness [projections]."""
    modalities = get_modalities(features)
    masks = [modalities == modality for modality in np.unique(modalities)]
    positions, scores = np.zeros((len(PROJECTIONS), len(features), 2), np.float32), [0.0] * len(PROJECTIONS)
    step_count = len(PROJECTIONS) * len(masks)
    for step, (index, mask_index) in enumerate(np.ndindex(len(PROJECTIONS), len(masks))):
        progress("Drawing the map", step, step_count)
        mask = masks[mask_index]
        positions[index, mask] = compute_layout(layout_features[mask], clusters[mask], PROJECTIONS[index])
        scores[index] += float(mask.mean()) * compute_trustworthiness(features[mask], positions[index, mask])
    progress("Drawing the map", step_count, step_count)
    return positions, scores
