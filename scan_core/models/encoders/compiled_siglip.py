"""SigLIP's vision tower in int8, through OpenVINO. It is compiled once and cached, so later starts need no torch."""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
lazy import safetensors.numpy
lazy from tqdm import tqdm

from scan_core.arrays import Floats, Pixels
from scan_core.errors import ScanError
from scan_core.models.encoders.encoder import EncoderSpec
from scan_core.models.encoders.identity import IDENTITY_LENGTH, hash_weights_file
from scan_core.models.encoders.precision import CPU_DESCRIPTION
from scan_core.models.encoders.runtime import import_openvino
from scan_core.paths import get_cache_directory, write_atomically
lazy from scan_core.models.encoders.siglip_text import TextEncoder

_MAX_CACHED_MODEL_COUNT = 6


class CompiledSiglip:
    """Each photo runs alone, so its features do not depend on its batch."""

    device = CPU_DESCRIPTION
    batch_size = 4

    def __init__(self, directory: Path, spec: EncoderSpec, adapter: Mapping[str, Floats]) -> None:
        self._directory, openvino = directory, import_openvino()
        core = openvino.Core()
        path_prefix = get_cache_directory() / "compiled-encoders" / _compute_cache_key(spec, core)
        # OpenVINO reads the weights from this array for as long as the model lives.
        self._content = _map_cached_model(path_prefix)
        if self._content is None:
            content = _compile_model(directory, adapter)
            _cache_model(path_prefix, content)
            self._content = _map_cached_model(path_prefix)
            if self._content is None:
                self._content = np.frombuffer(bytearray(content), np.uint8)
        # Pinned threads would compete with those of a second process for the same cores.
        config = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        if (thread_count := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
            config["INFERENCE_NUM_THREADS"] = int(thread_count)
        model = core.import_model(openvino.Tensor(self._content, shared_memory=True), "CPU", config)
        self._request = model.create_infer_request()

    def encode_images(self, pixels: Pixels) -> Floats:
        return np.concatenate([self._request.infer(photo[None])[0] for photo in pixels])

    def encode_texts(self, texts: Sequence[str]) -> Floats:
        return self._text_encoder.encode_texts(texts)

    @cached_property
    def _text_encoder(self) -> TextEncoder:
        return TextEncoder(self._directory)


def _compute_cache_key(spec: EncoderSpec, core: Any) -> str:
    processor = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    digest = hashlib.sha256(f"{spec.key}/{import_openvino().__version__}/{processor}".encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):  # This package defines the compiled graph.
        digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


def _map_cached_model(path_prefix: Path) -> Pixels | None:
    """A file's suffix is the hash of its content, so a damaged one is ignored."""
    for path in path_prefix.parent.glob(f"{path_prefix.name}.*"):
        with suppress(OSError):
            if path.suffix[1:] == hash_weights_file(path):
                return np.memmap(path, np.uint8, "c")
    return None


def _cache_model(path_prefix: Path, content: bytes) -> None:
    with suppress(OSError):  # A read-only cache directory only costs time.
        write_atomically(path_prefix.with_suffix(f".{hashlib.sha256(content).hexdigest()[:IDENTITY_LENGTH]}"), content)
        paths = sorted(path_prefix.parent.iterdir(), key=lambda path: path.stat().st_mtime_ns)
        for path in paths[:-_MAX_CACHED_MODEL_COUNT]:
            path.unlink()


def _compile_model(directory: Path, adapter: Mapping[str, Floats]) -> bytes:
    # With disable=None, the notice is shown only on a terminal.
    notice = tqdm(
        bar_format="Compiling the encoder for this processor. This is needed once.", leave=False, disable=None
    )
    with notice, tempfile.TemporaryDirectory() as output_directory:
        output = Path(output_directory, "model")
        process = subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}.compiler", directory, output],
            input=safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in adapter.items()}),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            capture_output=True,
        )
        if process.returncode:
            cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ScanError(
                f"The encoder could not be compiled for this processor (exit status {process.returncode}). "
                f"SCAN_PRECISION=fp32 runs it uncompiled. Cause: {cause}"
            )
        return output.read_bytes()
