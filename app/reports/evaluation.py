"""The evaluation report: tables, plots, the confusion matrix, and sample episodes."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from app.rendering import render
from scan_core.data.jpeg import create_thumbnail
from scan_core.evaluation.evaluation import Evaluation
from scan_core.evaluation.ranking import RankingResult
from scan_core.evaluation.results import ModelResults
from scan_core.evaluation.summary import build_summary_tables

_SAMPLE_EPISODE_COUNT = 3
_MAX_THUMBNAILS_PER_CELL = 5
_THUMBNAIL_SIDE = 120
_MAX_MATRIX_CONDITIONS = 30
_MAX_EXTRA_COLUMNS = 8


@dataclass(frozen=True)
class ConfusionMatrix:
    columns: list[str]
    rows: dict[str, list[int]]
    """For each condition, its photo count in each of `columns`, and then in all remaining classes."""
    omitted_count: int


def render_evaluation_report(results: ModelResults, other: ModelResults | None = None) -> str:
    samples = {
        evaluation.title: [
            _describe_episode(evaluation, index) for index in range(len(evaluation.episodes))[:_SAMPLE_EPISODE_COUNT]
        ]
        for evaluation in results.evaluations
    }
    matrix = results.ranking and build_confusion_matrix(results.ranking)
    tables = build_summary_tables(results, other)
    return render("evaluation_report", results=results, tables=tables, matrix=matrix, samples=samples)


def build_confusion_matrix(ranking: RankingResult) -> ConfusionMatrix:
    """The conditions with most photos, against themselves and the other classes that were predicted most often."""
    confusion = ranking.compute_confusion()
    conditions = sorted(confusion, key=lambda name: -sum(confusion[name].values()))[:_MAX_MATRIX_CONDITIONS]
    totals = sum((Counter(confusion[name]) for name in conditions), Counter[str]())
    columns = conditions + [name for name, _ in totals.most_common() if name not in conditions][:_MAX_EXTRA_COLUMNS]
    rows = {name: [confusion[name].get(column, 0) for column in columns] for name in conditions}
    rows = {name: [*counts, sum(confusion[name].values()) - sum(counts)] for name, counts in rows.items()}
    return ConfusionMatrix(columns, rows, len(confusion) - len(conditions))


def _describe_episode(evaluation: Evaluation, index: int) -> list[dict[str, Any]]:
    """For each class of an episode: its name, its support thumbnails, and its query thumbnails with predictions."""
    episode, photos, way = evaluation.episodes[index], evaluation.photos, evaluation.settings.way
    support, queries, predictions = (
        array.reshape(way, -1)[:, :_MAX_THUMBNAILS_PER_CELL]
        for array in (episode.support, episode.queries, evaluation.predictions[index])
    )
    names = [photos[photo].label for photo in support[:, 0]]
    return [
        {
            "name": name,
            "support": [create_thumbnail(photos[photo].file, _THUMBNAIL_SIDE) for photo in support[row]],
            "queries": [
                (create_thumbnail(photos[photo].file, _THUMBNAIL_SIDE), names[prediction])
                for photo, prediction in zip(queries[row], predictions[row], strict=True)
            ],
        }
        for row, name in enumerate(names)
    ]
