"""The base class of the networks: device placement, batches that fit in memory, and patch pooling."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from scan_core.arrays import Floats, Pixels
from scan_core.errors import ScanError
from scan_core.models.encoders.device import (
    describe_device,
    get_device_lock,
    is_out_of_memory,
    select_device,
    select_precision,
)

# The standard deviation of the patch weights, in grid widths. Photos are usually centred on the lesion.
_CENTRE_SPREAD = 1 / 7


class TorchNetwork:
    def __init__(self) -> None:
        self.torch_device = select_device()
        self.precision = select_precision(self.torch_device)
        self.device = describe_device(self.torch_device)
        self.batch_size = 4 if self.torch_device.type == "cpu" else 64

    @property
    def device_lock(self) -> AbstractContextManager[object]:
        return get_device_lock(self.torch_device)

    def forward(self, pixels: Tensor) -> Tensor:
        raise NotImplementedError

    def run_batch(self, pixels: Tensor) -> Tensor:
        """Return float32 features for `pixels`, which are on the CPU."""
        return self.forward(pixels.to(self.torch_device)).float()

    def encode_texts(self, texts: Sequence[str]) -> Floats:
        raise ScanError("This model's encoder has no text tower.")

    @torch.inference_mode()
    def encode_images(self, pixels: Pixels) -> Floats:
        """Halves `batch_size` whenever the device runs out of memory."""
        features: list[Floats] = []
        while (start := sum(map(len, features))) < len(pixels):
            try:
                with self.device_lock:
                    # Only a read-only or strided array is copied. torch's own copy would start its thread pool.
                    batch = torch.from_numpy(
                        np.require(pixels[start : start + self.batch_size], requirements=["C", "W"])
                    )
                    features.append(self.run_batch(batch).numpy(force=True))
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.batch_size == 1:
                    raise ScanError("The graphics card has too little free memory. Set SCAN_DEVICE=cpu.") from error
                self.batch_size //= 2
        return np.concatenate(features)


def pool_patches(tokens: Tensor, grid_size: int) -> Tensor:
    """Return the centre-weighted mean [batch, width] of the layer-normalised patches, which are the last tokens."""
    patches = functional.layer_norm(tokens[:, -(grid_size**2) :].float(), tokens.shape[-1:])
    offsets = (torch.arange(grid_size, device=tokens.device) + 0.5) / grid_size - 0.5
    distances = torch.maximum(offsets[:, None].abs(), offsets.abs())
    return torch.matmul(torch.softmax(-0.5 * (distances.flatten() / _CENTRE_SPREAD) ** 2, dim=0), patches)
