"""`scan map` and `scan download`."""

from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from app.cli.options import LibraryPath, ModelPath
from app.cli.terminal import print_message, print_warnings, show_progress_bars
from scan_core.data.download_store import LicensePolicy, get_example_store, save_license_policy
from scan_core.errors import ScanError
from scan_core.outputs import MAP_FILE, check_output, open_output
from scan_core.text import format_count
lazy from app.reports.atlas import render_map_file
lazy from scan_core.models.selection import get_selected_model
lazy from scan_core.models.serialization import load_model
lazy from scan_core.services.atlas_photos import ReferencePhotos
lazy from scan_core.services.downloads import download_thumbnails, sort_public_ids
lazy from scan_core.services.examples import TooFewExamplesError, download_examples
lazy from scan_core.storage.library import Library, get_default_library_path


def draw_map(
    out: Annotated[Path, Option(metavar="FILE", help="The HTML file to write.")],
    model: ModelPath = None,
    library: LibraryPath = None,
    with_photos: Annotated[bool, Option("--with-photos", help="Embed the reference photos on this computer.")] = False,
    photos: Annotated[list[Path] | None, Option(metavar="DIR", help="Also embed the reference photos in DIR.")] = None,
) -> None:
    """Write the map of the built-in conditions as one offline file. It never contains the library's photos."""
    check_output(out, MAP_FILE)
    loaded_model, embedded_photos = load_model(model or get_selected_model()), {}
    if with_photos or photos:
        if missing_path := next((path for path in photos or [] if not path.exists()), None):
            raise ScanError(f"--photos {missing_path} does not exist.")
        reference_photos = ReferencePhotos(loaded_model, directories=photos or [])
        embedded_photos = {
            point: photo for point in sorted(reference_photos.points) if (photo := reference_photos.get_photo(point))
        }
        if not embedded_photos:
            raise ScanError("None of the map's photos was found. Pass --photos DIR, or run `scan download`.")
    has_library = (library or get_default_library_path()).exists()
    with (
        closing(Library.open(library)) if has_library else nullcontext() as opened_library,
        show_progress_bars() as progress,
    ):
        html = render_map_file(loaded_model.atlas, opened_library, embedded_photos, progress)
    with open_output(out, MAP_FILE) as file:
        file.write(html.encode())
    point_count = len(loaded_model.atlas.ids)
    print_message(f"Wrote {out}: {format_count(point_count, 'point')}, {format_count(len(embedded_photos), 'photo')}.")


def download(
    examples: Annotated[bool, Option(help="The photos of the guided example.")] = True,
    atlas: Annotated[bool, Option(help="The reference photos of the map and the evidence.")] = True,
    licenses: Annotated[
        LicensePolicy | None, Option(help="'open' allows only CC0 and CC BY photos. The choice is remembered.")
    ] = None,
    model: ModelPath = None,
) -> None:
    """Download photos from the ISIC Archive. Press Ctrl-C to stop, and run it again to resume."""
    if licenses:
        save_license_policy(licenses)
    loaded_model, problems = load_model(model or get_selected_model()), []
    with show_progress_bars() as progress:
        if examples:
            try:
                example_count = len(download_examples(loaded_model.atlas, progress))
                print_message(f"{format_count(example_count, 'example photo')} in {get_example_store().directory}.")
            except TooFewExamplesError as error:
                problems.append(str(error))
        if atlas:
            problems += download_thumbnails(sort_public_ids(loaded_model.atlas), progress)
            photo_count = len(ReferencePhotos(loaded_model, use_local_files=False).points)
            print_message(f"The map has {format_count(photo_count, 'downloaded photo')}.")
    print_warnings(problems)
    raise Exit(bool(problems))
