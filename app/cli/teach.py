"""`scan teach`."""

import shlex
from collections.abc import Sequence
from typing import Annotated, Literal

from typer import Exit, Option

from app.cli.options import (
    ColumnOption,
    ConditionOption,
    EncodingOption,
    LayoutOption,
    LibraryPath,
    ModelPath,
    SourcePath,
    TablesOption,
    parse_layout,
)
from app.cli.terminal import print_message, print_warnings, show_progress_bars
from scan_core.text import format_count
lazy from app.cli.library import open_clinic
lazy from scan_core.data.metadata import Basis
lazy from scan_core.data.sources import read_source
lazy from scan_core.services.import_plan import ImportOptions, ImportPlan, PatientGrouping, plan_import
lazy from scan_core.services.importing import apply_import
lazy from scan_core.storage.library import Library, get_default_library_path

_MAX_SKIPPED_LINES = 10


def teach(
    source: SourcePath,
    library: LibraryPath = None,
    model: ModelPath = None,
    patients: Annotated[
        Literal["one", "each", "unknown"],
        Option(help="Where the source does not say: a condition's photos show one patient, or each a different one."),
    ] = "unknown",
    basis: Annotated[
        Literal["histology", "clinical"] | None,
        Option(help="How the diagnoses were made, where the source does not say."),
    ] = None,
    split: Annotated[str | None, Option(help="Teach only the photos of this split.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan, and store nothing.")] = False,
    corrections: Annotated[
        bool | None,
        Option(help="Whether the source's labels and other values replace the library's. By default a table's do."),
    ] = None,
    layout: LayoutOption = None,
    condition: ConditionOption = None,
    column: ColumnOption = None,
    tables: TablesOption = True,
    encoding: EncodingOption = None,
) -> None:
    """Print a plan of the import, and add the labelled photos to the library."""
    path = (library or get_default_library_path()).expanduser()
    # A dry run, or a source that cannot be read, must not create the library.
    current = Library.open(path) if path.exists() else Library.in_memory()
    known_conditions = [known.name for known in current.list_conditions()]
    source_layout = parse_layout(layout, condition, column, tables, encoding)
    labelled = read_source(source, layout=source_layout, known_conditions=known_conditions).split(split)
    options = ImportOptions(PatientGrouping(patients), basis=Basis(basis) if basis else None, corrections=corrections)
    with show_progress_bars() as progress:
        plan = plan_import(current, labelled, options, progress)
    current.close()
    if dry_run:
        print_message("\n".join(_format_plan(plan, max_skipped_lines=len(plan.skipped))))
        raise Exit(bool(plan.problems))
    print_warnings(_format_plan(plan, _MAX_SKIPPED_LINES))
    clinic = open_clinic(library, model, may_create=True)
    with show_progress_bars() as progress:
        result = apply_import(clinic.library, clinic.model, plan, progress)
        clinic.get_index(progress)
    print_warnings(result.problems[len(plan.problems) :] + result.notes[len(plan.notes) :])
    if result.operation_id is not None:
        library_flag = f" --library {shlex.quote(str(library))}" if library else ""
        print_warnings([f"To undo this import: scan undo {result.operation_id}{library_flag}"])
    print_message(result.summary)
    raise Exit(bool(result.problems))


def _format_plan(plan: ImportPlan, max_skipped_lines: int) -> list[str]:
    source, lines = plan.source, []
    if source.levels:
        example, roles = (level.examples[0] for level in source.levels), (level.role for level in source.levels)
        lines.append(f"Directories: {'/'.join(roles)}, as in {'/'.join(example)}.")
    if source.columns:
        lines.append(f"Columns: {', '.join(f'{c.header}={c.role or "ignore"}' for c in source.columns)}.")
    for condition in plan.conditions:
        counts = [f"{format_count(condition.photo_count, 'photo')} to add"]
        if condition.present_count:
            counts.append(f"{condition.present_count:,} already in the library")
        counts.append(
            format_count(condition.patient_count, "patient") if condition.patient_count else "no patient codes"
        )
        lines.append(f"  {condition.name}{' (new)' if condition.is_new else ''}: {', '.join(counts)}")
    skipped = plan.skipped[:max_skipped_lines]
    if hidden_count := len(plan.skipped) - len(skipped):
        skipped.append(f"… and {hidden_count:,} more, which --dry-run lists.")
    sections: dict[str, Sequence[object]] = {
        "Changes": plan.changes,
        "Left out": plan.problems,
        "Not used": skipped,
        "Notes": plan.notes,
    }
    for title, messages in sections.items():
        if messages:
            lines += [f"{title}:", *(f"  {message}" for message in messages)]
    return [*lines, plan.summary]
