"""The Conditions tab, in a browser."""

import zipfile
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from scan_core.storage.backup import verify_backup
from tests.app.browser import (
    MARKUP,
    choose_files,
    choose_option,
    create_uploads,
    expect_notice,
    get_field,
    load_page,
    press,
    wait_until_idle,
)
from tests.synthetic_images import create_labelled_photos, create_photo_file


@pytest.fixture
def page(context, app):
    return load_page(context.new_page(), f"{app.url}#conditions")


def open_condition(page, name):
    page.locator("#condition-list").get_by_text(name).click()
    wait_until_idle(page)


def tick_photos(page, *names):
    for name in names:
        page.get_by_label(f"Tick {name}.jpg").first.check()


def write_photos(directory, paths):
    for seed, path in enumerate(paths, 20):
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(create_photo_file("patch", seed).read())
    return directory


def test_teach_a_condition_and_undo(page, library):
    get_field(page, "Condition").fill(MARKUP)
    choose_files(page.locator("#conditions-pending"), create_uploads("ring", 20, 21, 22))
    press(page, "Remove ring-22.jpg")
    get_field(page, "Not serious").check()
    press(page, "Teach")
    expect_notice(page, "Say whether these photos show one patient or several")
    get_field(page, "A different patient each").check()
    press(page, "Teach")
    expect_notice(page, "Added 2 photos")
    expect(page.locator("#conditions-gallery .heading")).to_contain_text(f"{MARKUP} 2 photos, 2 patients")
    assert library.find_condition(MARKUP).serious is False

    press(page, "Undo")
    assert (library.find_condition(MARKUP), library.count_photos()) == (None, 12)


def test_details_given_with_a_present_photo_are_stored(page, library):
    photo = library.list_photos()[0]
    library.set_metadata(photo.id, replace(photo.metadata, patient=""))
    open_condition(page, "Dark spot")
    press(page, "Add photos")
    choose_files(page.locator("#conditions-pending"), create_uploads("spot", 0))
    page.get_by_label("How it looks, in a few").fill("dark macule")
    page.get_by_label("Patient code, if one").fill("K-9")
    press(page, "Teach")
    assert library.get_photo(photo.id).metadata.patient == "K-9"
    assert library.find_condition("Dark spot").description == "dark macule"


def test_relabel_remove_rename_merge_and_delete(page, library):
    open_condition(page, "Dark spot")
    tick_photos(page, "spot-0")
    get_field(page, "Move to").fill("Red ring")
    press(page, "Move")
    expect_notice(page, "Moved 1 photo to “Red ring”")
    tick_photos(page, "spot-1")
    press(page, "Remove")
    expect_notice(page, "Removed 1 photo")
    assert [item.name for item in library.trash.list_items()] == ["spot-1.jpg"]

    page.get_by_role("button", name="Rename, describe").click()
    get_field(page, "Name").fill("Nodular melanoma")
    press(page, "Save")
    expect_notice(page, "Saved")
    expect(page.locator("#conditions-gallery h2")).to_have_text("Nodular melanoma serious")
    choose_option(page, "Merge into", "Scaly patch")
    press(page, "Merge")
    expect(page.locator("#conditions-gallery h2")).to_have_text("Scaly patch serious")
    expect(page.locator("#conditions-gallery figure")).to_have_count(6)
    press(page, "Delete this condition")
    assert ([condition.name for condition in library.list_conditions()], library.count_photos()) == (["Red ring"], 5)
    press(page, "Undo")
    expect(page.locator("#conditions-gallery figure")).to_have_count(6)


def test_same_patient_never_replaces_a_code(page, library):
    photos = library.list_photos()
    library.set_metadata(photos[2].id, replace(photos[2].metadata, patient=""))
    open_condition(page, "Dark spot")
    tick_photos(page, "spot-0", "spot-1", "spot-2")
    press(page, "Same patient")
    expect_notice(page, "different patient codes")
    page.get_by_label("Tick spot-0.jpg").uncheck()
    press(page, "Same patient")
    assert [photo.metadata.patient for photo in library.list_photos()[:3]] == ["Dark spot0", "Dark spot1", "Dark spot1"]


def test_older_form_does_not_overwrite_a_colleagues_edit(page, library):
    photo = library.list_photos()[0]
    open_condition(page, "Dark spot")
    press(page, "Open spot-0.jpg")
    get_field(page, "Patient code").fill("Mine")
    library.set_metadata(photo.id, replace(photo.metadata, patient="Hers"))
    press(page, "Save")
    expect_notice(page, "changed by someone else")
    assert library.get_photo(photo.id).metadata.patient == "Hers"

    page.get_by_role("link", name="Open it again").click()
    expect(get_field(page, "Patient code")).to_have_value("Hers")
    press(page, "Mark the lesion")
    press(page, "Save")
    expect(page.get_by_text("lesion marked")).to_be_visible()
    assert library.get_photo(photo.id).metadata.box == (0.25, 0.25, 0.75, 0.75)


def test_check_offers_to_move_a_mislabelled_photo(page, app, library):
    app.state.owner_clinic.teach(
        create_labelled_photos("Dark spot", [20], "ring", kind=library.list_photos()[0].metadata.kind)
    )
    press(page, "Check the library")
    expect(page.locator(".check")).to_have_count(3)
    tick_photos(page, "ring-20")
    get_field(page, "Move to").fill("Red ring")
    press(page, "Move")
    expect(page.get_by_text("Mislabelled?")).to_have_count(0)
    assert len(library.list_photos(library.find_condition("Red ring").id)) == 5


def test_import_shows_its_plan_and_follows_the_meaning_of_each_level(page, library, tmp_path):
    source = write_photos(tmp_path / "archive", ["Morphea/Ann/a.jpg", "Morphea/Bea/b.jpg"])
    (source / "Morphea/Ann/broken.jpg").write_bytes(b"broken")
    rows = page.locator(".plan td:first-child")
    press(page, "Import")
    choose_files(page.locator("#conditions-source"), source, "Choose a folder")
    expect(rows).to_have_text(["Morphea new"])
    expect(page.locator(".plan")).to_contain_text("broken.jpg")

    choose_option(page, "“Morphea”", "Nothing")
    choose_option(page, "“Ann”", "Conditions")
    expect(rows).to_have_text(["Ann new", "Bea new"])
    choose_option(page, "“Ann”", "Patients")
    choose_option(page, "“Morphea”", "Conditions")
    expect(rows).to_have_text(["Morphea new"])
    assert library.count_photos() == 12

    press(page, "Confirm the import")
    expect_notice(page, "Added 2 photos to 1 condition. Left out: 1.")
    press(page, "Undo")
    assert library.count_photos() == 12


def test_import_follows_the_chosen_table_column(page, tmp_path):
    source = write_photos(tmp_path / "archive", ["a.jpg"])
    (source / "labels.csv").write_text("path,label,final\na.jpg,Morphea,Vitiligo\n")
    press(page, "Import")
    choose_files(page.locator("#conditions-source"), source, "Choose a folder")
    expect(page.locator(".plan")).to_contain_text("Morphea")
    choose_option(page, "Column for: Diagnosis", "final")
    expect(page.locator(".plan td:first-child")).to_have_text(["Vitiligo new"])


def test_export_and_backup_download_and_an_empty_library_gets_a_message(page, library, tmp_path):
    press(page, "Export, back up")
    for button, name in (("Export", "export.zip"), ("Download a backup", "backup.zip")):
        with page.expect_download() as download:
            press(page, button)
        download.value.save_as(tmp_path / name)
    assert len(zipfile.ZipFile(tmp_path / "export.zip").namelist()) == 13
    assert verify_backup(tmp_path / "backup.zip").photo_count == 12

    library.remove_photos(photo.id for photo in library.list_photos())
    press(page, "Export")
    expect_notice(page, "There are no photos to export")
