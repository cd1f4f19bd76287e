"""Downloading the atlas's photos from the ISIC Archive. A new run resumes where the previous one stopped."""

from concurrent.futures import ThreadPoolExecutor

from scan_core.atlas.atlas import Atlas
from scan_core.data.decoding import read_photo
from scan_core.data.download_store import get_atlas_store, load_license_policy
from scan_core.data.files import PhotoFile
from scan_core.data.isic import ISIC_ID, IsicClient, PhotoUnavailableError
from scan_core.errors import PhotoError
from scan_core.progress import Progress, ignore_progress

CONNECTION_COUNT = 6
ESTIMATED_THUMBNAIL_BYTES = 12_000
_VALIDATION_SIDE = 64


def sort_public_ids(atlas: Atlas) -> list[str]:
    """Return the atlas's ISIC ids: each sub-cluster's most typical photo, then each one's second, and so on."""
    ranks: dict[int, int] = {}
    for members in atlas.cluster_members:
        public_points = (point for point in members.tolist() if ISIC_ID.fullmatch(atlas.ids[point]))
        ranks |= {point: rank for rank, point in enumerate(public_points)}
    points = sorted(range(len(atlas.ids)), key=lambda point: ranks.get(point, len(atlas.ids)))
    return list(filter(ISIC_ID.fullmatch, dict.fromkeys(atlas.ids[point] for point in points)))


def list_pending_ids(public_ids: list[str]) -> tuple[list[str], list[str]]:
    """Return the ids that are not downloaded or excluded by licence: those not tried yet, and those that failed."""
    store, policy = get_atlas_store(), load_license_policy()
    credited_ids = store.list_ids(".txt")
    finished_ids = store.list_ids() & credited_ids
    finished_ids |= {
        isic_id for isic_id in credited_ids - finished_ids if not policy.allows(store.read_credit(isic_id))
    }
    pending_ids = [isic_id for isic_id in public_ids if isic_id not in finished_ids]
    missing_ids = store.list_ids(".missing")
    return (
        [isic_id for isic_id in pending_ids if isic_id not in missing_ids],
        [isic_id for isic_id in pending_ids if isic_id in missing_ids],
    )


def download_thumbnails(public_ids: list[str], progress: Progress = ignore_progress) -> list[str]:
    """Download the thumbnails of `public_ids` in order. Return a message for each photo that is unavailable.

    An exception from `progress` cancels the download.
    """
    store, policy = get_atlas_store(), load_license_policy()
    untried_ids, failed_ids = list_pending_ids(public_ids)
    pending_ids = untried_ids + failed_ids

    def download_thumbnail(isic_id: str) -> str | None:
        try:
            photo = client.get_photo(isic_id)
            if policy.allows(photo.credit):
                store.save_photo(isic_id, download_image(client, photo.thumbnail_url), photo.credit)
            else:
                store.save_credit(isic_id, photo.credit)
        except (PhotoUnavailableError, PhotoError) as error:
            store.mark_missing(isic_id)
            return str(error)
        return None

    problems, task = [], "Downloading reference photos"
    finished_count = len(public_ids) - len(pending_ids)
    progress(task, finished_count, len(public_ids))
    # The client closes before the executor waits for its threads, so that a cancelled download makes no more requests.
    with ThreadPoolExecutor(CONNECTION_COUNT, "download") as executor, IsicClient() as client:
        results = executor.map(download_thumbnail, pending_ids, buffersize=4 * CONNECTION_COUNT)
        for done, problem in enumerate(results, finished_count + 1):
            if problem:
                problems.append(problem)
            progress(task, done, len(public_ids))
    return problems


def download_image(client: IsicClient, url: str) -> bytes:
    """Return the content of `url`. Raises `PhotoError` if it does not decode as an image."""
    content = client.download_file(url)
    read_photo(PhotoFile.from_bytes(url.partition("?")[0], content), _VALIDATION_SIDE)
    return content
