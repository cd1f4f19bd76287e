import json

from benchmarks import results
from benchmarks.speed.__main__ import measure_entries


def test_failed_entry_is_reported_and_the_later_ones_are_saved(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(results, "RESULTS_DIRECTORY", tmp_path)
    entries = {"first": lambda: 1, "failing": lambda: 1 / 0, "last": lambda: 3}
    assert measure_entries(entries, results.Results("speed")) == ["failing"]
    saved = json.loads((tmp_path / "speed.json").read_bytes())
    assert saved.keys() - {"machine"} == {"first", "last"}
    assert "ZeroDivisionError" in capsys.readouterr().err
