"""`/cases`."""

from dataclasses import fields, replace
from typing import Annotated

from fastapi import APIRouter, File, Query

from app.web.api import schemas
from app.web.api.dependencies import CurrentClinic, PathId, encode_photos
from app.web.dependencies import MAX_ID, REQUIRE_EDITOR
from scan_core.storage.case_records import Case, CaseDetails, CaseStatus

_DETAIL_FIELDS = {field.name for field in fields(CaseDetails)}

router = APIRouter(prefix="/cases", tags=["cases"], dependencies=REQUIRE_EDITOR)


@router.get("")
def list_cases(
    clinic: CurrentClinic,
    search: str = "",
    status: CaseStatus | None = None,
    patient: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=MAX_ID)] = 0,
) -> list[schemas.Case]:
    """List the cases: those awaiting histology first, then the open ones, each newest first."""
    return [_serialize_case(case) for case in clinic.cases.list_cases(search, status, patient, limit, offset)]


@router.post("", status_code=201)
def create_case(clinic: CurrentClinic, form: Annotated[schemas.CaseForm, File()]) -> schemas.Case:
    """Rank the photos as one case, and store them with that ranking. If one is unreadable, nothing is stored."""
    case = clinic.cases.save_case(
        [query for _, query in encode_photos(clinic, form)],
        CaseDetails(**form.model_dump(include=_DETAIL_FIELDS)),
        status=CaseStatus(form.status),
        diagnosis=form.diagnosis,
        basis=form.basis,
        follows=form.follows,
    )
    return _serialize_case(case)


@router.get("/{case_id}")
def get_case(clinic: CurrentClinic, case_id: PathId) -> schemas.Case:
    return _serialize_case(clinic.cases.get_case(case_id))


@router.get("/{case_id}/result")
def get_case_result(clinic: CurrentClinic, case_id: PathId) -> schemas.Result:
    """Return the ranking as it was given when the case was stored."""
    return schemas.Result.model_validate(clinic.cases.get_result(case_id).to_json())


@router.patch("/{case_id}")
def update_case(clinic: CurrentClinic, case_id: PathId, update: schemas.CaseUpdate) -> schemas.Case:
    changes = update.model_dump(include=_DETAIL_FIELDS, exclude_unset=True)
    status = CaseStatus(update.status) if "status" in update.model_fields_set else None
    with clinic.library.database.write_transaction():
        details = replace(clinic.cases.get_case(case_id).details, **changes)
        return _serialize_case(
            clinic.cases.update_case(case_id, details, status=status, expected_version=update.version)
        )


@router.put("/{case_id}/diagnosis")
def diagnose_case(clinic: CurrentClinic, case_id: PathId, body: schemas.Diagnosis) -> schemas.Case:
    """Set or change the diagnosis. The case's photos then teach that condition."""
    return _serialize_case(
        clinic.cases.diagnose_case(case_id, body.diagnosis, body.basis, expected_version=body.version)
    )


@router.delete("/{case_id}", status_code=204)
def delete_case(clinic: CurrentClinic, case_id: PathId) -> None:
    """Move the case to the trash, where it stays for 30 days."""
    clinic.cases.delete_case(case_id)


def _serialize_case(case: Case) -> schemas.Case:
    return schemas.Case.model_validate(case.to_json() | {"warnings": case.warnings})
