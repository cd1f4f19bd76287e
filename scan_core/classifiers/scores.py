"""A classifier's output for some photos, and its combination over the photos of one case."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scan_core.arrays import Bools, Floats, Ints, compute_logsumexp, softmax


@dataclass(frozen=True)
class Scores:
    logits: Floats  # [photos, classes]
    candidate_mask: Bools  # [photos, classes]: False for a class without photos of the query's modality
    similarities: Floats  # [photos, classes]: to the mean of each class's photos
    familiarities: Floats  # [photos, classes]: low if the class does not explain the photo
    reference_logits: Floats
    """[photos, classes]: the logits that put two modalities on one scale, or -inf. With built-in conditions they are
    the trained ones' before teaching, so that teaching does not shift that scale."""

    def __getitem__(self, index: Any) -> Scores:
        return Scores(*(array[index] for array in vars(self).values()))

    @property
    def probabilities(self) -> Floats:
        return softmax(np.where(self.candidate_mask, self.logits, -np.inf))

    @property
    def familiarity(self) -> Floats:
        """[photos]: the best among the candidates."""
        return np.asarray(np.where(self.candidate_mask, self.familiarities, -np.inf).max(axis=1))

    def restrict(self, candidate_mask: Bools) -> Scores:
        """Let exactly the classes in `candidate_mask` [classes] compete, whatever their modalities."""
        return replace(self, candidate_mask=np.broadcast_to(candidate_mask, self.logits.shape))

    def combine(self, modalities: Ints, fusion_weight: float) -> Scores:
        """Return one row for all photos, whatever their order.

        Logits are averaged within a modality, since those views are not independent. Across the two modalities they
        are added with `fusion_weight`; a class that competes in only one keeps its odds from that one.
        """
        groups = [self[modalities == modality] for modality in np.unique(modalities)]
        logits = np.stack([group.logits.mean(axis=0) for group in groups])
        masks = np.stack([group.candidate_mask.any(axis=0) for group in groups])
        references = np.stack([group.reference_logits.mean(axis=0) for group in groups])
        references = references[:, np.isfinite(references).all(axis=0)]
        if len(groups) > 1 and references.size:
            totals = compute_logsumexp(references)
            fused_total = compute_logsumexp(fusion_weight * (references - totals).sum(axis=0))
            fused = fusion_weight * (logits - totals).sum(axis=0) - fused_total
            logits = np.where(masks.all(axis=0), fused, logits - totals)
        combined = np.average(logits, axis=0, weights=masks | ~masks.any(axis=0), keepdims=True)
        return Scores(
            combined,
            masks.any(axis=0, keepdims=True),
            self.similarities.mean(axis=0, keepdims=True),
            self.familiarities.mean(axis=0, keepdims=True),
            combined,
        )
