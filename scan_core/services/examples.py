"""The photos of the guided example: for two conditions, several patients to teach and one to classify."""

import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

from scan_core.atlas.atlas import Atlas
from scan_core.data.download_store import get_example_store, load_license_policy
from scan_core.data.files import PhotoFile
from scan_core.data.isic import ArchivePhoto, IsicClient, PhotoUnavailableError
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Modality, PhotoMetadata
from scan_core.errors import PhotoError, ScanError
from scan_core.paths import write_atomically
from scan_core.progress import Progress, ignore_progress
from scan_core.services.downloads import download_image

EXAMPLE_QUERIES = {"Blue nevus": 'diagnosis_4:"Blue nevus"', "Dermatofibroma": 'diagnosis_3:"Dermatofibroma"'}
TAUGHT_PATIENT_COUNT = 4
_MODALITY_QUERIES = {
    Modality.CLINICAL: 'image_type:"clinical: close-up"',
    Modality.DERMOSCOPIC: "image_type:dermoscopic",
}
_MAX_SEARCH_RESULTS = 1000

type _PatientPhotos = list[tuple[Modality, ArchivePhoto]]


class TooFewExamplesError(ScanError):
    """The archive is reachable, but has too few suitable patients."""


@dataclass(frozen=True)
class ExamplePhoto:
    id: str
    condition: str
    patient: str
    modality: str
    credit: str
    held_out: bool
    """Whether the photo is for classifying. Its patient is then neither taught nor in the model's training set."""

    @property
    def file_name(self) -> str:
        return f"{self.id}.jpg"

    @property
    def file(self) -> PhotoFile:
        return PhotoFile.from_bytes(self.file_name, get_example_store().get_path(self.id).read_bytes())

    def to_labelled_photo(self) -> LabelledPhoto:
        metadata = PhotoMetadata(self.patient, Modality(self.modality), credit=self.credit)
        return LabelledPhoto(self.file, self.condition, metadata)


def load_examples() -> list[ExamplePhoto]:
    """Return the example photos, or an empty list unless all are downloaded and allowed by the licence policy."""
    try:
        examples = [ExamplePhoto(**record) for record in json.loads(_get_manifest_path().read_bytes())]
    except FileNotFoundError, TypeError, ValueError:
        return []
    stored_ids, policy = get_example_store().list_ids(), load_license_policy()
    return examples if all(photo.id in stored_ids and policy.allows(photo.credit) for photo in examples) else []


def download_examples(atlas: Atlas, progress: Progress = ignore_progress) -> list[ExamplePhoto]:
    """Download the example photos that are not stored yet. An exception from `progress` cancels the download."""
    if examples := load_examples():
        return examples
    training_ids = {photo_id for photo_id, held_out in zip(atlas.ids, atlas.held_out, strict=True) if not held_out}
    task, patient_count = "Downloading example photos", len(EXAMPLE_QUERIES) * (TAUGHT_PATIENT_COUNT + 1)
    progress(task, 0, patient_count)
    with IsicClient() as client:
        for condition, query in EXAMPLE_QUERIES.items():
            results = _search_photos(client, query)
            training_patients = {photo.patient for _, photo in results if photo.id in training_ids}
            patients = _group_by_patient(results)
            unseen_patients = [photos for photos in patients if photos[0][1].patient not in training_patients]
            for held_out in (True, *[False] * TAUGHT_PATIENT_COUNT):
                used_patients = {photo.patient for photo in examples}
                candidates = unseen_patients if held_out else patients
                photos = _download_first_patient(client, candidates, used_patients, condition)
                examples += [
                    ExamplePhoto(photo.id, condition, photo.patient, modality, photo.credit, held_out)
                    for modality, photo in photos
                ]
                progress(task, len(used_patients) + 1, patient_count)
    write_atomically(_get_manifest_path(), json.dumps([asdict(photo) for photo in examples]).encode())
    return examples


def _search_photos(client: IsicClient, query: str) -> list[tuple[Modality, ArchivePhoto]]:
    return [
        (modality, photo)
        for modality, modality_query in _MODALITY_QUERIES.items()
        for photo in islice(client.search_photos(f"{query} AND {modality_query}"), _MAX_SEARCH_RESULTS)
    ]


def _group_by_patient(results: list[tuple[Modality, ArchivePhoto]]) -> list[_PatientPhotos]:
    """Return one allowed photo of each modality for each patient. Patients with both modalities are first."""
    policy, patients = load_license_policy(), defaultdict[str, dict[Modality, ArchivePhoto]](dict)
    for modality, photo in results:
        # Without a patient or lesion id, a photo could be of a patient who is on both sides of the split.
        if photo.patient and policy.allows(photo.credit):
            patients[photo.patient].setdefault(modality, photo)
    return sorted((list(photos.items()) for photos in patients.values()), key=len, reverse=True)


def _download_first_patient(
    client: IsicClient, candidates: list[_PatientPhotos], used_patients: set[str], condition: str
) -> _PatientPhotos:
    """Download and return the first of `candidates` who is not in `used_patients` and whose files are available."""
    store = get_example_store()

    def download_photo(photo: ArchivePhoto) -> None:
        if not store.get_path(photo.id).exists():
            store.save_photo(photo.id, download_image(client, photo.full_url), photo.credit)

    for photos in candidates:
        if photos[0][1].patient not in used_patients:
            try:
                with ThreadPoolExecutor() as executor:
                    list(executor.map(download_photo, [photo for _, photo in photos]))
            except PhotoUnavailableError, PhotoError:
                continue
            return photos
    raise TooFewExamplesError(
        f"The ISIC Archive has too few patients with {condition.lower()} for the example "
        f'(licences: "{load_license_policy()}").'
    )


def _get_manifest_path() -> Path:
    return get_example_store().directory / "examples.json"
