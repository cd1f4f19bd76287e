"""Detecting underexposed and blurred photos from their pixels."""

import math
from enum import StrEnum

import numpy as np

from scan_core.arrays import Pixels

# Exposure is judged by the brightest pixels of the brightest channel, so that dark skin does not count as a dark photo.
_HIGHLIGHT_QUANTILE = 0.99
_MIN_HIGHLIGHT = 70
_MIN_CONTRAST = 8
_MIN_SHARPNESS = 0.22
# The energy that 8-bit rounding and JPEG compression alone give the second differences.
_NOISE_ENERGY = 2.0


class PhotoIssue(StrEnum):
    NOT_SKIN = "not_skin"
    TOO_DARK = "too_dark"
    BLURRED = "blurred"


def detect_quality_issue(pixels: Pixels) -> PhotoIssue | None:
    """pixels: the encoder's input, [side, side, 3]."""
    if np.quantile(pixels[::2, ::2].max(axis=2), _HIGHLIGHT_QUANTILE) < _MIN_HIGHLIGHT:
        return PhotoIssue.TOO_DARK
    is_blank = np.ptp(pixels, axis=(0, 1)).max() < _MIN_CONTRAST
    return PhotoIssue.BLURRED if not is_blank and compute_sharpness(pixels) < _MIN_SHARPNESS else None


def compute_sharpness(pixels: Pixels) -> float:
    """Return the RMS of second differences over 2 pixels, relative to that over 6. Blur removes the former first."""
    gray = pixels.mean(axis=2, dtype=np.float32)

    def compute_curvature(step: int) -> float:
        differences = (view[2 * step :] - 2 * view[step:-step] + view[: -2 * step] for view in (gray, gray.T))
        energy = sum(float(np.square(values).mean()) for values in differences)
        return math.sqrt(max(0, energy - _NOISE_ENERGY))

    coarse = compute_curvature(6)
    return compute_curvature(2) / coarse if coarse else 0.0
