"""The peers for speed: the same encoder through `transformers`, ONNX Runtime and OpenVINO, each with its own tuning."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from PIL import Image, ImageOps
lazy import torch
lazy from transformers import SiglipImageProcessor, SiglipVisionModel

from scan_core.arrays import Floats
from scan_core.models.encoders.hub import DEFAULT_ENCODER, DEFAULT_RELEASE, get_encoder_directory
from scan_core.paths import replace_atomically
lazy from scan_core.models.encoders.device import DTYPES, cpu_has_bf16

_OPENVINO_VARIANTS = ("OpenVINO", "OpenVINO, NNCF int8")
_ONNX_RUNTIME_VARIANTS = (
    "ONNX Runtime",
    "ONNX Runtime, dynamic int8",
    "ONNX Runtime, partial dynamic int8",
    "ONNX Runtime, blockwise int8",
)
_WORKER_PATH = Path(__file__).parent / "speed" / "peer_worker.py"


class TransformersEncoder:
    """Uses JPEG draft decoding, and 16-bit floats where the hardware has them. Emulated bf16 is slower than fp32."""

    def __init__(self, device: torch.device, vision_model: Any = None) -> None:
        self.precision = "fp16" if device.type != "cpu" else "bf16" if cpu_has_bf16() else "fp32"
        self.processor = SiglipImageProcessor(resample=Image.Resampling.BILINEAR)
        self.model: Any = vision_model or SiglipVisionModel.from_pretrained(get_encoder_directory(DEFAULT_ENCODER))
        self.model.eval().to(device, DTYPES[self.precision])

    def embed(self, paths: Sequence[Path], batch_size: int = 8, thread_count: int = 1) -> Floats:
        features = []
        with ThreadPoolExecutor(thread_count) as executor, torch.inference_mode():
            images = (executor.map if thread_count > 1 else map)(self._decode_photo, paths)
            for batch in batched(images, batch_size, strict=False):
                pixels = self.processor(list(batch), return_tensors="pt").pixel_values
                outputs = self.model(pixels.to(self.model.device, self.model.dtype))
                features.append(outputs.pooler_output.float().numpy(force=True))
        return np.vstack(features)

    def _decode_photo(self, path: Path) -> Image.Image:
        side = self.model.config.image_size
        with Image.open(path) as image:
            image.draft("RGB", (side, side))
            return ImageOps.exif_transpose(image).convert("RGB")


@dataclass(frozen=True)
class RuntimePeer:
    """A running `peer_worker.py`."""

    process: subprocess.Popen[str]

    def run_job(self, paths: Sequence[Path]) -> tuple[float, Floats]:
        """Return the seconds that the worker took, and the pooled outputs."""
        assert self.process.stdin and self.process.stdout
        print(json.dumps([*map(str, paths)]), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise subprocess.CalledProcessError(self.process.wait(), self.process.args)
        reply = json.loads(line)
        return reply["seconds"], np.array(reply["pooled"], np.float32)


def list_runtime_variants() -> dict[str, str]:
    """Return each variant's interpreter. ONNX Runtime has no build for Python 3.15: `ONNX_PYTHON` names another."""
    variants = dict.fromkeys(_OPENVINO_VARIANTS, sys.executable)
    if interpreter := os.environ.get("ONNX_PYTHON"):
        variants |= dict.fromkeys(_ONNX_RUNTIME_VARIANTS, interpreter)
    return variants


@contextmanager
def start_runtime_peer(variant: str, interpreter: str, calibration_paths: Sequence[Path]) -> Iterator[RuntimePeer]:
    """Exporting and quantising take minutes, so their results stay in the user's cache directory `scan-peers`."""
    directory = platformdirs.user_cache_path("scan-peers", appauthor=False) / DEFAULT_RELEASE.revision
    if not (directory / "float.onnx").exists():
        _export_onnx(directory / "float.onnx")
    command = [interpreter, "-P", str(_WORKER_PATH), variant, str(directory), *map(str, calibration_paths)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield RuntimePeer(process)


def _export_onnx(target: Path) -> None:
    class PooledOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = SiglipVisionModel.from_pretrained(get_encoder_directory(DEFAULT_ENCODER))

        def forward(self, pixels: torch.Tensor) -> Any:
            return self.model(pixels).pooler_output

    with replace_atomically(target) as path:
        torch.onnx.export(PooledOutput().eval(), (torch.zeros(1, 3, 224, 224),), path, external_data=False)
