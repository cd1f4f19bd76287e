"""The state that a `Clinic` updates incrementally equals the state that a new one builds from the file."""

import tempfile
import zlib
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from scan_core import Clinic, Library, ScanError
from scan_core.classifiers.ranker import Ranker
from scan_core.data.deduplication import compute_fingerprint, compute_hash_keys
from scan_core.data.metadata import Box, Modality, PhotoMetadata
from scan_core.errors import PhotoError
from scan_core.services import fingerprints, index
from scan_core.services.fingerprints import load_copy_candidates, load_fingerprints, load_hash_keys
from scan_core.services.index import load_stored_file
from tests.storage.helpers import add_case, add_photo, create_new_photo, start_python
from tests.synthetic_images import create_labelled_photos

NAMES = st.sampled_from(["Eczema", "Melanoma", "Morphea", "Scabies"])
PATIENTS = st.sampled_from(["p1", "p2", "p3"])
METADATA = st.builds(
    PhotoMetadata, PATIENTS, st.sampled_from([None, *Modality]), box=st.sampled_from([None, Box(0.1, 0.2, 0.5, 1)])
)
UNREADABLE_FILE_NAME = "7.png"
WRITER_SCRIPT = """
import sys
from scan_core import Library
from tests.storage.helpers import add_photo
library = Library.open(sys.argv[1])
library.move_photos([1], "Scabies")
library.remove_photos([2])
add_photo(library, 9, "Eczema")
"""


class FakeEncoder:
    """Its features are a function of the photo's content and box."""

    def __init__(self, spec):
        self.spec = spec

    def encode_photos(self, items, count):
        for file, box in items:
            generator = np.random.default_rng(zlib.crc32(file.read() + str(box).encode()))
            is_readable = file.name != UNREADABLE_FILE_NAME
            yield generator.standard_normal(self.spec.width, np.float32) if is_readable else PhotoError("unreadable")


@pytest.fixture
def fake_model(model):
    return replace(model, encoder=FakeEncoder(model.encoder.spec))


def assert_equals_rebuild(clinic):
    with closing(Library.open(clinic.library.path)) as library:
        rebuilt = Clinic(library, clinic.model)
        actual, expected = clinic.get_index(), rebuilt.get_index()
        for name in ("photos", "conditions", "names", "prior", "problems"):
            assert getattr(actual, name) == getattr(expected, name)
        np.testing.assert_allclose(actual.embeddings.pack(), expected.embeddings.pack(), atol=1e-4)
        for built_in in (True, False) if expected.photos else (True,):
            ranker = clinic.get_predictor(built_in).ranker
            options = {"built_in": built_in, "descriptions": expected.descriptions, "prior": expected.prior}
            fitted = Ranker(clinic.model, expected.embeddings, expected.names, **options)
            assert ranker.classes == fitted.classes
            if expected.photos:
                scores = (each.score(expected.embeddings).probabilities for each in (ranker, fitted))
                np.testing.assert_allclose(*scores, atol=1e-3)
        photos = library.list_photos()
        expected_keys = compute_hash_keys([compute_fingerprint(load_stored_file(library, photo)) for photo in photos])
        keyed_photos, keys = load_hash_keys(clinic.library, clinic.library.list_photos())
        assert (keyed_photos, keys.tolist()) == (photos, expected_keys.tolist())
        taught_names = {library.get_condition(photo.condition_id).name for photo in photos}
        assert clinic.list_condition_names(built_in=False) == sorted(taught_names)


class IndexEdits(RuleBasedStateMachine):
    """Edits go through the clinic's connection or a second one, which SQLite treats as it does another process."""

    def __init__(self, model, directory):
        super().__init__()
        path = Path(tempfile.mkdtemp(dir=directory), "library.sqlite")
        self.clinic, self.other = Clinic(Library.open(path), model), Library.open(path)
        self.library, self.snapshots, self.is_checking = self.clinic.library, [], True
        for library in (self.library, self.other):
            library.database._connection.execute("PRAGMA synchronous = OFF")
        for number, name in enumerate(["Eczema", "Melanoma"] * 2):
            add_photo(self.library, number, name, f"p{number}")

    def teardown(self):
        self.other.close()
        self.clinic.library.close()

    def draw_photo(self, data):
        return data.draw(st.sampled_from(self.other.list_photos()))

    @rule(is_other=st.booleans(), is_checking=st.booleans())
    def select_writer(self, is_other, is_checking):
        """While `is_checking` is false, several edits accumulate between two refreshes."""
        self.library, self.is_checking = self.other if is_other else self.clinic.library, is_checking

    @rule(number=st.integers(0, 15), name=NAMES, metadata=METADATA)
    def add_photo(self, number, name, metadata):
        self.library.add_photo(create_new_photo(number, name, metadata))

    @rule(number=st.integers(16, 20), name=NAMES, patient=PATIENTS)
    def diagnose_case(self, number, name, patient):
        self.library.cases.diagnose_case(add_case(self.library, [number], patient).id, name)

    @precondition(lambda self: self.other.count_photos())
    @rule(data=st.data(), edit=st.sampled_from(["move", "remove", "metadata", "rename", "merge"]), name=NAMES)
    def edit(self, data, edit, name):
        library, photo = self.library, self.draw_photo(data)
        with suppress(ScanError):
            match edit:
                case "move":
                    library.move_photos([photo.id], name)
                case "remove":
                    library.remove_photos([photo.id])
                case "metadata":
                    library.set_metadata(photo.id, data.draw(METADATA))
                case "rename":
                    library.edit_condition(photo.condition_id, name, "Psoriasis", None)
                case "merge":
                    library.merge_conditions(photo.condition_id, self.draw_photo(data).condition_id)

    @rule()
    def undo(self):
        for operation in self.library.list_operations(1):
            with suppress(ScanError):
                self.library.undo_operation(operation.id)

    @rule(patient=PATIENTS)
    def erase_patient(self, patient):
        with suppress(ScanError):
            self.library.erase_patient(patient)

    @rule(number=st.integers(21, 23), name=NAMES)
    def read_inside_a_transaction_that_is_rolled_back(self, number, name):
        with suppress(ZeroDivisionError), self.clinic.library.database.write_transaction():
            assert add_photo(self.clinic.library, number, name) in self.clinic.get_index().photos
            raise ZeroDivisionError

    @rule(clinic_type=st.sampled_from(["general", "lesions"]))
    def set_clinic_type(self, clinic_type):
        self.library.set_setting(index.CLINIC_TYPE_SETTING, clinic_type)

    @invariant()
    def check_state(self):
        if self.is_checking:
            assert_equals_rebuild(self.clinic)
            self.snapshots.append((snapshot := self.clinic.get_index(), snapshot.embeddings.pack()))
        # A prediction in another thread may still use an earlier snapshot.
        assert all(np.array_equal(snapshot.embeddings.pack(), rows) for snapshot, rows in self.snapshots)


def test_incremental_state_equals_a_rebuild(fake_model, tmp_path):
    run_state_machine_as_test(
        lambda: IndexEdits(fake_model, tmp_path), settings=settings(max_examples=15, stateful_step_count=20)
    )


def test_state_follows_another_process(fake_model, tmp_path):
    clinic = Clinic(Library.open(tmp_path / "library.sqlite"), fake_model)
    for number in range(4):
        add_photo(clinic.library, number, "Melanoma")
    assert_equals_rebuild(clinic)
    assert start_python(WRITER_SCRIPT, clinic.library.path).wait() == 0
    assert clinic.get_index().names == ["Scabies", "Melanoma", "Melanoma", "Eczema"]
    assert_equals_rebuild(clinic)


def test_teaching_one_photo_hashes_and_sums_no_other_condition(clinic, monkeypatch):
    clinic.teach(create_labelled_photos("Red ring", [30]))
    load_hash_keys(clinic.library, clinic.library.list_photos())
    before, hashed_counts, summed_counts = clinic.get_index(), [], []
    compute_sums = index.compute_photo_sums
    monkeypatch.setattr(
        fingerprints, "compute_hash_keys", lambda prints: hashed_counts.append(len(prints)) or compute_hash_keys(prints)
    )
    monkeypatch.setattr(
        index, "compute_photo_sums", lambda *values: summed_counts.extend(map(len, values[2])) or compute_sums(*values)
    )
    clinic.teach(create_labelled_photos("Red ring", [31]))
    load_hash_keys(clinic.library, clinic.library.list_photos())
    assert (sum(hashed_counts), summed_counts) == (1, [6])
    assert np.shares_memory(clinic.get_index().embeddings.vectors, before.embeddings.vectors)


def test_write_that_changes_no_ranking_keeps_the_predictor(clinic):
    predictor = clinic.get_predictor()
    add_case(clinic.library, [1])
    assert clinic.get_predictor() is predictor


def test_copy_candidates_include_the_original(clinic):
    photos = clinic.library.list_photos()
    fingerprint = load_fingerprints(clinic.library, photos, lambda *_: None)[photos[5].id]
    rotated = np.rot90(np.frombuffer(fingerprint, np.uint8).reshape(32, 32)).tobytes()
    assert (photos[5], fingerprint) in load_copy_candidates(clinic.library, photos, [rotated])
