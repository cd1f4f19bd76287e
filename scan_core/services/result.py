"""What is said about one case. The page, the JSON and the report all render this type."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from scan_core.data.metadata import Basis, Modality
from scan_core.services.photo_quality import PhotoIssue
from scan_core.taxonomy import find_condition
from scan_core.text import format_count

MIN_SERIOUS_PROBABILITY = 0.05
MIN_TAUGHT_PROBABILITY = 0.1
_MIN_LEAD_PROBABILITY = 0.5
_MIN_LEAD_RATIO = 2.0
_MAX_CLOSE_CALL_SIZE = 3
_ISSUE_TEXTS = {
    PhotoIssue.NOT_SKIN: "does not look like a photo of skin",
    PhotoIssue.TOO_DARK: "is too dark",
    PhotoIssue.BLURRED: "is blurred",
}


class Verdict(StrEnum):
    CLEAR_LEAD = "clear_lead"
    CLOSE_CALL = "close_call"
    NO_GOOD_MATCH = "no_good_match"


@dataclass(frozen=True)
class Evidence:
    """A taught photo (`photo_id`), or a built-in reference photo (`point` in the atlas, and its `cluster`)."""

    name: str
    similarity: float
    photo_id: int | None = None
    cluster: int | None = None
    basis: Basis | None = None
    credit: str = ""
    point: int | None = None


@dataclass(frozen=True)
class Candidate:
    condition: str
    probability: float | None
    """`None` when there is no other condition to compare with."""
    likeness: float
    built_in: bool
    """Whether it rests on the model's reference photos alone."""
    serious: bool
    lacks_kind: bool
    """Whether it has no photo of the query's modality."""
    photos: int
    """The number of taught photos, or with `built_in` of reference photos."""
    patients: int
    evidence: list[Evidence]
    reference_photos: int = 0

    @property
    def family(self) -> str:
        """The taxonomy's family, or "" for a condition outside the taxonomy."""
        condition = find_condition(self.condition)
        return condition.family if condition else ""

    @property
    def percent(self) -> str:
        return format_percent(self.probability)

    @property
    def rests_on(self) -> str:
        references = f"built in, from {format_count(self.reference_photos, 'reference photo')}"
        if self.built_in:
            return references
        return format_photo_counts(self.photos, self.patients) + (
            f"; also {references}" if self.reference_photos else ""
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "condition": self.condition,
            "probability": _round_probability(self.probability),
            "likeness": round(self.likeness, 4),
            "built_in": self.built_in,
            "serious": self.serious,
            "family": self.family,
            "lacks_kind": self.lacks_kind,
            "photos": self.photos,
            "patients": self.patients,
            "reference_photos": self.reference_photos,
            "evidence": [
                {"name": item.name, "similarity": round(item.similarity, 4), "basis": item.basis}
                for item in self.evidence
            ],
        }


@dataclass(frozen=True)
class FamilyProbability:
    name: str
    probability: float

    @property
    def percent(self) -> str:
        return format_percent(self.probability)


@dataclass(frozen=True)
class LibraryMatch:
    """A library photo that is the query itself (`exact`), or looks like a copy of it."""

    name: str
    condition: str
    exact: bool
    photo_id: int | None = None


@dataclass(frozen=True)
class Result:
    photo: str
    kind: Modality
    model_version: str
    not_skin: bool
    """Whether no photo was recognised as skin, so that nothing was ranked. `photo_issues` has the cause."""
    unfamiliar: bool
    ranking: list[Candidate]
    """Every condition that the case was compared with, best first."""
    serious_elsewhere: list[Candidate]
    """Serious conditions outside a restricted ranking that reach `MIN_SERIOUS_PROBABILITY` when all compete."""
    in_library: list[LibraryMatch]
    photo_issues: list[PhotoIssue | None] = field(default_factory=list)
    """One for each photo of the case."""
    excluded_photos: list[int] = field(default_factory=list)
    """The indices of the photos that were left out of the ranking because they were not recognised as skin."""
    serious_probability: float | None = None
    """The total probability of serious conditions when all conditions compete."""
    not_compared: list[str] = field(default_factory=list)
    """Taught conditions that are not ranked because they have no photo of the case's modality."""
    age: int | None = None
    """The patient's age that `ranking` takes into account. None if none was given, or among taught conditions alone."""

    @property
    def age_text(self) -> str:
        return "" if self.age is None else f"Age {self.age} taken into account"

    @property
    def among(self) -> str:
        count = len(self.ranking)
        return f"among these {count} conditions" if count > 1 else "similarity to the only condition compared"

    @property
    def verdict(self) -> Verdict | None:
        """`None` if nothing was ranked."""
        if not self.ranking:
            return None
        if len(self.ranking) < 2:
            return Verdict.NO_GOOD_MATCH
        first, second = (candidate.probability or 0 for candidate in self.ranking[:2])
        return select_verdict(first, second, self.unfamiliar)

    @property
    def verdict_text(self) -> str:
        if len(self.ranking) < 2:
            return "Only one condition was compared, so there is no ranking." if self.ranking else "Not ranked."
        first, second, *others = self.ranking[:_MAX_CLOSE_CALL_SIZE]
        if self.verdict == Verdict.CLEAR_LEAD:
            return f"Clear lead: {first.condition}."
        if self.verdict == Verdict.NO_GOOD_MATCH:
            text = "No good match."
        elif (first.probability or 0) >= _MIN_LEAD_RATIO * (second.probability or 0):
            text = f"No clear lead: {first.condition} comes first, at {first.percent}."
        else:
            others = [c for c in others if _MIN_LEAD_RATIO * (c.probability or 0) >= (second.probability or 0)]
            *names, last_name = (candidate.condition for candidate in (first, second, *others))
            text = f"Close call between {', '.join(names)} and {last_name}."
        family = next(iter(self.families), None)
        if family and family.probability >= _MIN_LEAD_PROBABILITY > (first.probability or 0):
            text += f" {family.name}: {family.percent} in total."
        return text

    @property
    def families(self) -> list[FamilyProbability]:
        """The ranking's probabilities summed by family, in descending order."""
        totals: defaultdict[str, float] = defaultdict(float)
        for candidate in self.ranking:
            if candidate.family and candidate.probability is not None:
                totals[candidate.family] += candidate.probability
        return sorted((FamilyProbability(*item) for item in totals.items()), key=lambda family: -family.probability)

    @property
    def best_taught(self) -> Candidate | None:
        """The user's best condition, if it has evidence and reaches `MIN_TAUGHT_PROBABILITY`."""
        best = next((candidate for candidate in self.ranking if not candidate.built_in), None)
        has_evidence = best and any(item.photo_id is not None for item in best.evidence)
        return best if best and has_evidence and (best.probability or 0) >= MIN_TAUGHT_PROBABILITY else None

    def get_top_candidates(self, count: int) -> list[Candidate]:
        """Return the first `count` candidates, and any later serious one that reaches `MIN_SERIOUS_PROBABILITY`."""
        return [
            candidate
            for index, candidate in enumerate(self.ranking)
            if index < count or must_display(candidate.serious, candidate.probability)
        ]

    @property
    def warnings(self) -> list[str]:
        return self.get_warnings(True)

    def get_warnings(self, include_file_names: bool) -> list[str]:
        """A library photo's file name may be a patient's name, so a report omits it."""
        warnings = [self._describe_issue(index, issue) for index, issue in enumerate(self.photo_issues) if issue]
        if self.unfamiliar and self.ranking:
            warnings.append("None of the conditions compared matches this photo well. It may well be none of them.")
        for match in self.in_library:
            relation = "is already in your library" if match.exact else "looks like a copy of one in your library"
            name = f" ({match.name})" if include_file_names and match.name else ""
            warnings.append(f"This photo {relation}, as “{match.condition}”{name}, so the result repeats that label.")
        return warnings

    def _describe_issue(self, index: int, issue: PhotoIssue) -> str:
        subject = "This photo" if len(self.photo_issues) == 1 else f"Photo {index + 1}"
        if index not in self.excluded_photos:
            consequence = "the ranking is less reliable"
        else:
            consequence = "no condition is suggested" if self.not_skin else "it is left out of the ranking"
        return f"{subject} {_ISSUE_TEXTS[issue]}, so {consequence}."

    def to_json(self) -> dict[str, Any]:
        return {
            "photo": self.photo,
            "verdict": self.verdict,
            "serious_probability": _round_probability(self.serious_probability),
            "ranking": [candidate.to_json() for candidate in self.ranking],
            "families": {family.name: _round_probability(family.probability) for family in self.families},
            "best_taught": self.best_taught and self.best_taught.condition,
            "not_compared": self.not_compared,
            "unfamiliar": self.unfamiliar,
            "not_skin": self.not_skin,
            "photo_issues": self.photo_issues,
            "kind": self.kind,
            "age": self.age,
            "serious_elsewhere": [candidate.to_json() for candidate in self.serious_elsewhere],
            "in_library": [{"name": m.name, "condition": m.condition, "exact": m.exact} for m in self.in_library],
            "model": self.model_version,
        }


def select_verdict(first: float, second: float, unfamiliar: bool) -> Verdict:
    """`first` and `second` are the two highest probabilities."""
    if unfamiliar:
        return Verdict.NO_GOOD_MATCH
    return Verdict.CLEAR_LEAD if first >= max(_MIN_LEAD_PROBABILITY, _MIN_LEAD_RATIO * second) else Verdict.CLOSE_CALL


def must_display(serious: bool, probability: float | None) -> bool:
    return serious and (probability or 0) >= MIN_SERIOUS_PROBABILITY


def format_percent(probability: float | None) -> str:
    """Never return 0% or 100%: nothing is certain, and nothing is ruled out."""
    if probability is None:
        return ""
    return "<1%" if probability < 0.01 else ">95%" if probability > 0.95 else f"{probability:.0%}"


def format_photo_counts(photo_count: int, patient_count: int) -> str:
    patients = format_count(patient_count, "patient") if patient_count else "patients not recorded"
    return f"{format_count(photo_count, 'photo')}, {patients}"


def _round_probability(probability: float | None) -> float | None:
    return None if probability is None else round(probability, 6)
