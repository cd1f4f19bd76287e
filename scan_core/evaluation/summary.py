"""Evaluation results as tables of text, which both the terminal and the report show."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

from scan_core.evaluation.evaluation import Evaluation
from scan_core.evaluation.ranking import UNRANKED, RankingResult
from scan_core.evaluation.results import ModelResults


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def build_summary_tables(results: ModelResults, other: ModelResults | None = None) -> list[Table]:
    """`other` holds a second model's results on the same photos and episodes."""
    tables = (
        _build_episode_tables(results.evaluations, other.evaluations if other else []) if results.evaluations else []
    )
    return tables + (
        _build_ranking_tables(results.ranking, other.ranking if other else None) if results.ranking else []
    )


def _build_episode_tables(evaluations: Sequence[Evaluation], others: Sequence[Evaluation]) -> list[Table]:
    tables = [_build_metrics_table(evaluations)]
    if others:
        rows = [
            [evaluation.title, str(other.metrics["accuracy"]), str(evaluation.compute_paired_gain(other))]
            for evaluation, other in zip(evaluations, others, strict=True)
        ]
        header = ["episodes", "its accuracy", "paired gain"]
        tables.append(Table(f"Against model {others[0].model.version}", header, rows))
    rows = [
        [evaluation.title, str(skin_type), str(count), str(estimate)]
        for evaluation in evaluations
        for skin_type, (estimate, count) in evaluation.by_skin_type.items()
    ]
    if rows:
        header = ["episodes", "type", "photos", "accuracy"]
        tables.append(Table("By skin type, with intervals over photos", header, rows))
    return [*tables, _build_cluster_table(evaluations[0])]


def _build_ranking_tables(result: RankingResult, other: RankingResult | None) -> list[Table]:
    header = ["", "photos", "top-1", "top-3"]
    rows = _build_ranking_rows(result)
    if other:
        header += ["second model: photos", "top-1", "top-3"]
        rows = [row + other_row[1:] for row, other_row in zip(rows, _build_ranking_rows(other), strict=True)]
    confusion, condition_rows = result.compute_confusion(), []
    for name, mask in result.condition_masks.items():
        mistakes = [f"{predicted} ({count})" for predicted, count in confusion[name].items() if predicted != name]
        accuracies = [str(result.compute_accuracy(k, mask)) for k in (1, 3)]
        if (result.ranks[mask] == UNRANKED).all():
            accuracies = ["not built in", "-"]
        condition_rows.append([name, str(mask.sum()), *accuracies, mistakes[0] if mistakes else "-"])
    return [
        Table("Ranking of the built-in conditions: percent, with 95% intervals over photos", header, rows),
        Table(
            "Ranking by condition", ["condition", "photos", "top-1", "top-3", "most often taken for"], condition_rows
        ),
    ]


def _build_ranking_rows(result: RankingResult) -> list[list[str]]:
    sensitivities, false_alarms = zip(*(result.compute_serious_rates(k) for k in (1, 3)), strict=True)
    proportions = {
        "all photos": [result.compute_accuracy(k) for k in (1, 3)],
        "conditions that are built in": [result.compute_accuracy(k, result.ranks != UNRANKED) for k in (1, 3)],
        "serious conditions, named": [result.compute_accuracy(k, result.serious_photos) for k in (1, 3)],
        "sensitivity: any serious one ranked": list(sensitivities),
        "false alarms among the others": list(false_alarms),
    }
    rows = [[title, str(values[0].total), *map(str, values)] for title, values in proportions.items()]
    photo_count = str(len(result.labels))
    return [
        *rows,
        ["mean over conditions", photo_count, *(f"{100 * result.compute_balanced_accuracy(k):.1f}" for k in (1, 3))],
        ["calibration error (0 to 1)", photo_count, f"{result.reliability.error:.3f}", "-"],
    ]


def _build_metrics_table(evaluations: Sequence[Evaluation]) -> Table:
    first = evaluations[0]
    titles = {"accuracy": "accuracy", "sensitivity": "sensitivity", "specificity": "specificity", "f1": "F1"}
    if first.settings.protocol == "scan":
        titles["one_vs_rest_accuracy"] = "one-vs-rest accuracy"
    rows = [
        [evaluation.title, *(str(evaluation.metrics[name]) for name in titles)]
        + ([f"{reliability.error:.3f}"] if (reliability := evaluation.reliability) else [])
        for evaluation in evaluations
    ]
    header = ["episodes", *titles.values()] + (["calibration error"] if first.reliability else [])
    return Table(f"Percent, with 95% intervals over {first.settings.episodes} episodes", header, rows)


def _build_cluster_table(evaluation: Evaluation) -> Table:
    errors = evaluation.model.atlas.compute_cluster_errors().values()
    row = ["-" if error is None else f"{error:.1%}" for error in errors]
    row += ["-" if value is None else f"{value:.3f}" for value in astuple(evaluation.separation)]
    header = ["cluster error", "on held-out patients", "D_inter", "D_intra", "phi"]
    return Table("Sub-clusters of the base photos, and distances among these", header, [row])
