"""The papers' episode learners, run on a backbone's features. Each yields one episode's predicted class indices."""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from scan_core.arrays import Floats, Ints, l2_normalize
from scan_core.classifiers.base_learners import BASE_LEARNERS
from scan_core.classifiers.distribution_calibration import DistributionCalibration
from scan_core.evaluation.episodes import Episode
from scan_core.evaluation.settings import EvaluationSettings

_CPU_BATCH_SIZE = 25
_GPU_BATCH_SIZE = 600


def predict_with_calibration(
    features: Tensor,
    base_features: Tensor,
    base_labels: Tensor,
    episodes: Sequence[Episode],
    settings: EvaluationSettings,
) -> Iterator[Ints]:
    """Distribution Calibration, on the device of `features`. The episodes of one batch share their Gaussian noise."""
    learner = DistributionCalibration(base_features, base_labels, settings.seed)
    labels = torch.arange(settings.way).repeat_interleave(settings.shot).to(features.device)
    for batch in batched(episodes, _CPU_BATCH_SIZE if features.is_cpu else _GPU_BATCH_SIZE, strict=False):
        support = features[torch.from_numpy(np.array([episode.support for episode in batch]))]
        queries = features[torch.from_numpy(np.array([episode.queries for episode in batch]))]
        yield from learner.compute_logits(support, labels, queries).argmax(dim=2).numpy(force=True)


def predict_with_base_learner(
    views: Floats, episodes: Sequence[Episode], settings: EvaluationSettings
) -> Iterator[Ints]:
    """views: [1 + augmented copies, photos, width]. Queries are never augmented."""
    views = l2_normalize(views) if settings.normalise else views
    labels = np.tile(np.arange(settings.way).repeat(settings.shot), len(views))
    for episode in episodes:
        support = views[:, episode.support].reshape(len(labels), -1)
        yield BASE_LEARNERS[settings.learner](support, labels, views[0, episode.queries])
