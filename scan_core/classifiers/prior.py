"""The prior over conditions: prevalence tiers, updated by the clinic's diagnosed cases."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache

import numpy as np

from scan_core.arrays import Floats
from scan_core.taxonomy import Prevalence, find_condition, get_condition_key, is_serious

TAUGHT_PRIOR = 0.075
"""The prior odds of one taught condition against all trained ones, for which the calibration is fitted."""

# From very common to very rare. Real prevalences differ by more, but steeper weights gained nothing at other clinics.
_TIER_WEIGHTS = (1, 1 / 2, 1 / 4, 1 / 16, 1 / 32)
_NON_LESION_FACTOR = 0.1
# A trained condition already has a prior, so teaching it adds only this fraction. More would swallow its neighbours.
_RETAUGHT_FRACTION = 0.25
# The tiers count as this many cases, and always keep `_MIN_TIER_FRACTION` of the prior.
_TIER_CASE_COUNT = 50
_MIN_TIER_FRACTION = 0.2


def get_taught_priors(conditions: Sequence[str], trained: Sequence[str]) -> Floats:
    trained_keys = set(map(get_condition_key, trained))
    is_trained = [get_condition_key(name) in trained_keys for name in conditions]
    return np.where(is_trained, _RETAUGHT_FRACTION, 1) * TAUGHT_PRIOR


def discount_few_photos(photo_counts: Floats) -> Floats:
    """Return the factor on a condition's prior: 0.47 for one photo, rising to 1 for five.

    One photo says so little that its condition would otherwise win on its prior whenever the ranking is flat.
    """
    return np.asarray(np.minimum(1, 1.4 * photo_counts / (photo_counts + 2)))


class ClinicType(StrEnum):
    GENERAL = "general"
    LESIONS = "lesions"


@dataclass(frozen=True)
class ClinicPrior:
    clinic_type: ClinicType = ClinicType.GENERAL
    case_counts: Mapping[str, int] = field(default_factory=dict)
    """Consecutively diagnosed cases by condition. Taught photos are a selection, so they never count."""

    def compute_priors(self, conditions: Sequence[str], trained: Sequence[str]) -> Floats:
        """Return a prior for each of `conditions`, scaled so that the tiers of the `trained` ones sum to 1.

        A serious condition never falls below the prior of its tier, however seldom the clinic has diagnosed it.
        """
        total = sum(_get_tier_weight(name, self.clinic_type) for name in trained)
        tiers: Floats = np.array([_get_tier_weight(name, self.clinic_type) for name in conditions]) / total
        if not self.case_counts:
            return tiers
        priors = (1 - self._case_weight) * tiers + self.compute_case_shares(conditions, trained)
        return np.asarray(np.maximum(priors, tiers * [is_serious(name) for name in conditions]))

    def compute_case_shares(self, conditions: Sequence[str], trained: Sequence[str]) -> Floats:
        """Return the part of each condition's prior that comes from cases.

        A diagnosis that is not among `trained`, such as nodular melanoma, also counts for its parent.
        """
        trained_keys, counts = set(map(get_condition_key, trained)), Counter[str]()
        for name, count in self.case_counts.items():
            counts[get_condition_key(name)] += count
            condition = find_condition(name)
            if condition and condition.parent and get_condition_key(name) not in trained_keys:
                counts[get_condition_key(condition.parent)] += count
        shares: Floats = np.array([counts[get_condition_key(name)] for name in conditions], float)
        return np.asarray(shares * self._case_weight / max(1, sum(self.case_counts.values())))

    @property
    def _case_weight(self) -> float:
        case_count = sum(self.case_counts.values())
        return min(1 - _MIN_TIER_FRACTION, case_count / (case_count + _TIER_CASE_COUNT))


@lru_cache(maxsize=4096)
def _get_tier_weight(name: str, clinic_type: ClinicType) -> float:
    """A serious condition counts one tier higher, since missing it costs more. An unlisted one is uncommon."""
    condition = find_condition(name)
    tier = list(Prevalence).index(condition.prevalence if condition else Prevalence.UNCOMMON)
    is_out_of_scope = clinic_type == ClinicType.LESIONS and condition is not None and not condition.lesion
    return _TIER_WEIGHTS[max(0, tier - is_serious(name))] * (_NON_LESION_FACTOR if is_out_of_scope else 1)
