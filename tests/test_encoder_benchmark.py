import numpy as np
import pytest

from benchmarks.speed.encoder import compute_centered_cosine, list_accurate_peers


def test_the_cosine_ignores_what_all_photos_share():
    expected = 100 + np.random.default_rng(0).normal(size=(12, 500))
    assert compute_centered_cosine(3 * expected, expected) == pytest.approx(1)
    assert compute_centered_cosine(np.roll(expected, 1, axis=0), expected) < 0.1


def test_no_peer_is_held_to_a_higher_cosine_than_scan():
    peers = {"exact": 1.0, "close": 0.96, "rough": 0.93, "wrong": 0.5}
    assert list_accurate_peers({"SCAN": 0.98} | peers) == ["exact", "close"]
    assert list_accurate_peers({"SCAN": 0.92} | peers) == ["exact", "close", "rough"]
