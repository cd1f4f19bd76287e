from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from scan_core import Library, ScanError
from scan_core.data.download_store import get_atlas_store
from scan_core.data.metadata import Modality
from scan_core.services import library_map, sub_cluster_descriptions
from scan_core.services.atlas_photos import ReferencePhotos, match_photos
from scan_core.services.library_map import compute_taught_sub_clusters, project_features
from scan_core.services.map_data import build_library_data, build_taught_accuracy_data
from scan_core.services.reference_accuracy import ReferenceAccuracy, compute_reference_accuracy
from scan_core.services.reference_tiles import resolve_reference_tiles
from scan_core.services.sub_cluster_descriptions import describe_sub_clusters, list_previous_names
from scan_core.taxonomy import find_condition, get_condition_key
from tests.atlas.synthetic_atlas import create_atlas
from tests.synthetic_images import create_labelled_photos

FIRST_DEFAULT_ATLAS = "fbf56eca00a2a930"


def write_files(directory, contents):
    for path, content in contents.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content)
    return directory


def test_a_users_copy_is_matched_by_hashed_name(tmp_path):
    contents = {
        "any/ISIC_0000005.png": b"resized",
        "any/Jane Doe 60.jpg": b"60",
        "Psoriasis/Jane Doe 61.webp": b"resized",
        "any/Jane Doe 62.jpg": b"another patient",
        "Morphea/Jane Doe 63.jpg": b"another patient",
        "Psoriasis/Jane Doe 64.jpg": b"another patient",
        "more/Psoriasis/Jane Doe 64.jpg": b"64",
    }
    matches = match_photos(create_atlas(), write_files(tmp_path, contents))
    assert {point: file.read() for point, file in matches.items()} == {
        5: b"resized",
        60: b"60",
        61: b"resized",
        64: b"64",
    }


def test_a_directory_is_remembered_but_not_used_by_a_demo(tmp_path):
    model = SimpleNamespace(atlas=create_atlas(), training={})
    with pytest.raises(ScanError, match="none of the map's photos"):
        ReferencePhotos(model).add_directory(write_files(tmp_path / "other", {"a.jpg": b"a"}))
    assert ReferencePhotos(model).add_directory(write_files(tmp_path / "copy", {"ISIC_0000005.jpg": b"5"})) == 1
    assert ReferencePhotos(model).points == {5}
    assert ReferencePhotos(model).summarize_download().pending_count == 59
    assert ReferencePhotos(model, use_local_files=False).get_photo(5) is None


def test_accuracy_and_confusions_are_counted_by_modality():
    atlas = replace(create_atlas(), conditions=["Benign keratosis", "Morphea", "Solar lentigo"])
    predictions = atlas.predictions.copy()
    # Points 0 to 47 are dermoscopic and 48 to 59 clinical. A solar lentigo is a benign keratosis.
    predictions[[0, 1, 2, 48]] = [[2, 1, -1], [1, 0, 2], [1, -1, -1], [0, 1, 2]]
    atlas = replace(atlas, predictions=predictions)
    assert compute_reference_accuracy(atlas, 0) == [
        ReferenceAccuracy(modality=0, photo_count=1, top1_count=1, top3_count=1, confusions=[]),
        ReferenceAccuracy(modality=1, photo_count=3, top1_count=1, top3_count=2, confusions=[(1, 2)]),
    ]
    assert compute_reference_accuracy(atlas, 1) == []


def test_descriptions_come_from_the_user_then_the_table_then_the_taxonomy(monkeypatch):
    atlas, library = create_atlas(), Library.in_memory()
    rows = [
        {"description": text, "size": size, "photos": " ".join(atlas.digests[point] for point in points)}
        for text, size, points in [
            ("first", 24, atlas.cluster_members[0][:3]),
            ("second", 24, atlas.cluster_members[1][:3]),
            ("part", 24, atlas.cluster_members[2][:3]),
            ("other part", 24, atlas.cluster_members[2][3:6]),
            ("much smaller", 3, atlas.cluster_members[5][:3]),
            ("split", 24, [atlas.cluster_members[3][0], atlas.cluster_members[4][0]]),
        ]
    ]
    monkeypatch.setattr(sub_cluster_descriptions, "_load_table", lambda file_name: rows)
    library.set_cluster_name(atlas.identity, 0, "My name")
    descriptions = describe_sub_clusters(atlas, library)
    assert [item.origin for item in descriptions] == ["user", "model", *["taxonomy"] * 4]
    assert [item.text for item in descriptions[:3]] == ["My name", "second", find_condition("Melanoma").description]


def test_a_name_from_an_earlier_atlas_is_listed_but_not_attached():
    atlas, library = create_atlas(), Library.in_memory()
    library.set_cluster_name(FIRST_DEFAULT_ATLAS, 1, "My name")
    assert "My name" not in [item.text for item in describe_sub_clusters(atlas, library)]
    assert list_previous_names(atlas, library) == {
        get_condition_key("Actinic keratosis"): [
            {"name": "My name", "description": "thick keratotic lesion, temple or hairline"}
        ]
    }


def test_a_photo_of_a_modality_that_the_atlas_lacks_is_placed_in_the_other_view():
    atlas = create_atlas()
    features = atlas.features.copy()
    features[:, -1] = 1
    points = project_features(replace(atlas, features=features), atlas.features[[0, 90]])
    assert points.views.tolist() == [1, 1]
    assert np.isfinite(points.positions).all()


def test_a_reference_photo_is_projected_next_to_its_own_point(model):
    atlas = model.atlas
    sample = np.flatnonzero(~atlas.held_out)[::50]
    points = project_features(atlas, atlas.features[sample])
    assert (points.views == atlas.modalities[sample]).all()
    assert np.quantile(np.linalg.norm(points.positions[0] - atlas.positions[0, sample], axis=1), 0.9) < 0.03


def test_a_held_out_photo_does_not_find_itself():
    atlas = create_atlas()
    features = atlas.features[atlas.held_out]
    assert not atlas.held_out[atlas.find_nearest_points(features, 3)].any()
    moved = replace(atlas, positions=np.where(atlas.held_out[:, None], 100, atlas.positions))
    np.testing.assert_array_equal(
        project_features(moved, features).positions, project_features(atlas, features).positions
    )


def test_only_new_library_photos_are_projected(clinic, monkeypatch):
    before, row_counts = build_library_data(clinic)["points"], []
    clinic.teach(create_labelled_photos("Red ring", [20]))
    monkeypatch.setattr(
        library_map,
        "project_features",
        lambda atlas, rows: row_counts.append(len(rows)) or project_features(atlas, rows),
    )
    after = build_library_data(clinic)["points"]
    assert row_counts == [1]
    assert [axis[:-1] for axis in after["positions"]["umap"]] == before["positions"]["umap"]


def test_a_taught_condition_with_two_appearances_gets_two_sub_clusters(clinic):
    photos = create_labelled_photos("Mixed", range(10, 16), "spot") + create_labelled_photos(
        "Mixed", range(16, 21), "ring"
    )
    ids = [photo.id for photo in clinic.teach(photos).added]
    sub_clusters = compute_taught_sub_clusters(clinic.get_index(), "Mixed")
    assert [sorted(members) for members in sub_clusters] == [ids[:6], ids[6:]]
    assert len(compute_taught_sub_clusters(clinic.get_index(), "Red ring")) == 1


def test_taught_accuracy_follows_the_library(clinic):
    before = build_taught_accuracy_data(clinic, "Red ring")
    assert (before["accuracy"], before["condition_count"]) == (1, 3)
    clinic.teach(create_labelled_photos("Morphea", [20], "patch", kind=Modality.DERMOSCOPIC))
    assert build_taught_accuracy_data(clinic, "Red ring")["condition_count"] == 4
    assert build_taught_accuracy_data(clinic, "Morphea")["accuracy"] is None
    assert build_taught_accuracy_data(clinic, "Melanoma") is None


def test_a_tile_without_a_photo_has_a_description_and_the_users_nearest_photo(clinic, model):
    atlas = model.atlas
    melanoma_points = np.flatnonzero(atlas.labels == atlas.conditions.index("Melanoma")).tolist()
    downloaded, absent = [point for point in melanoma_points if atlas.ids[point].startswith("ISIC_")][:2]
    get_atlas_store().save_photo(atlas.ids[downloaded], b"jpeg", "A clinic, CC-0")
    (taught,) = clinic.teach(create_labelled_photos("Malignant melanoma", [30], "spot")).added
    with_photo, without_photo = resolve_reference_tiles(clinic, ReferencePhotos(model), [downloaded, absent])
    assert (with_photo.has_photo, with_photo.credit, with_photo.substitute_photo_ids) == (True, "A clinic, CC-0", [])
    assert (without_photo.has_photo, without_photo.substitute_photo_ids) == (False, [taught.id])
    assert without_photo.description
    assert without_photo.is_model_written
    assert build_library_data(clinic)["substitutes"][without_photo.cluster] == [taught.id]
