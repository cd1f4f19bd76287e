"""A library's taught photos as a zip of directories and a table, which `scan teach` reads back."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import IO

from scan_core.data.tables import serialize_csv
from scan_core.errors import ScanError
from scan_core.progress import Progress, ignore_progress
from scan_core.storage.library import Library
from scan_core.storage.records import Condition, Photo, compute_sha256, generate_patient_code
from scan_core.text import format_count
lazy from scan_core.storage.backup import write_backup

LABELS_PATH = "labels.csv"
COLUMNS = ("path", "label", "group", "kind", "basis", "box", "credit", "description", "serious", "file_name", "sha256")
_MAX_DIRECTORY_NAME_LENGTH = 50


def export_library(
    library: Library,
    target: IO[bytes],
    condition_ids: Collection[int] | None = None,
    backup: bool = False,
    progress: Progress = ignore_progress,
) -> int:
    """Write the taught photos of `condition_ids`, or of all conditions, and return their number.

    File names are dropped and patient codes are replaced by random ones, unless `backup` is set. With `backup` and no
    `condition_ids` this is `write_backup`.
    """
    if backup and condition_ids is None:
        return write_backup(library, target, progress).photo_count
    with library.database.read_transaction():
        conditions = {c.id: c for c in library.list_conditions() if condition_ids is None or c.id in condition_ids}
        photos = [photo for photo in library.list_photos() if photo.condition_id in conditions]
    if not photos:
        raise ScanError("There are no photos to export.")
    paths = assign_paths(conditions, photos)
    with zipfile.ZipFile(target, "w") as archive:
        for done, photo in enumerate(photos, 1):
            jpeg = library.get_jpeg(photo.id)
            if compute_sha256(jpeg) != photo.stored_sha256:
                raise ScanError(
                    f"Photo {photo.id} ({photo.file_name}, in “{conditions[photo.condition_id].name}”) is damaged in "
                    "the library, so nothing was exported. Remove it, and teach its original again."
                )
            archive.writestr(paths[photo.id], jpeg)
            progress("Exporting", done, len(photos))
        archive.writestr(LABELS_PATH, serialize_labels(conditions, photos, paths, anonymize=not backup))
    identifiers = "with" if backup else "without"
    library.record_event("export", f"Exported {format_count(len(photos), 'photo')} {identifiers} patient codes")
    return len(photos)


def assign_paths(conditions: Mapping[int, Condition], photos: Iterable[Photo]) -> dict[int, str]:
    """Return each photo's path in the zip, by photo id."""
    # The number separates names that differ only in characters that a file system forbids.
    directories = {
        condition.id: f"{number:02} {_sanitize_directory_name(condition.name)}".strip()
        for number, condition in enumerate(conditions.values(), 1)
    }
    return {
        photo.id: f"{directories[photo.condition_id]}/photo-{number:04}.jpg" for number, photo in enumerate(photos, 1)
    }


def serialize_labels(
    conditions: Mapping[int, Condition], photos: Iterable[Photo], paths: Mapping[int, str], anonymize: bool
) -> bytes:
    random_codes: defaultdict[str, str] = defaultdict(generate_patient_code, {"": ""})
    rows = []
    for photo in photos:
        condition, metadata = conditions[photo.condition_id], photo.metadata
        values = {
            "path": paths[photo.id],
            "label": condition.name,
            "group": random_codes[metadata.patient] if anonymize else metadata.patient,
            "kind": metadata.kind or "",
            "basis": metadata.basis or "",
            "box": str(metadata.box or ""),
            "credit": metadata.credit,
            "description": condition.description,
            "serious": {True: "yes", False: "no", None: ""}[condition.serious],
            "file_name": "" if anonymize else photo.file_name,
            "sha256": photo.sha256,
        }
        rows.append([values[column] for column in COLUMNS])
    return serialize_csv(COLUMNS, rows)


def _sanitize_directory_name(name: str) -> str:
    return " ".join(re.sub(r"[^\w\-(),']", " ", name).split())[:_MAX_DIRECTORY_NAME_LENGTH].strip()
