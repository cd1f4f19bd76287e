"""Quantises SigLIP's vision tower and compiles it for OpenVINO: python -m ... DIRECTORY OUTPUT

The adapter is read from standard input, as safetensors. This runs in a process of its own, because `torch.export`
patches `nn.Module` for all threads, and because torch's memory cannot be released once it is imported.
"""

import sys
from pathlib import Path

import safetensors.numpy
import torch
from torch import Tensor, nn
from torch.nn import functional

from scan_core.errors import ScanError
from scan_core.models.encoders.linear import (
    Linear,
    compute_token_steps,
    get_zero_point,
    quantize_weight,
    replace_linear_layers,
)
from scan_core.models.encoders.runtime import import_openvino
from scan_core.models.encoders.siglip import FeatureExtractor

_GELU_SLOPE = (8 / torch.pi) ** 0.5
_GELU_CUBIC_COEFFICIENT = 0.044715


class QuantizedConvolution(nn.Module):
    """A linear layer in int8, written in float32 in the pattern that OpenVINO replaces with integer kernels.

    It is a 1x1 convolution, whose AVX2 kernel is twice as fast as that of OpenVINO's int8 matrix product.
    """

    def __init__(self, layer: Linear) -> None:
        super().__init__()
        weight, scales = quantize_weight(layer.weight)
        self.weight, self.scales = nn.Buffer(weight[:, :, None, None]), nn.Buffer(scales[:, None, None, None])
        self.zero_point = get_zero_point(layer)
        self.zero_point_correction = nn.Buffer(-self.zero_point * weight.sum(dim=1) * scales)
        self.bias, self.gelu = nn.Buffer(layer.bias), layer.gelu

    def forward(self, inputs: Tensor) -> Tensor:
        """inputs: [batch, tokens, width]"""
        step = compute_token_steps(inputs, self.zero_point)
        scaled = (inputs * (1 / step) + self.zero_point).reshape(len(inputs), 1, *inputs.shape[1:])
        quantized = torch.fake_quantize_per_tensor_affine(scaled, 1.0, 0, 0, 255).permute(0, 3, 1, 2)
        product = functional.conv2d(quantized, self.weight.float() * self.scales, self.zero_point_correction)
        # In this order, OpenVINO fuses the rescaling and the activation, and the permutations move no data.
        outputs = product * step.reshape(len(inputs), 1, 1, -1) + self.bias[:, None, None]
        return (_apply_gelu(outputs) if self.gelu else outputs).permute(0, 2, 3, 1).reshape(*inputs.shape[:2], -1)


def _apply_gelu(values: Tensor) -> Tensor:
    """GELU's tanh form, rewritten with a sigmoid, for which OpenVINO has a faster kernel."""
    return values * torch.sigmoid(values * (values * values * (_GELU_SLOPE * _GELU_CUBIC_COEFFICIENT) + _GELU_SLOPE))


def compile_extractor(extractor: FeatureExtractor) -> bytes:
    """Return OpenVINO's compiled model for this processor and a batch of one photo. `extractor` is modified."""
    openvino, side = import_openvino(), extractor.tower.image_size
    # The input and output layers stay in float32: they are cheap, and sensitive to rounding.
    replace_linear_layers(extractor.tower.blocks, QuantizedConvolution)
    with torch.no_grad():
        program = torch.export.export(extractor.eval(), (torch.zeros(1, side, side, 3, dtype=torch.uint8),))
        model = openvino.convert_model(program)
    # Left to itself, OpenVINO would run the other operators in bf16 on some processors.
    compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return bytes(compiled.export_model().getvalue())


if __name__ == "__main__":
    directory, output = sys.argv[1:]
    adapter = safetensors.numpy.load(sys.stdin.buffer.read())
    try:
        Path(output).write_bytes(compile_extractor(FeatureExtractor(Path(directory), adapter)))
    except ScanError as error:
        sys.exit(str(error))
