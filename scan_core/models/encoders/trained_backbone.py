"""One of the papers' backbones, with weights from `scan train`."""

from collections.abc import Mapping

import torch
from torch import Tensor

from scan_core.arrays import Floats
from scan_core.models.encoders.backbones import build_backbone, crop_center
from scan_core.models.encoders.torch_network import TorchNetwork


class TrainedBackbone(TorchNetwork):
    def __init__(self, name: str, crop_side: int, weights: Mapping[str, Floats]) -> None:
        super().__init__()
        self.crop_side = crop_side
        self.batch_size = 32
        self.backbone, _ = build_backbone(name, crop_side)
        self.backbone.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
        self.backbone.eval().to(self.torch_device)

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.backbone(crop_center(pixels, self.crop_side))
        return features
