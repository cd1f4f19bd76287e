"""Creating encoders. torch or OpenVINO is imported only when a network is loaded."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from scan_core.arrays import Floats
from scan_core.errors import ScanError
from scan_core.models.encoders.encoder import Encoder, EncoderSpec, Network
from scan_core.models.encoders.hub import get_vision_directory, identify_weights
from scan_core.models.encoders.identity import hash_arrays
from scan_core.models.encoders.runtime import should_use_int8
lazy from scan_core.models.encoders.compiled_siglip import CompiledSiglip
lazy from scan_core.models.encoders.hugging_face import HuggingFaceEncoder
lazy from scan_core.models.encoders.siglip import Siglip
lazy from scan_core.models.encoders.siglip_files import read_layout
lazy from scan_core.models.encoders.trained_backbone import TrainedBackbone


def open_pretrained(name: str) -> Encoder:
    """Open an encoder by Hugging Face name or directory, and derive its spec."""
    directory = get_vision_directory(name)
    name = str(directory.resolve()) if Path(name).expanduser().is_dir() else name
    if is_siglip(directory):
        reads_text = (directory / "tokenizer.model").is_file()
        return reopen_pretrained(
            EncoderSpec(name, identify_weights(directory), *read_layout(directory), reads_text), {}
        )
    network = HuggingFaceEncoder(directory)
    return Encoder(EncoderSpec(name, identify_weights(directory), network.side, network.parts), lambda: network)


def reopen_pretrained(spec: EncoderSpec, adapter: Mapping[str, Floats]) -> Encoder:
    """Return the encoder of `spec` with `adapter` merged in. The network is loaded on first use."""
    spec = replace(spec, adapter_identity=hash_arrays(adapter))

    def load_network() -> Network:
        directory = get_vision_directory(spec.name)
        if identify_weights(directory) != spec.identity:
            raise create_mismatch_error(spec.name, directory)
        if not is_siglip(directory):
            return HuggingFaceEncoder(directory)
        if should_use_int8():
            return CompiledSiglip(directory, spec, adapter)
        return Siglip(directory, adapter)

    return Encoder(spec, load_network)


def reopen_backbone(spec: EncoderSpec, crop_side: int, weights: Mapping[str, Floats]) -> Encoder:
    return Encoder(spec, lambda: TrainedBackbone(spec.name, crop_side, weights))


def create_mismatch_error(name: str, directory: Path) -> ScanError:
    return ScanError(
        f"The weights in {directory} are damaged, or are not those of {name} that this model was made with. "
        "Delete or replace them, and start again."
    )


def is_siglip(directory: Path) -> bool:
    return bool(json.loads((directory / "config.json").read_bytes()).get("model_type") == "siglip")
