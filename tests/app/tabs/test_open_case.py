"""The open case and the work that is done for it in the background, through the page's events."""

import html
import re
import threading

from app.web import pictures
from app.web.open_case import PREVIEW_SIDE
from benchmarks.page_client import PageClient
from scan_core.data.jpeg import create_thumbnail
from scan_core.storage.feature_cache import FeatureCache
from tests.synthetic_images import create_photo_file

FIRST, SECOND = create_photo_file("spot", 9), create_photo_file("ring", 9)
TIMEOUT_SECONDS = 60


class ObservedLock:
    """Sets `event` when a thread has to wait for it."""

    def __init__(self, event):
        self._lock, self._event = threading.RLock(), event

    def __enter__(self):
        if not self._lock.acquire(blocking=False):
            self._event.set()
            self._lock.acquire()

    def __exit__(self, *_):
        self._lock.release()


def test_next_photo_does_not_replace_a_case_while_it_is_rendered(app, monkeypatch):
    client, clinic = PageClient(app.url), app.state.owner_clinic
    client.run_action("classify.open_photos", {"first.jpg": FIRST.read()})
    ((record,),) = (app.state.list_pages(session) for session in app.state.sessions.values())
    is_rendering, has_job_yielded = threading.Event(), threading.Event()
    record.state_lock = ObservedLock(has_job_yielded)
    encode_queries, predict_case = clinic.encode_queries, clinic.predict_case

    def encode_during_render(files):
        assert is_rendering.wait(TIMEOUT_SECONDS)
        return encode_queries(files)

    def predict_until_job_yields(*arguments, **options):
        """The job yields by waiting for the lock or, if nothing stops it, by replacing the case and ending."""
        record.jobs["classify"]._futures[0].add_done_callback(lambda _: has_job_yielded.set())
        is_rendering.set()
        assert has_job_yielded.wait(TIMEOUT_SECONDS)
        return predict_case(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(clinic, "encode_queries", encode_during_render)
        patch.setattr(clinic, "predict_case", predict_until_job_yields)
        client.start_action("classify.open_photos", {"second.jpg": SECOND.read()})
    assert is_rendering.is_set()
    assert "notice error" not in client.values["notice"]
    assert re.findall(r'alt="(\w+)\.jpg"', client.values["classify-photos"]) == ["first"]
    client.run_action("classify.refresh")
    assert re.findall(r'alt="(\w+)\.jpg"', client.values["classify-photos"]) == ["second"]


def test_preview_is_decoded_in_advance_and_ends_with_its_case(app, monkeypatch):
    client = PageClient(app.url)
    client.run_action("classify.open_photos", {"first.jpg": FIRST.read()})
    url = html.unescape(re.findall(r'src="([^"]+preview=1)"', client.values["classify-photos"])[0])
    monkeypatch.delattr(pictures, "create_thumbnail")
    assert client.get(url).content == create_thumbnail(FIRST, PREVIEW_SIDE)
    client.run_action("classify.close_case")
    assert client.get(url).status_code == 404


def test_photo_is_encoded_for_teaching_while_its_diagnosis_is_typed(app, library, monkeypatch):
    client = PageClient(app.url)
    client.run_action("classify.open_photos", {"first.jpg": FIRST.read()})
    client.fill_fields("classify", diagnosis_name="Melanoma")
    client.run_action("classify.refresh")
    assert library.count_photos() == 12
    monkeypatch.setattr("app.web.page.Page.prepare_predictor", lambda page: None)
    assert client.run_action("classify.save_case").text.startswith("Saved case 1")
    cache = FeatureCache(library.database, app.state.model.encoder.spec.key)
    assert cache.get_photo_features(library.list_photos()[12:])[0] is not None


def test_status_bar_shows_the_download_of_the_text_encoder(app, monkeypatch):
    client = PageClient(app.url)
    for fraction, expected in ((0.43, True), (1, False)):
        monkeypatch.setattr(app.state, "get_text_download_fraction", lambda fraction=fraction: fraction)
        client.run_action("classify.refresh")
        assert ("Finishing the download" in client.values["activity"]) == expected
