"""The papers' data sets in their publishers' formats, each with its paper's split."""

import csv
import posixpath
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from scan_core.data.file_lookup import FileLookup
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Modality, PhotoMetadata
from scan_core.data.tables import read_table
from scan_core.errors import ScanError
from scan_core.paths import get_assets_directory
from scan_core.text import normalize_whitespace

_MAX_SLIDE_GAP = 3
_DERM7PT_NOVEL = {"combined nevus", "congenital nevus", "melanosis", "recurrent nevus", "melanoma metastasis"}
_DERM7PT_UNUSED = {"melanoma", "miscellaneous"}
_ISIC_CLASSES = {
    "nv": ("Melanocytic nevus", "base"),
    "mel": ("Melanoma", "base"),
    "bkl": ("Benign keratosis", "base"),
    "bcc": ("Basal cell carcinoma", "base"),
    "akiec": ("Actinic keratosis or Bowen disease", "novel"),
    "vasc": ("Vascular lesion", "novel"),
    "df": ("Dermatofibroma", "novel"),
}


def read_published_photos(files: Mapping[str, PhotoFile], second_paper: bool) -> tuple[list[LabelledPhoto], list[str]]:
    """Return the photos, and the names of the photos that are listed but absent. Both are empty for other sources."""
    missing_names: list[str] = []
    photos = _read_derm7pt(files, second_paper, missing_names) or _read_isic_2018(files, missing_names)
    return photos or _read_sd198(files), missing_names


def _read_sd198(files: Mapping[str, PhotoFile]) -> list[LabelledPhoto]:
    """SD-198 records no patients, so a condition's photos with nearby slide numbers form one group."""
    with (get_assets_directory() / "sd198_split.csv").open(encoding="utf-8", newline="") as table:
        splits = {row["condition"]: row["split"] for row in csv.DictReader(table)}
    paths = [path for path in map(PurePosixPath, files) if path.parent.parent.name == "images"]
    # Only SD-198 spells two of the split's conditions with underscores.
    if len({path.parent.name for path in paths if "_" in path.parent.name} & set(splits)) < 2:
        return []
    photos, group, previous_condition, previous_slide = [], "", "", -1
    for path in sorted(paths, key=lambda path: (path.parent.name, _parse_slide_number(path), path.name)):
        condition, slide = path.parent.name, _parse_slide_number(path)
        if condition != previous_condition or previous_slide < 0 or slide - previous_slide > _MAX_SLIDE_GAP:
            group = f"{condition}-{path.stem}"
        previous_condition, previous_slide = condition, slide
        metadata, split = PhotoMetadata(group, Modality.CLINICAL), splits.get(condition, "unused")
        photos.append(LabelledPhoto(files[str(path)], normalize_whitespace(condition), metadata, split))
    return photos


def _parse_slide_number(path: PurePosixPath) -> int:
    number = re.match(r"\d+", path.stem)
    return int(number[0]) if number else -1


def _read_derm7pt(files: Mapping[str, PhotoFile], second_paper: bool, missing_names: list[str]) -> list[LabelledPhoto]:
    table_path = next((path for path in files if f"/{path}".endswith("/meta/meta.csv")), None)
    if table_path is None:
        return []
    directory = posixpath.join(table_path.removesuffix("meta/meta.csv"), "images")
    lookup, photos = FileLookup(files), []
    columns = {"derm": Modality.DERMOSCOPIC} | ({} if second_paper else {"clinic": Modality.CLINICAL})
    for row in read_table(files[table_path], ["casenum", "diagnosis", "clinic", "derm"]):
        label = row["diagnosis"]
        if second_paper:
            label = _get_derm7pt_superclass(label)
            split = "base" if label in ("nevus", "melanoma") else "novel"
        else:
            split = "novel" if label in _DERM7PT_NOVEL else "unused" if label in _DERM7PT_UNUSED else "base"
        for column, modality in columns.items():
            if file := lookup.find_file(row[column], directory):
                photos.append(LabelledPhoto(file, label, PhotoMetadata(f"case {row['casenum']}", modality), split))
            else:
                missing_names.append(row[column])
    return photos


def _get_derm7pt_superclass(diagnosis: str) -> str:
    superclasses = ("nevus", "melanoma", "basal cell carcinoma", "seborrheic keratosis")
    return next((name for name in superclasses if name in diagnosis), "miscellaneous")


def _read_isic_2018(files: Mapping[str, PhotoFile], missing_names: list[str]) -> list[LabelledPhoto]:
    def find_tables(pattern: str) -> list[PhotoFile]:
        return [file for file in files.values() if re.fullmatch(pattern, file.name, re.IGNORECASE)]

    diagnoses: dict[str, str] = {}
    lesions: dict[str, str] = {}
    for table in find_tables(r"ISIC2018_Task3.*GroundTruth\.csv"):
        for row in read_table(table, ["image", *_ISIC_CLASSES]):
            diagnoses[row["image"]] = next((code for code in _ISIC_CLASSES if row[code] in ("1", "1.0")), "")
    for table in find_tables(r"ISIC2018_Task3.*LesionGroupings\.csv"):
        lesions |= {row["image"]: row["lesionid"] for row in read_table(table, ["image", "lesionid"])}
    for table in find_tables(r"HAM10000_metadata(\.csv|\.tab)?"):
        for row in read_table(table, ["lesionid", "imageid", "dx"]):
            diagnoses[row["imageid"]], lesions[row["imageid"]] = row["dx"].lower(), row["lesionid"]
    files_by_id, photos = {PurePosixPath(path).stem: file for path, file in files.items()}, []
    for image_id, code in diagnoses.items():
        if code not in _ISIC_CLASSES:
            raise ScanError(f"The table gives {image_id} none of ISIC 2018's diagnoses: {', '.join(_ISIC_CLASSES)}.")
        if image_id in files_by_id:
            label, split = _ISIC_CLASSES[code]
            metadata = PhotoMetadata(lesions.get(image_id, ""), Modality.DERMOSCOPIC)
            photos.append(LabelledPhoto(files_by_id[image_id], label, metadata, split))
        else:
            missing_names.append(image_id)
    return photos
