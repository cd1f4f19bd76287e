"""Training hyperparameters, with each paper's defaults."""

from dataclasses import dataclass, replace
from typing import Any, Self

from scan_core.errors import ScanError
from scan_core.models.encoders.hub import DEFAULT_ENCODER

METHODS = ("scan", "baseline", "representative", "protonet", "pcn")
LOSSES = ("class", "cluster", "purity")

_ADAM_DEFAULTS: dict[str, Any] = {"optimizer": "adam", "learning_rate": 1e-3, "weight_decay": 0.0}
_METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "baseline": {"losses": ("class",)},
    "representative": _ADAM_DEFAULTS
    | {"second_moment_decay": 0.95, "epochs": 90, "batch_size": 32, "image_size": 224, "max_degrees": 0}
    | {"min_crop_area": 0.35},
    "protonet": _ADAM_DEFAULTS,
    "pcn": _ADAM_DEFAULTS,
}
_FROZEN_ENCODER_DEFAULTS: dict[str, Any] = {"epochs": 30, "batch_size": 64, "learning_rate": 0.03, "hold_out": 0.2}


@dataclass(frozen=True)
class TrainingSettings:
    """The defaults are the SCAN paper's for SD-198. `from_defaults` gives those of another method or encoder."""

    method: str = "scan"
    backbone: str | None = None
    """One of the papers' networks, to train from scratch. With none, a head is trained on the frozen `encoder`."""
    encoder: str = DEFAULT_ENCODER
    epochs: int = 800
    batch_size: int = 16
    optimizer: str = "sgd"
    learning_rate: float = 0.0075
    weight_decay: float = 1e-5
    second_moment_decay: float = 0.999
    image_size: int = 80
    max_degrees: float = 30
    min_crop_area: float = 0.08
    losses: tuple[str, ...] = LOSSES
    clusters: int | None = None
    """By default twice the number of classes, as in the paper."""
    margin: float = 0.3
    bank_momentum: float = 0.5
    purity_weight: float = 1.0
    hold_out: float = 0.0
    """The fraction of each condition's patients to keep out of training."""
    adapter_epochs: int = 0
    """Epochs of adapter training on `encoder`, before the head is trained. With 0, the encoder stays frozen."""
    keep_built_in: bool = True
    """Whether a model that is derived from the default one keeps its built-in conditions."""
    seed: int = 0

    @classmethod
    def from_defaults(cls, method: str = "scan", backbone: str | None = None, **overrides: Any) -> Self:
        """The defaults for this method and backbone, updated with each of `overrides` that is not `None`."""
        defaults = ({} if backbone else _FROZEN_ENCODER_DEFAULTS) | _METHOD_DEFAULTS.get(method, {})
        overrides = {name: value for name, value in overrides.items() if value is not None}
        return replace(cls(method, backbone, **defaults), **overrides)

    def get_cluster_count(self, class_count: int, photo_count: int) -> int:
        if self.clusters and self.clusters > photo_count:
            raise ScanError(f"clusters is {self.clusters}; it should be at most the {photo_count} training photos.")
        return self.clusters or max(class_count, min(2 * class_count, photo_count // 4))

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ScanError(f"The method “{self.method}” should be one of: {', '.join(METHODS)}.")
        if self.method == "representative" and not self.backbone:
            raise ScanError("The method “representative” trains a whole network: give it a backbone, such as conv64.")
        if not self.losses or set(self.losses) - set(LOSSES):
            raise ScanError(f"The losses “{', '.join(self.losses)}” should be one or more of: {', '.join(LOSSES)}.")
        for name, minimum in (("epochs", 1), ("batch_size", 2), ("clusters", 1), ("learning_rate", 0), ("seed", 0)):
            if (value := getattr(self, name)) is not None and not value >= minimum:
                raise ScanError(f"{name} is {value}; it should be at least {minimum}.")
        if not 0 <= self.hold_out < 1:
            raise ScanError(f"hold_out is {self.hold_out}; it should be from 0 to below 1.")
