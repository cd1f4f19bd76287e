"""`/teach`."""

from typing import Annotated

from fastapi import APIRouter, File

from app.web.api.dependencies import CurrentClinic
from app.web.api.schemas import ConditionPlan, TeachForm, TeachResult
from app.web.dependencies import REQUIRE_EDITOR
from app.web.uploads import Upload
from scan_core.data.layout import Layout
from scan_core.data.sources import inspect_source
from scan_core.errors import ScanError
from scan_core.progress import ignore_progress
from scan_core.services.importing import ImportOptions, PatientGrouping, plan_import

router = APIRouter(tags=["teach"], dependencies=REQUIRE_EDITOR)


@router.post("/teach")
def teach_photos(clinic: CurrentClinic, form: Annotated[TeachForm, File()]) -> TeachResult:
    """Add photos to the library, as one step that the page can undo. Repeating a request adds nothing twice."""
    files = Upload.from_files(form.photos).list_files()
    known_conditions = [condition.name for condition in clinic.library.list_conditions()]
    source = inspect_source(files, "the upload", Layout(condition=form.condition), known_conditions)
    if source.question:
        raise ScanError(f"{source.question} Send the field `condition`, or a table of path,label.")
    patients = PatientGrouping.ONE if form.patient else form.patients
    options = ImportOptions(patients=patients, patient_code=form.patient, basis=form.basis)
    plan = plan_import(clinic.library, source, options, ignore_progress)
    result = None if form.dry_run else clinic.apply_import(plan)
    outcome = result or plan
    return TeachResult(
        summary=outcome.summary,
        added=len(result.added if result else plan.new_photos),
        already_present=result.already_present if result else plan.present_count,
        conditions=[ConditionPlan.model_validate(summary, from_attributes=True) for summary in plan.conditions],
        changes=[str(change) for change in outcome.changes],
        problems=outcome.problems,
        skipped=plan.skipped,
        notes=outcome.notes,
    )
