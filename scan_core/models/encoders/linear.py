"""The towers' linear layer, and its quantisation to int8."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_QUANTIZED_WEIGHT = 127
_ZERO_POINT = 128
# GELU outputs are never far below zero, so most of the uint8 range goes to positive values.
_ZERO_POINT_AFTER_GELU = 32


class Linear(nn.Module):
    """A linear layer with frozen weights. `gelu` activates its output; `after_gelu` says that its input was."""

    def __init__(self, weight: Tensor, bias: Tensor, gelu: bool = False, after_gelu: bool = False) -> None:
        super().__init__()
        self.weight, self.bias = nn.Buffer(weight), nn.Buffer(bias)
        self.gelu, self.after_gelu = gelu, after_gelu

    def forward(self, inputs: Tensor) -> Tensor:
        return apply_activation(functional.linear(inputs, self.weight, self.bias), self.gelu)


class QuantizedLinear(nn.Module):
    """A frozen layer in int8 on oneDNN, for training on a CPU. Inference uses `compiler.py`."""

    def __init__(self, layer: Linear) -> None:
        super().__init__()
        quantized, self.scales = quantize_weight(layer.weight)
        self.packed_weight = torch.ops.onednn.qlinear_prepack(quantized, None)
        self.weight_zero_points = torch.zeros(len(quantized), dtype=torch.long)
        self.zero_point = get_zero_point(layer)
        self.rounding_offset = torch.tensor(self.zero_point + 0.5)
        self.bias, self.gelu = layer.bias, layer.gelu

    def forward(self, inputs: Tensor) -> Tensor:
        step = compute_token_steps(inputs, self.zero_point)
        quantized = torch.addcmul(self.rounding_offset, inputs, 1 / step).to(torch.int32).to(torch.uint8)
        weight = self.packed_weight, self.scales, self.weight_zero_points
        product = torch.ops.onednn.qlinear_pointwise(
            quantized, 1.0, self.zero_point, *weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return apply_activation(torch.addcmul(self.bias, product, step, out=product), self.gelu)


def quantize_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return int8 weights [outputs, inputs], and the scale of each output.

    Without VNNI, a processor adds the products of inputs 2k and 2k + 1 in 16 bits. That cannot overflow if the sum of
    their weights is within 128 too, which wastes less of the range than limiting each weight to 64.
    """
    pair_sums = functional.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2)).sum(dim=2)
    largest = torch.maximum(weight.abs().amax(dim=1), pair_sums.abs().amax(dim=1))
    scales = largest.clamp(min=1e-12) / _MAX_QUANTIZED_WEIGHT
    return (weight / scales[:, None]).round().to(torch.int8), scales


def get_zero_point(layer: Linear) -> int:
    """Return the uint8 value that stands for zero in the layer's inputs."""
    return _ZERO_POINT_AFTER_GELU if layer.after_gelu else _ZERO_POINT


def compute_token_steps(inputs: Tensor, zero_point: int) -> Tensor:
    """Return the quantisation step [..., 1] that fits each token into uint8.

    A few tokens have activations 1,000 times larger than the rest, so a shared step would round the others to zero.
    """
    highest, lowest = inputs.amax(-1, keepdim=True), inputs.amin(-1, keepdim=True)
    return torch.maximum(highest / (255 - zero_point), lowest / -zero_point).clamp(min=1e-12)


def apply_activation(values: Tensor, gelu: bool) -> Tensor:
    return functional.gelu(values, approximate="tanh") if gelu else values


def replace_linear_layers(module: nn.Module, convert: Callable[[Linear], nn.Module]) -> None:
    """Replace each `Linear` below `module` with `convert(layer)`, in place."""
    for name, child in list(module.named_children()):
        if isinstance(child, Linear):
            module.add_module(name, convert(child))
        else:
            replace_linear_layers(child, convert)
