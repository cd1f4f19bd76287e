"""Converting a format 1 model in memory. Its files are not changed."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scan_core.arrays import l2_normalize
from scan_core.models.calibration import Calibration
from scan_core.models.encoders.hub import get_encoder_directory
from scan_core.models.encoders.identity import hash_weights_file
from scan_core.models.encoders.loading import create_mismatch_error
from scan_core.models.text_prior import get_name_text

# The weight of a cosine to a condition's mean. Format 1 has no probe, so its conditions become a nearest-mean one.
_MEAN_SIMILARITY_SCALE = 10.0
_SAMPLE_STRIDE_BYTES = 4 << 20
_SAMPLE_BYTES = 256


def migrate_format_1(settings: dict[str, Any], tensors: dict[str, NDArray[Any]]) -> None:
    """Add the keys and tensors of format 2, in place. Format 1's weights belong to another score, and are replaced."""
    encoder, conditions = settings["encoder"], settings["atlas"]["conditions"]
    if not settings["training"]["backbone"]:
        encoder["identity"] = _upgrade_identity(encoder["name"], encoder["identity"])
    settings["calibration"] = asdict(Calibration(min_skin_score=settings["calibration"]["not_skin_below"]))
    settings["probe_conditions"], settings["prototype_conditions"] = conditions, []
    settings["names"] = [get_name_text(name) for name in settings["names"]]

    vector_width, text_width = sum(part["width"] for part in encoder["parts"]), encoder["parts"][0]["width"]
    centroids, labels = tensors["atlas/centroids"], tensors["atlas/cluster_labels"]
    is_member = tensors["atlas/labels"] == labels[tensors["atlas/clusters"]]
    sizes = np.bincount(tensors["atlas/clusters"][is_member], minlength=len(labels))
    cells = (centroids[:, -1] > 0.5).astype(np.int64), labels
    counts, sums = np.zeros((2, len(conditions)), np.int64), np.zeros((2, len(conditions), vector_width), np.float32)
    np.add.at(counts, cells, sizes)
    np.add.at(sums, cells, sizes[:, None] * centroids[:, :vector_width])
    names = dict(zip(settings["names"], tensors["names/features"], strict=True))
    no_name = np.zeros(text_width, np.float32)
    tensors |= {
        "probe/name_features": np.array([names.get(get_name_text(name), no_name) for name in conditions]),
        "probe/weights": _MEAN_SIMILARITY_SCALE * l2_normalize(sums.sum(axis=0)),
        "probe/means": sums / counts.clip(min=1)[..., None].astype(np.float32),
        "probe/photo_counts": counts,
        "prototypes/means": np.zeros((3, 0, vector_width), np.float32),
        "prototypes/differentials": np.zeros((3, 0, len(conditions)), np.float32),
        "prototypes/name_offsets": np.zeros((3, 0), np.float32),
        "prototypes/comparable_counts": np.zeros((3, 0), np.int64),
        "prototypes/name_features": np.zeros((3, 0, text_width), np.float32),
        "prototypes/name_weights": np.zeros((3, 0), np.float32),
        "prototypes/is_local": np.zeros(0, bool),
    }


def _upgrade_identity(name: str, sampled_identity: str) -> str:
    """Check the encoder against format 1's hash of samples of its weights, and return the hash of all of them."""
    path = get_encoder_directory(name) / "model.safetensors"
    if _hash_samples(path) != sampled_identity:
        raise create_mismatch_error(name, path.parent)
    return hash_weights_file(path)


def _hash_samples(path: Path) -> str:
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in range(0, size, _SAMPLE_STRIDE_BYTES):
            file.seek(offset)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]
