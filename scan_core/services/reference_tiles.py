"""What to display for an atlas point: its photo, or a description with the user's nearest photos."""

from collections.abc import Sequence
from dataclasses import dataclass

from scan_core.services.atlas_photos import ReferencePhotos
from scan_core.services.clinic import Clinic
from scan_core.services.library_map import find_nearest_taught_photos
from scan_core.services.sub_cluster_descriptions import describe_sub_clusters

SUBSTITUTE_PHOTO_COUNT = 2


@dataclass(frozen=True)
class ReferenceTile:
    point: int
    cluster: int
    title: str
    """Such as "Psoriasis, subtype 2"."""
    description: str
    is_model_written: bool
    has_photo: bool
    credit: str
    substitute_photo_ids: list[int]
    """If there is no photo: the library's nearest photos of the same condition."""


def resolve_reference_tiles(clinic: Clinic, photos: ReferencePhotos, points: Sequence[int]) -> list[ReferenceTile]:
    """Return a tile for each of `points`, which index `clinic.model.atlas`."""
    atlas, index = clinic.model.atlas, clinic.get_index()
    descriptions, tiles = describe_sub_clusters(atlas, clinic.library), []
    for point in points:
        cluster, photo = int(atlas.clusters[point]), photos.get_photo(point)
        substitute_photo_ids: list[int] = []
        if photo is None:
            (substitute_photo_ids,) = find_nearest_taught_photos(
                index,
                atlas.conditions[atlas.labels[point]],
                atlas.features[[point]],
                SUBSTITUTE_PHOTO_COUNT,
            )
        tiles.append(
            ReferenceTile(
                point=point,
                cluster=cluster,
                title=atlas.get_cluster_title(cluster),
                description=descriptions[cluster].text,
                is_model_written=bool(descriptions[cluster].text) and descriptions[cluster].origin != "user",
                has_photo=photo is not None,
                credit=photo.credit if photo else "",
                substitute_photo_ids=substitute_photo_ids,
            )
        )
    return tiles
