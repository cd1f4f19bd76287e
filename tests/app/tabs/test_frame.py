"""What all tabs share: layout, notices, the library that each browser tab shows, and recovery."""

import re

import pytest
from playwright.sync_api import expect

from app.web.page import Page
from scan_core import Library
from tests.app.browser import (
    choose_files,
    classify,
    create_uploads,
    expect_notice,
    get_field,
    load_page,
    open_tab,
    press,
    wait_until_idle,
)
from tests.app.servers import copy_library, launch_app

CONTRAST_SCRIPT = """(button) => {
    const { color, backgroundColor } = getComputedStyle(button);
    const [dark, light] = [color, backgroundColor].map((value) => {
        const [red, green, blue] = value.match(/[\\d.]+/g).map((channel) => ((channel / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    }).sort();
    return light / dark;
}"""
COVERED_SCRIPT = """(controls) => controls.filter((control) => {
    control.scrollIntoView({ block: "nearest" });
    const { x, y, width, height } = control.getBoundingClientRect();
    return !control.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}).map((control) => control.outerHTML)"""


@pytest.mark.parametrize(("colour_scheme", "width"), [("light", 1366), ("dark", 375)])
def test_controls_stay_reachable_and_legible(context, app, colour_scheme, width):
    page = context.new_page()
    page.emulate_media(color_scheme=colour_scheme)
    page.set_viewport_size({"width": width, "height": 740})
    load_page(page, app.url)
    classify(page, create_uploads("spot", 9))
    expect(page.locator(".verdict")).to_be_in_viewport(ratio=1)
    get_field(page, "Age").fill("old")
    press(page, "Save case")
    expect_notice(page, "whole number")
    assert page.locator("#tab-classify button:visible").evaluate_all(COVERED_SCRIPT) == []

    for name in ("cases", "conditions", "label", "train", "classify"):
        button = open_tab(page, name).locator(".primary:visible").first
        button.hover()
        button.evaluate("(button) => button.getAnimations().forEach((animation) => animation.finish())")
        assert button.evaluate(CONTRAST_SCRIPT) >= 4.5, name
        edges = page.locator(f"#tab-{name} :is(.scan, .card, button, input):visible, #header a")
        assert max(edges.evaluate_all("(all) => all.map((node) => node.getBoundingClientRect().right)")) <= width, name


def test_each_browser_tab_acts_on_the_library_that_it_shows(context, app, library, taught_library_path):
    def open_first_condition():
        page = load_page(context.new_page(), f"{app.url}#conditions?condition=1")
        page.get_by_role("button", name="Rename, describe").click()
        return page

    own_page, examples_page, examples = (
        open_first_condition(),
        open_first_condition(),
        Library.in_memory(taught_library_path),
    )
    (user_session,) = app.state.sessions.values()
    record = user_session.pages[examples_page.get_attribute("[data-page]", "data-page").split("/")[2]]
    Page(app.state, user_session, record).open_library(examples)

    # The form was drawn for the owner's library, so it must act on neither.
    press(examples_page, "Delete this condition")
    expect_notice(examples_page, "another library")
    assert (library.count_photos(), examples.count_photos()) == (12, 12)

    press(own_page, "Delete this condition")
    assert (library.count_photos(), examples.count_photos()) == (8, 12)
    examples_page.locator("#condition-list").get_by_text("Red ring").click()
    examples_page.get_by_label("Tick ring-0.jpg").check()
    press(examples_page, "Remove")
    assert (library.count_photos(), examples.count_photos()) == (8, 11)
    press(examples_page, "Back to my library")
    expect(examples_page.locator("#condition-list li")).to_have_count(2)


def test_save_waits_out_a_lost_connection(page, context, library):
    classify(page, create_uploads("spot", 9))
    get_field(page, "Patient code").fill("K-1")
    context.set_offline(True)
    page.get_by_role("button", name="Save case").click()
    expect(page.get_by_text("SCAN cannot be reached")).to_be_visible()
    context.set_offline(False)
    expect_notice(page, "Saved case 1")
    assert [case.details.patient for case in library.cases.list_cases()] == ["K-1"]


def test_work_survives_a_restart(context, model, taught_library_path, tmp_path):
    library_path, page = copy_library(taught_library_path, tmp_path), context.new_page()
    with launch_app(model, library_path) as app:
        load_page(page, app.url)
        choose_files(open_tab(page, "label"), create_uploads("ring", 9))
        open_tab(page, "classify")
        classify(page, create_uploads("spot", 9))
        press(page, "Mark the lesion")
        get_field(page, "Patient code").fill("K-1")
    page.get_by_role("button", name="Save case").click()
    expect(page.get_by_text("SCAN cannot be reached")).to_be_visible()

    with launch_app(model, library_path, app.port) as app:
        expect_notice(page, "SCAN was restarted")
        wait_until_idle(page)
        press(page, "Save case")
        (case,) = app.state.owner_clinic.cases.list_cases()
        assert (case.details.patient, case.photos[0].box) == ("K-1", (0.25, 0.25, 0.75, 0.75))
        expect(open_tab(page, "label").locator("h2")).to_have_text(re.compile("1 photo to label"))
