"""These run when SCAN_DATA names the directory that docs/accuracy.md describes. They read no `novel` or `external`."""

from dataclasses import replace

import numpy as np
import pytest

from scan_core import read_source
from scan_core.classifiers.ranker import Ranker
from scan_core.data.sources import Source
from scan_core.evaluation.evaluator import Evaluator
from scan_core.evaluation.libraries import PhotoPool
from scan_core.evaluation.ranking import RankingResult
from scan_core.evaluation.settings import EvaluationSettings
from scan_core.models.built_in import Prototypes
from scan_core.services.atlas_photos import match_photos


def create_pool(model, photos):
    return PhotoPool(photos, model.unpack(model.embed([photo.file for photo in photos])))


@pytest.fixture(scope="module")
def rare(model, real_photos):
    return Evaluator(model, Source(read_source(real_photos / "sd198").split("val").photos[::6]), "val")


@pytest.fixture(scope="module")
def common(model, real_photos):
    """Held-out patients of the trained conditions."""
    return create_pool(model, read_source(real_photos / "sd198").split("base_val").photos[::6])


def test_few_photos_are_enough_and_skin_is_not_refused(model, rare):
    assert rare.evaluate_episodes(EvaluationSettings(shot=3, queries=2, episodes=100)).metrics["accuracy"].mean > 0.78
    assert model.not_skin(rare.embeddings).sum() <= 1
    assert rare.embeddings.modalities.sum() <= 1


def test_an_empty_library_ranks_held_out_patients(model, common):
    ranker = Ranker(model, model.create_empty_embeddings(), [], built_in=True)
    result = RankingResult(common.labels.tolist(), ranker.classes, ranker.score(common.embeddings).probabilities)
    assert result.compute_accuracy(1).value > 0.4
    assert result.compute_accuracy(3).value > 0.6


def test_a_condition_with_one_photo_is_found_but_attracts_few_other_photos(model, rare, common):
    model = replace(model, prototypes=Prototypes.allocate([], model.probe))
    pool, random, found, attracted = PhotoPool(rare.photos, rare.embeddings), np.random.default_rng(0), [], []
    for condition in np.unique(pool.labels).tolist() * 3:
        library = pool.sample_library(random, {condition: 1})
        ranker = Ranker(model, pool.embeddings[library.support], [condition], built_in=True)
        own = ranker.score(pool.embeddings[library.queries[pool.labels[library.queries] == condition]]).probabilities
        found.extend((own > own[:, :1]).sum(axis=1) < 3)
        attracted.extend(ranker.score(common.embeddings).probabilities.argmax(axis=1) == 0)
    assert np.mean(found) > 0.5
    assert np.mean(attracted) < 0.03


def test_a_tight_box_does_not_make_a_photo_dermoscopic(model, real_photos):
    photos = read_source(real_photos / "fitzpatrick17k").split("val").photos[::8]
    rows = model.embed([photo.file for photo in photos], boxes=[(0.35, 0.35, 0.65, 0.65)] * len(photos))
    assert model.unpack(rows).modalities.sum() <= 2


def test_the_reference_photos_are_matched_to_the_atlas(model, real_photos):
    assert len(match_photos(model.atlas, real_photos)) == len(model.atlas.ids)
