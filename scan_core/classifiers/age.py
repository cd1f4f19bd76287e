"""How a patient's age changes the odds of the conditions whose age distribution is known (`assets/ages.csv`)."""

import csv
import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

import numpy as np

from scan_core.arrays import Floats
from scan_core.paths import get_assets_directory
from scan_core.taxonomy import find_condition, get_condition_key, is_serious

AGES_FILE = "ages.csv"
# The table comes from adults. Any other condition is taken to be uniform over this range.
_MIN_AGE, _MAX_AGE = 20, 85
# Cancers occur at every age, so age may lower a serious condition only slightly.
_MIN_FACTOR, _MIN_SERIOUS_FACTOR = 0.1, 0.5


def compute_age_offsets(conditions: Sequence[str], age: float) -> Floats:
    """Return each condition's log likelihood ratio at `age` in years. A subtype takes its parent's."""
    distributions, offsets = _load_distributions(), np.zeros(len(conditions))
    for index, name in enumerate(conditions):
        key, condition = get_condition_key(name), find_condition(name)
        if key not in distributions and condition and condition.parent:
            key = get_condition_key(condition.parent)
        if distribution := distributions.get(key):
            factor = distribution.pdf(min(max(age, _MIN_AGE), _MAX_AGE)) * (_MAX_AGE - _MIN_AGE)
            offsets[index] = math.log(max(factor, _MIN_SERIOUS_FACTOR if is_serious(name) else _MIN_FACTOR))
    return offsets


@cache
def _load_distributions() -> dict[str, NormalDist]:
    with (get_assets_directory() / AGES_FILE).open(encoding="utf-8", newline="") as file:
        return {
            get_condition_key(row["condition"]): NormalDist(float(row["mean"]), float(row["deviation"]))
            for row in csv.DictReader(file)
        }
