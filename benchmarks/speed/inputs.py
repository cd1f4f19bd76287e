"""The photos and libraries that the benchmark runs on. Each is created on first use, in a temporary directory."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from scan_core import Clinic, Library, load_model, read_source
from scan_core.data.deduplication import Fingerprint
from scan_core.data.files import PhotoFile
from scan_core.data.jpeg import create_thumbnail
from scan_core.data.metadata import PhotoMetadata
from scan_core.models.model import Model
from scan_core.storage.feature_cache import FeatureCache
from scan_core.storage.records import compute_sha256, serialize_metadata
from scan_core.taxonomy import load_conditions

LARGE_PHOTO_COUNT = 6
SMALL_LIBRARY_CONDITION_COUNT = SMALL_LIBRARY_SHOT_COUNT = 5
SYNTHETIC_CONDITION_COUNT = 200
MAX_FULL_SIZE_PHOTO_COUNT = 10_000
"""A larger synthetic library stores tiny photos, to save disk space."""
_TINY_SIDE = 16
_LARGE_WIDTH, _LARGE_HEIGHT = 4000, 3000
_FEATURE_NOISE = 0.5


@dataclass(frozen=True)
class Inputs:
    data_directory: Path
    work_directory: Path

    @cached_property
    def model(self) -> Model:
        return load_model()

    def list_small_photos(self, count: int) -> list[Path]:
        """Return real JPEGs of about 320 px."""
        directories = (self.data_directory / name for name in ("pad-ufes-20", "fitzpatrick17k", "isic2018"))
        paths = [path for directory in directories for path in sorted(directory.glob("images/*/*.jpg"))]
        if len(paths) < count:
            raise FileNotFoundError(f"{self.data_directory} has {len(paths)} JPEG photos; {count} are needed.")
        return paths[:count]

    @cached_property
    def large_photos(self) -> list[Path]:
        """Small photos enlarged to 12 MP, with noise that gives them the file size of a phone's."""
        noise = np.random.default_rng(0).integers(-7, 8, (_LARGE_HEIGHT, _LARGE_WIDTH, 1), np.int16)
        paths = []
        for index, source_path in enumerate(self.list_small_photos(60 * LARGE_PHOTO_COUNT)[7::60]):
            pixels = np.asarray(Image.open(source_path).convert("RGB").resize((_LARGE_WIDTH, _LARGE_HEIGHT))) + noise
            paths.append(self.work_directory / f"large-{index}.jpg")
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(paths[-1], quality=92)
        return paths

    @cached_property
    def small_source(self) -> Path:
        """A directory of real photos, laid out as condition/patient/photo."""
        source_directory = self.work_directory / "source"
        conditions = sorted((self.data_directory / "fitzpatrick17k/images").iterdir())[::2]
        for condition in conditions[:SMALL_LIBRARY_CONDITION_COUNT]:
            for path in sorted(condition.iterdir())[:SMALL_LIBRARY_SHOT_COUNT]:
                patient_directory = source_directory / condition.name / path.stem
                patient_directory.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, patient_directory)
        return source_directory

    @cached_property
    def _small_library(self) -> Path:
        path = self.work_directory / "small.sqlite"
        with closing(Library.open(path)) as library:
            Clinic(library, self.model).teach(read_source(self.small_source).photos)
        return path

    def copy_small_library(self) -> Path:
        """Return a new library that has been taught `small_source`."""
        return Path(shutil.copy(self._small_library, tempfile.mkdtemp(dir=self.work_directory)))

    def get_synthetic_library(self, photo_count: int) -> Path:
        """Return a library whose cached features and fingerprints are random variations of the small library's.

        Each photo has its own patient. Calls with the same `photo_count` share one file.
        """
        path = self.work_directory / f"synthetic-{photo_count}.sqlite"
        if not path.exists():
            with closing(Library.open(path)) as library, library.database.write_transaction():
                self._add_synthetic_photos(library, photo_count)
        return path

    def _add_synthetic_photos(self, library: Library, photo_count: int) -> None:
        generator, encoder_key = np.random.default_rng(0), self.model.encoder.spec.key
        with closing(Library.open(self._small_library)) as small_library:
            originals = small_library.list_photos()
            features = np.array(FeatureCache(small_library.database, encoder_key).get_photo_features(originals))
            jpegs = [small_library.get_jpeg(photo.id) for photo in originals]
        if photo_count > MAX_FULL_SIZE_PHOTO_COUNT:
            jpegs = [create_thumbnail(PhotoFile.from_bytes("", jpeg), _TINY_SIDE) for jpeg in jpegs]
        images = [Image.open(path).convert("L") for path in self.list_small_photos(SYNTHETIC_CONDITION_COUNT)]
        conditions = [library.ensure_condition(row.name) for row in load_conditions()[:SYNTHETIC_CONDITION_COUNT]]
        centroids = features[np.arange(len(conditions)) % len(features)]
        centroids *= generator.normal(1, _FEATURE_NOISE, centroids.shape)
        cache, fingerprints = FeatureCache(library.database, encoder_key), {}
        with library.record_operation("import", "Imported synthetic photos"):
            for index in range(photo_count):
                label = index % len(conditions)
                jpeg, metadata = jpegs[label % len(jpegs)] + index.to_bytes(4), PhotoMetadata(patient=f"P{index}")
                digest = compute_sha256(jpeg)
                columns = {"condition_id": conditions[label].id, "file_name": f"{index}.jpg", "sha256": digest}
                photo_id = library.insert_photo_row(
                    jpeg, **columns, stored_sha256=digest, **serialize_metadata(metadata)
                )
                noise = 1 + _FEATURE_NOISE * generator.standard_normal(features.shape[1], np.float32)
                cache.store_photo_features(library.get_photo(photo_id), centroids[label] * noise)
                fingerprints[photo_id] = _fingerprint_random_crop(images[label], generator)
        library.set_fingerprints(fingerprints)


@contextmanager
def create_inputs(data_directory: Path) -> Iterator[Inputs]:
    """Also point this process and its children at a temporary home and cache, with no ISIC Archive."""
    with tempfile.TemporaryDirectory() as directory:
        environment = {"SCAN_HOME": f"{directory}/home", "SCAN_CACHE": f"{directory}/cache"}
        with patch.dict(os.environ, environment, SCAN_ISIC_API="no-archive:"):
            inputs = Inputs(data_directory.resolve(), Path(directory))
            inputs.model.encoder.warm_up()  # Fills the cache, so that no timed start compiles the encoder.
            yield inputs


def _fingerprint_random_crop(image: Image.Image, generator: np.random.Generator) -> Fingerprint:
    """Unlike noise, a crop has a photo's spectrum, so that it collides in the hash tables as photos do."""
    width, height = generator.integers(40, 100, 2).tolist()
    left, top = generator.integers(0, (image.width - width, image.height - height)).tolist()
    return image.resize((32, 32), Image.Resampling.LANCZOS, (left, top, left + width, top + height)).tobytes()
