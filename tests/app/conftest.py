import pytest


@pytest.fixture
def page(browser):
    """A blank page in a browser context of its own, with a timeout that suits a slow machine."""
    with browser.new_context() as context:
        context.set_default_timeout(60_000)
        yield context.new_page()
