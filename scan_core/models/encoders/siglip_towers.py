"""SigLIP's two towers (Tschannen et al., "SigLIP 2"), as modules for both training and inference.

They load the published tensors directly. That avoids importing `transformers` at each start, lets `compiler.py` swap in
faster layers, and reads only the rows of the text tower's 800 MB token table that a text needs.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from scan_core.models.encoders.linear import Linear

# A SigLIP config omits the keys that have these values.
_CONFIG_DEFAULTS = {"num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6}


@dataclass(frozen=True)
class WeightReader:
    """Builds float32 layers from the published tensors whose names start with `prefix`."""

    read: Callable[[str], Tensor]
    config: Mapping[str, Any]
    prefix: str = ""

    def __truediv__(self, name: str) -> WeightReader:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def get_setting(self, name: str) -> Any:
        return self.config.get(name, _CONFIG_DEFAULTS[name])

    def read_tensor(self, name: str) -> Tensor:
        return self.read(self.prefix + name).float()

    def build_linear(self, *names: str, gelu: bool = False, after_gelu: bool = False) -> Linear:
        """Return one layer whose output concatenates those of the layers in `names`."""
        weight, bias = (torch.cat([self.read_tensor(f"{name}.{key}") for name in names]) for key in ("weight", "bias"))
        return Linear(weight.flatten(1), bias, gelu, after_gelu)

    def build_norm(self, name: str) -> nn.LayerNorm:
        weight, bias = (self.read_tensor(f"{name}.{key}") for key in ("weight", "bias"))
        norm = nn.LayerNorm(len(weight), self.get_setting("layer_norm_eps"))
        norm.load_state_dict({"weight": weight, "bias": bias})
        return norm.requires_grad_(False)

    def build_mlp(self) -> nn.Sequential:
        return nn.Sequential(self.build_linear("mlp.fc1", gelu=True), self.build_linear("mlp.fc2", after_gelu=True))

    def build_blocks(self) -> nn.ModuleList:
        layer_count = self.get_setting("num_hidden_layers")
        return nn.ModuleList(Block(self / f"encoder.layers.{index}") for index in range(layer_count))


class Block(nn.Module):
    def __init__(self, weights: WeightReader) -> None:
        super().__init__()
        self.head_count = weights.get_setting("num_attention_heads")
        self.attention_norm = weights.build_norm("layer_norm1")
        self.qkv = (weights / "self_attn").build_linear("q_proj", "k_proj", "v_proj")
        self.projection = weights.build_linear("self_attn.out_proj")
        self.mlp_norm = weights.build_norm("layer_norm2")
        self.mlp = weights.build_mlp()

    def forward(self, tokens: Tensor) -> Tensor:
        """tokens: [batch, tokens, width]"""
        qkv = self.qkv(self.attention_norm(tokens)).unflatten(-1, (3, self.head_count, -1))
        attended = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        tokens = tokens + self.projection(attended.transpose(1, 2).flatten(2))
        return torch.add(tokens, self.mlp(self.mlp_norm(tokens)))


class AttentionPool(nn.Module):
    """One learned query attends to all patches.

    The query is folded into the key weights, and the value weights are applied after the patches are averaged, so
    neither projection runs over the patches.
    """

    def __init__(self, weights: WeightReader) -> None:
        super().__init__()
        head_count = weights.get_setting("num_attention_heads")
        query, key, value = weights.read_tensor("attention.in_proj_weight").unflatten(0, (3, head_count, -1))
        query_bias, _, value_bias = weights.read_tensor("attention.in_proj_bias").view(3, head_count, -1)
        probe = query @ weights.read_tensor("probe").flatten() + query_bias
        self.keys = nn.Buffer(torch.einsum("hd,hdw->wh", probe, key) / probe.shape[1] ** 0.5)
        self.values, self.value_bias = nn.Buffer(value.clone()), nn.Buffer(value_bias.clone())
        self.projection = weights.build_linear("attention.out_proj")
        self.mlp_norm = weights.build_norm("layernorm")
        self.mlp = weights.build_mlp()

    def forward(self, patches: Tensor) -> Tensor:
        """patches: [batch, patches, width]. Returns [batch, width]."""
        averages = (patches @ self.keys).softmax(dim=1).transpose(1, 2) @ patches
        pooled = self.projection((torch.einsum("bhw,hdw->bhd", averages, self.values) + self.value_bias).flatten(1))
        return torch.add(pooled, self.mlp(self.mlp_norm(pooled)))


class VisionTower(nn.Module):
    def __init__(self, weights: WeightReader) -> None:
        super().__init__()
        self.patch_size = weights.read_tensor("embeddings.patch_embedding.weight").shape[-1]
        self.patch_embedding = weights.build_linear("embeddings.patch_embedding")
        self.positions: Tensor = nn.Buffer(weights.read_tensor("embeddings.position_embedding.weight").clone())
        self.image_size: int = round(len(self.positions) ** 0.5) * self.patch_size
        self.blocks = weights.build_blocks()
        self.norm = weights.build_norm("post_layernorm")
        self.pool = AttentionPool(weights / "head")

    def iterate_blocks(self, pixels: Tensor, patch_indices: Tensor | None = None) -> Iterator[Tensor]:
        """Yield the tokens [batch, tokens, width] after each block, for pixels [batch, size, size, 3] in 0..255.

        With `patch_indices` [batch, tokens], only those patches are processed, which speeds up training.
        """
        patches = pixels.unfold(1, self.patch_size, self.patch_size).unfold(2, self.patch_size, self.patch_size)
        tokens = self.patch_embedding((patches.flatten(3).flatten(1, 2) / 127.5 - 1).to(self.positions.dtype))
        tokens = tokens + self.positions
        if patch_indices is not None:
            tokens = tokens.take_along_dim(patch_indices[..., None], dim=1)
        for block in self.blocks:
            tokens = block(tokens)
            yield tokens

    def pool_tokens(self, tokens: Tensor) -> Tensor:
        pooled: Tensor = self.pool(self.norm(tokens.float()))
        return pooled

    def forward(self, pixels: Tensor, patch_indices: Tensor | None = None) -> Tensor:
        """Return the pooled output [batch, width]."""
        *_, tokens = self.iterate_blocks(pixels, patch_indices)
        return self.pool_tokens(tokens)


class TextTower(nn.Module):
    def __init__(self, weights: WeightReader) -> None:
        super().__init__()
        self.positions = nn.Buffer(weights.read_tensor("embeddings.position_embedding.weight").clone())
        self.blocks = weights.build_blocks()
        self.norm = weights.build_norm("final_layer_norm")
        self.head = weights.build_linear("head")

    def forward(self, token_vectors: Tensor) -> Tensor:
        """token_vectors: [batch, tokens, width], padded to full length. The last token's output is the text's."""
        tokens = token_vectors.to(self.positions) + self.positions
        for block in self.blocks:
            tokens = block(tokens)
        features: Tensor = self.head(self.norm(tokens[:, -1]))
        return features.float()
