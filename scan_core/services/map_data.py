"""The JSON documents from which the browser draws the map and the condition pages."""

import threading
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from scan_core.atlas.atlas import PROJECTIONS, Atlas
from scan_core.services.clinic import Clinic
from scan_core.services.cross_validation import ConditionCheck, check_library
from scan_core.services.index import LibraryIndex
from scan_core.services.library_map import (
    MapPoints,
    compute_map_features,
    find_condition_rows,
    find_nearest_taught_photos,
    project_features,
    project_library,
)
from scan_core.services.query import Query
from scan_core.services.reference_accuracy import compute_reference_accuracy
from scan_core.services.sub_cluster_descriptions import describe_sub_clusters, list_previous_names
from scan_core.storage.library import Library
from scan_core.storage.records import count_patients
from scan_core.taxonomy import find_condition, get_condition_key, is_serious

type Json = dict[str, Any]

NEIGHBOR_COUNT = 6
_SUBSTITUTE_PHOTO_COUNT = 3
_SIMILAR_CONDITION_COUNT = 3
_POSITION_DECIMALS = 4
# Concurrent requests wait for one cross-validation instead of each running their own.
_CHECK_LOCK = threading.Lock()
_CHECK_CACHE: WeakKeyDictionary[LibraryIndex, list[ConditionCheck]] = WeakKeyDictionary()


def build_atlas_data(atlas: Atlas, library: Library | None = None) -> Json:
    """Return the built-in conditions, sub-clusters and points. `library` supplies only sub-cluster names."""
    descriptions = describe_sub_clusters(atlas, library)
    previous_names = list_previous_names(atlas, library) if library else {}
    typicality_ranks = np.full(len(atlas.ids), len(atlas.ids))
    for members in atlas.cluster_members:
        typicality_ranks[members] = np.arange(len(members))
    return {
        "identity": atlas.identity,
        "conditions": [
            _describe_condition(name)
            | {
                "accuracy": [
                    vars(result) | {"top1_interval": result.top1_interval}
                    for result in compute_reference_accuracy(atlas, label)
                ],
                "previous_names": previous_names.get(get_condition_key(name), []),
            }
            for label, name in enumerate(atlas.conditions)
        ],
        "sub_clusters": [
            {
                "label": int(label),
                "modality": int(atlas.cluster_modalities[cluster]),
                "description": descriptions[cluster].text,
                "description_origin": descriptions[cluster].origin,
                "similar_labels": atlas.find_similar_conditions(cluster, _SIMILAR_CONDITION_COUNT),
            }
            for cluster, label in enumerate(atlas.cluster_labels)
        ],
        "points": _serialize_points(MapPoints(atlas.modalities, atlas.positions))
        | {"labels": atlas.labels.tolist(), "clusters": atlas.clusters.tolist(), "ranks": typicality_ranks.tolist()},
    }


def build_library_data(clinic: Clinic) -> Json:
    """Return the taught conditions and photos, and the taught photos that stand in for each sub-cluster's."""
    atlas, index = clinic.model.atlas, clinic.get_index()
    labels = {name: label for label, name in enumerate(index.by_name)}
    records = {condition.name: condition for condition in index.conditions.values()}
    return {
        "conditions": [
            _describe_condition(name, records[name].serious)
            | {"user_description": records[name].description, "patient_count": count_patients(photos)}
            for name, photos in index.by_name.items()
        ],
        "points": _serialize_points(project_library(clinic, compute_map_features(index.embeddings)))
        | {
            "ids": [photo.id for photo in index.photos],
            "labels": [labels[name] for name in index.names],
            "modalities": index.embeddings.modalities.tolist(),
            "credits": {photo.id: photo.metadata.credit for photo in index.photos if photo.metadata.credit},
        },
        "substitutes": _find_substitutes(index, atlas),
    }


def build_case_data(clinic: Clinic, queries: Sequence[Query]) -> Json:
    features = compute_map_features(clinic.embed(queries))
    return _serialize_points(project_features(clinic.model.atlas, features)) | {"ids": [q.key for q in queries]}


def build_taught_accuracy_data(clinic: Clinic, name: str) -> Json | None:
    """Return the cross-validated accuracy of a taught condition, or None if `name` is not taught.

    The whole library is cross-validated once for each snapshot.
    """
    index = clinic.get_index()
    if len(find_condition_rows(index, name)) == 0:
        return None
    with _CHECK_LOCK:
        if (checks := _CHECK_CACHE.get(index)) is None:
            checks = _CHECK_CACHE[index] = check_library(clinic)
    check = next((check for check in checks if get_condition_key(check.condition) == get_condition_key(name)), None)
    if check is None:
        return None
    return {
        "accuracy": check.accuracy,
        "interval": check.interval,
        "patient_count": check.tested_patients,
        "condition_count": len(checks),
        "confusions": [(get_condition_key(other), count) for other, count in check.confused_with],
        "hint": check.hint,
    }


def _describe_condition(name: str, serious_mark: bool | None = None) -> Json:
    condition = find_condition(name)
    return {
        "key": get_condition_key(name),
        "name": name,
        "family": condition.family if condition else "",
        "synonyms": [synonym for synonym in condition.all_names if synonym != name] if condition else [],
        "description": condition.description if condition else "",
        "serious": is_serious(name, serious_mark),
    }


def _find_substitutes(index: LibraryIndex, atlas: Atlas) -> dict[int, list[int]]:
    taught_keys = set(map(get_condition_key, index.by_name))
    substitutes: dict[int, list[int]] = {}
    for label, name in enumerate(atlas.conditions):
        if get_condition_key(name) in taught_keys and (clusters := atlas.get_sub_clusters(label)):
            means = np.array([atlas.features[atlas.cluster_members[cluster]].mean(axis=0) for cluster in clusters])
            nearest = find_nearest_taught_photos(index, name, means, _SUBSTITUTE_PHOTO_COUNT)
            substitutes |= dict(zip(clusters, nearest, strict=True))
    return substitutes


def _serialize_points(points: MapPoints) -> Json:
    """Return `views` [points] and, for each projection, `positions` [2, points]."""
    coordinates = points.positions.astype(float).swapaxes(1, 2).round(_POSITION_DECIMALS).tolist()
    return {"views": points.views.tolist(), "positions": dict(zip(PROJECTIONS, coordinates, strict=True))}
