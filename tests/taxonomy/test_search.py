import pytest

from scan_core.taxonomy import load_conditions, search_conditions, suggest_conditions


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("BCC", "Basal cell carcinoma"),
        ("mole", "Melanocytic nevus"),
        ("psor", "Psoriasis"),
        ("seb ker", "Seborrheic keratosis"),
        ("naevi blue", "Blue nevus"),
        ("Bowen's", "Bowen disease"),
    ],
)
def test_search_ranks_the_expected_condition_first(query: str, expected: str) -> None:
    assert search_conditions(query)[0].name == expected


def test_search_includes_subtypes() -> None:
    assert "Superficial basal cell carcinoma" in [condition.name for condition in search_conditions("bcc")]


def test_empty_query_returns_the_whole_table() -> None:
    assert search_conditions(" ") == list(load_conditions())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Melanomma", "Melanoma"),
        ("psoriassis", "Psoriasis"),
        ("excema", "Eczema"),
        ("seborheic keratosis", "Seborrheic keratosis"),
        ("Hidradenitis", "Hidradenitis suppurativa"),
        ("Bowen", "Bowen disease"),
        ("Nodular melanoma, left arm", "Nodular melanoma"),
        ("AK", "Actinic keratosis"),
    ],
)
def test_suggestions_rank_the_expected_condition_first(name: str, expected: str) -> None:
    assert suggest_conditions(name)[0].name == expected


@pytest.mark.parametrize("name", ["Smith", "P001", "xyzzy"])
def test_unrelated_names_have_no_results(name: str) -> None:
    assert suggest_conditions(name) == []
    assert search_conditions(name) == []


def test_suggestion_count_is_limited() -> None:
    assert len(suggest_conditions("tinea")) == 3
    assert len(suggest_conditions("tinea", limit=5)) == 5
    assert suggest_conditions("") == []
    with pytest.raises(ValueError, match="limit must be non-negative, got -1"):
        suggest_conditions("tinea", limit=-1)
