"""A disk cache of the raw features of training and test photos. It holds no pixels or file names."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from scan_core.arrays import Floats
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.parallel import map_photos
from scan_core.data.sources import Source
from scan_core.errors import PhotoError, ScanError
from scan_core.models.encoders.encoder import Encoder
from scan_core.paths import get_cache_directory
from scan_core.progress import Progress, ignore_progress

_COMMIT_BATCH_SIZE = 32
_LOCK_TIMEOUT_SECONDS = 600


def encode_source(encoder: Encoder, source: Source, progress: Progress = ignore_progress) -> tuple[Source, Floats]:
    """`source` with its unreadable photos and exact duplicates moved to its problems, and its photos' raw features."""
    photos, problems = drop_exact_duplicates(source.photos)
    path = get_cache_directory() / "features.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        features, errors = _encode_with_cache(encoder, photos, path, progress)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise ScanError(f"The feature cache {path} cannot be used: {error}.") from error
        path.unlink(missing_ok=True)
        features, errors = _encode_with_cache(encoder, photos, path, progress)
    readable = [index for index in range(len(photos)) if index not in errors]
    return Source([photos[i] for i in readable], [*source.problems, *problems, *errors.values()]), features[readable]


def _encode_with_cache(
    encoder: Encoder, photos: Sequence[LabelledPhoto], path: Path, progress: Progress
) -> tuple[Floats, dict[int, str]]:
    """The features, and an error message for the index of each unreadable photo."""
    features, errors = np.full((len(photos), encoder.spec.width), np.nan, np.float32), {}
    keys = [f"{encoder.spec.key}/{photo.original_sha256}/{photo.metadata.box}" for photo in photos]
    with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)) as cache:
        cache.execute("CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, row BLOB NOT NULL)")
        for key, row in zip(keys, features, strict=True):
            query = "SELECT row FROM features WHERE key = ? AND typeof(row) = 'blob' AND length(row) = ?"
            if record := cache.execute(query, (key, row.nbytes)).fetchone():
                row[:] = np.frombuffer(record[0], np.float32)
        missing = np.flatnonzero(~np.isfinite(features).all(axis=1)).tolist()
        results = encoder.encode_photos(((photos[i].file, photos[i].metadata.box) for i in missing), len(missing))
        pending = []
        for done, (index, result) in enumerate(zip(missing, results, strict=False), 1):
            if isinstance(result, PhotoError):
                errors[index] = str(result)
            else:
                features[index] = result
                pending.append((keys[index], features[index].tobytes()))
            if len(pending) == _COMMIT_BATCH_SIZE or done == len(missing):
                with cache:
                    cache.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", pending)
                pending.clear()
            progress("Reading photos", done, len(missing))
    return features, errors


def drop_exact_duplicates(photos: Sequence[LabelledPhoto]) -> tuple[list[LabelledPhoto], list[str]]:
    """Each file's first occurrence, with its hash filled in, and a message for each file left out."""
    by_digest: dict[str, LabelledPhoto] = {}
    problems = []
    digests = map_photos(lambda photo: hashlib.sha256(photo.file.read()).hexdigest(), photos)
    for photo, digest in zip(photos, digests, strict=True):
        if isinstance(digest, PhotoError):
            problems.append(str(digest))
        elif digest in by_digest:
            problems.append(f"{photo.file.path} is the same file as {by_digest[digest].file.path}, and was used once.")
        else:
            by_digest[digest] = replace(photo, original_sha256=digest)
    return list(by_digest.values()), problems
