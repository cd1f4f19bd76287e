"""Playwright helpers for the page."""

import base64

from playwright.sync_api import expect

from tests.synthetic_images import create_photo_file

TIMEOUT_MS = 60_000
MARKUP = "<img src=x onerror=window.ran=1>"
expect.set_options(timeout=TIMEOUT_MS)

_IDLE_SCRIPT = """async () => {
    for (let idleCount = 0; idleCount < 2; ) {
        await new Promise((resolve) => setTimeout(resolve, 30));
        const isBusy = document.body.ariaBusy !== "false" || document.querySelector("[data-busy-tab], .sending");
        idleCount = isBusy ? 0 : idleCount + 1;
    }
}"""
_TRANSFER_SCRIPT = """([type, name, content]) => {
    const data = new DataTransfer();
    data.items.add(new File([Uint8Array.from(atob(content), (character) => character.charCodeAt(0))], name));
    const options = { bubbles: true, dataTransfer: data, clipboardData: data };
    document.body.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
}"""


def create_upload(name, content):
    return {"name": name, "mimeType": "image/jpeg", "buffer": content}


def create_uploads(pattern, *seeds):
    return [create_upload(f"{pattern}-{seed}.jpg", create_photo_file(pattern, seed).read()) for seed in seeds]


def load_page(page, url):
    page.goto(url)
    page.wait_for_selector("[data-page]")
    wait_until_idle(page)
    return page


def wait_until_idle(page):
    """Wait until no upload, event or background action is pending."""
    page.evaluate(_IDLE_SCRIPT)


def open_tab(page, name):
    """Select the tab with the id `name`, and return its locator."""
    page.locator(f"[role=tab][data-tab-id={name}]").click()
    wait_until_idle(page)
    return page.locator(f"#tab-{name}")


def press(scope, name):
    """Click the first visible button called `name`, and wait for its action."""
    button = scope.get_by_role("button", name=name, exact=True).first
    button.click()
    wait_until_idle(button.page)


def get_field(scope, label):
    return scope.get_by_label(label, exact=True).filter(visible=True)


def choose_option(scope, label, option):
    field = scope.get_by_role("combobox", name=label).or_(scope.get_by_role("listbox", name=label)).first
    field.click()
    field.page.get_by_role("option", name=option).first.click()
    field.blur()
    wait_until_idle(field.page)


def choose_files(scope, files, label=None):
    """Give files to the file input called `label`, or to the first one, and wait for its action."""
    field = (scope.get_by_label(label) if label else scope.locator("[data-drop] input[multiple]")).first
    field.set_input_files(files)
    wait_until_idle(field.page)


def transfer_file(page, event_type, upload):
    """Drop or paste one file on the page."""
    page.evaluate(_TRANSFER_SCRIPT, [event_type, upload["name"], base64.b64encode(upload["buffer"]).decode()])


def expect_notice(page, text):
    expect(page.locator(".notice")).to_contain_text(text)


def classify(page, uploads):
    """Open a new case, and return the locator of its differential's rows."""
    choose_files(page.locator("#classify-start"), uploads)
    return page.locator("#classify-result .ranking > li")


def narrow_to_taught(page):
    """Compare only the taught conditions, whose order on the synthetic images does not depend on the model."""
    checkbox = page.get_by_label("Only my own conditions")
    if not checkbox.is_visible():
        page.get_by_role("button", name="Narrow the differential").click()
    checkbox.check()
    expect(page.locator("#classify-result")).to_contain_text("Narrowed")
    wait_until_idle(page)
