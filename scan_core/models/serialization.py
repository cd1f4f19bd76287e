"""Loading and saving a model directory: `settings.json` and `weights.safetensors`."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from scan_core.arrays import l2_normalize
from scan_core.atlas.serialization import deserialize_atlas, serialize_atlas
from scan_core.errors import ScanError
from scan_core.models.built_in import Probe, Prototypes
from scan_core.models.calibration import Calibration
from scan_core.models.embedding import FeatureNormalizer, Head
from scan_core.models.encoders.encoder import EncoderSpec, FeaturePart
from scan_core.models.encoders.loading import reopen_backbone, reopen_pretrained
from scan_core.models.migration import migrate_format_1
from scan_core.models.model import Model
from scan_core.models.schema import FORMAT_VERSION, NAME_FEATURES_TENSOR, TENSOR_NAMES, StoredHeader, StoredSettings
from scan_core.models.text_prior import TextPrior
from scan_core.paths import get_assets_directory, write_atomically

type Tensors = dict[str, NDArray[Any]]

_SETTINGS_FILE, _WEIGHTS_FILE = "settings.json", "weights.safetensors"
_MAX_FULL_PRECISION_SIZE = 10_000


def get_default_model_directory() -> Path:
    return get_assets_directory() / "model"


def load_model(folder: str | os.PathLike[str] | None = None) -> Model:
    """Load the model that `scan train` wrote to `folder`, or the default one. Its encoder is loaded on first use."""
    directory = Path(folder).expanduser() if folder else get_default_model_directory()
    try:
        settings_bytes, weights_bytes = ((directory / name).read_bytes() for name in (_SETTINGS_FILE, _WEIGHTS_FILE))
    except OSError as error:
        raise ScanError(
            f"{directory} is not a SCAN model: it needs the {_SETTINGS_FILE} and {_WEIGHTS_FILE} of a finished run."
        ) from error
    try:
        settings = json.loads(settings_bytes)
        header = StoredHeader.model_validate(settings)
        if header.format > FORMAT_VERSION:
            raise ScanError(
                f"{directory} was made by a newer SCAN (format {header.format}; this one reads up to {FORMAT_VERSION})."
            )
        if hashlib.sha256(weights_bytes).hexdigest() != header.weights_sha256:
            raise ScanError(f"{directory / _WEIGHTS_FILE} is damaged, or does not belong to its {_SETTINGS_FILE}.")
        tensors = {
            name: array.astype(np.float32) if array.dtype == np.float16 else array
            for name, array in safetensors.numpy.load(weights_bytes).items()
        }
        if header.format == 1:
            migrate_format_1(settings, tensors)
        version = hashlib.sha256(settings_bytes).hexdigest()[:8]
        return _build_model(StoredSettings.model_validate(settings), tensors, version)
    except ScanError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        cause = " ".join(str(error).splitlines()[:2])
        raise ScanError(f"{directory / _SETTINGS_FILE} is damaged: {cause}") from error


def _build_model(settings: StoredSettings, tensors: Tensors, version: str) -> Model:
    def read_fields(component: type) -> dict[str, Any]:
        return {field: tensors[name] for field, name in TENSOR_NAMES[component].items()}

    stored = settings.encoder
    parts = tuple(FeaturePart(part.name, part.width, part.weight) for part in stored.parts)
    spec = EncoderSpec(stored.name, stored.identity, stored.side, parts, stored.reads_text)
    backbone, adapter = _select_group(tensors, "backbone"), _select_group(tensors, "adapter")
    model = Model(
        encoder=(
            reopen_backbone(spec, settings.training["image_size"], backbone)
            if backbone
            else reopen_pretrained(spec, adapter)
        ),
        normalizer=FeatureNormalizer(**read_fields(FeatureNormalizer)),
        head=Head(**read_fields(Head)) if _select_group(tensors, "head") else None,
        text_prior=TextPrior(**read_fields(TextPrior)) if _select_group(tensors, "language") else None,
        backbone=backbone,
        adapter=adapter,
        atlas=deserialize_atlas(settings.atlas, _select_group(tensors, "atlas")),
        probe=Probe(settings.probe_conditions, **read_fields(Probe)),
        prototypes=Prototypes(settings.prototype_conditions, **read_fields(Prototypes)),
        calibration=Calibration(**dict(settings.calibration)),
        name_features=dict(zip(settings.names, l2_normalize(tensors[NAME_FEATURES_TENSOR]), strict=True)),
        training=settings.training,
        version=version,
    )
    _check_consistency(model)
    return model


def _check_consistency(model: Model) -> None:
    """Raise `ValueError` if the settings do not describe the tensors."""
    atlas, calibration, defaults = model.atlas, model.calibration, Calibration()
    checks = {
        "encoder": model.layout.vector_width == model.normalizer.means.shape[1],
        "probe_conditions": len(model.probe.conditions) == len(model.probe.weights),
        "prototype_conditions": len(model.prototypes.conditions) == model.prototypes.means.shape[1],
        "atlas": len(atlas.ids) == len(atlas.digests) == len(atlas.labels)
        and atlas.labels.max() < len(atlas.conditions),
        "taught_weights": calibration.taught_weights.keys() == defaults.taught_weights.keys(),
        "joint_weights": calibration.joint_weights.keys() == defaults.joint_weights.keys(),
    }
    if invalid_keys := [key for key, is_valid in checks.items() if not is_valid]:
        raise ValueError(f"{', '.join(invalid_keys)} does not match {_WEIGHTS_FILE}.")


def save_model(model: Model, directory: Path) -> None:
    tensors = {
        name: _compress(getattr(component, field))
        for component in (model.normalizer, model.head, model.text_prior, model.probe, model.prototypes)
        if component
        for field, name in TENSOR_NAMES[type(component)].items()
    }
    tensors[NAME_FEATURES_TENSOR] = np.array(list(model.name_features.values()) or np.empty((0, 1)), np.float16)
    atlas_settings, atlas_tensors = serialize_atlas(model.atlas)
    adapter = {name: array.astype(np.float16) for name, array in model.adapter.items()}
    for group, arrays in (("atlas", atlas_tensors), ("backbone", model.backbone), ("adapter", adapter)):
        tensors |= {f"{group}/{name}": np.array(array, order="C") for name, array in arrays.items()}
    weights_bytes = safetensors.numpy.save(tensors)
    settings = StoredSettings.model_validate(
        {
            "format": FORMAT_VERSION,
            "weights_sha256": hashlib.sha256(weights_bytes).hexdigest(),
            "encoder": asdict(model.encoder.spec),
            "training": model.training,
            "calibration": asdict(model.calibration),
            "names": list(model.name_features),
            "probe_conditions": model.probe.conditions,
            "prototype_conditions": model.prototypes.conditions,
            "atlas": atlas_settings,
        }
    )
    write_atomically(directory / _WEIGHTS_FILE, weights_bytes)
    write_atomically(directory / _SETTINGS_FILE, settings.model_dump_json().encode())


def _select_group(tensors: Mapping[str, NDArray[Any]], group: str) -> Tensors:
    return {name.partition("/")[2]: array for name, array in tensors.items() if name.startswith(f"{group}/")}


def _compress(array: NDArray[Any]) -> NDArray[Any]:
    """Convert a large array to float16. Small ones stay exact, since means are subtracted from nearly equal values."""
    is_large = array.dtype.kind == "f" and array.size > _MAX_FULL_PRECISION_SIZE
    return np.array(array, np.float16 if is_large and np.abs(array).max() < np.finfo("f2").max else None, order="C")
