"""Reading the sheets of an Excel workbook as rows of text."""

import io
import re
import warnings
import zipfile
from dataclasses import dataclass
from itertools import islice
from typing import Any

lazy import openpyxl
lazy from openpyxl.utils import range_boundaries

from scan_core.data.files import MAX_FILES, PhotoFile
from scan_core.data.zips import MAX_ZIP_RATIO
from scan_core.errors import ScanError

_MAX_COLUMNS = 256
_EXCEL_ROW_COUNT = 2**20
_MAX_MERGED_CELLS = 10 * MAX_FILES
_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


@dataclass(frozen=True)
class Worksheet:
    name: str
    is_hidden: bool
    rows: list[list[str]]


def read_workbook(file: PhotoFile) -> list[Worksheet]:
    """Return every sheet, with each merged range's value in all of its rows. Hidden sheets have no rows."""
    if not file.name.lower().endswith((".xlsx", ".xlsm")):
        raise ScanError(f"{file.path} is a workbook in a format that SCAN does not read. Save it as xlsx or CSV.")
    content = file.read()
    try:
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if size > MAX_ZIP_RATIO * max(len(content), 1_000_000):
            raise ValueError(f"it unpacks to {size / 1e6:,.0f} MB, which is too much for its size")
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about each feature that it does not load.
            workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            return [
                Worksheet(sheet.title, False, _read_rows(sheet))
                if sheet.sheet_state == "visible"
                else Worksheet(sheet.title, True, [])
                for sheet in workbook.worksheets
            ]
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib and the XML parser raise.
        raise ScanError(
            f"{file.path} is not an Excel workbook, or it is damaged or protected by a password ({error})."
        ) from error


def _read_rows(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # Some programs record a wrong range.
    rows = [
        [_format_cell(value) for value in row[:_MAX_COLUMNS]]
        for row in islice(sheet.iter_rows(values_only=True), _EXCEL_ROW_COUNT)
    ]
    # A read-only sheet does not expose its merged ranges, and a writable one creates an object for each merged cell.
    with sheet._get_source() as source:
        merged_ranges = _MERGED_RANGE.findall(source.read())
    filled_count = 0
    for reference in merged_ranges:
        column, first_row, _, last_row = range_boundaries(reference.decode())
        if first_row > len(rows) or column > len(rows[first_row - 1]):
            continue
        for row in rows[first_row:last_row]:
            if any(row):
                row += [""] * (column - len(row))
                row[column - 1] = rows[first_row - 1][column - 1]
            if (filled_count := filled_count + 1) > _MAX_MERGED_CELLS:
                raise ValueError(f"it has more than {_MAX_MERGED_CELLS:,} merged cells")
    return rows


def _format_cell(value: object) -> str:
    return "" if value is None else str(value)
