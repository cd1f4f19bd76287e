"""The Map tab, the download card and the guided example, in a browser."""

import threading

import pytest
from playwright.sync_api import expect

from tests.app.browser import MARKUP, expect_notice, load_page, open_tab, press
from tests.app.map_browser import click_map_target, wait_for_map
from tests.app.servers import copy_library, launch_app
from tests.fakes import FakeIsicArchive, create_jpeg, run_fake_server

THUMBNAIL_COUNT = 12


class StallingArchive(FakeIsicArchive):
    """Serves the examples and `THUMBNAIL_COUNT` thumbnails, then stalls, so that the download is always in progress."""

    def get_file(self, isic_id):
        if not isic_id.startswith("ISIC_9999") and not self.server.allowance.acquire(blocking=False):
            self.server.is_closing.wait()
        return super().get_file(isic_id)


@pytest.fixture
def archive(monkeypatch):
    with run_fake_server(StallingArchive) as server:
        server.allowance, server.is_closing = threading.Semaphore(THUMBNAIL_COUNT), threading.Event()
        monkeypatch.setenv("SCAN_ISIC_API", server.url)
        monkeypatch.setattr("scan_core.services.examples.TAUGHT_PATIENT_COUNT", 1)
        yield server
        server.is_closing.set()


def run_guided_example(page):
    press(page, "Try the guided example")
    expect(page.locator(".example-step img")).to_have_count(4)
    press(page, "Teach these 4 photos")
    press(page, "Classify patient A")
    expect(page.locator("#welcome-case")).to_contain_text("The archive's diagnosis is Blue nevus.")
    page.get_by_role("link", name="Find this case on the map").click()
    expect(page.locator("#map-photo h2")).to_have_text("This case")
    expect(page.locator("#map-photo .map-tile")).to_have_count(6)
    assert wait_for_map(page, "map.model.libraryPoints.length") == 4


def test_the_owners_first_minute(page, model, archive, tmp_path):
    with launch_app(model, tmp_path / "library.sqlite") as app:
        card = load_page(page, app.owner_link).locator("#welcome-download")
        expect(card).to_contain_text("MB)")
        assert archive.requests == []
        card.get_by_role("button", name="Download").click()
        expect(card).to_contain_text(f"{THUMBNAIL_COUNT} of ")
        press(card, "Cancel the download")
        expect(card.get_by_role("button", name="Resume")).to_be_visible()

        run_guided_example(page)
        press(page.locator("#map-photo"), "Close")
        click_map_target(page, "target.point?.kind === 'case'")
        expect(page.locator("#map-photo h2")).to_have_text("This case")
        open_tab(page, "classify")
        link = page.get_by_title("About this condition").first
        name = link.inner_text()
        link.click()
        expect(page.locator("#map-condition h2")).to_have_text(name)
        assert app.state.owner_clinic.library.count_photos() == 0


def test_a_demo_visitor_sees_the_download_and_runs_the_example(page, model, archive):
    with launch_app(model) as app:
        app.state.reference_photos.start_downloads()
        card = load_page(page, app.url).locator("#welcome-download")
        expect(card).to_contain_text("Downloading")
        expect(card.get_by_role("button")).to_have_count(0)
        run_guided_example(page)


def test_without_the_archive_the_page_says_so_and_the_map_works(page, model, taught_library_path, tmp_path):
    with launch_app(model, copy_library(taught_library_path, tmp_path)) as app:
        tab = open_tab(load_page(page, app.owner_link), "map")
        tab.get_by_role("button", name="Download").click()
        expect(tab.locator(".warning")).to_contain_text("The ISIC Archive cannot be reached")
        tab.get_by_label("Only CC0 and CC BY licences").click()
        expect(tab.get_by_role("button", name="at most about")).to_be_visible()

        press(tab, "Red ring")
        expect(tab.locator("#map-condition")).to_contain_text("Your photos: ranked first for")
        tab.get_by_label("Find a condition").fill("melanoma")
        page.keyboard.press("Enter")
        press(tab, "Rename subtype 1")
        tab.get_by_label("Your name for this subtype").fill(MARKUP)
        press(tab, "Save")
        expect(tab.locator("#map-condition")).to_contain_text(f"1. {MARKUP}")

        label = model.atlas.conditions.index("Melanoma")
        ids = (
            model.atlas.ids[model.atlas.cluster_members[cluster][0]] for cluster in model.atlas.get_sub_clusters(label)
        )
        (directory := tmp_path / "copy").mkdir()
        (directory / f"{next(name for name in ids if name.startswith('ISIC_'))}.jpg").write_bytes(create_jpeg(0, 0))
        tab.get_by_role("button", name="Use your own copy").click()
        tab.get_by_role("textbox", name="Folder").fill(str(directory))
        press(tab, "Use this folder")
        expect_notice(page, "Found 1 photo")
        expect(tab.locator(".map-subtypes img")).to_have_count(1)


def test_the_example_reports_a_missing_network(page, model, tmp_path):
    with launch_app(model, tmp_path / "library.sqlite") as app:
        press(load_page(page, app.owner_link), "Try the guided example")
        expect_notice(page, "The example photos are missing. The ISIC Archive cannot be reached")
