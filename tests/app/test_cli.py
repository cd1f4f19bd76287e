import csv
import json
import shutil
import subprocess
import sys

from tests.synthetic_images import create_photo_file, write_source


def test_teach_classify_check_export(scan, tmp_path):
    source, queries = write_source(tmp_path / "photos", 2), tmp_path / "queries"
    (source / "Red ring" / "notes.jpg").write_text("not a photo")
    status, output, errors = scan("teach", source, "--basis", "histology")
    assert (status, output) == (1, "Added 6 photos to 3 conditions. Left out: 1.\n")
    assert "notes.jpg is not a photo" in errors

    queries.mkdir()
    (queries / "a.jpg").touch()
    (queries / "b.jpg").write_bytes(create_photo_file("ring", 9).read())
    status, output, _ = scan("classify", queries, "--json", "--taught-only", "--csv", tmp_path / "out.csv")
    bad, good = map(json.loads, output.splitlines())
    assert (status, bad) == (1, {"photo": str(queries / "a.jpg"), "error": f"{queries / 'a.jpg'} is empty."})
    assert (good["not_skin"], good["unfamiliar"], len(good["ranking"])) == (False, False, 3)
    best = good["ranking"][0]
    assert (best["condition"], best["built_in"], best["evidence"][0]["name"][:5]) == ("Red ring", False, "ring-")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as table:
        assert [row["suggestion"] for row in csv.DictReader(table)] == ["", "Red ring"]

    assert "Red ring (2 photos, 2 patients)" in scan("classify", queries / "b.jpg", "--report", tmp_path / "r.html")[1]
    assert "Case report" in (tmp_path / "r.html").read_text()
    assert [json.loads(line)["patients"] for line in scan("check", "--json")[1].splitlines()] == [2, 2, 2]
    assert scan("export", "--out", tmp_path / "x.zip", "--condition", "red_ring")[1].startswith("Wrote 2 photos")
    assert scan("teach", tmp_path / "x.zip")[:2] == (0, "No photo was added. Already in the library: 2.\n")


def test_dry_run_prints_the_plan_and_stores_nothing(scan, tmp_path, home):
    source = write_source(tmp_path / "photos", 2, ["Red ring"]) / "Red ring"
    status, output, errors = scan("teach", source, "--dry-run", "--condition", "Tinea corporis", "--layout", "patient")
    assert (status, errors, home.exists()) == (0, "", False)
    assert output.splitlines() == [
        "Directories: patient, as in ring0.",
        "  Tinea corporis (new): 2 photos to add, 2 patients",
        "Found 2: 2 to add, 0 already in the library, 0 left out.",
    ]


def test_corrected_table_is_applied_and_can_be_undone(scan, tmp_path):
    (tmp_path / "a.jpg").write_bytes(create_photo_file("ring", 0).read())
    table, flags = tmp_path / "list.csv", ("--column", "Befund=label")
    table.write_text("path,Befund\na.jpg,Eczema")
    scan("teach", table, *flags)
    table.write_text("path,Befund\na.jpg,Psoriasis")
    status, output, errors = scan("teach", table, *flags)
    assert (status, output) == (0, "No photo was added. Already in the library: 1. Changes made: 1.\n")
    assert scan("undo", errors.split()[-1])[0] == 0
    assert "the condition changes from “Eczema” to “Psoriasis”" in scan("teach", table, *flags, "--dry-run")[1]


def test_outputs_never_replace_a_users_file(scan, tmp_path, taught_library_path):
    (photo := tmp_path / "a.jpg").write_bytes(create_photo_file("ring", 9).read())
    library = shutil.copy(taught_library_path, tmp_path / "library.zip")
    content = photo.read_bytes()
    for arguments in [
        ("classify", photo, "--csv", photo),
        ("classify", photo, "--report", photo),
        ("map", "--out", photo),
        ("export", "--out", library),
    ]:
        status, _, errors = scan(*arguments, "--library", library)
        assert (status, "was not replaced" in errors) == (1, True), arguments
    assert (photo.read_bytes(), library.read_bytes()[:6]) == (content, b"SQLite")


def test_invalid_arguments_give_a_message(scan, tmp_path):
    (photo := tmp_path / "a.jpg").write_bytes(create_photo_file("ring", 9).read())
    for arguments, message in [
        (("teach", tmp_path / "nowhere"), "does not exist"),
        (("teach", tmp_path), "holds no labelled photos"),
        (("teach", tmp_path, "--layout", "diagnosis"), "should be one of: condition, patient"),
        (("teach", tmp_path, "--column", "Befund"), "should be HEADER=ROLE"),
        (("classify", photo, "--library", tmp_path / "typo.sqlite"), "There is no library"),
        (("classify", photo, "--taught-only"), "Nothing has been taught"),
        (("classify", photo, "--model", tmp_path), "is not a SCAN model"),
        (("classify", photo, "--box", "1,2"), "should be left, top, right and bottom"),
        (("serve", "--demo", "--library", photo), "never opens a library of yours"),
    ]:
        status, output, errors = scan(*arguments)
        assert (status, output, message in errors) == (1, "", True), errors


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "app", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "classify" in finished.stdout
    assert not {"numpy", "torch", "gradio"} & {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
