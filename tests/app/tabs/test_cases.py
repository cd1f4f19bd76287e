"""The Cases tab, in a browser."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from scan_core.data.metadata import Basis
from scan_core.storage.case_records import CaseDetails, CaseStatus
from tests.app.browser import (
    MARKUP,
    choose_option,
    classify,
    create_uploads,
    expect_notice,
    get_field,
    load_page,
    open_tab,
    press,
    wait_until_idle,
)
from tests.synthetic_images import create_photo_file


@pytest.fixture
def cases(app):
    """Case 1 awaits histology, and case 2 is open."""
    clinic = app.state.owner_clinic
    for pattern, patient, status in (("spot", "K-1", CaseStatus.AWAITING_HISTOLOGY), ("ring", MARKUP, CaseStatus.OPEN)):
        queries = list(clinic.encode_queries([create_photo_file(pattern, 9)]))
        result = clinic.predict_case(queries, taught_only=True)
        clinic.cases.save_case(queries, CaseDetails(patient, body_site="Back"), result, status=status)
    return clinic.cases


def open_view(page, title):
    page.locator("#cases-view").get_by_text(title).click()
    wait_until_idle(page)


def test_case_is_stored_only_when_saved_and_a_visit_is_linked(page, cases, library):
    classify(page, create_uploads("spot", 10))
    get_field(page, "Patient code").fill("K-1")
    get_field(page, "Diagnosis, if known").fill("Melanoma")
    get_field(page, "Date").fill("last week")
    choose_option(page, "Same lesion as", "Case 1")
    press(page, "Await histology")
    expect_notice(page, "year-month-day")
    assert cases.count_cases() == 2

    get_field(page, "Date").fill("")
    press(page, "Await histology")
    page.locator(".notice").get_by_role("link", name="Open").click()
    expect(page.locator(".visits figure")).to_have_count(2)
    page.locator(".visits .photo").first.click()
    expect(page.locator("dialog img")).to_have_count(2)
    assert (cases.get_case(3).details.notes, library.count_photos()) == ("Provisional diagnosis: Melanoma", 12)


def test_diagnosis_teaches_moves_and_counts_in_the_accuracy(page, cases, library):
    tab = open_tab(page, "cases")
    expect(tab.locator(".worklist strong")).to_have_text(["K-1", MARKUP])
    get_field(tab, "Search").fill("k-1")
    expect(tab.locator(".worklist button")).to_have_count(1)
    tab.locator(".worklist button").click()
    for name in ("Red ring", "Dark spot"):
        get_field(tab, "Diagnosis").fill(name)
        press(tab, "Save")
        expect_notice(page, f"Diagnosed case 1 as “{name}”")
        photo = library.list_photos()[-1]
        assert (library.get_condition(photo.condition_id).name, photo.metadata.basis) == (name, Basis.HISTOLOGY)

    open_view(page, "This clinic")
    expect(tab.locator("#accuracy .statistic").first).to_contain_text("1 of 1; 95% interval 21–100%")
    press(tab, "Lesions and skin cancer")
    assert library.get_setting("clinic_type") == "lesions"

    open_view(page, "Trash and undo")
    press(tab.locator("#operations"), "Undo")
    open_view(page, "Cases")
    expect(get_field(tab, "Diagnosis")).to_have_value("Red ring")


def test_edits_are_not_lost_to_a_colleague_or_to_another_case(context, app, cases):
    page = load_page(context.new_page(), f"{app.url}#cases?case=1")
    get_field(page, "Notes").fill("Mine")
    page.locator(".worklist button").last.click()
    expect_notice(page, "Case 1 has changes that are not saved")

    cases.update_case(1, replace(cases.get_case(1).details, notes="Hers"))
    press(page, "Save")
    expect_notice(page, "changed elsewhere")
    expect(page.locator("#cases-detail")).to_contain_text("Hers")
    expect(get_field(page, "Notes")).to_have_value("Mine")
    assert cases.get_case(1).details.notes == "Hers"
    press(page, "Save")
    assert cases.get_case(1).details.notes == "Mine"


def test_deleted_case_is_restored_and_an_erased_patient_is_gone(context, app, cases, library):
    page = load_page(context.new_page(), f"{app.url}#cases?case=1")
    report_url = app.url + page.get_by_role("link", name="Report", exact=True).get_attribute("href")
    press(page, "Delete the case")
    open_view(page, "Trash and undo")
    page.locator("#trash").get_by_role("button", name="Restore").click()
    expect_notice(page, "Restored")
    assert page.request.get(report_url).ok

    open_view(page, "Erase a patient")
    get_field(page, "Patient to erase").fill("K-1")
    press(page, "Erase for good")
    expect_notice(page, "Erased 1 photo and 1 case")
    assert ([case.id for case in cases.list_cases()], library.trash.list_items()) == ([2], [])
    assert page.request.get(report_url).status == 404
