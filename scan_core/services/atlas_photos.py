"""Locating the files of the atlas's photos on this computer: downloads, and the user's own copies of the data sets."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from scan_core.atlas.atlas import Atlas
from scan_core.atlas.photo_ids import DIGEST_LENGTH, compute_photo_id
from scan_core.data.download_store import LicensePolicy, get_atlas_store, load_license_policy
from scan_core.data.files import PhotoFile, collect_photo_files, is_table
from scan_core.data.isic import ISIC_ID
from scan_core.data.sources import read_source
from scan_core.errors import PhotoError, ScanError
from scan_core.models.model import Model
from scan_core.paths import get_data_directory, write_atomically
from scan_core.services.background_job import BackgroundJob, JobState
from scan_core.services.downloads import (
    ESTIMATED_THUMBNAIL_BYTES,
    download_thumbnails,
    list_pending_ids,
    sort_public_ids,
)
from scan_core.services.examples import ExamplePhoto, download_examples, load_examples
from scan_core.storage.records import compute_sha256
from scan_core.taxonomy import get_condition_key


@dataclass(frozen=True)
class AtlasPhoto:
    file: PhotoFile
    credit: str = ""


@dataclass(frozen=True)
class DownloadSummary:
    state: JobState
    """The state of this process's atlas download."""
    error: str
    policy: LicensePolicy
    public_count: int
    """How many of the atlas's photos are in the ISIC Archive."""
    pending_count: int
    """How many of those have not been tried and have no local copy."""
    missing_count: int
    photo_count: int
    """How many points have a photo, from any source."""

    @property
    def pending_megabytes(self) -> int:
        return math.ceil(self.pending_count * ESTIMATED_THUMBNAIL_BYTES / 1e6)


class ReferencePhotos:
    """The photos of one model's atlas, and the jobs that download them. Thread-safe.

    Downloads are visible as soon as they are stored, also those of another process.

    Args:
        use_local_files: If false, only downloads are used. A public demo must not serve other files.
        directories: Searched in addition to the remembered ones.
    """

    def __init__(self, model: Model, use_local_files: bool = True, directories: Sequence[Path] = ()) -> None:
        self.atlas, self._store = model.atlas, get_atlas_store()
        self.atlas_download = BackgroundJob(lambda progress: download_thumbnails(self._list_remote_ids(), progress))
        self.example_download = BackgroundJob(partial(download_examples, self.atlas))
        # A format 1 model stores the paths that it was trained on.
        training_paths = map(Path, model.training.get("photo_paths", ()))
        self._directories = [*training_paths, *load_photo_directories(), *directories] if use_local_files else []
        self._credits: dict[str, str] = {}

    @cached_property
    def public_ids(self) -> list[str]:
        """The ids that can be downloaded."""
        return sort_public_ids(self.atlas)

    @cached_property
    def local_files(self) -> dict[int, PhotoFile]:
        """The user's own copies, by point."""
        files: dict[int, PhotoFile] = {}
        for directory in self._directories:
            with suppress(ScanError):  # The directory can be on a drive that is not mounted.
                files |= match_photos(self.atlas, directory)
        return files

    @property
    def points(self) -> frozenset[int]:
        """The points that have a photo."""
        return frozenset(self.get_credits())

    def get_credits(self) -> dict[int, str]:
        """Return the credit of each point that has a photo. It is "" for a file that was not downloaded."""
        policy = load_license_policy()
        credits = {isic_id: self._read_credit(isic_id) for isic_id in self._store.list_ids()}
        return dict.fromkeys(self.local_files, "") | {
            point: credit
            for point, photo_id in enumerate(self.atlas.ids)
            if (credit := credits.get(photo_id)) and policy.allows(credit)
        }

    def get_photo(self, point: int) -> AtlasPhoto | None:
        """Return the photo of `point`, or None if it is not on this computer or `point` is out of range."""
        if not 0 <= point < len(self.atlas.ids):
            return None
        path = self._store.get_path(self.atlas.ids[point])
        credit = self._read_credit(self.atlas.ids[point]) if path.exists() else ""
        if point in self.local_files:
            return AtlasPhoto(self.local_files[point], credit)
        return (
            AtlasPhoto(PhotoFile.from_path(path), credit) if credit and load_license_policy().allows(credit) else None
        )

    def add_directory(self, directory: Path) -> int:
        """Use and remember the atlas's photos in `directory`, and return their count."""
        if not (files := match_photos(self.atlas, directory.expanduser())):
            raise ScanError(f"{directory} has none of the map's photos. They are recognised by their file names.")
        remember_photo_directories([directory])
        self.local_files = self.local_files | files
        return len(files)

    def load_examples(self) -> list[ExamplePhoto]:
        return load_examples()

    def summarize_download(self) -> DownloadSummary:
        status = self.atlas_download.status
        state = status.state  # Read first: a finished state must not come with earlier counts.
        untried_ids, failed_ids = list_pending_ids(self._list_remote_ids())
        return DownloadSummary(
            state=state,
            error=status.error,
            policy=load_license_policy(),
            public_count=len(self.public_ids),
            pending_count=len(untried_ids),
            missing_count=len(failed_ids),
            photo_count=len(self.points),
        )

    def start_downloads(self) -> None:
        self.example_download.start()
        self.atlas_download.start()

    def cancel_downloads(self) -> None:
        self.example_download.cancel()
        self.atlas_download.cancel()

    def _list_remote_ids(self) -> list[str]:
        local_ids = {self.atlas.ids[point] for point in self.local_files}
        return [isic_id for isic_id in self.public_ids if isic_id not in local_ids]

    def _read_credit(self, isic_id: str) -> str:
        if isic_id not in self._credits:
            with suppress(FileNotFoundError):
                self._credits[isic_id] = self._store.read_credit(isic_id)
        return self._credits.get(isic_id, "")


def match_photos(atlas: Atlas, path: Path) -> dict[int, PhotoFile]:
    """Return, by point, the atlas's photos in the directory, zip or table `path`.

    A file matches a point with the same id and digest. A resized copy matches by id alone if the id is an ISIC id, or
    if it is unique among the files in directories named after the point's condition.
    """
    if not path.exists():
        raise ScanError(f"{path} does not exist.")
    files = [photo.file for photo in read_source(path).photos] if is_table(path.name) else collect_photo_files([path])
    files_by_id, points_by_id = defaultdict(list), defaultdict(list)
    for file in files:
        files_by_id[compute_photo_id(file.name)].append(file)
    for point, photo_id in enumerate(atlas.ids):
        points_by_id[photo_id].append(point)
    return {
        point: match
        for photo_id, points in points_by_id.items()
        if photo_id in files_by_id
        for point, match in _match_same_id(atlas, points, files_by_id[photo_id]).items()
    }


def _match_same_id(atlas: Atlas, points: list[int], files: list[PhotoFile]) -> dict[int, PhotoFile]:
    if ISIC_ID.fullmatch(atlas.ids[points[0]]):
        return dict.fromkeys(points, files[0])
    points_by_condition, files_by_condition = defaultdict(list), defaultdict(list)
    for point in points:
        points_by_condition[get_condition_key(atlas.conditions[atlas.labels[point]])].append(point)
    for file in files:
        files_by_condition[get_condition_key(PurePosixPath(file.path).parent.name)].append(file)
    matches = {
        condition_points[0]: files_by_condition[key][0]
        for key, condition_points in points_by_condition.items()
        if len(condition_points) == len(files_by_condition[key]) == 1
    }
    unmatched_points = {atlas.digests[point]: point for point in points if point not in matches}
    for file in files if unmatched_points else ():
        with suppress(PhotoError):
            if (digest := compute_sha256(file.read())[:DIGEST_LENGTH]) in unmatched_points:
                matches[unmatched_points[digest]] = file
    return matches


def load_photo_directories() -> list[Path]:
    path = _get_directory_list_path()
    return [Path(directory) for directory in json.loads(path.read_bytes())] if path.exists() else []


def remember_photo_directories(paths: Iterable[Path]) -> None:
    """Add `paths` to the directories, zips and tables in which the map's photos are searched."""
    all_paths = [*load_photo_directories(), *(path.expanduser().resolve() for path in paths)]
    write_atomically(_get_directory_list_path(), json.dumps(list(dict.fromkeys(map(str, all_paths)))).encode())


def _get_directory_list_path() -> Path:
    return get_data_directory() / "map-folders.json"
