"""Parsing the cells of a label table as spreadsheets in several locales write them."""

import re
import unicodedata
from collections.abc import Mapping

from scan_core.data.metadata import MODALITY_NAMES, Basis, Modality
from scan_core.errors import ScanError

_MISSING_VALUES = {"", "na", "n/a", "n.a.", "nan", "<na>", "null", "\\n", "none", "unknown", "tbd", "k.a."}
# Excel's and LibreOffice's error values in their locales, such as #N/A, #NV, #REF! and Err:502. "#12" is a code.
_ERROR_VALUE = re.compile(
    r"#.*[!?]|#[^\W\d]{1,2}/[^\W\d]|#(nv|nd|nb|yok|hiányzik|není.k.dispozici|getting.data)|err:\d{3}|[#?.\-–—]+", re.I
)
# In English, German, French, Spanish, Italian, Portuguese, Dutch, Nordic languages, Polish, Czech and Russian.
_TRUE_WORDS = (
    "yes true 1 y t x wahr ja vrai oui verdadero sí si vero verdadeiro sim waar sant sand sann tosi prawda tak"
)
_FALSE_WORDS = "no false 0 n f falsch nein faux non falso não onwaar nee falskt falsk usann nej nei epätosi fałsz nie"
_BOOLEANS = dict.fromkeys([*_TRUE_WORDS.split(), "pravda", "ano", "истина", "да"], True) | dict.fromkeys(
    [*_FALSE_WORDS.split(), "nepravda", "ne", "ложь", "нет"], False
)
_BASES = {basis.value: basis for basis in Basis} | dict.fromkeys(
    ["histo", "histopathology", "histological", "histologie", "pathology", "biopsy"], Basis.HISTOLOGY
)
_MAX_AGE = 130
_SKIN_TYPES: dict[str, int | None] = {"-1": None, "0": None} | {
    spelling: number
    for number, roman in enumerate(["i", "ii", "iii", "iv", "v", "vi"], 1)
    for spelling in (str(number), roman)
}


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty, a placeholder or a spreadsheet's error value."""
    text = _normalize_cell(cell)
    return text.casefold() in _MISSING_VALUES or _ERROR_VALUE.fullmatch(text) is not None


def normalize_patient_code(code: str) -> str:
    """Return one spelling of `code`, so that no patient is on both sides of a test: "101.0" gives "101"."""
    return _normalize_cell(code.encode(errors="replace").decode())


def parse_boolean(cell: str, column: str) -> bool | None:
    return _parse_choice(cell, column, _BOOLEANS, "yes or no")


def parse_kind(cell: str) -> Modality | None:
    return _parse_choice(cell, "kind", MODALITY_NAMES, "clinical or dermoscopic")


def parse_basis(cell: str) -> Basis | None:
    return _parse_choice(cell, "basis", _BASES, "histology, clinical or suggestion")


def parse_skin_type(cell: str) -> int | None:
    number = re.sub(r"^(fitzpatrick|fst|type?)\s*", "", cell, flags=re.IGNORECASE)
    return _parse_choice(number, "skin_type", _SKIN_TYPES, "1 to 6, or I to VI")


def parse_age(cell: str) -> float | None:
    """Return the age in years, or None for anything else, such as a range. Age is never a reason to drop a row."""
    try:
        age = float(cell.replace(",", "."))
    except ValueError:
        return None
    return age if 0 <= age <= _MAX_AGE else None


def _normalize_cell(cell: str) -> str:
    if not cell.isascii():
        cell = "".join(c for c in unicodedata.normalize("NFKC", cell) if unicodedata.category(c) != "Cf")
    # Spreadsheets write an integer as 101.0, or as ="0101" to keep its leading zeros.
    return re.sub(r'^(-?\d+)[.,]0{1,2}$|^="(.*)"$', r"\1\2", " ".join(cell.split()))


def _parse_choice[T](cell: str, column: str, choices: Mapping[str, T], expected: str) -> T | None:
    value = _normalize_cell(cell).casefold()
    if value not in choices and not is_missing(cell):
        raise ScanError(f"The {column} “{cell}” should be {expected}.")
    return choices.get(value)
