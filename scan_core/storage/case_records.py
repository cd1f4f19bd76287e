"""A case: one lesion or eruption at one visit."""

import datetime
import json
import unicodedata
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

from scan_core.data.metadata import Basis, Box, Modality
from scan_core.errors import ScanError
from scan_core.storage.records import parse_metadata

MAX_AGE = 130
MAX_FIELD_LENGTH = 200
MAX_NOTES_LENGTH = 20_000
MAX_CASE_PHOTOS = 100


class CaseStatus(StrEnum):
    OPEN = "open"
    AWAITING_HISTOLOGY = "awaiting_histology"
    DIAGNOSED = "diagnosed"

    @property
    def label(self) -> str:
        return self.replace("_", " ").capitalize()


def check_age(age: int | None, case_count: int, age_option: str, one_case_option: str) -> None:
    """Raise `ScanError` if `age` is invalid, or would apply to several cases. The message names the options."""
    if parse_age(age) is not None and case_count > 1:
        raise ScanError(
            f"{age_option} is one patient's, but there are {case_count} photos. Use {one_case_option} if they are one."
        )


def parse_age(age: float | None) -> int | None:
    if age is not None and age not in range(MAX_AGE + 1):
        raise ScanError(f"The age is {age}; it must be a whole number of years from 0 to {MAX_AGE}.")
    return None if age is None else int(age)


@dataclass(frozen=True)
class CaseDetails:
    """The fields of a case that the clinician types."""

    patient: str = ""
    date: datetime.date = field(default_factory=datetime.date.today)
    body_site: str = ""
    age: int | None = None
    notes: str = ""

    def normalize(self) -> Self:
        """Return a copy with trimmed text. Raises `ScanError` for a value out of range."""
        for name, text, limit in (
            ("patient code", self.patient, MAX_FIELD_LENGTH),
            ("body site", self.body_site, MAX_FIELD_LENGTH),
            ("note", self.notes, MAX_NOTES_LENGTH),
        ):
            if len(text) > limit:
                raise ScanError(f"The {name} has {len(text):,} characters; the limit is {limit:,}.")
        return replace(
            self,
            patient=" ".join(unicodedata.normalize("NFC", self.patient).split()),
            body_site=" ".join(self.body_site.split()),
            age=parse_age(self.age),
            notes=self.notes.strip(),
        )

    def serialize(self) -> dict[str, Any]:
        """Return the values by column name. The JSON of a case has the same keys."""
        return {
            "patient": self.patient,
            "date": datetime.date.isoformat(self.date),
            "body_site": self.body_site,
            "age": self.age,
            "notes": self.notes,
        }


@dataclass(frozen=True)
class NewCasePhoto:
    file_name: str
    sha256: str
    """The hash of the original file."""
    jpeg: bytes
    kind: Modality | None = None
    box: Box | None = None
    not_skin: bool = False


@dataclass(frozen=True)
class StoredRanking:
    """The answer that was given for a case."""

    model_version: str
    top_conditions: list[str]
    was_in_library: bool
    """Whether one of the photos, or a copy of it, was already taught. The answer then only repeated its label."""
    result_json: str


@dataclass(frozen=True)
class CasePhoto:
    id: int
    file_name: str
    sha256: str
    kind: Modality | None
    box: Box | None
    not_skin: bool
    taught: bool

    @classmethod
    def from_row(cls, row: Any) -> Self:
        metadata, taught = parse_metadata(row), row["condition_id"] is not None
        return cls(
            row["id"], row["file_name"], row["sha256"], metadata.kind, metadata.box, bool(row["not_skin"]), taught
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "name": self.file_name,
            "kind": self.kind,
            "box": self.box and list(self.box),
            "not_skin": self.not_skin,
            "taught": self.taught,
        }


@dataclass(frozen=True)
class Case:
    id: int
    version: int
    details: CaseDetails
    status: CaseStatus
    diagnosis: str
    basis: Basis | None
    lesion_id: str
    """A random id that all visits to one lesion share."""
    model_version: str
    top_conditions: list[str]
    """The first three conditions of the ranking. Unlike the stored result, they follow renames and merges."""
    was_in_library: bool
    created_at: datetime.datetime
    photos: list[CasePhoto]

    @classmethod
    def from_row(cls, row: Any, photos: list[CasePhoto]) -> Self:
        date = datetime.date.fromisoformat(row["date"])
        return cls(
            id=row["id"],
            version=row["version"],
            details=CaseDetails(row["patient"], date, row["body_site"], row["age"], row["notes"]),
            status=CaseStatus(row["status"]),
            diagnosis=row["diagnosis"],
            basis=row["basis"] and Basis(row["basis"]),
            lesion_id=row["lesion"],
            model_version=row["model_version"],
            top_conditions=json.loads(row["top_conditions"]),
            was_in_library=bool(row["was_in_library"]),
            created_at=datetime.datetime.fromtimestamp(row["created_at"], datetime.UTC),
            photos=photos,
        )

    @property
    def accepted_suggestion(self) -> bool:
        return self.basis == Basis.SUGGESTION

    @property
    def warnings(self) -> list[str]:
        """One message for each photo that does not teach, or will not when the case is diagnosed."""
        messages = []
        for photo in self.photos:
            if photo.not_skin:
                messages.append(f"{photo.file_name} does not look like skin. The case keeps it, but it is not taught.")
            elif self.status == CaseStatus.DIAGNOSED and not photo.taught:
                messages.append(
                    f"{photo.file_name} is not taught by this case: the library already had it, or it was removed "
                    "from its condition."
                )
        return messages

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "version": self.version,
            **self.details.serialize(),
            "status": self.status,
            "diagnosis": self.diagnosis or None,
            "basis": self.basis,
            "accepted_suggestion": self.accepted_suggestion,
            "lesion": self.lesion_id,
            "model": self.model_version,
            "top_conditions": self.top_conditions,
            "photos": [photo.to_json() for photo in self.photos],
        }
