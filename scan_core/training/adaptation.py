"""Adapting a SigLIP encoder to labelled photos: configuring `AdapterTrainer`, and running it resumably."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import nn

from scan_core.arrays import Floats
from scan_core.errors import ScanError
from scan_core.models.encoders.adapter import extract_adapter, merge_adapter, stack_adapters
from scan_core.models.encoders.device import select_device
from scan_core.models.encoders.encoder import Encoder
from scan_core.models.encoders.hub import get_encoder_directory
from scan_core.models.encoders.runtime import should_use_int8
from scan_core.models.encoders.siglip import load_vision_tower
from scan_core.models.encoders.siglip_towers import VisionTower
from scan_core.models.model import Model
from scan_core.models.text_prior import encode_names, get_name_text
from scan_core.progress import Progress
from scan_core.training import distributed
from scan_core.training.adapter import AdapterData, AdapterSettings, AdapterTrainer
from scan_core.training.checkpoint import Checkpoint
from scan_core.training.settings import TrainingSettings

ADAPTER_INPUT_SIZE = 256
# The trained update is scaled down, which keeps the pretrained encoder's robustness (Wortsman et al., "WiSE-FT").
_ADAPTER_SCALE = 0.8
_ANCHOR_WEIGHT = 10.0
_FORWARD_FLOPS = 35e9
_TIMED_SHAPE = 1024, 768, 3072
# Attention, activations and augmentation, as a multiple of the time of the matrix products.
_OVERHEAD_FACTOR = 1.5


def get_default_adapter_epochs() -> int:
    return 2 if select_device().type == "cpu" else 10


def create_adapter_settings(settings: TrainingSettings, is_anchored: bool) -> AdapterSettings:
    """On a CPU, only the last two thirds of the blocks are trained, on 35% of the tokens, in int8 if possible."""
    options = {"anchor_weight": _ANCHOR_WEIGHT * is_anchored, "seed": settings.seed}
    if select_device().type == "cpu":
        options |= {"batch_size": 16, "token_fraction": 0.35, "trained_block_fraction": 2 / 3}
        options |= {"quantize": should_use_int8()}
    return AdapterSettings(settings.adapter_epochs, **options)  # type: ignore[arg-type]


def estimate_adapter_seconds(photo_count: int, settings: TrainingSettings) -> float:
    """Estimate the time to adapt the default encoder and re-encode the photos, from a timed matrix product."""
    device, adapter_settings = select_device(), create_adapter_settings(settings, settings.keep_built_in)
    rows, inner, columns = _TIMED_SHAPE
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    left, right = (torch.ones(shape, device=device, dtype=dtype) for shape in ((rows, inner), (inner, columns)))
    durations = []
    for _ in range(4):
        start_time = time.perf_counter()
        (left @ right)[0, 0].item()
        durations.append(time.perf_counter() - start_time)
    passes = 1 + adapter_settings.trained_block_fraction + settings.keep_built_in
    flops = _FORWARD_FLOPS * photo_count * (1 + settings.adapter_epochs * passes * adapter_settings.token_fraction)
    return _OVERHEAD_FACTOR * flops * min(durations) / (2 * rows * inner * columns)


def adapt_encoder(
    encoder: Encoder,
    parent: Model | None,
    data: AdapterData,
    conditions: Sequence[str],
    settings: TrainingSettings,
    checkpoint_path: Path,
    digest: str,
    progress: Progress,
) -> dict[str, Floats]:
    """Return the adapter of `parent` plus a newly trained one. `data.labels` index `conditions`.

    If the parent's built-in conditions are kept, the features are anchored to the parent's, which its probe expects.
    """
    if not encoder.spec.reads_text:
        raise ScanError(f"Adapting needs a SigLIP encoder with its text tower, which {encoder.spec.name} is not.")
    inherited = parent.adapter if parent else {}
    names = encode_names(encoder, conditions, parent.name_features if parent else {}, progress)
    class_features = torch.tensor(np.array([names[get_name_text(name)] for name in conditions]))
    adapter_settings = create_adapter_settings(settings, parent is not None and settings.keep_built_in)
    tower = _load_tower(encoder, inherited)
    trainer = AdapterTrainer(tower, class_features, data, adapter_settings, select_device())
    parameters = nn.ParameterList(trainer.optimizer.param_groups[0]["params"])
    checkpoint = Checkpoint(
        checkpoint_path, asdict(adapter_settings) | {"photos": digest}, parameters, trainer.optimizer
    )
    history = checkpoint.restore().get("history", [])
    while len(history) < adapter_settings.epochs:
        history.append(trainer.train_epoch(len(history), progress))
        if distributed.get_rank() == 0:
            checkpoint.save({"history": history})
    return stack_adapters(inherited, extract_adapter(tower, _ADAPTER_SCALE))


def _load_tower(encoder: Encoder, adapter: Mapping[str, Floats]) -> VisionTower:
    tower = load_vision_tower(get_encoder_directory(encoder.spec.name))
    merge_adapter(tower, adapter)
    return tower
