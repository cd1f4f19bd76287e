"""The label table format: the roles of its columns, and the photo that each row describes."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Self

from scan_core.data import cell_values
from scan_core.data.file_lookup import FileLookup
from scan_core.data.files import PhotoFile, has_photo_suffix
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.layout import Column, Layout
from scan_core.data.metadata import Box, PhotoMetadata
from scan_core.data.tables import Sheet
from scan_core.errors import ScanError
from scan_core.text import get_name_key, parse_condition_name

# The headers of each role, in order of precedence. Roles are assigned in this order, so a column named file_name
# is the path only if no other column is.
_HEADERS = {
    "path": "path file_path image_path photo_path img_path relative_path file image_file image_filename image photo "
    "file_name image_name photo_name img picture image_id img_id photo_id isic_id datei dateiname pfad bild foto "
    "fichier archivo imagen",
    "label": "label condition diagnosis dx diagnostic disease diagnose diagnóstico diagnosi labels class class_name "
    "category",
    "group": "group patient_id patient patient_code patient_number patient_no patient_nr pat_id subject_id mrn "
    "patient_name paciente",
    "lesion": "lesion_id case_id",
    "split": "split",
    "kind": "kind",
    "basis": "basis",
    "box": "box",
    "description": "description",
    "serious": "serious",
    "credit": "credit",
    "skin_type": "skin_type",
    "age": "age age_approx",
    "site": "site body_site localization anatom_site_general",
    "file_name": "file_name",
    "sha256": "sha256",
}
COLUMN_ROLES = tuple(_HEADERS)
_EXAMPLE_COUNT = 3
_SAMPLE_ROW_COUNT = 20
_SHA256 = re.compile("[0-9a-f]{64}")


def get_header_key(header: str) -> str:
    return re.sub(r"[\W_]", "", get_name_key(header))


_HEADER_KEYS = {role: [get_header_key(header) for header in headers.split()] for role, headers in _HEADERS.items()}
_KNOWN_KEYS = {key for keys in _HEADER_KEYS.values() for key in keys}


def create_header_scorer(layout: Layout) -> Callable[[list[str]], int]:
    """Return a function that counts a row's known headers. A row that names a photo is data, and scores below 0."""
    known_keys = _KNOWN_KEYS | set(map(get_header_key, layout.columns))
    return lambda cells: (
        -1
        if any(has_photo_suffix(cell.strip()) for cell in cells)
        else len(known_keys & set(map(get_header_key, cells)))
    )


@dataclass(frozen=True)
class LabelSheet:
    """A sheet, with the index of the column that has each role."""

    sheet: Sheet
    indices: Mapping[str, int]
    question: str = ""
    """Set if two columns could have one role."""

    @classmethod
    def from_sheet(cls, sheet: Sheet, layout: Layout) -> Self:
        if unknown_roles := set(layout.columns.values()) - {"", *COLUMN_ROLES}:
            raise ScanError(f"The column role “{min(unknown_roles)}” should be one of: {', '.join(COLUMN_ROLES)}.")
        keys = [get_header_key(header) for header in sheet.header]
        overrides = {get_header_key(header): role for header, role in layout.columns.items()}
        free_keys, indices, question = set(keys) - set(overrides), {}, ""
        for role, role_keys in _HEADER_KEYS.items():
            matches = [key for key in keys if overrides.get(key) == role]
            if not matches:
                found_keys = [key for key in role_keys if key in free_keys]
                # "condition" and "diagnosis" are equally likely to be the label. Other headers have a precedence.
                chosen_keys = found_keys[: 2 if found_keys[:2] == ["condition", "diagnosis"] else 1]
                matches = [key for key in keys if key in chosen_keys]
            if matches:
                indices[role] = keys.index(matches[0])
                free_keys.discard(matches[0])
            if len(matches) > 1:
                headers = " and ".join(f"“{h}”" for h, key in zip(sheet.header, keys, strict=True) if key in matches)
                question = f"{sheet.name} has more than one column for {role}: {headers}."
        if "path" not in indices:
            for index, key in enumerate(keys):
                if key in free_keys and any(map(has_photo_suffix, _list_examples(sheet, index))):
                    indices.setdefault("path", index)
        return cls(sheet, indices, question)

    def describe_columns(self) -> list[Column]:
        roles = {index: role for role, index in self.indices.items()}
        return [
            Column(header, roles.get(index, ""), _list_examples(self.sheet, index))
            for index, header in enumerate(self.sheet.header)
            if header
        ]

    def read_rows(
        self, lookup: FileLookup, directory: str, default_label: str
    ) -> Iterator[tuple[PhotoFile | None, LabelledPhoto | str]]:
        """Yield each row's file, if it exists, with the row's photo or else a message that says what is wrong."""
        paths = [self._get_cell(cells, "path") for cells in self.sheet.rows.values()]
        # Search other directories only if no path is relative to the table, or a missing file could match another.
        is_relative = any(_is_found(lookup, path, directory) for path in paths if path)
        find_file = lookup.find_file if is_relative else lookup.search_file
        for (number, cells), path in zip(self.sheet.rows.items(), paths, strict=True):
            table_row, file = f"{self.sheet.name}, row {number}", None
            try:
                if cell_values.is_missing(path):
                    raise ScanError("The path is empty.")
                if (file := find_file(path, directory)) is None:
                    raise ScanError("No such file.")
                yield file, self._parse_row(cells, file, table_row, default_label)
            except ScanError as error:
                yield file, f"{table_row}{f' ({path})' if path else ''}: {error}"

    def _get_cell(self, cells: list[str], role: str) -> str:
        index = self.indices.get(role, len(cells))
        return cells[index] if index < len(cells) else ""

    def _parse_row(self, cells: list[str], file: PhotoFile, table_row: str, default_label: str) -> LabelledPhoto:
        if any(cells[len(self.sheet.header) :]):
            raise ScanError("The row has more cells than the header. Put quotes around text with commas.")
        row = {role: self._get_cell(cells, role) for role in COLUMN_ROLES}
        # Only an export's photo is a copy of another file. Any other photo is identified by its own content.
        is_export = "file_name" in self.indices and bool(_SHA256.fullmatch(row["sha256"]))
        label = row["label"] if "label" in self.indices else default_label
        # An export's cells are the library's exact values, even where one looks like a placeholder.
        if not is_export:
            if cell_values.is_missing(label):
                raise ScanError(f"The label “{label}” is not a diagnosis." if label else "The label is empty.")
            row = {role: "" if cell and cell_values.is_missing(cell) else cell for role, cell in row.items()}
            lesion = f"lesion {row['lesion']}" if row["lesion"] and "group" in self.indices else row["lesion"]
            row["group"] = cell_values.normalize_patient_code(row["group"] or lesion)
        metadata = PhotoMetadata(
            patient=row["group"],
            kind=cell_values.parse_kind(row["kind"]),
            basis=cell_values.parse_basis(row["basis"]),
            box=Box.parse(row["box"]) if row["box"] else None,
            credit=row["credit"],
        )
        return LabelledPhoto(
            file,
            parse_condition_name(label),
            metadata,
            split=normalize_split(row["split"]),
            skin_type=cell_values.parse_skin_type(row["skin_type"]),
            description=row["description"],
            serious=cell_values.parse_boolean(row["serious"], "serious"),
            original_name=row["file_name"],
            original_sha256=row["sha256"] if is_export else "",
            age=cell_values.parse_age(row["age"]),
            site=row["site"],
            table_row=table_row,
        )


def normalize_split(name: str) -> str:
    """Return one spelling of a split's name: "Base val" and "base_val" give "base_val"."""
    return "_".join(filter(None, map(get_name_key, re.split(r"[\s_]+", name)))).rstrip(".")


def _list_examples(sheet: Sheet, index: int) -> list[str]:
    cells = (row[index] for row in islice(sheet.rows.values(), _SAMPLE_ROW_COUNT) if index < len(row) and row[index])
    return list(dict.fromkeys(cells))[:_EXAMPLE_COUNT]


def _is_found(lookup: FileLookup, path: str, directory: str) -> bool:
    try:
        return lookup.find_file(path, directory) is not None
    except ScanError:
        return True  # Several files match.
