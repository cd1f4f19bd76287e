"""`scan cases`. Only `add` loads a model."""

import datetime
import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

from app.cli.library import open_clinic, open_library
from app.cli.options import AsJson, LibraryPath, ModelPath
from app.cli.terminal import print_message, print_warnings
from scan_core.errors import ScanError
from scan_core.text import format_count
lazy from scan_core.data.files import collect_photo_files
lazy from scan_core.data.metadata import Basis, Box, Modality
lazy from scan_core.services.cases_accuracy import compute_accuracy
lazy from scan_core.services.cases_results import load_result
lazy from scan_core.services.result import Result
lazy from scan_core.storage.case_records import Case, CaseDetails, CaseStatus
lazy from scan_core.storage.case_store import check_photo_count

_CANDIDATE_COUNT = 5

CaseId = Annotated[int, Argument(metavar="CASE", help="The case's number.")]
Patient = Annotated[str | None, Option(metavar="CODE", help="The patient code.")]
Date = Annotated[datetime.datetime | None, Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="The visit's date.")]
BodySite = Annotated[str | None, Option("--site", help="The body site.")]
Age = Annotated[int | None, Option(help="The patient's age in years.")]
Notes = Annotated[str | None, Option(help="Free text.")]
Follows = Annotated[int | None, Option(metavar="CASE", help="An earlier visit to the same lesion.")]
UndiagnosedStatus = Annotated[Literal["open", "awaiting_histology"] | None, Option(help="The case's status.")]
DiagnosisBasis = Annotated[
    Literal["histology", "clinical", "suggestion"] | None, Option(help="How the diagnosis was made.")
]

commands = Typer(help="Keep cases until they are diagnosed, and teach from them then.", no_args_is_help=True)


@commands.command("add")
def add_case(
    photos: Annotated[list[Path], Argument(metavar="PHOTO...", help="Photos of one lesion or eruption.")],
    patient: Patient = None,
    date: Date = None,
    body_site: BodySite = None,
    age: Age = None,
    notes: Notes = None,
    status: UndiagnosedStatus = None,
    diagnosis: Annotated[str, Option(help="Diagnose the case at once.", show_default=False)] = "",
    basis: DiagnosisBasis = None,
    follows: Follows = None,
    box: Annotated[str | None, Option(help="The lesion in every photo: left, top, right, bottom, from 0 to 1.")] = None,
    kind: Annotated[Literal["clinical", "dermoscopic"] | None, Option(help="By default it is detected.")] = None,
    library: LibraryPath = None,
    model: ModelPath = None,
    as_json: AsJson = False,
) -> None:
    """Rank photos as one case, and save the case with that ranking."""
    if (diagnosis and status) or (basis and not diagnosis):
        raise ScanError("--diagnosis cannot be used with --status, and --basis needs --diagnosis.")
    details = _update_details(CaseDetails(), patient, date, body_site, age, notes).normalize()
    files, lesion_box = collect_photo_files(photos), Box.parse(box) if box else None
    check_photo_count(len(files))
    clinic = open_clinic(library, model, may_create=True)
    case = clinic.cases.save_case(
        list(clinic.encode_queries(files, lesion_box, kind and Modality(kind))),
        details,
        status=CaseStatus(status or CaseStatus.OPEN),
        diagnosis=diagnosis,
        basis=basis and Basis(basis),
        follows=follows,
    )
    _print_case(case, as_json, clinic.cases.get_result(case.id))


@commands.command("list")
def list_cases(
    search: Annotated[list[str] | None, Argument(metavar="[WORD]...", help="Words that a case must contain.")] = None,
    status: Annotated[Literal["open", "awaiting_histology", "diagnosed"] | None, Option(help="Only these.")] = None,
    patient: Patient = None,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """List or search cases. Those awaiting histology come first."""
    for case in open_library(library).cases.list_cases(" ".join(search or ()), status and CaseStatus(status), patient):
        print_message(json.dumps(case.to_json()) if as_json else _format_summary(case))


@commands.command("show")
def show_case(case_id: CaseId, library: LibraryPath = None, as_json: AsJson = False) -> None:
    """Print a case, the ranking as it was given, and the other visits to its lesion."""
    opened_library = open_library(library)
    case = opened_library.cases.get_case(case_id)
    _print_case(case, as_json, load_result(opened_library, case_id))
    if not as_json:
        for visit in opened_library.cases.list_visits(case_id):
            if visit.id != case_id:
                print_message(f"Same lesion: {_format_summary(visit)}")


@commands.command("diagnose")
def diagnose_case(
    case_id: CaseId,
    diagnosis: Annotated[str, Argument(metavar="DIAGNOSIS", help="The condition.")],
    basis: DiagnosisBasis = None,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Enter or change a diagnosis. The case's photos then teach that condition."""
    _print_case(open_library(library).cases.diagnose_case(case_id, diagnosis, basis and Basis(basis)), as_json)


@commands.command("edit")
def edit_case(
    case_id: CaseId,
    patient: Patient = None,
    date: Date = None,
    body_site: BodySite = None,
    age: Age = None,
    notes: Notes = None,
    status: UndiagnosedStatus = None,
    follows: Follows = None,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Change a case's details. A --status withdraws its diagnosis."""
    cases = open_library(library).cases
    with cases.library.history.record_edit("edit case"):
        details = _update_details(cases.get_case(case_id).details, patient, date, body_site, age, notes)
        case = cases.update_case(case_id, details, status=status and CaseStatus(status))
        if follows is not None:
            case = cases.link_visit(case_id, follows)
    _print_case(case, as_json)


@commands.command("delete")
def delete_case(case_id: CaseId, library: LibraryPath = None) -> None:
    """Move a case and its photos to the trash."""
    open_library(library).cases.delete_case(case_id)
    print_message(f"Moved case {case_id} to the trash.")


@commands.command("accuracy")
def print_accuracy(library: LibraryPath = None, as_json: AsJson = False) -> None:
    """Say how often the first answer, and the first three, were right on your diagnosed cases."""
    accuracy = compute_accuracy(open_library(library))
    if as_json:
        print(json.dumps(accuracy.to_json()))
        return
    for title, scores in (("All diagnosed lesions", accuracy.overall), ("With histology", accuracy.histology)):
        print_message(f"{title}\n    First answer right: {scores.top1}\n    Among the first three: {scores.top3}")
    print_message("The ranges are 95% intervals.")
    if accuracy.accepted_count:
        print_message(f"Accepted suggestions, which flatter these figures: {accuracy.accepted_count}.")
    if accuracy.excluded_count:
        print_message(f"Left out because the photo was already taught: {accuracy.excluded_count}.")


def _update_details(
    details: CaseDetails,
    patient: str | None,
    date: datetime.datetime | None,
    body_site: str | None,
    age: int | None,
    notes: str | None,
) -> CaseDetails:
    """Return `details` with each argument that is not `None`."""
    values: dict[str, Any] = {
        "patient": patient,
        "date": date and date.date(),
        "body_site": body_site,
        "age": age,
        "notes": notes,
    }
    return replace(details, **{name: value for name, value in values.items() if value is not None})


def _format_summary(case: Case) -> str:
    details = case.details
    diagnosis = case.diagnosis + (f" ({case.basis})" if case.basis else "")
    age = "" if details.age is None else f"age {details.age}"
    fields = [str(details.date), details.patient, age, details.body_site, format_count(len(case.photos), "photo")]
    return "  ".join(filter(None, [f"Case {case.id}", *fields, diagnosis or case.status.label]))


def _print_case(case: Case, as_json: bool, result: Result | None = None) -> None:
    print_warnings(case.warnings)
    if as_json:
        print(json.dumps(case.to_json() | ({"result": result.to_json()} if result else {})))
        return
    print_message("\n".join(filter(None, [_format_summary(case), case.details.notes])))
    if result:
        print_message("\n".join([f"When saved (model {case.model_version}): {result.verdict_text}", *result.warnings]))
        for candidate in result.get_top_candidates(_CANDIDATE_COUNT) + result.serious_elsewhere:
            print_message(f"{candidate.percent:>8}  {candidate.condition}{' (serious)' * candidate.serious}")
