"""The training methods, one in each module."""

from torch import Tensor, nn

from scan_core.training.methods.baseline import Baseline
from scan_core.training.methods.method import Method
from scan_core.training.methods.pcn import PCN
from scan_core.training.methods.protonet import ProtoNet
from scan_core.training.methods.scan import SCAN
from scan_core.training.settings import TrainingSettings

METHOD_TYPES: dict[str, type[Method]] = {
    "scan": SCAN,
    "baseline": Baseline,
    "representative": Baseline,
    "protonet": ProtoNet,
    "pcn": PCN,
}


def build_method(backbone: nn.Module, width: int, labels: Tensor, settings: TrainingSettings) -> Method:
    """`width` is the number of features that `backbone` outputs; `labels` [photos] are class indices."""
    if settings.method == "scan" and set(settings.losses) == {"class"}:  # No loss reads the memory banks.
        return Baseline(backbone, width, labels, settings)
    return METHOD_TYPES[settings.method](backbone, width, labels, settings)
