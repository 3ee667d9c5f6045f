"""What the browser keeps, across reloads and tabs."""

import json

from playwright.sync_api import expect

from tests.support.browser import LATE, press, run, settled, typed, visit


def stored(page):
    return page.evaluate("JSON.stringify([{...localStorage}, {...sessionStorage}])")


def new_tab(page, http):
    visit(other := page.context.new_page(), http)
    return other


def test_work_outlasts_loading_a_reload_and_examples_until_it_is_cleared(page, http, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(http.service, "models", None)
        page.goto(http.url)
        expect(page.locator("#status")).to_contain_text("loading")
        page.fill("#state", "my own words")
    settled(page)
    assert typed(page)[0] == "my own words"
    run(page, "my own words", LATE)
    for name in ("email", "guard"):
        page.select_option("#example", name)
    page.reload()
    press(page, "#undo")
    assert typed(page) == ("my own words", LATE)

    other = new_tab(page, http)
    assert typed(other) == typed(page)
    other.fill("#state", "another tab")
    visit(page, http)
    assert typed(page)[0] == "my own words"

    page.click("#clear")
    assert typed(page) == ("", "")
    page.fill("#state", "afresh")
    assert "my own" not in stored(page)
    page.click("#undo")
    assert typed(page) == ("my own words", LATE)
    page.click("#redo")
    assert typed(page)[0] == "afresh"


def test_no_tab_overwrites_anothers_work(page, http):
    visit(page, http)
    with new_tab(page, http) as second:
        second.fill("#state", "typed in the second tab")
    page.reload()
    settled(page)
    assert page.input_value("#example")
    with new_tab(page, http) as third:
        assert typed(third)[0] == "typed in the second tab"
        third.fill("#state", "changed in the third")
    page.fill("#state", "typed in the first")
    with new_tab(page, http) as fourth:
        texts = [typed(fourth)[0]]
        while fourth.is_enabled("#undo"):
            fourth.click("#undo")
            texts.append(typed(fourth)[0])
    assert texts == ["typed in the first", "changed in the third", "typed in the second tab"]


def test_a_large_text_outlasts_many_versions_or_the_page_says_that_it_cannot(page, http):
    def paste(number):  # drawing so long a text takes seconds, so this goes to the page's record
        page.evaluate(
            """async n => (await import("./playground/work.js")).replace({state: n + "x".repeat(900_000)})""",
            number,
        )

    visit(page, http)
    for _ in range(8):
        paste(0)
    page.select_option("#example", "guard")
    assert not page.is_visible("#unsaved") and stored(page).count("x" * 900_000) == 1
    for number in range(1, 8):
        paste(number)
    page.select_option("#example", "email")
    assert page.is_visible("#unsaved") and "0" + "x" * 900_000 in stored(page)


def test_erased_is_said_only_while_it_is_true(page, http):
    visit(page, http)
    run(page, "a secret", LATE)
    other = new_tab(page, http)
    page.click("#clear")
    expect(other.locator("#erased")).to_be_visible()
    assert typed(other) == ("", "") and "secret" not in stored(page) + stored(other) + page.content()
    page.click("#undo")
    expect(other.locator("#erased")).to_be_hidden()
    assert not page.is_visible("#erased") and typed(page)[0] == "a secret"
    page.click("#redo")
    assert page.is_visible("#erased") and "secret" not in stored(page)
    expect(other.locator("#erased")).to_be_visible()
    other.fill("#state", "new words")
    expect(page.locator("#erased")).to_be_hidden()
    assert not other.is_visible("#erased") and "secret" not in stored(other)


def test_work_in_the_first_format_opens_whole(page, http):
    def first_format(texts, at):
        blank = {"questions": LATE, "model": "", "plain": False, "example": ""}
        return json.dumps({"versions": [blank | {"state": text} for text in texts], "at": at})

    page.goto(f"{http.url}/health")
    page.evaluate(
        "([item, all, tab]) => { localStorage[item] = all; sessionStorage[item] = tab }",
        [
            "laya-mlx.work.1:/",
            first_format(["oldest", "another tab's"], 1),
            first_format(["oldest", "shown", "undone"], 1),
        ],
    )
    for _ in range(2):
        visit(page, http)
        assert typed(page) == ("shown", LATE) and "work.1" not in stored(page)
    for button, text in ("redo", "undone"), ("undo", "shown"), ("undo", "another tab's"), ("undo", "oldest"):
        page.click(f"#{button}")
        assert typed(page)[0] == text
