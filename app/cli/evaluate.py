"""`scan evaluate`."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from app.cli.options import (
    AsJson,
    ColumnOption,
    ConditionOption,
    EncodingOption,
    LayoutOption,
    ModelPath,
    SourcePath,
    TablesOption,
    parse_layout,
)
from app.cli.terminal import print_message, print_table, print_warnings, show_progress_bars
from scan_core.errors import ScanError
from scan_core.outputs import EVALUATION_REPORT, check_output, open_output
lazy from app.reports.evaluation import render_evaluation_report
lazy from scan_core.classifiers.prior import ClinicPrior, ClinicType
lazy from scan_core.data.sources import read_source
lazy from scan_core.evaluation.evaluator import Evaluator
lazy from scan_core.evaluation.settings import EvaluationSettings
lazy from scan_core.evaluation.summary import build_summary_tables
lazy from scan_core.models.selection import get_selected_model
lazy from scan_core.models.serialization import load_model


def evaluate(
    source: SourcePath,
    model: ModelPath = None,
    split: Annotated[str | None, Option(help="By default novel or test, where the source has splits.")] = None,
    way: Annotated[list[int] | None, Option(help="May be repeated. By default 5, or all conditions if fewer.")] = None,
    shot: Annotated[list[int] | None, Option(help="May be repeated. By default 1 and 5.")] = None,
    queries: Annotated[int, Option(help="Queries of each condition in an episode.")] = 5,
    episodes: int = 600,
    seed: int = 0,
    protocol: Annotated[
        Literal["product", "scan", "representative"], Option(help="A paper's own features, learner and sampling.")
    ] = "product",
    learner: Annotated[
        str | None, Option(help="product, calibration, logistic, svm, tree, neighbours or prototypes.")
    ] = None,
    names: Annotated[bool, Option(help="Use what the conditions' names mean.")] = True,
    groups_apart: Annotated[
        bool | None, Option("--groups-apart/--free-sampling", help="Keep each patient on one side of an episode.")
    ] = None,
    normalise: Annotated[bool | None, Option("--normalise/--no-normalise", help="L2-normalise raw features.")] = None,
    augment: Annotated[int | None, Option(help="Augmented copies of each support photo.")] = None,
    ranking_only: Annotated[
        bool, Option("--ranking-only", help="Measure only the built-in conditions' ranking, which needs no episodes.")
    ] = False,
    clinic_type: Annotated[Literal["general", "lesions"], Option(help="The prior for that ranking.")] = "general",
    against: Annotated[
        str | None, Option(metavar="DIR", help="A second model, or 'default', to compare on the same photos.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML report. It holds photos.")] = None,
    as_json: AsJson = False,
    layout: LayoutOption = None,
    condition: ConditionOption = None,
    column: ColumnOption = None,
    tables: TablesOption = True,
    encoding: EncodingOption = None,
) -> None:
    """Measure a model on labelled photos: N-way K-shot episodes, and the ranking of its built-in conditions."""
    if report:
        check_output(report, EVALUATION_REPORT)
    paper_protocol = protocol != "product"
    if ranking_only and paper_protocol:
        raise ScanError(f"--ranking-only cannot be combined with --protocol {protocol}, which measures episodes.")
    overrides: dict[str, Any] = {"queries": queries, "episodes": episodes, "seed": seed, "learner": learner}
    overrides |= {"use_names": names, "groups_apart": groups_apart, "normalise": normalise, "augment": augment}
    settings = EvaluationSettings.from_protocol(protocol, **overrides)
    photos = read_source(
        source, protocol == "representative", parse_layout(layout, condition, column, tables, encoding)
    )
    model_paths = [model or get_selected_model(), *([None if against == "default" else against] if against else [])]
    with show_progress_bars() as progress:
        evaluators = [Evaluator(load_model(path), photos, split, progress, paper_protocol) for path in model_paths]
        print_warnings(evaluators[0].source.problems)
        default_way = max(2, min(5, len(set(evaluators[0].labels))))
        sizes = [] if ranking_only else product(way or [default_way], shot or [1, 5])
        episode_settings = [replace(settings, way=way_count, shot=shot_count) for way_count, shot_count in sizes]
        prior = None if paper_protocol else ClinicPrior(ClinicType(clinic_type))
        results = [evaluator.evaluate(episode_settings, prior) for evaluator in evaluators]
    print_warnings(results[0].warnings)
    if as_json:
        for record in results[0].to_json(*results[1:]):
            print(json.dumps({"source": str(source), **record}))
    else:
        for table in build_summary_tables(*results):
            print_message(table.title)
            print_table([table.header, *table.rows])
    if report:
        with open_output(report, EVALUATION_REPORT) as file:
            file.write(render_evaluation_report(*results).encode())
