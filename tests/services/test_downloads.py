import socket
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from scan_core import ScanError
from scan_core.data import http_client
from scan_core.data.download_store import LicensePolicy, get_atlas_store, get_example_store, save_license_policy
from scan_core.services.atlas_photos import ReferencePhotos
from scan_core.services.background_job import JobState
from scan_core.services.downloads import CONNECTION_COUNT, download_thumbnails, sort_public_ids
from scan_core.services.examples import download_examples, load_examples
from tests.atlas.synthetic_atlas import create_atlas
from tests.fakes import FakeIsicArchive, run_fake_server

IDS = ["ISIC_0000001", "ISIC_0000002", "ISIC_0000003"]
TIMEOUT_SECONDS = 60


class ControllableArchive(FakeIsicArchive):
    """Serves `server.files` in place of generated photos, and holds file requests while `server.is_open` is clear."""

    def get_file(self, isic_id):
        self.server.file_requested.set()
        self.server.is_open.wait(TIMEOUT_SECONDS)
        return self.server.files.get(isic_id) or super().get_file(isic_id)

    def send_content(self, status, content):
        if status != "truncated":
            return super().send_content(status, content)
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content[:10])


@pytest.fixture
def archive(monkeypatch):
    monkeypatch.setattr(http_client, "RETRY", http_client.RETRY.copy_with(backoff_factor=0))
    with run_fake_server(ControllableArchive) as server:
        server.files, server.is_open, server.file_requested = {}, threading.Event(), threading.Event()
        server.is_open.set()
        monkeypatch.setenv("SCAN_ISIC_API", server.url)
        yield server


@pytest.fixture
def photos():
    return ReferencePhotos(SimpleNamespace(atlas=create_atlas(), training={}))


def list_file_requests(archive):
    return [path for path in archive.requests if path.endswith(".jpg")]


def run_job(job):
    job.start()
    assert job.status.stopped.wait(TIMEOUT_SECONDS)
    return job.status


def test_each_sub_clusters_most_typical_photo_is_downloaded_first():
    atlas = create_atlas()
    public_ids = sort_public_ids(atlas)
    first_ids = {atlas.ids[members[0]] for members in atlas.cluster_members if atlas.ids[members[0]] in public_ids}
    assert len(first_ids) == 3
    assert set(public_ids[:3]) == first_ids
    assert sorted(public_ids) == [photo_id for photo_id in atlas.ids if photo_id.startswith("ISIC_")]


def test_transient_failures_are_retried_and_a_second_run_resumes(archive):
    archive.statuses += [429, 503, 500, "truncated"]
    assert download_thumbnails(IDS[:2]) == []
    archive.requests.clear()
    assert download_thumbnails(IDS) == []
    assert archive.requests == [f"/images/{IDS[2]}/", f"/files/{IDS[2]}.jpg"]
    assert get_atlas_store().read_credit(IDS[0]) == f"{IDS[0]}, ISIC Archive: A <test> clinic, CC-BY"


def test_a_missing_or_damaged_photo_does_not_stop_the_others(archive):
    archive.statuses.append(404)
    assert "status 404" in download_thumbnails(IDS[:1])[0]
    archive.files[IDS[0]] = b"<html>"
    assert len(download_thumbnails(IDS)) == 1
    assert get_atlas_store().list_ids() == set(IDS[1:])
    archive.files.clear()
    assert download_thumbnails(IDS) == []
    assert get_atlas_store().list_ids() == set(IDS)


@pytest.mark.parametrize("statuses", [[503] * 6, [400], [403]])
def test_a_failing_archive_stops_the_download_with_its_status(archive, statuses):
    archive.statuses += statuses
    with pytest.raises(ScanError, match=f"status {statuses[0]}"):
        download_thumbnails(IDS[:1])
    assert len(archive.requests) == len(statuses)


def test_an_oversized_response_is_refused(archive, monkeypatch):
    monkeypatch.setattr(http_client, "MAX_RESPONSE_BYTES", 1000)
    with pytest.raises(ScanError, match="exceeds 1,000 bytes"):
        download_thumbnails(IDS[:1])


def test_the_proxy_in_the_environment_is_used(archive, monkeypatch):
    with run_fake_server(FakeIsicArchive) as proxy:
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        assert download_thumbnails(IDS[:1]) == []
    assert proxy.requests[0] == f"{archive.url}images/{IDS[0]}/"
    assert archive.requests == []


def test_without_a_network_the_job_fails_with_the_cause(photos, monkeypatch):
    with socket.socket() as unused_socket:  # Bound but not listening, so a connection is refused.
        unused_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SCAN_ISIC_API", f"http://127.0.0.1:{unused_socket.getsockname()[1]}/")
        run_job(photos.atlas_download)
    summary = photos.summarize_download()
    assert (summary.state, summary.pending_count, summary.missing_count) == (JobState.FAILED, 60, 0)
    assert "cannot be reached" in summary.error


def test_a_cancelled_download_stops_and_resumes(archive, photos):
    archive.is_open.clear()
    photos.atlas_download.start()
    assert archive.file_requested.wait(TIMEOUT_SECONDS)
    assert photos.summarize_download().state is JobState.RUNNING
    photos.cancel_downloads()
    assert photos.summarize_download().state is JobState.CANCELLED
    archive.is_open.set()
    assert photos.atlas_download.status.stopped.wait(TIMEOUT_SECONDS)
    stored_count = len(photos.points)
    assert 0 < stored_count <= 5 * CONNECTION_COUNT

    archive.requests.clear()
    assert run_job(photos.atlas_download).state is JobState.FINISHED
    assert len(list_file_requests(archive)) == 60 - stored_count
    assert (photos.summarize_download().pending_count, len(photos.points)) == (0, 60)


def test_the_open_policy_skips_and_hides_non_commercial_photos(archive, photos):
    download_thumbnails(IDS)
    assert photos.points == {1, 2, 3}
    save_license_policy(LicensePolicy.OPEN)
    assert (photos.points, photos.get_photo(3)) == ({1, 2}, None)

    run_job(photos.atlas_download)
    assert photos.points == {point for point in range(60) if point % 3}
    assert len(get_atlas_store().list_ids()) == 41
    assert photos.summarize_download().pending_count == 0
    save_license_policy(LicensePolicy.ALL)
    assert photos.summarize_download().pending_count == 19


def test_the_environment_overrides_the_saved_policy(monkeypatch, photos):
    monkeypatch.setenv("SCAN_LICENSES", "open")
    assert photos.summarize_download().policy is LicensePolicy.OPEN
    with pytest.raises(ScanError, match="SCAN_LICENSES"):
        save_license_policy(LicensePolicy.ALL)


def test_the_examples_have_both_modalities_and_an_unseen_test_patient(archive):
    # The model was trained on the first six lesions of each diagnosis, so the seventh is on the second page.
    training_ids = [f"ISIC_9999{diagnosis}{lesion}0" for diagnosis in range(2) for lesion in range(6)]
    examples = download_examples(replace(create_atlas(), ids=training_ids, held_out=np.zeros(12, bool)))
    assert examples == load_examples()
    assert {photo.patient for photo in examples if photo.held_out} == {"IL_999906", "IL_999916"}
    assert len({(photo.patient, photo.modality) for photo in examples}) == len(examples) == 20
    assert len({photo.patient for photo in examples if not photo.held_out}) == 8


def test_a_failed_example_download_resumes_and_replaces_a_damaged_photo(archive):
    archive.files["ISIC_9999010"] = b"<html>"

    def interrupt(task, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        download_examples(create_atlas(), interrupt)
    assert load_examples() == []
    stored_ids = get_example_store().list_ids()
    archive.requests.clear()
    examples = download_examples(create_atlas())
    assert len(examples) == 20
    assert "IL_999901" not in {photo.patient for photo in examples}
    assert not [path for path in list_file_requests(archive) if path[7:-4] in stored_ids]


def test_the_download_command_applies_and_remembers_the_policy(archive, scan, home):
    status, output, _ = scan("download", "--no-atlas", "--licenses", "open")
    assert status == 0
    assert f"{len(load_examples())} example photos" in output
    assert {photo.credit.rpartition(" ")[2] for photo in load_examples()} == {"CC-BY"}
    assert not (home / "library.sqlite").exists()
    archive.requests.clear()
    assert scan("download", "--no-atlas")[0] == 0
    assert archive.requests == []
