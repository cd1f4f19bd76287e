"""How often the stored rankings of diagnosed cases were right, in this clinic."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

from scan_core.data.metadata import Basis
from scan_core.evaluation.intervals import compute_wilson_interval
from scan_core.storage.case_records import Case, CaseStatus
from scan_core.storage.library import Library
from scan_core.taxonomy import get_condition_key


@dataclass(frozen=True)
class Proportion:
    correct: int
    total: int

    @property
    def value(self) -> float | None:
        return self.correct / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval."""
        return compute_wilson_interval(self.correct, self.total) if self.total else (0.0, 1.0)

    def __str__(self) -> str:
        if self.value is None:
            return "no cases yet"
        low, high = self.interval
        return f"{self.correct:,} of {self.total:,}, {self.value:.0%} ({100 * low:.0f}–{high:.0%})"

    def to_json(self) -> dict[str, Any]:
        return {"correct": self.correct, "total": self.total, "value": self.value, "interval": list(self.interval)}


@dataclass(frozen=True)
class Accuracy:
    top1: Proportion
    top3: Proportion

    @classmethod
    def from_pairs(cls, pairs: list[tuple[Case, Case]]) -> Self:
        """Compare the ranking of each pair's first case with the diagnosis of its second."""

        def count_correct(depth: int) -> Proportion:
            correct = sum(
                get_condition_key(diagnosed.diagnosis) in map(get_condition_key, ranked.top_conditions[:depth])
                for ranked, diagnosed in pairs
            )
            return Proportion(correct, len(pairs))

        return cls(count_correct(1), count_correct(3))

    @property
    def case_count(self) -> int:
        return self.top1.total

    def to_json(self) -> dict[str, Any]:
        return {"cases": self.case_count, "top1": self.top1.to_json(), "top3": self.top3.to_json()}


@dataclass(frozen=True)
class ClinicAccuracy:
    overall: Accuracy
    histology: Accuracy
    """Over the lesions whose diagnosis rests on histology, which the ranking cannot have influenced."""
    accepted_count: int
    """Lesions in `overall` whose diagnosis is an accepted suggestion, and so agrees with the ranking by choice."""
    excluded_count: int
    """Diagnosed lesions left out because their photo was already taught when it was ranked."""

    def to_json(self) -> dict[str, Any]:
        return {
            "overall": self.overall.to_json(),
            "histology": self.histology.to_json(),
            "accepted_suggestions": self.accepted_count,
            "excluded": self.excluded_count,
        }


def compute_accuracy(library: Library) -> ClinicAccuracy:
    """Score each lesion once: the ranking of its first saved visit against its latest diagnosis.

    A later ranking could match the lesion's own taught photos. A case that got no ranking counts as wrong.
    """
    visits_by_lesion = defaultdict(list)
    for case in library.cases.list_cases():
        visits_by_lesion[case.lesion_id].append(case)
    pairs = [
        (min(visits, key=lambda case: case.id), max(diagnosed, key=lambda case: (case.details.date, case.id)))
        for visits in visits_by_lesion.values()
        if (diagnosed := [case for case in visits if case.status == CaseStatus.DIAGNOSED])
    ]
    scored = [(ranked, diagnosed) for ranked, diagnosed in pairs if not ranked.was_in_library]
    return ClinicAccuracy(
        overall=Accuracy.from_pairs(scored),
        histology=Accuracy.from_pairs([pair for pair in scored if pair[1].basis == Basis.HISTOLOGY]),
        accepted_count=sum(diagnosed.accepted_suggestion for _, diagnosed in scored),
        excluded_count=len(pairs) - len(scored),
    )
