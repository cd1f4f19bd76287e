"""A training run's state in one safetensors file, replaced atomically."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from scan_core.errors import ScanError
from scan_core.paths import replace_atomically


class Checkpoint:
    """`config` identifies the settings and photos. A file that was saved with another `config` is refused."""

    def __init__(self, path: Path, config: dict[str, Any], module: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.path, self.module, self.optimizer = path, module, optimizer
        self.config = json.loads(json.dumps(config))

    def save(self, extra_state: dict[str, Any]) -> None:
        tensors = {f"method/{name}": tensor for name, tensor in self.module.state_dict().items()}
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in state.items()}
        with replace_atomically(self.path) as temporary_path:
            metadata = {"run": json.dumps(self.config), "notes": json.dumps(extra_state)}
            save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, temporary_path, metadata)

    def restore(self) -> dict[str, Any]:
        """Load the file if it exists, and return the `extra_state` that was saved with it."""
        if not self.path.exists():
            return {}
        try:
            with safe_open(self.path, "pt") as file:
                metadata, tensors = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise ScanError(f"{self.path} is damaged. Delete it to train from the start.") from error
        saved_config = json.loads(metadata["run"])
        if changed_keys := [name for name in self.config if saved_config.get(name) != self.config[name]]:
            raise ScanError(
                f"{self.path.parent} holds a run with other {', '.join(changed_keys)}. "
                "Choose another output directory, or delete that one."
            )
        module_state: dict[str, Tensor] = {}
        optimizer_state: dict[int, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            prefix, *keys = name.split("/")
            if prefix == "method":
                module_state[keys[0]] = tensor
            else:
                optimizer_state.setdefault(int(keys[0]), {})[keys[1]] = tensor.clone()
        self.module.load_state_dict(module_state)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": optimizer_state})
        return dict(json.loads(metadata["notes"]))
