import ast
import json
import os
import subprocess

import pytest

from laya_mlx.presets import PRESETS
from tests import tiny
from tests.browser import CHROMIUM, chromium, settled
from tests.serving import KEY, running

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
MARKUP = """<img src=x onerror="document.title='run'"> it's $HOME `id` null \\"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(120_000)
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def run(page, state, questions):
    page.fill("#state", state)
    page.fill("#questions", questions)
    page.click("#run")
    settled(page)


def titles(page):
    return page.locator("article h2 bdi").all_text_contents()


def copied(page, name):
    page.click(f"text=Copy {name}")
    return page.evaluate("navigator.clipboard.readText()")


def test_it_opens_on_an_answer_and_loads_nothing_from_outside(page, checkpoint):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    with running(None, models=f"english={checkpoint},multilingual={checkpoint}") as http:
        page.goto(http.url)
        settled(page)
        assert titles(page) == list(PRESETS["triage"].questions())
        assert "english, because the text is English" in page.inner_text("#status")
        for name, preset in reversed(PRESETS.items()):
            page.select_option("#example", name)
            settled(page)
            assert titles(page) == list(preset.questions())
        run(page, "Wo bleibt meine Lieferung?", json.dumps(tiny.QUESTIONS))
        assert page.inner_text("#status").startswith("multilingual")
    assert urls and all(url.startswith(http.url) for url in urls)


def test_text_stays_text_and_the_copied_code_gives_the_same_answer(page, checkpoint, agent, capsys):
    questions = {
        MARKUP: {"type": "choice", "instructions": MARKUP, "criteria": {MARKUP: None, "2": "", "1": ""}}
    }
    expected = agent.predict(MARKUP, questions)["answers"][MARKUP]["probabilities"]
    with running(checkpoint, api_key=KEY) as http:
        page.goto(http.url)
        page.fill("#key", KEY)
        page.click("text=Unlock")
        settled(page)
        run(page, MARKUP, json.dumps(questions))
        assert titles(page) == [MARKUP] and MARKUP in page.text_content("#rows")
        assert page.locator("img").count() == 0
        widths = page.locator(".fill").evaluate_all(
            "fills => fills.map(fill => parseFloat(fill.style.width) / 100)"
        )
        assert widths == pytest.approx(sorted(expected.values(), reverse=True), abs=2e-4)

        page.click("#code summary")
        command = copied(page, "curl")
        env = os.environ | {"LAYA_API_KEY": KEY, "no_proxy": "*"}
        by_curl = json.loads(subprocess.check_output(["sh", "-c", command], env=env))["answers"]
        exec(copied(page, "Python"), {})
        by_python = ast.literal_eval(capsys.readouterr().out)
    assert KEY not in command
    for answers in (by_curl, by_python):
        assert answers[MARKUP]["probabilities"] == pytest.approx(expected, abs=2e-4)


def test_a_student_opens_on_its_own_questions_and_mistakes_are_explained(page, tmp_path):
    intents = {
        "type": "choice",
        "instructions": "Which intent?",
        "criteria": [f"kind {n}" for n in range(77)],
    }
    student = tiny.build(
        tmp_path / "student", questions={"intent": intents, "refund": tiny.QUESTIONS["refund"]}
    )
    with running(student) as http:
        page.goto(http.url)
        settled(page)
        assert titles(page) == ["intent", "refund"] and page.locator("option").count() == 1
        assert (page.locator(".bar").count(), page.locator(".bar:visible").count()) == (78, 7)
        for questions, reason in [("{", "not valid JSON"), (json.dumps(tiny.QUESTIONS), "did not learn")]:
            run(page, "hello", questions)
            assert reason in page.inner_text("#error") and not titles(page)
