"""A source's embeddings, labels, groups, sub-clusters and map positions as an Arrow table."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from scan_core.arrays import Floats
from scan_core.atlas.atlas import PROJECTIONS
from scan_core.data.sources import Source, merge_synonyms
from scan_core.errors import ScanError
from scan_core.evaluation.episodes import get_group_indices
from scan_core.evaluation.grouping import merge_duplicate_groups
from scan_core.models.embedding import MODALITIES
from scan_core.models.encoders.feature_cache import encode_source
from scan_core.models.model import Model
from scan_core.progress import Progress, ignore_progress
from scan_core.services.library_map import compute_map_features, compute_sub_clusters, project_features

MODEL_METADATA_KEY = b"scan.model"


def build_embedding_table(
    model: Model, source: Source, progress: Progress = ignore_progress
) -> tuple[pa.Table, list[str]]:
    """One row for each distinct readable photo, and a message for each photo that is left out."""
    grouped = merge_duplicate_groups(merge_synonyms(source.photos), progress)
    source, raw = encode_source(model.encoder, replace(source, photos=grouped), progress)
    if not (photos := source.photos):
        raise ScanError(" ".join(["None of the photos could be read.", *source.problems[:3]]))
    embeddings = model.embed_features(raw, [photo.metadata.kind for photo in photos])
    labels, sub_clusters = np.array([photo.label for photo in photos]), np.zeros(len(photos), np.int32)
    for label in np.unique(labels):
        sub_clusters[labels == label] = 1 + compute_sub_clusters(embeddings[labels == label])
    atlas, map_features = model.atlas, compute_map_features(embeddings)
    nearest_clusters = atlas.clusters[atlas.find_nearest_points(map_features, 1)[:, 0]].tolist()
    titles = {cluster: atlas.get_cluster_title(cluster) for cluster in set(nearest_clusters)}
    points = project_features(atlas, map_features)
    columns = {
        "path": [photo.file.path for photo in photos],
        "label": labels,
        "group": get_group_indices(photos),
        "split": pa.array([photo.split or None for photo in photos], pa.string()),
        "skin_type": pa.array([photo.skin_type for photo in photos], pa.int8()),
        "kind": [MODALITIES[index].value for index in embeddings.modalities],
        "sub_cluster": sub_clusters,
        "nearest_built_in": [titles[cluster] for cluster in nearest_clusters],
        "map": [MODALITIES[index].value for index in points.views],
    }
    for projection, positions in zip(PROJECTIONS, points.positions, strict=True):
        columns |= {f"{projection}_x": positions[:, 0], f"{projection}_y": positions[:, 1]}
    columns |= {"vector": _to_list_array(embeddings.vectors), "embedding": _to_list_array(embeddings.pack())}
    return pa.table(columns, metadata={MODEL_METADATA_KEY: model.version}), source.problems


def _to_list_array(rows: Floats) -> pa.FixedSizeListArray:
    return pa.FixedSizeListArray.from_arrays(rows.astype(np.float32, copy=False).ravel(), rows.shape[1])
