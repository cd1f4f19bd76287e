"""Summarising each condition from its own photos and its name."""

from collections.abc import Mapping, Sequence

import numpy as np

from scan_core.arrays import Floats, Ints, group_indices, l2_normalize
from scan_core.classifiers.scoring import compute_differentials
from scan_core.models.built_in import Prototypes
from scan_core.models.embedding import COMPARABLE, Embeddings, interpolate_modalities
from scan_core.models.model import Model
from scan_core.taxonomy import find_condition

# Keeps the blend of a name and a description defined when neither matches the photos.
_MIN_BLEND_WEIGHT = 1e-3
# The fractions of a name's score on its own photos, and on the mean reference photo, that are subtracted from it.
_OWN_PHOTO_CENTERING, _REFERENCE_CENTERING = 0.65, 0.175


type PhotoSums = Floats
"""[conditions, 3, columns] in float64: all that a prototype needs of its photos, summed by `certain_modalities`.

The columns are the count, the vector, the pooled output and the differential. Sums of disjoint photos add up, so a
change to one condition, or holding some photos out, needs no pass over the others.
"""


def compute_photo_sums(model: Model, embeddings: Embeddings, rows_by_condition: Sequence[Ints]) -> PhotoSums:
    probe = model.probe
    width = 1 + probe.weights.shape[1] + probe.name_features.shape[1] + len(probe.conditions)
    sums = np.zeros((len(rows_by_condition), len(COMPARABLE), width))
    for label, rows in enumerate(rows_by_condition):
        modalities = embeddings.certain_modalities[rows]
        for modality in np.unique(modalities):
            photos = embeddings[rows[modalities == modality]]
            arrays = photos.vectors, photos.pooled, compute_differentials(probe.compute_scores(photos))
            sums[label, modality] = np.hstack([len(photos), *(array.sum(axis=0, dtype=float) for array in arrays)])
    return sums


def build_prototypes(
    model: Model,
    embeddings: Embeddings,
    labels: Ints,
    conditions: Sequence[str],
    use_names: bool = True,
    descriptions: Mapping[str, str] | None = None,
) -> Prototypes:
    """`labels` index `conditions`, each of which must have a photo."""
    sums = compute_photo_sums(model, embeddings, group_indices(labels, len(conditions)))
    return build_prototypes_from_sums(model, sums, conditions, use_names, descriptions)


def build_prototypes_from_sums(
    model: Model,
    sums: PhotoSums,
    conditions: Sequence[str],
    use_names: bool = True,
    descriptions: Mapping[str, str] | None = None,
) -> Prototypes:
    prototypes = Prototypes.allocate(conditions, model.probe)
    prototypes.comparable_counts[:] = COMPARABLE @ sums[..., 0].T
    is_used = COMPARABLE | (prototypes.comparable_counts.T == 0)[..., None]
    weights = is_used / (is_used @ sums[..., :1])
    means = (weights @ sums[..., 1:]).astype(np.float32).swapaxes(0, 1)
    boundaries = np.cumsum([prototypes.means.shape[2], prototypes.name_features.shape[2]])
    prototypes.means[:], pooled_means, differentials = np.split(means, boundaries, axis=2)
    prototypes.differentials[:] = differentials.clip(min=0)  # A difference of two sums can round to below 0.
    if use_names and model.text_prior:
        # A name in the taxonomy is meaningful, even if one atypical photo does not match it.
        is_listed = [find_condition(name) is not None for name in conditions]
        reference_means = interpolate_modalities(model.pooled_means, np.array([0, 1, 0.5]))
        for modality, pooled in enumerate(pooled_means):
            names = _blend_descriptions(model, conditions, descriptions or {}, pooled)
            prototypes.name_weights[modality] = np.maximum(
                is_listed, model.text_prior.compute_name_weights(names, pooled)
            )
            prototypes.name_features[modality] = names = model.text_prior.center_names(names)
            center = _OWN_PHOTO_CENTERING * pooled + _REFERENCE_CENTERING * reference_means[modality]
            prototypes.name_offsets[modality] = np.vecdot(names, center)
    return prototypes


def _blend_descriptions(
    model: Model, conditions: Sequence[str], descriptions: Mapping[str, str], pooled_means: Floats
) -> Floats:
    """Weight each name and description by its match with the photos, so that "Group A" cannot spoil a description."""
    assert model.text_prior is not None
    features = model.get_name_features(conditions)
    if described := [label for label, name in enumerate(conditions) if descriptions.get(name)]:
        blend = np.zeros_like(features[described])
        for texts in (features[described], model.get_name_features([descriptions[conditions[i]] for i in described])):
            weights = model.text_prior.compute_name_weights(texts, pooled_means[described])
            blend += (weights[:, None] + _MIN_BLEND_WEIGHT) * texts
        features[described] = l2_normalize(blend)
    return features
