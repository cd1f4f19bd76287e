"""A library's photos in relation to the atlas: their map positions, their sub-clusters and their nearest photos."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from scan_core.arrays import Floats, Ints
from scan_core.atlas.atlas import PROJECTIONS, Atlas, append_modality, get_modalities, sort_by_typicality
from scan_core.atlas.clustering import cluster_by_silhouette, renumber_by_size
from scan_core.atlas.layout import interpolate_positions
from scan_core.models.embedding import MODALITIES, Embeddings
from scan_core.services.clinic import Clinic
from scan_core.services.index import LibraryIndex
from scan_core.taxonomy import get_condition_key

_POSITION_CACHES: WeakKeyDictionary[Clinic, dict[int, Floats]] = WeakKeyDictionary()


@dataclass(frozen=True)
class MapPoints:
    """Photos that are not in the atlas, interpolated into its layouts."""

    views: Ints
    """[photos]: the modality whose layout each photo is in. It is the photo's own, if the atlas has that modality."""
    positions: Floats
    """[projections, photos, 2]"""


def compute_map_features(embeddings: Embeddings) -> Floats:
    """Return rows that are comparable with `Atlas.features`."""
    return append_modality(embeddings.map_features, embeddings.modalities)


def project_features(atlas: Atlas, features: Floats) -> MapPoints:
    """Interpolate `features` between the training points of the atlas's layouts, which do not change."""
    views = _select_views(atlas, features)
    positions = np.zeros((len(features), 2 * len(PROJECTIONS)), np.float32)
    for view in np.unique(views):
        is_known = (atlas.modalities == view) & ~atlas.held_out
        positions[views == view] = interpolate_positions(
            features[views == view],
            atlas.features[is_known],
            atlas.clusters[is_known],
            np.hstack(list(atlas.positions[:, is_known])),
        )
    return MapPoints(views, np.stack(np.hsplit(positions, len(PROJECTIONS))))


def project_library(clinic: Clinic, features: Floats) -> MapPoints:
    """Return `project_features` of the library's `features`, computing only rows that are new since the last call."""
    atlas, previous = clinic.model.atlas, _POSITION_CACHES.get(clinic, {})
    keys = [hash(row.tobytes()) for row in features]
    is_new = np.array([key not in previous for key in keys], bool)
    positions = np.empty((len(features), len(PROJECTIONS), 2), np.float32)
    positions[is_new] = project_features(atlas, features[is_new]).positions.swapaxes(0, 1)
    for row in np.flatnonzero(~is_new):
        positions[row] = previous[keys[row]]
    _POSITION_CACHES[clinic] = dict(zip(keys, positions, strict=True))
    return MapPoints(_select_views(atlas, features), positions.swapaxes(0, 1))


def _select_views(atlas: Atlas, features: Floats) -> Ints:
    modalities = atlas.modalities[~atlas.held_out]
    return np.clip(get_modalities(features), modalities.min(), modalities.max())


def find_condition_rows(index: LibraryIndex, name: str) -> Ints:
    """Return the rows of `index` whose condition is `name` or a synonym of it."""
    key = get_condition_key(name)
    parts = [
        rows for each, rows in index.rows_by_condition.items() if get_condition_key(index.conditions[each].name) == key
    ]
    return np.sort(np.concatenate([np.empty(0, np.int64), *parts]))


def compute_sub_clusters(embeddings: Embeddings) -> Ints:
    """Return the sub-cluster of each photo of one condition, numbered by descending size."""
    # An uncertain modality must not split a condition.
    has_both_modalities = np.isin(range(len(MODALITIES)), embeddings.certain_modalities).all()
    vectors = append_modality(embeddings.vectors, embeddings.modalities * has_both_modalities)
    return renumber_by_size(cluster_by_silhouette(vectors))


def compute_taught_sub_clusters(index: LibraryIndex, name: str) -> list[list[int]]:
    """Return the sub-clusters of a taught condition, largest first, each as photo ids with the most typical first."""
    rows = find_condition_rows(index, name)
    clusters = compute_sub_clusters(index.embeddings[rows])
    members = (rows[clusters == cluster] for cluster in np.unique(clusters))
    return [
        [index.photos[row].id for row in member_rows[sort_by_typicality(index.embeddings.vectors[member_rows])]]
        for member_rows in members
    ]


def find_nearest_taught_photos(index: LibraryIndex, name: str, targets: Floats, count: int) -> list[list[int]]:
    """Return, for each row of the map features `targets`, the ids of the nearest taught photos of condition `name`."""
    rows = find_condition_rows(index, name)
    similarities = targets @ compute_map_features(index.embeddings[rows]).T
    return [[index.photos[row].id for row in nearest] for nearest in rows[np.argsort(-similarities)[:, :count]]]
