"""The encoder interface: photos are decoded on worker threads, and run through the network in small batches."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import PriorityQueue
from typing import Protocol

import numpy as np
from PIL import Image

from scan_core.arrays import Floats, Pixels
from scan_core.data.decoding import PhotoLike, read_region
from scan_core.data.metadata import Box
from scan_core.data.parallel import map_photos
from scan_core.errors import PhotoError, ScanError

# Increment this when a change gives the same photo other features: it invalidates every feature cache.
PREPROCESSING_VERSION = 1
# (depth as a fraction of the blocks, weight): middle blocks encode shape, and early ones texture and colour.
_PATCH_PARTS = ((2 / 3, 0.7), (1 / 3, 0.5))


@dataclass(frozen=True)
class FeaturePart:
    """A range of columns in the raw features, and its weight relative to the other parts."""

    name: str
    width: int
    weight: float


def get_patch_depths(block_count: int) -> list[int]:
    return [max(1, round(fraction * block_count)) for fraction, _ in _PATCH_PARTS]


def get_transformer_parts(pooled_width: int, width: int, block_count: int) -> tuple[FeaturePart, ...]:
    depths = zip(get_patch_depths(block_count), _PATCH_PARTS, strict=True)
    patch_parts = (FeaturePart(f"block{depth}", width, weight) for depth, (_, weight) in depths)
    return (FeaturePart("pooled", pooled_width, 1.0), *patch_parts)


class Network(Protocol):
    device: str
    batch_size: int

    def encode_images(self, pixels: Pixels) -> Floats:
        """Map uint8 pixels [batch, side, side, 3] to the concatenated features of all parts."""

    def encode_texts(self, texts: Sequence[str]) -> Floats:
        """Return features that are comparable with the first part, if the encoder has a text tower."""


@dataclass(frozen=True)
class EncoderSpec:
    """What is known of an encoder without loading it."""

    name: str
    identity: str
    """A hash of the pretrained or trained weights."""
    side: int
    parts: tuple[FeaturePart, ...]
    reads_text: bool = False
    adapter_identity: str = ""
    """A hash of the adapter that is merged into the weights, or "" if there is none."""

    @property
    def key(self) -> str:
        """The key under which this encoder's features are cached."""
        part_names = "+".join(part.name for part in self.parts)
        return f"{self.identity}{self.adapter_identity}/{self.side}/{part_names}/{PREPROCESSING_VERSION}"

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)


class Encoder:
    """One thread runs the network, shortest job first, so that a single photo never waits for an import."""

    def __init__(self, spec: EncoderSpec, load_network: Callable[[], Network]) -> None:
        self.spec = spec
        self._load_network = load_network
        self._network: Network | None = None
        self._load_lock = threading.Lock()
        self._image_executor = ThreadPoolExecutor(1, "image-encoder")
        self._text_executor = ThreadPoolExecutor(1, "text-encoder")
        self._queue: PriorityQueue[tuple[int, int, Pixels, Future[Floats]]] = PriorityQueue()
        self._sequence = itertools.count()

    @property
    def network(self) -> Network:
        with self._load_lock:
            if self._network is None:
                self._network = self._load_network()
            return self._network

    @property
    def device(self) -> str:
        """A description of the network's device, or "" until the network has been loaded."""
        return self._network.device if self._network else ""

    def warm_up(self) -> None:
        self.encode(np.zeros((1, self.spec.side, self.spec.side, 3), np.uint8))

    def load_pixels(self, photo: PhotoLike, box: Box | None = None) -> Pixels:
        return load_square_pixels(photo, box, self.spec.side)

    def encode_photos(
        self, photos: Iterable[tuple[PhotoLike, Box | None]], job_size: int
    ) -> Iterator[Floats | PhotoError]:
        """Yield each photo's raw features, or the error that reading it raised, in order."""
        return (item if isinstance(item, PhotoError) else item[1] for item in self.decode_and_encode(photos, job_size))

    def decode_and_encode(
        self, photos: Iterable[tuple[PhotoLike, Box | None]], job_size: int
    ) -> Iterator[tuple[Pixels, Floats] | PhotoError]:
        """Like `encode_photos`, but also yield the network's input pixels."""
        network = self.network
        decoded = map_photos(lambda item: self.load_pixels(*item), photos, buffer_size=2 * network.batch_size)
        while batch := list(itertools.islice(decoded, network.batch_size)):
            readable = [pixels for pixels in batch if not isinstance(pixels, PhotoError)]
            rows = iter(list(self.encode(np.stack(readable), job_size)) if readable else [])
            yield from (pixels if isinstance(pixels, PhotoError) else (pixels, next(rows)) for pixels in batch)

    def encode(self, pixels: Pixels, job_size: int = 1) -> Floats:
        """Return the raw features of one batch. `job_size`, the photo count of its whole job, is its priority."""
        future: Future[Floats] = Future()
        self._queue.put((job_size, next(self._sequence), pixels, future))
        self._image_executor.submit(self._encode_next_batch)
        features = future.result()
        if not np.isfinite(features).all():
            raise ScanError(f"The encoder {self.spec.name} returned non-finite features. Set SCAN_PRECISION=fp32.")
        return features

    def encode_texts(self, texts: Sequence[str]) -> Floats:
        """Run on a second thread, since loading the text tower takes seconds, which no photo should wait for."""
        return self._text_executor.submit(self.network.encode_texts, texts).result()

    def _encode_next_batch(self) -> None:
        *_, pixels, future = self._queue.get()
        try:
            future.set_result(self.network.encode_images(pixels))
        except Exception as error:
            future.set_exception(error)


def load_square_pixels(photo: PhotoLike, box: Box | None, side: int) -> Pixels:
    """Return the photo, or the region in `box`, resized to uint8 [side, side, 3]."""
    return np.asarray(read_region(photo, box, 2 * side).resize((side, side), Image.Resampling.BILINEAR))
