"""Training a low-rank adapter so that each photo matches the text features of its condition.

The class weights are frozen text features, so names keep working for conditions that were not trained. Each photo
competes only among the classes of its own domain (source and modality); otherwise the network learns the source.
"""

import copy
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scan_core.errors import ScanError
from scan_core.models.built_in import NAME_SCORE_SCALE
from scan_core.models.encoders.adapter import attach_adapter
from scan_core.models.encoders.linear import QuantizedLinear, replace_linear_layers
from scan_core.models.encoders.siglip_towers import VisionTower
from scan_core.progress import Progress, ignore_progress
from scan_core.training import distributed
from scan_core.training.adapter_augmentation import augment_batch

_WARMUP_FRACTION = 0.05
# Training on a subset of the tokens ends with this fraction of the steps on all of them, as at inference.
_FULL_TOKEN_FRACTION = 0.06


@dataclass(frozen=True)
class AdapterSettings:
    epochs: int
    rank: int = 16
    batch_size: int = 64
    learning_rate: float = 6e-4
    token_fraction: float = 1.0
    trained_block_fraction: float = 1.0
    """The fraction of the blocks, counted from the last, that get an adapter."""
    quantize: bool = False
    """Whether the frozen weights run in int8, which needs a CPU."""
    anchor_weight: float = 0.0
    """The weight of the cosine distance from the features that the tower gave before training."""
    seed: int = 0


@dataclass(frozen=True)
class AdapterData:
    pixels: Tensor  # uint8 [photos, size, size, 3]
    labels: Tensor  # [photos]
    domains: Tensor  # [photos]


class AdapterTrainer:
    """Attaches an adapter to `tower` and trains it. `class_features` are unit text features [classes, width]."""

    def __init__(
        self,
        tower: VisionTower,
        class_features: Tensor,
        data: AdapterData,
        settings: AdapterSettings,
        device: torch.device,
    ) -> None:
        torch.manual_seed(settings.seed)
        self.anchor = copy.deepcopy(tower).to(device) if settings.anchor_weight else None
        if self.anchor and settings.quantize:
            replace_linear_layers(self.anchor.blocks, QuantizedLinear)
        first_block = round(len(tower.blocks) * (1 - settings.trained_block_fraction))
        attach_adapter(tower, settings.rank, first_block, settings.quantize)
        self.tower, self.class_features = tower.to(device), class_features.to(device)
        self.data, self.settings, self.device = data, settings, device
        self.network: nn.Module = self.tower
        if distributed.get_world_size() > 1:
            self.network = nn.parallel.DistributedDataParallel(self.tower, forward_sync_buffers=False)
        trainable = [parameter for parameter in tower.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(trainable, settings.learning_rate)
        self.sampling_weights, offsets = compute_sampling(data.labels, data.domains, len(class_features))
        self.logit_offsets = offsets.to(device)

    def train_epoch(self, epoch: int, progress: Progress = ignore_progress) -> dict[str, Any]:
        """Train on as many samples as there are photos, drawn with replacement, and return the epoch's record."""
        start_time, settings, photo_count = time.perf_counter(), self.settings, len(self.data.labels)
        seeds = np.random.SeedSequence([settings.seed, epoch, distributed.get_rank()]).generate_state(1)
        torch.manual_seed(int(seeds[0]))
        batch_size = max(1, min(settings.batch_size, photo_count) // distributed.get_world_size())
        epoch_steps = math.ceil(photo_count / settings.batch_size)
        order = torch.multinomial(self.sampling_weights, epoch_steps * batch_size, replacement=True)
        step_count, total_loss = settings.epochs * epoch_steps, torch.zeros((), device=self.device)
        for step, indices in enumerate(order.split(batch_size), epoch * epoch_steps):
            total_loss += self._train_step(indices, (step + 0.5) / step_count)
            progress("Adapting the encoder", step + 1, step_count)
        loss = float(distributed.gather_rows(total_loss[None]).mean()) / epoch_steps
        if not math.isfinite(loss):
            raise ScanError(f"The adapter's loss became {loss} in epoch {epoch + 1}, so training stopped.")
        return {"epoch": epoch + 1, "adapter_loss": loss, "seconds": time.perf_counter() - start_time}

    def _train_step(self, indices: Tensor, fraction_done: float) -> Tensor:
        settings, data = self.settings, self.data
        pixels, labels, domains = (
            values[indices].to(self.device) for values in (data.pixels, data.labels, data.domains)
        )
        views, patch_indices = augment_batch(pixels, self.tower.image_size), None
        if settings.token_fraction < 1 and fraction_done < 1 - _FULL_TOKEN_FRACTION:
            order = torch.rand(len(views), len(self.tower.positions), device=self.device).argsort(dim=1)
            patch_indices = order[:, : math.ceil(settings.token_fraction * order.shape[1])]
        features = self._encode(self.network, views, patch_indices)
        logits = NAME_SCORE_SCALE * features @ self.class_features.T
        loss = functional.cross_entropy(logits + self.logit_offsets[domains], labels)
        if self.anchor:
            cosines = (features * self._encode(self.anchor, views, patch_indices)).sum(dim=1)
            loss = loss + settings.anchor_weight * (1 - cosines.mean())
        schedule = min(fraction_done / _WARMUP_FRACTION, (1 + math.cos(math.pi * fraction_done)) / 2)
        self.optimizer.param_groups[0]["lr"] = settings.learning_rate * schedule
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.optimizer.param_groups[0]["params"], 1.0)
        self.optimizer.step()
        return loss.detach()

    def _encode(self, network: nn.Module, views: Tensor, patch_indices: Tensor | None) -> Tensor:
        use_bf16 = views.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=use_bf16):
            pooled = network(views, patch_indices)
        return functional.normalize(pooled.float())


def compute_sampling(labels: Tensor, domains: Tensor, class_count: int) -> tuple[Tensor, Tensor]:
    """Return each photo's sampling weight, and the logit offsets [domains, classes] that cancel the sampling.

    A photo's weight is count^-0.5 for its class and domain. The offset is the log of the class's sampling frequency
    within the domain (Menon et al., "Long-tail learning via logit adjustment"), and masks classes absent from it.
    """
    counts = torch.zeros(int(domains.max()) + 1, class_count).index_put_((domains, labels), torch.ones(()), True)
    return counts[domains, labels] ** -0.5, (0.5 * counts.log()).clamp(min=-1e4)
