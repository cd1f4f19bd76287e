"""What follows the last epoch: the built-in conditions, the calibration and the atlas."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from scan_core.arrays import Bools, Floats, Ints
from scan_core.atlas.atlas import PREDICTION_COUNT, Atlas, append_modality
from scan_core.atlas.building import build_atlas
from scan_core.atlas.clustering import fit_k_means
from scan_core.classifiers.prototypes import build_prototypes
from scan_core.classifiers.ranker import Ranker
from scan_core.data.sources import Source
from scan_core.evaluation.libraries import PhotoPool
from scan_core.models.built_in import Prototypes
from scan_core.models.calibration import Calibration
from scan_core.models.embedding import Embeddings
from scan_core.models.encoders.feature_cache import encode_source
from scan_core.models.model import Embedder, Model
from scan_core.models.text_prior import encode_names
from scan_core.progress import Progress
from scan_core.taxonomy import get_condition_key, load_conditions
from scan_core.training.calibration import TuningPhotos, compute_unrelated_similarity, fit_calibration
from scan_core.training.probe import fit_probe
from scan_core.training.settings import TrainingSettings


@dataclass(frozen=True)
class TrainedEmbedder:
    embedder: Embedder
    base: Source
    raw: Floats  # [photos, encoder width]
    sources: Ints  # [photos]: the index of each photo's source
    held_out: Bools  # [photos]
    clusters: Ints | None  # [photos that are not held out]


@dataclass(frozen=True)
class ExtraPhotos:
    """Photos that the head does not learn. In each list, an item belongs to the source with the same index."""

    adapter: Sequence[Source] = ()
    """If given, the adapter is trained on these in place of the sources. They must have the same held-out photos."""
    tuning: Sequence[Source] = ()
    """For the calibration."""
    few_shot: Sequence[Source] = ()
    """Conditions that become built in from their prototypes, after the calibration."""
    probe: Sequence[Source] = ()
    """Photos that the probe also learns from, after the calibration."""


def finalize_model(
    trained: TrainedEmbedder, extra: ExtraPhotos, parent: Model | None, settings: TrainingSettings, progress: Progress
) -> Model:
    """Return the finished model. It inherits the calibration of `parent`, and by `settings` its built-in conditions."""
    embedder = trained.embedder
    base = PhotoPool(trained.base.photos, embedder.embed_features(trained.raw, _list_modalities(trained.base)))
    few_shot = embed_sources(embedder, extra.few_shot, progress)
    atlas = _build_atlas(trained, base, few_shot, settings, progress)
    name_features = dict(parent.name_features) if parent else {}
    if embedder.text_prior:
        names = [*(condition.name for condition in load_conditions()), *atlas.conditions]
        name_features |= encode_names(embedder.encoder, names, name_features, progress)
    training_pools = _split_by_source(base, trained.sources, ~trained.held_out)
    keeps_built_in, is_adapted = parent is not None and settings.keep_built_in, bool(embedder.adapter)
    probe = parent.probe if parent and keeps_built_in else fit_probe(training_pools, name_features, is_adapted)
    model = Model(
        **{field.name: getattr(embedder, field.name) for field in fields(Embedder)},
        atlas=atlas,
        probe=probe,
        prototypes=Prototypes.allocate([], probe),
        calibration=parent.calibration if parent else Calibration(),
        name_features=name_features,
        training=asdict(settings),
    )
    if parent:
        similarity = compute_unrelated_similarity([base], lambda pool: pool.embeddings.map_features)
        model = replace(model, calibration=replace(parent.calibration, min_reference_similarity=similarity))
    else:
        tuning = _collect_tuning_photos(trained, base, embed_sources(embedder, extra.tuning, progress))
        model = replace(model, calibration=fit_calibration(model, tuning, progress))
    if extra.probe:
        pools = [*training_pools, *(pool for pool in embed_sources(embedder, extra.probe, progress) if pool.photos)]
        probe = fit_probe(pools, name_features, is_adapted)
        model = replace(model, probe=probe, prototypes=Prototypes.allocate([], probe))
    if parent and keeps_built_in:
        own = summarize_conditions(model, training_pools, is_local=True)
        model = replace(model, prototypes=_merge_prototypes(parent.prototypes, own))
    elif few_shot:
        model = replace(model, prototypes=summarize_conditions(model, few_shot, is_local=False))
    return replace(model, atlas=_add_predictions(model, base.embeddings))


def embed_sources(embedder: Embedder, sources: Sequence[Source], progress: Progress) -> list[PhotoPool]:
    encoded = (encode_source(embedder.encoder, source, progress) for source in sources)
    return [PhotoPool(source.photos, embedder.embed_features(raw, _list_modalities(source))) for source, raw in encoded]


def summarize_conditions(model: Model, pools: Sequence[PhotoPool], is_local: bool) -> Prototypes:
    pool = PhotoPool.concatenate(pools)
    conditions, labels = np.unique(pool.labels, return_inverse=True)
    prototypes = build_prototypes(model, pool.embeddings, labels, conditions.tolist())
    return replace(prototypes, is_local=np.full(len(conditions), is_local))


def _list_modalities(source: Source) -> list[Any]:
    return [photo.metadata.kind for photo in source.photos]


def _split_by_source(pool: PhotoPool, sources: Ints, mask: Bools) -> list[PhotoPool]:
    return [pool.select(mask & (sources == source)) for source in np.unique(sources[mask])]


def _collect_tuning_photos(trained: TrainedEmbedder, base: PhotoPool, pools: Sequence[PhotoPool]) -> TuningPhotos:
    tuning = TuningPhotos([], [])
    for source, pool in enumerate(pools):
        pool = PhotoPool.concatenate([base.select(trained.held_out & (trained.sources == source)), pool])
        if pool.photos:
            (tuning.held_out if source in trained.sources else tuning.external).append(pool)
    return tuning


def _build_atlas(
    trained: TrainedEmbedder,
    base: PhotoPool,
    few_shot: Sequence[PhotoPool],
    settings: TrainingSettings,
    progress: Progress,
) -> Atlas:
    pool, added_count = PhotoPool.concatenate([base, *few_shot]), sum(len(each.photos) for each in few_shot)
    features = append_modality(pool.embeddings.map_features, pool.embeddings.modalities)
    clusters = trained.clusters
    if clusters is None:
        training_features = features[: len(base.photos)][~trained.held_out]
        clusters = fit_k_means(
            training_features, settings.get_cluster_count(len(set(base.labels)), len(training_features))
        )
    return build_atlas(
        pool.photos,
        features,
        np.pad(trained.held_out, (0, added_count)),
        np.pad(clusters, (0, added_count), constant_values=-1),
        progress,
        np.hstack([trained.sources, *(np.full(len(each.photos), index) for index, each in enumerate(few_shot))]),
    )


def _merge_prototypes(inherited: Prototypes, own: Prototypes) -> Prototypes:
    """Where both have a condition, the user's own photos replace the inherited ones."""
    own_keys = set(map(get_condition_key, own.conditions))
    kept = [label for label, name in enumerate(inherited.conditions) if get_condition_key(name) not in own_keys]
    arrays = ("means", "differentials", "comparable_counts", "name_features", "name_offsets", "name_weights")
    return Prototypes(
        [*(inherited.conditions[label] for label in kept), *own.conditions],
        **{name: np.concatenate([getattr(inherited, name)[:, kept], getattr(own, name)], axis=1) for name in arrays},
        is_local=np.concatenate([inherited.is_local[kept], own.is_local]),
    )


def _add_predictions(model: Model, base: Embeddings) -> Atlas:
    """Record the top conditions for each held-out photo. One that is not in the atlas is recorded as -1."""
    atlas, ranker = model.atlas, Ranker(model, model.create_empty_embeddings(), [], built_in=True)
    labels = {get_condition_key(name): label for label, name in enumerate(atlas.conditions)}
    class_labels = np.array([labels.get(get_condition_key(name), -1) for name in ranker.classes])
    rows, predictions = np.flatnonzero(atlas.held_out), atlas.predictions.copy()
    probabilities = ranker.score(base[rows]).probabilities
    top = np.argsort(-probabilities, axis=1)[:, :PREDICTION_COUNT]
    predictions[rows, : top.shape[1]] = np.where(np.take_along_axis(probabilities, top, 1) > 0, class_labels[top], -1)
    return replace(atlas, predictions=predictions)
