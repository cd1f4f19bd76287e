"""Augmentation for adapter training. It imitates other clinics' framing, lighting, cameras and compression."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_MIN_CROP_AREA = 0.3
_MAX_TILT_DEGREES = 20


def augment_batch(pixels: Tensor, size: int) -> Tensor:
    """Map uint8 pixels [batch, height, width, 3] to floats [batch, size, size, 3] in 0..255, on the same device."""
    images = _crop_and_rotate(pixels.permute(0, 3, 1, 2) / 255, size)
    images = _vary_sharpness(_vary_color(images))
    images = images + torch.randn_like(images) * _sample_uniform(images, -0.02, 0.02).clamp(min=0)
    return (255 * images.clamp(0, 1)).permute(0, 2, 3, 1)


def _sample_uniform(images: Tensor, low: float, high: float, channel_count: int = 1) -> Tensor:
    """Return random values [batch, channel_count, 1, 1]."""
    return images.new_empty(len(images), channel_count, 1, 1).uniform_(low, high)


def _crop_and_rotate(images: Tensor, size: int) -> Tensor:
    def sample(low: float, high: float) -> Tensor:
        return _sample_uniform(images, low, high).flatten()

    area, aspect = sample(_MIN_CROP_AREA, 1), sample(-0.3, 0.3).exp()
    width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
    # Half of the photos stay roughly upright, since faces and limbs usually are.
    quarter_turns = sample(0, 4).floor() * (sample(0, 1) < 0.5)
    angle = quarter_turns * math.pi / 2 + sample(-_MAX_TILT_DEGREES, _MAX_TILT_DEGREES).deg2rad()
    flip = torch.where(sample(0, 1) < 0.5, -1, 1)
    x_row = [width * angle.cos() * flip, -width * angle.sin(), (1 - width) * sample(-1, 1)]
    y_row = [height * angle.sin() * flip, height * angle.cos(), (1 - height) * sample(-1, 1)]
    affine = torch.stack(x_row + y_row, dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(affine, [len(images), 3, size, size], align_corners=False)
    return functional.grid_sample(images, grid, "bicubic", "reflection", align_corners=False).clamp(0, 1)


def _vary_color(images: Tensor) -> Tensor:
    def sample_factor(max_log: float, channel_count: int = 1) -> Tensor:
        return _sample_uniform(images, -max_log, max_log, channel_count).exp()

    images = images ** sample_factor(0.3) * sample_factor(0.25) * sample_factor(0.08, 3)
    red, green, blue = images.split(1, dim=1)
    gray: Tensor = 0.299 * red + 0.587 * green + 0.114 * blue
    images = gray.lerp(images, sample_factor(0.3))
    return gray.mean(dim=(2, 3), keepdim=True).lerp(images, sample_factor(0.25))


def _vary_sharpness(images: Tensor) -> Tensor:
    """Blend with a low-resolution copy: a positive weight blurs, and a negative one sharpens."""
    scale = float(torch.empty(()).uniform_(0.35, 0.7))
    small = functional.interpolate(images, scale_factor=scale, mode="bilinear", antialias=True)
    blurred = functional.interpolate(small, images.shape[2:], mode="bilinear")
    return images.lerp(blurred, _sample_uniform(images, -1.2, 1.2).clamp(max=1))
