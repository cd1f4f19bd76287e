"""Running a model on episodes, and on the ranking of its built-in conditions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import torch

from scan_core.arrays import Floats, Ints
from scan_core.atlas.photo_ids import DIGEST_LENGTH
from scan_core.classifiers.prior import ClinicPrior
from scan_core.classifiers.ranker import Ranker
from scan_core.data.sources import Source, merge_synonyms
from scan_core.errors import ScanError
from scan_core.evaluation.episodes import Episode, EpisodeSampler
from scan_core.evaluation.evaluation import Evaluation
from scan_core.evaluation.grouping import merge_duplicate_groups
from scan_core.evaluation.metrics import Separation
from scan_core.evaluation.ranking import RankingResult
from scan_core.evaluation.results import ModelResults
from scan_core.evaluation.settings import EvaluationSettings
from scan_core.models.embedding import Embeddings
from scan_core.models.encoders.feature_cache import encode_source
from scan_core.models.model import Model
from scan_core.progress import Progress, ignore_progress
lazy from scan_core.evaluation.learners import predict_with_base_learner, predict_with_calibration
lazy from scan_core.models.encoders.augmentation import encode_augmented

_TEST_SPLITS = ("novel", "test", "testing")


class Evaluator:
    """Encodes one split of a source once. The same settings give every model the same episodes."""

    def __init__(
        self,
        model: Model,
        source: Source,
        split: str | None = None,
        progress: Progress = ignore_progress,
        paper_protocol: bool = False,
    ) -> None:
        """With `paper_protocol` the publisher's classes are kept; otherwise synonyms are merged, as in teaching."""
        self.model, self.progress, self._all_splits = model, progress, source
        self.split = split or _get_default_split(source)
        photos = merge_duplicate_groups(source.split(self.split).photos, progress)
        source = replace(source, photos=photos if paper_protocol else merge_synonyms(photos))
        self.source, self.raw = encode_source(model.encoder, source, progress)
        self.photos = self.source.photos
        if not self.photos:
            raise ScanError(" ".join(["None of the photos could be read.", *self.source.problems[:3]]))
        self.labels = np.array([photo.label for photo in self.photos])
        self._augmented_views: list[Floats] = []

    @cached_property
    def embeddings(self) -> Embeddings:
        return self.model.embed_features(self.raw, [photo.metadata.kind for photo in self.photos])

    @cached_property
    def training_photo_count(self) -> int:
        """The number of these photos that the model was trained on."""
        atlas = self.model.atlas
        digests = {digest for digest, held_out in zip(atlas.digests, atlas.held_out, strict=True) if not held_out}
        return sum(photo.original_sha256[:DIGEST_LENGTH] in digests for photo in self.photos)

    def evaluate(self, episode_settings: Sequence[EvaluationSettings], prior: ClinicPrior | None) -> ModelResults:
        """Run each of `episode_settings`, and the built-in ranking under `prior` if there is one."""
        evaluations = [self.evaluate_episodes(settings) for settings in episode_settings]
        ranking = self.evaluate_ranking(prior) if prior else None
        photo_counts = len(self.photos), self.training_photo_count
        return ModelResults(self.model.version, self.split, *photo_counts, evaluations, ranking)

    def evaluate_episodes(self, settings: EvaluationSettings) -> Evaluation:
        settings = replace(settings, use_names=settings.use_names and self.model.text_prior is not None)
        sampler = EpisodeSampler(self.photos, settings.groups_apart, pad_classes=settings.protocol == "scan")
        shot, queries = settings.shot, settings.queries
        episodes = sampler.sample_episodes(settings.way, shot, queries, settings.episodes, settings.seed)
        outputs = []
        for output in self._run_learner(episodes, settings):
            outputs.append(output)
            self.progress(f"{settings.way}-way {shot}-shot", len(outputs), len(episodes))
        stacked: NDArray[Any] = np.array(outputs)
        has_probabilities = settings.learner == "product"
        features = self.raw if self.model.backbone else self.embeddings.vectors
        return Evaluation(
            self.model,
            self.split,
            settings,
            self.photos,
            episodes,
            predictions=stacked.argmax(axis=2) if has_probabilities else stacked,
            confidence=stacked.max(axis=2) if has_probabilities else None,
            separation=Separation.from_features(features, np.unique(self.labels, return_inverse=True)[1]),
            excluded_labels=sampler.get_excluded_labels(shot, queries),
            padded_labels=sampler.get_padded_labels(shot, queries),
        )

    def evaluate_ranking(self, prior: ClinicPrior | None = None) -> RankingResult:
        return rank_built_in_conditions(self.model, self.embeddings, self.labels.tolist(), prior)

    def _run_learner(self, episodes: Sequence[Episode], settings: EvaluationSettings) -> Iterator[Floats | Ints]:
        """For each episode, the product's probabilities [queries, way], or another learner's predictions [queries]."""
        if settings.learner == "product":
            return (self._predict_probabilities(episode, settings) for episode in episodes)
        if settings.learner == "calibration":
            return predict_with_calibration(torch.from_numpy(self.raw), *self._base_features, episodes, settings)
        for seed in range(len(self._augmented_views), settings.augment):
            self._augmented_views.append(encode_augmented(self.model.encoder, self.photos, seed, self.progress))
        views = np.stack([self.raw, *self._augmented_views[: settings.augment]])
        return predict_with_base_learner(views, episodes, settings)

    def _predict_probabilities(self, episode: Episode, settings: EvaluationSettings) -> Floats:
        labels = self.labels[episode.support].tolist()
        ranker = Ranker(self.model, self.embeddings[episode.support], labels, use_names=settings.use_names)
        return ranker.score(self.embeddings[episode.queries]).probabilities[:, ranker.labels[:: settings.shot]]

    @cached_property
    def _base_features(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The raw features and class indices of the source's `base` split."""
        if "base" not in self._all_splits.splits:
            raise ScanError("Distribution Calibration needs base conditions, but no photo has the split “base”.")
        base, features = encode_source(self.model.encoder, self._all_splits.split("base"), self.progress)
        labels = np.unique([photo.label for photo in base.photos], return_inverse=True)[1]
        return torch.from_numpy(features), torch.from_numpy(labels)


def _get_default_split(source: Source) -> str | None:
    if not source.splits:
        return None
    return next((name for name in _TEST_SPLITS if name in source.splits), _TEST_SPLITS[0])


def rank_built_in_conditions(
    model: Model, embeddings: Embeddings, labels: Sequence[str], prior: ClinicPrior | None = None
) -> RankingResult:
    """The ranking that an empty library gives for each of `embeddings`."""
    ranker = Ranker(model, embeddings[:0], [], built_in=True, prior=prior)
    return RankingResult(labels, ranker.classes, ranker.score(embeddings).probabilities)
