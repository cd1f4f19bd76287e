import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scan_core import FewShotClassifier, ScanError
from scan_core.models.text_prior import get_name_text
from scan_core.taxonomy import load_conditions
from tests.synthetic_images import PATTERNS

NAMES = np.repeat(list(PATTERNS), 4)


def test_the_documented_calls(model, rows, queries):
    classifier = FewShotClassifier(model).fit(rows, NAMES)
    assert rows.dtype == np.float32
    assert list(classifier.classes_) == sorted(PATTERNS)
    assert list(classifier.predict(queries)) == list(np.repeat(list(PATTERNS), 2))
    assert classifier.predict_proba(queries).sum(axis=1) == pytest.approx(1)
    distances, nearest = classifier.kneighbors(queries, 3)
    assert (NAMES[nearest] == classifier.predict(queries)[:, None]).all()
    assert (np.diff(distances) >= 0).all()


def test_an_untaught_condition_is_less_familiar(model, rows, queries):
    familiarity = FewShotClassifier(model).fit(rows[:8], NAMES[:8]).familiarity(queries)
    assert familiarity[4:].max() < familiarity[:4].min()


@given(order=st.permutations(range(12)), batch_size=st.integers(1, 6), built_in=st.booleans())
def test_order_and_batch_size_change_nothing(model, rows, queries, order, batch_size, built_in):
    expected = FewShotClassifier(model, built_in=built_in).fit(rows, NAMES).predict_proba(queries)
    shuffled = FewShotClassifier(model, built_in=built_in).fit(rows[order], NAMES[order])
    batches = [shuffled.predict_proba(queries[start : start + batch_size]) for start in range(0, 6, batch_size)]
    assert np.vstack(batches) == pytest.approx(expected, abs=1e-4)


def test_without_names_the_names_change_nothing(model, rows, queries):
    def predict(names, **options):
        return FewShotClassifier(model).fit(rows, names, **options).predict_proba(queries)

    assert predict(NAMES, use_names=False) == pytest.approx(predict(np.arange(12) // 4, use_names=False))
    assert predict(NAMES) != pytest.approx(predict(NAMES, use_names=False))


def test_one_photo_is_not_outweighed_by_fifty(model, rows, queries):
    support = np.vstack([rows[:1], np.resize(rows[4:], (50, rows.shape[1]))])
    predictions = FewShotClassifier(model).fit(support, ["One"] + ["Many"] * 50).predict(queries)
    assert list(predictions) == ["One"] * 2 + ["Many"] * 4


def test_a_description_replaces_a_meaningless_name(model, rows, queries):
    def compute_ring_odds(**descriptions):
        classifier = FewShotClassifier(model).fit(rows[[0, 4]], ["A", "B"], descriptions=descriptions)
        mole, ring = classifier.predict_proba(queries[2:3])[0]
        return ring / mole

    assert compute_ring_odds(A="a dark mole", B="a red ring on the skin") > 2 * compute_ring_odds()


def test_a_name_in_the_taxonomy_needs_no_text_tower(model):
    assert {get_name_text(name) for name in ("Becker's naevus", "BECKER_NEVUS")} == {"becker nevus"}
    assert {get_name_text(condition.name) for condition in load_conditions()} <= set(model.name_features)


def test_a_synonym_is_the_built_in_condition(model, rows):
    classes = list(FewShotClassifier(model, built_in=True).fit(rows[:2], ["malignant_melanoma", "BCC"]).classes_)
    assert len(classes) == len(model.built_in_conditions)
    assert "Melanoma" not in classes


def test_no_built_in_name_states_a_verdict(model):
    assert not [name for name in model.built_in_conditions if "benign" in name.lower() or "malignant" in name.lower()]
    assert model.probe.photo_counts[:, model.probe.conditions.index("Melanoma")].all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda classifier, rows: classifier.predict(rows), "Call fit first"),
        (lambda classifier, rows: classifier.fit(rows, ["A"]), "X has 12 samples but y has 1"),
        (lambda classifier, rows: classifier.fit(rows[:, :9], NAMES), r"got shape \(12, 9\)"),
        (lambda classifier, rows: classifier.fit(rows * np.nan, NAMES), "NaN or inf"),
        (lambda classifier, rows: classifier.fit(rows, NAMES).kneighbors(rows, 13), "12 fitted rows"),
    ],
)
def test_a_wrong_call_states_what_was_expected(model, rows, call, message):
    with pytest.raises(ScanError, match=message):
        call(FewShotClassifier(model), rows)
