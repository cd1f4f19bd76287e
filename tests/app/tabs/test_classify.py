"""The Classify tab, in a browser."""

import re

import pytest
from PIL import Image, ImageEnhance
from playwright.sync_api import expect

from scan_core.data.metadata import Basis
from tests.app.browser import (
    MARKUP,
    choose_files,
    choose_option,
    classify,
    create_upload,
    create_uploads,
    expect_notice,
    get_field,
    narrow_to_taught,
    open_tab,
    press,
    transfer_file,
    wait_until_idle,
)
from tests.synthetic_images import draw_skin, encode_image

NOT_SKIN = create_upload("chart.jpg", encode_image(Image.effect_mandelbrot((320, 240), (-2, -1.2, 1, 1.2), 50)))


def create_two_lesions():
    image = Image.new("RGB", (640, 240))
    for index, pattern in enumerate(("spot", "ring")):
        image.paste(draw_skin(pattern, 30), (320 * index, 0))
    return create_upload("two.jpg", encode_image(image))


def drag_box(page, left, right):
    area = page.locator("#classify-photos .frame").first.bounding_box()
    page.mouse.move(area["x"] + left * area["width"], area["y"] + 6)
    page.mouse.down()
    page.mouse.move(area["x"] + right * area["width"], area["y"] + area["height"] - 6, steps=3)
    page.mouse.up()
    wait_until_idle(page)


def test_verdict_and_five_conditions_fit_on_a_laptop_screen(page):
    rows = classify(page, create_uploads("ring", 9))
    expect(page.locator(".verdict h2")).to_have_text(re.compile("Clear lead|Close call|No clear lead|No good match"))
    expect(page.locator(".risk")).to_contain_text("a serious condition")
    fifth_row, status_bar = rows.nth(4).bounding_box(), page.locator("#status-bar").bounding_box()
    assert page.evaluate("scrollY") == 0
    assert fifth_row["y"] + fifth_row["height"] <= status_bar["y"]
    assert not re.search(
        r"(?i)harmless|ruled out|likeness|purity|\b(0|100)%", page.locator("#tab-classify").inner_text()
    )

    narrow_to_taught(page)
    expect(rows.first).to_contain_text("Red ring")
    expect(rows.first).to_contain_text("4 photos, 4 patients")
    expect(rows.first.locator("img").first).to_have_js_property("naturalWidth", 320)
    rows.first.locator(".photo").first.click()
    expect(page.locator("dialog figcaption")).to_have_text(["This case", re.compile("Red ring: your photo")])
    page.keyboard.press("Escape")

    page.get_by_role("switch", name="Blur photos").click()
    filters = page.locator("#tab-classify img").evaluate_all("(all) => all.map((n) => getComputedStyle(n).filter)")
    assert len(filters) > 1
    assert all("blur" in value for value in filters)
    page.reload()
    expect(page.get_by_role("switch", name="Blur photos")).to_be_checked()


def test_typed_text_survives_a_box_and_a_photo_and_the_ranking_follows_the_box(page):
    best = classify(page, create_two_lesions()).first
    get_field(page, "Patient code").fill("K-1")
    get_field(page, "Diagnosis, if known").fill("Morphea")
    narrow_to_taught(page)
    page.evaluate("scrollTo(0, 0)")
    drag_box(page, 0.52, 0.98)
    expect(best).to_contain_text("Red ring")

    press(page, "Whole photo")
    press(page, "Mark the lesion")
    expect(page.locator("#classify-photos [data-editor]")).to_have_attribute("data-value", "0.25 0.25 0.75 0.75")
    for key in ["ArrowLeft"] * 12:
        page.keyboard.press(key)
    expect(best).to_contain_text("Dark spot")

    choose_files(page.locator("#classify-photos"), create_uploads("spot", 10))
    expect(page.locator("#classify-photos [data-editor]")).to_have_count(2)
    expect(get_field(page, "Patient code")).to_have_value("K-1")
    expect(get_field(page, "Diagnosis, if known")).to_have_value("Morphea")


@pytest.mark.parametrize("event_type", ["drop", "paste"])
def test_open_case_is_replaced_only_after_a_question(page, event_type):
    photos, first, second = page.locator("#classify-photos img"), *create_uploads("spot", 9, 10)
    transfer_file(page, event_type, first)
    get_field(page, "Patient code").fill("K-1")

    transfer_file(page, event_type, create_upload("letter.jpg", b"Dear colleague"))
    press(page, "A new case: discard this one")
    expect_notice(page, "letter.jpg is not a photo")
    transfer_file(page, event_type, second)
    press(page, "Cancel")
    expect(photos).to_have_attribute("alt", "spot-9.jpg")
    expect(get_field(page, "Patient code")).to_have_value("K-1")

    transfer_file(page, event_type, second)
    press(page, "A new case: discard this one")
    expect(photos).to_have_attribute("alt", "spot-10.jpg")
    expect(get_field(page, "Patient code")).to_have_value("")


def test_report_link_keeps_showing_its_own_case(page):
    def open_report(scope):
        with page.expect_popup() as popup:
            scope.get_by_role("link", name="Report", exact=True).click()
        return popup.value

    classify(page, create_uploads("spot", 9, 10))
    get_field(page, "Patient code").fill("FIRST")
    get_field(page, "Diagnosis, if known").fill("Dark spot")
    get_field(page, "Diagnosis, if known").blur()
    wait_until_idle(page)
    unsaved_report = open_report(page.locator("#classify-actions"))
    expect(unsaved_report.locator(".facts")).to_contain_text("FIRST")
    press(page, "Save case")
    saved_report = open_report(page.locator(".notice"))

    classify(page, create_uploads("ring", 9))
    get_field(page, "Patient code").fill("SECOND")
    get_field(page, "Patient code").blur()
    wait_until_idle(page)
    for report in (unsaved_report, saved_report):
        report.reload()
        expect(report.locator(".facts")).to_contain_text("FIRST")
        expect(report.locator(".report-photos img")).to_have_count(2)
    expect(saved_report.locator(".facts")).to_contain_text("Dark spot")
    assert len(re.findall(rb"/Type /Page\b", saved_report.pdf(format="A4"))) == 1


def test_suggestion_is_stored_as_accepted_only_if_its_name_is_kept(page, library):
    for seed, corrected_name in ((9, ""), (10, "Scaly patch")):
        classify(page, create_uploads("ring", seed))
        narrow_to_taught(page)
        press(page, "Record as Red ring")
        expect(get_field(page, "Diagnosis, if known")).to_have_value("Red ring")
        if corrected_name:
            get_field(page, "Diagnosis, if known").fill(corrected_name)
        press(page, "Save case")
        expect_notice(page, "Saved case")
    assert {case.diagnosis: case.basis for case in library.cases.list_cases()} == {
        "Red ring": Basis.SUGGESTION,
        "Scaly patch": Basis.CLINICAL,
    }


def test_accepting_a_suggestion_moves_the_focus_unless_the_user_is_in_a_field(page, library):
    classify(page, create_uploads("ring", 9))
    narrow_to_taught(page)
    press(page, "Record as Red ring")
    expect(get_field(page, "Patient code")).to_be_focused()

    diagnosis = get_field(page, "Diagnosis, if known")
    diagnosis.evaluate("field => document.querySelector('#notice').addEventListener('drawn', () => field.focus())")
    press(page, "Record as Red ring")
    page.wait_for_timeout(300)  # Longer than page.js defers the focus.
    page.keyboard.type("!")
    assert "!" in diagnosis.input_value()
    assert get_field(page, "Patient code").input_value() == ""


def test_unknown_name_gets_near_matches_and_the_serious_question(page, library):
    classify(page, create_uploads("patch", 9))
    diagnosis = get_field(page, "Diagnosis, if known")
    diagnosis.fill("Psoriassis")
    press(page.locator(".condition-hint"), "Psoriasis")
    expect(diagnosis).to_have_value("Psoriasis")

    diagnosis.fill(MARKUP)
    expect(page.get_by_label("Serious", exact=True)).to_be_visible()
    press(page, "Save case")
    expect_notice(page, "say whether it is serious")
    page.get_by_label("Serious", exact=True).check()
    press(page, "Save case")
    expect_notice(page, MARKUP)
    assert library.find_condition(MARKUP).serious is True


def test_picture_that_is_not_skin_is_flagged_and_not_taught(page, library):
    classify(page, [*create_uploads("spot", 9), NOT_SKIN])
    expect(page.locator("#classify-result .warning").first).to_contain_text("Photo 2 does not look like")
    get_field(page, "Diagnosis, if known").fill("Dark spot")
    press(page, "Save case")
    expect_notice(page, "chart.jpg does not look like skin")
    assert [photo.file_name for photo in library.list_photos()[12:]] == ["spot-9.jpg"]

    rows = classify(page, NOT_SKIN)
    expect(rows).to_have_count(0)
    press(page, "Rank anyway")
    expect(rows.first).to_be_visible()

    press(page, "Next case, without saving")
    classify(page, create_upload("dark.jpg", encode_image(ImageEnhance.Brightness(draw_skin("spot", 9)).enhance(0.08))))
    expect(page.locator("#classify-result .warning").first).to_contain_text("too dark")


def test_narrowing_is_visible_and_ends_with_the_case(page, library):
    spot = library.find_condition("Dark spot")
    library.edit_condition(spot.id, spot.name, "", serious=True)
    rows = classify(page, create_uploads("spot", 9))
    narrow_to_taught(page)
    expect(rows).to_have_count(3)
    for name in ("Red ring", "Scaly patch"):
        choose_option(page, "Only these conditions", name)
    expect(rows).to_have_count(2)
    expect(page.locator(".elsewhere")).to_contain_text("Dark spot")

    press(page, "Next case, without saving")
    classify(page, create_uploads("ring", 9))
    expect(rows.nth(4)).to_be_visible()
    expect(page.locator("#classify-result")).not_to_contain_text("Narrowed")


def test_camera_photo_opens_a_case(page):
    press(page, "Take a photo")
    page.wait_for_function("document.querySelector('video')?.videoWidth > 0")
    press(page, "Take the photo")
    expect(page.locator("#classify-photos img")).to_have_attribute("alt", "camera.jpg")


def test_index_progress_is_shown_until_it_ends(page, app):
    app.state.owner_clinic.index_progress = (3, 12)
    open_tab(page, "label")
    expect(page.locator("#activity")).to_contain_text("3 of 12")
    app.state.owner_clinic.index_progress = None
    expect(page.locator("#activity")).not_to_contain_text("3 of 12")
