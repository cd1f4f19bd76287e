"""Exact lookup of a condition by any of its names.

Teaching merges the conditions whose names resolve to one row, so lookup normalizes spelling but is never fuzzy.
"""

from functools import cache, lru_cache

from scan_core.taxonomy.table import Condition, load_conditions
from scan_core.taxonomy.tokenization import has_possessive, stem_name, tokenize_name
from scan_core.text import get_name_key, normalize_whitespace

# Nouns that are omitted after a possessive eponym: "Bowen's", "Sweet's", "Kaposi's".
_EPONYM_NOUNS = ("disease", "syndrome", "sarcoma", "phenomenon")


def get_lookup_keys(name: str) -> tuple[str, str]:
    """Return the joined tokens and the joined stems of `name`.

    Stems depend on word boundaries, so the first key is needed for a name without spaces ("KeratosisPilaris").
    """
    return "".join(tokenize_name(name)), "".join(stem_name(name))


@cache
def _build_index() -> dict[str, Condition]:
    index: dict[str, Condition] = {}
    for condition in load_conditions():
        for name in condition.all_names:
            index |= dict.fromkeys(get_lookup_keys(name), condition)
            if len(name) == 2:  # The stemmer does not shorten three-letter plurals such as "AKs".
                index[f"{name.casefold()}s"] = condition
    return index


@lru_cache(maxsize=4096)
def find_condition(name: str) -> Condition | None:
    """Return the row that has `name` as its name or a synonym, or None.

    Case, punctuation, spaces, accents, British spelling, possessives and plurals are ignored. Initials ("A. K.") and
    bare surnames ("Bowen") do not match, because they can identify a patient.
    """
    if all(len(token) == 1 for token in tokenize_name(name)):
        return None
    candidates = [name]
    if has_possessive(name):
        candidates += [f"{name} {noun}" for noun in _EPONYM_NOUNS]
    index = _build_index()
    return next((index[key] for candidate in candidates for key in get_lookup_keys(candidate) if key in index), None)


def standardize_name(name: str) -> str:
    """Return the table's name for `name`, or `name` with normalized whitespace if it is not in the table."""
    condition = find_condition(name)
    return condition.name if condition else normalize_whitespace(name)


@lru_cache(maxsize=4096)
def get_condition_key(name: str) -> str:
    """Return a key that is equal for all names of one condition."""
    return get_name_key(standardize_name(name))
