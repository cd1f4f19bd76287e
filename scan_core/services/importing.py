"""Applying an import plan to a library."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from scan_core.arrays import Pixels
from scan_core.data.deduplication import Fingerprint
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.parallel import map_photos
from scan_core.data.sources import Source
from scan_core.errors import PhotoError, ScanError
from scan_core.models.model import Model
from scan_core.progress import Progress, ignore_progress
from scan_core.services.corrections import Change, apply_change
from scan_core.services.import_plan import (
    DEFAULT_OPTIONS,
    ConditionSummary,
    ImportOptions,
    ImportPlan,
    PatientGrouping,
    plan_import,
)
from scan_core.storage.feature_cache import FeatureCache
from scan_core.storage.library import Library
from scan_core.storage.records import NewPhoto, Photo
from scan_core.text import format_count

__all__ = [
    "DEFAULT_OPTIONS",
    "ConditionSummary",
    "ImportOptions",
    "ImportPlan",
    "ImportResult",
    "PatientGrouping",
    "apply_import",
    "plan_import",
    "teach",
]

_PHOTOS_PER_TRANSACTION = 8


@dataclass
class ImportResult:
    added: list[Photo] = field(default_factory=list)
    already_present: int = 0
    problems: list[str] = field(default_factory=list)
    """One message for each photo or row that was left out."""
    notes: list[str] = field(default_factory=list)
    """Messages about photos that are in the library and should be reviewed."""
    changes: list[Change] = field(default_factory=list)
    operation_id: int | None = None
    """The argument for `Library.undo_operation`, or None if the library is unchanged."""

    @property
    def summary(self) -> str:
        condition_count = len({photo.condition_id for photo in self.added})
        added = f"Added {format_count(len(self.added), 'photo')} to {format_count(condition_count, 'condition')}."
        parts = [added if self.added else "No photo was added."]
        if self.already_present:
            parts.append(f"Already in the library: {self.already_present}.")
        if self.changes:
            parts.append(f"Changes made: {len(self.changes)}.")
        if self.problems:
            parts.append(f"Left out: {len(self.problems)}.")
        return " ".join(parts)


@dataclass(frozen=True)
class _PreparedPhoto:
    photo: NewPhoto
    pixels: Pixels
    fingerprint: Fingerprint


def teach(
    library: Library,
    model: Model,
    photos: Source | Sequence[LabelledPhoto],
    progress: Progress = ignore_progress,
    options: ImportOptions = DEFAULT_OPTIONS,
) -> ImportResult:
    """Plan an import and apply it."""
    return apply_import(library, model, plan_import(library, photos, options, progress), progress)


def apply_import(
    library: Library, model: Model, plan: ImportPlan, progress: Progress = ignore_progress
) -> ImportResult:
    """Apply `plan` as one undoable operation. Photos are committed in batches, so an interrupted import can resume."""

    def prepare_photo(item: tuple[LabelledPhoto, Fingerprint]) -> _PreparedPhoto:
        labelled, fingerprint = item
        photo = NewPhoto.read(labelled)
        stored_file = PhotoFile.from_bytes(labelled.file.path, photo.jpeg)
        return _PreparedPhoto(photo, model.encoder.load_pixels(stored_file, labelled.metadata.box), fingerprint)

    result = ImportResult([], plan.present_count, list(plan.problems), list(plan.notes))
    total, done = len(plan.new_photos), 0
    with library.record_operation("import", "Imported photos (interrupted)") as operation:
        _apply_changes(library, plan.changes, result)
        items = zip(plan.new_photos, plan.fingerprints, strict=True)
        prepared = map_photos(prepare_photo, items, _PHOTOS_PER_TRANSACTION)
        for batch in itertools.batched(prepared, _PHOTOS_PER_TRANSACTION, strict=False):
            result.problems += [str(item) for item in batch if isinstance(item, PhotoError)]
            if readable := [item for item in batch if not isinstance(item, PhotoError)]:
                _store_batch(library, model, readable, total, result)
            done += len(batch)
            progress("Teaching", done, total)
        changes = f", and made {format_count(len(result.changes), 'change')}" if result.changes else ""
        operation.description = f"Imported {format_count(len(result.added), 'photo')}{changes}"
    result.operation_id = operation.id
    return result


def _apply_changes(library: Library, changes: list[Change], result: ImportResult) -> None:
    with library.database.write_transaction():
        for change in changes:
            try:
                apply_change(library, change)
                result.changes.append(change)
            except ScanError as error:
                result.notes.append(f"Not changed: {change} {error}")


def _store_batch(library: Library, model: Model, batch: list[_PreparedPhoto], total: int, result: ImportResult) -> None:
    features = model.encoder.encode(np.stack([item.pixels for item in batch]), total)
    not_skin = model.not_skin(model.embed_features(features))
    cache = FeatureCache(library.database, model.encoder.spec.key)
    with library.database.write_transaction():
        for index, item in enumerate(batch):
            # Another import may have added this photo, or a synonym of its condition, since the plan was made.
            labelled = item.photo.labelled
            labelled = replace(labelled, label=library.resolve_condition_name(labelled.label))
            photo, is_new = library.add_photo(replace(item.photo, labelled=labelled))
            if is_new:
                result.added.append(photo)
                cache.store_photo_features(photo, features[index])
                library.set_fingerprints({photo.id: item.fingerprint})
                if not_skin[index]:
                    result.notes.append(f"{labelled.file.path} was added, but it does not look like a skin photo.")
            elif (name := library.get_condition(photo.condition_id).name) == labelled.label:
                result.already_present += 1
            else:
                result.problems.append(
                    f"{labelled.file.path} is already in the library as “{name}”, "
                    f"so it was not added to “{labelled.label}”."
                )
