"""Any other Hugging Face vision encoder, such as DINOv2, ViT or ResNet, through `transformers`."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
lazy from transformers import AutoModel

from scan_core.errors import ScanError
from scan_core.models.encoders.encoder import FeaturePart, get_patch_depths, get_transformer_parts
from scan_core.models.encoders.torch_network import TorchNetwork, pool_patches


class HuggingFaceEncoder(TorchNetwork):
    def __init__(self, directory: Path) -> None:
        super().__init__()
        try:
            model, loading_info = AutoModel.from_pretrained(
                directory, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
            processing = json.loads((directory / "preprocessor_config.json").read_bytes())
            channels = torch.tensor([processing["image_mean"], processing["image_std"]], device=self.torch_device)
        except (OSError, ValueError, KeyError) as error:
            raise ScanError(f"{directory} is not a vision encoder that SCAN can load: {error}") from error
        self.mean, self.std = channels
        self.model = getattr(model, "vision_model", model).eval().to(self.torch_device)
        # A classifier's checkpoint has no weights for the pooler, which would then be random.
        self.has_pooler = not any("pooler" in key for key in loading_info["missing_keys"])
        config = self.model.config
        self.side = 224 if config.model_type.startswith("dinov") else getattr(config, "image_size", 224)
        self.grid_side = self.side // getattr(config, "patch_size", self.side)
        with torch.inference_mode():
            output = self._run_model(torch.zeros(1, self.side, self.side, 3, device=self.torch_device))
        width, states = self._get_pooled_output(output).shape[1], output.hidden_states
        is_plain_transformer = states[0].ndim == 3 and states[0].shape == states[-1].shape
        self.depths = get_patch_depths(len(states) - 1) if is_plain_transformer else []
        self.parts = (
            get_transformer_parts(width, states[0].shape[-1], len(states) - 1)
            if self.depths
            else (FeaturePart("pooled", width, 1),)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        output = self._run_model(pixels)
        means = [pool_patches(output.hidden_states[depth], self.grid_side) for depth in self.depths]
        return torch.cat([self._get_pooled_output(output), *means], dim=1)

    def _run_model(self, pixels: Tensor) -> Any:
        photos = ((pixels / 255 - self.mean) / self.std).permute(0, 3, 1, 2)
        with torch.autocast(self.torch_device.type, enabled=self.precision in ("bf16", "fp16")):
            return self.model(pixel_values=photos, output_hidden_states=True)

    def _get_pooled_output(self, output: Any) -> Tensor:
        pooled = getattr(output, "pooler_output", None) if self.has_pooler else None
        return torch.flatten(output.last_hidden_state[:, 0] if pooled is None else pooled, 1).float()
