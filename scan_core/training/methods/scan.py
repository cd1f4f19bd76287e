"""SCAN (Li et al., "Dynamic Sub-Cluster-Aware Network for Few-Shot Skin Disease Classification").

A class branch tells conditions apart, a cluster branch learns global clusters of similar photos, and the purity
loss keeps each cluster to one condition. So the number of sub-clusters in a condition comes from the data.
"""

from collections.abc import Callable

from torch import Tensor, nn

from scan_core.training import distributed
from scan_core.training.banks import MemoryBanks
from scan_core.training.losses import class_loss, cluster_loss, purity_loss
from scan_core.training.methods.method import Method, Network
from scan_core.training.settings import TrainingSettings


class SCAN(Method):
    def __init__(self, backbone: nn.Module, width: int, labels: Tensor, settings: TrainingSettings) -> None:
        super().__init__(backbone, width, labels, settings)
        cluster_count = settings.get_cluster_count(self.class_count, len(labels))
        sizes = {"class": self.class_count, "cluster": cluster_count}
        self.network = Network(backbone, width, True, {name: sizes[name] for name in sizes if name in settings.losses})
        self.banks = MemoryBanks(labels, self.network.width, cluster_count, settings.bank_momentum)

    def start_epoch(self, epoch: int, compute_embeddings: Callable[[], Tensor]) -> None:
        if epoch == 0:
            self.banks.initialize(compute_embeddings())
        self.banks.synchronize_ranks()

    def compute_losses(self, outputs: dict[str, Tensor], indices: Tensor) -> dict[str, Tensor]:
        """The terms of equation 7."""
        banks, labels, losses = self.banks, self.labels[indices], {}
        if "class" in self.settings.losses:
            losses["class"] = class_loss(outputs["class"], labels)
        if "cluster" in self.settings.losses:
            losses["cluster"] = cluster_loss(outputs["cluster"], banks.clusters[indices], banks.cluster_sizes)
        if "purity" in self.settings.losses:
            anchors = outputs["embeddings"]
            negatives = banks.mine_hard_negatives(indices, anchors.detach())
            purity = purity_loss(anchors, banks.compute_class_centroids(labels), negatives, self.settings.margin)
            losses["purity"] = self.settings.purity_weight * purity
        return losses

    def end_step(self, embeddings: Tensor, indices: Tensor) -> None:
        self.banks.update(distributed.gather_rows(indices), distributed.gather_rows(embeddings))

    def get_clusters(self) -> Tensor:
        return self.banks.clusters
