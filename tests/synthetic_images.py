"""Synthetic skin images, so that the tests need no real photo."""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import PhotoMetadata

PATTERNS = {"Dark spot": "spot", "Red ring": "ring", "Scaly patch": "patch"}


def draw_skin(pattern, seed, size=(320, 240)):
    """Draw shaded, noisy skin with a lesion whose `pattern` is "spot", "ring" or "patch"."""
    generator = np.random.default_rng([seed, len(pattern), ord(pattern[0])])
    width, height = size
    y, x = np.mgrid[:height, :width] / height

    def draw_noise(blur):
        field = gaussian_filter(generator.normal(size=(height, width)), blur * height / 240)
        return field / field.std()

    def compute_distance(centre_x, centre_y):
        return np.hypot(x - centre_x, y - centre_y)

    centre = width / height / 2 + generator.uniform(-0.12, 0.12), generator.uniform(0.4, 0.6)
    radius = compute_distance(*centre) + 0.012 * draw_noise(6)
    if pattern == "spot":
        mask, colour = 1 / (1 + np.exp((radius - generator.uniform(0.11, 0.17)) / 0.012)), (62, 36, 30)
    elif pattern == "ring":
        mask, colour = 0.8 * np.exp(-(((radius - generator.uniform(0.22, 0.3)) / 0.035) ** 2)), (186, 66, 68)
    else:
        mask = 1 / (1 + np.exp((radius + 0.03 * draw_noise(12) - 0.3) / 0.02))
        colour = np.array([196, 96, 92]) + draw_noise(1.6).clip(0.5, 2)[..., None] * (20, 50, 50) - (10, 25, 25)
    background = np.array([222, 170, 146]) * generator.uniform(0.85, 1.03) + draw_noise(9)[..., None] * (1, 4, 4)
    pixels = background + (mask * (0.9 + 0.06 * draw_noise(2)))[..., None] * (colour - background)
    illumination = (
        1.04 - 0.22 * compute_distance(width / height / 2, 0.4) ** 2 + 0.018 * draw_noise(0.7) + 0.01 * draw_noise(2)
    )
    return Image.fromarray((pixels * illumination[..., None]).clip(0, 255).astype(np.uint8))


def encode_image(image, image_format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **({"quality": 92} | options))
    return buffer.getvalue()


def create_photo_file(pattern, seed):
    return PhotoFile.from_bytes(f"{pattern}-{seed}.jpg", encode_image(draw_skin(pattern, seed)))


def create_labelled_photos(name, seeds, pattern=None, **metadata):
    """Return photos of one condition, each with its own patient unless `metadata` gives one."""
    return [
        LabelledPhoto(
            create_photo_file(pattern or PATTERNS[name], seed),
            name,
            PhotoMetadata(**{"patient": f"{name}{seed}"} | metadata),
        )
        for seed in seeds
    ]


def write_source(directory, photo_count, names=tuple(PATTERNS)):
    """Write `photo_count` photos of each condition as condition/patient/photo."""
    for name in names:
        for seed in range(photo_count):
            path = directory / name / f"{PATTERNS[name]}{seed}" / f"{PATTERNS[name]}-{seed}.jpg"
            path.parent.mkdir(parents=True)
            path.write_bytes(create_photo_file(PATTERNS[name], seed).read())
    return directory
