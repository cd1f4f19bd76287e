"""Signing in, the accounts page and the page's connection to the server, in a browser."""

import pytest
from playwright.sync_api import expect

from app.web.access import Role
from benchmarks.serving import find_free_port
from tests.app.servers import PASSWORD, copy_library, launch_app

UPLOAD_SCRIPT = """(count) => {
  const files = Array.from({ length: count }, (_, index) => [`Nævus 5"/${index}.jpg`, new Blob([index])]);
  window.uploading = scanServer.uploadFiles(files);
}"""


@pytest.fixture
def options(model, taught_library_path, tmp_path):
    port = find_free_port()
    library_path = copy_library(taught_library_path, tmp_path)
    return {"model": model, "library_path": library_path, "port": port, "public_url": f"http://127.0.0.1:{port}"}


def submit_sign_in(scope, name, password=PASSWORD):
    scope.get_by_label("Name", exact=True).fill(name)
    scope.get_by_label("Password", exact=True).fill(password)
    scope.get_by_role("button", name="Sign in").click()


def test_owner_manages_accounts_and_tokens(page, options):
    name = '<b>Locum</b> "1"'
    with launch_app(**options) as app:
        app.accounts.add_account("owner", Role.OWNER, PASSWORD)
        page.goto(app.url)
        submit_sign_in(page, "owner")
        with page.expect_popup() as popup:
            page.get_by_role("link", name="Accounts").click()
        tab = popup.value
        tab.on("dialog", lambda dialog: dialog.accept())
        tab.get_by_alt_text(f"QR code for {app.url}").wait_for()

        form = tab.get_by_role("form", name="Add an account")
        form.get_by_label("Name").fill(name)
        form.get_by_label("Password").fill(PASSWORD)
        form.get_by_role("button").click()
        row = tab.get_by_role("listitem", name=name)
        row.get_by_label("Role").select_option("editor")
        row.get_by_role("button", name="Set role").click()
        tab.get_by_role("status").get_by_text("to editor").wait_for()

        tab.get_by_label("Used by").fill("Records")
        tab.get_by_role("button", name="Create token").click()
        api = app.create_client(tab.locator("[role=status] code").inner_text())
        assert api.get("api/v1/cases").status_code == 200
        tab.reload()
        assert (len(app.accounts.list_tokens()), tab.get_by_role("status").count()) == (1, 0)
        tab.get_by_role("button", name="Revoke").click()
        tab.get_by_role("status").get_by_text("Revoked").wait_for()
        assert api.get("api/v1/cases").status_code == 401

        row.get_by_role("button", name="Remove").click()
        tab.get_by_role("status").get_by_text("Removed").wait_for()
        expect(tab.locator(".history tbody tr").first).to_contain_text(f"owner Removed the account “{name}”.")

        page.get_by_role("button", name="Sign out").click()
        page.locator("form.sign-in").wait_for()
        assert app.state.sessions == {}


def test_page_recovers_from_a_restart_and_an_expired_sign_in(page, options):
    dialog = page.locator("#scan-sign-in")
    with launch_app(**options) as app:
        app.add_account_for_each_role()
        page.goto(app.url)
        submit_sign_in(page, "editor")
        page.get_by_role("button", name="Sign out").wait_for()
        page.evaluate("window.events = []; document.addEventListener('scan:reconnected', (e) => events.push(e.detail))")

    page.evaluate(UPLOAD_SCRIPT, 250)
    page.get_by_text("SCAN cannot be reached").wait_for()
    with launch_app(**options) as app:
        key = page.evaluate("uploading")
        (session,) = app.state.sessions.values()
        contents = {path: file.read() for path, file in session.uploads.take(key).list_files().items()}
        assert contents == {f'Nævus 5"/{index}.jpg': str(index).encode() for index in range(250)}
        expect(page.get_by_text("SCAN cannot be reached")).to_have_count(0)

        editor = app.accounts.get_account("editor")
        app.accounts.set_password(editor, "battery staple")
        page.evaluate(UPLOAD_SCRIPT, 1)
        submit_sign_in(dialog, "editor")
        dialog.get_by_text("password is wrong").wait_for()
        submit_sign_in(dialog, "editor", "battery staple")
        assert session.uploads.take(page.evaluate("uploading")).list_photos()
        assert page.evaluate("events") == [{"restarted": True}, {"restarted": False}]

        # Another person who signs in gets a new page, without the first one's work.
        app.accounts.remove_account(editor)
        page.evaluate("void scanServer.waitForConnection()")
        with page.expect_event("load"):
            submit_sign_in(dialog, "viewer")
        assert page.evaluate("window.events") is None
