"""95% intervals."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

_Z_95 = 1.96


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float
    """Half the width of the 95% interval."""

    @classmethod
    def from_samples(cls, values: ArrayLike) -> Self:
        samples = np.asarray(values, float)
        margin = _Z_95 * samples.std(ddof=1) / len(samples) ** 0.5 if len(samples) > 1 else 1.0
        return cls(float(samples.mean()), float(margin))

    def __str__(self) -> str:
        return f"{100 * self.mean:.1f} ± {100 * self.margin:.1f}"


def compute_wilson_interval(successes: float, trials: int) -> tuple[float, float]:
    """The Wilson score interval of a proportion, which, unlike the normal one, has nonzero width at 0% and 100%."""
    center = (successes + _Z_95**2 / 2) / (trials + _Z_95**2)
    margin = _Z_95 / (trials + _Z_95**2) * (successes * (trials - successes) / trials + _Z_95**2 / 4) ** 0.5
    return max(0.0, center - margin), min(1.0, center + margin)
