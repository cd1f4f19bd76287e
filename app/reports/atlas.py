"""The map and the condition pages as one HTML file that needs no network."""

from collections.abc import Mapping

from app.rendering import get_plotly_path, render
from scan_core.atlas.atlas import Atlas
from scan_core.data.jpeg import create_thumbnail, encode_data_uri
from scan_core.data.parallel import map_photos
from scan_core.errors import PhotoError
from scan_core.progress import Progress
from scan_core.services.atlas_photos import AtlasPhoto
from scan_core.services.map_data import NEIGHBOR_COUNT, build_atlas_data
from scan_core.storage.library import Library

MAP_SCRIPTS = ("map_model.js", "map_plot.js", "map_overlay.js", "map_panels.js", "map_condition.js", "map.js")
_THUMBNAIL_SIDE = 144


def render_map_file(atlas: Atlas, library: Library | None, photos: Mapping[int, AtlasPhoto], progress: Progress) -> str:
    """Return the HTML. It embeds `photos`, by point; from `library` it takes only the sub-cluster names."""
    images = {}
    thumbnails = map_photos(lambda photo: create_thumbnail(photo.file, _THUMBNAIL_SIDE), photos.values())
    for done, (point, jpeg) in enumerate(zip(photos, thumbnails, strict=True), 1):
        if not isinstance(jpeg, PhotoError):
            images[point] = encode_data_uri(jpeg)
        progress("Adding photos", done, len(photos))
    data = {
        "atlas": build_atlas_data(atlas, library),
        "images": images,
        "credits": {point: photos[point].credit for point in images},
        "neighbors": atlas.find_nearest_points(atlas.features, NEIGHBOR_COUNT + 1).tolist(),
    }
    return render("map_file", data=data, scripts=MAP_SCRIPTS, plotly=get_plotly_path().read_text(encoding="utf-8"))
