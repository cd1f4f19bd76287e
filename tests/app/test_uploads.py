"""The upload route, without the rest of the app."""

import io
import time
import zipfile

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from app.web.uploads import MAX_FILES_PER_REQUEST, UNUSED_UPLOAD_SECONDS, UploadStore, build_upload_route
from scan_core import ScanError


@pytest.fixture
def store():
    return UploadStore(max_bytes=10_000_000)


@pytest.fixture
def post(store):
    client = TestClient(Starlette(routes=[build_upload_route(lambda request: store)]))
    return lambda files, key="": client.post(f"/scan/upload?key={key}", files=[("files", file) for file in files])


def create_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_batches_join_with_paths_and_bytes_intact(post, store):
    files = [('Nævus 5"/a.jpg', b"1"), ("b.jpg", b""), ("b.jpg", b"3"), ("Morphea/.DS_Store", b"4")]
    key = post(files).text
    zips = [("Acne.zip", create_zip({"c.jpg": b"5"})), ("all.zip", create_zip({"Tinea/d.jpg": b"6"}))]
    assert post(zips, key).text == key
    contents = {path: file.read() for path, file in store.take(key).list_files().items()}
    assert contents == {
        'Nævus 5"/a.jpg': b"1",
        "b.jpg": b"",
        "b.jpg (2)": b"3",
        "Acne/c.jpg": b"5",
        "Tinea/d.jpg": b"6",
    }


def test_large_upload_leaves_no_named_file(post, store, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    content = bytes(range(256)) * 20_000
    upload = store.take(post([("a.jpg", content)]).text)
    assert upload.list_photos()[0].read() == content
    assert list(tmp_path.iterdir()) == []


def test_limit_counts_uploads_until_they_are_released(post, store):
    files = [("a.jpg", bytes(6_000_000))]
    photo = store.take(post(files).text).list_photos()[0]
    response = post(files)
    assert (response.status_code, "the limit here is 10 MB" in response.text) == (413, True)
    del photo
    assert post(files).status_code == 200


def test_unused_upload_expires(post, store):
    kept_key, expired_key = post([("a.jpg", b"1")]).text, post([("a.jpg", b"1")]).text
    store.expire(time.monotonic())
    store.take(kept_key)
    store.expire(time.monotonic() + UNUSED_UPLOAD_SECONDS + 1)
    with pytest.raises(ScanError, match="Choose one or more"):
        store.take(expired_key)


def test_failed_batch_drops_the_whole_upload(post, store):
    key = post([("a.jpg", b"1")]).text
    response = post([("b.jpg", b"2")] * (MAX_FILES_PER_REQUEST + 1), key)
    assert (response.status_code, str(MAX_FILES_PER_REQUEST) in response.text) == (400, True)
    with pytest.raises(ScanError, match="Choose one or more"):
        store.take(key)
