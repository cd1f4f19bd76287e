from dataclasses import replace

import numpy as np
import pytest

from scan_core.arrays import l2_normalize, softmax
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import PhotoMetadata
from scan_core.evaluation.libraries import PhotoPool
from scan_core.models.built_in import Probe, Prototypes
from scan_core.models.calibration import Calibration
from scan_core.models.embedding import Embeddings
from scan_core.training.calibration import TuningPhotos, compute_unrelated_similarity, fit_calibration
from scan_core.training.probe import fit_probe
from scan_core.training.term_weights import Trial, fit_term_weights


def create_pool(vectors, labels, dermoscopic=0.0):
    vectors = np.asarray(vectors, np.float32)
    photos = [LabelledPhoto(None, label, PhotoMetadata(f"patient {index}")) for index, label in enumerate(labels)]
    return PhotoPool(photos, Embeddings(vectors, vectors[:, :0], 0 * vectors, np.full(len(vectors), dermoscopic, "f4")))


def create_trial(correct_counts, dermoscopic=0, **options):
    """Two conditions, of which the first matches better by 1."""
    is_correct = np.eye(2, dtype=bool).repeat(correct_counts, axis=0)
    count = len(is_correct)
    return Trial(
        {"photo_match": np.array([[1.0, 0]])}, np.full(count, dermoscopic), is_correct, np.ones(count), **options
    )


def test_a_weight_is_the_log_odds_of_its_term_for_each_modality():
    trials = [create_trial([3, 1]), create_trial([9, 1], dermoscopic=1)]
    weights = fit_term_weights(trials, {"photo_match": (0, 0)}, photo_count=10**9)
    assert weights["photo_match"] == pytest.approx(np.log([3, 9]), abs=0.01)


def test_few_photos_leave_the_weights_near_the_defaults():
    (few, _), (many, _) = (
        fit_term_weights([create_trial([3, 1])], {"photo_match": (4, 4)}, n)["photo_match"] for n in (1, 10**6)
    )
    assert few > 3.7
    assert many == pytest.approx(np.log(3), abs=0.01)


def test_a_better_match_never_gets_a_negative_weight():
    assert fit_term_weights([create_trial([1, 3])], {"photo_match": (1, 1)}, 10**9)["photo_match"][0] == 0


def test_the_bias_is_the_log_odds_against_the_trained_conditions():
    is_taught = np.arange(5) < 1
    trial = Trial({"bias": np.ones((1, 1))}, np.zeros(5), is_taught[:, None], np.ones(5), 0.6 * ~is_taught)
    assert fit_term_weights([trial], {"bias": (0, 0)}, 10**9)["bias"][0] == pytest.approx(np.log(1 / 4), abs=0.01)


def test_the_evidence_threshold_ignores_pairs_of_one_condition():
    pool = create_pool([[1, 0]] * 10 + [[0.6, 0.8]] * 10, ["A"] * 10 + ["B"] * 10)
    assert compute_unrelated_similarity([pool], lambda pool: pool.embeddings.vectors) == pytest.approx(0.6)


def test_the_probe_scale_recovers_the_temperature_of_another_clinic(model, monkeypatch):
    monkeypatch.setattr("scan_core.training.calibration._MAX_TRIAL_COUNT", 12)
    random, conditions = np.random.default_rng(0), ["A", "B", "C"]
    probe = Probe(
        conditions, np.zeros((3, 3), "f4"), 4 * np.eye(3, dtype="f4"), np.zeros((2, 3, 3), "f4"), np.ones((2, 3), int)
    )
    model = replace(
        model, probe=probe, prototypes=Prototypes.allocate([], probe), text_prior=None, calibration=Calibration()
    )
    monkeypatch.setattr(type(model), "compute_skin_scores", lambda self, embeddings: np.zeros(len(embeddings)))
    monkeypatch.setattr(
        type(model), "create_empty_embeddings", lambda self: create_pool(np.zeros((0, 3)), []).embeddings
    )

    def sample_pool(scale, dermoscopic):
        vectors = l2_normalize(random.normal(size=(2000, 3)))
        return create_pool(vectors, [random.choice(conditions, p=p) for p in softmax(scale * 4 * vectors)], dermoscopic)

    tuning = TuningPhotos(held_out=[sample_pool(1.0, 0), sample_pool(1.6, 1)], external=[sample_pool(0.5, 0)])
    # Dermoscopy has no other clinic, so it gets the clinical ratio of one half.
    assert fit_calibration(model, tuning, lambda *_: None).probe_scales == pytest.approx((0.5, 0.8), rel=0.15)


def test_the_probe_does_not_learn_the_source():
    """The last feature tells the two sources apart, and so predicts the labels of one of them."""
    first = create_pool([[1, 0, 1]] * 5 + [[0, 1, 1]] * 5, ["A"] * 5 + ["B"] * 5)
    second = create_pool([[1, 0, -1]] * 5 + [[0, 1, -1]] * 5, ["C"] * 5 + ["D"] * 5)
    weights = fit_probe([first, second], {}).weights
    assert weights[:, :2].argmax(axis=1).tolist() == [0, 1, 0, 1]
    assert weights[:, 2] == pytest.approx(0, abs=1e-3)


def test_a_composite_label_trains_its_members():
    labels = ["Angioma", "Pyogenic granuloma", "Melanoma", "Vascular lesion"]
    probe = fit_probe([create_pool(np.eye(4), labels)], {})
    assert probe.conditions == ["Angioma", "Melanoma", "Pyogenic granuloma"]
    assert probe.photo_counts[0].tolist() == [2, 1, 2]
    assert softmax(probe.weights[:, 3]) == pytest.approx([0.5, 0, 0.5], abs=0.01)
