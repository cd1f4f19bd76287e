import io

import openpyxl
import pytest

from scan_core import ScanError, read_source
from scan_core.data.files import PhotoFile
from scan_core.data.layout import Layout
from scan_core.data.tables import read_table, serialize_csv
from tests.data.source_files import list_photos, read_photos, write_files, write_zip

PATHS = ["one/a.jpg", "one/b.jpg", "twö/c.jpg"]
EXPECTED = [("a.jpg", "Eczéma", "p1"), ("b.jpg", "Eczéma", "p1"), ("c.jpg", "Sjögren’s", "p2")]
TABLE = "path,label,group\none/a.jpg,Eczéma,p1\none/b.jpg,Eczéma,p1\ntwö/c.jpg,Sjögren’s,p2\n"
ROWS = [line.split(",") for line in TABLE.splitlines()]

VARIANTS = {
    "plain": TABLE,
    "semicolons": TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "bom and crlf": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "cp1252": TABLE.encode("cp1252"),
    "utf-16": TABLE.replace(",", "\t").encode("utf-16"),
    "utf-16 without bom": TABLE.encode("utf-16-le"),
    "backslashes": TABLE.replace("/", "\\"),
    "another computer's paths": TABLE.replace("\no", "\nC:/Photos/o").replace("/", "\\"),
    "decomposed paths": TABLE.replace("twö", "two\u0308"),
    "letter case": TABLE.replace("a.jpg", "A.JPG"),
    "no extensions": TABLE.replace(".jpg", ""),
    "bare names": TABLE.replace("one/", "").replace("twö/", "").replace(".jpg", ""),
    "header spelling": TABLE.replace("path,label,group", " File-Name ,Diagnosis,Patient ID"),
    "unknown path header": TABLE.replace("path,label,group", "Aufnahme,dx,lesion_id"),
    "blank rows": TABLE.replace("\n", "\n\n,,\n"),
    "title": "Photos, of the, clinic, 2026\n\n" + TABLE,
    "separator hint": "sep=;\n" + TABLE.replace(",", ";"),
    "repeated header": TABLE.replace("twö", "path,label,group\ntwö"),
    "multi-line cell": TABLE.replace("group", "group,notes").replace("p1\n", 'p1,"red, dry\nand, so, on"\n'),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_table_variants_give_the_same_photos(tmp_path, variant):
    table = {"labels.csv": VARIANTS[variant]}
    directory = write_files(tmp_path / "photos", PATHS, table)
    for path in (directory, directory / "labels.csv", write_zip(tmp_path / "x.zip", PATHS, table)):
        assert read_photos(path) == EXPECTED


@pytest.mark.parametrize("name", ["metadata.csv", "Labels.TAB", "list.txt", "meta/photos.tsv"])
def test_table_is_found_under_any_name(tmp_path, name):
    assert read_photos(write_files(tmp_path, PATHS, {name: TABLE, "README.txt": "Our photos"})) == EXPECTED


def test_every_table_is_read_and_unlisted_photos_are_reported(tmp_path):
    tables = {
        "labels.csv": "path,label\na.jpg,Acne\n",
        "more.csv": "path,label\na.jpg,Outdated\nb.jpg,Acne\n",
        "deep/er/labels.csv": "path,label\na.jpg,Vitiligo\nb.jpg,Vitiligo\n",
    }
    source = read_source(write_files(tmp_path, ["a.jpg", "b.jpg", "deep/er/a.jpg", "Eczema/c.jpg"], tables))
    assert list_photos(source) == [("a.jpg", "Acne", ""), ("a.jpg", "Vitiligo", ""), ("b.jpg", "Acne", "")]
    missing, unlisted = source.problems
    assert missing.endswith("er/labels.csv, row 3 (b.jpg): No such file.")
    assert "Eczema/c.jpg is not listed in" in unlisted


def test_table_given_by_itself_is_a_selection(tmp_path):
    source = read_source(write_files(tmp_path, ["a.jpg", "b.jpg"], {"x.csv": "path,label\na.jpg,Acne"}) / "x.csv")
    assert (source.problems, ["b.jpg is not listed" in message for message in source.skipped]) == ([], [True])


def test_unrecognised_columns_are_asked_for_and_no_directory_becomes_the_label(tmp_path):
    write_files(tmp_path, ["Aufnahmen/a.jpg"], {"liste.csv": "Aufnahme;Befund;Nr\nAufnahmen/a.jpg;Akne;7"})
    with pytest.raises(ScanError, match=r"liste\.csv needs .* Aufnahme, Befund, Nr\. Use --column"):
        read_source(tmp_path)
    assert read_photos(tmp_path, layout=Layout(columns={"befund": "label", "Nr": "group"})) == [("a.jpg", "Akne", "7")]


def test_table_without_labels_gives_the_patients_of_photos_in_condition_directories(tmp_path):
    write_files(tmp_path, ["Acne/a.jpg", "Eczema/b.jpg"], {"metadata.csv": "filename,patient\na.jpg,P1"})
    assert read_photos(tmp_path) == [("a.jpg", "Acne", "P1"), ("b.jpg", "Eczema", "")]


def test_encoding_can_be_named(tmp_path):
    write_files(tmp_path, ["a.jpg"], {"labels.csv": "path;label\na.jpg;Łuszczyca".encode("cp1250")})
    assert "is read as cp1252" in read_source(tmp_path).notes[0]
    assert read_photos(tmp_path, layout=Layout(encoding="cp1250")) == [("a.jpg", "Łuszczyca", "")]


def read_rows(directory, header, rows):
    """Read a table that has a photo for each row, and the given cells after its path."""
    paths = [f"{index}.jpg" for index in range(len(rows))]
    lines = [f"path,{header}", *(f"{path},{row}" for path, row in zip(paths, rows, strict=True))]
    return read_source(write_files(directory, paths, {"labels.csv": "\n".join(lines)}))


def test_patient_codes_are_normalized_and_error_values_are_not_patients(tmp_path):
    codes = {"101": "101", "101.0": "101", "１０１": "101", "#12": "#12", "ab": "ab", "AB": "ab"}
    codes |= dict.fromkeys(["n/a", "#NV", "#N/D", "#REF!", "#¿NOMBRE?", "#Н/Д", "Err:502", "####"], "")
    source = read_rows(tmp_path, "label,patient", [f"Acne,{code}" for code in codes])
    assert [photo.metadata.patient for photo in source.photos] == list(codes.values())


def test_optional_columns(tmp_path):
    rows = ["A,WAHR,Base val,IV,61,P1,L1", "B,faux,base_val,4.0,60-69,,L2"]
    source = read_rows(tmp_path, "label,serious,split,skin_type,age,patient,lesion_id", rows)
    assert [(p.serious, p.skin_type, p.age, p.metadata.patient) for p in source.split("base_val").photos] == [
        (True, 4, 61, "P1"),
        (False, 4, None, "lesion L2"),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (",,", "The label is empty"),
        ("#N/A,,", "is not a diagnosis"),
        ("#WERT!,,", "is not a diagnosis"),
        ("?,,", "is not a diagnosis"),
        ("Lupus, discoid,clinical,0 0 1 1", "more cells than the header"),
        ("A,xray,", "The kind “xray”"),
        ("A,,0 0 2 1", "The box"),
    ],
)
def test_bad_row_is_reported_and_the_others_are_read(tmp_path, row, cause):
    source = read_rows(tmp_path, "label,kind,box", ["A,,", row, "B,,"])
    assert [photo.label for photo in source.photos] == ["A", "B"]
    (problem,) = source.problems
    assert "labels.csv, row 3 (1.jpg): " in problem
    assert cause in problem


def test_photo_listed_under_two_conditions_gets_neither(tmp_path):
    table = "path,label\na.jpg,Acne\nb.jpg,Acne\na.jpg,Rosacea"
    source = read_source(write_files(tmp_path, ["a.jpg", "b.jpg"], {"labels.csv": table}))
    assert (list_photos(source), len(source.problems)) == ([("b.jpg", "Acne", "")], 2)


@pytest.mark.parametrize(
    "rows",
    [['A,"itchy', "B,dry"], ['A,"itchy', 'B,"dry"', "C,x"], ['A,"itchy', 'B,2"', "C,x"]],
    ids=["to the end", "to a quoted cell", "to a stray quote"],
)
def test_unclosed_quote_is_refused(tmp_path, rows):
    with pytest.raises(ScanError, match=r"labels\.csv, row 3, has a quote that is not closed"):
        read_rows(tmp_path, "label,notes", ["A,x", *rows])


@pytest.mark.parametrize(
    ("table", "cause"),
    [("name,what\na,b", "columns path and label"), ("", "columns path and label")]
    + [
        (f"path,{header}\na.jpg,A,B", "more than one column for label")
        for header in ("label,Label", "diagnosis,condition")
    ],
)
def test_unusable_header_is_refused(tmp_path, table, cause):
    with pytest.raises(ScanError, match=cause):
        read_source(write_files(tmp_path, ["a.jpg"], {"labels.csv": table}))


def write_workbook(directory, sheets, hidden=(), merged=()):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for reference in merged:
        sheet.merge_cells(reference)
    workbook.active = sheet
    workbook.save(write_files(directory, PATHS) / "list.xlsx")
    return directory / "list.xlsx"


def test_every_visible_sheet_is_read(tmp_path):
    draft = [ROWS[0], [PATHS[0], "Tinea"]]
    sheets = {"Draft": draft, "Legend": [["p1", "Anna"]], "2025": [["Title"], *ROWS[:3]], "2026": [ROWS[0], ROWS[3]]}
    source = read_source(write_workbook(tmp_path, sheets, hidden=["Draft"]))
    assert (list_photos(source), source.problems, len(source.skipped)) == (EXPECTED, [], 2)


def test_merged_cells_apply_to_each_row(tmp_path):
    workbook = write_workbook(tmp_path, {"a": [["Title"], *ROWS]}, merged=["A1:C1", "B3:B4", "C3:C4"])
    assert read_photos(workbook) == EXPECTED


def test_damaged_workbook_is_named(tmp_path):
    path = write_workbook(tmp_path, {"a": ROWS})
    content = path.read_bytes()
    offset = content.index(b"sheet1.xml") + 40
    for damaged in (content[:500], content[:offset] + bytes(20) + content[offset + 20 :], b"text"):
        path.write_bytes(damaged)
        for source in (path, tmp_path):
            with pytest.raises(ScanError, match=r"list\.xlsx is not an Excel workbook"):
                read_source(source)


def test_text_is_never_a_formula_and_is_read_back_unchanged():
    texts = ["=1+1", "+x", "-x", "@x", "'=x", 'a,"b";=c', "plain"]
    content = serialize_csv(["text"], [[text] for text in texts])
    assert not any(line[1] in "=+-@" for line in io.StringIO(content.decode("utf-8-sig")))
    assert [row["text"] for row in read_table(PhotoFile.from_bytes("t.csv", content), ["text"])] == texts
