import numpy as np
import pytest

from scan_core.arrays import l2_normalize
from scan_core.models.embedding import EmbeddingLayout, Embeddings, FeatureNormalizer
from scan_core.models.encoders.encoder import FeaturePart
from scan_core.training import normalization
from scan_core.training.normalization import compute_modality_means, fit_whitening

PARTS = (FeaturePart("first", 2, 1.0), FeaturePart("second", 2, 0.5))


def create_normalizer(**fields):
    defaults = {
        "detector_weights": np.zeros(5),
        "means": np.zeros((2, 4)),
        "directions": np.zeros((0, 4)),
        "gains": np.zeros(0),
    }
    return FeatureNormalizer(**defaults | fields)


def test_each_part_is_normalized_centered_on_its_modality_and_weighted():
    normalizer = create_normalizer(means=np.array([[0.6, 0, 0, 0], [0, 0.8, 0, 0]]))
    centered = normalizer.center(np.array([[3.0, 4, 0, 9]] * 2), PARTS, np.array([0.0, 1]))
    assert centered == pytest.approx(np.array([[0, 1, 0, 0.5], [1, 0, 0, 0.5]]) / 1.25**0.5)


def test_a_given_modality_overrides_the_detector():
    normalizer = create_normalizer(detector_weights=np.array([np.log(3), 0, 0, 0, 0]))
    probabilities = normalizer.detect_dermoscopy(
        np.array([[5.0, 0, 0, 1]] * 3), PARTS, [None, "clinical", "dermoscopic"]
    )
    assert probabilities == pytest.approx([0.75, 0, 1])


def test_whitening_scales_only_its_directions():
    normalizer = create_normalizer(directions=np.eye(1, 4), gains=np.array([0.75]))
    assert normalizer.whiten(np.array([[4.0, 4, 0, 0]])) == pytest.approx(np.array([[0.6, 0.8, 0, 0]]))


def test_the_fitted_directions_are_those_of_nuisance_and_within_class_variation_not_of_the_classes():
    classes, signs = np.repeat([0, 1], 4), np.tile([1.0, -1], 4)
    centered = np.outer(10 * classes, np.eye(8)[0]) + np.outer(signs, np.eye(8)[1])
    directions, gains = fit_whitening(centered, classes, np.outer(signs, np.eye(8)[2]))
    assert np.abs(directions[:2]) == pytest.approx(np.eye(8)[[2, 1]], abs=1e-6)
    # All variance lies along one of 8 axes, so that eigenvalue is 8 mean eigenvalues.
    shrinkages = np.array([normalization.NUISANCE_SHRINKAGE, normalization.WITHIN_CLASS_SHRINKAGE])
    assert gains[:2] == pytest.approx((1 + 8 / shrinkages) ** -0.5)


def test_a_modality_without_photos_gets_the_overall_mean():
    rows = np.array([[1.0], [3], [8]])
    assert compute_modality_means(rows, np.array([0, 0, 1])).tolist() == [[2], [8]]
    assert compute_modality_means(rows, np.array([0, 0, 0])).tolist() == [[4], [4]]


def test_unpacking_inverts_packing():
    random = np.random.default_rng(0)
    arrays = [l2_normalize(random.normal(size=(2, width))) for width in (4, 3, 2)] + [np.array([0.25, 1])]
    unpacked = EmbeddingLayout(4, 3, 2).unpack(Embeddings(*arrays).pack())
    for actual, expected in zip(
        (unpacked.vectors, unpacked.projections, unpacked.pooled, unpacked.dermoscopic), arrays, strict=True
    ):
        assert actual == pytest.approx(expected)
