"""The training loop that every method shares."""

import json
import math
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scan_core.atlas.clustering import compute_cluster_error
from scan_core.errors import ScanError
from scan_core.models.encoders.augmentation import augment_photos
from scan_core.models.encoders.backbones import build_backbone, crop_center, normalize_channels
from scan_core.models.encoders.device import cpu_has_bf16
from scan_core.progress import Progress, ignore_progress
from scan_core.training import distributed
from scan_core.training.checkpoint import Checkpoint
from scan_core.training.methods import build_method
from scan_core.training.settings import TrainingSettings

CHECKPOINT_INTERVAL_SECONDS = 10.0
_INFERENCE_BATCH_SIZE = 64
# Several batches are augmented in one call, since kernel launches dominate a small batch's time on a GPU.
_AUGMENTATION_CHUNK_SIZE = 256
_MAX_DEVICE_INPUT_BYTES = 2**30


class Trainer:
    """Trains on `inputs`: uint8 photos [photos, side, side, 3] for a backbone, or features [photos, width].

    A step never waits for the device. Losses are summed there, and are read and checked once in each epoch.
    """

    def __init__(self, inputs: Tensor, labels: Tensor, settings: TrainingSettings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.inputs = inputs.to(device) if inputs.nbytes <= _MAX_DEVICE_INPUT_BYTES else inputs
        torch.manual_seed(settings.seed)
        torch.backends.cudnn.deterministic = True
        backbone, self.backbone_width = (
            build_backbone(settings.backbone, settings.image_size)
            if settings.backbone
            else (nn.Identity(), inputs.shape[1])
        )
        self.method = build_method(backbone, self.backbone_width, labels, settings).to(device)
        self.network: nn.Module = self.method.network
        if distributed.get_world_size() > 1:
            self.network = nn.parallel.DistributedDataParallel(self.network)
        self.optimizer = self._create_optimizer()
        self.autocast_dtype = _select_autocast_dtype(device) if settings.backbone else None
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.autocast_dtype == torch.float16)
        self.history: list[dict[str, Any]] = []
        self._loss_sums: dict[str, Tensor] = {}
        self._step_count, self._epoch_start_time = 0, 0.0

    def run(self, output_directory: Path, photos_digest: str, progress: Progress = ignore_progress) -> None:
        """Train to the last epoch, resuming from the checkpoint in `output_directory` if there is one."""
        config = asdict(self.settings) | {"photos": photos_digest}
        del config["epochs"]  # The learning rate is constant, so a finished run can be extended.
        checkpoint = Checkpoint(output_directory / "checkpoint.safetensors", config, self.method, self.optimizer)
        if extra_state := checkpoint.restore():
            self.history = extra_state["history"]
            self.scaler.load_state_dict(extra_state["scaler"] or self.scaler.state_dict())
        if len(self.history) > self.settings.epochs:
            raise ScanError(
                f"{output_directory} holds a run of {len(self.history)} epochs, more than {self.settings.epochs}."
            )
        write_history(output_directory, self.history)
        last_save_time = -math.inf
        while len(self.history) < self.settings.epochs:
            write_history(output_directory, [self.train_epoch(progress)], append=True)
            is_due = time.monotonic() - last_save_time >= CHECKPOINT_INTERVAL_SECONDS
            if distributed.get_rank() == 0 and (is_due or len(self.history) == self.settings.epochs):
                checkpoint.save({"history": self.history, "scaler": self.scaler.state_dict()})
                last_save_time = time.monotonic()

    def train_epoch(self, progress: Progress = ignore_progress) -> dict[str, Any]:
        """Train the next epoch, and return its record in `history`."""
        for step, (inputs, indices) in enumerate(self.start_epoch(), 1):
            self.train_step(inputs, indices)
            progress("Training", len(self.history) * self._step_count + step, self.settings.epochs * self._step_count)
        return self.finish_epoch()

    def start_epoch(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Prepare the next epoch, and return its batches: the network's inputs and the photos' indices."""
        epoch, self._epoch_start_time = len(self.history), time.perf_counter()
        # Deriving the seeds from the epoch makes a resumed run identical to an uninterrupted one.
        seeds = np.random.SeedSequence([self.settings.seed, epoch]).generate_state(1 + 2 * distributed.get_world_size())
        dropout_seed, augmentation_seed = seeds[1:].reshape(-1, 2)[distributed.get_rank()].tolist()
        torch.manual_seed(dropout_seed)
        self.method.start_epoch(epoch, self.compute_embeddings)
        batches = torch.stack(self.method.sample_batches(torch.Generator().manual_seed(int(seeds[0]))))
        self._step_count = len(batches)
        self.network.train()
        return self._load_batches(batches.to(self.device), torch.Generator(self.device).manual_seed(augmentation_seed))

    def train_step(self, inputs: Tensor, indices: Tensor) -> None:
        with self._enable_autocast():
            outputs = self.network(inputs)
        losses = self.method.compute_losses(outputs, indices)
        self.optimizer.zero_grad()
        torch.autograd.backward(self.scaler.scale(torch.stack(list(losses.values())).sum()))
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.method.end_step(outputs["embeddings"].detach(), indices)
        self._loss_sums = self._loss_sums or {name: torch.zeros_like(loss) for name, loss in losses.items()}
        for name, loss in losses.items():
            self._loss_sums[name].add_(loss.detach())

    def finish_epoch(self) -> dict[str, Any]:
        """Append the epoch's record to `history` and return it. Raises `ScanError` if a loss was not finite."""
        epoch = len(self.history) + 1
        record: dict[str, Any] = {"epoch": epoch, "photos": len(self.inputs), "classes": self.method.class_count}
        # Every rank checks the mean over all ranks, so that all of them stop together.
        sums = distributed.gather_rows(torch.stack(list(self._loss_sums.values()))[None]).mean(dim=0).tolist()
        for (name, accumulator), total in zip(self._loss_sums.items(), sums, strict=True):
            if not math.isfinite(total):
                raise ScanError(
                    f"The {name} loss became {total} in epoch {epoch}, so training stopped. "
                    f"Try a learning rate below {self.settings.learning_rate:g}."
                )
            record[f"{name}_loss"] = total / self._step_count
            accumulator.zero_()
        if (clusters := self.method.get_clusters()) is not None:
            record["cluster_error"] = compute_cluster_error(clusters.cpu().numpy(), self.method.labels.cpu().numpy())
        record["seconds"] = time.perf_counter() - self._epoch_start_time
        self.history.append(record)
        return record

    @torch.no_grad()
    def compute_embeddings(self) -> Tensor:
        network, embeddings = self.method.network.eval(), []
        for batch in self.inputs.split(_INFERENCE_BATCH_SIZE):
            inputs = batch.to(self.device)
            if self.settings.backbone:
                inputs = crop_center(inputs, self.settings.image_size)
            with self._enable_autocast():
                embeddings.append(network(inputs)["embeddings"])
        return torch.cat(embeddings)

    def _load_batches(self, batches: Tensor, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """batches: photo indices [steps, batch]."""
        settings, batch_size = self.settings, batches.shape[1]
        for chunk in batches.split(max(1, _AUGMENTATION_CHUNK_SIZE // batch_size)):
            inputs = self.inputs[chunk.flatten().to(self.inputs.device)].to(self.device)
            if settings.backbone:
                inputs = normalize_channels(
                    augment_photos(inputs, settings.image_size, settings.max_degrees, settings.min_crop_area, generator)
                )
            yield from zip(inputs.split(batch_size), chunk, strict=True)

    def _enable_autocast(self) -> torch.autocast:
        enabled = self.autocast_dtype is not None
        return torch.autocast(self.device.type, self.autocast_dtype, enabled, cache_enabled=False)

    def _create_optimizer(self) -> torch.optim.Optimizer:
        settings, network = self.settings, self.method.network
        if settings.optimizer == "adam":
            betas = 0.9, settings.second_moment_decay
            return torch.optim.Adam(network.parameters(), settings.learning_rate, betas, 1e-8, settings.weight_decay)
        # As in the authors' code, the classifier layers have no momentum.
        parameters = [value for name, value in network.named_parameters() if not name.startswith("branches.")]
        groups: list[dict[str, Any]] = [
            {"params": parameters, "momentum": 0.9},
            {"params": list(network.branches.parameters())},
        ]
        return torch.optim.SGD(groups, settings.learning_rate, weight_decay=settings.weight_decay)


def write_history(output_directory: Path, records: list[dict[str, Any]], append: bool = False) -> None:
    """Write `history.jsonl` in place, on rank 0. Windows cannot replace a file while another process reads it."""
    if distributed.get_rank() == 0:
        output_directory.mkdir(parents=True, exist_ok=True)
        with (output_directory / "history.jsonl").open("ab" if append else "wb") as file:
            file.write("".join(json.dumps(record) + "\n" for record in records).encode())


def _select_autocast_dtype(device: torch.device) -> torch.dtype | None:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bf16() else None
