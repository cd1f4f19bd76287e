"""The SCAN paper's runs from scratch on SD-198, and their evaluation under its protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.evaluation.episodes import EpisodeSampler
from scan_core.evaluation.learners import predict_with_calibration
from scan_core.evaluation.metrics import Separation, summarize_episodes
from scan_core.evaluation.settings import EvaluationSettings
from scan_core.models.encoders.backbones import crop_center
from scan_core.models.encoders.device import select_device
from scan_core.training.settings import TrainingSettings
from scan_core.training.trainer import Trainer

VARIANTS: dict[str, dict[str, Any]] = {
    "baseline": {"method": "baseline"},
    "head": {"losses": ("class",)},
    "scan": {},
    "cluster": {"losses": ("cluster",)},
    "class+cluster": {"losses": ("class", "cluster")},
}
RUN_NAMES = (
    *(f"conv4/{variant}/{seed}" for seed, variant in product(range(3), ("baseline", "head", "scan"))),
    "conv4/cluster/0",
    "conv4/class+cluster/0",
    *(f"{backbone}/{variant}/0" for backbone, variant in product(("conv6", "wrn28-10"), ("baseline", "scan"))),
)
EPISODE_SIZES = ((2, 1), (2, 5), (5, 1), (5, 5))
_INFERENCE_BATCH_SIZE = 128


def get_class_indices(photos: Sequence[LabelledPhoto]) -> Tensor:
    return torch.from_numpy(np.unique([photo.label for photo in photos], return_inverse=True)[1])


def create_trainer(name: str, epoch_count: int, pixels: Tensor, photos: Sequence[LabelledPhoto]) -> Trainer:
    """`name` is "backbone/variant/seed". All other settings are the paper's."""
    backbone, variant, seed = name.split("/")
    settings = TrainingSettings.from_defaults(
        backbone=backbone, seed=int(seed), epochs=epoch_count, **VARIANTS[variant]
    )
    return Trainer(pixels, get_class_indices(photos), settings, select_device())


@torch.no_grad()
def extract_features(trainer: Trainer, pixels: Tensor) -> Tensor:
    """The backbone's test-time features of uint8 `pixels` [photos, side, side, 3]."""
    backbone, side = trainer.method.network.backbone.eval(), trainer.settings.image_size
    batches = pixels.split(_INFERENCE_BATCH_SIZE)
    return torch.cat([backbone(crop_center(batch.to(trainer.device), side)) for batch in batches])


def evaluate_features(
    features: dict[str, Tensor], photos: Mapping[str, Sequence[LabelledPhoto]], way: int, shot: int
) -> dict[str, list[float]]:
    """Each metric's mean and margin on the paper's episodes. Both dictionaries have the keys "base" and "novel"."""
    settings = EvaluationSettings.from_protocol("scan", way=way, shot=shot)
    sampler = EpisodeSampler(photos["novel"], groups_apart=False, pad_classes=True)
    episodes = sampler.sample_episodes(way, shot, settings.queries, settings.episodes, settings.seed)
    base_labels = get_class_indices(photos["base"]).to(features["base"].device)
    predictions = predict_with_calibration(features["novel"], features["base"], base_labels, episodes, settings)
    metrics = summarize_episodes(np.array(list(predictions)), way)
    return {name: [estimate.mean, estimate.margin] for name, estimate in metrics.items()}


def summarize_run(
    trainer: Trainer, features: dict[str, Tensor], photos: Mapping[str, Sequence[LabelledPhoto]]
) -> dict[str, Any]:
    """The last epoch's record, and Table VI's distances for each split."""
    record = {key: value for key, value in trainer.history[-1].items() if key != "seconds"}
    for split, split_features in features.items():
        labels = get_class_indices(photos[split]).numpy()
        record[split] = asdict(Separation.from_features(split_features.numpy(force=True), labels))
    return record
