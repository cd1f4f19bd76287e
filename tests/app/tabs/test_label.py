"""The Label tab, in a browser."""

import csv

from playwright.sync_api import expect

from tests.app.browser import choose_files, create_uploads, get_field, open_tab, press


def download_rows(page):
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as CSV").click()
    return list(csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))


def test_batch_survives_a_reload_and_its_csv_keeps_the_original_suggestions(page, library):
    tab = open_tab(page, "label")
    choose_files(tab, create_uploads("spot", 20, 21) + create_uploads("ring", 20))
    press(tab, "Only my own")
    original_rows = download_rows(page)
    press(tab.locator("[data-group]", has=page.get_by_role("heading", name="Dark spot")), "Tick all")
    get_field(tab, "One patient").check()
    press(tab, "Accept the suggestions")
    page.reload()
    expect(tab.locator("h2")).to_have_text("1 photo to label, 2 done")

    tab.locator(".tick").check()
    tab.get_by_label("Your own diagnosis").fill("Tinea corporis")
    press(tab, "Label with my diagnosis")
    expect(tab.locator("h2")).to_have_text("0 photos to label, 3 done")
    added = library.list_photos()[12:]
    assert [photo.metadata.basis for photo in added] == ["suggestion", "suggestion", "clinical"]

    library.move_photos([photo.id for photo in added if photo.file_name == "spot-20.jpg"], "Scaly patch")
    rows = download_rows(page)
    assert [row["your_label"] for row in rows] == ["Scaly patch", "Dark spot", "Tinea corporis"]
    assert [row | {"your_label": ""} for row in rows[:2]] == original_rows[:2]
