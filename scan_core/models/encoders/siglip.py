"""SigLIP and SigLIP 2 at a fixed image size, in torch. SigLIP 2, the default encoder, also encodes condition names."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from scan_core.arrays import Floats
from scan_core.memory import release_memory
from scan_core.models.encoders.adapter import merge_adapter
from scan_core.models.encoders.cuda_graphs import GraphedFunction
from scan_core.models.encoders.device import DTYPES
from scan_core.models.encoders.encoder import get_patch_depths
from scan_core.models.encoders.siglip_files import create_reader, open_weights
from scan_core.models.encoders.siglip_text import TextEncoder
from scan_core.models.encoders.siglip_towers import VisionTower
from scan_core.models.encoders.torch_network import TorchNetwork, pool_patches


class FeatureExtractor(nn.Module):
    """The vision tower with `adapter` merged in. It maps pixels to the concatenated features of all parts."""

    def __init__(self, directory: Path, adapter: Mapping[str, Floats]) -> None:
        super().__init__()
        self.tower = load_vision_tower(directory)
        merge_adapter(self.tower, adapter)

    def forward(self, pixels: Tensor) -> Tensor:
        depths, means = get_patch_depths(len(self.tower.blocks)), {}
        for depth, tokens in enumerate(self.tower.iterate_blocks(pixels), 1):
            if depth in depths:
                means[depth] = pool_patches(tokens, self.tower.image_size // self.tower.patch_size)
        return torch.cat([self.tower.pool_tokens(tokens), *(means[depth] for depth in depths)], dim=1)


class Siglip(TorchNetwork):
    def __init__(self, directory: Path, adapter: Mapping[str, Floats]) -> None:
        super().__init__()
        self._extractor = FeatureExtractor(directory, adapter)
        tower, dtype = self._extractor.tower, DTYPES[self.precision]
        with self.device_lock:
            # The pooling head stays in float32: it is cheap, and sensitive to rounding.
            tower.blocks.to(self.torch_device, dtype)
            tower.to(self.torch_device).patch_embedding.to(dtype)
            tower.positions = tower.positions.to(dtype)
        release_memory()
        self._text_encoder = TextEncoder(directory)
        self._graphs = GraphedFunction(self._extractor, self.torch_device) if self.torch_device.type == "cuda" else None

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self._extractor(pixels)
        return features

    def run_batch(self, pixels: Tensor) -> Tensor:
        return self._graphs(pixels) if self._graphs else super().run_batch(pixels)

    def encode_texts(self, texts: Sequence[str]) -> Floats:
        return self._text_encoder.encode_texts(texts)


def load_vision_tower(directory: Path) -> VisionTower:
    """Return the pretrained tower in float32 on the CPU, with frozen weights."""
    with open_weights(directory) as file:
        return VisionTower(create_reader(directory, file, "vision"))
