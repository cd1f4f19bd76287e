"""Whether a name denotes a skin cancer or an emergency."""

import re
from functools import cache

from scan_core.taxonomy.lookup import find_condition
from scan_core.taxonomy.table import load_conditions
from scan_core.taxonomy.tokenization import normalize_word, split_words, stem_name, stem_token

# Head words match as suffixes, which covers compounds ("adenocarcinoma", "Schweißdrüsenkarzinom"). Each root may be
# followed by an English, Spanish, French or German ending.
_MALIGNANCY_ROOTS = ("carcinom", "karzinom", "sarcom", "sarkom", "melanom", "lymphom", "linfom", "leukemi", "leukami")
_MALIGNANCY_SUFFIXES = (*(root + ending for root in _MALIGNANCY_ROOTS for ending in ("", "a", "e")), "cancer", "kreb")
_MALIGNANCY_PREFIXES = ("malign", "metasta", "cancer", "leucemi")
# Words that imply a serious row without being a whole name of it.
_SERIOUS_KEYWORDS = frozenset({"bowen", "fibroxanthoma", "kaposi", "merkel", "paget", "queyrat", "sezary"})
_NEGATING_PREFIXES = ("non", "pre", "pseudo")
# Abbreviations that are also ordinary words or units. Inside a longer name they match only in upper case.
_AMBIGUOUS_ABBREVIATIONS = frozenset({"dress", "mis", "mm", "ten"})
_LENGTH_IN_MILLIMETERS = re.compile(r"\d[\s_-]*mm(?![a-z])", re.IGNORECASE)


def is_serious(name: str, mark: bool | None = None) -> bool:
    """Return whether `name` denotes a skin cancer or an emergency.

    The user's `mark` takes precedence, then the flag of the table's row. A name outside the table is serious if it
    contains a name of a serious row as whole words, or a malignancy head word.
    """
    if mark is not None:
        return mark
    if condition := find_condition(name):
        return condition.serious
    return _contains_serious_term(name)


@cache
def _build_phrase_flags() -> dict[tuple[str, ...], bool]:
    return {stem_name(name): condition.serious for condition in load_conditions() for name in condition.all_names}


@cache
def _get_max_phrase_length() -> int:
    return max(map(len, _build_phrase_flags()))


def _contains_serious_term(name: str) -> bool:
    """Scan `name` by longest match, so that "benign familial pemphigus" takes precedence over "pemphigus"."""
    stems = tuple(
        stem_token(normalize_word(word))
        for word in split_words(_LENGTH_IN_MILLIMETERS.sub(" ", name))
        if word.removesuffix("s").isupper() or stem_token(normalize_word(word)) not in _AMBIGUOUS_ABBREVIATIONS
    )
    index = 0
    while index < len(stems):
        word_count, serious = _match_longest_phrase(stems[index : index + _get_max_phrase_length()])
        negated = index > 0 and stems[index - 1] in _NEGATING_PREFIXES
        # "Non-Hodgkin lymphoma" is serious: the prefix negates only the term that directly follows it.
        if serious and not negated:
            return True
        index += word_count
    return False


def _match_longest_phrase(stems: tuple[str, ...]) -> tuple[int, bool]:
    """Return the word count and the serious flag of the longest table name that starts `stems`, else of one word."""
    flags = _build_phrase_flags()
    for word_count in range(len(stems), 0, -1):
        if stems[:word_count] in flags:
            return word_count, flags[stems[:word_count]]
    return 1, _is_serious_word(stems[0])


def _is_serious_word(stem: str) -> bool:
    if stem.startswith(_NEGATING_PREFIXES):
        return False
    return stem in _SERIOUS_KEYWORDS or stem.endswith(_MALIGNANCY_SUFFIXES) or stem.startswith(_MALIGNANCY_PREFIXES)
