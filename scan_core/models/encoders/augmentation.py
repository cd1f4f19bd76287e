"""The papers' augmentations, sampled for each photo and applied to a whole batch on its device."""

import io
import math
from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from scan_core.arrays import Floats, Pixels
from scan_core.data.jpeg import encode_jpeg
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.models.encoders.backbones import get_resize_side
from scan_core.models.encoders.encoder import Encoder, load_square_pixels
from scan_core.progress import Progress

_ENCODING_BATCH_SIZE = 16
_ENCODING_MIN_CROP_AREA = 0.35
_MAX_ASPECT_RATIO = 4 / 3
_JITTER_STRENGTH = 0.4


def augment_photos(
    pixels: Tensor, side: int, max_degrees: float, min_crop_area: float, generator: torch.Generator
) -> Tensor:
    """Random resized crop, rotation, flip and colour jitter: uint8 [batch, h, w, 3] to 0..1 [batch, 3, side, side].

    `min_crop_area` is a fraction of the photo. `generator` must be on the device of `pixels`.
    """
    noise = torch.empty(9, len(pixels), device=pixels.device).uniform_(-1, 1, generator=generator)
    grid = _sample_rotation_grid(side, max_degrees, noise[:2])
    photos = _sample_crops(pixels.permute(0, 3, 1, 2) / 255, grid, min_crop_area, noise[2:6])
    # As with torchvision's RandomRotation, the corners that rotate in from outside the crop are black.
    return _jitter_colors(photos, noise[6:]).mul_((grid.abs() <= 1).all(dim=3)[:, None])


def encode_augmented(
    encoder: Encoder, photos: Sequence[LabelledPhoto], seed: int, progress: Progress, other_camera: bool = False
) -> Floats:
    """Raw features of an augmented copy of each photo. `other_camera` also varies colour, sharpness and compression."""
    generator, random = torch.Generator().manual_seed(seed), np.random.default_rng(seed)
    side, features = encoder.spec.side, list[Floats]()
    for batch in batched(photos, _ENCODING_BATCH_SIZE, strict=False):
        pixels = np.stack([load_square_pixels(each.file, each.metadata.box, get_resize_side(side)) for each in batch])
        augmented = augment_photos(torch.from_numpy(pixels), side, 0, _ENCODING_MIN_CROP_AREA, generator)
        views = (255 * augmented).permute(0, 2, 3, 1).byte().numpy()
        if other_camera:
            views = np.stack([_simulate_camera(view, random) for view in views])
        features.extend(encoder.encode(views, len(photos)))
        progress("Reading altered copies", len(features), len(photos))
    return np.stack(features)


def _simulate_camera(view: Pixels, random: np.random.Generator) -> Pixels:
    tinted = Image.fromarray((view * random.uniform(0.94, 1.06, 3)).clip(0, 255).astype(np.uint8))
    if random.random() < 0.5:
        return np.asarray(tinted)
    side = round(len(view) * random.uniform(0.7, 1.2))
    jpeg = encode_jpeg(tinted.resize((side, side)), quality=int(random.integers(50, 95)))
    return load_square_pixels(Image.open(io.BytesIO(jpeg)), None, len(view))


def _sample_rotation_grid(side: int, max_degrees: float, noise: Tensor) -> Tensor:
    """Each output pixel's (x, y) within its crop, [batch, side, side, 2]. noise: [2, batch], uniform in -1..1."""
    angle, flip = noise[0] * math.radians(max_degrees), 1 - 2 * (noise[1] < 0)
    x_axis = torch.stack([angle.cos(), angle.sin()], dim=1) * flip[:, None]
    y_axis = torch.stack([-angle.sin(), angle.cos()], dim=1)
    offsets = (2 * torch.arange(side, device=noise.device) + 1) / side - 1
    return torch.addcmul(offsets[:, None] * x_axis[:, None, None], offsets[:, None, None], y_axis[:, None, None])


def _sample_crops(photos: Tensor, grid: Tensor, min_area: float, noise: Tensor) -> Tensor:
    """Sample `grid` from a random crop of each photo. noise: [4, batch], uniform in -1..1."""
    area = min_area + (1 - min_area) * (noise[0] + 1) / 2
    aspect_ratio = (noise[1] * math.log(_MAX_ASPECT_RATIO)).exp()
    size = torch.stack([area * aspect_ratio, area / aspect_ratio], dim=1).sqrt().clamp(max=1)
    center = (1 - size) * noise[2:].T
    grid = torch.addcmul(center[:, None, None], grid, size[:, None, None])
    return functional.grid_sample(photos, grid, padding_mode="reflection", align_corners=False)


def _jitter_colors(photos: Tensor, noise: Tensor) -> Tensor:
    """noise: [3, batch], uniform in -1..1."""
    brightness, contrast, saturation = 1 + _JITTER_STRENGTH * noise[..., None, None, None]
    photos = (photos * brightness).clamp_(max=1)
    red, green, blue = photos.split(1, dim=1)
    luma: Tensor = (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)
    return luma.mean(dim=(2, 3), keepdim=True).lerp(luma.lerp(photos, saturation), contrast).clamp_(0, 1)
