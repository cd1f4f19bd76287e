"""`scan check`."""

import json

from app.cli.options import AsJson, LibraryPath, ModelPath
from app.cli.terminal import print_message, show_progress_bars
from scan_core.errors import ScanError
from scan_core.text import format_count
lazy from app.cli.library import open_clinic
lazy from scan_core.services.cross_validation import check_library
lazy from scan_core.services.result import format_photo_counts


def check(library: LibraryPath = None, model: ModelPath = None, as_json: AsJson = False) -> None:
    """Report how well each condition is recognised on held-out patients."""
    with show_progress_bars() as progress:
        results = check_library(open_clinic(library, model), progress)
    if not results:
        raise ScanError("The library is empty. Teach it with `scan teach`.")
    for result in results:
        if as_json:
            print(json.dumps(result.to_json()))
            continue
        print_message(f"{result.condition} ({format_photo_counts(result.photos, result.patients)}): {result.verdict}")
        lines = [f"Taken for {name}: {format_count(count, 'photo')}." for name, count in result.confused_with]
        lines += [f"Near-duplicates: {a.file_name} and {b.file_name}." for a, b in result.near_duplicates]
        lines += [f"{photo.file_name} looks more like {name}." for photo, name in result.suspects]
        print_message("\n".join(f"    {line}" for line in [*lines, result.hint]))
