import subprocess
import sys

import pytest

from bench.routing import CASES, misses
from laya_mlx import BaseHook, InputError, Router, detect_language, detect_script, is_english
from laya_mlx.router.rules import WORKFLOWS

ENGLISH, GERMAN = "I was charged twice for one order", "Wo bleibt meine Lieferung?"


@pytest.mark.parametrize(
    "state",
    [
        "Drucker druckt nur leere Seiten",
        "Coletul meu nu a ajuns in Cluj",
        "Faktura przyszla dwa razy",
        "Faktura przyszła dwa razy",
        "ﾊﾟｽﾜｰﾄﾞｦﾜｽﾚﾏｼﾀ",
        "ⵜⴰⵏⵎⵎⵉⵔⵜ",
        {"customer_message": GERMAN, "status": "open"},
        {"message": "Falsche Rechnung", "status": "open"},
        "Zoom Rooms Controller 连不上",
        "https://example.com/help打不开",
        "xq zzv",
        [f"This is update number {n}, and we are still looking into it." for n in range(50)] + [GERMAN],
        f"{ENGLISH}. " * 2000 + "退款",
    ],
    ids=lambda state: ascii(state)[:30],
)
def test_other_languages_and_doubt_go_to_multilingual_whatever_the_default(state):
    assert Router(default="english").route(state).model == "multilingual"


@pytest.mark.parametrize(
    "state",
    [
        "Our links are broken: shop.example.com docs.example.com help.example.com",
        "This page is empty: https://example.de/mein-konto/meine-bestellungen/rechnung-herunterladen",
        "Why does this fail?\n```\nnombre = obtener el usuario de la lista\n```",
        "The resistor should be 10 kΩ",
        {"nachricht_des_kunden": ENGLISH, "顧客": 7},
        f"{ENGLISH} \ud83d",
    ],
    ids=lambda state: ascii(state)[:30],
)
def test_keys_links_code_and_symbols_are_evidence_of_no_language(state):
    assert Router().route(state).model == "english"


@pytest.mark.parametrize("state", ["", "12345", "👍", "https://example.com/the/order", {"the order": 3}, []])
def test_a_state_with_no_words_goes_to_the_default(state):
    assert Router().route(state).model == "multilingual"
    assert Router(default="typed").route(state).model == "typed-decisions"


def test_the_cases_are_routed_at_98_percent():
    held_out = [case for case in CASES if case["part"] == "held-out"]
    assert len(CASES) >= 300
    for cases in (CASES, held_out):
        assert len(misses(Router(), cases)) <= 0.02 * len(cases)


def test_precedence_is_model_task_workflow_lang_guess_detection():
    workflow = dict.fromkeys(WORKFLOWS["customer_service"])
    router = Router({"mine": "a/folder"}, auto_task_detection=True)
    hints = {
        "model": "mine",
        "task": "ml",
        "questions": workflow,
        "lang": "en-GB",
        "lang_guess": lambda _: "fr",
    }
    chosen = []
    while hints:
        chosen.append(router.route(ENGLISH, **hints).model)
        del hints[next(iter(hints))]
    assert chosen == ["mine", "multilingual", "typed-decisions", "english", "multilingual"]
    assert router.route(ENGLISH).model == Router().route(ENGLISH, workflow).model == "english"


def test_a_hint_that_names_no_language_leaves_it_to_the_next():
    assert Router(lang_guess=lambda _: None).route(ENGLISH, lang="und").model == "english"
    assert Router(lang_guess="de").route(ENGLISH, lang="C.UTF-8").model == "multilingual"
    with pytest.raises(InputError, match="language code"):
        Router(lang_guess=lambda _: True).route(ENGLISH)


def test_a_decision_has_the_references_keys():
    decision = Router().route(GERMAN)
    assert set(decision) == {"model", "repo", "reason", "workflow", "detection"}
    assert decision["repo"] == "convaiinnovations/laya/multilingual" and "'de'" in decision.reason
    assert Router(standalone_repos=True).route(GERMAN)["repo"] == "convaiinnovations/laya-multilingual"
    assert decision["detection"] == detect_language(GERMAN)
    assert [detect_script(text) for text in ("Köln", "退款", "ありがとう", "Γεια", "1")] == [
        "latin",
        "han",
        "kana",
        "greek",
        "unknown",
    ]
    assert is_english(ENGLISH) and not is_english(GERMAN)


@pytest.mark.parametrize("name", ["englsh", "/tmp", "owner/repo", "", 3])
def test_only_registered_names_are_models(name):
    with pytest.raises(InputError, match="model"):
        Router().route(ENGLISH, model=name)


def test_a_hook_overrules_the_route():
    class Pin(BaseHook):
        def on_route(self, ctx):
            ctx.decision = {**ctx.decision, "model": "typed"}

    decision = Router().route(ENGLISH, hooks=Pin())
    assert (decision.model, decision.reason) == ("typed-decisions", "a hook chose it")
    assert decision["repo"].endswith("typed-decisions")


def test_routing_imports_neither_mlx_nor_the_hub_client():
    script = (
        "import sys; from laya_mlx.cli import main; main(['route', 'Hallo zusammen'], standalone_mode=False);"
        "assert not {'mlx.core', 'huggingface_hub'} & sys.modules.keys()"
    )
    assert b"multilingual" in subprocess.check_output([sys.executable, "-c", script])
