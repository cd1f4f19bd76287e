"""The stored form of an atlas: JSON values and named tensors. The keys here are part of the model format."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scan_core.arrays import l2_normalize
from scan_core.atlas.atlas import PREDICTION_COUNT, Atlas, append_modality
from scan_core.atlas.photo_ids import anonymize_stem

_INT8_MAX = 127


def serialize_atlas(atlas: Atlas) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return the JSON values and the C-contiguous tensors of `atlas`. Features are quantized to int8."""
    settings = {
        "conditions": atlas.conditions,
        "ids": atlas.ids,
        "digests": atlas.digests,
        "trustworthiness": atlas.trustworthiness,
        "descriptions": atlas.descriptions,
    }
    # The rows have unit length, so the scale of each row need not be stored.
    directions = atlas.features[:, :-1]
    scales = _INT8_MAX / np.maximum(np.abs(directions).max(axis=1, keepdims=True), 1e-12)
    tensors = {
        "labels": (atlas.labels, np.int32),
        "held_out": (atlas.held_out, np.bool_),
        "clusters": (atlas.clusters, np.int32),
        "quantized_features": (np.rint(directions * scales), np.int8),
        "modalities": (atlas.modalities, np.int8),
        "positions": (atlas.positions, np.float16),
        "cluster_labels": (atlas.cluster_labels, np.int32),
        "sources": (atlas.sources, np.int32),
        "unsupervised_clusters": (atlas.unsupervised_clusters, np.int32),
        "predictions": (atlas.predictions, np.int32),
    }
    return settings, {key: np.ascontiguousarray(array, dtype) for key, (array, dtype) in tensors.items()}


def deserialize_atlas(settings: Mapping[str, Any], tensors: Mapping[str, NDArray[Any]]) -> Atlas:
    """Invert `serialize_atlas`, or read the atlas of a format 1 model. Raises `KeyError` for a missing key."""
    if "features" in tensors:
        point_count = len(tensors["labels"])
        features = tensors["features"].astype(np.float32)
        tensors = {
            "sources": np.zeros(point_count),
            "unsupervised_clusters": tensors["clusters"],
            "predictions": np.full((point_count, PREDICTION_COUNT), -1),
            **tensors,
        }
    else:
        directions = l2_normalize(tensors["quantized_features"].astype(np.float32))
        features = append_modality(directions, tensors["modalities"])
    return Atlas(
        conditions=settings["conditions"],
        ids=[anonymize_stem(stem) for stem in settings["ids"]],
        digests=settings["digests"],
        labels=tensors["labels"].astype(np.int64),
        held_out=tensors["held_out"],
        clusters=tensors["clusters"].astype(np.int64),
        features=features,
        positions=tensors["positions"].astype(np.float32),
        trustworthiness=settings["trustworthiness"],
        cluster_labels=tensors["cluster_labels"].astype(np.int64),
        descriptions=settings["descriptions"],
        sources=tensors["sources"].astype(np.int64),
        unsupervised_clusters=tensors["unsupervised_clusters"].astype(np.int64),
        predictions=tensors["predictions"].astype(np.int64),
    )
