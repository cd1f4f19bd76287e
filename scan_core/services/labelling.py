"""Suggestions for a batch of unlabelled photos, and their export as CSV."""

from collections.abc import Sequence
from dataclasses import dataclass

from scan_core.data.tables import serialize_csv
from scan_core.services.clinic import Clinic
from scan_core.services.prediction import PredictionOptions
from scan_core.services.query import Query
from scan_core.services.result import Result
from scan_core.storage.library import Library

COLUMNS = ("photo", "suggestion", "probability", "second", "second_probability", "serious", "flag", "your_label")
_MIN_CONFIDENT_PROBABILITY = 0.5
_IN_LIBRARY_FLAG = "already in the library"


@dataclass(frozen=True)
class Suggestion:
    """The fields of a `Result` that a grid or a table shows, so that thousands fit in memory."""

    photo: str
    condition: str = ""
    probability: float | None = None
    percent: str = ""
    second: str = ""
    second_probability: float | None = None
    serious: str = ""
    flag: str = ""
    sha256: str = ""
    """Identifies the photo in the library once it is taught."""

    @classmethod
    def from_result(cls, result: Result, sha256: str = "") -> Suggestion:
        if not result.ranking:
            return cls(result.photo, flag=_get_flag(result), sha256=sha256)
        first, second = result.ranking[0], next(iter(result.ranking[1:]), None)
        candidates = result.get_top_candidates(1) + result.serious_elsewhere
        return cls(
            photo=result.photo,
            condition=first.condition,
            probability=first.probability,
            percent=first.percent,
            second=second.condition if second else "",
            second_probability=second.probability if second else None,
            serious="; ".join(candidate.condition for candidate in candidates if candidate.serious),
            flag=_get_flag(result),
            sha256=sha256,
        )

    @property
    def doubtful(self) -> bool:
        return self.flag not in ("", _IN_LIBRARY_FLAG) or (self.probability or 0) < _MIN_CONFIDENT_PROBABILITY

    @property
    def certainty(self) -> tuple[bool, float]:
        """A sort key that puts doubtful suggestions first."""
        return not self.doubtful, self.probability or 0


def suggest(clinic: Clinic, queries: Sequence[Query], taught_only: bool = False) -> list[Suggestion]:
    results = clinic.predict_cases([[query] for query in queries], taught_only, PredictionOptions(top_count=2))
    return [Suggestion.from_result(result, query.sha256) for query, result in zip(queries, results, strict=True)]


def get_current_labels(library: Library, suggestions: Sequence[Suggestion]) -> list[str]:
    """Return each photo's condition in `library` now, or "" if it is not taught."""
    with library.database.read_transaction():
        names = {condition.id: condition.name for condition in library.list_conditions()}
        photos = [library.find_photo_by_hash(suggestion.sha256) for suggestion in suggestions]
    return [names[photo.condition_id] if photo else "" for photo in photos]


def serialize_batch(library: Library, suggestions: Sequence[Suggestion]) -> bytes:
    """Return the CSV of `suggestions` as they were made, with each photo's label as it is in `library` now."""
    return serialize_suggestions(suggestions, get_current_labels(library, suggestions))


def serialize_suggestions(suggestions: Sequence[Suggestion], labels: Sequence[str] | None = None) -> bytes:
    """Return CSV that is safe to open in a spreadsheet. `labels` fill the column your_label."""
    rows = (
        (
            suggestion.photo,
            suggestion.condition,
            _round_probability(suggestion.probability),
            suggestion.second,
            _round_probability(suggestion.second_probability),
            suggestion.serious,
            suggestion.flag,
            label,
        )
        for suggestion, label in zip(suggestions, labels or [""] * len(suggestions), strict=True)
    )
    return serialize_csv(COLUMNS, rows)


def _get_flag(result: Result) -> str:
    """Return the most important reason to review a suggestion, or ""."""
    if issue := next(filter(None, result.photo_issues), None):
        return issue.replace("_", " ")
    if not result.ranking:
        return "not skin" if result.not_skin else "not compared"
    return "unfamiliar" if result.unfamiliar else _IN_LIBRARY_FLAG if result.in_library else ""


def _round_probability(probability: float | None) -> float | str:
    return "" if probability is None else round(probability, 3)
