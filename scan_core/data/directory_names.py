"""Classifying a directory by its name alone."""

import re
from collections.abc import Collection
from enum import Enum, auto
from functools import cache

from scan_core.data.metadata import parse_modality
from scan_core.taxonomy import find_condition, get_condition_key, load_conditions
from scan_core.text import get_name_key, normalize_whitespace

_SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?|dev|holdout|base|novel)( ?(set|data|images))?", re.I)
_CONTAINER_WORDS = (
    r"photo(graph)?s?|fotos?|images?|imgs?|im[aá]gen(e?s)|immagini|pictures?|pics|bilder|jpe?gs?|png|heic|dcim|camera"
    r"|data( ?sets?)?|daten|files?|exports?|archives?|archiv|backups?|batch|part|fold|set|new|old|neuer|untitled|folder"
    r"|ordner|all|my|our|raw|originals?|resized|cropped|copy|of|library|collection|atlas|uploads?|downloads?|unsorted"
    r"|unlabell?ed|unknown|misc|inbox|patients|cases|conditions|diagnoses|diseases|skin|derm(atology)?|clinic|study"
    r"|thumb(nail)?s|previews?"
)
_CONTAINER_WORD = re.compile(rf"(?<![^\W\d])({_CONTAINER_WORDS})(?![^\W\d])", re.I)
_CAMERA_DIRECTORY = re.compile(r"1\d\d ?(apple|canon|nikon|nc[dz]\w*|msdcf|olymp|fuji|pana|andro|media)\w*", re.I)
_SITE_OR_VISIT = re.compile(
    r"((left|right|upper|lower) )?(face|scalp|neck|trunk|chest|back|arms?|hands?|legs?|foot|feet|nails?)"
    r"|before|after|baseline|follow.?up( ?\d+)?|visit ?\d+|overview|close.?ups?",
    re.I,
)
_ICD_CODE = re.compile(r"[A-Z]\d\d\.\d{1,2}")
_SURNAME_FIRST = re.compile(r"[^\W\d]+(-[^\W\d]+)?, [^\W\d]+")
_DATE = re.compile(r"(19|20)\d\d([ .-]?[01]\d([ .-]?[0-3]\d)?)?|[0-3]?\d[.-][0-3]?\d[.-](19|20)?\d\d")
_PATIENT_CODE = re.compile(
    r"(patient|patientin|paciente|case|fall|subject|lesion)(?![^\W\d]).*|(pat|pt|id|mrn|[a-z]{0,2})\W*\d[\d\W]*", re.I
)
_MEDICAL_TERM = re.compile(
    r"\w{3,}(itis|osis|oma|iasis|derma|dermia|pathy|plasia|trophy)\b|\b(disease|syndrome|disorder|na?evus|tumou?r"
    r"|cancer|rash|eruption|infection|ulcer|cyst|lichen|erythema|benign|malignant|healthy|normal)\b",
    re.I,
)
_MAX_ABBREVIATION_LENGTH = 3


class NameType(Enum):
    DIAGNOSIS = auto()
    """In the taxonomy or the library."""
    POSSIBLE_DIAGNOSIS = auto()
    """A medical term, or an abbreviation that could also be a patient's initials."""
    SPLIT = auto()
    MODALITY = auto()
    CONTAINER = auto()
    """Identifies neither a condition nor a patient: "images", "batch 2", "100APPLE", "left arm"."""
    FAMILY = auto()
    DATE = auto()
    PATIENT_CODE = auto()
    OTHER = auto()


def classify_name(directory_name: str, known_keys: Collection[str] = ()) -> NameType:
    """Classify `directory_name`. `known_keys` holds `get_condition_key` of conditions outside the taxonomy."""
    name = normalize_whitespace(directory_name)
    subject = strip_container_words(name)
    if _SPLIT.fullmatch(name):
        return NameType.SPLIT
    if parse_modality(subject):
        return NameType.MODALITY
    if _DATE.fullmatch(name):
        return NameType.DATE
    if _CAMERA_DIRECTORY.fullmatch(name) or _SITE_OR_VISIT.fullmatch(name):
        return NameType.CONTAINER
    if _CONTAINER_WORD.search(name) and len(subject) <= 1 and subject.isascii():
        return NameType.CONTAINER
    if _ICD_CODE.fullmatch(name):
        return NameType.POSSIBLE_DIAGNOSIS
    if _PATIENT_CODE.fullmatch(name):
        return NameType.PATIENT_CODE
    if find_condition(name) or find_condition(subject) or get_condition_key(name) in known_keys:
        return NameType.DIAGNOSIS if len(subject) > _MAX_ABBREVIATION_LENGTH else NameType.POSSIBLE_DIAGNOSIS
    if get_name_key(name) in _load_family_keys():
        return NameType.FAMILY
    words = [word for word in re.findall(r"[^\W\d]+", name) if len(word) > _MAX_ABBREVIATION_LENGTH]
    if _MEDICAL_TERM.search(name) or any(map(find_condition, words)):
        return NameType.POSSIBLE_DIAGNOSIS
    return NameType.PATIENT_CODE if _SURNAME_FIRST.fullmatch(name) and name.istitle() else NameType.OTHER


def strip_container_words(name: str) -> str:
    """Return `name` without container words and outer numbering: "02 Morphea photos (2024)" gives "Morphea"."""
    return normalize_whitespace(re.sub(r"^[\d\W]+|[\d\W]+$", "", _CONTAINER_WORD.sub("", normalize_whitespace(name))))


@cache
def _load_family_keys() -> frozenset[str]:
    return frozenset(get_name_key(condition.family) for condition in load_conditions())
