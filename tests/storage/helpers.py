"""Small photos and cases that need no model, and views of a library to compare."""

import datetime
import io
import subprocess
import sys

from PIL import Image

from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import PhotoMetadata
from scan_core.storage.case_records import CaseDetails, NewCasePhoto, StoredRanking
from scan_core.storage.export import export_library
from scan_core.storage.records import NewPhoto
from tests.synthetic_images import encode_image

VISIT_DATE = datetime.date(2026, 3, 4)


def create_new_photo(number, name, metadata=None):
    image = Image.new("RGB", (8, 8), (25 * (number % 10), 25 * (number // 10), 0))
    file = PhotoFile.from_bytes(f"{number}.png", encode_image(image, "PNG"))
    return NewPhoto.read(LabelledPhoto(file, name, metadata or PhotoMetadata()))


def add_photo(library, number, name, patient=""):
    return library.add_photo(create_new_photo(number, name, PhotoMetadata(patient)))[0]


def create_case_photo(number, **fields):
    new = create_new_photo(number, "")
    return NewCasePhoto(new.file_name, new.sha256, new.jpeg, **fields)


def add_case(library, numbers, patient="", top=(), follows=None, was_in_library=False, **details):
    return library.cases.create_case(
        [create_case_photo(number) for number in numbers],
        CaseDetails(patient, **{"date": VISIT_DATE} | details),
        StoredRanking("model", list(top), was_in_library, "{}"),
        follows=follows,
    )


def get_labels(library):
    """Return the condition of each taught photo, by the photo's number."""
    return {
        int(photo.file_name.removesuffix(".png")): library.get_condition(photo.condition_id).name
        for photo in library.list_photos()
    }


def get_contents(library):
    conditions = {c.id: (c.name, c.description, c.serious) for c in library.list_conditions()}
    return [
        (conditions[p.condition_id], p.file_name, p.sha256, p.metadata, library.get_jpeg(p.id))
        for p in library.list_photos()
    ]


def dump_tables(library):
    """Return the rows of every table, by table name."""
    tables = library.database.fetch_column("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {
        table: sorted(map(tuple, library.database.fetch_rows(f"SELECT * FROM {table}")), key=repr) for table in tables
    }


def export_to_buffer(library, **options):
    export_library(library, buffer := io.BytesIO(), **options)
    return buffer


def start_python(script, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", script, *map(str, arguments)], stdout=subprocess.PIPE, **options)
