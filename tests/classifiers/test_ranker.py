"""The invariants of the default ranking. Those that need real photos are in test_real_photos.py."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scan_core.classifiers.prior import ClinicPrior
from scan_core.classifiers.ranker import Ranker
from scan_core.classifiers.scores import Scores

CONDITIONS = ["Morphea", "Melanoma", "Eczema", "Vitiligo", "Hidradenitis suppurativa", "Scabies"]
libraries = st.lists(st.tuples(st.integers(0, 11), st.sampled_from(CONDITIONS), st.booleans()), max_size=8)


def with_modalities(embeddings, dermoscopic):
    return replace(embeddings, dermoscopic=np.asarray(dermoscopic, np.float32))


def create_ranker(model, rows, library, **options):
    """`library` holds (row index, condition, whether it is dermoscopic)."""
    indices, names, dermoscopic = zip(*library, strict=True) if library else ([], [], [])
    return Ranker(model, with_modalities(model.unpack(rows[list(indices)]), dermoscopic), names, **options)


def rank_case(ranker, case):
    scores = ranker.combine(ranker.score(case), case.modalities)
    return {name: p for name, p in zip(ranker.classes, scores.probabilities[0], strict=True) if p > 0}


@given(
    library=libraries,
    added=libraries,
    condition=st.sampled_from(CONDITIONS),
    case=st.lists(st.booleans(), min_size=1, max_size=3),
)
def test_teaching_a_condition_never_changes_the_odds_between_two_others(
    model, rows, queries, library, added, condition, case
):
    photos = with_modalities(model.unpack(queries[: len(case)]), case)
    extended = library + [(index, condition, dermoscopic) for index, _, dermoscopic in added]
    before, after = (rank_case(create_ranker(model, rows, each, built_in=True), photos) for each in (library, extended))
    assert before.keys() - {condition} == after.keys() - {condition}
    log_ratios = [np.log(after[name] / before[name]) for name in before if name != condition]
    assert np.ptp(log_ratios) < 1e-3


@given(library=libraries, added=libraries, dermoscopic=st.booleans())
def test_photos_of_one_modality_do_not_move_the_ranking_of_the_other(model, rows, queries, library, added, dermoscopic):
    photo = with_modalities(model.unpack(queries[:1]), [dermoscopic])
    extended = library + [(index, name, not dermoscopic) for index, name, _ in added]
    before, after = (rank_case(create_ranker(model, rows, each, built_in=True), photo) for each in (library, extended))
    assert after == pytest.approx(before, rel=1e-3)


@given(order=st.permutations(range(4)), built_in=st.booleans())
def test_a_case_gets_the_same_answer_in_any_order(model, rows, queries, order, built_in):
    library = [(0, "Melanoma", True), (1, "Melanoma", False), (4, "Morphea", False), (8, "Scabies", True)]
    ranker = create_ranker(model, rows, library, built_in=built_in)
    case = with_modalities(model.unpack(queries[:4]), [0, 1, 0, 1])
    assert rank_case(ranker, case[order]) == pytest.approx(rank_case(ranker, case))


def test_two_modalities_add_their_evidence_and_keep_classes_that_have_only_one():
    logits, mask = np.log([[6.0, 2, 4], [3, 1, 99]]), np.array([[True, True, True], [True, True, False]])
    combined = Scores(logits, mask, logits, logits, np.where(mask, logits, -np.inf)).combine(np.array([0, 1]), 1.0)
    # The shared classes have odds 3 * 3 : 1, and together keep their clinical odds of 8 : 4 against the third.
    assert combined.probabilities[0] == pytest.approx([0.6, 1 / 15, 1 / 3])


@pytest.mark.parametrize(("dermoscopic", "is_apart"), [((0.3, 0.7), False), ((0, 0.7), False), ((0, 1), True)])
def test_only_a_certain_modality_separates_photos(model, rows, dermoscopic, is_apart):
    pair = with_modalities(model.unpack(rows[[0, 4]]), dermoscopic)
    mask = Ranker(model, pair, ["Scabies", "Sweet syndrome"], built_in=True).score(pair).candidate_mask[:, :2]
    assert mask.tolist() == [[True, not is_apart], [not is_apart, True]]


def test_teaching_a_built_in_condition_raises_it_most_on_photos_like_those_taught(model, rows, queries):
    rankers = [
        create_ranker(model, rows, [(i, "Eczema", False) for i in taught], built_in=True) for taught in ([], [8, 9])
    ]
    (similar_before, other_before), (similar, other) = (
        ranker.score(model.unpack(queries[[4, 0]])).probabilities[:, ranker.classes.index("Eczema")]
        for ranker in rankers
    )
    assert similar > max(0.5, 2 * similar_before)
    assert other - other_before < 0.1


def test_diagnosed_cases_raise_a_condition_in_the_ranking(model, rows, queries):
    before, after = (
        rank_case(
            create_ranker(model, rows, [], built_in=True, prior=ClinicPrior(case_counts=counts)),
            model.unpack(queries[:1]),
        )
        for counts in ({}, {"Dermatofibroma": 50})
    )
    assert after["Dermatofibroma"] / after["Psoriasis"] > 10 * before["Dermatofibroma"] / before["Psoriasis"]
