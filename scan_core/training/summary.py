"""The content of `summary.json`: a trained model's results on held-out patients, beside the default model's."""

from typing import Any

import numpy as np

from scan_core.classifiers.ranker import Ranker
from scan_core.evaluation.held_out import summarize_held_out
from scan_core.evaluation.ranking import RankingResult
from scan_core.models.model import Model
from scan_core.models.serialization import load_model
from scan_core.progress import Progress
from scan_core.taxonomy import get_condition_key, is_serious
from scan_core.training.finalization import embed_sources
from scan_core.training.train import TrainingOutcome


def summarize_training(outcome: TrainingOutcome, progress: Progress) -> dict[str, Any]:
    model, default_model = outcome.model, load_model()
    keys = set(map(get_condition_key, model.built_in_conditions))
    missing = [name for name in default_model.built_in_conditions if get_condition_key(name) not in keys]
    is_comparable = model.atlas.held_out.any() and not model.backbone
    return summarize_held_out(model, outcome.embeddings) | {
        "problems": outcome.base.problems,
        "default": _evaluate_default(default_model, outcome, progress) if is_comparable else None,
        "missing_serious": sorted(filter(is_serious, missing)),
    }


def _evaluate_default(default_model: Model, outcome: TrainingOutcome, progress: Progress) -> dict[str, float | None]:
    """Teach the training photos to the default model, which is the alternative to training, and rank the others."""
    (pool,), held_out = embed_sources(default_model, [outcome.base], progress), outcome.model.atlas.held_out
    ranker = Ranker(default_model, pool.embeddings[~held_out], pool.labels[~held_out].tolist(), built_in=True)
    probabilities = ranker.score(pool.embeddings[np.flatnonzero(held_out)]).probabilities
    result = RankingResult(pool.labels[held_out].tolist(), ranker.classes, probabilities)
    return {f"top_{k}": result.compute_accuracy(k).value for k in (1, 3)}
