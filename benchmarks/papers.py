"""Both papers' experiments, and the default model on the SCAN paper's episodes: python -m benchmarks.papers DATA"""

import hashlib
import re
from collections.abc import Sequence
from functools import partial
from itertools import groupby, product
from typing import Any

import numpy as np
import torch

from benchmarks.backbone_runs import (
    EPISODE_SIZES,
    RUN_NAMES,
    create_trainer,
    evaluate_features,
    extract_features,
    summarize_run,
)
from benchmarks.concurrent_training import GraphedTrainer, train_epoch_concurrently
from benchmarks.results import Results, create_parser
from scan_core import load_model, read_source
from scan_core.data.sources import Source
from scan_core.evaluation.evaluator import Evaluator
from scan_core.evaluation.settings import EvaluationSettings
from scan_core.models.encoders.backbones import get_resize_side
from scan_core.models.encoders.encoder import load_square_pixels
from scan_core.paths import get_cache_directory
from scan_core.training.settings import TrainingSettings
from scan_core.training.train import train
from scan_core.training.trainer import Trainer

PAPER_EPOCH_COUNT = 800
BASE_LEARNERS = ("logistic", "svm", "tree", "neighbours")
IMAGE_SIZE = 80
_UNTRAINED_RUN = "conv4/baseline/0"


def measure_backbones(source: Source, results: Results, names: Sequence[str], epoch_count: int) -> None:
    """Save an entry "backbone/variant/seed@epoch_count" for each run in `names`.

    Except on CUDA, a run has a checkpoint in the cache directory, from which it resumes or is extended.
    """
    side = get_resize_side(IMAGE_SIZE)
    photos = {split: source.split(split).photos for split in ("base", "novel")}
    pixels = {
        split: torch.from_numpy(np.stack([load_square_pixels(photo.file, None, side) for photo in photos[split]]))
        for split in photos
    }

    def evaluate_trainer(trainer: Trainer) -> dict[str, Any]:
        features = {split: extract_features(trainer, pixels[split]) for split in pixels}
        entry = summarize_run(trainer, features, photos) if trainer.history else {}
        return entry | {f"{way}-{shot}": evaluate_features(features, photos, way, shot) for way, shot in EPISODE_SIZES}

    create = partial(create_trainer, epoch_count=epoch_count, pixels=pixels["base"], photos=photos["base"])
    results.measure(f"{_UNTRAINED_RUN}@0", lambda: evaluate_trainer(create(_UNTRAINED_RUN)))
    digest = hashlib.sha256(pixels["base"].numpy()).hexdigest()
    pending_names = (name for name in names if results.is_pending(f"{name}@{epoch_count}"))
    for _, group in groupby(pending_names, key=lambda name: name.partition("/")[0]):
        trainers = {name: create(name) for name in group}
        has_graphs = all(
            each.device.type == "cuda" and each.autocast_dtype != torch.float16 for each in trainers.values()
        )
        if has_graphs:
            runners = [GraphedTrainer(trainer) for trainer in trainers.values()]
            for _ in range(epoch_count):
                train_epoch_concurrently(runners)
        for name, trainer in trainers.items():
            if not has_graphs:
                trainer.run(get_cache_directory() / "benchmarks" / name, digest)
            results.save_entry(f"{name}@{epoch_count}", evaluate_trainer(trainer))


def measure_episodes(
    evaluator: Evaluator, sizes: Sequence[tuple[int, int]], protocol: str, **overrides: Any
) -> dict[str, Any]:
    """By "way-shot": each metric's mean and margin, and the number of conditions that could take part."""
    entry = {}
    for way, shot in sizes:
        settings = EvaluationSettings.from_protocol(protocol, way=way, shot=shot, **overrides)
        evaluation = evaluator.evaluate_episodes(settings)
        metrics = {name: [estimate.mean, estimate.margin] for name, estimate in evaluation.metrics.items()}
        class_count = len(set(evaluator.labels)) - len(evaluation.excluded_labels)
        entry[f"{way}-{shot}"] = metrics | {"classes": class_count}
    return entry


def measure_default_model(source: Source) -> dict[str, Any]:
    """Only the episode's own conditions compete: the built-in ones take no part."""
    evaluator = Evaluator(load_model(), source, paper_protocol=True)
    entry: dict[str, Any] = {"model": evaluator.model.version}
    for sampling, names in product(("free", "apart"), ("names", "no names")):
        overrides = {"groups_apart": sampling == "apart", "use_names": names == "names"}
        entry[f"{sampling}/{names}"] = measure_episodes(evaluator, EPISODE_SIZES, "product", **overrides)
    return entry


def measure_second_paper(source: Source, method: str) -> dict[str, Any]:
    """By learner and variant: 2-way top-1 accuracy at 1 and 5 shots."""
    settings = TrainingSettings.from_defaults(method, "conv64", image_size=IMAGE_SIZE, epochs=90, max_degrees=0)
    outcome = train([source], get_cache_directory() / "benchmarks" / f"conv64-{method}", settings)
    assert outcome is not None
    evaluator = Evaluator(outcome.model, source, paper_protocol=True)
    variants = {"plain": (False, 0), "normalised": (True, 0), "augmented": (True, 5)}
    entry = {}
    for learner, variant in [("prototypes", "plain")] if method == "protonet" else product(BASE_LEARNERS, variants):
        overrides = dict(zip(("normalise", "augment"), variants[variant], strict=True))
        sizes = measure_episodes(evaluator, [(2, 1), (2, 5)], "representative", learner=learner, **overrides)
        entry[f"{learner}/{variant}"] = [metrics["accuracy"][0] for metrics in sizes.values()]
    return entry


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--epochs", type=int, default=PAPER_EPOCH_COUNT, help="of each run from scratch on SD-198")
    parser.add_argument("--runs", metavar="REGEX", default=".", help="selects among their names: backbone/variant/seed")
    arguments = parser.parse_args()
    results = Results("papers", arguments.again)
    sd198, isic = read_source(arguments.data / "sd198/paper.csv"), read_source(arguments.data / "isic2018")
    results.measure("default", measure_default_model, sd198)
    for method in ("representative", "protonet"):
        results.measure(f"conv64/{method}", measure_second_paper, isic, method)
    measure_backbones(sd198, results, [name for name in RUN_NAMES if re.search(arguments.runs, name)], arguments.epochs)


if __name__ == "__main__":
    main()
