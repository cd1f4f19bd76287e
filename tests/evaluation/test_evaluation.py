import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from scan_core import FewShotClassifier, ScanError, read_photo, read_source
from scan_core.atlas.clustering import compute_cluster_error
from scan_core.classifiers.base_learners import BASE_LEARNERS
from scan_core.classifiers.distribution_calibration import DistributionCalibration, signed_sqrt
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import PhotoMetadata
from scan_core.data.sources import Source
from scan_core.evaluation.episodes import EpisodeSampler
from scan_core.evaluation.evaluator import Evaluator
from scan_core.evaluation.intervals import Estimate, compute_wilson_interval
from scan_core.evaluation.metrics import Reliability, Separation, compute_episode_metrics
from scan_core.evaluation.settings import LEARNERS, EvaluationSettings
from scan_core.taxonomy import standardize_name
from tests.synthetic_images import PATTERNS, create_labelled_photos, encode_image, write_source

PHOTOS = [LabelledPhoto(None, f"C{n % 6}", PhotoMetadata(f"P{n * 7 % 50}")) for n in range(180)]


@given(way=st.integers(2, 5), shot=st.integers(1, 5), seed=st.integers(0, 99))
def test_no_patient_is_on_both_sides_even_under_another_label(way, shot, seed):
    (episode,), (repeated,) = (EpisodeSampler(PHOTOS).sample_episodes(way, shot, 5, 1, seed) for _ in range(2))
    support, queries = ([PHOTOS[row] for row in side] for side in (episode.support, episode.queries))
    assert not {photo.metadata.patient for photo in support} & {photo.metadata.patient for photo in queries}
    assert [photo.label for photo in queries] == [photo.label for photo in support[::shot] for _ in range(5)]
    assert len({*episode.support, *episode.queries}) == way * (shot + 5)
    assert (episode.queries == repeated.queries).all()


def test_an_episode_may_need_nearly_every_photo():
    photos = [
        LabelledPhoto(None, f"C{c}", PhotoMetadata(f"{c}/{min(n, 30 + n // 2)}")) for c in range(10) for n in range(120)
    ]
    assert len(EpisodeSampler(photos).sample_episodes(10, 115, 5, 3)) == 3


def test_too_few_photos_raise_with_the_counts():
    with pytest.raises(ScanError, match=r"need 5 conditions.*0 of 6 have that.*C0 has 30 photos in 25 groups"):
        EpisodeSampler(PHOTOS).sample_episodes(5, 26, 5, 1)


def test_a_small_class_is_padded_as_in_derm7pt_or_reported():
    sizes = {"large": 12, "padded": 8, "tiny": 4}
    photos = [LabelledPhoto(None, label) for label, size in sizes.items() for _ in range(size)]
    assert EpisodeSampler(photos, groups_apart=False).get_excluded_labels(5, 5) == ["padded", "tiny"]
    sampler = EpisodeSampler(photos, groups_apart=False, pad_classes=True)
    assert (sampler.get_padded_labels(5, 5), sampler.get_excluded_labels(5, 5)) == (["padded"], ["tiny"])
    for episode in sampler.sample_episodes(2, 5, 5, 10):
        counts = np.bincount([*episode.support, *episode.queries], minlength=20)
        assert (sorted(counts[:12]), sorted(counts[12:])) == ([0] * 2 + [1] * 10, [1] * 6 + [2] * 2)


def test_metrics_by_hand():
    metrics = compute_episode_metrics(np.array([0, 0, 1, 1, 2, 2]), np.array([0, 0, 0, 1, 2, 2]), 3)
    recall, precision = 5 / 6, (2 / 3 + 1 + 1) / 3
    assert metrics == pytest.approx(
        {
            "accuracy": 5 / 6,
            "sensitivity": recall,
            "specificity": (3 / 4 + 1 + 1) / 3,
            "f1": 2 * recall * precision / (recall + precision),
            "one_vs_rest_accuracy": (5 + 5 + 6) / 18,
        }
    )
    assert compute_cluster_error(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])) == 0.25
    assert Reliability.from_predictions(
        np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 1, 1, 0], bool)
    ).error == pytest.approx(0.05)
    assert Estimate.from_samples([0, 1, 0, 1]).margin == pytest.approx(1.96 * (1 / 3) ** 0.5 / 2)
    assert compute_wilson_interval(5, 5) == pytest.approx((0.5655, 1), abs=1e-4)


def test_separation_by_hand():
    separation = Separation.from_features(np.array([[1.0, 0], [0, 1], [-1, 0], [-1, 0]]), np.array([0, 0, 1, 1]))
    assert (separation.d_inter, separation.d_intra, separation.phi) == pytest.approx((2.5, 0.25, 10))


@pytest.fixture
def base():
    random = torch.Generator().manual_seed(0)
    centroids, labels = 2 * torch.randn(8, 12, generator=random), torch.arange(240) % 8
    return centroids[labels] + torch.randn(240, 12, generator=random), labels


def materialize_samples(samples):
    return samples.compute_products(torch.eye(12).expand(len(samples.support), 12, 12)).mT.numpy()


@pytest.mark.parametrize(("way", "shot"), [(2, 1), (5, 3)])
def test_batched_distribution_calibration_equals_scikit_learn(base, way, shot, monkeypatch):
    monkeypatch.setattr("scan_core.classifiers.logistic._TOLERANCE", 1e-6)
    features, labels = base
    support = torch.stack(
        [features[8 * e : 8 * (e + shot)].view(shot, 8, 12)[:, :way].transpose(0, 1) for e in range(3)]
    )
    support, targets = support.flatten(1, 2), torch.arange(way).repeat_interleave(shot)
    queries = features[-40:].expand(3, -1, -1)
    logits = DistributionCalibration(features, labels).compute_logits(support, targets, queries)
    samples, origin = DistributionCalibration(features, labels).calibrate(support, shot)
    for episode, rows in enumerate(materialize_samples(samples)):
        reference = LogisticRegression(max_iter=1000, tol=1e-7).fit(rows, samples.expand_labels(targets))
        expected = reference.predict_proba(signed_sqrt(queries[episode]) - origin[episode])
        assert logits[episode].softmax(dim=1).numpy() == pytest.approx(expected, abs=0.02)


def test_the_samples_have_the_calibrated_mean_and_covariance(base, monkeypatch):
    monkeypatch.setattr("scan_core.classifiers.distribution_calibration.SAMPLES_PER_CLASS", 40_000)
    features, labels = base
    samples, origin = DistributionCalibration(features, labels).calibrate(features[None, :1], 1)
    classes, root = [signed_sqrt(features[labels == n]).numpy() for n in range(8)], signed_sqrt(features[0]).numpy()
    nearest = sorted(classes, key=lambda rows: np.linalg.norm(rows.mean(axis=0) - root))[:2]
    sampled = materialize_samples(samples)[0, 1:] + origin[0].numpy()
    assert sampled.mean(axis=0) == pytest.approx((root + sum(rows.mean(axis=0) for rows in nearest)) / 3, abs=0.02)
    assert np.cov(sampled.T) == pytest.approx(sum(np.cov(rows.T) for rows in nearest) / 2 + 0.21, abs=0.03)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    directory = write_source(tmp_path_factory.mktemp("source"), 6)
    rows = [
        f"{name}/{pattern}{n}/{pattern}-{n}.jpg,{name},{'novel' if n < 4 else 'base'},{pattern}{n},{1 + n % 2}"
        for name, pattern in PATTERNS.items()
        for n in range(6)
    ]
    (directory / "labels.csv").write_text("\n".join(["path,label,split,group,skin_type", *rows]))
    return directory


SMALL_EPISODES = ("--shot", 2, "--queries", 2, "--episodes", 5)


@pytest.mark.parametrize("learner", BASE_LEARNERS)
@pytest.mark.parametrize("shot", [1, 3])
def test_each_base_learner_is_exact_when_every_feature_separates_the_classes(learner, shot):
    """Class c has all its features within 0.1 of c, so any split that a decision tree picks is correct."""
    random, support_labels, targets = np.random.default_rng(0), np.arange(3).repeat(shot), np.arange(3).repeat(20)
    support, queries = (
        labels[:, None] + random.uniform(-0.1, 0.1, (len(labels), 50)) for labels in (support_labels, targets)
    )
    assert BASE_LEARNERS[learner](support, support_labels, queries).tolist() == targets.tolist()


@pytest.mark.parametrize("learner", [name for name in LEARNERS if name != "tree"])
def test_each_learner_separates_synthetic_conditions(scan, source, learner):
    record = json.loads(scan("evaluate", source, *SMALL_EPISODES, "--episodes", 40, "--learner", learner, "--json")[1])
    assert (record["split"], record["photos"], record["way"], record["learner"]) == ("novel", 12, 3, learner)
    assert record["accuracy"] > 0.6
    assert set(record["by_skin_type"]) == {"1", "2"}


def test_a_protocol_is_one_flag(scan, source):
    record = json.loads(
        scan("evaluate", source, *SMALL_EPISODES, "--protocol", "representative", "--augment", 1, "--json")[1]
    )
    assert [record[key] for key in ("learner", "normalise", "use_names", "groups_apart")] == [
        "logistic",
        True,
        False,
        False,
    ]
    assert "one-vs-rest accuracy" in scan("evaluate", source, *SMALL_EPISODES, "--protocol", "scan")[1]


def test_the_table_and_the_report(scan, source, tmp_path):
    status, output, _ = scan(
        "evaluate", source, *SMALL_EPISODES, "--against", "default", "--report", tmp_path / "r.html"
    )
    assert status == 0
    assert all(text in output for text in ("3-way 2-shot", "paired gain", "0.0 ± 0.0", "D_inter", "By skin type"))
    assert all(text in (tmp_path / "r.html").read_text() for text in ("✓ right", "Reliability, 3-way 2-shot"))


def test_the_report_replaces_only_an_earlier_report(scan, source, tmp_path):
    (tmp_path / "notes.html").write_text("my notes")
    status, _, errors = scan("evaluate", source, "--ranking-only", "--report", tmp_path / "notes.html")
    assert (status, "not replaced" in errors, (tmp_path / "notes.html").read_text()) == (1, True, "my notes")
    assert [scan("evaluate", source, "--ranking-only", "--report", tmp_path / "r.html")[0] for _ in range(2)] == [0, 0]
    assert "Confusion matrix" in (tmp_path / "r.html").read_text()


def write_table(path, source, labels):
    """Label the first photos of each pattern: `labels` maps a name in PATTERNS to one label for each photo."""
    rows = [
        f"{source}/{name}/{PATTERNS[name]}{seed}/{PATTERNS[name]}-{seed}.jpg,{label}"
        for name, photo_labels in labels.items()
        for seed, label in enumerate(photo_labels)
    ]
    path.write_text("\n".join(["path,label", *rows]))
    return path


def test_synonyms_are_merged_and_an_excluded_class_is_reported(scan, source, tmp_path):
    labels = {"Dark spot": ["BCC", "Basal cell carcinoma"] * 2, "Red ring": ["Ring"] * 4, "Scaly patch": ["Patch"] * 3}
    table = write_table(tmp_path / "labels.csv", source, labels)
    _, output, errors = scan("evaluate", table, *SMALL_EPISODES, "--way", 2, "--json")
    assert (json.loads(output)["classes"], json.loads(output)["excluded_classes"]) == (3, ["Patch"])
    assert "cannot supply 2 support and 2 query photos: Patch" in errors
    _, _, errors = scan("evaluate", table, *SMALL_EPISODES, "--way", 2, "--protocol", "representative")
    assert "1 of 4 have that" in errors


def test_the_ranking_equals_the_classifiers(scan, source, model, tmp_path):
    paths = [source / f"Dark spot/spot{seed}/spot-{seed}.jpg" for seed in range(3)]
    classifier = FewShotClassifier(model, built_in=True).fit([], [])
    first, second = classifier.classes_[np.argsort(-classifier.predict_proba(model.embed(paths)))[:2, :3].diagonal()]
    labels = [f'"{first}"', f'"{second}"', "Not a built-in condition"]
    table = write_table(tmp_path / "labels.csv", source, {"Dark spot": labels})
    ranking = json.loads(scan("evaluate", table, "--ranking-only", "--json")[1])["ranking"]
    assert (ranking["photo_top_3"], ranking["unranked_photos"]) == (pytest.approx(2 / 3), 1)
    assert ranking["confusion"][standardize_name(first)][standardize_name(first)] == 1


def test_a_resized_copy_is_never_a_query_for_its_original(model, source, tmp_path):
    photos = [replace(photo, split="", metadata=PhotoMetadata()) for photo in read_source(source).split("novel").photos]
    copies = [
        replace(photo, file=PhotoFile.from_bytes(f"copy{index}", encode_image(read_photo(photo.file).reduce(2))))
        for index, photo in enumerate(photos)
    ]
    evaluation = Evaluator(model, Source(photos + copies)).evaluate_episodes(EvaluationSettings(3, 2, 2, 20))
    assert len(evaluation.photos) == 24
    assert all(set(each.support % 12).isdisjoint(each.queries % 12) for each in evaluation.episodes)


def test_the_default_split_is_test_where_there_is_no_novel(model):
    photos = [
        replace(p, split=name)
        for name, p in zip(("train", "test"), create_labelled_photos("Dark spot", range(2)), strict=True)
    ]
    assert [photo.split for photo in Evaluator(model, Source(photos)).photos] == ["test"]
