"""Time the encoder against the peer on a GPU: python -m benchmarks.gpu

It needs no network and no photos: the weights are seeded and random, and the images are noise.
"""

import json
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import save_file
from transformers import SiglipVisionConfig, SiglipVisionModel

from benchmarks.peers import TransformersEncoder
from benchmarks.results import Results
from benchmarks.speed.timing import measure_median_seconds
from scan_core.arrays import Floats, l2_normalize
from scan_core.data.parallel import WORKER_COUNT
from scan_core.models.encoders.device import select_device
from scan_core.models.encoders.loading import open_pretrained

type ImageSize = tuple[int, int]

# Each job's image size and photo count.
JOBS = {"small": ((430, 290), 512), "large": ((4000, 3000), 64)}
_DISTINCT_IMAGE_COUNT = 8
_ROUND_COUNT = 3
_LATENCY_ROUND_COUNT = 21
_PEER_BATCH_SIZE = 64
_MIN_COSINE = 0.99


def measure_encoder(
    directory: Path, config: SiglipVisionConfig, jobs: dict[str, tuple[ImageSize, int]]
) -> dict[str, Any]:
    """Return median speeds. Raise `RuntimeError` if the features differ from the CPU's in fp32."""
    network = save_random_network(directory, config)
    encoder, peer = open_pretrained(str(directory)), TransformersEncoder(select_device(), network)
    with patch.dict(os.environ, SCAN_DEVICE="cpu", SCAN_PRECISION="fp32"):
        cpu_encoder = open_pretrained(str(directory))
        cpu_encoder.warm_up()  # The network reads these variables when it is loaded.

    def encode_files(paths: list[Path]) -> Floats:
        return np.array(list(encoder.encode_photos(((path, None) for path in paths), len(paths))))

    runners: dict[str, Callable[[list[Path]], Floats]] = {
        "scan": encode_files,
        "peer": partial(peer.embed, batch_size=_PEER_BATCH_SIZE),
        "threaded peer": partial(peer.embed, batch_size=_PEER_BATCH_SIZE, thread_count=WORKER_COUNT),
    }
    entry: dict[str, Any] = {"device": encoder.network.device}
    for job, (size, photo_count) in jobs.items():
        paths = [_save_noise_image(directory / f"{job}{seed}.jpg", size, seed) for seed in range(_DISTINCT_IMAGE_COUNT)]
        expected = l2_normalize(cpu_encoder.encode(np.stack([cpu_encoder.load_pixels(path) for path in paths])))
        indices = np.arange(photo_count) % len(paths)
        # The whole job, a padded batch and a single photo each replay another CUDA graph.
        cosine = min(
            _compare_features(encode_files([paths[index] for index in subset]), expected, subset)
            for subset in (indices, indices[1:4], indices[-1:])
        )
        entry[job] = {"photo count": photo_count, "cosine": cosine, "photos per second": {}}
        for name, embed in runners.items():
            rounds = [[paths[index] for index in indices]] * _ROUND_COUNT
            entry[job]["photos per second"][name] = photo_count / measure_median_seconds(embed, rounds)
    pixels = np.zeros((1, encoder.spec.side, encoder.spec.side, 3), np.uint8)
    return entry | {"latency": measure_median_seconds(encoder.encode, [pixels] * _LATENCY_ROUND_COUNT)}


def _compare_features(features: Floats, expected: Floats, indices: NDArray[np.integer]) -> float:
    """Return the lowest cosine of `features` to `expected[indices]`, which must also be their nearest rows."""
    cosines = l2_normalize(features) @ expected.T
    cosine = float(cosines[np.arange(len(indices)), indices].min())
    if not cosine >= _MIN_COSINE:
        raise RuntimeError(f"The features' cosine to the CPU's is {cosine:.3f}; the minimum is {_MIN_COSINE}.")
    if (cosines.argmax(axis=1) != indices).any():
        raise RuntimeError("An image's features are closer to the CPU's for another image than to its own.")
    return cosine


def save_random_network(directory: Path, config: SiglipVisionConfig) -> SiglipVisionModel:
    torch.manual_seed(0)
    network = SiglipVisionModel(config)
    prefix = "vision_model."
    weights = {prefix + name.removeprefix(prefix): tensor for name, tensor in network.state_dict().items()}
    save_file(weights, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps({"model_type": "siglip", "vision_config": config.to_dict()}))
    return network


def _save_noise_image(path: Path, size: ImageSize, seed: int) -> Path:
    random = np.random.default_rng(seed)
    noise = random.integers(128, size=(size[1] // 6, size[0] // 6, 3)) + random.integers(128, size=3)
    Image.fromarray(noise.astype(np.uint8)).resize(size).save(path, quality=90)
    return path


if __name__ == "__main__":
    if select_device().type == "cpu":
        raise SystemExit("No CUDA or MPS device is available.")
    with tempfile.TemporaryDirectory() as work_directory:
        Results("gpu").save_entry("encoder", measure_encoder(Path(work_directory), SiglipVisionConfig(), JOBS))
