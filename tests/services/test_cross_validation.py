import numpy as np

from scan_core import Clinic, Library
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Basis, PhotoMetadata
from scan_core.services.cross_validation import _assign_folds, check_library
from tests.synthetic_images import create_labelled_photos, draw_skin, encode_image


def test_no_patient_copy_or_suggestion_is_tested_against_itself(model):
    clinic = Clinic(Library.in_memory(), model)
    copy = PhotoFile.from_bytes("copy.jpg", encode_image(draw_skin("ring", 0), quality=80))
    clinic.teach(
        [
            *create_labelled_photos("Dark spot", [0, 1], patient="one"),
            *create_labelled_photos("Red ring", [0]),
            LabelledPhoto(copy, "Red ring", PhotoMetadata("another code")),
            *create_labelled_photos("Scaly patch", [0]),
            *create_labelled_photos("Scaly patch", [1, 2], basis=Basis.SUGGESTION),
        ]
    )
    spot, ring, patch = check_library(clinic)
    assert [check.verdict for check in (spot, ring, patch)] == ["cannot be checked yet"] * 3
    assert (spot.hint, len(ring.near_duplicates)) == ("Add photos from other patients.", 1)
    assert "accepted suggestions are never used" in patch.hint


def test_mislabelled_photo_is_a_suspect(clinic):
    clinic.teach(create_labelled_photos("Dark spot", [40], pattern="ring"))
    spot = check_library(clinic)[0]
    assert [(photo.file_name, name) for photo, name in spot.suspects] == [("ring-40.jpg", "Red ring")]
    assert spot.interval[0] < spot.accuracy < 1
    assert spot.confused_with == [("Red ring", 1)]


def test_many_groups_form_ten_stratified_folds():
    groups = np.arange(600) // 2
    labels = [f"condition {group % 30}" for group in groups]
    folds = _assign_folds(groups, labels)
    assert np.array_equal(folds[::2], folds[1::2])
    assert len(set(zip(folds, labels, strict=True))) == 10 * 30
    assert folds.max() == 9
