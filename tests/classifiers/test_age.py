import numpy as np
import pytest

from scan_core.classifiers.age import compute_age_offsets
from scan_core.classifiers.ranker import Ranker
from scan_core.taxonomy import is_serious, load_conditions
from tests.synthetic_images import draw_skin

NAMES = [condition.name for condition in load_conditions()]


def test_age_moves_the_odds_between_a_nevus_and_an_actinic_keratosis():
    young, old = (compute_age_offsets(["Melanocytic nevus", "Actinic keratosis"], age) for age in (25, 75))
    assert young[0] > young[1] + 1
    assert old[1] > old[0] + 1


def test_synonyms_and_subtypes_share_an_offset_and_other_conditions_have_none():
    offsets = compute_age_offsets(
        ["Melanoma", "Acral lentiginous melanoma", "malignant melanoma", "Psoriasis", "A"], 70
    )
    assert offsets[0] == offsets[1] == offsets[2] > 0
    assert offsets[3:].tolist() == [0, 0]


@pytest.mark.parametrize("age", [0, 8, 25, 50, 120])
def test_age_at_most_halves_a_serious_condition(age):
    offsets = compute_age_offsets(NAMES, age)
    assert np.isfinite(offsets).all()
    assert offsets[[is_serious(name) for name in NAMES]].min() >= np.log(0.5)


@pytest.mark.parametrize("built_in", [True, False])
def test_age_counts_only_when_the_built_in_conditions_compete(model, built_in):
    embeddings = model.unpack(model.embed([draw_skin("ring", seed) for seed in range(3)]))
    ranker = Ranker(model, embeddings[:2], ["Actinic keratosis", "Melanocytic nevus"], built_in=built_in)
    scores = ranker.score(embeddings[2:])
    without_age, with_age = (ranker.combine(scores, embeddings[2:].modalities, age) for age in (None, 25))
    assert with_age.logits[0] - without_age.logits[0] == pytest.approx(
        built_in * compute_age_offsets(ranker.classes, 25)
    )
    assert with_age.familiarity == without_age.familiarity
