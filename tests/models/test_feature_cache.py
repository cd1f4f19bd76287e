import sqlite3
from contextlib import closing

import numpy as np
import pytest

from scan_core.data.sources import Source
from scan_core.models.encoders.feature_cache import encode_source
from tests.synthetic_images import create_labelled_photos


def overwrite_rows(path, expression):
    with closing(sqlite3.connect(path)) as cache, cache:
        cache.execute(f"UPDATE features SET row = {expression}")


DAMAGE = {
    "not a database": lambda path: path.write_bytes(b"x" * 5000),
    "truncated file": lambda path: path.write_bytes(path.read_bytes()[:6000]),
    "overwritten pages": lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff")),
    "truncated row": lambda path: overwrite_rows(path, "substr(row, 1, 10)"),
    "NaN": lambda path: overwrite_rows(path, "CAST(x'ffffffff' || substr(row, 5) AS BLOB)"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_rebuilt(damage, model, tmp_path, monkeypatch):
    def encode():
        steps = []
        features = encode_source(model.encoder, source, lambda *step: steps.append(step))[1]
        return features, len(steps)

    monkeypatch.setenv("SCAN_CACHE", str(tmp_path))
    source = Source(create_labelled_photos("Dark spot", [0]))
    expected, _ = encode()
    DAMAGE[damage](tmp_path / "features.sqlite")
    (rebuilt, encoded_count), (cached, reencoded_count) = encode(), encode()
    assert (encoded_count, reencoded_count) == (1, 0)
    assert np.array_equal(rebuilt, expected) and np.array_equal(cached, expected)
