"""Decoding of text whose encoding is not recorded: tables, and the file names in a zip."""

lazy import chardet

from scan_core.errors import ScanError

# Detection among single-byte code pages misreads short texts, so each kind of input has one, the Western European.
TABLE_ENCODINGS = ("cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
ZIP_NAME_ENCODINGS = ("cp850", "utf-8")


def detect_encoding(content: bytes, candidates: tuple[str, ...]) -> str:
    """Return the codec among `candidates` that decodes `content`, or the first candidate if none does."""
    result = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=candidates, compat_names=False)
    return result["encoding"] or candidates[0]


def decode_text(content: bytes, encoding: str, name: str) -> str:
    try:
        return content.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except LookupError as error:
        raise ScanError(f"The encoding “{encoding}” is unknown. Examples: cp1250, cp1251, shift_jis.") from error
    except UnicodeError as error:
        raise ScanError(f"{name} is not valid {encoding} text. Use UTF-8, or name its --encoding.") from error
