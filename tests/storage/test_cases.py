import datetime
from dataclasses import replace

import pytest

from scan_core import ScanError
from scan_core.data.metadata import Basis, Box, PhotoMetadata
from scan_core.storage.case_records import CaseDetails, CaseStatus
from scan_core.storage.errors import ConflictError
from tests.storage.helpers import add_case, add_photo, create_case_photo, dump_tables, get_labels


def get_ids(cases):
    return [case.id for case in cases]


def test_only_a_diagnosed_case_teaches(library):
    case = add_case(library, [1, 2], "A-1")
    library.cases.update_case(case.id, status=CaseStatus.AWAITING_HISTOLOGY)
    assert (get_labels(library), library.list_conditions(), library.count_diagnosed_cases()) == ({}, [], {})

    library.cases.diagnose_case(case.id, "morphea", Basis.HISTOLOGY)
    assert (get_labels(library), library.count_diagnosed_cases()) == ({1: "Morphea", 2: "Morphea"}, {"Morphea": 1})
    assert {photo.metadata for photo in library.list_photos()} == {PhotoMetadata("A-1", basis=Basis.HISTOLOGY)}

    reopened = library.cases.update_case(case.id, status=CaseStatus.OPEN)
    assert (reopened.diagnosis, len(reopened.photos)) == ("", 2)
    assert (get_labels(library), library.count_diagnosed_cases()) == ({}, {})


def test_changed_diagnosis_moves_the_photos(library):
    case = add_case(library, [1])
    library.cases.diagnose_case(case.id, "Morfea typo")
    library.cases.diagnose_case(case.id, "Morphea")
    library.cases.insert_photos(case.id, [create_case_photo(1), create_case_photo(2, box=Box(0, 0, 0.5, 0.5))])
    assert get_labels(library) == {1: "Morphea", 2: "Morphea"}
    assert [photo.metadata.box for photo in library.list_photos()] == [None, Box(0, 0, 0.5, 0.5)]
    assert [condition.name for condition in library.list_conditions()] == ["Morphea"]


def test_confirmed_diagnosis_does_not_teach_a_removed_photo_again(library):
    case = library.cases.diagnose_case(add_case(library, [1, 2]).id, "Morphea")
    library.remove_photos([case.photos[1].id])
    library.cases.diagnose_case(case.id, "Morphea", Basis.HISTOLOGY)
    assert get_labels(library) == {1: "Morphea"}


def test_synonym_joins_the_existing_condition(library):
    add_photo(library, 1, "BCC")
    assert library.cases.diagnose_case(add_case(library, [2]).id, "basal cell carcinoma").diagnosis == "BCC"
    assert get_labels(library) == {1: "BCC", 2: "BCC"}


def test_photo_that_is_not_skin_is_kept_but_not_taught(library):
    case = add_case(library, [1])
    library.cases.insert_photos(case.id, [create_case_photo(2, not_skin=True)])
    case = library.cases.diagnose_case(case.id, "Morphea")
    assert (get_labels(library), [photo.taught for photo in case.photos]) == ({1: "Morphea"}, [True, False])
    assert "2.png does not look like skin" in case.warnings[0]


def test_case_does_not_relabel_a_photo_that_is_already_taught(library):
    add_photo(library, 1, "Lupus", "A-1")
    case = library.cases.diagnose_case(add_case(library, [1]).id, "Morphea")
    assert (get_labels(library), case.details.patient) == ({1: "Lupus"}, "A-1")
    assert "library already had it" in case.warnings[0]


@pytest.mark.parametrize(
    ("diagnosis", "basis", "expected"),
    [
        ("BCC", None, Basis.SUGGESTION),
        ("Basal cell carcinoma", Basis.HISTOLOGY, Basis.HISTOLOGY),
        ("Morphea", None, Basis.CLINICAL),
        ("Morphea", Basis.SUGGESTION, Basis.CLINICAL),
    ],
)
def test_corrected_suggestion_is_the_clinicians_own_diagnosis(library, diagnosis, basis, expected):
    case = library.cases.diagnose_case(add_case(library, [1]).id, diagnosis, basis, suggestion="Basal cell carcinoma")
    assert case.basis == library.list_photos()[0].metadata.basis == expected
    assert case.accepted_suggestion == (expected == Basis.SUGGESTION)


def test_library_edits_cannot_contradict_a_case(library):
    case = library.cases.diagnose_case(add_case(library, [1], "A-1").id, "Morphea")
    (photo,) = library.list_photos()
    with pytest.raises(ScanError, match="belongs to case 1"):
        library.move_photos([photo.id], "Lupus")
    with pytest.raises(ScanError, match="belongs to case 1"):
        library.set_metadata(photo.id, PhotoMetadata("B-2"))
    library.delete_condition(photo.condition_id)
    library.trash.empty()
    case = library.cases.get_case(case.id)
    assert (get_labels(library), case.diagnosis, [p.id for p in case.photos]) == ({}, "Morphea", [photo.id])


def test_rename_and_merge_update_cases(library):
    case = library.cases.diagnose_case(add_case(library, [1], top=["Red ring", "Psoriasis"]).id, "Red ring")
    library.edit_condition(library.find_condition("Red ring").id, "Pink ring", "", None)
    library.merge_conditions(library.find_condition("Pink ring").id, library.ensure_condition("Tinea corporis").id)
    case = library.cases.get_case(case.id)
    assert (case.diagnosis, case.top_conditions) == ("Tinea corporis", ["Tinea corporis", "Psoriasis"])


def test_rename_does_not_make_a_wrong_answer_right(library):
    case = library.cases.diagnose_case(add_case(library, [1], top=["Psoriasis"]).id, "Psoriasis")
    library.edit_condition(library.find_condition("Psoriasis").id, "Mycosis fungoides", "", None)
    case = library.cases.get_case(case.id)
    assert (case.diagnosis, case.top_conditions) == ("Mycosis fungoides", ["Psoriasis"])


def test_list_order_and_search(library):
    add_case(library, [1], "A-1", body_site="Left shin", notes="Prurit sévère")
    add_case(library, [2], "B-2", body_site="Right shin", date=datetime.date(2020, 1, 1))
    add_case(library, [3], "A-12", notes="100% sure")
    add_case(library, [4], "C-4")
    cases = library.cases
    cases.update_case(2, status=CaseStatus.AWAITING_HISTOLOGY)
    cases.diagnose_case(4, "Basal cell carcinoma")
    assert get_ids(cases.list_cases()) == [2, 3, 1, 4]
    assert get_ids(cases.list_cases(limit=2, offset=1)) == [3, 1]
    searches = {"SHIN": [2, 1], "shin left": [1], "severe": [1], "bcc": [4], "%": [3], "#4": [4], "2020": [2], "'": []}
    assert {search: get_ids(cases.list_cases(search)) for search in searches} == searches
    assert get_ids(cases.list_cases(patient="a-1")) == [1]
    assert (cases.count_cases(), cases.count_cases("shin", CaseStatus.OPEN)) == (4, 1)


def test_visits_to_one_lesion(library):
    first = add_case(library, [1], "A-1", body_site="Back")
    second = add_case(library, [2], follows=first.id, date=datetime.date(2026, 6, 1))
    other = add_case(library, [3], "a-1", date=datetime.date(2025, 1, 1))
    assert (second.details.patient, second.details.body_site, other.details.patient) == ("A-1", "Back", "A-1")
    assert get_ids(library.cases.list_visits(second.id)) == [first.id, second.id]

    library.cases.diagnose_case(first.id, "Lupus")
    library.cases.diagnose_case(second.id, "Morphea")
    assert library.count_diagnosed_cases() == {"Morphea": 1}

    library.cases.link_visit(other.id, second.id)
    library.cases.update_case(second.id, replace(second.details, patient="B-2"))
    assert get_ids(library.cases.list_visits(first.id)) == [other.id, first.id]
    assert [photo.metadata.patient for photo in library.list_photos()] == ["A-1", "B-2"]
    with pytest.raises(ScanError, match="another patient code"):
        library.cases.link_visit(second.id, first.id)


def test_case_without_a_patient_code_gets_one(library):
    assert len({add_case(library, [number]).details.patient for number in range(3)} - {""}) == 3


def test_stale_case_edit_is_refused(library):
    case = add_case(library, [1])
    library.cases.diagnose_case(case.id, "Morphea", expected_version=case.version)
    with pytest.raises(ConflictError):
        library.cases.diagnose_case(case.id, "Lupus", expected_version=case.version)
    with pytest.raises(ConflictError):
        library.cases.update_case(case.id, status=CaseStatus.OPEN, expected_version=case.version)
    assert get_labels(library) == {1: "Morphea"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda cases: cases.update_case(1, CaseDetails(age=131)), "from 0 to 130"),
        (lambda cases: cases.update_case(1, CaseDetails(age=4.5)), "whole number"),
        (lambda cases: cases.update_case(1, CaseDetails(notes="x" * 20_001)), "limit is 20,000"),
        (lambda cases: cases.update_case(1, CaseDetails(notes="\udce9")), "not valid Unicode"),
        (lambda cases: cases.update_case(1, CaseDetails("B-2"), status=CaseStatus.DIAGNOSED), "enter its diagnosis"),
        (lambda cases: cases.diagnose_case(1, " "), "needs a name"),
        (lambda cases: cases.diagnose_case(2, "Morphea"), "no case 2"),
        (lambda cases: cases.remove_photo(1, 1), "at least one photo"),
        (lambda cases: cases.insert_photos(1, [create_case_photo(n) for n in range(110)]), "limit is 100"),
    ],
)
def test_invalid_edit_changes_nothing(library, edit, message):
    add_case(library, [1])
    before = dump_tables(library)
    with pytest.raises(ScanError, match=message):
        edit(library.cases)
    assert dump_tables(library) == before
