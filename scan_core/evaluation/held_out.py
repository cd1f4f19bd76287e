"""The accuracy of a model's built-in conditions on the patients that were held out of its training."""

from typing import Any

from scan_core.arrays import Ints
from scan_core.evaluation.evaluator import rank_built_in_conditions
from scan_core.evaluation.ranking import Proportion
from scan_core.models.embedding import Embeddings
from scan_core.models.model import Model


def summarize_held_out(model: Model, embeddings: Embeddings) -> dict[str, Any]:
    """`embeddings` are those of the atlas's photos, in its order."""
    atlas = model.atlas
    labels = atlas.labels[atlas.held_out]
    names = [atlas.conditions[label] for label in labels]
    ranks = rank_built_in_conditions(model, embeddings[atlas.held_out], names).ranks if names else labels
    return {
        "photos": len(atlas.labels),
        "sub_clusters": len(atlas.cluster_labels),
        **atlas.compute_cluster_errors(),
        **_summarize_ranks(ranks),
        "conditions": {name: _summarize_ranks(ranks[labels == label]) for label, name in enumerate(atlas.conditions)},
    }


def _summarize_ranks(ranks: Ints) -> dict[str, Any]:
    return {"held_out": len(ranks)} | {f"top_{k}": Proportion.from_outcomes(ranks < k).value for k in (1, 3)}
