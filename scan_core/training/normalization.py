"""Estimating a model's `FeatureNormalizer` from its training photos."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

from scan_core.arrays import Floats, Ints, compute_group_means
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Box, Modality
from scan_core.data.sources import Source
from scan_core.models.embedding import MODALITIES, FeatureNormalizer, normalize_parts
from scan_core.models.encoders.augmentation import encode_augmented
from scan_core.models.encoders.encoder import Encoder
from scan_core.models.encoders.feature_cache import encode_source
from scan_core.progress import Progress

_RANK = 192
# The number of mean eigenvalues added to each covariance. Stronger whitening helps one clinic and harms the others.
WITHIN_CLASS_SHRINKAGE = 30
NUISANCE_SHRINKAGE = 5
_MAX_PHOTO_COUNT = 20_000
_MAX_AUGMENTED_COUNT = 600
_MAX_CLOSE_UP_COUNT = 300
_CERTAIN_LOGIT = 30.0
# Another clinic's photos fall between the two modalities that the detector saw. It should be uncertain there, and
# biased towards clinical.
_DETECTOR_TEMPERATURE, _CLINICAL_BIAS = 1.5, 1.0


def fit_normalizer(
    encoder: Encoder,
    photos: Sequence[LabelledPhoto],
    raw: Floats,
    labels: Ints,
    tuning: Sequence[Source],
    progress: Progress,
) -> FeatureNormalizer:
    """Photos without a recorded modality count as clinical. Only the modality detector learns from `tuning`."""
    rows = np.random.default_rng(0).permutation(len(photos))[:_MAX_PHOTO_COUNT]
    photos, raw, labels, parts = [photos[row] for row in rows], raw[rows], labels[rows], encoder.spec.parts
    modalities = _get_modalities(photos)
    means, empty = compute_modality_means(normalize_parts(raw, parts), modalities), raw[:0]
    normalizer = FeatureNormalizer(_fit_detector(encoder, photos, raw, tuning, progress), means, empty, empty[:, 0])

    dermoscopic = modalities.astype(np.float32)
    centered = normalizer.center(raw, parts, dermoscopic)
    # The change under other framing, lighting and cameras is nuisance. So is what lies outside the box, like a caption.
    uncropped = [replace(photo, metadata=replace(photo.metadata, box=None)) for photo in photos[:_MAX_AUGMENTED_COUNT]]
    augmented = encode_augmented(encoder, uncropped, 0, progress, other_camera=True)
    nuisance = normalizer.center(augmented, parts, dermoscopic[: len(augmented)]) - centered[: len(augmented)]
    directions, gains = fit_whitening(centered, len(MODALITIES) * labels + modalities, nuisance)
    return replace(normalizer, directions=directions, gains=gains)


def fit_whitening(centered: Floats, classes: Ints, nuisance: Floats) -> tuple[Floats, Floats]:
    """Return the principal directions of the within-class and the `nuisance` differences, and a gain for each."""
    within_class = centered - compute_group_means(centered, classes)[classes]
    differences = np.vstack([_scale(within_class, WITHIN_CLASS_SHRINKAGE), _scale(nuisance, NUISANCE_SHRINKAGE)])
    rank = min(_RANK, min(differences.shape) // 4 + 1)
    _, singular_values, directions = randomized_svd(differences, rank, random_state=0)
    return directions, (1 + singular_values**2) ** -0.5


def compute_modality_means(rows: Floats, modalities: Ints) -> Floats:
    """Return the mean row of each modality, or of all rows for a modality that has none."""
    masks = (modalities == modality for modality in range(len(MODALITIES)))
    return np.stack([(rows[mask] if mask.any() else rows).mean(axis=0) for mask in masks])


def _get_modalities(photos: Sequence[LabelledPhoto]) -> Ints:
    return np.array([photo.metadata.kind == Modality.DERMOSCOPIC for photo in photos], np.int64)


def _fit_detector(
    encoder: Encoder, photos: Sequence[LabelledPhoto], raw: Floats, tuning: Sequence[Source], progress: Progress
) -> Floats:
    """The detector also sees crops and other clinics' photos; otherwise it takes a phone's close-ups for dermoscopy."""
    modalities = _get_modalities(photos)
    if len(set(modalities)) == 1:
        return np.append(np.zeros(raw.shape[1]), _CERTAIN_LOGIT * (2 * modalities[0] - 1)).astype(np.float32)
    other_photos = [photo for source in tuning for photo in source.photos if photo.metadata.kind]
    extra, extra_raw = encode_source(
        encoder, Source(_crop_close_ups(photos[:_MAX_CLOSE_UP_COUNT]) + other_photos), progress
    )
    features = normalize_parts(np.vstack([raw, extra_raw]), encoder.spec.parts)
    detector = LogisticRegression(alpha=0.01, class_weight="balanced", max_iter=1000)
    detector.fit(features, np.hstack([modalities, _get_modalities(extra.photos)]))
    return np.append(detector.coef_, detector.intercept_ - _CLINICAL_BIAS).astype(np.float32) / _DETECTOR_TEMPERATURE


def _crop_close_ups(photos: Sequence[LabelledPhoto]) -> list[LabelledPhoto]:
    random, crops = np.random.default_rng(0), []
    for photo in photos:
        radius, (x, y) = random.uniform(0.1, 0.3), random.uniform(0.42, 0.58, 2)
        box = Box(*np.round([x - radius, y - radius, x + radius, y + radius], 3).tolist())
        crops.append(replace(photo, metadata=replace(photo.metadata, box=box)))
    return crops


def _scale(differences: Floats, shrinkage: float) -> Floats:
    mean_eigenvalue = max(float(np.square(differences).sum()) / differences.shape[1], 1e-12)
    return np.asarray(differences / (shrinkage * mean_eigenvalue) ** 0.5)
