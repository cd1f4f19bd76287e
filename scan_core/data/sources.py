"""The one reader of labelled photos: a directory, a zip or a table."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from scan_core.data.cell_values import normalize_patient_code
from scan_core.data.directory_layout import assign_roles
from scan_core.data.directory_names import strip_container_words
from scan_core.data.file_lookup import FileLookup
from scan_core.data.files import (
    PhotoFile,
    has_photo_suffix,
    is_document,
    is_system_file,
    is_table,
    list_directory_files,
    list_zip_files,
)
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.labels_table import LabelSheet, create_header_scorer, normalize_split
from scan_core.data.layout import Column, Layout, Level, LevelRole
from scan_core.data.metadata import PhotoMetadata, parse_modality
from scan_core.data.published import read_published_photos
from scan_core.data.tables import read_sheets
from scan_core.errors import ScanError
from scan_core.taxonomy import get_condition_key
from scan_core.text import get_name_key, parse_condition_name

DEFAULT_LAYOUT = Layout()


@dataclass(frozen=True)
class Source:
    """Labelled photos, and an account of everything else that was found."""

    photos: list[LabelledPhoto]
    problems: list[str] = field(default_factory=list)
    """One message for each photo or table row that is left out."""
    skipped: list[str] = field(default_factory=list)
    """One message for each document, sheet or photo that is not meant to be imported."""
    notes: list[str] = field(default_factory=list)
    levels: list[Level] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    condition: str = ""
    """The condition of all photos, if the source is one condition's directory."""
    question: str = ""
    """What the user has to decide through a `Layout`. If set, `photos` is empty."""

    @property
    def splits(self) -> list[str]:
        return sorted({photo.split for photo in self.photos} - {""})

    def split(self, name: str | None, default: str | None = None) -> Source:
        """Return the split `name`. Without a name, return the split `default` if there are splits, or else all."""
        name = name or (default if self.splits else None)
        if name is None:
            return self
        photos = [photo for photo in self.photos if get_name_key(photo.split) == get_name_key(name)]
        if not photos:
            raise ScanError(f"No photo has the split “{name}”. Splits found: {', '.join(self.splits) or 'none'}.")
        return replace(self, photos=photos)


def read_source(
    path: str | os.PathLike[str],
    second_paper: bool = False,
    layout: Layout = DEFAULT_LAYOUT,
    known_conditions: Collection[str] = (),
) -> Source:
    """Read a directory, a zip or a table. Raise `ScanError` if it has no labelled photo or its layout is ambiguous.

    SD-198, Derm7pt and ISIC 2018 are recognised as published. `second_paper` selects that paper's split of Derm7pt.
    `known_conditions` are names outside the taxonomy that identify a directory as a condition.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise ScanError(f"{path} does not exist.")
    root_name = Path(os.path.abspath(path)).name  # noqa: PTH100 (resolving would rename a symbolic link)
    if path.is_dir():
        reader = _SourceReader(list_directory_files(path), layout, known_conditions, path)
        source = reader.read_files(root_name, second_paper)
    elif is_table(path.name):
        source = _SourceReader(None, layout, known_conditions, path.parent).read_table(PhotoFile.from_path(path))
    elif path.suffix.lower() == ".zip":
        files = list_zip_files(path, str(path), layout.encoding)
        # A zip is named for its top directory, if it has one.
        has_top_directory = len({name.partition("/")[0] for name in files}) == 1 and "/" in next(iter(files))
        reader = _SourceReader(files, layout, known_conditions)
        source = reader.read_files("" if has_top_directory else path.stem, second_paper)
    else:
        raise ScanError(f"{path} should be a directory, a zip or a table (csv, tsv, tab, txt or xlsx) of photos.")
    if source.question:
        raise ScanError(f"{source.question} {_describe_flags(source)}")
    return _require_photos(source, str(path))


def inspect_source(
    files: Mapping[str, PhotoFile], name: str, layout: Layout = DEFAULT_LAYOUT, known_conditions: Collection[str] = ()
) -> Source:
    """Label `files`, keyed by relative path. An ambiguous layout sets `Source.question` and raises nothing."""
    source = _SourceReader(files, layout, known_conditions).read_files("", second_paper=False)
    if source.photos or source.question:
        return source
    if source.levels or (source.problems and not source.columns):
        return replace(source, question="No folder or table says which condition these photos show.")
    return _require_photos(source, name)


def unify_label_spelling(photos: Iterable[LabelledPhoto]) -> list[LabelledPhoto]:
    """Give labels that differ only in letter case, spaces or underscores their first spelling."""
    photos = list(photos)
    first_spellings: dict[str, str] = {}
    labels = dict.fromkeys(photo.label for photo in photos)
    spellings = {label: first_spellings.setdefault(get_name_key(label), label) for label in labels}
    return _rename_labels(photos, spellings)


def merge_synonyms(photos: Iterable[LabelledPhoto]) -> list[LabelledPhoto]:
    """Give all synonyms of a condition its first name, as teaching does."""
    photos = list(photos)
    first_names: dict[str, str] = {}
    labels = dict.fromkeys(photo.label for photo in photos)
    return _rename_labels(photos, {label: first_names.setdefault(get_condition_key(label), label) for label in labels})


def _rename_labels(photos: list[LabelledPhoto], names: Mapping[str, str]) -> list[LabelledPhoto]:
    return [
        photo if names[photo.label] == photo.label else replace(photo, label=names[photo.label]) for photo in photos
    ]


def _require_photos(source: Source, name: str) -> Source:
    if not source.photos:
        advice = (
            "Put each condition's photos in a directory named for it, name the --condition, "
            "or add a labels.csv with the columns path and label."
        )
        causes = (source.problems + source.skipped)[:3]
        raise ScanError(" ".join([f"{name} holds no labelled photos.", *causes, advice]))
    return source


def _describe_flags(source: Source) -> str:
    if not source.levels:
        return "Use --column HEADER=ROLE, such as --column Befund=label, or --condition NAME, or --no-tables."
    example = "/".join(level.examples[0] for level in source.levels)
    roles = "/".join(level.role for level in source.levels)
    return (
        f"Give each level of {example} its role with --layout, such as --layout {roles} "
        f"(roles: {', '.join(LevelRole)}), and use --condition NAME if all photos show one condition."
    )


class _SourceReader:
    """Labels each file by a table, by a published data set's own format, or by its directories, in that order."""

    def __init__(
        self,
        files: Mapping[str, PhotoFile] | None,
        layout: Layout,
        known_conditions: Collection[str],
        root: Path | None = None,
    ) -> None:
        self._files, self._layout, self._known_conditions = files or {}, layout, known_conditions
        self._lookup = FileLookup(files, root)
        self._source = Source([])
        self._listed_files: set[PhotoFile] = set()
        self._table_directories: dict[str, str] = {}
        self._incomplete_sheets: list[tuple[LabelSheet, str]] = []
        self._table_errors: list[str] = []

    def read_table(self, table: PhotoFile) -> Source:
        """Read a table that the user named. It may be a deliberate selection, so unlisted photos are no problem."""
        self._read_table(table, "", is_required=True)
        listed_paths = {Path(file.path) for file in self._listed_files}
        for directory in sorted({path.parent for path in listed_paths}):
            for path in sorted(directory.iterdir()):
                is_photo = has_photo_suffix(path.name) and not is_system_file(path.name)
                if is_photo and path not in listed_paths:
                    self._source.skipped.append(f"{path.as_posix()} is not listed in {table.path}.")
        return self._finish()

    def read_files(self, root_name: str, second_paper: bool) -> Source:
        tables = {path: file for path, file in self._files.items() if is_table(file.name)}
        if not self._layout.use_tables:
            self._source.skipped.extend(f"{table.path} is a table, and tables are off." for table in tables.values())
            tables = {}
        primary_paths = [path for path, table in tables.items() if PurePosixPath(table.name).stem.lower() == "labels"]
        for path in primary_paths:
            self._read_table(tables.pop(path), posixpath.dirname(path), is_required=not path.lower().endswith(".txt"))
        is_inferred = self._layout == DEFAULT_LAYOUT and not self._table_directories
        if not (is_inferred and self._read_published_photos(second_paper)):
            self._read_other_tables(tables)
            self._read_directories(root_name)
            self._merge_incomplete_sheets()
            self._source.skipped.extend(self._table_errors)
        return self._finish()

    def _read_published_photos(self, second_paper: bool) -> bool:
        """Return whether the files are a published data set. Partial downloads are common, and are no problem."""
        photos, missing_names = read_published_photos(self._files, second_paper)
        if photos:
            self._source.photos.extend(photos)
            self._listed_files.update(photo.file for photo in photos)
            unused_files = self._list_unlabelled_files().values()
            self._source.skipped.extend(f"{file.path} is not part of the paper's protocol." for file in unused_files)
            self._source.skipped.extend(f"{name} is listed, but there is no such file." for name in missing_names)
        return bool(photos)

    def _list_unlabelled_files(self) -> dict[str, PhotoFile]:
        return {
            path: file
            for path, file in self._files.items()
            if file not in self._listed_files and not is_table(file.name)
        }

    def _read_other_tables(self, tables: Mapping[str, PhotoFile]) -> None:
        """Read the tables with other names. They label only the files that no table named "labels" lists."""
        excluded_files = frozenset(self._listed_files)
        is_needed = not all(is_document(file.name) for file in self._list_unlabelled_files().values())
        for path, table in tables.items():
            if is_needed or not excluded_files:
                self._read_table(table, posixpath.dirname(path), is_required=False, excluded_files=excluded_files)
            else:
                self._source.skipped.append(f"{table.path} is not read, because every photo has a label already.")

    def _read_table(
        self, table: PhotoFile, directory: str, is_required: bool, excluded_files: Collection[PhotoFile] = ()
    ) -> None:
        try:
            sheets = read_sheets(table, create_header_scorer(self._layout), self._layout.encoding)
        except ScanError as error:
            if is_required:
                raise
            self._table_errors.append(str(error))
            return
        label_sheets = [LabelSheet.from_sheet(sheet, self._layout) for sheet in sheets]
        has_labels = any(map(self._has_labels, label_sheets))
        for label_sheet in label_sheets:
            sheet = label_sheet.sheet
            if sheet.syntax_error and (is_required or "path" in label_sheet.indices):
                raise ScanError(sheet.syntax_error)
            if self._has_labels(label_sheet):
                self._table_directories.setdefault(directory, table.path)
                self._read_sheet(label_sheet, directory, excluded_files)
            elif sheet.is_hidden:
                self._source.skipped.append(f"{sheet.name} is hidden, so it is not read.")
            elif not has_labels and (is_required or "path" in label_sheet.indices):
                self._incomplete_sheets.append((label_sheet, directory))
            elif sheet.header or len(sheets) == 1:
                self._source.skipped.append(f"{sheet.name} is not read: it has no columns path and label.")
        if is_required and not has_labels:
            self._ask_for_columns(table.path)

    def _has_labels(self, label_sheet: LabelSheet) -> bool:
        return "path" in label_sheet.indices and ("label" in label_sheet.indices or bool(self._layout.condition))

    def _read_sheet(self, label_sheet: LabelSheet, directory: str, excluded_files: Collection[PhotoFile]) -> None:
        self._add_columns(label_sheet)
        if label_sheet.question:
            self._source = replace(self._source, question=label_sheet.question)
        if encoding := label_sheet.sheet.assumed_encoding:
            self._source.notes.append(
                f"{label_sheet.sheet.name} is read as {encoding}. If its accents are wrong, save it as “CSV UTF-8”."
            )
        for file, result in label_sheet.read_rows(self._lookup, directory, self._layout.condition):
            if file in excluded_files:
                continue
            if file:
                self._listed_files.add(file)
            if isinstance(result, str):
                self._source.problems.append(result)
            else:
                self._source.photos.append(result)

    def _add_columns(self, label_sheet: LabelSheet) -> None:
        headers = {column.header for column in self._source.columns}
        self._source.columns.extend(column for column in label_sheet.describe_columns() if column.header not in headers)

    def _ask_for_columns(self, table_name: str) -> None:
        for label_sheet, _ in self._incomplete_sheets:
            self._add_columns(label_sheet)
        question = f"{table_name} needs a header row with the columns path and label."
        if not self._source.columns:
            raise ScanError(question)
        headers = ", ".join(column.header for column in self._source.columns)
        self._source = replace(self._source, question=f"{question} Its columns are: {headers[:300]}.", levels=[])

    def _read_directories(self, root_name: str) -> None:
        """Label the remaining files by their directories, except those that a table above them should have listed."""
        files_by_directory = defaultdict(list)
        for path, file in self._list_unlabelled_files().items():
            parents = [posixpath.dirname(path), *map(str, PurePosixPath(path).parents), ""]
            table_path = next(filter(None, map(self._table_directories.get, parents)), None)
            if is_document(file.name):
                self._source.skipped.append(f"{file.path} is not a photo.")
            elif table_path:
                self._source.problems.append(f"{file.path} is not listed in {table_path}.")
            else:
                files_by_directory[tuple(path.split("/")[:-1])].append(file)
        if not files_by_directory or self._source.question:
            return
        assignment = assign_roles(files_by_directory, root_name, self._layout, self._known_conditions)
        self._source = replace(
            self._source,
            levels=assignment.describe_levels(),
            condition=assignment.condition,
            question=assignment.question,
        )
        for directory, files in files_by_directory.items():
            try:
                self._source.photos.extend(
                    _label_files(files, zip(assignment.roles[directory], directory, strict=True), assignment.condition)
                )
            except ScanError as error:
                self._source.problems.extend(f"{file.path} {error}" for file in files)
        if self._layout.levels is None and not assignment.has_diagnoses:
            # The labels are more likely to be in a table that could not be read than in these directories' names.
            if self._incomplete_sheets:
                self._ask_for_columns(self._incomplete_sheets[0][0].sheet.name)
            elif self._table_errors:
                raise ScanError(f"{self._table_errors[0]} If it holds no labels, remove it or use --no-tables.")

    def _merge_incomplete_sheets(self) -> None:
        """Take the patients and other details of labelled photos from the sheets that have no label column."""
        indices = {photo.file: index for index, photo in enumerate(self._source.photos) if not photo.table_row}
        for label_sheet, directory in self._incomplete_sheets:
            if not indices or not label_sheet.indices.keys() - {"path", "serious"}:
                self._source.skipped.append(f"{label_sheet.sheet.name} is not read: it has no label column.")
                continue
            self._add_columns(label_sheet)
            for _, row in label_sheet.read_rows(self._lookup, directory, default_label="Unlabelled"):
                if isinstance(row, str):
                    self._source.notes.append(row)
                elif row.file in indices:
                    photo = self._source.photos[indices[row.file]]
                    patient, kind = row.metadata.patient or photo.metadata.patient, row.metadata.kind
                    metadata = replace(row.metadata, patient=patient, kind=kind or photo.metadata.kind)
                    merged = replace(row, label=photo.label, metadata=metadata, split=row.split or photo.split)
                    self._source.photos[indices[row.file]] = merged

    def _finish(self) -> Source:
        if self._source.question:
            return replace(self._source, photos=[], problems=[])
        photos, conflicts = _remove_conflicting_rows(self._source.photos)
        photos = _unify_patient_spelling(unify_label_spelling(photos))
        return replace(self._source, photos=photos, problems=self._source.problems + conflicts)


def _label_files(
    files: list[PhotoFile], components: Iterable[tuple[LevelRole, str]], condition: str
) -> list[LabelledPhoto]:
    """Label the files of one directory. The message of a `ScanError` continues a sentence about one file."""
    names = defaultdict(list)
    for role, name in components:
        names[role].append(name)
    if not condition and not names[LevelRole.CONDITION]:
        raise ScanError("is not inside a directory named for its condition.")
    try:
        label = parse_condition_name(condition or names[LevelRole.CONDITION][0])
    except ScanError as error:
        raise ScanError(f"is in a directory whose name is not valid. {error}") from error
    patient = normalize_patient_code(" ".join(names[LevelRole.PATIENT]))
    kind = next((parse_modality(strip_container_words(name)) for name in names[LevelRole.KIND]), None)
    split = normalize_split(next(iter(names[LevelRole.SPLIT]), ""))
    return [LabelledPhoto(file, label, PhotoMetadata(patient, kind), split) for file in files]


def _remove_conflicting_rows(photos: list[LabelledPhoto]) -> tuple[list[LabelledPhoto], list[str]]:
    """Leave out all rows of a photo that the tables give two conditions, because neither is known to be right."""
    labels: dict[object, dict[str, str]] = defaultdict(dict)
    label_keys = {label: get_condition_key(label) for label in {photo.label for photo in photos}}
    for photo in photos:
        if photo.table_row:
            labels[photo.file.path, photo.metadata.box].setdefault(label_keys[photo.label], photo.label)
    kept, conflicts = [], []
    for photo in photos:
        names = labels.get((photo.file.path, photo.metadata.box), {}).values()
        if len(names) > 1:
            quoted_names = " and as ".join(f"“{name}”" for name in names)
            conflicts.append(f"{photo.table_row} ({photo.file.name}): The photo is listed as {quoted_names}.")
        else:
            kept.append(photo)
    return kept, conflicts


def _unify_patient_spelling(photos: list[LabelledPhoto]) -> list[LabelledPhoto]:
    """Give patient codes that differ only in letter case their first spelling. An export's codes are exact."""
    spellings: dict[str, str] = {}
    unified = []
    for photo in photos:
        code = photo.metadata.patient
        spelling = code if photo.original_sha256 else spellings.setdefault(code.casefold(), code)
        unified.append(
            photo if spelling == code else replace(photo, metadata=replace(photo.metadata, patient=spelling))
        )
    return unified
