import time
from contextlib import closing

import pytest

from scan_core import Library


@pytest.fixture
def library():
    with closing(Library.in_memory()) as opened:
        yield opened


@pytest.fixture
def advance_days(monkeypatch):
    """Return a function that moves `time.time` forward."""

    def advance(days):
        get_time = time.time
        monkeypatch.setattr(time, "time", lambda: get_time() + days * 24 * 3600)

    return advance
