"""Conditions and taught photos, and their mapping to table columns."""

import hashlib
import secrets
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from scan_core.data.decoding import read_photo
from scan_core.data.files import PhotoFile
from scan_core.data.jpeg import encode_stored_jpeg
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Basis, Box, Modality, PhotoMetadata


@dataclass(frozen=True)
class Condition:
    id: int
    name: str
    description: str
    serious: bool | None
    """`None` until the user sets the mark; the taxonomy decides until then."""
    version: int = 1

    @classmethod
    def from_row(cls, row: Any) -> Self:
        serious = None if row["serious"] is None else bool(row["serious"])
        return cls(row["id"], row["name"], row["description"], serious, row["version"])


@dataclass(frozen=True)
class Photo:
    """A taught photo."""

    id: int
    condition_id: int
    file_name: str
    sha256: str
    stored_sha256: str
    metadata: PhotoMetadata
    version: int = 1
    case_id: int | None = None
    """The diagnosed case that teaches this photo, and that sets its condition and patient."""

    @classmethod
    def from_row(cls, row: Any) -> Self:
        return cls(
            id=row["id"],
            condition_id=row["condition_id"],
            file_name=row["file_name"],
            sha256=row["sha256"],
            stored_sha256=row["stored_sha256"],
            metadata=parse_metadata(row),
            version=row["version"],
            case_id=row["case_id"],
        )


@dataclass(frozen=True)
class NewPhoto:
    """A photo that has been decoded and stripped of its file metadata, ready to store."""

    labelled: LabelledPhoto
    sha256: str
    jpeg: bytes

    @classmethod
    def read(cls, labelled: LabelledPhoto) -> Self:
        original = labelled.file.read()
        image = read_photo(PhotoFile.from_bytes(labelled.file.path, original))
        return cls(labelled, labelled.original_sha256 or compute_sha256(original), encode_stored_jpeg(original, image))

    @property
    def file_name(self) -> str:
        return self.labelled.original_name or self.labelled.file.name


def parse_metadata(row: Any) -> PhotoMetadata:
    return PhotoMetadata(
        patient=row["patient"],
        kind=row["kind"] and Modality(row["kind"]),
        basis=row["basis"] and Basis(row["basis"]),
        box=Box.parse(row["box"]) if row["box"] else None,
        credit=row["credit"],
    )


def serialize_metadata(metadata: PhotoMetadata) -> dict[str, object]:
    return {
        "patient": metadata.patient.strip(),
        "kind": metadata.kind,
        "basis": metadata.basis,
        "box": str(metadata.box or ""),
        "credit": metadata.credit,
    }


def compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def generate_patient_code() -> str:
    """Return a random code, so that codes from different libraries do not collide when those are merged."""
    return f"P-{secrets.token_hex(4).upper()}"


def get_patient_key(code: str) -> str:
    """Return a key that is equal for codes that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", code).casefold().split())


def count_patients(photos: Iterable[Photo]) -> int:
    """Count the distinct patient codes. Photos without a code are not counted."""
    return len({photo.metadata.patient for photo in photos} - {""})
