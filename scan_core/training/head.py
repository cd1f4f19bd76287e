"""SCAN's projection head: linear, batch norm, ReLU, dropout, linear, ReLU."""

import torch
from torch import nn

from scan_core.arrays import Floats

HIDDEN_WIDTH = 512
EMBEDDING_WIDTH = 256


class ProjectionHead(nn.Sequential):
    def __init__(self, input_width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(input_width, HIDDEN_WIDTH)
        self.norm = nn.BatchNorm1d(HIDDEN_WIDTH, affine=False)
        self.activation = nn.Sequential(nn.ReLU(), nn.Dropout(0.5))
        self.output = nn.Linear(HIDDEN_WIDTH, EMBEDDING_WIDTH)
        self.output_activation = nn.ReLU()
        for layer in (self.hidden, self.output):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)

    @torch.no_grad()
    def export_layers(self) -> list[tuple[Floats, Floats]]:
        """The weight [in, out] and bias of both linear layers, with the batch norm folded into the first."""
        assert self.norm.running_mean is not None and self.norm.running_var is not None
        scale = (self.norm.running_var + self.norm.eps).rsqrt()
        hidden = self.hidden.weight.T * scale, (self.hidden.bias - self.norm.running_mean) * scale
        layers = [hidden, (self.output.weight.T, self.output.bias)]
        return [(weight.numpy(force=True), bias.numpy(force=True)) for weight, bias in layers]
