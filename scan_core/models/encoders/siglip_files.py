"""Reading a SigLIP directory."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from scan_core.errors import ScanError
from scan_core.models.encoders.encoder import FeaturePart, get_transformer_parts
from scan_core.models.encoders.release import VISION_FILE, WEIGHTS_FILE
lazy from scan_core.models.encoders.siglip_towers import WeightReader


def read_layout(directory: Path) -> tuple[int, tuple[FeaturePart, ...]]:
    """Return the side of the input and the parts of the features, without importing torch."""
    with open_weights(directory, "numpy") as file:
        patch_size = file.get_slice("vision_model.embeddings.patch_embedding.weight").get_shape()[-1]
        patch_count, width = file.get_slice("vision_model.embeddings.position_embedding.weight").get_shape()
        names = file.keys()
    block_count = sum(name.startswith("vision_model.") and name.endswith("layer_norm1.weight") for name in names)
    return round(patch_count**0.5) * patch_size, get_transformer_parts(width, width, block_count)


def create_reader(directory: Path, file: Any, tower_name: str) -> WeightReader:
    config = json.loads((directory / "config.json").read_bytes())
    return WeightReader(file.get_tensor, config.get(f"{tower_name}_config", config)) / f"{tower_name}_model"


@contextmanager
def open_weights(directory: Path, framework: str = "pt") -> Iterator[Any]:
    """Open the weights file or, until its download is complete, the vision file."""
    path = directory / (WEIGHTS_FILE if (directory / WEIGHTS_FILE).is_file() else VISION_FILE)
    try:
        try:
            file = safe_open(path, framework)
        except FileNotFoundError:  # The download has just completed.
            file = safe_open(path := directory / WEIGHTS_FILE, framework)
        with file:
            yield file
    except SafetensorError as error:
        raise ScanError(f"The encoder's file {path} is damaged ({error}). Delete it, and start again.") from error
