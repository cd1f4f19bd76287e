import random
from dataclasses import replace

import numpy as np
import pytest

from scan_core import Library, ScanError
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import PhotoMetadata
from scan_core.storage.database import Database
from scan_core.storage.feature_cache import FeatureCache
from scan_core.storage.records import NewPhoto, compute_sha256
from tests.storage.helpers import add_case, add_photo, dump_tables, get_labels


def find_traces(directory, traces):
    return [trace for trace in traces if any(trace in path.read_bytes() for path in directory.iterdir())]


def test_erasure_leaves_no_bytes(tmp_path):
    library = Library.open(tmp_path / "library.sqlite")
    with library.record_operation("import", "Imported a directory of family pictures") as operation:
        taught, trashed = add_photo(library, 11, "Lupus", "Chart 4711"), add_photo(library, 12, "Lupus", "chart  4711")
        kept = add_photo(library, 3, "Lupus", "Chart 47110")
    library.remove_photos([trashed.id])
    case = add_case(library, [13], "Chart 4711", notes="Lives at the old mill")
    library.cases.update_case(case.id, replace(case.details, notes="Has moved"))
    library.cases.delete_case(add_case(library, [14], "Chart 4711", body_site="Left earlobe").id)
    copy = add_photo(library, 13, "Morphea")
    features = np.float32([0.123, 0.456, 0.789])
    FeatureCache(library.database, "encoder").store_photo_features(taught, features)
    library.set_fingerprints({taught.id: b"her fingerprint"})
    library.record_event("export", "Sent Chart 4711 to a colleague")
    traces = [b"Chart 4711 ", b"chart  4711", b"old mill", b"Has moved", b"earlobe", b"family", b"her fingerprint"]
    traces += [features.tobytes(), b"11.png", b"13.png", taught.sha256.encode()]
    traces += [library.get_jpeg(photo.id) for photo in (taught, trashed, copy)]
    assert find_traces(tmp_path, traces) == traces

    erasure = library.erase_patient("CHART 4711")
    assert (erasure.photo_count, erasure.case_count, find_traces(tmp_path, traces)) == (5, 2, [])
    assert (library.list_patients(), library.list_photos(), library.trash.list_items()) == (["Chart 47110"], [kept], [])
    assert library.list_history()[0].description == "Erased a patient, with 5 photos and 2 cases"
    library.undo_operation(operation.id)
    assert get_labels(library) == {}


def test_erasure_removes_fragments_left_by_page_splits(tmp_path):
    """With `secure_delete` alone, some of these codes stay in the unused space of b-tree pages."""
    library, generator = Library.open(tmp_path / "library.sqlite"), random.Random(2)
    codes = [f"PATIENT{number:02}X" for number in range(30)]
    with library.history.record_edit("import"):
        for number in range(1500):
            code = generator.choice(codes)
            jpeg = f"{code * generator.randrange(1, 20)}{number}".encode()
            labelled = LabelledPhoto(PhotoFile.from_bytes(f"{code}{number}", jpeg), "Lupus", PhotoMetadata(code))
            library.add_photo(NewPhoto(labelled, compute_sha256(jpeg), jpeg))
    library.remove_photos(generator.sample(range(1, 1501), 300))
    for code in codes[:25]:
        library.erase_patient(code)
        assert find_traces(tmp_path, [code.encode()]) == []


def test_erasure_covers_a_code_that_only_the_undo_data_holds(library):
    photo = add_photo(library, 1, "Lupus", "Wrong code")
    library.set_metadata(photo.id, PhotoMetadata("Right code"))
    assert library.erase_patient("Wrong code").photo_count == 0
    assert (b"Wrong code" in library.database.serialize(), get_labels(library)) == (False, {1: "Lupus"})


def test_erasure_removes_a_condition_named_after_the_patient(library):
    add_photo(library, 1, "Chart 4711", "Chart 4711")
    library.merge_conditions(library.find_condition("Chart 4711").id, add_photo(library, 2, "Lupus").condition_id)
    library.erase_patient("Chart 4711")
    content = library.database.serialize()
    assert (b"Chart 4711" in content, b"chart4711" in content, get_labels(library)) == (False, False, {2: "Lupus"})


def test_interrupted_erasure_is_finished_on_the_next_open(tmp_path, monkeypatch):
    library, calls = Library.open(tmp_path / "library.sqlite"), []
    add_photo(library, 1, "Lupus", "A-1")

    def fail_first_call(_):
        calls.append(None)
        if len(calls) == 1:
            raise ScanError("disk full")

    monkeypatch.setattr(Database, "vacuum", fail_first_call)
    with pytest.raises(ScanError, match="fragments may remain"):
        library.erase_patient("A-1")
    for _ in range(2):
        Library.open(library.path).close()
    assert (library.list_patients(), len(calls)) == ([], 2)


@pytest.mark.parametrize("code", ["", " ", "A", "%"])
def test_unknown_code_erases_nothing(library, code):
    add_photo(library, 1, "Lupus")
    add_photo(library, 2, "Lupus", "A-1")
    before = dump_tables(library)
    with pytest.raises(ScanError, match="code"):
        library.erase_patient(code)
    assert dump_tables(library) == before


def test_emptying_the_trash_leaves_no_bytes(tmp_path):
    library = Library.open(tmp_path / "library.sqlite")
    photo = add_photo(library, 1, "Lupus", "Chart 4711")
    traces = [library.get_jpeg(photo.id), b"Chart 4711", b"1.png"]
    library.delete_condition(photo.condition_id)
    assert find_traces(tmp_path, traces) == traces
    library.trash.empty()
    assert find_traces(tmp_path, traces) == []
