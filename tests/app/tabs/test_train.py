"""The Train tab, and what its jobs leave on disk."""

import pytest
from playwright.sync_api import expect

from app.web.open_case import OpenCase
from app.web.training_job import TrainingJob, remove_incomplete_models
from scan_core.data.files import PhotoFile
from scan_core.models.selection import get_models_directory
from scan_core.progress import ignore_progress
from tests.app.browser import choose_files, classify, create_uploads, expect_notice, get_field, open_tab, press
from tests.synthetic_images import create_photo_file, write_source

TRAINING_TIMEOUT_MS = 900_000


def test_train_and_switch_with_a_case_open(page, app, tmp_path):
    rows, default_version = classify(page, create_uploads("spot", 9)), app.state.model.version
    get_field(page, "Patient code").fill("K-1")
    tab = open_tab(page, "train")
    choose_files(tab, write_source(tmp_path / "archive", 5), "Choose a folder")
    get_field(tab, "Passes over the photos").fill("2")
    tab.get_by_label("Also adapt the encoder").check()
    press(tab, "Start training")
    expect(tab.locator(".warning")).to_contain_text("will take roughly")
    assert app.state.training_job is None
    tab.get_by_label("Also adapt the encoder").uncheck()
    press(tab, "Start training")
    expect(tab.locator(".model, .warning")).to_contain_text("15 photos of 3 conditions", timeout=TRAINING_TIMEOUT_MS)
    expect(tab.locator(".model polyline").first).to_be_attached()

    try:
        press(tab, "Use this model")
        expect_notice(page, "Switched")
        assert app.state.reference_photos.points
        assert not app.state.viewer_reference_photos.points
        open_tab(page, "classify")
        expect(rows.first).to_be_visible()
        (user_session,) = app.state.sessions.values()
        (record,) = user_session.pages.values()
        assert record.states[OpenCase].result.model_version == app.state.model.version != default_version
        expect(get_field(page, "Patient code")).to_have_value("K-1")
    finally:
        press(open_tab(page, "train"), "Switch back to it")
    press(tab, "Delete")
    assert list(get_models_directory().rglob("*.zip")) == []


def test_photos_are_kept_only_while_training_runs():
    job = TrainingJob({"A/a.jpg": create_photo_file("spot", 0)}, 1, ignore_progress)
    abandoned = get_models_directory() / "2020-01-01 00.00.00"
    abandoned.mkdir()
    (abandoned / "photos.zip").write_bytes(b"left by a killed server")
    remove_incomplete_models()
    assert list(get_models_directory().rglob("*.zip")) == [job.directory / "photos.zip"]
    job.cancel()
    assert (list(get_models_directory().rglob("*.zip")), job.error) == ([], "")


def test_failed_copy_leaves_no_photos():
    def raise_disk_full():
        raise OSError("No space left on device")

    files = {"A/a.jpg": create_photo_file("spot", 0), "A/b.jpg": PhotoFile("A/b.jpg", 1, raise_disk_full)}
    with pytest.raises(Exception, match=r"No space left|b\.jpg"):
        TrainingJob(files, 1, ignore_progress)
    assert list(get_models_directory().rglob("*.zip")) == []
