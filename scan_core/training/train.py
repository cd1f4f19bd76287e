"""`scan train`: from labelled photos to a finished model directory."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from scan_core.arrays import Bools, Floats, Ints, Pixels
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.parallel import map_photos
from scan_core.data.sources import Source
from scan_core.errors import PhotoError
from scan_core.evaluation.episodes import get_group_indices
from scan_core.models.embedding import Embeddings, Head
from scan_core.models.encoders.backbones import get_resize_side
from scan_core.models.encoders.device import select_device
from scan_core.models.encoders.encoder import Encoder, EncoderSpec, FeaturePart, load_square_pixels
from scan_core.models.encoders.feature_cache import encode_source
from scan_core.models.encoders.hub import DEFAULT_ENCODER
from scan_core.models.encoders.identity import hash_arrays
from scan_core.models.encoders.loading import open_pretrained, reopen_backbone, reopen_pretrained
from scan_core.models.model import Embedder, Model
from scan_core.models.serialization import load_model, save_model
from scan_core.models.text_prior import TextPrior
from scan_core.progress import Progress, ignore_progress
from scan_core.training import distributed
from scan_core.training.adaptation import ADAPTER_INPUT_SIZE, adapt_encoder
from scan_core.training.adapter import AdapterData
from scan_core.training.dataset import TrainingPhotos, check_trainable, select_held_out
from scan_core.training.finalization import ExtraPhotos, TrainedEmbedder, finalize_model
from scan_core.training.normalization import compute_modality_means, fit_normalizer
from scan_core.training.settings import TrainingSettings
from scan_core.training.trainer import Trainer

_TRAINING_SPLITS = {"train", "training"}
_VALIDATION_SPLITS = {"base_val", "val", "valid", "validation"}

type _Origins = dict[PhotoFile, tuple[int, str]]
"""Each file's source index and original split."""


@dataclass(frozen=True)
class TrainingOutcome:
    model: Model
    base: Source
    """The training and held-out photos, in the order of the atlas, and why any others were left out."""
    embeddings: Embeddings


def train(
    sources: Sequence[Source],
    directory: Path,
    settings: TrainingSettings,
    progress: Progress = ignore_progress,
    inherit: bool = True,
    extra: ExtraPhotos | None = None,
) -> TrainingOutcome | None:
    """Train, or resume, and write the model to `directory`. Under `torchrun` only rank 0 returns it.

    With `inherit`, a model on the default encoder starts from the default model's adapter, normalizer and calibration,
    which come from several clinics.
    """
    extra = extra or ExtraPhotos()
    photos, origins = _collect_photos(sources, settings, progress)
    parent = load_model() if inherit and not settings.backbone and settings.encoder == DEFAULT_ENCODER else None
    with distributed.join_process_group(select_device()):
        is_main = distributed.get_rank() == 0
        run = _TrainingRun(photos, origins, directory, settings, progress if is_main else ignore_progress)
        trained = run.train_backbone() if settings.backbone else run.train_on_encoder(parent, extra.adapter)
    if not is_main:
        return None
    tuning = {origins[source.photos[0].file][0]: source for source in photos.tuning}
    extra = replace(extra, tuning=[tuning.get(index, Source([])) for index in range(len(sources))])
    save_model(finalize_model(trained, extra, parent, settings, progress), directory)
    model = load_model(directory)
    embeddings = model.embed_features(trained.raw, [photo.metadata.kind for photo in trained.base.photos])
    return TrainingOutcome(model, trained.base, embeddings)


def _collect_photos(
    sources: Sequence[Source], settings: TrainingSettings, progress: Progress
) -> tuple[TrainingPhotos, _Origins]:
    photos = TrainingPhotos.from_sources(
        list(map(_merge_splits, sources)), paper_protocol=bool(settings.backbone), progress=progress
    )
    check_trainable(photos.base)
    return photos, {photo.file: (index, photo.split) for index, source in enumerate(sources) for photo in source.photos}


def _merge_splits(source: Source) -> Source:
    """Rename splits to the two that `TrainingPhotos` reads. In train/val/test, val has the trained conditions."""
    splits = {"base_val": "base", "external_val": "val"}
    if "base" not in source.splits:
        splits |= dict.fromkeys(_TRAINING_SPLITS, "base")
        splits |= dict.fromkeys(_VALIDATION_SPLITS if _TRAINING_SPLITS & set(source.splits) else (), "base")
    return replace(source, photos=[replace(each, split=splits.get(each.split, each.split)) for each in source.photos])


@dataclass(frozen=True)
class _Split:
    """Readable photos, divided into training and held-out ones."""

    base: Source
    sources: Ints  # [photos]
    held_out: Bools  # [photos]
    training_photos: list[LabelledPhoto]
    conditions: list[str]
    labels: Ints  # [training photos], into `conditions`


@dataclass(frozen=True)
class _TrainingRun:
    photos: TrainingPhotos
    origins: _Origins
    directory: Path
    settings: TrainingSettings
    progress: Progress

    def train_on_encoder(self, parent: Model | None, adapter_sources: Sequence[Source]) -> TrainedEmbedder:
        encoder = parent.encoder if parent else open_pretrained(self.settings.encoder)
        adapter = parent.adapter if parent else {}
        if self.settings.adapter_epochs:
            run = self
            if adapter_sources:
                adapter_photos, origins = _collect_photos(adapter_sources, self.settings, self.progress)
                run = replace(self, photos=adapter_photos, origins=origins)
            adapter = run._train_adapter(encoder, parent)
            encoder = reopen_pretrained(encoder.spec, adapter)
        base, raw = encode_source(encoder, self.photos.base, self.progress)
        split, parts = self._split(base), encoder.spec.parts
        photos, training_raw = split.training_photos, raw[~split.held_out]
        if parent:
            normalizer, text_prior = parent.normalizer, parent.text_prior
        else:
            normalizer = fit_normalizer(encoder, photos, training_raw, split.labels, self.photos.tuning, self.progress)
            text_prior = TextPrior.from_encoder(encoder, self.progress) if encoder.spec.reads_text else None
        dermoscopic = normalizer.detect_dermoscopy(training_raw, parts, [photo.metadata.kind for photo in photos])
        centered = normalizer.center(training_raw, parts, dermoscopic)
        # The head's initial weights expect inputs of variance 1.
        scale = encoder.spec.width**0.5
        keys = (f"{encoder.spec.key}{photo.original_sha256}{photo.metadata.box}".encode() for photo in photos)
        trainer = self._run_trainer(centered * scale, split.labels, _compute_digest(*keys, split.labels))
        head = _export_head(trainer, centered, dermoscopic, scale)
        return _create_result(Embedder(encoder, normalizer, head, text_prior, {}, adapter), split, raw, trainer)

    def train_backbone(self) -> TrainedEmbedder:
        settings = self.settings
        split, pixels = self._decode_photos(get_resize_side(settings.image_size))
        inputs, photos = pixels[~split.held_out], split.training_photos
        trainer = self._run_trainer(inputs, split.labels, _compute_digest(inputs, split.labels))
        weights = {
            name: value.numpy(force=True) for name, value in trainer.method.network.backbone.state_dict().items()
        }
        parts = (FeaturePart("backbone", trainer.backbone_width, 1.0),)
        spec = EncoderSpec(str(settings.backbone), hash_arrays(weights), pixels.shape[1], parts)
        encoder = reopen_backbone(spec, settings.image_size, weights)
        raw = encoder.encode(pixels)
        training_raw = raw[~split.held_out]
        normalizer = fit_normalizer(encoder, photos, training_raw, split.labels, self.photos.tuning, self.progress)
        dermoscopic = normalizer.detect_dermoscopy(training_raw, parts, [photo.metadata.kind for photo in photos])
        head = _export_head(trainer, training_raw, dermoscopic)
        return _create_result(Embedder(encoder, normalizer, head, None, weights, {}), split, raw, trainer)

    def _train_adapter(self, encoder: Encoder, parent: Model | None) -> dict[str, Floats]:
        split, pixels = self._decode_photos(ADAPTER_INPUT_SIZE)
        modalities = [str(photo.metadata.kind) for photo in split.training_photos]
        keys = np.char.add(split.sources[~split.held_out].astype(str), modalities)
        inputs, domains = pixels[~split.held_out], np.unique(keys, return_inverse=True)[1]
        digest = _compute_digest(inputs, split.labels, encoder.spec.key.encode())
        data = AdapterData(*map(torch.from_numpy, (inputs, split.labels, domains)))
        path = self.directory / "adapter-checkpoint.safetensors"
        return adapt_encoder(encoder, parent, data, split.conditions, self.settings, path, digest, self.progress)

    def _decode_photos(self, side: int) -> tuple[_Split, Pixels]:
        base = self.photos.base
        readable, pixels = Source([], list(base.problems)), np.empty((len(base.photos), side, side, 3), np.uint8)
        decoded = map_photos(lambda photo: load_square_pixels(photo.file, photo.metadata.box, side), base.photos)
        for done, (photo, result) in enumerate(zip(base.photos, decoded, strict=True), 1):
            if isinstance(result, PhotoError):
                readable.problems.append(str(result))
            else:
                pixels[len(readable.photos)] = result
                readable.photos.append(photo)
            self.progress("Reading photos", done, len(base.photos))
        return self._split(readable), pixels[: len(readable.photos)]

    def _split(self, base: Source) -> _Split:
        """A source's own validation photos are held out in place of a random fraction."""
        check_trainable(base)
        held_out = np.array([self.origins[photo.file][1] in _VALIDATION_SPLITS for photo in base.photos])
        groups = get_group_indices(base.photos)
        held_out = np.isin(groups, groups[held_out])
        if not held_out.any():
            held_out = select_held_out(base.photos, self.settings.hold_out)
        photos = [photo for photo, is_held_out in zip(base.photos, held_out, strict=True) if not is_held_out]
        indices: dict[str, int] = {}
        labels = np.array([indices.setdefault(photo.label, len(indices)) for photo in photos], np.int64)
        sources = np.array([self.origins[photo.file][0] for photo in base.photos], np.int64)
        return _Split(base, sources, held_out, photos, list(indices), labels)

    def _run_trainer(self, inputs: Floats | Pixels, labels: Ints, digest: str) -> Trainer:
        trainer = Trainer(torch.from_numpy(inputs), torch.from_numpy(labels), self.settings, select_device())
        trainer.run(self.directory, digest, self.progress)
        return trainer


def _create_result(embedder: Embedder, split: _Split, raw: Floats, trainer: Trainer) -> TrainedEmbedder:
    clusters = trainer.method.get_clusters()
    cluster_indices = None if clusters is None else clusters.numpy(force=True)
    return TrainedEmbedder(embedder, split.base, raw, split.sources, split.held_out, cluster_indices)


def _export_head(trainer: Trainer, features: Floats, dermoscopic: Floats, input_scale: float = 1.0) -> Head | None:
    if trainer.method.network.head is None:
        return None
    (hidden_weight, hidden_bias), output_layer = trainer.method.network.head.export_layers()
    head = Head(hidden_weight * input_scale, hidden_bias, *output_layer, means=np.empty(0))
    return replace(head, means=compute_modality_means(head.project(features), (dermoscopic > 0.5).astype(np.int64)))


def _compute_digest(*contents: bytes | Floats | Ints) -> str:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content if isinstance(content, bytes) else content.tobytes())
    return digest.hexdigest()
