import pytest

from scan_core import ScanError, read_source
from scan_core.data.files import PhotoFile
from scan_core.data.layout import Layout, LevelRole
from scan_core.data.sources import inspect_source, merge_synonyms
from tests.data.source_files import list_photos, read_photos, write_files, write_zip

CONDITION, PATIENT, IGNORE = LevelRole.CONDITION, LevelRole.PATIENT, LevelRole.IGNORE

# Each case is a source's name, and the condition and patient expected for each of its directories.
LAYOUTS = {
    "documented": ("x", {"Eczema/Anna": ("Eczema", "Anna"), "Blue toes/p2": ("Blue toes", "p2")}),
    "outside the taxonomy": ("x", {"Blue toes/Anna": ("Blue toes", "Anna"), "Type B": ("Type B", "")}),
    "one condition": ("Morphea", {"Anna Berg": ("Morphea", "Anna Berg"), "Li Wei": ("Morphea", "Li Wei")}),
    "one condition, loose photos": ("Morphea photos 2024", {".": ("Morphea", "")}),
    "one condition, initials": ("Morphea", {"AK": ("Morphea", "AK"), "JS": ("Morphea", "JS"), "TB": ("Morphea", "TB")}),
    "one rare condition": ("Zorn syndrome", {"P01": ("Zorn syndrome", "P01"), "P02": ("Zorn syndrome", "P02")}),
    "one condition inside": ("x", {"Morphea/Anna": ("Morphea", "Anna"), "Morphea/Li": ("Morphea", "Li")}),
    "source named like a diagnosis": ("Eczema", {"Eczema": ("Eczema", ""), "Psoriasis": ("Psoriasis", "")}),
    "abbreviations": ("x", {"BCC/p1": ("BCC", "p1"), "SCC/AK": ("SCC", "AK")}),
    "splits": ("x", {"Training/Blue toes": ("Blue toes", ""), "valid/Type B/p1": ("Type B", "p1")}),
    "splits inside": ("x", {"Eczema/train": ("Eczema", ""), "Psoriasis/test/p1": ("Psoriasis", "p1")}),
    "generic wrappers": ("x", {"My photos/batch 2/Blue toes": ("Blue toes", ""), "Fotos/Type B": ("Type B", "")}),
    "named wrapper": ("x", {"Dr Berg/Eczema": ("Eczema", ""), "Dr Berg/Blue toes": ("Blue toes", "")}),
    "years": ("x", {"2023/Eczema": ("Eczema", ""), "2024/Blue toes/p1": ("Blue toes", "p1")}),
    "mixed depths": (
        "x",
        {"Eczema/p1": ("Eczema", "p1"), "Berg/Psoriasis": ("Psoriasis", ""), "Berg/Blue toes": ("Blue toes", "")},
    ),
    "camera directories": ("x", {"Eczema/DCIM/100APPLE": ("Eczema", ""), "Acne/p1/2024-01-05": ("Acne", "p1")}),
    "dates and sites inside": ("x", {"Eczema/2024/Anna": ("Eczema", "Anna"), "Acne/face/2001": ("Acne", "2001")}),
    "diagnosis codes": ("x", {"L20.9/p1": ("L20.9", "p1"), "L40.0": ("L40.0", "")}),
    "patients outside": ("x", {"P01/Eczema": ("Eczema", "P01"), "P02/Blue toes": ("Blue toes", "P02")}),
    "spellings": ("x", {"Acne/A\u0308 b": ("Acne", "\xc4 b"), "Eczema/\xe4  B": ("Eczema", "\xc4 b")}),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_layout_is_inferred_in_a_directory_a_zip_and_an_upload(tmp_path, case):
    name, directories = LAYOUTS[case]
    paths = [f"{directory}/{index}.jpg".removeprefix("./") for index, directory in enumerate(directories)]
    expected = [(f"{index}.jpg", *labels) for index, labels in enumerate(directories.values())]
    assert read_photos(write_files(tmp_path / name, paths)) == expected
    assert read_photos(write_zip(tmp_path / f"{name}.ZIP", paths)) == expected
    if name == "x":
        assert list_photos(inspect_paths([f"photos/{path}" for path in paths])) == expected


def inspect_paths(paths, **options):
    return inspect_source({path: PhotoFile.from_bytes(path, b"x") for path in paths}, "The upload", **options)


@pytest.mark.parametrize(
    ("name", "directories", "layout", "expected"),
    [
        ("x", ["Anna/Eczema", "Li/Acne"], Layout((PATIENT, CONDITION)), [("Eczema", "Anna"), ("Acne", "Li")]),
        ("x", ["P01", "P02"], Layout(condition="Blue toes"), [("Blue toes", "P01"), ("Blue toes", "P02")]),
        ("x", ["Berg, Anna"], Layout(condition="Type B"), [("Type B", "Berg, Anna")]),
        (
            "x",
            ["Type B/Anna/one", "Type B/Li/two"],
            Layout((CONDITION, PATIENT)),
            [("Type B", "Anna"), ("Type B", "Li")],
        ),
        ("x", ["0", "1"], Layout((CONDITION,)), [("0", ""), ("1", "")]),
        ("x", ["Melanoma/Lentigo maligna"], Layout((IGNORE, CONDITION)), [("Lentigo maligna", "")]),
        ("Zorn syndrome", ["Anna", "Li"], Layout((PATIENT,), "Zorn"), [("Zorn", "Anna"), ("Zorn", "Li")]),
    ],
)
def test_ambiguous_layout_is_refused_until_the_user_gives_one(tmp_path, name, directories, layout, expected):
    source = write_files(tmp_path / name, [f"{directory}/{index}.jpg" for index, directory in enumerate(directories)])
    with pytest.raises(ScanError, match="--layout"):
        read_source(source)
    assert [labels[1:] for labels in read_photos(source, layout=layout)] == expected


def test_upload_with_two_readings_asks_and_describes_its_levels():
    paths = ["Blue toes/Anna/a.jpg", "Blue toes/Li/b.jpg"]
    source = inspect_paths(paths)
    assert (source.photos, "“Blue toes” one condition" in source.question) == ([], True)
    assert [(level.role, level.examples) for level in source.levels] == [
        (CONDITION, ["Blue toes"]),
        (PATIENT, ["Anna", "Li"]),
    ]
    expected = [("a.jpg", "Blue toes", "Anna"), ("b.jpg", "Blue toes", "Li")]
    assert list_photos(inspect_paths(paths, known_conditions=["blue toes"])) == expected


def test_directories_give_the_split_and_the_kind(tmp_path):
    source = read_source(write_files(tmp_path, ["test/Eczema/Dermoscopy/a.jpg", "train/Eczema/clinical photos/b.jpg"]))
    assert [(photo.split, photo.metadata.kind) for photo in source.photos] == [
        ("test", "dermoscopic"),
        ("train", "clinical"),
    ]


def test_system_files_are_not_photos(tmp_path):
    system_paths = [
        ".DS_Store",
        "Acne/._a.jpg",
        "Acne/Thumbs.db",
        "__MACOSX/Acne/a.jpg",
        "Acne/@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg",
        "Acne/.@__thumb/a.jpg",
        "#recycle/Acne/b.jpg",
        "#snapshot/Acne/a.jpg",
        "@Recycle/b.jpg",
        "$Recycle.Bin/S-1-5/$R1.jpg",
        "System Volume Information/x",
    ]
    for source in (
        write_files(tmp_path / "x", ["Acne/a.jpg", *system_paths]),
        write_zip(tmp_path / "x.zip", ["Acne/a.jpg", *system_paths]),
    ):
        assert read_photos(source) == [("a.jpg", "Acne", "")]


def test_photo_without_a_condition_directory_is_reported(tmp_path):
    paths = ["Eczema/a.jpg", "b.jpg", "Unsorted/c.jpg", "Patient 7/d.jpg", "Eczema/letter.pdf"]
    source = read_source(write_files(tmp_path, paths))
    assert list_photos(source) == [("a.jpg", "Eczema", "")]
    assert sorted(problem.split(" is not inside")[0][-5:] for problem in source.problems) == ["b.jpg", "c.jpg", "d.jpg"]
    assert source.skipped == [f"{tmp_path.as_posix()}/Eczema/letter.pdf is not a photo."]


def test_spellings_are_one_condition_and_synonyms_can_be_merged(tmp_path):
    paths = ["Basal cell carcinoma/a.jpg", "basal_cell  CARCINOMA/b.jpg", "BCC/c.jpg"]
    photos = read_source(write_files(tmp_path, paths)).photos
    assert len({photo.label for photo in photos}) == 2
    assert len({photo.label for photo in merge_synonyms(photos)}) == 1
