"""SCAN's three memory banks: features, class centroids and cluster centroids (sections III-C and III-C5).

No method that runs in a training step reads a value back from an accelerator: shapes are static, and conditions are
`torch.where` masks.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from scan_core.atlas.clustering import fit_k_means
from scan_core.training import distributed

MIN_CLUSTER_SIZE = 15
CENTROID_UPDATE_INTERVAL = 10
_TWO_MEANS_ITERATIONS = 3


class MemoryBanks(nn.Module):
    labels: Tensor  # [photos]
    features: Tensor  # [photos, width], L2-normalised
    clusters: Tensor  # [photos]
    cluster_centroids: Tensor  # [clusters, width]
    cluster_ids: Tensor  # [clusters]
    step_count: Tensor

    def __init__(self, labels: Tensor, width: int, cluster_count: int, momentum: float) -> None:
        super().__init__()
        self.momentum = momentum
        # A small data set cannot give every cluster MIN_CLUSTER_SIZE members.
        self.min_cluster_size = max(1, min(MIN_CLUSTER_SIZE, len(labels) // (2 * cluster_count)))
        self.labels = nn.Buffer(labels)
        self.features = nn.Buffer(torch.zeros(len(labels), width))
        self.clusters = nn.Buffer(torch.zeros_like(labels))
        self.cluster_centroids = nn.Buffer(torch.zeros(cluster_count, width))
        self.cluster_ids = nn.Buffer(torch.arange(cluster_count), persistent=False)
        self.step_count = nn.Buffer(torch.tensor(0))

    @property
    def cluster_sizes(self) -> Tensor:
        return self._count_members(self.clusters)

    def initialize(self, embeddings: Tensor) -> None:
        """Fill the banks from `embeddings` [photos, width], with clusters from k-means."""
        self.features.copy_(normalize(embeddings))
        self.clusters.copy_(torch.from_numpy(fit_k_means(self.features.numpy(force=True), len(self.cluster_ids))))
        self.cluster_centroids.copy_(self.compute_cluster_centroids())
        for _ in self.cluster_ids:
            self.repair_smallest_cluster()

    def synchronize_ranks(self) -> None:
        """Overwrite the banks with rank 0's, so that rounding differences between devices do not accumulate."""
        for bank in (self.features, self.clusters, self.cluster_centroids):
            distributed.broadcast_tensor(bank)

    def update(self, indices: Tensor, embeddings: Tensor) -> None:
        """Apply equation 6 to the photos at `indices`, and assign each to the centroid with the largest dot product."""
        # A repeated index takes its first embedding, so that all writes to one row agree.
        first_occurrences = (indices[:, None] == indices).byte().argmax(dim=1)
        features = normalize(self.features[indices].lerp(normalize(embeddings[first_occurrences]), self.momentum))
        self.features[indices] = features
        self.clusters[indices] = (features @ self.cluster_centroids.T).argmax(dim=1)
        is_due = self.step_count.add_(1) % CENTROID_UPDATE_INTERVAL == 0
        self.cluster_centroids.copy_(torch.where(is_due, self.compute_cluster_centroids(), self.cluster_centroids))
        self.repair_smallest_cluster()

    def compute_class_centroids(self, labels: Tensor) -> Tensor:
        """The mean feature [len(labels), width] of each class in `labels`."""
        return _compute_means(self.features, labels[:, None] == self.labels)

    def compute_cluster_centroids(self) -> Tensor:
        if self.features.is_cpu:  # index_add_ is faster than the matrix product, but not deterministic on CUDA.
            sums = torch.zeros_like(self.cluster_centroids).index_add_(0, self.clusters, self.features)
            return sums / self.cluster_sizes.clamp(min=1)[:, None]
        return _compute_means(self.features, self.cluster_ids[:, None] == self.clusters)

    def mine_hard_negatives(self, indices: Tensor, anchors: Tensor) -> Tensor:
        """For each anchor, the nearest feature of another class in its cluster or, if there is none, in any cluster."""
        similarities = normalize(anchors) @ self.features.T
        # Cosines span 2, so offsets of 4 and 8 rank by class first, then by cluster, then by cosine.
        similarities.add_(self.clusters[indices, None] == self.clusters, alpha=4)
        similarities.add_(self.labels[indices, None] != self.labels, alpha=8)
        return self.features[similarities.argmax(dim=1)]

    def repair_smallest_cluster(self) -> None:
        """If it is below `min_cluster_size`, reassign its members and reuse its id for half of the largest cluster."""
        size, smallest = self.cluster_sizes.min(dim=0, keepdim=True)
        is_too_small = size < self.min_cluster_size
        if is_too_small.is_cpu and not is_too_small:
            return
        similarities = (self.features @ self.cluster_centroids.T).masked_fill_(self.cluster_ids == smallest, -torch.inf)
        clusters = torch.where(self.clusters == smallest, similarities.argmax(dim=1), self.clusters)
        largest = self._count_members(clusters).argmax(dim=0, keepdim=True)
        in_second_half, centroids = _split_by_two_means(self.features, clusters == largest)
        self.clusters.copy_(torch.where(is_too_small, torch.where(in_second_half, smallest, clusters), self.clusters))
        pair = torch.cat([largest, smallest])
        self.cluster_centroids[pair] = torch.where(is_too_small, centroids, self.cluster_centroids[pair])

    def _count_members(self, clusters: Tensor) -> Tensor:
        # bincount would synchronise with the host to find the output size.
        return torch.zeros_like(self.cluster_ids).scatter_add_(0, clusters, torch.ones_like(clusters))


def _compute_means(features: Tensor, masks: Tensor) -> Tensor:
    """features: [photos, width]; masks: [groups, photos]. Returns [groups, width], with zeros for an empty group."""
    return normalize(masks.float(), p=1) @ features


def _split_by_two_means(features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """2-means on `features[mask]`. Returns the mask [photos] of the second half and both centroids [2, width]."""
    # Start from a hyperplane through the mean: starting from two points tends to split off a single outlier.
    centered = features - _compute_means(features, mask[None])
    farthest = (centered.norm(dim=1) * mask).argmax(dim=0, keepdim=True)
    in_second_half = centered @ centered[farthest][0] > 0
    for _ in range(_TWO_MEANS_ITERATIONS):
        centroids = _compute_means(features, torch.stack([~in_second_half, in_second_half]) & mask)
        distances = torch.addmm(centroids.square().sum(dim=1), features, centroids.T, alpha=-2)
        in_second_half = distances[:, 1] < distances[:, 0]
    return in_second_half & mask, centroids
