"""Approximate matching of condition names, for results that the user chooses from."""

from difflib import SequenceMatcher
from functools import cache

from scan_core.taxonomy.lookup import find_condition
from scan_core.taxonomy.table import Condition, Prevalence, load_conditions
from scan_core.taxonomy.tokenization import stem_name, tokenize_name

MIN_SIMILARITY = 0.78
# A shorter name is one edit away from too many abbreviations, and is the prefix of too many words.
MIN_FUZZY_LENGTH = 4

type Tokens = tuple[str, ...]

_PREVALENCE_RANKS = {prevalence: rank for rank, prevalence in enumerate(Prevalence)}


def search_conditions(query: str) -> list[Condition]:
    """Return the conditions with a name or synonym in which every word of `query` is the prefix of a word.

    The exact match is first, then matches on the standard name, then matches on a synonym; ties are ordered by
    prevalence. A `query` without words returns the whole table.
    """
    query_stems = stem_name(query)
    if not query_stems:
        return list(load_conditions())
    exact_match = find_condition(query)
    ranks = {}
    for condition, names in _tokenize_table().items():
        if condition is exact_match:
            ranks[condition] = 0
        elif _matches_prefixes(query_stems, names[0]):
            ranks[condition] = 1
        elif any(_matches_prefixes(query_stems, synonym) for synonym in names[1:]):
            ranks[condition] = 2
    return sorted(ranks, key=lambda condition: (ranks[condition], _PREVALENCE_RANKS[condition.prevalence]))


def suggest_conditions(name: str, limit: int = 3) -> list[Condition]:
    """Return at most `limit` conditions of which `name` may be a misspelt, partial or extended name, best first."""
    if limit < 0:
        raise ValueError(f"limit must be non-negative, got {limit}")
    stems = stem_name(name)
    if not stems:
        return []
    exact_match = find_condition(name)
    scores = {
        condition: max(_compute_similarity(stems, candidate) for candidate in names)
        for condition, names in _stem_table().items()
    }
    matches = [condition for condition, score in scores.items() if score >= MIN_SIMILARITY or condition is exact_match]
    matches.sort(key=lambda match: (match is not exact_match, -scores[match], _PREVALENCE_RANKS[match.prevalence]))
    return matches[:limit]


@cache
def _stem_table() -> dict[Condition, list[Tokens]]:
    return {condition: [stem_name(name) for name in condition.all_names] for condition in load_conditions()}


@cache
def _tokenize_table() -> dict[Condition, list[Tokens]]:
    """Return the tokens and the stems of each name, so that incomplete words and plurals both match as prefixes."""
    return {
        condition: [tokenize_name(name) + stem_name(name) for name in condition.all_names]
        for condition in load_conditions()
    }


def _matches_prefixes(prefixes: Tokens, tokens: Tokens) -> bool:
    return all(any(token.startswith(prefix) for token in tokens) for prefix in prefixes)


def _compute_similarity(stems: Tokens, candidate: Tokens) -> float:
    """Return a score in [0, 1] that is at least `MIN_SIMILARITY` if either name contains the other."""
    text, candidate_text = "".join(stems), "".join(candidate)
    is_extended = set(candidate) <= set(stems) and len(candidate_text) > 2
    is_partial = len(text) >= MIN_FUZZY_LENGTH and _matches_prefixes(stems, candidate)
    if is_extended or is_partial:
        shorter_length, longer_length = sorted((len(text), len(candidate_text)))
        return MIN_SIMILARITY + (1 - MIN_SIMILARITY) * shorter_length / longer_length
    if min(len(text), len(candidate_text)) < MIN_FUZZY_LENGTH:
        return 0.0
    matcher = SequenceMatcher(None, text, candidate_text, autojunk=False)
    # Both quick ratios are upper bounds of the ratio.
    if matcher.real_quick_ratio() < MIN_SIMILARITY or matcher.quick_ratio() < MIN_SIMILARITY:
        return 0.0
    return matcher.ratio()
