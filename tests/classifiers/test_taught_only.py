import numpy as np
import pytest

from scan_core.arrays import l2_normalize
from scan_core.classifiers.ranker import Ranker
from scan_core.classifiers.ridge import PENALTY, RidgeSystem
from scan_core.classifiers.taught_only import score_held_out
from scan_core.models.built_in import Probe
from scan_core.models.embedding import Embeddings

CONDITIONS = ["Eczema", "Melanoma", "Morphea", "Scabies"]


@pytest.mark.parametrize("row_count", [12, 90], ids=["dual", "primal"])
@pytest.mark.parametrize("held_out_count", [0, 3, 11], ids=["none", "low-rank update", "new factorisation"])
@pytest.mark.parametrize("has_subsystem", [False, True])
def test_ridge_equals_the_closed_form_on_the_remaining_rows(row_count, held_out_count, has_subsystem):
    generator = np.random.default_rng(0)
    vectors, labels = l2_normalize(generator.normal(size=(100, 30))).astype(np.float32), np.arange(100) % 3
    subsystem = RidgeSystem(vectors, labels, np.arange(0, row_count, 2), 3) if has_subsystem else None
    system = RidgeSystem(vectors, labels, np.arange(row_count), 3, subsystem)
    system.fit_without(np.arange(1, 10), np.arange(3))  # An earlier fold leaves no trace.
    # Row 99 is not in the system, so holding it out changes nothing.
    held_out = np.array([*range(held_out_count), 99])
    ridge = system.fit_without(held_out, np.arange(3)) if held_out_count else system.fit()
    vectors, labels = vectors[held_out_count:row_count].astype(float), labels[held_out_count:row_count]
    expected = np.linalg.solve(vectors.T @ vectors + PENALTY * np.eye(30), vectors.T @ np.eye(3)[labels]).T
    present = np.unique(labels)
    outputs = expected @ np.mean([vectors[labels == label].mean(axis=0) for label in present], axis=0)
    np.testing.assert_allclose(ridge.weights, expected, atol=1e-5)
    np.testing.assert_allclose(ridge.mean_outputs, outputs - outputs[present].mean(), atol=1e-5)


def test_held_out_scores_equal_those_of_a_ranker_fitted_without_the_fold(model, rows):
    generator = np.random.default_rng(0)
    noisy = model.unpack(np.tile(rows, (2, 1)) + generator.normal(0, 0.02, (24, rows.shape[1])))
    # Without fold 0 only Eczema has dermoscopic photos, and without fold 1 Scabies has no photo at all.
    labels, folds = np.array([0, 1, 2] * 7 + [3] * 3), np.array([0, 0, 0, *[1, 1, 2, 2, 2, 3] * 3, 1, 1, 1])
    dermoscopic = np.array([1, 1, 0.5, 1, *[0] * 20], np.float32)
    embeddings = Embeddings(l2_normalize(noisy.vectors), noisy.projections, l2_normalize(noisy.pooled), dermoscopic)
    fold_rows = [np.flatnonzero(folds == fold) for fold in range(4)]
    batches = list(score_held_out(model, embeddings, labels, CONDITIONS, {"Eczema": "Psoriasis"}, fold_rows))
    assert [len(classes) for _, classes, _ in batches] == [4, 3, 4, 4]
    for fold, (batch, classes, probabilities) in enumerate(batches):
        names = [CONDITIONS[label] for label in labels[folds != fold]]
        ranker = Ranker(model, embeddings[folds != fold], names, descriptions={"Eczema": "Psoriasis"})
        assert (batch.tolist(), [CONDITIONS[label] for label in classes]) == (fold_rows[fold].tolist(), ranker.classes)
        np.testing.assert_allclose(probabilities, ranker.score(embeddings[batch]).probabilities, atol=1e-4)


def test_fold_that_leaves_one_condition_is_not_scored(model, rows):
    folds = [np.array([0]), np.array([2])]
    batches = score_held_out(model, model.unpack(rows[:3]), np.array([0, 0, 1]), CONDITIONS[:2], {}, folds)
    assert [batch.tolist() for batch, _, _ in batches] == [[0]]


def test_joint_ranking_runs_the_probe_once(model, rows, monkeypatch):
    ranker, calls = Ranker(model, model.unpack(rows[:2]), CONDITIONS[:2], built_in=True), []
    compute_scores = Probe.compute_scores
    monkeypatch.setattr(Probe, "compute_scores", lambda *arguments: calls.append(1) or compute_scores(*arguments))
    ranker.score(model.unpack(rows))
    assert len(calls) == 1
