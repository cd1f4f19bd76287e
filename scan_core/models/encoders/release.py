"""A pinned SigLIP release, downloaded into the Hugging Face cache with its vision tower first.

The text tower is three quarters of the weights file, and few users need it at once. Until the whole file is there, the
vision tensors, which are its last bytes, are kept in a safetensors file of their own.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

lazy from huggingface_hub import constants, hf_hub_url

from scan_core.models.encoders.download import ByteSource, PinnedFile, download_file, stream_range

WEIGHTS_FILE, VISION_FILE = "model.safetensors", "vision.safetensors"
_HEADER_LENGTH_BYTES = 8
_COPY_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Release:
    name: str
    revision: str
    small_files: Mapping[str, PinnedFile]
    weights: PinnedFile
    vision: PinnedFile
    """`VISION_FILE`, which is derived from the weights file."""
    header_size: int
    """The offset of the first tensor in the weights file."""
    vision_offset: int
    """The offset of the first vision tensor in the weights file."""

    @property
    def directory(self) -> Path:
        return Path(constants.HF_HUB_CACHE, self._repository_name, "snapshots", self.revision)

    @property
    def _repository_name(self) -> str:
        return f"models--{self.name.replace('/', '--')}"

    def download_vision_tower(self) -> None:
        for name, file in self.small_files.items():
            self._download_file(name, file, partial(self._stream_range, name, stop=file.size))
        label, replacement = "Downloading the image encoder", self.directory / WEIGHTS_FILE
        self._download_file(VISION_FILE, self.vision, self._stream_vision_file, label, replacement)

    def download_text_tower(self, quiet: bool = False) -> None:
        """Complete the weights file. `download_vision_tower` must have run."""
        label = None if quiet else "Downloading the text encoder"
        self._download_file(WEIGHTS_FILE, self.weights, self._stream_weights_file, label)
        with suppress(OSError):  # Windows cannot delete an open file, and the cache may be read-only.
            (self.directory / VISION_FILE).unlink()

    def _download_file(
        self, name: str, file: PinnedFile, source: ByteSource, label: str | None = None, replacement: Path | None = None
    ) -> None:
        lock_path = Path(constants.HF_HUB_CACHE, ".locks", self._repository_name, f"{self.revision}.{name}.lock")
        download_file(self.directory / name, file, source, lock_path, label, replacement)

    def _stream_range(self, name: str, start: int, stop: int) -> Iterator[bytes]:
        return stream_range(hf_hub_url(self.name, name, revision=self.revision), start, stop)

    def _stream_vision_file(self, offset: int) -> Iterator[bytes]:
        full_header = b"".join(self._stream_range(WEIGHTS_FILE, 0, self.header_size))
        header = create_vision_header(full_header, self.vision_offset)
        yield header[offset:]
        start = self.vision_offset + max(0, offset - len(header))
        yield from self._stream_range(WEIGHTS_FILE, start, self.weights.size)

    def _stream_weights_file(self, offset: int) -> Iterator[bytes]:
        yield from self._stream_range(WEIGHTS_FILE, offset, self.vision_offset)
        with (self.directory / VISION_FILE).open("rb") as file:
            file.seek(self.vision.size - self.weights.size + max(offset, self.vision_offset))
            yield from iter(partial(file.read, _COPY_CHUNK_BYTES), b"")


def create_vision_header(header: bytes, vision_offset: int) -> bytes:
    """Return the safetensors header for the tensors from `vision_offset` on, in the file that starts with `header`."""
    shift = vision_offset - len(header)
    tensors = {
        name: tensor | {"data_offsets": [offset - shift for offset in tensor["data_offsets"]]}
        for name, tensor in json.loads(header[_HEADER_LENGTH_BYTES:]).items()
        if name != "__metadata__" and tensor["data_offsets"][0] >= shift
    }
    text = json.dumps(tensors).encode()
    text += b" " * (-len(text) % _HEADER_LENGTH_BYTES)
    return len(text).to_bytes(_HEADER_LENGTH_BYTES, "little") + text
