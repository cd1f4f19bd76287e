"""Cached features and fingerprints. A row whose checksum does not match counts as missing, and is recomputed."""

import json
import zlib
from collections.abc import Iterable, Mapping

import numpy as np

from scan_core.arrays import Floats
from scan_core.storage.database import Database
from scan_core.storage.records import Condition, Photo

_DTYPE = "<f4"


class FeatureCache:
    """The features of one encoder."""

    def __init__(self, database: Database, encoder_key: str) -> None:
        self.database, self.encoder_key = database, encoder_key

    def get_photo_features(self, photos: Iterable[Photo]) -> list[Floats | None]:
        query = (
            "SELECT checksum, CAST(features AS BLOB) FROM photo_features WHERE photo_id = ? AND encoder = ? AND box = ?"
        )
        with self.database.read_transaction() as connection:
            rows = (connection.execute(query, self._get_photo_key(photo)).fetchone() for photo in photos)
            return [np.frombuffer(row[1], _DTYPE) if row and _is_intact(*row) else None for row in rows]

    def store_photo_features(self, photo: Photo, features: Floats) -> None:
        """Store nothing if the photo has been purged since it was read."""
        with self.database.write_transaction() as connection:
            connection.execute(
                "INSERT OR REPLACE INTO photo_features SELECT id, ?2, ?3, ?4, ?5 FROM photos WHERE id = ?1",
                (*self._get_photo_key(photo), *_serialize_features(features)),
            )

    def get_text_features(self) -> dict[str, Floats]:
        rows = self.database.fetch_rows(
            "SELECT text, checksum, CAST(features AS BLOB) FROM name_features WHERE encoder = ?", self.encoder_key
        )
        return {text: np.frombuffer(blob, _DTYPE) for text, checksum, blob in rows if _is_intact(checksum, blob)}

    def store_text_features(self, condition: Condition, text: str, features: Floats) -> None:
        with self.database.write_transaction() as connection:
            connection.execute(
                "INSERT OR REPLACE INTO name_features SELECT id, ?, ?, ?, ? FROM conditions WHERE id = ?",
                (self.encoder_key, text, *_serialize_features(features), condition.id),
            )

    def _get_photo_key(self, photo: Photo) -> tuple[int, str, str]:
        return photo.id, self.encoder_key, str(photo.metadata.box or "")


def load_fingerprints(database: Database, photo_ids: Iterable[int]) -> dict[int, bytes]:
    rows = database.fetch_rows(
        "SELECT photo_id, checksum, CAST(fingerprint AS BLOB) FROM fingerprints "
        "WHERE photo_id IN (SELECT value FROM json_each(?))",
        json.dumps(list(photo_ids)),
    )
    return {photo_id: blob for photo_id, checksum, blob in rows if _is_intact(checksum, blob)}


def store_fingerprints(database: Database, fingerprints: Mapping[int, bytes]) -> None:
    with database.write_transaction() as connection:
        connection.executemany(
            "INSERT OR REPLACE INTO fingerprints SELECT id, ?, ? FROM photos WHERE id = ?",
            [(zlib.crc32(blob), blob, photo_id) for photo_id, blob in fingerprints.items()],
        )


def _serialize_features(features: Floats) -> tuple[int, bytes]:
    blob = features.astype(_DTYPE).tobytes()
    return zlib.crc32(blob), blob


def _is_intact(checksum: object, blob: bytes) -> bool:
    return bool(blob) and zlib.crc32(blob) == checksum
