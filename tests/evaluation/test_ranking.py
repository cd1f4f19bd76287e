import numpy as np
import pytest

from app.reports.evaluation import build_confusion_matrix
from scan_core.evaluation.ranking import UNRANKED, Proportion, RankingResult, build_acceptance_matrix, compute_ranks

CLASSES = ["Melanoma", "Melanocytic nevus", "Psoriasis", "Nummular eczema"]
RESULT = RankingResult(
    ["Melanoma", "melanoma", "Melanoma", "Eczema", "Morphea"],
    CLASSES,
    np.array(
        [
            [0.7, 0.1, 0.1, 0.1],
            [0.2, 0.7, 0.06, 0.04],
            [0.04, 0.7, 0.2, 0.06],
            [0.04, 0.06, 0.2, 0.7],
            [0.7, 0.2, 0.06, 0.04],
        ]
    ),
)


@pytest.mark.parametrize(
    ("label", "prediction", "expected"),
    [
        ("BCC", "Basal cell carcinoma", True),
        ("Benign keratosis", "Solar lentigo", True),
        ("Vascular lesion", "Cherry angioma", True),
        ("Eczema", "Allergic contact dermatitis", True),
        ("Squamous cell carcinoma", "Keratoacanthoma", True),
        ("Group A", "group a", True),
        ("Atopic dermatitis", "Eczema", False),
        ("Atopic dermatitis", "Nummular eczema", False),
        ("Eczema", "Eczema herpeticum", False),
        ("Melanoma", "Melanocytic nevus", False),
    ],
)
def test_accepted_classes(label, prediction, expected):
    assert build_acceptance_matrix([label], [prediction]).tolist() == [[expected]]


def test_ties_count_as_errors_and_a_masked_class_is_unranked():
    accepted = np.array([[True, False, False], [True, True, False], [False, False, True]])
    assert compute_ranks(np.array([[0.5, 0.5, 0]] * 3), accepted).tolist() == [1, 0, UNRANKED]


def test_accuracy_and_calibration_by_hand():
    summary = RESULT.to_json()
    assert RESULT.ranks.tolist() == [0, 1, 3, 0, UNRANKED]
    assert (summary["photo_top_1"], summary["photo_top_3"], summary["unranked_photos"]) == (0.4, 0.6, 1)
    assert (summary["top_1"], summary["top_3"]) == pytest.approx(((1 / 3 + 1 + 0) / 3, (2 / 3 + 1 + 0) / 3))
    assert summary["calibration_error"] == pytest.approx(0.7 - 0.4)


def test_serious_sensitivity_and_false_alarms_by_hand():
    assert RESULT.compute_serious_rates(1) == (Proportion(1, 3), Proportion(1, 2))
    assert RESULT.compute_serious_rates(3) == (Proportion(2, 3), Proportion(1, 2))


def test_the_confusion_matrix_counts_every_photo_once():
    matrix = build_confusion_matrix(RESULT)
    assert matrix.columns == ["Melanoma", "Eczema", "Morphea", "Melanocytic nevus"]
    assert matrix.rows == {"Melanoma": [1, 0, 0, 2, 0], "Eczema": [0, 1, 0, 0, 0], "Morphea": [1, 0, 0, 0, 0]}
