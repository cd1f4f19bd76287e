"""Identifiers of reference photos. File names often contain patient names, so only public ids are stored in clear."""

import hashlib
import re
import unicodedata
from pathlib import PurePosixPath

from scan_core.data.isic import ISIC_ID

DIGEST_LENGTH = 12
_HASHED_ID = re.compile(rf"#[0-9a-f]{{{DIGEST_LENGTH}}}")


def compute_photo_id(file_name: str) -> str:
    """Return the id of the file `file_name`. The extension is ignored, so a re-encoded copy has the same id."""
    return anonymize_stem(PurePosixPath(file_name).stem)


def anonymize_stem(stem: str) -> str:
    """Return `stem` if it is an ISIC id or already hashed, otherwise "#" and a truncated SHA-256."""
    if ISIC_ID.fullmatch(stem) or _HASHED_ID.fullmatch(stem):
        return stem
    encoded = unicodedata.normalize("NFC", stem).encode(errors="surrogatepass")
    return f"#{hashlib.sha256(encoded).hexdigest()[:DIGEST_LENGTH]}"
