"""`scan cases`, `undo`, `history`, `trash`, `erase`, `export`, `restore` and `--version`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from scan_core import Library
from tests.storage.helpers import add_case, add_photo, dump_tables, get_labels
from tests.synthetic_images import create_photo_file

DOCUMENT_PATH = Path(__file__).parents[2] / "docs" / "library.md"


@pytest.fixture
def library(home):
    opened = Library.open()
    add_photo(opened, 1, "Lupus", "A-1")
    add_photo(opened, 2, "Lupus", "B-2")
    return opened


def test_case_from_biopsy_to_diagnosis(scan, tmp_path):
    (photo := tmp_path / "a.jpg").write_bytes(create_photo_file("ring", 9).read())
    details = ("--patient", "A-1", "--site", "Left shin", "--age", 54, "--date", "2026-03-04")
    status, output, _ = scan("cases", "add", photo, *details, "--status", "awaiting_histology", "--json")
    saved = json.loads(output)
    assert (status, saved["status"], saved["age"], saved["date"]) == (0, "awaiting_histology", 54, "2026-03-04")
    assert (
        scan("cases", "list", "shin")[1] == "Case 1  2026-03-04  A-1  age 54  Left shin  1 photo  Awaiting histology\n"
    )

    assert scan("cases", "diagnose", 1, saved["top_conditions"][1], "--basis", "histology")[0] == 0
    assert scan("cases", "edit", 1, "--notes", "Itchy\x1b[2J")[1].endswith("Itchy\N{REPLACEMENT CHARACTER}[2J\n")
    shown = json.loads(scan("cases", "show", 1, "--json")[1])
    assert (shown["result"], shown["body_site"], shown["photos"][0]["taught"]) == (saved["result"], "Left shin", True)
    assert saved["top_conditions"][0] in scan("cases", "show", 1)[1]
    accuracy = json.loads(scan("cases", "accuracy", "--json")[1])["histology"]
    assert (accuracy["top1"]["correct"], accuracy["top3"]["correct"], accuracy["cases"]) == (0, 1, 1)
    assert "Among the first three: 1 of 1, 100% (21–100%)" in scan("cases", "accuracy")[1]


def test_undo_history_and_trash(scan, library):
    add_case(library, [3])
    assert scan("cases", "delete", 1)[0] == 0
    library.remove_photos([1, 2])
    assert [json.loads(line)["kind"] for line in scan("trash", "list", "--json")[1].splitlines()] == [
        "photo",
        "photo",
        "case",
    ]
    assert scan("undo") == (0, "Undid step 5: Removed 2 photos from “Lupus”\n", "")
    assert scan("trash", "restore", "--case", 1) == (0, "Restored 0 photos and 1 case.\n", "")
    assert (library.count_photos(), library.cases.count_cases()) == (2, 1)
    assert re.search(r"4 .*command line\)?  Deleted case 1  \[can be undone]", scan("history")[1])


def test_permanent_deletion_needs_confirmation(scan, library):
    library.remove_photos([2])
    for arguments in ("erase", "A-1"), ("trash", "empty"):
        before = library.count_stored_photos()
        status, _, errors = scan(*arguments)
        assert (status, "Add --yes" in errors, library.count_stored_photos()) == (1, True, before)
        assert (scan(*arguments, "--yes")[0], library.count_stored_photos()) == (0, before - 1)


def test_backup_and_restore(scan, library, tmp_path):
    backup, restored = tmp_path / "backup.zip", tmp_path / "restored.sqlite"
    for _ in range(2):
        assert scan("export", "--backup", "--out", backup) == (0, f"Wrote 2 photos and 0 cases to {backup}.\n", "")
    assert scan("restore", backup, "--verify-only") == (0, "Verified 2 photos and 0 cases.\n", "")
    assert "never replaces" in scan("restore", backup)[2]
    assert scan("restore", backup, "--library", restored)[0] == 0
    assert dump_tables(Library.open(restored)) == dump_tables(library)

    library.database.fetch_rows("UPDATE pixels SET jpeg = x'00' WHERE photo_id = 1")
    status, _, errors = scan("export", "--backup", "--out", tmp_path / "damaged.zip")
    assert (status, "Photo 1 (1.png) is damaged" in errors) == (1, True)


def test_export_replaces_neither_a_library_nor_a_backup(scan, library, tmp_path):
    add_photo(Library.open(other := tmp_path / "library.zip"), 1, "Morphea")
    scan("export", "--backup", "--out", backup := tmp_path / "backup.zip")
    Library.open(empty := tmp_path / "empty.sqlite")
    for target, flags in (other, ()), (other, ["--backup"]), (backup, ()), (backup, ["--backup", "--library", empty]):
        before = target.read_bytes()
        assert (scan("export", "--out", target, *flags)[0], target.read_bytes()) == (1, before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("cases", "show", 7), "no case 7"),
        (("cases", "show", 10**30), "no record"),
        (("cases", "list", "--library", "typo.sqlite"), "There is no library"),
        (("cases", "add", "a.jpg", "--age", 200), "from 0 to 130"),
        (("cases", "add", "a.jpg", "--basis", "histology"), "needs --diagnosis"),
        (("undo", 99), "no step 99"),
        (("erase", "C-3", "--yes"), "no patient"),
        (("trash", "restore", "--photo", 1), "not in the trash"),
        (("restore", "missing.zip"), "missing.zip"),
        (("export", "--out", "x.zip", "--condition", "Morphea"), "no condition"),
    ],
)
def test_mistake_gets_a_message(scan, library, arguments, message):
    status, _, errors = scan(*arguments)
    assert (status, message in errors, get_labels(library)) == (1, True, {1: "Lupus", 2: "Lupus"})


def test_documented_python_example_runs(tmp_path, monkeypatch, capsys, model):
    (example,) = re.findall(r"```python\n(.*?)```", DOCUMENT_PATH.read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "new.jpg").write_bytes(create_photo_file("ring", 9).read())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("scan_core.services.clinic.load_model", lambda _: model)
    exec(example, {})
    assert " of 1, " in capsys.readouterr().out


def test_version(scan):
    assert re.fullmatch(r"scan \d+\.\d+\.\d+\n", scan("--version")[1])


def test_library_commands_load_no_model(library, tmp_path):
    script = """
import sys
from app.cli.main import commands
backup, restored = sys.argv[1:]
for arguments in (
    ["export", "--backup", "--out", backup],
    ["restore", backup, "--library", restored],
    ["cases", "diagnose", "1", "Morphea"],
    ["cases", "accuracy"],
):
    assert not commands(arguments, standalone_mode=False)
assert "torch" not in sys.modules and "scan_core.models.serialization" not in sys.modules
"""
    add_case(library, [3])
    subprocess.run([sys.executable, "-c", script, tmp_path / "backup.zip", tmp_path / "restored.sqlite"], check=True)
