import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from sklearn.metrics import adjusted_rand_score

from scan_core.atlas.atlas import PROJECTIONS
from scan_core.atlas.clustering import compute_source_ami
from scan_core.atlas.layout import compute_layout, compute_trustworthiness, interpolate_positions
from scan_core.atlas.photo_ids import compute_photo_id
from scan_core.atlas.serialization import deserialize_atlas, serialize_atlas
from scan_core.atlas.sub_clusters import MAX_SOURCE_AMI, compute_sub_clusters
from tests.atlas.synthetic_atlas import CELLS, build_atlas_with_pca_layout, create_atlas, create_atlas_inputs


def test_sub_clusters_follow_the_subtype_and_not_the_source():
    (arguments, cells), atlas = create_atlas_inputs(), create_atlas()
    expected = [str(CELLS[cell][:3]) for cell in cells]
    assert adjusted_rand_score(expected, atlas.clusters) == 1
    assert (atlas.cluster_labels[atlas.clusters] == atlas.labels).all()
    assert (atlas.cluster_modalities[atlas.clusters] == atlas.modalities).all()
    groups = 2 * atlas.labels + atlas.modalities
    assert compute_source_ami(atlas.unsupervised_clusters, arguments["sources"], groups) == pytest.approx(1)
    assert atlas.source_ami < MAX_SOURCE_AMI


def test_clusters_that_still_separate_the_sources_are_merged():
    sources = np.repeat([0, 1], 20)
    features = np.eye(2, dtype=np.float32)[sources]
    clusters = compute_sub_clusters(features, np.zeros(40, int), sources, sources, np.zeros(40, bool))
    assert set(clusters) == {0}


def test_cluster_errors_are_computed_without_labels_on_trained_conditions():
    # One of the six trained cells shares its cluster with another condition.
    assert create_atlas().compute_cluster_errors() == pytest.approx(
        {"cluster_error": 1 / 6, "held_out_cluster_error": 1 / 6}
    )


def test_a_modality_with_only_held_out_photos_gets_a_sub_cluster():
    arguments, cells = create_atlas_inputs()
    is_clinical_melanoma, clusters = cells == 4, np.array([CELLS[cell][4] for cell in cells])
    atlas = build_atlas_with_pca_layout(
        **arguments | {"held_out": is_clinical_melanoma, "clusters": clusters[~is_clinical_melanoma]}
    )
    assert not atlas.held_out.any()
    assert set(atlas.cluster_modalities[atlas.get_sub_clusters(atlas.conditions.index("Melanoma"))]) == {0, 1}


def test_each_modality_has_its_own_layout():
    atlas = create_atlas()
    for modality in (0, 1):
        assert np.abs(atlas.positions[:, atlas.modalities == modality]).max(axis=(1, 2)) == pytest.approx(1)


def test_serialization_keeps_the_atlas_and_stores_no_private_file_name():
    atlas = create_atlas()
    atlas = replace(atlas, predictions=np.tile([2, 0, 1], (len(atlas.ids), 1)))
    settings, tensors = serialize_atlas(atlas)
    assert "Jane" not in json.dumps(settings)
    assert "ISIC_0000001" in settings["ids"]
    loaded = deserialize_atlas(
        json.loads(json.dumps(settings)), safetensors.numpy.load(safetensors.numpy.save(tensors))
    )
    assert (loaded.identity, loaded.ids) == (atlas.identity, atlas.ids)
    for name in ("labels", "held_out", "sources", "unsupervised_clusters", "predictions", "cluster_labels"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(atlas, name))
    for name in ("features", "positions"):
        np.testing.assert_allclose(getattr(loaded, name), getattr(atlas, name), atol=0.005)


def test_a_format_1_atlas_keeps_the_identity_that_its_names_are_stored_under():
    directory = Path(__file__).parent.parent / "formats" / "model-1"
    settings = json.loads((directory / "settings.json").read_bytes())["atlas"]
    tensors = safetensors.numpy.load_file(directory / "weights.safetensors")
    atlas = deserialize_atlas(settings, {key.removeprefix("atlas/"): array for key, array in tensors.items()})
    assert atlas.identity == "662fbb28ab0f0ae7"
    assert atlas.ids == [compute_photo_id(f"{stem}.jpg") for stem in settings["ids"]]
    assert (atlas.predictions == -1).all()


@pytest.mark.parametrize("projection", PROJECTIONS)
@pytest.mark.parametrize("point_count", [1, 3, 20, 60])
def test_any_point_count_gets_a_layout(projection, point_count):
    groups = np.arange(point_count) % 3
    features = np.eye(8, dtype=np.float32)[groups] + np.random.default_rng(0).normal(0, 0.05, (point_count, 8))
    positions = compute_layout(features, groups, projection)
    assert positions.shape == (point_count, 2)
    assert np.abs(positions).max() <= 1
    assert compute_trustworthiness(features, positions) > 0.8


def test_a_point_between_two_clusters_is_placed_in_the_nearer_one():
    features, positions = np.eye(2, dtype=np.float32), np.array([[-1.0, 0], [1, 0]])
    placed = interpolate_positions(np.array([[0.51, 0.49]]), features, np.arange(2), positions)
    np.testing.assert_allclose(placed, positions[:1])
