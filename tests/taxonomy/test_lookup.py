import pytest

from scan_core.taxonomy import find_condition, get_condition_key, standardize_name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("basal_cell_carcinoma", "Basal cell carcinoma"),
        ("Basal-cell  carcinoma.", "Basal cell carcinoma"),
        ("ＢＣＣ", "Basal cell carcinoma"),
        ("Basalzellkarzinom", "Basal cell carcinoma"),
        ("KeratosisPilaris", "Keratosis pilaris"),
        ("Bowens disease", "Bowen disease"),
        ("Bowen's_Disease", "Bowen disease"),
        ("Bowen’s", "Bowen disease"),
        ("Kaposi's", "Kaposi sarcoma"),
        ("SCCs", "Squamous cell carcinoma"),
        ("AKs", "Actinic keratosis"),
        ("lymphomas", "Cutaneous lymphoma"),
        ("nevi", "Melanocytic nevus"),
        ("Melanocytic naevi", "Melanocytic nevus"),
        ("seborrhoeic keratoses", "Seborrheic keratosis"),
        ("solar lentigines", "Solar lentigo"),
        ("cutaneous metastases", "Cutaneous metastasis"),
        ("Café-au-lait macules", "Cafe au lait macule"),
        ("Behçet's disease", "Behcet disease"),
        ("stasis oedema", "Stasis edema"),
        ("glomus tumour", "Glomus tumor"),
        ("necrotising fasciitis", "Necrotizing fasciitis"),
        ("Actinic_solar_Damage(Pigmentation)", "Actinic pigmentation"),
        ("sjs-ten", "SJS/TEN"),
    ],
)
def test_spelling_variants_resolve_to_the_standard_name(name: str, expected: str) -> None:
    assert standardize_name(name) == expected
    assert get_condition_key(name) == get_condition_key(expected)


@pytest.mark.parametrize("name", ["Smith", "Smith's", "Bowen", "A. K.", "P001", "AK-12", "train", "test", "", " ", "?"])
def test_patient_names_and_codes_do_not_match(name: str) -> None:
    assert find_condition(name) is None


@pytest.mark.parametrize("name", ["Melanomma", "Melanoma, left arm", "Basal cell", "Psoriasis 2"])
def test_lookup_is_not_fuzzy(name: str) -> None:
    assert find_condition(name) is None


def test_subtype_is_not_merged_with_its_parent() -> None:
    subtype = find_condition("nodular melanoma")
    assert subtype is not None
    assert subtype.parent == "Melanoma"
    assert get_condition_key(subtype.name) != get_condition_key("Melanoma")


def test_unknown_name_keeps_its_spelling() -> None:
    assert standardize_name("  Degos_disease\t") == "Degos disease"
    assert get_condition_key("Degos_disease") == get_condition_key("DEGOS DISEASE")
    assert get_condition_key("湿疹") != get_condition_key("乾癬")
