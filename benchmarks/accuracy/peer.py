"""The peer: frozen SigLIP 2's pooled output, with a linear probe or with cosine prototypes."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.accuracy.data import EXTERNAL_SETS, BenchmarkData
from benchmarks.accuracy.few_shot import QUERY_COUNT, SHOTS, sample_episodes
from benchmarks.accuracy.ranking import Outcomes
from scan_core.arrays import Floats, compute_group_means, l2_normalize
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Modality
from scan_core.data.sources import Source
from scan_core.models.encoders.feature_cache import encode_source
from scan_core.models.encoders.hub import DEFAULT_ENCODER
from scan_core.models.encoders.loading import open_pretrained

_PENALTIES = (0.3, 0.03)


class Peer:
    def __init__(self, data: BenchmarkData) -> None:
        self.data, self.encoder = data, open_pretrained(DEFAULT_ENCODER)

    def measure_linear_probe(self, name: str) -> dict[str, Any]:
        """Class-balanced logistic regression on clinical base photos, with its penalty tuned on `external_val`."""
        data = self.data
        base_photos = [
            photo for source in data.sources for photo in data.list_photos(source, "base", modality=Modality.CLINICAL)
        ]
        tuning_photos = [photo for source in EXTERNAL_SETS for photo in data.list_photos(source, "external_val")]
        base, tuning, test = map(self._encode, (base_photos, tuning_photos, data.list_photos(name, "external")))

        def summarize(probe: LogisticRegression, photos: list[LabelledPhoto], features: Floats) -> dict[str, Any]:
            labels = np.array([photo.label for photo in photos])
            return Outcomes.from_probabilities(
                labels, probe.classes_.tolist(), probe.predict_proba(features)
            ).summarize()

        probes = [LogisticRegression(alpha=penalty, class_weight="balanced", max_iter=200) for penalty in _PENALTIES]
        for probe in probes:
            probe.fit(base[1], [photo.label for photo in base[0]])
        return summarize(max(probes, key=lambda probe: sum(summarize(probe, *tuning)["top"])), *test)

    def measure_prototypes(self, photos: list[LabelledPhoto]) -> list[dict[str, float]]:
        """Return an entry for each of `SHOTS`."""
        (photos, features), results = self._encode(photos), []
        for shot in SHOTS:
            way, episodes = sample_episodes(photos, shot)
            labels, targets = np.arange(way).repeat(shot), np.arange(way).repeat(QUERY_COUNT)
            similarities = [
                features[each.queries] @ l2_normalize(compute_group_means(features[each.support], labels)).T
                for each in episodes
            ]
            results.append({"accuracy": (np.argmax(similarities, axis=2) == targets).mean()})
        return results

    def _encode(self, photos: list[LabelledPhoto]) -> tuple[list[LabelledPhoto], Floats]:
        source, raw = encode_source(self.encoder, Source(photos))
        return source.photos, l2_normalize(np.asarray(raw[:, : self.encoder.spec.parts[0].width]))
