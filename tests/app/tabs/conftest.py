"""One in-process app for the tests of all tabs, with a new library for each test."""

import pytest

from scan_core import Clinic, Library
from tests.app.browser import TIMEOUT_MS, load_page
from tests.app.servers import copy_library, launch_app


@pytest.fixture(scope="package")
def shared_app(model, taught_library_path, tmp_path_factory):
    with launch_app(model, copy_library(taught_library_path, tmp_path_factory.mktemp("library"))) as app:
        yield app


@pytest.fixture
def app(shared_app, taught_library_path):
    shared_app.state.owner_clinic = Clinic(Library.in_memory(taught_library_path), shared_app.state.model)
    shared_app.state.sessions.clear()
    return shared_app


@pytest.fixture
def library(app):
    return app.state.owner_clinic.library


@pytest.fixture
def context(browser, caplog):
    """Fails the test on a script error, a request to another host, or an exception in an action."""
    faults = []
    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on("dialog", lambda dialog: dialog.accept())
        context.on("weberror", lambda error: faults.append(error.error))
        local_prefixes = ("http://127.0.0.1:", "data:", "blob:")
        context.on("request", lambda request: request.url.startswith(local_prefixes) or faults.append(request.url))
        yield context
        for page in context.pages:
            assert page.evaluate("[window.ran, localStorage.length, sessionStorage.length]") == [None, 0, 0]
    assert faults + [record for record in caplog.get_records("call") if record.name.startswith("app.")] == []


@pytest.fixture
def page(context, app):
    return load_page(context.new_page(), app.url)
