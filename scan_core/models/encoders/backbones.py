"""The papers' networks. Each maps photos [batch, 3, side, side] to features [batch, width]."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
lazy import torchvision

from scan_core.errors import ScanError

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_TEST_RESIZE_RATIO = 1.15
_MAX_OVERSAMPLED_SIDE = 256


def build_conv_net(block_count: int, pooled_block_count: int, global_pooling: bool = False) -> nn.Module:
    layers: list[nn.Module] = []
    for block in range(block_count):
        layers += [nn.Conv2d(64 if block else 3, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64)]
        # Pooling before the ReLU gives the same result as after it, on a quarter of the values.
        layers += [nn.MaxPool2d(2)] * (block < pooled_block_count) + [nn.ReLU()]
    return nn.Sequential(*layers, *[nn.AdaptiveAvgPool2d(1)] * global_pooling, nn.Flatten())


def build_resnet(name: str) -> nn.Module:
    network: nn.Module = torchvision.models.get_model(name)
    network.fc = nn.Identity()
    return network


class WideBlock(nn.Module):
    def __init__(self, input_width: int, width: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            nn.BatchNorm2d(input_width),
            nn.ReLU(),
            nn.Conv2d(input_width, width, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
        )
        self.shortcut = nn.Identity() if input_width == width else nn.Conv2d(input_width, width, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.shortcut(x), self.residual(x))


def build_wide_resnet() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, 16, 3, padding=1, bias=False)]
    for input_width, width, stride in ((16, 160, 1), (160, 320, 2), (320, 640, 2)):
        layers += [WideBlock(input_width, width, stride), *(WideBlock(width, width, 1) for _ in range(3))]
    return nn.Sequential(*layers, nn.BatchNorm2d(640), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


BACKBONES: dict[str, Callable[[], nn.Module]] = {
    "conv4": partial(build_conv_net, 4, 4),
    "conv6": partial(build_conv_net, 6, 4),
    "conv64": partial(build_conv_net, 6, 6, global_pooling=True),
    "resnet18": partial(build_resnet, "resnet18"),
    "resnet34": partial(build_resnet, "resnet34"),
    "resnet50": partial(build_resnet, "resnet50"),
    "wrn28-10": build_wide_resnet,
}


def build_backbone(name: str, side: int) -> tuple[nn.Module, int]:
    """A randomly initialised backbone, and its number of output features for inputs of `side` pixels."""
    if name not in BACKBONES:
        raise ScanError(f"The backbone “{name}” should be one of: {', '.join(BACKBONES)}.")
    network = BACKBONES[name]()
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
    try:
        with torch.no_grad():
            width = network.eval()(torch.zeros(1, 3, side, side)).shape[1]
    except RuntimeError as error:
        raise ScanError(f"Photos of {side} px are too small for {name}.") from error
    return network, width


def get_resize_side(side: int) -> int:
    """The square size at which photos are held for crops of `side` pixels: up to double, to keep small crops sharp."""
    return max(round(side * _TEST_RESIZE_RATIO), min(2 * side, _MAX_OVERSAMPLED_SIDE))


def normalize_channels(photos: Tensor) -> Tensor:
    """Standardise photos [batch, 3, side, side] in 0..1 with ImageNet's statistics, in channels-last layout."""
    # Python scalars are kernel arguments, whereas a tensor of constants would be a blocking copy to the device.
    channels = zip(photos.unbind(dim=1), _IMAGENET_MEAN, _IMAGENET_STD, strict=True)
    return torch.stack([(channel - mean) / std for channel, mean, std in channels], dim=3).permute(0, 3, 1, 2)


def crop_center(pixels: Tensor, side: int) -> Tensor:
    """The test-time input from uint8 [batch, height, width, 3]: resized to 1.15 * `side`, cropped and standardised."""
    resized_side = round(side * _TEST_RESIZE_RATIO)
    photos = functional.interpolate(pixels.permute(0, 3, 1, 2) / 255, resized_side, mode="bilinear", antialias=True)
    start = (resized_side - side) // 2
    return normalize_channels(photos[..., start : start + side, start : start + side])
