"""The API's requests and responses. Their docstrings become the OpenAPI descriptions."""

import datetime
from typing import Annotated, Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field

from app.web.dependencies import MAX_ID
from scan_core.data.metadata import Basis, Modality
from scan_core.services.importing import PatientGrouping
from scan_core.services.photo_quality import PhotoIssue
from scan_core.services.result import Verdict
from scan_core.storage.case_records import CaseStatus

RecordId = Annotated[int, Field(ge=1, le=MAX_ID)]


class RequestModel(BaseModel):
    # A misspelt field is refused, since ignoring it would silently change the result.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class ResponseModel(BaseModel):
    # Later versions may add keys.
    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)


class ErrorResponse(ResponseModel):
    detail: str


class PhotosForm(RequestModel):
    photos: list[UploadFile]
    box: str = ""
    """The lesion as left,top,right,bottom, in fractions of the photo."""
    kind: Modality | None = None
    """Detected by default."""


class ClassifyForm(PhotosForm):
    taught_only: bool = False
    """Leave the built-in conditions out."""
    consider: list[str] = []
    """Rank only these conditions."""
    one_case: bool = False
    """The photos show one case: return one result."""
    force: bool = False
    """Also rank a photo that is not recognised as skin."""
    age: int | None = None
    """The patient's age in years. Several photos need `one_case`."""


class Evidence(ResponseModel):
    name: str
    similarity: float
    basis: Basis | None


class Candidate(ResponseModel):
    condition: str
    probability: float | None
    """Null when only one condition is compared."""
    likeness: float
    built_in: bool
    serious: bool
    family: str
    lacks_kind: bool
    photos: int
    patients: int
    reference_photos: int
    evidence: list[Evidence]


class LibraryMatch(ResponseModel):
    name: str
    condition: str
    exact: bool


class Result(ResponseModel):
    """The object that `scan classify --json` prints."""

    photo: str
    verdict: Verdict | None
    """Null if nothing was ranked."""
    serious_probability: float | None
    """The total for serious conditions, when all conditions compete."""
    ranking: list[Candidate]
    """Best first. Empty if `not_skin`."""
    families: dict[str, float]
    best_taught: str | None
    """The best of the library's own conditions, if it matches well."""
    not_compared: list[str]
    """Taught conditions that have no photo of this kind."""
    unfamiliar: bool
    not_skin: bool
    photo_issues: list[PhotoIssue | None]
    """One for each photo."""
    kind: Modality
    age: int | None
    """The age that `ranking` takes into account. Null if none was given, or with `taught_only`."""
    serious_elsewhere: list[Candidate]
    """Serious conditions that `taught_only` or `consider` left out."""
    in_library: list[LibraryMatch]
    model: str


class UnreadablePhoto(ResponseModel):
    photo: str
    error: str


class TeachForm(RequestModel):
    photos: list[UploadFile]
    """Photos, zips or tables. A file name may include directories, as in `Morphea/P1/a.jpg`."""
    condition: str = ""
    """The diagnosis of all the photos. By default it is read from their directories or from a table."""
    patient: str = ""
    """The code of the one patient that the photos show."""
    patients: PatientGrouping = PatientGrouping.UNKNOWN
    """Without `patient`: whether the photos show one patient, or each another."""
    basis: Basis | None = None
    dry_run: bool = False
    """Report what would be added, and store nothing."""


class ConditionPlan(ResponseModel):
    name: str
    is_new: bool
    photo_count: int
    patient_count: int


class TeachResult(ResponseModel):
    summary: str
    added: int
    already_present: int
    conditions: list[ConditionPlan]
    changes: list[str]
    """Corrections to photos that were already present."""
    problems: list[str]
    """One message for each file or row that was left out."""
    skipped: list[str]
    """Files that are not photos."""
    notes: list[str]


class Condition(ResponseModel):
    id: int
    version: int
    name: str
    description: str
    serious: bool
    photos: int
    patients: int


class VersionedRequest(RequestModel):
    version: int | None = None
    """The version that you read. If the record has changed since, the status is 409 and nothing is written."""


class ConditionUpdate(VersionedRequest):
    """Omitted fields stay as they are."""

    name: str = ""
    description: str = ""
    serious: bool | None = None
    """Null lets the name decide."""


class CaseFields(RequestModel):
    patient: str = ""
    """A code is generated if a new case has none."""
    date: datetime.date = Field(default_factory=datetime.date.today)
    body_site: str = ""
    age: int | None = None
    notes: str = ""
    status: Literal["open", "awaiting_histology"] = "open"


class CaseForm(CaseFields, PhotosForm):
    diagnosis: str = ""
    """With a diagnosis the case is diagnosed at once, and its photos are taught."""
    basis: Basis | None = None
    follows: RecordId | None = None
    """The case of an earlier visit to the same lesion."""


class CaseUpdate(CaseFields, VersionedRequest):
    """Omitted fields stay as they are. Setting `status` on a diagnosed case withdraws the diagnosis."""


class Diagnosis(VersionedRequest):
    diagnosis: str
    basis: Basis | None = None


class CasePhoto(ResponseModel):
    id: int
    name: str
    kind: Modality | None
    box: list[float] | None
    not_skin: bool
    taught: bool


class Case(ResponseModel):
    id: int
    version: int
    patient: str
    date: datetime.date
    body_site: str
    age: int | None
    notes: str
    status: CaseStatus
    diagnosis: str | None
    basis: Basis | None
    accepted_suggestion: bool
    lesion: str
    """Equal for all visits to one lesion."""
    model: str
    top_conditions: list[str]
    photos: list[CasePhoto]
    warnings: list[str]
    """Why a photo is not taught."""
