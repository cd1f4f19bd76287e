"""Tokenization and stemming of condition names. Tokens and stems are comparison keys and are never displayed."""

import re
import unicodedata

_POSSESSIVE = re.compile(r"['’‘ʼ`´]s(?![^\W_])", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
# Applied in order: naevus and oedema, tumour, generalised and necrotising.
_BRITISH_SPELLINGS = (
    (re.compile(r"[ao]+(?=e)"), ""),
    (re.compile(r"(?<=\w\w)our"), "or"),
    (re.compile(r"is(?=ed$|ing$|ation$)"), "iz"),
)
_IRREGULAR_PLURALS = {
    "aphthe": "aphtha",
    "lentigines": "lentigo",
    "nevi": "nevus",
    "tophi": "tophus",
    "verruce": "verruca",
}
_PLURAL_SUFFIXES = (("oses", "osis"), ("ases", "asis"), ("omata", "oma"), ("ies", "y"), ("shes", "sh"), ("ches", "ch"))


def split_words(text: str) -> list[str]:
    """Return the words of `text` in their original case, without accents, punctuation or possessive endings."""
    decomposed = unicodedata.normalize("NFKD", _POSSESSIVE.sub("", text))
    return _WORD.findall("".join(c for c in decomposed if unicodedata.category(c) not in ("Mn", "Cf")))


def has_possessive(text: str) -> bool:
    """Return whether `text` contains an apostrophe followed by a word-final "s"."""
    return _POSSESSIVE.search(text) is not None


def normalize_word(word: str) -> str:
    """Return `word` case-folded and in American spelling."""
    token = word.casefold().replace("æ", "e").replace("œ", "e")
    for pattern, replacement in _BRITISH_SPELLINGS:
        token = pattern.sub(replacement, token)
    return token


def tokenize_name(name: str) -> tuple[str, ...]:
    """Return the normalized words of `name`: "Becker's naevus" gives ("becker", "nevus")."""
    return tuple(normalize_word(word) for word in split_words(name))


def stem_token(token: str) -> str:
    """Return the stem that the singular and plural of `token` share: "keratoses" and "keratosis" give "keratosi"."""
    singular = _IRREGULAR_PLURALS.get(token, token)
    for plural_suffix, singular_suffix in _PLURAL_SUFFIXES:
        # "diseases" is a regular plural, unlike "metastases".
        if singular.endswith(plural_suffix) and singular != "diseases":
            singular = singular.removesuffix(plural_suffix) + singular_suffix
            break
    # Three-letter tokens are abbreviations such as SJS, whose final "s" is not a plural ending.
    return singular if len(singular) <= 3 or singular.endswith("ss") else singular.removesuffix("s")


def stem_name(name: str) -> tuple[str, ...]:
    """Return the stems of the words of `name`."""
    return tuple(stem_token(token) for token in tokenize_name(name))
