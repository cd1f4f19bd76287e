"""Episodes among the taught conditions alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.accuracy.data import BenchmarkData
from scan_core.classifiers.ranker import Ranker
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Modality
from scan_core.evaluation.episodes import Episode, EpisodeSampler
from scan_core.evaluation.libraries import PhotoPool
from scan_core.evaluation.metrics import Reliability
from scan_core.models.model import Model

WAY, SHOTS, QUERY_COUNT, EPISODE_COUNT = 5, (1, 5), 5, 600


def sample_episodes(photos: Sequence[LabelledPhoto], shot: int) -> tuple[int, Sequence[Episode]]:
    """Return the way, which is below `WAY` if too few conditions are eligible, and the seeded episodes."""
    sampler = EpisodeSampler(photos)
    way = min(WAY, len(sampler.get_eligible_labels(shot, QUERY_COUNT)))
    return way, sampler.sample_episodes(way, shot, QUERY_COUNT, EPISODE_COUNT)


def measure_few_shot(data: BenchmarkData, name: str, split: str, modality: Modality | None) -> dict[str, Any]:
    """Each value is a list with one entry for each of `SHOTS`."""
    pool = data.load_pool(name, split, modality=modality)
    results: dict[str, list[Any]] = {key: [] for key in ("names", "no_names", "meaningless", "way")}
    for shot in SHOTS:
        way, episodes = sample_episodes(pool.photos, shot)
        results["way"].append(way)
        results["names"].append(_run_episodes(data.model, pool, episodes))
        results["no_names"].append(_run_episodes(data.model, pool, episodes, use_names=False))
        results["meaningless"].append(_run_episodes(data.model, pool, episodes, lambda index, _: f"Group {index}"))
    return results


def _run_episodes(
    model: Model,
    pool: PhotoPool,
    episodes: Sequence[Episode],
    rename: Callable[[int, str], str] = lambda _, name: name,
    use_names: bool = True,
) -> dict[str, float]:
    confidences, correct = [], []
    for episode in episodes:
        labels = pool.labels[episode.support].tolist()
        names = {label: rename(index, label) for index, label in enumerate(dict.fromkeys(labels))}
        ranker = Ranker(model, pool.embeddings[episode.support], [names[x] for x in labels], use_names=use_names)
        probabilities = ranker.score(pool.embeddings[episode.queries]).probabilities
        confidences.append(probabilities.max(axis=1))
        correct.append(
            np.take(ranker.classes, probabilities.argmax(axis=1)) == [names[x] for x in pool.labels[episode.queries]]
        )
    error = Reliability.from_predictions(np.ravel(confidences), np.ravel(correct)).error
    return {"accuracy": float(np.mean(correct)), "calibration_error": error}
