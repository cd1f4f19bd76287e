"""Reading CSV files and workbooks as sheets with a header, and writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from _csv import Reader
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from scan_core.data.encodings import TABLE_ENCODINGS, decode_text, detect_encoding
from scan_core.data.files import MAX_FILES, WORKBOOK_SUFFIXES, PhotoFile, has_photo_suffix
from scan_core.data.workbooks import read_workbook
from scan_core.errors import ScanError
from scan_core.text import get_name_key

_HEADER_SEARCH_ROW_COUNT = 50
_DELIMITERS = ",;\t|"
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")

type HeaderScorer = Callable[[list[str]], int]
"""Returns how many of a row's cells are expected column names."""


@dataclass(frozen=True)
class Sheet:
    """A CSV file, or one sheet of a workbook."""

    name: str
    """The file's path and the sheet's name, for messages."""
    header: list[str] = field(default_factory=list)
    rows: dict[int, list[str]] = field(default_factory=dict)
    """The non-empty rows below the header, by the row number that a spreadsheet shows."""
    is_hidden: bool = False
    syntax_error: str = ""
    """A message if rows were lost to an unclosed quote. Such a sheet must not be used."""
    assumed_encoding: str = ""
    """The legacy code page that non-ASCII text was read in, if the file's encoding is not a Unicode one."""


def read_sheets(file: PhotoFile, score_header: HeaderScorer, encoding: str = "") -> list[Sheet]:
    """Read `file`. The header is the early row, and the delimiter the one, that `score_header` rates highest."""
    if not file.name.lower().endswith(WORKBOOK_SUFFIXES):
        return [_read_delimited_text(file, score_header, encoding)]
    worksheets, sheets = read_workbook(file), []
    for worksheet in worksheets:
        name = f"{file.path}, sheet “{worksheet.name}”" if len(worksheets) > 1 else file.path
        header, rows = _split_header(name, worksheet.rows, score_header)
        sheets.append(Sheet(name, header, rows, worksheet.is_hidden))
    return sheets


def read_table(file: PhotoFile, required: Sequence[str]) -> list[dict[str, str]]:
    """Return the rows of the first sheet that has the `required` columns, keyed by `get_name_key` of the header."""
    for sheet in read_sheets(file, lambda cells: len(set(map(get_name_key, cells)) & set(required))):
        keys = [get_name_key(cell) for cell in sheet.header]
        if set(required) <= set(keys):
            if sheet.syntax_error:
                raise ScanError(sheet.syntax_error)
            return [dict(zip(keys, [*cells, *[""] * len(keys)], strict=False)) for cells in sheet.rows.values()]
    raise ScanError(f"{file.path} needs a header row with the columns {' and '.join(required)}.")


def _read_delimited_text(file: PhotoFile, score_header: HeaderScorer, encoding: str) -> Sheet:
    content = file.read()
    codec = encoding or detect_encoding(content, TABLE_ENCODINGS)
    # DOS programs end a file with Ctrl-Z.
    lines = io.StringIO(decode_text(content, codec, file.path).rstrip("\x1a\0"), newline="").readlines()

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        rows = _create_reader(lines[:_HEADER_SEARCH_ROW_COUNT], delimiter)
        return max((_rank_header(row, score_header) for row in rows), default=(0, 0))

    grid: list[list[str]] = []
    syntax_error = ""
    try:
        delimiter = max(_DELIMITERS, key=score_delimiter)
        reader, start = _create_reader(lines, delimiter), 0
        for cells in reader:
            if _has_unclosed_quote(lines[start : reader.line_num], delimiter):
                raise csv.Error("it encloses the rows after it")
            grid.append(cells)
            start = reader.line_num
    except csv.Error as error:  # The lenient reader raises only for a cell that exceeds the field size limit.
        syntax_error = f"{file.path}, row {len(grid) + 1}, has a quote that is not closed: {error}."
    header, rows = _split_header(file.path, grid, score_header)
    is_assumed = not encoding and not codec.startswith("utf") and not content.isascii()
    return Sheet(file.path, header, rows, syntax_error=syntax_error, assumed_encoding=codec if is_assumed else "")


def _create_reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Reader:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _has_unclosed_quote(lines: list[str], delimiter: str) -> bool:
    """Return whether the lines of one record are really several records."""
    if not any(line.strip() for line in lines[1:]):
        return False
    try:
        cells = next(_create_reader(lines, delimiter, strict=True))
    except csv.Error:
        return True
    # Two stray quotes are valid CSV. They differ from a multi-line cell in enclosing another row's file name.
    enclosed_lines = [line for cell in cells for line in cell.splitlines()[1:] if delimiter in line]
    return any(has_photo_suffix(value.strip()) for line in enclosed_lines for value in line.split(delimiter))


def _rank_header(cells: list[str], score_header: HeaderScorer) -> tuple[int, int]:
    return score_header(cells), sum(bool(cell.strip()) for cell in cells)


def _split_header(
    name: str, grid: list[list[str]], score_header: HeaderScorer
) -> tuple[list[str], dict[int, list[str]]]:
    stripped = ([_unescape_formula(cell.strip()) for cell in cells] for cells in grid)
    rows = {number: cells for number, cells in enumerate(stripped, 1) if any(cells)}
    if len(rows) > MAX_FILES + _HEADER_SEARCH_ROW_COUNT:
        raise ScanError(f"{name} has more than {MAX_FILES:,} rows, which is the limit.")
    if not rows:
        return [], {}
    candidates = islice(rows, _HEADER_SEARCH_ROW_COUNT)
    header_number = max(candidates, key=lambda number: _rank_header(rows[number], score_header))
    header = rows[header_number]
    # Concatenated tables repeat the header.
    return header, {number: cells for number, cells in rows.items() if number > header_number and cells != header}


def serialize_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return CSV that Excel opens as UTF-8 and in which no text runs as a formula. `read_table` restores the text."""
    buffer = io.StringIO()
    # Quoting every cell also keeps a semicolon from starting a new cell where that is the locale's delimiter.
    writer = csv.writer(buffer, quoting=csv.QUOTE_ALL)
    writer.writerow(header)
    writer.writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows
    )
    return buffer.getvalue().encode("utf-8-sig")


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
