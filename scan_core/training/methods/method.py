"""The interface between the trainer and a training method."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from scan_core.training import distributed
from scan_core.training.head import EMBEDDING_WIDTH, ProjectionHead
from scan_core.training.settings import TrainingSettings

_CLASSIFIER_WEIGHT_STD = 0.01


class Network(nn.Module):
    """The trainable parameters: backbone, optional projection head, and a linear classifier for each branch."""

    def __init__(self, backbone: nn.Module, width: int, with_head: bool, branches: dict[str, int]) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = ProjectionHead(width) if with_head else None
        self.width = EMBEDDING_WIDTH if with_head else width
        self.branches = nn.ModuleDict({name: nn.Linear(self.width, size) for name, size in branches.items()})
        for parameter in self.branches.parameters():
            nn.init.normal_(parameter, std=_CLASSIFIER_WEIGHT_STD if parameter.ndim == 2 else 0)

    def forward(self, inputs: Tensor) -> dict[str, Tensor]:
        features = self.backbone(inputs)
        embeddings = features if self.head is None else self.head(features)
        outputs = {name: branch(embeddings).float() for name, branch in self.branches.items()}
        return outputs | {"embeddings": embeddings.float()}


class Method(nn.Module):
    """A network and its losses. All other state is kept in buffers, so that checkpoints include it."""

    network: Network
    labels: Tensor

    def __init__(self, backbone: nn.Module, width: int, labels: Tensor, settings: TrainingSettings) -> None:
        super().__init__()
        self.settings = settings
        self.labels = nn.Buffer(labels)
        self.class_count = int(labels.max()) + 1

    def sample_batches(self, generator: torch.Generator) -> list[Tensor]:
        """This rank's photo indices for each step of an epoch, sampled with replacement. Ranks split each batch."""
        photo_count, world_size = len(self.labels), distributed.get_world_size()
        rank_batch_size = max(2, min(self.settings.batch_size, photo_count) // world_size)
        shape = max(1, photo_count // (rank_batch_size * world_size)), world_size, rank_batch_size
        return list(torch.randint(photo_count, shape, generator=generator)[:, distributed.get_rank()])

    def start_epoch(self, epoch: int, compute_embeddings: Callable[[], Tensor]) -> None:
        """Called before each epoch. `compute_embeddings` returns every photo's embedding, without augmentation."""

    def compute_losses(self, outputs: dict[str, Tensor], indices: Tensor) -> dict[str, Tensor]:
        """The loss terms by name. The trainer minimises their sum."""
        raise NotImplementedError

    def end_step(self, embeddings: Tensor, indices: Tensor) -> None:
        """Called after each optimiser step, with the batch's detached embeddings."""

    def get_clusters(self) -> Tensor | None:
        """Each photo's cluster, if the method learns clusters."""
        return None
