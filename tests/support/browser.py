"""The system's Chromium.

`python -m tests.support.browser MODEL docs/playground.png` takes the manual's screenshot.
"""

import shutil
import sys
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

from tests.support.serving import running

LATE = '{"late": {"type": "noul", "instructions": "Is it late?"}}'
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@contextmanager
def chromium():
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=CHROMIUM)) as browser,
    ):
        yield browser


def settled(page):
    page.locator('#output[aria-busy="false"]').wait_for(timeout=120_000)


def visit(page, http):
    page.goto(http.url)
    settled(page)


def press(page, selector):
    page.click(selector)
    settled(page)


def run(page, state, questions):
    page.fill("#state", state)
    page.click("#as-json")
    page.fill("#questions", questions)
    press(page, "#run")


def typed(page):
    return page.input_value("#state"), page.input_value("#questions")


def titles(page):
    return page.locator("article:visible h2 > bdi").all_text_contents()


if __name__ == "__main__":
    model, path = sys.argv[1:]
    with running(model) as http, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 860})
        page.goto(http.url)
        settled(page)
        page.screenshot(path=path)
