import numpy as np
import pytest

from scan_core import ClinicPrior, ClinicType

# Very common, common, uncommon but serious, and very common.
TRAINED = ["Eczema", "Dermatofibroma", "Melanoma", "Melanocytic nevus"]
TIER_PRIORS = np.array([2, 1, 1, 2]) / 6


def compute_priors(**options):
    return ClinicPrior(**options).compute_priors(TRAINED, TRAINED)


def test_each_tier_weighs_twice_the_next_and_a_serious_condition_moves_up_one():
    assert compute_priors() == pytest.approx(TIER_PRIORS)


def test_a_lesion_clinic_sees_few_rashes():
    assert compute_priors(clinic_type=ClinicType.LESIONS) == pytest.approx(np.array([0.2, 1, 1, 2]) / 4.2)


def test_fifty_cases_weigh_as_much_as_the_tiers_but_a_serious_condition_keeps_its_floor():
    assert compute_priors(case_counts={"Dermatofibroma": 50}) == pytest.approx([1 / 6, 7 / 12, 1 / 6, 1 / 6])


def test_no_number_of_cases_rules_a_condition_out():
    priors = compute_priors(case_counts={"Dermatofibroma": 10**6})
    assert priors[[0, 2]] == pytest.approx([0.2 * 2 / 6, 1 / 6])


@pytest.mark.parametrize("diagnosis", ["malignant melanoma", "Nodular melanoma"])
def test_a_synonym_or_a_subtype_counts_for_the_trained_condition(diagnosis):
    assert compute_priors(case_counts={diagnosis: 50})[2] == pytest.approx(7 / 12)
