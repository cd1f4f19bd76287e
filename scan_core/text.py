"""Normalizing names, and formatting counts."""

import unicodedata

from scan_core.errors import ScanError

MAX_NAME_LENGTH = 200


def normalize_whitespace(text: str) -> str:
    """Return `text` in NFC, with each run of whitespace, underscores or control characters replaced by one space."""
    composed = unicodedata.normalize("NFC", text).replace("_", " ")
    return " ".join("".join(" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in composed).split())


def get_name_key(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case, spaces or underscores."""
    folded = (
        unicodedata.normalize("NFKC", normalize_whitespace(name))
        .casefold()
        .replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    )
    return "".join(c for c in folded if unicodedata.category(c) not in ("Zs", "Cf"))


def parse_condition_name(text: str) -> str:
    """Return the normalized name. Raises `ScanError` if it is empty or longer than `MAX_NAME_LENGTH`."""
    name = normalize_whitespace(text)
    if not get_name_key(name):
        raise ScanError("A condition needs a name.")
    if len(name) > MAX_NAME_LENGTH:
        raise ScanError(f"The name “{name[:30]}…” has {len(name)} characters; the limit is {MAX_NAME_LENGTH}.")
    return name


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
