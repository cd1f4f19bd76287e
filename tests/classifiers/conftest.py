import pytest

from tests.synthetic_images import PATTERNS, draw_skin


@pytest.fixture(scope="package")
def rows(model):
    """Four clinical photos of each pattern."""
    return model.embed([draw_skin(p, seed) for p in PATTERNS.values() for seed in range(4)], kinds=["clinical"] * 12)


@pytest.fixture(scope="package")
def queries(model):
    """Two other clinical photos of each pattern."""
    return model.embed([draw_skin(p, seed) for p in PATTERNS.values() for seed in (20, 21)], kinds=["clinical"] * 6)
