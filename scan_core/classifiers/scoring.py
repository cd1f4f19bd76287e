"""The logit of a condition that has few photos: a weighted sum of terms, with weights from the model's calibration.

No term here depends on another few-shot condition, so teaching one never changes the odds between two others.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scan_core.arrays import Floats, softmax
from scan_core.models.built_in import Probe, Prototypes, project_by_modality
from scan_core.models.calibration import TermWeights
from scan_core.models.embedding import Embeddings, interpolate_modalities
from scan_core.taxonomy import get_condition_key

type Terms = dict[str, Floats]
"""Arrays that broadcast to [queries, conditions]."""

# One photo's differential is noisy, so it counts this much less than the mean of many.
_SINGLE_PHOTO_DISCOUNT = 0.6
_DIFFERENTIAL_SCALE = 0.7


def compute_differentials(probe_scores: Floats) -> Floats:
    """Return a softened distribution over the trained conditions for each photo, which serves as a learned feature."""
    return softmax(_DIFFERENTIAL_SCALE * probe_scores)


@dataclass(frozen=True)
class PrototypeScorer:
    probe: Probe
    prototypes: Prototypes

    def compute_terms(self, queries: Embeddings, probe_scores: Floats | None = None) -> Terms:
        """`probe_scores` is `probe.compute_scores(queries)`, if the caller already has it."""
        probe_scores = self.probe.compute_scores(queries) if probe_scores is None else probe_scores
        prototypes, modalities = self.prototypes, queries.certain_modalities
        noise = prototypes.sample_counts[modalities] ** -0.5
        roots = np.sqrt(compute_differentials(probe_scores))
        overlap = project_by_modality(roots, modalities, prototypes.differential_roots)
        name_scores = project_by_modality(queries.pooled, modalities, prototypes.name_features)
        name_weights = prototypes.name_weights[modalities]
        return {
            # The cosine between the query and the mean of the condition's photos.
            "photo_match": project_by_modality(queries.vectors, modalities, prototypes.directions),
            # Whether the probe takes the query and those photos for the same conditions (Bhattacharyya coefficient).
            "differential_match": np.log(overlap.clip(min=1e-6)) * (1 - _SINGLE_PHOTO_DISCOUNT * noise),
            # How well the name describes the query, compared with how well it describes those photos. It
            # fades as photos are added.
            "name_match": name_weights * (name_scores - prototypes.name_offsets[modalities]) * (1 + noise) / 2,
            # What the probe has learned of a condition of that name, if anything.
            "probe_match": name_weights * (queries.vectors @ self._probe_weights.T),
            # A mean of many photos is nearer to every query than a single photo is.
            "sample_size": noise,
        }

    @cached_property
    def _probe_weights(self) -> Floats:
        """[conditions, vector width]: the probe's row for a condition that is also trained, else zeros."""
        rows = dict(zip(map(get_condition_key, self.probe.conditions), self.probe.weights, strict=True))
        weights = np.zeros(self.prototypes.means.shape[1:], np.float32)
        for label, name in enumerate(self.prototypes.conditions):
            weights[label] = rows.get(get_condition_key(name), 0)
        return weights


def compute_logits(terms: Terms, weights: TermWeights, dermoscopic: Floats) -> Floats:
    """Return the weighted sum of `terms`, with each query's weights interpolated by its modality."""
    query_weights = interpolate_modalities(np.array([weights[name] for name in terms]).T, dermoscopic)
    return np.asarray(sum(query_weights[:, [index]] * term for index, term in enumerate(terms.values())))
