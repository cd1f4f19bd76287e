"""A loaded model: it maps photos to embeddings, and names to text features."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from cachetools import LRUCache
from numpy.typing import ArrayLike

from scan_core.arrays import Bools, Floats, l2_normalize
from scan_core.atlas.atlas import Atlas
from scan_core.data.decoding import PhotoLike
from scan_core.data.metadata import Box, Modality
from scan_core.errors import PhotoError, ScanError
from scan_core.models.built_in import Probe, Prototypes
from scan_core.models.calibration import Calibration
from scan_core.models.embedding import EmbeddingLayout, Embeddings, FeatureNormalizer, Head, interpolate_modalities
from scan_core.models.encoders.encoder import Encoder
from scan_core.models.text_prior import TextPrior, encode_names, get_name_text
from scan_core.progress import Progress, ignore_progress

_NAME_CACHE_SIZE = 5000
_BATCH_SIZE = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Embedder:
    """The part of a model that maps photos to embeddings."""

    encoder: Encoder
    normalizer: FeatureNormalizer
    head: Head | None
    text_prior: TextPrior | None
    backbone: dict[str, Floats]
    """The weights of a backbone that was trained from scratch. Empty for a pretrained encoder."""
    adapter: dict[str, Floats]
    """The low-rank update that is merged into a pretrained encoder. May be empty."""

    @cached_property
    def layout(self) -> EmbeddingLayout:
        spec = self.encoder.spec
        return EmbeddingLayout(spec.width, len(self.head.output_bias) if self.head else 0, spec.parts[0].width)

    @property
    def pooled_means(self) -> Floats:
        """[2, text width]: the mean pooled output of the training photos of each modality."""
        return self.normalizer.means[:, : self.layout.pooled_width]

    def embed(
        self,
        photos: Iterable[PhotoLike] | PhotoLike,
        boxes: Sequence[Box | tuple[float, float, float, float] | None] | None = None,
        kinds: Sequence[Modality | None] | None = None,
        progress: Progress = ignore_progress,
    ) -> Floats:
        """Return one float32 row for each path or image.

        A box is (left, top, right, bottom) in fractions of the upright photo. A kind that is not given is detected.
        """
        photos = list(photos) if isinstance(photos, Iterable) and not isinstance(photos, str) else [photos]
        for name, values in (("boxes", boxes), ("kinds", kinds)):
            if values is not None and len(values) != len(photos):
                raise ScanError(f"photos has {len(photos)} items but {name} has {len(values)}.")
        regions = [None] * len(photos) if boxes is None else [None if box is None else Box(*box) for box in boxes]
        raw = np.empty((len(photos), self.encoder.spec.width), np.float32)
        for index, row in enumerate(self.encoder.encode_photos(zip(photos, regions, strict=True), len(photos))):
            if isinstance(row, PhotoError):
                raise row
            raw[index] = row
            progress("Reading photos", index + 1, len(photos))
        return self.embed_features(raw, kinds).pack()

    def embed_features(self, raw: Floats, modalities: Sequence[Modality | None] | None = None) -> Embeddings:
        """Map raw features [photos, encoder width] to embeddings. A modality that is not given is detected."""
        modalities = [None] * len(raw) if modalities is None else modalities
        batches = [slice(start, start + _BATCH_SIZE) for start in range(0, max(1, len(raw)), _BATCH_SIZE)]
        return Embeddings.concatenate([self._embed_batch(raw[batch], modalities[batch]) for batch in batches])

    def _embed_batch(self, raw: Floats, modalities: Sequence[Modality | None]) -> Embeddings:
        parts = self.encoder.spec.parts
        dermoscopic = self.normalizer.detect_dermoscopy(raw, parts, modalities)
        centered = self.normalizer.center(raw, parts, dermoscopic)
        head_inputs = raw if self.backbone else centered
        projections = self.head.project_and_center(head_inputs, dermoscopic) if self.head else raw[:, :0]
        pooled = l2_normalize(raw[:, : parts[0].width])
        return Embeddings(self.normalizer.whiten(centered), projections, pooled, dermoscopic)

    def create_empty_embeddings(self) -> Embeddings:
        return self.layout.unpack(np.empty((0, self.layout.width), np.float32))

    def unpack(self, rows: Embeddings | ArrayLike) -> Embeddings:
        """Validate the rows that `embed` returned, or one such row, and return them as `Embeddings`."""
        if isinstance(rows, Embeddings):
            return rows
        array, width = np.asarray(rows, np.float32), self.layout.width
        array = array.reshape(-1, width) if array.shape in ((width,), (0,)) else array
        if array.ndim != 2 or array.shape[1] != width:
            raise ScanError(f"Expected rows of {width} features from this model's embed, but got shape {array.shape}.")
        if not np.isfinite(array.sum()):
            raise ScanError("The rows contain NaN or inf.")
        return self.layout.unpack(array)

    def compute_skin_scores(self, embeddings: Embeddings) -> Floats:
        """Low for a picture of something else. Without a text tower, this is only closeness to the mean photo."""
        if self.text_prior:
            return self.text_prior.compute_skin_margin(embeddings.pooled)
        means = l2_normalize(interpolate_modalities(self.pooled_means, embeddings.dermoscopic))
        return np.asarray((embeddings.pooled * means).sum(axis=1))


@dataclass(frozen=True, eq=False, repr=False)
class Model(Embedder):
    atlas: Atlas
    probe: Probe
    prototypes: Prototypes
    """The built-in conditions that were added from a few photos, after training."""
    calibration: Calibration
    name_features: dict[str, Floats]
    """Text features of the taxonomy's and the built-in conditions, by `get_name_text`."""
    training: dict[str, Any]
    """The training settings."""
    version: str = ""
    _name_cache: LRUCache[int, Floats] = field(default_factory=lambda: LRUCache(_NAME_CACHE_SIZE), init=False)
    """Keyed by the text's hash, so that a demo visitor's text does not outlive her library."""
    _name_cache_lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def __repr__(self) -> str:
        return f"Model(version={self.version!r})"

    def __deepcopy__(self, memo: object) -> Self:
        """A model is immutable, so scikit-learn's `clone` shares it."""
        return self

    @property
    def built_in_conditions(self) -> list[str]:
        return list(dict.fromkeys([*self.probe.conditions, *self.prototypes.conditions]))

    def not_skin(self, rows: Embeddings | ArrayLike) -> Bools:
        embeddings, threshold = self.unpack(rows), self.calibration.min_skin_score
        return self.compute_skin_scores(embeddings) < (-np.inf if threshold is None else threshold)

    def get_name_features(self, names: Sequence[str]) -> Floats:
        """Return [names, text width]. The text tower is loaded only for a name that has not been seen."""
        texts = [get_name_text(name) for name in names]
        with self._name_cache_lock:
            cached = {text: self.name_features.get(text, self._name_cache.get(hash(text))) for text in texts}
        known = {text: row for text, row in cached.items() if row is not None}
        features = encode_names(self.encoder, texts, known) if len(known) < len(cached) else known
        for text in cached.keys() - known.keys():
            self.cache_name_features(text, features[text])
        return np.array([features[text] for text in texts], np.float32).reshape(len(texts), self.layout.pooled_width)

    def cache_name_features(self, text: str, features: Floats) -> None:
        with self._name_cache_lock:
            self._name_cache[hash(text)] = features
