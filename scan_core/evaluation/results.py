"""Everything that `scan evaluate` measures for one model."""

from dataclasses import dataclass
from typing import Any

from scan_core.evaluation.evaluation import Evaluation
from scan_core.evaluation.ranking import RankingResult


@dataclass(frozen=True)
class ModelResults:
    model_version: str
    split: str | None
    photo_count: int
    training_photo_count: int
    evaluations: list[Evaluation]
    """One for each way and shot."""
    ranking: RankingResult | None

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(self._model_warnings + [text for each in self.evaluations for text in each.warnings]))

    def to_json(self, other: ModelResults | None = None) -> list[dict[str, Any]]:
        """One record for each way and shot, or a single record if there are no episodes. `other` is a second model."""
        records = [
            evaluation.to_json(other.evaluations[index] if other else None)
            for index, evaluation in enumerate(self.evaluations)
        ] or [{"model": self.model_version, "split": self.split, "photos": self.photo_count, "cautions": []}]
        for record in records:
            record["cautions"] = self._model_warnings + record["cautions"]
            record["ranking"] = self.ranking and self.ranking.to_json()
            if other:
                record.setdefault("against", {"model": other.model_version})
                record["against"]["ranking"] = other.ranking and other.ranking.to_json()
        return records

    @property
    def _model_warnings(self) -> list[str]:
        count = self.training_photo_count
        return [f"The model was trained on {count} of these photos, which inflates its accuracy."] if count else []
