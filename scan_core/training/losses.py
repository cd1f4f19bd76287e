"""SCAN's three losses (Li et al., "Dynamic Sub-Cluster-Aware Network for Few-Shot Skin Disease Classification")."""

from torch import Tensor
from torch.linalg import vector_norm
from torch.nn import functional


def class_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Equation 1. logits: [batch, classes]; labels: [batch]."""
    return functional.cross_entropy(logits, labels)


def cluster_loss(logits: Tensor, clusters: Tensor, sizes: Tensor) -> Tensor:
    """Equation 3, with each cluster weighted by size^-0.5, which keeps the clusters from collapsing.

    logits: [batch, clusters]; clusters: [batch]; sizes: [clusters].
    """
    return functional.cross_entropy(logits, clusters, weight=sizes.clamp(min=1) ** -0.5)


def purity_loss(anchors: Tensor, positives: Tensor, negatives: Tensor, margin: float) -> Tensor:
    """Equation 5 as the authors' code computes it: a batch mean, over Euclidean distances that are not squared.

    Each is [batch, width]: the embedding (not normalised), its class centroid, and its hard negative.
    """
    positive_distances: Tensor = vector_norm(anchors - positives, dim=1)
    negative_distances: Tensor = vector_norm(anchors - negatives, dim=1)
    return (positive_distances - negative_distances + margin).clamp(min=0).mean()
