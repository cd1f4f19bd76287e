"""The library's schema, as numbered migrations. Released migrations never change: a new format appends one.

`MIGRATIONS[n]` takes a file from format `n` to format `n + 1`. Statements are separated by semicolons, and run with
foreign keys off, so that a table can be rebuilt without cascading deletes.
"""

_FORMAT_1 = """
CREATE TABLE conditions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    key TEXT NOT NULL UNIQUE,
    description TEXT NOT NULL DEFAULT '',
    serious INTEGER
);
CREATE TABLE photos (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    condition_id INTEGER NOT NULL REFERENCES conditions ON DELETE CASCADE,
    file_name TEXT NOT NULL,
    sha256 TEXT NOT NULL UNIQUE,
    stored_sha256 TEXT NOT NULL UNIQUE,
    patient TEXT NOT NULL,
    kind TEXT,
    basis TEXT,
    box TEXT NOT NULL,
    credit TEXT NOT NULL
);
CREATE INDEX photos_by_condition ON photos (condition_id);
CREATE TABLE pixels (
    photo_id INTEGER PRIMARY KEY REFERENCES photos ON DELETE CASCADE,
    jpeg BLOB NOT NULL
);
CREATE TABLE photo_features (
    photo_id INTEGER NOT NULL REFERENCES photos ON DELETE CASCADE,
    encoder TEXT NOT NULL,
    box TEXT NOT NULL,
    features BLOB NOT NULL,
    PRIMARY KEY (photo_id, encoder)
);
CREATE TABLE name_features (
    condition_id INTEGER NOT NULL REFERENCES conditions ON DELETE CASCADE,
    encoder TEXT NOT NULL,
    text TEXT NOT NULL,
    features BLOB NOT NULL,
    PRIMARY KEY (condition_id, encoder, text)
);
CREATE TABLE cluster_names (
    atlas TEXT NOT NULL,
    cluster INTEGER NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (atlas, cluster)
)
"""

# Timestamps are Unix seconds. `deleted_at` marks a row as trashed, and `version` counts its edits.
# A photo is taught while it has a condition_id and is not trashed. A photo of a case has a case_id.
_FORMAT_2 = """
CREATE TABLE new_conditions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    key TEXT NOT NULL,
    description TEXT NOT NULL DEFAULT '',
    serious INTEGER,
    version INTEGER NOT NULL DEFAULT 1,
    deleted_at REAL
);
INSERT INTO sqlite_sequence SELECT 'new_conditions', seq FROM sqlite_sequence WHERE name = 'conditions';
INSERT INTO new_conditions (id, name, key, description, serious) SELECT * FROM conditions;
DROP TABLE conditions;
ALTER TABLE new_conditions RENAME TO conditions;
CREATE UNIQUE INDEX conditions_by_key ON conditions (key) WHERE deleted_at IS NULL;
CREATE INDEX deleted_conditions ON conditions (deleted_at) WHERE deleted_at IS NOT NULL;

CREATE TABLE cases (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    lesion TEXT NOT NULL,
    patient TEXT NOT NULL,
    date TEXT NOT NULL,
    body_site TEXT NOT NULL,
    age INTEGER,
    notes TEXT NOT NULL,
    status TEXT NOT NULL,
    diagnosis TEXT NOT NULL DEFAULT '',
    basis TEXT,
    model_version TEXT NOT NULL,
    top_conditions TEXT NOT NULL,
    was_in_library INTEGER NOT NULL,
    created_at REAL NOT NULL,
    version INTEGER NOT NULL DEFAULT 1,
    deleted_at REAL
);
CREATE INDEX cases_by_patient ON cases (patient COLLATE NOCASE);
CREATE INDEX cases_by_lesion ON cases (lesion);
CREATE INDEX deleted_cases ON cases (deleted_at) WHERE deleted_at IS NOT NULL;
CREATE TABLE case_results (
    case_id INTEGER PRIMARY KEY REFERENCES cases ON DELETE CASCADE,
    result TEXT NOT NULL
);

CREATE TABLE new_photos (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    condition_id INTEGER REFERENCES conditions,
    file_name TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    stored_sha256 TEXT NOT NULL,
    patient TEXT NOT NULL,
    kind TEXT,
    basis TEXT,
    box TEXT NOT NULL,
    credit TEXT NOT NULL,
    case_id INTEGER REFERENCES cases ON DELETE CASCADE,
    not_skin INTEGER NOT NULL DEFAULT 0,
    version INTEGER NOT NULL DEFAULT 1,
    deleted_at REAL
);
INSERT INTO sqlite_sequence SELECT 'new_photos', seq FROM sqlite_sequence WHERE name = 'photos';
INSERT INTO new_photos (id, condition_id, file_name, sha256, stored_sha256, patient, kind, basis, box, credit)
    SELECT * FROM photos;
DROP TABLE photos;
ALTER TABLE new_photos RENAME TO photos;
CREATE INDEX photos_by_condition ON photos (condition_id);
CREATE INDEX photos_by_case ON photos (case_id) WHERE case_id IS NOT NULL;
CREATE INDEX photos_by_patient ON photos (patient COLLATE NOCASE);
CREATE INDEX deleted_photos ON photos (deleted_at) WHERE deleted_at IS NOT NULL;
CREATE UNIQUE INDEX taught_by_hash ON photos (sha256) WHERE condition_id IS NOT NULL AND deleted_at IS NULL;
CREATE UNIQUE INDEX taught_by_stored_hash ON photos (stored_sha256)
    WHERE condition_id IS NOT NULL AND deleted_at IS NULL;
CREATE VIEW taught_photos AS SELECT * FROM photos WHERE condition_id IS NOT NULL AND deleted_at IS NULL;

DROP TABLE photo_features;
CREATE TABLE photo_features (
    photo_id INTEGER NOT NULL REFERENCES photos ON DELETE CASCADE,
    encoder TEXT NOT NULL,
    box TEXT NOT NULL,
    checksum INTEGER NOT NULL,
    features BLOB NOT NULL,
    PRIMARY KEY (photo_id, encoder)
);
DROP TABLE name_features;
CREATE TABLE name_features (
    condition_id INTEGER NOT NULL REFERENCES conditions ON DELETE CASCADE,
    encoder TEXT NOT NULL,
    text TEXT NOT NULL,
    checksum INTEGER NOT NULL,
    features BLOB NOT NULL,
    PRIMARY KEY (condition_id, encoder, text)
);
CREATE TABLE fingerprints (
    photo_id INTEGER PRIMARY KEY REFERENCES photos ON DELETE CASCADE,
    checksum INTEGER NOT NULL,
    fingerprint BLOB NOT NULL
);

CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
CREATE TABLE operations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    created_at REAL NOT NULL,
    actor TEXT NOT NULL,
    kind TEXT NOT NULL,
    description TEXT NOT NULL,
    undone INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX operations_by_time ON operations (created_at);
CREATE TABLE changes (
    id INTEGER PRIMARY KEY,
    operation_id INTEGER NOT NULL REFERENCES operations ON DELETE CASCADE,
    table_name TEXT NOT NULL,
    row_id INTEGER NOT NULL,
    old_values TEXT,
    new_values TEXT
);
CREATE INDEX changes_by_operation ON changes (operation_id);
CREATE INDEX changes_by_row ON changes (table_name, row_id);
CREATE INDEX undoable_changes ON changes (operation_id) WHERE new_values IS NOT NULL
"""

MIGRATIONS = (_FORMAT_1, _FORMAT_2)
FORMAT_VERSION = len(MIGRATIONS)
