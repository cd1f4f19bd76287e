"""The encoder, from file to embedding, against the peers."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image

from benchmarks.peers import TransformersEncoder, list_runtime_variants, start_runtime_peer
from benchmarks.serving import SCAN
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import measure_seconds
from scan_core.arrays import Floats, l2_normalize
from scan_core.models.encoders.encoder import Encoder
from scan_core.models.encoders.loading import reopen_pretrained
from scan_core.models.encoders.runtime import should_use_int8
from scan_core.models.model import Model
lazy from scan_core.models.encoders.device import select_device, select_precision

ROUND_COUNT = 3
SMALL_BATCH_SIZE, LARGE_BATCH_SIZE = 8, 4
_CALIBRATION_PHOTO_COUNT = 64
_COSINE_PHOTO_COUNT = 12
_MIN_COSINE = 0.95
# Lets the previous side's idle threads stop spinning.
_PAUSE_SECONDS = 0.1

type Timer = Callable[[Sequence[Path]], float]


def measure_encoder(inputs: Inputs) -> dict[str, Any]:
    """Return each side's median seconds per photo, and the mean cosine of its pooled outputs to its own in fp32.

    The sides alternate, so that all get the same background load.
    """
    device, model = select_device(), inputs.model
    photos = inputs.list_small_photos(_COSINE_PHOTO_COUNT + _CALIBRATION_PHOTO_COUNT)
    photos, calibration_photos = photos[:_COSINE_PHOTO_COUNT], photos[_COSINE_PHOTO_COUNT:]
    scan_expected, peer_expected = _compute_fp32_outputs(model, photos)
    peer = TransformersEncoder(device)
    peer_name = f"transformers, {peer.precision}"
    timers: dict[str, Timer] = {
        "SCAN": lambda paths: measure_seconds(model.embed, paths),
        peer_name: lambda paths: measure_seconds(peer.embed, paths, thread_count=os.process_cpu_count() or 1),
    }
    cosines = {
        "SCAN": compute_centered_cosine(_encode_pooled(model.encoder, photos), scan_expected),
        peer_name: compute_centered_cosine(peer.embed(photos), peer_expected),
    }
    with ExitStack() as stack:
        for variant, interpreter in list_runtime_variants().items():
            runtime = stack.enter_context(start_runtime_peer(variant, interpreter, calibration_photos))
            cosines[variant] = compute_centered_cosine(runtime.run_job(photos)[1], peer_expected)
            runtime.run_job(photos[:1])
            timers[variant] = lambda paths, runtime=runtime: runtime.run_job(paths)[0]  # type: ignore[misc]
        jobs = {
            "small batch": photos[:SMALL_BATCH_SIZE],
            "large batch": inputs.large_photos[:LARGE_BATCH_SIZE],
            "large single": inputs.large_photos[:1],
        }
        seconds = {job: _measure_job(timers, paths) for job, paths in jobs.items()}
    return {
        "precision": "int8" if should_use_int8() else select_precision(device),
        "cosines": cosines,
        "accurate peers": list_accurate_peers(cosines),
        "photo counts": {job: len(paths) for job, paths in jobs.items()},
        "seconds": seconds,
    }


def list_accurate_peers(cosines: dict[str, float]) -> list[str]:
    """Return the peers that count. None is held to a higher cosine than SCAN's own."""
    return [name for name, cosine in cosines.items() if name != "SCAN" and cosine >= min(_MIN_COSINE, cosines["SCAN"])]


def compute_centered_cosine(outputs: Floats, expected: Floats) -> float:
    """The mean of `expected` is removed first: all skin photos share it, so it would hide most of the error."""
    outputs, expected = l2_normalize(outputs), l2_normalize(expected)
    mean = expected.mean(axis=0)
    return float(np.vecdot(l2_normalize(outputs - mean), l2_normalize(expected - mean)).mean())


def _compute_fp32_outputs(model: Model, photos: Sequence[Path]) -> tuple[Floats, Floats]:
    """Return the pooled outputs of `model`, and those of its encoder as published."""
    spec = model.encoder.spec
    with patch.dict(os.environ, SCAN_PRECISION="fp32"):
        published = reopen_pretrained(spec, {})
        return _encode_pooled(reopen_pretrained(spec, model.adapter), photos), _encode_pooled(published, photos)


def _encode_pooled(encoder: Encoder, photos: Sequence[Path]) -> Floats:
    return encoder.encode(np.stack([encoder.load_pixels(path) for path in photos]))[:, : encoder.spec.parts[0].width]


def _measure_job(timers: dict[str, Timer], paths: Sequence[Path]) -> dict[str, float]:
    durations: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(ROUND_COUNT):
        for name, timer in timers.items():
            time.sleep(_PAUSE_SECONDS)
            durations[name].append(timer(paths))
    return {name: statistics.median(values) / len(paths) for name, values in durations.items()}


def measure_download() -> dict[str, float]:
    """Return the size of an empty Hugging Face cache after `scan classify` has run with it. This uses the network."""
    with tempfile.TemporaryDirectory() as directory:
        cache_directory, photo = Path(directory, "hub"), Path(directory, "photo.jpg")
        Image.new("RGB", (320, 240), "tan").save(photo)
        environment = os.environ | {"HF_HUB_CACHE": str(cache_directory), "SCAN_ENCODER": ""}
        subprocess.run([*SCAN, "classify", photo, "--force"], env=environment, check=True, stdout=subprocess.DEVNULL)
        return {"size": sum(path.stat().st_size for path in cache_directory.rglob("*") if path.is_file()) / 1e9}
