"""The taught photos in memory, so that listing them after an edit parses only the rows that changed."""

from scan_core.storage.database import Database
from scan_core.storage.records import Photo


class PhotoCache:
    """Keyed by the whole row, so it needs no cooperation from the writer. The database's lock guards it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._revision: object = None
        self._photos_by_row: dict[tuple[object, ...], Photo] = {}

    def list_photos(self) -> list[Photo]:
        """Return the taught photos by ascending id. An unchanged photo is the same object in every call."""
        with self._database.read_transaction() as connection:
            if (revision := self._database.revision) != self._revision:
                cursor = connection.execute("SELECT * FROM taught_photos ORDER BY id")
                columns, known = [column[0] for column in cursor.description], self._photos_by_row
                self._photos_by_row = {
                    row: known.get(row) or Photo.from_row(dict(zip(columns, row, strict=True))) for row in cursor
                }
                self._revision = revision
            return list(self._photos_by_row.values())
