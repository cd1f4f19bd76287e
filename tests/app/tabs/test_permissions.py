"""What each role and each visitor can do through the page's events. Everything here is on loopback."""

import io
import re
import threading
import time
from dataclasses import replace

import httpx
import pytest
from PIL import Image

from app.web.access import Role
from app.web.event_filter import filter_event
from app.web.sessions import DEMO_LIMITS, GRACE_SECONDS
from app.web.tab import ActionSpec
from app.web.tabs.registry import list_tab_types
from benchmarks.page_client import PageClient
from scan_core import Clinic, Library
from scan_core.data.files import PhotoFile
from tests.app.servers import PASSWORD, SHARED, copy_library, launch_app
from tests.data.test_decoding import encode_tagged_jpeg
from tests.fakes import FakeIsicArchive, run_fake_server
from tests.synthetic_images import create_photo_file

PHOTO = {"a.jpg": create_photo_file("spot", 9).read()}
OTHER_PHOTO = {"b.jpg": create_photo_file("ring", 9).read()}
REQUIRED_ROLES = {
    f"{tab_type.name}.{name}": max(spec.required_role, tab_type.required_role)
    for tab_type in list_tab_types(is_demo=False)
    for name, spec in tab_type.list_specs(ActionSpec).items()
}
REFUSAL = re.compile("Only the owner can|The owner has not allowed")


@pytest.fixture(scope="module")
def shared_mode_app(model, taught_library_path, tmp_path_factory):
    with launch_app(model, copy_library(taught_library_path, tmp_path_factory.mktemp("shared")), **SHARED) as app:
        app.add_account_for_each_role()
        yield app


@pytest.fixture(scope="module")
def running_demo(model):
    with launch_app(model) as app:
        yield app


@pytest.fixture
def demo(running_demo):
    running_demo.state.sessions.clear()
    return running_demo


def teach(client, files, name="Psoriasis"):
    client.fill_fields("conditions", taught_name=name, taught_serious="no", taught_patients="one")
    notice = client.run_action("conditions.add_pending_photos", files)
    return notice if notice.is_error else client.run_action("conditions.teach")


@pytest.mark.parametrize("role", [Role.VIEWER, Role.EDITOR])
def test_every_action_above_a_role_is_refused(shared_mode_app, role):
    client = PageClient(shared_mode_app.url, PASSWORD, role.label)
    assert {name for name in client.events if "." in name} == set(REQUIRED_ROLES)
    forbidden_names = [name for name, required_role in REQUIRED_ROLES.items() if required_role > role]
    assert "train.start_training" in forbidden_names
    assert [name for name in forbidden_names if not REFUSAL.search(client.run_action(name).text)] == []


def test_no_action_lets_a_viewer_change_the_library(shared_mode_app):
    """Catches an action that is declared with too low a role."""
    library = shared_mode_app.state.owner_clinic.library
    client, history = PageClient(shared_mode_app.url, PASSWORD, "viewer"), library.list_history()
    client.run_action("classify.open_photos", PHOTO)
    for name in REQUIRED_ROLES:
        client.run_action("classify.leave_examples")
        client.run_action("conditions.open_link", condition=1)
        client.fill_fields("conditions", selection=["1"], merge_target="2", new_name="New", destination_name="Red ring")
        client.run_action(name, id=1, photo=1, operation=1, cluster=0, name="New", patient="Dark spot0", type="lesions")
    assert (library.list_history(), library.get_setting("clinic_type")) == (history, "")


def test_viewer_sees_taught_photos_but_no_case(shared_mode_app):
    editor, viewer = (PageClient(shared_mode_app.url, PASSWORD, account) for account in ("editor", "viewer"))
    for client in (editor, viewer):
        client.run_action("classify.open_photos", OTHER_PHOTO)
    editor.fill_fields("classify", case_patient="K-1")
    editor.run_action("classify.await_histology")
    library = shared_mode_app.state.owner_clinic.library
    photo_id = library.cases.list_cases()[0].photos[0].id
    assert library.list_history()[0].actor == "editor"
    assert editor.get(f"{editor.page_url}picture?of=stored-{photo_id}").is_success

    names = ("library-1", f"library-{photo_id}", f"stored-{photo_id}")
    assert [viewer.get(f"{viewer.page_url}picture?of={name}").status_code for name in names] == [200, 404, 403]
    report_url = re.findall(r'href="(scan/[^"]+)"', viewer.values["classify-actions"])[0]
    assert [viewer.get(report_url + query).status_code for query in ("", "?evidence=1")] == [200, 403]


def test_viewer_gets_no_photo_of_a_trained_model(shared_mode_app, monkeypatch):
    state = shared_mode_app.state
    monkeypatch.setattr(state, "viewer_reference_photos", type(state.reference_photos)(state.model, False))
    monkeypatch.setattr(state.reference_photos, "local_files", {0: PhotoFile.from_bytes("a.jpg", PHOTO["a.jpg"])})
    for account, expected_status in (("owner", 200), ("viewer", 404)):
        client = PageClient(shared_mode_app.url, PASSWORD, account)
        client.run_action("classify.refresh")
        assert client.get(f"{client.page_url}picture?of=atlas-0").status_code == expected_status


def test_url_or_path_in_an_event_is_not_read(app, tmp_path):
    client = PageClient(app.url)
    (tmp_path / "a.jpg").write_bytes(PHOTO["a.jpg"])
    with run_fake_server(FakeIsicArchive) as archive:
        for location in (f"{archive.url}ISIC_0000001.jpg", str(tmp_path / "a.jpg")):
            file = {"path": location, "url": location, "meta": {"_type": "gradio.FileData"}}
            client.fill_fields("classify", case_notes=file, considering=[file])
            for upload in (location, file):
                assert "Choose one or more" in client.run_action("classify.open_photos", upload=upload).text
    assert archive.requests == []

    table = f"path,label\n{tmp_path / 'a.jpg'},Morphea\n".encode()
    client.run_action("conditions.open_link", view="import")
    client.run_action("conditions.open_source", {"labels.csv": table})
    assert "Confirm the import" not in client.values["conditions-plan"]


def test_filter_keeps_only_scalars_and_binds_the_session():
    event = {
        "fn_index": 1,
        "data": ["a\ud800", 2, True, {"path": "x"}, ["b", ["c"]], float("nan")],
        "session_hash": "s",
    }
    filtered = filter_event(event | {"event_data": {"key": {"url": "x"}}, "batched": True}, "first")
    assert filtered.pop("session_hash") != filter_event(event, "second")["session_hash"]
    assert filtered == {"fn_index": 1, "data": ["a?", 2, True, None, ["b", None], None], "event_data": {"key": None}}


def test_shown_photo_has_no_tags_and_is_not_cached(app):
    client = PageClient(app.url)
    client.run_action("classify.open_photos", {"a.jpg": encode_tagged_jpeg()})
    response = client.get(re.findall(r'src="([^"&]*case-\w+)', client.values["classify-photos"])[0])
    assert Image.open(io.BytesIO(response.content)).size == (320, 240)
    assert (b"SECRET" in response.content, response.headers["Cache-Control"]) == (False, "no-store")


def test_case_is_saved_only_with_the_photos_that_were_shown(app, library):
    client = PageClient(app.url)
    client.run_action("classify.open_photos", PHOTO)
    shown_photos = client.values["classify-shown-photos"]
    client.run_action("classify.open_photos", OTHER_PHOTO)
    client.fill_fields("classify", shown_photos=shown_photos)
    assert "nothing was saved" in client.run_action("classify.save_case").text
    assert library.cases.count_cases() == 0


def test_report_link_does_not_show_another_case_with_the_same_id(app, taught_library_path):
    client, urls = PageClient(app.url), []
    for photo in (PHOTO, OTHER_PHOTO):
        # As after restoring a backup that has no cases.
        app.state.owner_clinic = Clinic(Library.in_memory(taught_library_path), app.state.model)
        client.run_action("classify.open_photos", photo)
        assert client.run_action("classify.save_case").text.startswith("Saved case 1,")
        urls += re.findall(r'href="(scan/[^"]+)"', client.values["notice"])
    assert [client.get(url).status_code for url in urls] == [404, 200]


def test_demo_visitors_cannot_reach_each_other(demo):
    first, second = PageClient(demo.url), PageClient(demo.url)
    assert not [name for name in first.events if name.startswith("train.")]
    assert teach(first, PHOTO, "Private name").text.startswith("Added 1 photo")
    first.run_action("classify.open_photos", OTHER_PHOTO)
    urls = re.findall(r'(?:src|href)="(scan/[^"&]+)', "".join(map(str, first.values.values())))
    assert len(urls) >= 4

    second.session_hash = first.session_hash
    for name in ("classify.refresh", "cases.refresh", "conditions.refresh"):
        second.run_action(name)
    assert "Private name" not in str(second.values)
    assert all(first.get(url).is_success for url in urls)
    assert not any(second.get(url).is_success for url in [*urls, f"{second.page_url}picture?of=library-1"])

    first.post(f"{first.page_url}close").raise_for_status()
    demo.state.expire_sessions(time.monotonic() + GRACE_SECONDS + 1)
    assert len(demo.state.sessions) == 1


def test_each_limit_of_the_demo_has_a_message(demo, monkeypatch):
    limits = replace(DEMO_LIMITS, upload_bytes=1_000_000, photo_count=1, requests_per_minute=6, session_count=1)
    monkeypatch.setattr("app.web.state.DEMO_LIMITS", limits)
    client = PageClient(demo.url)
    with pytest.raises(httpx.HTTPStatusError) as refusal:
        client.upload({"a.jpg": bytes(1_100_000)})
    assert "the limit here is 1 MB" in refusal.value.response.text
    assert "2 photos; the limit here is 1" in teach(client, PHOTO | OTHER_PHOTO).text
    assert "limit of 1 visitors" in PageClient(demo.url).run_action("classify.refresh").text
    assert "6 requests a minute" in [client.run_action("classify.refresh") for _ in range(5)][-1].text


def test_long_job_blocks_neither_its_page_nor_another_visitor(demo, monkeypatch):
    release = threading.Event()

    def check_slowly(clinic, progress):
        progress("Checking", 1, 7)
        release.wait()
        return []

    monkeypatch.setattr("app.web.tabs.conditions.tab.check_library", check_slowly)
    busy, other = PageClient(demo.url), PageClient(demo.url)
    try:
        busy.start_action("conditions.check_library")
        busy.run_action("classify.open_photos", PHOTO)
        assert "candidate" in busy.values["classify-result"]
        assert "1 of 7" in busy.values["activity"]
        assert teach(other, PHOTO).text.startswith("Added 1")
    finally:
        release.set()
