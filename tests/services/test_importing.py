import io
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scan_core import Library
from scan_core.data.files import PhotoFile, list_zip_files
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Basis, Box, PhotoMetadata
from scan_core.data.sources import inspect_source
from scan_core.errors import ScanError
from scan_core.services.importing import ImportOptions, PatientGrouping, apply_import, plan_import, teach
from scan_core.storage.export import export_library
from scan_core.storage.records import compute_sha256
from tests.synthetic_images import draw_skin, encode_image

# An import's bookkeeping does not depend on the features.
MODEL = SimpleNamespace(
    encoder=SimpleNamespace(
        spec=SimpleNamespace(key="fake"),
        load_pixels=lambda file, box: np.zeros(1, np.uint8),
        encode=lambda pixels, job_size: np.zeros((len(pixels), 4), np.float32),
    ),
    embed_features=lambda features: features,
    not_skin=lambda embeddings: np.zeros(len(embeddings), bool),
)
ONE, EACH = ImportOptions(PatientGrouping.ONE), ImportOptions(PatientGrouping.EACH)


@cache
def create_jpeg(seed, is_copy=False):
    image = draw_skin("ring", seed, (160, 120))
    return encode_image(image.resize((120, 90)) if is_copy else image)


def create_files(contents):
    """An integer stands for the photo with that seed."""
    contents = {path: create_jpeg(value) if isinstance(value, int) else value for path, value in contents.items()}
    return {
        path: PhotoFile.from_bytes(path, content.encode() if isinstance(content, str) else content)
        for path, content in contents.items()
    }


def create_source(contents):
    return inspect_source(create_files(contents), "The source")


def create_table_source(table):
    return create_source({"a.jpg": 0, "b.jpg": 1, "labels.csv": table})


def dump_library(library):
    conditions = {condition.id: condition for condition in library.list_conditions()}
    return sorted(
        (photo.file_name, condition.name, condition.serious, photo.metadata.patient)
        for photo in library.list_photos()
        if (condition := conditions[photo.condition_id])
    )


@pytest.fixture
def library():
    return Library.in_memory()


PHOTO_CONTENTS = st.one_of(st.builds(create_jpeg, st.integers(0, 4), st.booleans()), st.sampled_from([b"", b"text"]))
DIRECTORIES = st.sampled_from(["", "Acne/", "Acne/P1/", "Eczema/", "train/Eczema/", "Unsorted/"])
ROW_LABELS = st.sampled_from([None, "Acne", "Eczema", "", "#N/A"])


@given(
    st.lists(st.lists(st.tuples(DIRECTORIES, PHOTO_CONTENTS, ROW_LABELS), max_size=7), min_size=2, max_size=3),
    st.booleans(),
)
def test_found_equals_imported_plus_present_plus_reported(imports, has_table):
    library = Library.in_memory()
    for items in imports:
        items = [("Acne/", create_jpeg(0), "Acne"), *items]
        contents = {f"{directory}{index}.jpg": content for index, (directory, content, _) in enumerate(items)}
        rows = [f"{path},{item[2]}" for path, item in zip(contents, items, strict=True) if item[2] is not None]
        table = {"labels.csv": "\n".join(["path,label", "missing.jpg,Acne", *rows])} if has_table else {}
        found_count, old_count = len(items) + has_table, library.count_photos()
        plan = plan_import(library, inspect_source(create_files(contents | table), "The source"))
        assert plan.found_count == found_count == len(plan.new_photos) + plan.present_count + len(plan.problems)
        assert library.count_photos() == old_count
        result = apply_import(library, MODEL, plan)
        assert found_count == len(result.added) + result.already_present + len(result.problems)
        assert library.count_photos() - old_count == len(result.added) == len(plan.new_photos)


def test_plan_summarizes_each_condition_and_merges_synonyms(library):
    teach(library, MODEL, create_source({"Basal cell carcinoma/P1/a.jpg": 0}))
    contents = {"BCC/p1/a.jpg": 0, "BCC/P2/b.jpg": 1, "Eczema/c.jpg": 2, "ECZEMA/d.jpg": b"text"}
    plan = plan_import(library, create_source(contents))
    assert [tuple(vars(condition).values()) for condition in plan.conditions] == [
        ("Basal cell carcinoma", False, 1, 1, 2),
        ("Eczema", True, 1, 0, 0),
    ]
    assert plan.summary == "Found 4: 2 to add, 1 already in the library, 1 left out."


def test_corrected_table_is_listed_applied_and_undone_as_a_whole(library):
    teach(library, MODEL, create_table_source("path,label,patient,serious\na.jpg,Acne,P1,no\nb.jpg,Acne,P1,no"))
    before = dump_library(library)
    table = "path,label,patient,serious\na.jpg,Acne,P2,yes\nb.jpg,Blue toes,P1,yes\nc.jpg,Acne,P3,"
    source = create_source({"a.jpg": 0, "b.jpg": 1, "c.jpg": 2, "labels.csv": table})
    plan = plan_import(library, source)
    assert list(map(str, plan.changes)) == [
        "b.jpg: the condition changes from “Acne” to “Blue toes”.",
        "a.jpg: the patient changes from “P1” to “P2”.",
        "Acne: the serious mark changes from no to yes.",
        "Blue toes: the serious mark is set to yes.",
    ]
    result = apply_import(library, MODEL, plan)
    assert dump_library(library) == [
        ("a.jpg", "Acne", True, "P2"),
        ("b.jpg", "Blue toes", True, "P1"),
        ("c.jpg", "Acne", True, "P3"),
    ]
    assert not plan_import(library, source).has_work
    library.undo_operation(result.operation_id)
    assert (dump_library(library), len(library.list_conditions())) == (before, 1)


def test_directories_fill_blanks_and_correct_only_on_request(library):
    teach(library, MODEL, create_source({"Acne/a.jpg": 0, "Acne/P1/b.jpg": 1, "Acne/c.jpg": 2}))
    source = create_source({"Acne/P2/a.jpg": 0, "Acne/P2/b.jpg": 1, "Eczema/c.jpg": 2})
    result = teach(library, MODEL, source)
    assert [row[1::2] for row in dump_library(library)] == [("Acne", "P2"), ("Acne", "P1"), ("Acne", "")]
    assert result.notes == ["Acne/P2/b.jpg keeps the library's patient, “P1”, not “P2”."]
    assert "already in the library as “Acne”" in result.problems[0]
    teach(library, MODEL, source, options=ImportOptions(corrections=True))
    assert [row[1::2] for row in dump_library(library)] == [("Acne", "P2"), ("Acne", "P2"), ("Eczema", "")]


def test_details_given_with_a_present_photo_are_stored(library):
    photo = LabelledPhoto(create_files({"a.jpg": 0})["a.jpg"], "Acne", PhotoMetadata(basis=Basis.SUGGESTION))
    teach(library, MODEL, [photo])
    box, options = Box(0, 0, 0.5, 0.5), ImportOptions(PatientGrouping.ONE, "P9", Basis.HISTOLOGY)
    teach(library, MODEL, [replace(photo, metadata=PhotoMetadata(box=box), description="red")], options=options)
    teach(library, MODEL, [photo])
    assert library.list_photos()[0].metadata == PhotoMetadata("P9", basis=Basis.HISTOLOGY, box=box)
    assert library.find_condition("Acne").description == "red"


def test_edit_made_after_the_plan_is_kept(library):
    teach(library, MODEL, create_table_source("path,label\na.jpg,Acne\nb.jpg,Acne"))
    plan = plan_import(library, create_table_source("path,label\na.jpg,Eczema\nb.jpg,Eczema"))
    library.move_photos([library.list_photos()[0].id], "Rosacea")
    assert "in the meantime" in apply_import(library, MODEL, plan).notes[0]
    assert [row[1] for row in dump_library(library)] == ["Rosacea", "Eczema"]


def test_resumed_import_keeps_one_patient(library):
    def interrupt(task, done, total):
        if task == "Teaching":
            raise KeyboardInterrupt

    source = create_source({f"Acne/{seed}.jpg": seed for seed in range(10)})
    with pytest.raises(KeyboardInterrupt):
        teach(library, MODEL, source, interrupt, ONE)
    assert 0 < library.count_photos() < 10
    teach(library, MODEL, source, options=ONE)
    assert (library.count_photos(), len(library.list_patients())) == (10, 1)


def test_copy_under_another_condition_is_reported(library):
    contents = {"Acne/small.jpg": create_jpeg(0, is_copy=True), "Acne/b.jpg": 1, "Eczema/a.jpg": 0}
    (problem,) = teach(library, MODEL, create_source(contents)).problems
    assert problem.startswith("Acne/small.jpg is a copy of Eczema/a.jpg")
    result = teach(library, MODEL, create_source({"Vitiligo/small.jpg": create_jpeg(1, is_copy=True)}))
    assert (result.added, result.operation_id) == ([], None)
    assert "is a copy of the library's b.jpg, which is labelled “Acne”" in result.problems[0]


def test_copies_are_one_patient(library):
    contents = {"Acne/a.jpg": 0, "Acne/a2.jpg": create_jpeg(0, is_copy=True), "Acne/b.jpg": 1}
    teach(library, MODEL, create_source(contents), options=EACH)
    teach(library, MODEL, create_source({"Acne/b2.jpg": create_jpeg(1, is_copy=True)}), options=EACH)
    first, first_copy, second, second_copy = (row[3] for row in dump_library(library))
    assert first == first_copy != second == second_copy


@pytest.mark.parametrize("header", ["sha256", "sha256,file_name"])
@pytest.mark.parametrize("is_first_present", [False, True])
def test_stale_hash_drops_no_photo(library, header, is_first_present):
    if is_first_present:
        teach(library, MODEL, create_source({"Acne/a.jpg": 0}))
    digest = compute_sha256(create_jpeg(0))
    teach(library, MODEL, create_table_source(f"path,label,{header}\nb.jpg,Acne,{digest}\na.jpg,Acne,{digest}"))
    assert sorted(row[0] for row in dump_library(library)) == ["a.jpg", "b.jpg"]


def test_anonymised_export_does_not_replace_patient_codes(library):
    teach(library, MODEL, create_source({"Acne/P1/a.png": encode_image(draw_skin("ring", 0), "PNG")}))
    export_library(library, archive := io.BytesIO())
    source = inspect_source(list_zip_files(archive, "export"), "export")
    assert source.photos[0].metadata.patient != "P1"
    plan = plan_import(library, source)
    assert (plan.present_count, plan.has_work, plan.notes) == (1, False, [])


def test_invalid_description_stores_nothing(library):
    with pytest.raises(ScanError, match="the limit is 2,000"):
        teach(library, MODEL, create_table_source(f"path,label,description\na.jpg,Acne,\nb.jpg,Eczema,{'x' * 2001}"))
    assert library.count_photos() == 0
