"""PCN (Prabhu et al., "Prototypical Clustering Networks for Dermatological Disease Diagnosis").

ProtoNet with a fixed number of prototypes for each class. They are initialised by k-means in each epoch, and updated
from each episode's support set. A query's distance to a class is the responsibility-weighted mean over its prototypes.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from scan_core.arrays import compute_group_means
from scan_core.atlas.clustering import fit_k_means
from scan_core.training import distributed
from scan_core.training.methods.protonet import ProtoNet
from scan_core.training.settings import TrainingSettings

PROTOTYPES_PER_CLASS = 2
PROTOTYPE_MOMENTUM = 0.5


def fit_class_prototypes(embeddings: Tensor) -> Tensor:
    """One class's prototypes [PROTOTYPES_PER_CLASS, width] by k-means. With too few photos, some repeat."""
    rows = embeddings.numpy(force=True)
    clusters = fit_k_means(rows, PROTOTYPES_PER_CLASS)
    means = torch.from_numpy(compute_group_means(rows, clusters)).to(embeddings)
    return means[torch.arange(PROTOTYPES_PER_CLASS) % len(means)]


def compute_mixture_distances(queries: Tensor, prototypes: Tensor) -> Tensor:
    """queries: [queries, width]; prototypes: [way, prototypes, width]. Returns [queries, way]."""
    distances = (queries[:, None, None] - prototypes).square().sum(dim=-1)
    return ((-distances).softmax(dim=-1) * distances).sum(dim=-1)


class PCN(ProtoNet):
    prototypes: Tensor  # [classes, prototypes, width]

    def __init__(self, backbone: nn.Module, width: int, labels: Tensor, settings: TrainingSettings) -> None:
        super().__init__(backbone, width, labels, settings)
        self.prototypes = nn.Buffer(torch.zeros(self.class_count, PROTOTYPES_PER_CLASS, self.network.width))

    def start_epoch(self, epoch: int, compute_embeddings: Callable[[], Tensor]) -> None:
        embeddings = compute_embeddings()
        self.prototypes.copy_(
            torch.stack([fit_class_prototypes(embeddings[indices]) for indices in self.class_indices])
        )
        distributed.broadcast_tensor(self.prototypes)

    def compute_distances(self, queries: Tensor, support: Tensor, classes: Tensor) -> Tensor:
        previous = self.prototypes[classes]
        similarities = -(support[:, None] - previous[:, :, None]).square().sum(dim=-1)  # [way, prototypes, shot]
        # Normalising in log space stays finite when a prototype's responsibilities underflow.
        weights = similarities.log_softmax(dim=1).softmax(dim=2)
        updated = PROTOTYPE_MOMENTUM * previous + (1 - PROTOTYPE_MOMENTUM) * weights @ support
        self.prototypes[classes] = updated.detach()
        return compute_mixture_distances(queries, updated)
