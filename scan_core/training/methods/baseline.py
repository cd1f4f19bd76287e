"""Baseline (Chen et al., "A Closer Look at Few-shot Classification"): a linear classifier with cross-entropy.

With Adam, this is also the embedding of "Few-Shot Classification of Skin Lesions from Dermoscopic Images by
Meta-Learning Representative Embeddings".
"""

from torch import Tensor, nn

from scan_core.training.losses import class_loss
from scan_core.training.methods.method import Method, Network
from scan_core.training.settings import TrainingSettings


class Baseline(Method):
    def __init__(self, backbone: nn.Module, width: int, labels: Tensor, settings: TrainingSettings) -> None:
        super().__init__(backbone, width, labels, settings)
        # The paper's Baseline has no projection head. SCAN's class branch has one, and a frozen encoder needs one.
        with_head = settings.method == "scan" or settings.backbone is None
        self.network = Network(backbone, width, with_head, {"class": self.class_count})

    def compute_losses(self, outputs: dict[str, Tensor], indices: Tensor) -> dict[str, Tensor]:
        return {"class": class_loss(outputs["class"], self.labels[indices])}
