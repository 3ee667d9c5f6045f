import pytest
from playwright.sync_api import expect

from tests.support.browser import CHROMIUM, chromium
from tests.support.serving import running


@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def http(checkpoint):
    with running(checkpoint) as http:
        yield http


@pytest.fixture
def page(browser):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda said: "Content Security" in said.text and errors.append(said.text))
        yield page
    assert not errors


@pytest.fixture(scope="package")
def starter():
    with running("starter") as http:
        yield http
