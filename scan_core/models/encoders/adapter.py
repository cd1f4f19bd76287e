"""Low-rank adapters (Hu et al., "LoRA"). A stored adapter maps `<layer>.down` and `<layer>.up` to arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scan_core.arrays import Floats
from scan_core.models.encoders.linear import Linear, QuantizedLinear, apply_activation, replace_linear_layers
from scan_core.models.encoders.siglip_towers import VisionTower


class _QuantizedProduct(torch.autograd.Function):
    """A frozen layer in int8 in both passes (Wortsman et al., "Stable and low-precision training")."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: nn.Module, transposed: nn.Module) -> Any:
        context.transposed = transposed
        return layer(inputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return context.transposed(gradients[0].contiguous()), None, None


class AdaptedLinear(nn.Module):
    """A frozen layer plus the trainable update `up @ down`, which starts at zero."""

    def __init__(self, layer: Linear, rank: int, quantize: bool = False) -> None:
        super().__init__()
        output_width, input_width = layer.weight.shape
        self.gelu = layer.gelu
        self.layer: nn.Module = Linear(layer.weight, layer.bias, after_gelu=layer.after_gelu)
        self.transposed = None
        if quantize:
            self.transposed = QuantizedLinear(Linear(layer.weight.T.contiguous(), torch.zeros(input_width)))
            self.layer = QuantizedLinear(self.layer)
        self.down = nn.Parameter(torch.empty(rank, input_width).uniform_(-1, 1) / input_width**0.5)
        self.up = nn.Parameter(torch.zeros(output_width, rank))

    def forward(self, inputs: Tensor) -> Tensor:
        update = functional.linear(functional.linear(inputs, self.down), self.up)
        frozen = _QuantizedProduct.apply(inputs, self.layer, self.transposed) if self.transposed else self.layer(inputs)
        return apply_activation(frozen + update, self.gelu)


def attach_adapter(tower: VisionTower, rank: int, first_block: int = 0, quantize: bool = False) -> None:
    """Make the attention and MLP layers of the blocks from `first_block` on, and of the pooling head, trainable.

    With `quantize`, the blocks' frozen weights run in int8, which needs a CPU.
    """
    for index, block in enumerate(tower.blocks):
        if index >= first_block:
            replace_linear_layers(block, lambda layer: AdaptedLinear(layer, rank, quantize))
        elif quantize:
            replace_linear_layers(block, QuantizedLinear)
    replace_linear_layers(tower.pool, lambda layer: AdaptedLinear(layer, rank))


def extract_adapter(tower: VisionTower, scale: float) -> dict[str, Floats]:
    """Return the trained update times `scale`. Below 1, it interpolates towards the pretrained weights."""
    return {
        name: (parameter * (scale if name.endswith(".up") else 1)).half().float().numpy(force=True)
        for name, parameter in tower.named_parameters()
        if parameter.requires_grad
    }


def stack_adapters(first: Mapping[str, Floats], second: Mapping[str, Floats]) -> dict[str, Floats]:
    """Return one adapter whose update is the sum of the two, by concatenating along the rank."""
    shared = {
        name: np.concatenate([first[name], second[name]], axis=int(name.endswith(".up")))
        for name in first.keys() & second.keys()
    }
    return {**first, **second, **shared}


def merge_adapter(tower: VisionTower, adapter: Mapping[str, Floats]) -> None:
    """Add a stored adapter to the weights, so that it costs nothing at inference."""
    for name in {key.rpartition(".")[0] for key in adapter}:
        weight = tower.get_buffer(f"{name}.weight")
        weight.addmm_(*(torch.tensor(adapter[f"{name}.{key}"]).to(weight) for key in ("up", "down")))
