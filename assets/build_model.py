"""Rebuild the default model: python assets/build_model.py DATA

DATA holds a directory with a labels.csv for each of `DATA_SETS`. See docs/model-card.md.
"""

import argparse
import csv
import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from app.cli.terminal import show_progress_bars
from scan_core.classifiers.age import AGES_FILE
from scan_core.data.decoding import read_photo
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Box, Modality
from scan_core.data.sources import Source, read_source
from scan_core.models.serialization import get_default_model_directory, save_model
from scan_core.paths import get_assets_directory, get_cache_directory
from scan_core.training.adaptation import get_default_adapter_epochs
from scan_core.training.finalization import ExtraPhotos
from scan_core.training.settings import TrainingSettings
from scan_core.training.train import train

DATA_SETS = ("sd198", "milk10k", "ham10000", "isic-archive", "fitzpatrick17k", "pad-ufes-20")
# The most photos of one condition that each data set contributes to a split and modality. The adapter gets more.
_MAX_HELD_OUT_COUNTS = {("base_val", modality): 25 for modality in Modality}
MAX_PHOTO_COUNTS = _MAX_HELD_OUT_COUNTS | {("base", modality): 100 for modality in Modality}
MAX_ADAPTER_PHOTO_COUNTS = _MAX_HELD_OUT_COUNTS | {("base", Modality.DERMOSCOPIC): 150}
CLUSTER_COUNT = 240
_MIN_AGE_COUNT = 20


def load_sources(data_directory: Path, max_counts: Mapping[Any, int] = MAX_PHOTO_COUNTS) -> dict[str, Source]:
    sources = {name: _limit_photos(read_source(data_directory / name).photos, max_counts) for name in DATA_SETS}
    sources["sd198"] = [_crop_banner(photo) if photo.split == "base" else photo for photo in sources["sd198"]]
    return {name: Source(photos) for name, photos in sources.items()}


def select_splits(source: Source, *splits: str) -> Source:
    return Source([photo for photo in source.photos if photo.split in splits])


def _limit_photos(photos: Sequence[LabelledPhoto], max_counts: Mapping[Any, int]) -> list[LabelledPhoto]:
    """Apply `max_counts`, by split and modality, to a pseudo-random order that depends only on the file names."""
    counts, selected = Counter[object](), []
    for photo in sorted(photos, key=lambda photo: hashlib.sha256(photo.file.name.encode()).digest()):
        counts[key := (photo.split, photo.label, photo.metadata.kind)] += 1
        if counts[key] <= max_counts.get((photo.split, photo.metadata.kind), len(photos)):
            selected.append(photo)
    return selected


def _crop_banner(photo: LabelledPhoto) -> LabelledPhoto:
    """SD-198's photos have a grey banner along the lower edge. Left in, its height decides the sub-clusters."""
    pixels = np.asarray(read_photo(photo.file), np.int16)
    is_grey = ((np.ptp(pixels, axis=2) < 20) & (pixels.min(axis=2) > 170)).mean(axis=1) > 0.8
    row_count = int(is_grey[::-1].argmin())
    box = Box(0, 0, 1, round(max(0.75, 1 - (row_count + 2) / len(pixels)), 3)) if row_count else None
    return replace(photo, metadata=replace(photo.metadata, box=box))


def write_age_table(sources: Sequence[Source], path: Path) -> None:
    """Write the mean and standard deviation of age for each base condition, counting each group once."""
    ages = defaultdict[str, dict[str, float]](dict)
    for photo in (photo for source in sources for photo in select_splits(source, "base").photos):
        if photo.age is not None:
            ages[photo.label][photo.metadata.patient] = photo.age
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["condition", "mean", "deviation", "lesions"])
        for label, by_group in sorted(ages.items()):
            if len(values := list(by_group.values())) >= _MIN_AGE_COUNT:
                writer.writerow([label, f"{np.mean(values):.1f}", f"{np.std(values, ddof=1):.1f}", len(values)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--adapter-epochs", type=int, help="by default 2 on a CPU and 10 on a graphics card")
    arguments = parser.parse_args()
    adapter_sources = list(load_sources(arguments.data, MAX_ADAPTER_PHOTO_COUNTS).values())
    sources = [Source(_limit_photos(source.photos, MAX_PHOTO_COUNTS)) for source in adapter_sources]
    adapter_epochs = get_default_adapter_epochs() if arguments.adapter_epochs is None else arguments.adapter_epochs
    settings = TrainingSettings.from_defaults(clusters=CLUSTER_COUNT, adapter_epochs=adapter_epochs)
    extra = ExtraPhotos(
        adapter=adapter_sources,
        few_shot=[select_splits(source, "val", "novel") for source in sources],
        probe=[select_splits(source, "external_val") for source in sources],
    )
    with show_progress_bars() as progress:
        outcome = train(
            sources, get_cache_directory() / "default-model", settings, progress, inherit=False, extra=extra
        )
    if outcome:
        save_model(outcome.model, get_default_model_directory())
        write_age_table(adapter_sources, get_assets_directory() / AGES_FILE)


if __name__ == "__main__":
    main()
