"""The stored form of a case's `Result`.

The models below are the schema. Their field names are keys in users' libraries, so they never change, and neither do
their defaults, which are not written. A field added later needs a default. Keys that a model or `Result` does not
know are ignored.

No file name is stored. It may be another patient's name, which erasing that patient must remove, so evidence holds a
photo's id, and its name is looked up when the result is loaded.
"""

from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from scan_core.errors import ScanError
from scan_core.services.result import Result
from scan_core.storage.case_records import StoredRanking
from scan_core.storage.library import Library

_TOP_CONDITION_COUNT = 3
_RESULT_ADAPTER = TypeAdapter(Result)


class StoredEvidence(BaseModel):
    name: str = ""
    similarity: float
    photo_id: int | None = None
    cluster: int | None = None
    point: int | None = None
    basis: str | None = None
    credit: str = ""


class StoredCandidate(BaseModel):
    condition: str
    probability: float | None
    likeness: float
    built_in: bool
    serious: bool
    lacks_kind: bool = False
    photos: int = 0
    patients: int = 0
    reference_photos: int = 0
    evidence: list[StoredEvidence] = []


class StoredMatch(BaseModel):
    condition: str
    exact: bool
    photo_id: int | None = None


class StoredResult(BaseModel):
    kind: str
    model_version: str
    not_skin: bool
    unfamiliar: bool = False
    ranking: list[StoredCandidate]
    serious_elsewhere: list[StoredCandidate] = []
    in_library: list[StoredMatch] = []
    photo_issues: list[str | None] = []
    excluded_photos: list[int] = []
    serious_probability: float | None = None
    not_compared: list[str] = []
    age: int | None = None

    def list_candidates(self) -> list[StoredCandidate]:
        return [*self.ranking, *self.serious_elsewhere]


def serialize_result(result: Result) -> StoredRanking:
    stored = StoredResult.model_validate(result, from_attributes=True)
    for candidate in stored.list_candidates():
        for evidence in candidate.evidence:
            if evidence.photo_id is not None:
                evidence.name = evidence.credit = ""
    return StoredRanking(
        model_version=result.model_version,
        top_conditions=[candidate.condition for candidate in result.ranking[:_TOP_CONDITION_COUNT]],
        was_in_library=bool(result.in_library),
        result_json=stored.model_dump_json(exclude_defaults=True),
    )


def load_result(library: Library, case_id: int, model_version: str | None = None) -> Result:
    """Rebuild a case's result. Reference evidence indexes one model's atlas, so another `model_version` drops it."""
    case = library.cases.get_case(case_id)
    is_same_model = model_version in (None, case.model_version)
    try:
        stored = StoredResult.model_validate_json(library.cases.get_result_json(case_id))
        for candidate in stored.list_candidates():
            candidate.evidence = _resolve_evidence(candidate.evidence, library, is_same_model)
        values: dict[str, Any] = stored.model_dump()
        values["photo"] = ", ".join(photo.file_name for photo in case.photos)
        for match in values["in_library"]:
            photo = match["photo_id"] and library.find_photo(match["photo_id"])
            match["name"] = photo.file_name if photo else ""
        return _RESULT_ADAPTER.validate_python(values)
    except ValidationError as error:
        raise ScanError(f"The stored ranking of case {case.id} is damaged, so it cannot be shown.") from error


def _resolve_evidence(items: list[StoredEvidence], library: Library, is_same_model: bool) -> list[StoredEvidence]:
    resolved = []
    for item in items:
        if item.photo_id is None:
            if is_same_model:
                resolved.append(item)
        elif photo := library.find_photo(item.photo_id):
            resolved.append(item.model_copy(update={"name": photo.file_name, "credit": photo.metadata.credit}))
    return resolved
