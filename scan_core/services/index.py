"""A snapshot of a library with its photos' embeddings, refreshed incrementally."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched
from typing import Self

import numpy as np

from scan_core.arrays import Floats, Ints, group_indices
from scan_core.classifiers.prior import ClinicPrior, ClinicType
from scan_core.classifiers.prototypes import PhotoSums, compute_photo_sums
from scan_core.data.files import PhotoFile
from scan_core.errors import PhotoError
from scan_core.models.embedding import Embeddings
from scan_core.models.model import Model
from scan_core.models.text_prior import get_name_text
from scan_core.progress import Progress
from scan_core.storage.feature_cache import FeatureCache
from scan_core.storage.library import Library
from scan_core.storage.records import Condition, Photo

CLINIC_TYPE_SETTING = "clinic_type"
_BATCH_SIZE = 1024
_NO_ROW = -1


@dataclass(frozen=True, eq=False)
class LibraryIndex:
    conditions: dict[int, Condition]
    photos: list[Photo]
    embeddings: Embeddings
    buffer: Floats
    """The packed rows of which `embeddings` is a view, followed by spare rows for the next snapshot to fill."""
    rows_by_condition: dict[int, Ints]
    """The rows of each condition that has any, by its id, in the order of the names."""
    photo_sums: PhotoSums
    """In the order of `rows_by_condition`."""
    prior: ClinicPrior = field(default_factory=ClinicPrior)
    problems: list[str] = field(default_factory=list)
    """A message for each stored photo that cannot be decoded, and is left out of `photos`."""

    @classmethod
    def create_empty(cls, model: Model) -> Self:
        embeddings = model.create_empty_embeddings()
        return cls({}, [], embeddings, embeddings.pack(), {}, compute_photo_sums(model, embeddings, []))

    @cached_property
    def names(self) -> list[str]:
        """Each photo's condition."""
        return [self.conditions[photo.condition_id].name for photo in self.photos]

    @cached_property
    def descriptions(self) -> dict[str, str]:
        return {condition.name: condition.description for condition in self.conditions.values()}

    @cached_property
    def by_name(self) -> dict[str, list[Photo]]:
        """The photos of each condition that has any."""
        grouped = defaultdict(list)
        for name, photo in zip(self.names, self.photos, strict=True):
            grouped[name].append(photo)
        return dict(grouped)

    @cached_property
    def by_hash(self) -> dict[str, Photo]:
        return {digest: photo for photo in self.photos for digest in (photo.sha256, photo.stored_sha256)}


def refresh_index(index: LibraryIndex, library: Library, model: Model, progress: Progress) -> LibraryIndex:
    """Return `index` itself if nothing in it has changed. `index` must be the newest snapshot, and stays valid.

    Only new and changed photos are embedded, and only their conditions are summed again.
    """
    with library.database.read_transaction():
        conditions = {condition.id: condition for condition in library.list_conditions()}
        photos = library.list_photos()
        clinic_type = ClinicType(library.get_setting(CLINIC_TYPE_SETTING, ClinicType.GENERAL))
        prior = ClinicPrior(clinic_type, library.count_diagnosed_cases())
    if (conditions, photos) == (index.conditions, index.photos) and not index.problems:
        return index if prior == index.prior else replace(index, prior=prior)
    cache = FeatureCache(library.database, model.encoder.spec.key)
    previous_rows = _find_previous_rows(index, photos)
    buffer = _reuse_rows(index, previous_rows)
    new_rows = np.flatnonzero(previous_rows == _NO_ROW).tolist()
    errors: dict[int, PhotoError] = {}
    features = _load_features({row: photos[row] for row in new_rows}, library, model, cache, errors, progress)
    for batch in batched(features, _BATCH_SIZE, strict=False):
        rows, raw = zip(*batch, strict=True)
        modalities = [photos[row].metadata.kind for row in rows]
        buffer[list(rows)] = model.embed_features(np.array(raw, np.float32), modalities).pack()
    if errors:
        kept = [row for row in range(len(photos)) if row not in errors]
        photos, previous_rows, buffer = [photos[row] for row in kept], previous_rows[kept], buffer[kept]
    _load_name_features(list(conditions.values()), model, cache)
    embeddings, rows_by_condition = model.layout.unpack(buffer[: len(photos)]), _group_rows(photos, conditions)
    sums = _update_photo_sums(index, model, embeddings, rows_by_condition, previous_rows)
    problems = [f"A photo in the library is left out of every ranking: {error}" for error in errors.values()]
    return LibraryIndex(conditions, photos, embeddings, buffer, rows_by_condition, sums, prior, problems)


def load_stored_file(library: Library, photo: Photo) -> PhotoFile:
    return PhotoFile.from_bytes(photo.file_name, library.get_jpeg(photo.id))


def _get_embedding_key(photo: Photo) -> object:
    return photo.id, photo.stored_sha256, photo.metadata.box, photo.metadata.kind


def _find_previous_rows(index: LibraryIndex, photos: list[Photo]) -> Ints:
    """Return the row of `index` that holds each photo's embedding, or `_NO_ROW`."""
    if photos[: len(index.photos)] == index.photos:
        return np.pad(np.arange(len(index.photos)), (0, len(photos) - len(index.photos)), constant_values=_NO_ROW)
    rows = {_get_embedding_key(photo): row for row, photo in enumerate(index.photos)}
    return np.array([rows.get(_get_embedding_key(photo), _NO_ROW) for photo in photos], np.int64)


def _reuse_rows(index: LibraryIndex, previous_rows: Ints) -> Floats:
    """Return a buffer that has the embeddings of `previous_rows`. It is that of `index` if rows are only appended."""
    old_count, count = len(index.photos), len(previous_rows)
    if count <= len(index.buffer) and np.array_equal(previous_rows[:old_count], np.arange(old_count)):
        return index.buffer
    # Spare rows take no physical memory until they are written.
    buffer = np.empty((count + count // 4, index.buffer.shape[1]), np.float32)
    for row, previous_row in enumerate(previous_rows.tolist()):
        if previous_row != _NO_ROW:
            buffer[row] = index.buffer[previous_row]
    return buffer


def _group_rows(photos: list[Photo], conditions: dict[int, Condition]) -> dict[int, Ints]:
    ids, labels = np.unique([photo.condition_id for photo in photos], return_inverse=True)
    groups = zip(ids.tolist(), group_indices(labels, len(ids)), strict=True)
    return dict(sorted(groups, key=lambda group: conditions[group[0]].name))


def _update_photo_sums(
    index: LibraryIndex, model: Model, embeddings: Embeddings, rows_by_condition: dict[int, Ints], previous_rows: Ints
) -> PhotoSums:
    previous_sums = dict(zip(index.rows_by_condition, index.photo_sums, strict=True))
    sums = np.empty((len(rows_by_condition), *index.photo_sums.shape[1:]), index.photo_sums.dtype)
    for label, (condition_id, rows) in enumerate(rows_by_condition.items()):
        is_unchanged = np.array_equal(previous_rows[rows], index.rows_by_condition.get(condition_id, []))
        sums[label] = previous_sums[condition_id] if is_unchanged else compute_photo_sums(model, embeddings, [rows])[0]
    return sums


def _load_features(
    photos: dict[int, Photo],
    library: Library,
    model: Model,
    cache: FeatureCache,
    errors: dict[int, PhotoError],
    progress: Progress,
) -> Iterator[tuple[int, Floats]]:
    """Yield each key of `photos` with its raw features, encoding and caching missing ones, or add it to `errors`."""
    missing = []
    for rows in batched(photos, _BATCH_SIZE, strict=False):
        for row, features in zip(rows, cache.get_photo_features(photos[row] for row in rows), strict=True):
            if features is None:
                missing.append(row)
            else:
                yield row, features
    if not missing:
        return
    files = ((load_stored_file(library, photos[row]), photos[row].metadata.box) for row in missing)
    for done, (row, result) in enumerate(
        zip(missing, model.encoder.encode_photos(files, len(missing)), strict=True), 1
    ):
        if isinstance(result, PhotoError):
            errors[row] = result
        else:
            cache.store_photo_features(photos[row], result)
            yield row, result
        progress("Reading the library with this model", done, len(missing))


def _load_name_features(conditions: Sequence[Condition], model: Model, cache: FeatureCache) -> None:
    """Keep the features of the library's names and descriptions in it, so that a restart needs no text tower."""
    if not model.text_prior:
        return
    stored = cache.get_text_features()
    for text, features in stored.items():
        model.cache_name_features(text, features)
    owners = {get_name_text(text): owner for owner in conditions for text in (owner.name, owner.description) if text}
    missing = [text for text in owners if text not in stored and text not in model.name_features]
    for text, features in zip(missing, model.get_name_features(missing), strict=True):
        cache.store_text_features(owners[text], text, features)
