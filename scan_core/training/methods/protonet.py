"""ProtoNet (Snell et al., "Prototypical Networks for Few-shot Learning").

Each step is an episode, in which a query should lie nearest to the mean of its own class's support photos.
"""

import torch
from torch import Tensor, nn

from scan_core.errors import ScanError
from scan_core.training import distributed
from scan_core.training.losses import class_loss
from scan_core.training.methods.method import Method, Network
from scan_core.training.settings import TrainingSettings

WAY = 5
SHOT = 5


class ProtoNet(Method):
    def __init__(self, backbone: nn.Module, width: int, labels: Tensor, settings: TrainingSettings) -> None:
        super().__init__(backbone, width, labels, settings)
        # On a frozen encoder the head holds the only trainable parameters.
        self.network = Network(backbone, width, settings.backbone is None, {})
        self.class_indices = [(labels == label).nonzero().flatten() for label in range(self.class_count)]
        self.way = min(WAY, self.class_count)
        self.shot = min(SHOT, min(map(len, self.class_indices)) // 2)
        if self.shot == 0:
            raise ScanError(f"The method “{settings.method}” needs at least 2 photos of each condition; one has 1.")

    def sample_batches(self, generator: torch.Generator) -> list[Tensor]:
        """Episodes of [way, support then queries], enough to sample each photo about once."""
        step_count = max(1, len(self.labels) // (self.way * 2 * self.shot * distributed.get_world_size()))
        episodes = [self._sample_episode(generator) for _ in range(step_count * distributed.get_world_size())]
        return episodes[distributed.get_rank() :: distributed.get_world_size()]

    def _sample_episode(self, generator: torch.Generator) -> Tensor:
        classes = [
            self.class_indices[label] for label in torch.randperm(self.class_count, generator=generator)[: self.way]
        ]
        return torch.cat(
            [indices[torch.randperm(len(indices), generator=generator)[: 2 * self.shot]] for indices in classes]
        )

    def compute_losses(self, outputs: dict[str, Tensor], indices: Tensor) -> dict[str, Tensor]:
        support, queries = outputs["embeddings"].view(self.way, 2, self.shot, -1).unbind(dim=1)
        distances = self.compute_distances(queries.flatten(0, 1), support, self.labels[indices[:: 2 * self.shot]])
        targets = torch.arange(self.way * self.shot, device=indices.device) // self.shot
        return {"episode": class_loss(-distances, targets)}

    def compute_distances(self, queries: Tensor, support: Tensor, classes: Tensor) -> Tensor:
        """queries: [queries, width]; support: [way, shot, width]; classes: [way]. Returns [queries, way]."""
        return (queries[:, None] - support.mean(dim=1)).square().sum(dim=-1)
