"""The fingerprints of a library's photos, cached in the library, and their hash keys, cached in memory."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from scan_core.arrays import Ints
from scan_core.data.deduplication import Fingerprint, compute_fingerprint, compute_hash_keys, select_copy_candidates
from scan_core.data.files import PhotoFile
from scan_core.data.parallel import map_photos
from scan_core.errors import PhotoError, ScanError
from scan_core.progress import Progress, ignore_progress
from scan_core.storage.library import Library
from scan_core.storage.records import Photo


@dataclass
class _KeyCache:
    rows: dict[str, int] = field(default_factory=dict)
    """The row of `keys` for each `Photo.stored_sha256`."""
    keys: Ints = field(default_factory=lambda: compute_hash_keys([]))
    lock: threading.Lock = field(default_factory=threading.Lock)


_KEY_CACHES: WeakKeyDictionary[Library, _KeyCache] = WeakKeyDictionary()


def load_copy_candidates(
    library: Library, photos: Sequence[Photo], queries: Sequence[Fingerprint], progress: Progress = ignore_progress
) -> list[tuple[Photo, Fingerprint]]:
    """Return those of `photos` that can be a copy of one of `queries`, in order."""
    photos, keys = load_hash_keys(library, photos, progress)
    candidates = [photos[row] for row in select_copy_candidates(keys, queries).tolist()]
    fingerprints = load_fingerprints(library, candidates, progress)
    return [(photo, fingerprints[photo.id]) for photo in candidates if photo.id in fingerprints]


def load_hash_keys(
    library: Library, photos: Sequence[Photo], progress: Progress = ignore_progress
) -> tuple[list[Photo], Ints]:
    """Return the readable `photos` and their keys. Only photos that the last call did not have are hashed."""
    cache = _KEY_CACHES.setdefault(library, _KeyCache())
    with cache.lock:
        missing = [photo for photo in photos if photo.stored_sha256 not in cache.rows]
        fingerprints = load_fingerprints(library, missing, progress)
        added = (photo.stored_sha256 for photo in missing if photo.id in fingerprints)
        rows = cache.rows | {digest: row for row, digest in enumerate(added, len(cache.keys))}
        keys = np.concatenate([cache.keys, compute_hash_keys([*fingerprints.values()])])
        photos = [photo for photo in photos if photo.stored_sha256 in rows]
        cache.keys = keys[[rows[photo.stored_sha256] for photo in photos]]
        cache.rows = {photo.stored_sha256: row for row, photo in enumerate(photos)}
        return photos, cache.keys


def load_fingerprints(library: Library, photos: Sequence[Photo], progress: Progress) -> dict[int, Fingerprint]:
    """Return the fingerprints of `photos` by id, in order. A damaged or concurrently erased photo is left out."""

    def compute_stored_fingerprint(photo: Photo) -> Fingerprint:
        try:
            return compute_fingerprint(PhotoFile.from_bytes(photo.file_name, library.get_jpeg(photo.id)))
        except ScanError as error:
            raise PhotoError(str(error)) from error

    cached = library.get_fingerprints(photo.id for photo in photos)
    missing, computed = [photo for photo in photos if photo.id not in cached], {}
    for done, (photo, result) in enumerate(
        zip(missing, map_photos(compute_stored_fingerprint, missing), strict=True), 1
    ):
        if not isinstance(result, PhotoError):
            computed[photo.id] = result
        progress("Looking for copies", done, len(missing))
    if computed:
        library.set_fingerprints(computed)
    cached |= computed
    return {photo.id: cached[photo.id] for photo in photos if photo.id in cached}
