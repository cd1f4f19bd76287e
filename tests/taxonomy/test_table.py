"""Integrity of `assets/taxonomy.csv`."""

from collections import Counter, defaultdict

from scan_core.taxonomy import Prevalence, find_condition, load_conditions
from scan_core.taxonomy.lookup import get_lookup_keys
from scan_core.text import normalize_whitespace

CONDITIONS = {condition.name: condition for condition in load_conditions()}


def test_names_are_unique_and_sorted() -> None:
    assert [condition.name for condition in load_conditions()] == sorted(CONDITIONS, key=str.lower)


def test_no_lookup_key_belongs_to_two_rows() -> None:
    names_by_key = defaultdict(set)
    for condition in load_conditions():
        for name in condition.all_names:
            for key in get_lookup_keys(name):
                names_by_key[key].add(condition.name)
    assert {key: names for key, names in names_by_key.items() if len(names) > 1} == {}


def test_every_name_and_synonym_resolves_to_its_row() -> None:
    for condition in load_conditions():
        for name in condition.all_names:
            assert name == normalize_whitespace(name)
            for variant in (name, name.upper(), name.lower(), name.replace(" ", "_")):
                assert find_condition(variant) is condition, variant


def test_parents_exist_and_form_no_cycle() -> None:
    for condition in load_conditions():
        ancestors = [condition.name]
        while parent := CONDITIONS[ancestors[-1]].parent:
            assert parent in CONDITIONS
            assert parent not in ancestors
            ancestors.append(parent)


def test_subtypes_of_serious_conditions_are_serious() -> None:
    for condition in load_conditions():
        if condition.parent and CONDITIONS[condition.parent].serious:
            assert condition.serious, condition.name


def test_composite_labels_share_family_and_serious_flag_with_their_members() -> None:
    composites = [condition for condition in load_conditions() if condition.members]
    assert [c.name for c in composites] == ["Actinic keratosis or Bowen disease", "Benign keratosis", "Vascular lesion"]
    for composite in composites:
        members = [CONDITIONS[name] for name in composite.members]
        assert {member.family for member in members} == {composite.family}
        assert composite.serious == any(member.serious for member in members)


def test_descriptions_are_lower_case_and_have_6_to_14_words() -> None:
    for condition in load_conditions():
        assert condition.description.islower(), condition.name
        assert 6 <= len(condition.description.split()) <= 14, condition.name


def test_every_family_has_several_conditions() -> None:
    assert min(Counter(condition.family for condition in load_conditions()).values()) >= 5


def test_every_prevalence_tier_is_used() -> None:
    assert {condition.prevalence for condition in load_conditions()} == set(Prevalence)


def test_cancer_families_are_serious() -> None:
    assert all(c.serious for c in load_conditions() if c.family in ("Melanomas", "Sarcomas and other cancers"))
