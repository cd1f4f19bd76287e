import pytest

from scan_core.taxonomy import is_serious, load_conditions


@pytest.mark.parametrize(
    "name",
    [
        "Bowens disease",
        "Bowens",
        "lymphomas",
        "SCCs",
        "SJS/TEN",
        "Keratoacanthoma",
        "Eczema herpeticum",
        "Basalzellkarzinom",
        "Sebaceous carcinoma",
        "Melanoma, left arm",
        "Melanoma 5 mm",
        "Nevus or melanoma",
        "recurrent bcc",
        "TEN after allopurinol",
        "MM, back",
        "Adenocarcinomas",
        "Schweißdrüsenkarzinom",
        "Weißer Hautkrebs",
        "Acute myeloid leukaemia",
        "Malignant blue nevus",
        "Non-Hodgkin lymphoma",
        "Non-melanoma skin cancer",
    ],
)
def test_cancers_and_emergencies_are_serious(name: str) -> None:
    assert is_serious(name)


@pytest.mark.parametrize(
    "name",
    [
        "Actinic keratosis",
        "Nevus 5 mm",
        "NEVUS 5 MM",
        "Pseudolymphoma",
        "Pseudolymphoma of the ear",
        "Pseudo-Kaposi",
        "Ten papules",
        "Dress shoe dermatitis",
        "Benign familial pemphigus, axilla",
        "Lymphomatoid contact dermatitis",
        "Non-malignant lesion",
        "Precancerous lesion",
        "Sarcoidosis of the nose",
        "",
    ],
)
def test_other_names_are_not_serious(name: str) -> None:
    assert not is_serious(name)


def test_user_mark_takes_precedence() -> None:
    assert not is_serious("Melanoma", mark=False)
    assert is_serious("Eczema", mark=True)


def test_appending_a_site_preserves_the_flag_of_every_row() -> None:
    for condition in load_conditions():
        for name in condition.all_names:
            assert is_serious(f"{name}, left arm") == condition.serious, name
