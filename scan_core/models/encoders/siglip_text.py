"""SigLIP 2's text tower, which is loaded for a new name and unloaded when it is idle."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from sentencepiece import SentencePieceProcessor

from scan_core.arrays import Floats
from scan_core.memory import release_memory
from scan_core.models.encoders.device import DTYPES, get_device_lock, select_device, select_precision
from scan_core.models.encoders.hub import complete_weights
from scan_core.models.encoders.siglip_files import create_reader, open_weights
from scan_core.models.encoders.siglip_towers import TextTower

_BATCH_SIZE = 16
_IDLE_TIMEOUT_SECONDS = 30


class TextEncoder:
    def __init__(self, directory: Path) -> None:
        self._directory, self._device = directory, select_device()
        self._dtype = DTYPES[select_precision(self._device)]
        self._model: tuple[Any, TextTower] | None = None
        self._unload_timer: threading.Timer | None = None

    @torch.inference_mode()
    def encode_texts(self, texts: Sequence[str]) -> Floats:
        complete_weights(self._directory)
        with get_device_lock(self._device), open_weights(self._directory) as file:
            tokenizer, tower = self._model = self._model or self._load_model(file)
            ids = torch.full((len(texts), len(tower.positions)), tokenizer.pad_id())
            for row, pieces in zip(ids, tokenizer.encode(list(texts)), strict=True):
                truncated = [*pieces[: len(row) - 1], tokenizer.eos_id()]
                row[: len(truncated)] = torch.tensor(truncated)
            unique_ids, indices = ids.unique(return_inverse=True)
            table = file.get_slice("text_model.embeddings.token_embedding.weight")
            vectors = torch.cat([table[token : token + 1] for token in unique_ids.tolist()])
            features = torch.cat([tower(vectors[batch]) for batch in indices.split(_BATCH_SIZE)]).cpu()
        self._schedule_unload()
        return features.numpy()

    def _load_model(self, file: Any) -> tuple[Any, TextTower]:
        # tokenizer.json has the same vocabulary, but loading it holds the GIL for two seconds.
        tokenizer = SentencePieceProcessor(model_proto=(self._directory / "tokenizer.model").read_bytes())
        return tokenizer, TextTower(create_reader(self._directory, file, "text")).to(self._device, self._dtype)

    def _schedule_unload(self) -> None:
        """The text tower takes hundreds of megabytes, and only a new name needs it."""
        if self._unload_timer:
            self._unload_timer.cancel()
        self._unload_timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, self._unload_model)
        self._unload_timer.daemon = True
        self._unload_timer.start()

    def _unload_model(self) -> None:
        self._model = None
        release_memory()
