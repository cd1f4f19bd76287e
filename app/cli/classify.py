"""`scan classify`."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from app.cli.library import open_clinic
from app.cli.options import AsJson, LibraryPath, ModelPath
from app.cli.terminal import print_message, print_warnings, show_progress_bars
from scan_core.errors import PhotoError, ScanError
lazy from app.reports.case import render_case_report
lazy from scan_core.data.files import collect_photo_files
lazy from scan_core.data.metadata import Box, Modality
lazy from scan_core.outputs import CASE_REPORT, SUGGESTIONS_TABLE, check_output, open_output
lazy from scan_core.services.labelling import Suggestion, serialize_suggestions
lazy from scan_core.services.query import Query
lazy from scan_core.services.result import Candidate, Result, format_percent
lazy from scan_core.storage.case_records import check_age

_DISPLAYED_COUNT = 5


def classify(
    photos: Annotated[list[Path], Argument(metavar="PHOTO_OR_FOLDER...", show_default=False)],
    library: LibraryPath = None,
    model: ModelPath = None,
    taught_only: Annotated[bool, Option("--taught-only", help="Leave the built-in conditions out.")] = False,
    consider: Annotated[list[str] | None, Option(help="Rank only this condition. May be repeated.")] = None,
    one_case: Annotated[bool, Option("--one-case", help="The photos show one case: give one answer.")] = False,
    box: Annotated[str | None, Option(help="The lesion as left,top,right,bottom, in fractions of the photo.")] = None,
    kind: Annotated[Literal["clinical", "dermoscopic"] | None, Option(help="By default it is detected.")] = None,
    force: Annotated[bool, Option("--force", help="Also rank a photo that is not recognised as skin.")] = False,
    age: Annotated[int | None, Option(help="The patient's age in years. Several photos need --one-case.")] = None,
    as_json: AsJson = False,
    table: Annotated[
        Path | None, Option("--csv", metavar="FILE", help="Also write the suggestions as a table.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write one case as a printable page.")] = None,
    report_evidence: Annotated[
        bool, Option("--report-evidence", help="Put other patients' photos and file names in the report.")
    ] = False,
) -> None:
    """Rank the conditions for each photo, with the nearest photos as evidence."""
    for path, output_type in ((table, SUGGESTIONS_TABLE), (report, CASE_REPORT)):
        if path:
            check_output(path, output_type)
    files, clinic = collect_photo_files(photos), open_clinic(library, model)
    if report and len(files) > 1 and not one_case:
        raise ScanError(f"A report holds one case, but there are {len(files)} photos. Add --one-case if they are one.")
    check_age(age, 1 if one_case else len(files), "--age", "--one-case")
    case: list[Query] = []
    suggestions, has_failed = [], False

    def output_case() -> None:
        result = clinic.predict_case(case, taught_only, consider or (), force, age=age)
        print_message(json.dumps(result.to_json()) if as_json else _format_result(result))
        suggestions.append(Suggestion.from_result(result))
        if report:
            with open_output(report, CASE_REPORT) as report_file:
                report_file.write(render_case_report(clinic, case, result, report_evidence).encode())
        case.clear()

    with show_progress_bars() as progress:
        print_warnings(clinic.get_index(progress).problems)
        clinic.get_predictor(built_in=not taught_only)
        queries = clinic.encode_queries(files, Box.parse(box) if box else None, Modality(kind) if kind else None)
        for done, (file, query) in enumerate(zip(files, queries, strict=True), 1):
            if isinstance(query, PhotoError):
                _print_error(file.path, str(query), as_json)
                suggestions.append(Suggestion(file.path, flag=str(query)))
                has_failed = True
            else:
                case.append(query)
            if case and (not one_case or done == len(files)):
                output_case()
            progress("Classifying", done, len(files))
    if table:
        with open_output(table, SUGGESTIONS_TABLE) as table_file:
            table_file.write(serialize_suggestions(suggestions))
    raise Exit(has_failed)


def _print_error(path: str, message: str, as_json: bool) -> None:
    if as_json:
        print_message(json.dumps({"photo": path, "error": message}))
    else:
        print_warnings([message])


def _format_result(result: Result) -> str:
    lines = [f"{result.photo} ({result.kind} photo)", *(f"  ! {warning}" for warning in result.warnings)]
    if not result.ranking:
        return "\n".join([*lines, "  Add --force to rank it anyway.", ""])
    lines.append(f"  {result.verdict_text} Serious conditions: {format_percent(result.serious_probability)} in total.")
    if result.age_text:
        lines.append(f"  {result.age_text}.")
    displayed, best_taught = result.get_top_candidates(_DISPLAYED_COUNT), result.best_taught
    sections = {
        result.among.capitalize(): displayed,
        "Best match among your own conditions": [best_taught] if best_taught and best_taught not in displayed else [],
        "Outside your list, when every condition competes": result.serious_elsewhere,
    }
    for title, candidates in sections.items():
        if candidates:
            lines += [f"  {title}:", *(_format_candidate(candidate, result) for candidate in candidates)]
    if result.not_compared:
        lines.append(f"  Not compared, for lack of a {result.kind} photo: {', '.join(result.not_compared)}.")
    return "\n".join([*lines, ""])


def _format_candidate(candidate: Candidate, result: Result) -> str:
    notes = [candidate.rests_on] + ["serious"] * candidate.serious + [f"no {result.kind} photo"] * candidate.lacks_kind
    similarities: dict[str, float] = {}
    for item in candidate.evidence:
        similarities.setdefault(item.name + " (accepted suggestion)" * (item.basis == "suggestion"), item.similarity)
    evidence = "; ".join(f"{name} {similarity:.2f}" for name, similarity in similarities.items())
    line = f"  {candidate.percent or f'{candidate.likeness:.2f}':>5}  {candidate.condition} ({'; '.join(notes)})"
    return f"{line}\n         like {evidence}" if evidence else line
