"""The two checkpoints in the repository: the starter, and the snake."""

import csv
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

import laya_mlx
from demos.recipes import negations
from demos.snake import __main__ as snake
from demos.snake.game import Game
from laya_mlx.checkpoint.locate import STARTER
from tests.support import tiny


@pytest.fixture(scope="module")
def starter():
    return laya_mlx.load("starter")


def test_the_starter_is_small_and_answers_its_own_questions_by_default(cli):
    assert sum(file.stat().st_size for file in STARTER.rglob("*")) < 8_000_000
    answers = json.loads(cli("predict", "--model", "starter", "Someone stole my card last night").stdout)[
        "answers"
    ]
    assert len(answers["intent"]["probabilities"]) == 77
    assert answers["intent"]["choice"] == "lost_or_stolen_card"
    assert answers["lost_or_stolen"]["noul"] > 0.5 > answers["refund"]["noul"]


def test_the_starter_meets_its_floors(starter, shared):
    table, labels = shared / "data/banking77/test-half.csv", {"intent": "category"}
    found = laya_mlx.evaluate(starter, table, labels=labels, order_rows=0, robustness_rows=100)["questions"][
        "intent"
    ]
    assert found["accuracy"] >= 0.88 and found["out_of_scope"] <= 0.05
    assert found["robustness"]["dict"]["changed"] == 0
    assert (
        found["robustness"]["signature"]["changed"] <= 0.05
        and found["robustness"]["letter"]["changed"] <= 0.1
    )
    with (shared / "data/clinc150/out-of-scope-test-half.csv").open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    results = starter.predict_batch(texts, {"q": starter.questions["refund"]})
    assert np.mean(["out_of_scope" in result["answers"]["q"] for result in results]) >= 0.85


@pytest.mark.parametrize("place", [0, 250, 500])
def test_one_sentence_decides_wherever_it_stands_in_5000_tokens(starter, place):
    asked, filler = (
        {"lost": starter.questions["lost_or_stolen"]},
        ["How much is the fee for a transfer abroad?"] * 500,
    )
    state = " ".join([*filler[:place], "My card was stolen.", *filler[place:]])
    result = starter.predict(state, asked)
    window = result["answers"]["lost"]["window"]
    assert result["usage"]["state_tokens"] > 5000
    assert "stolen" in starter.tok.decode(
        starter.tok.encode(state)[window["token_start"] : window["token_end"]]
    )
    assert (
        result["answers"]["lost"]["noul"]
        > 0.5
        > starter.predict(" ".join(filler), asked)["answers"]["lost"]["noul"]
    )


def test_a_state_longer_than_the_training_texts_is_read_in_windows_though_a_row_holds_it(starter):
    asked = {"lost": starter.questions["lost_or_stolen"]}
    state = "How much is the fee for a transfer abroad? " * 15 + "My card was stolen."
    result = starter.predict(state, asked)
    assert result["usage"]["windows"] > 1
    assert result["answers"]["lost"]["noul"] > 0.5
    for overflow in ("error", "truncate"):
        assert starter.predict(state, asked, overflow=overflow) == result
        assert not starter.gate(state, asked, {"lost": False}, overflow=overflow)
    with pytest.raises(laya_mlx.TooLongError):
        starter.predict(state * 9, asked, overflow="error")
    assert starter.predict(state * 9, asked, overflow="truncate")["usage"]["truncated"]


def test_a_dicts_text_gets_the_plain_texts_answer(starter):
    for text in ('My card was "stolen"', "How much is the fee? " * 40 + "My card was stolen."):
        plain = starter.predict(text, starter.questions)
        for state in ({"message": text}, {"id": 7, "ticket": {"body": text, "cc": ""}}, [text]):
            assert starter.predict(state, starter.questions) == plain


@pytest.mark.parametrize("wrap", [str, lambda text: {"a": "b", "b": "How much?", "body": text}])
def test_explain_places_the_deciding_window_in_the_states_text(starter, wrap):
    filler = 'How much is the "fee" [MASK] in €?\n' * 40
    state = wrap(f"{filler} My card was stolen. {filler}")
    asked = {"lost": starter.questions["lost_or_stolen"]}
    window = starter.predict(state, asked, explain=True)["answers"]["lost"]["window"]
    text = state if isinstance(state, str) else json.dumps(state, ensure_ascii=False)
    passage = text[window["text_start"] : window["text_end"]]
    assert "stolen" in passage and len(passage) < 400


def test_a_refusal_shows_the_wording_that_was_learned(starter):
    for key, spec, shown in [
        ("refund", {"type": "noul", "instructions": "Money back?"}, "'Is the message about a refund\\?'"),
        ("angry", {"type": "noul", "instructions": "Angry?"}, "lost or stolen.*about a refund"),
        ("q", starter.questions["intent"] | {"criteria": ["age_limit", "pizza"]}, "and not 'pizza'"),
    ]:
        with pytest.raises(laya_mlx.InputError, match=shown):
            starter.predict("text", {key: spec})


@pytest.mark.parametrize("text", ["Meine Karte wurde gestohlen", "我的卡被偷了", ""])
def test_the_starter_hands_over_what_it_cannot_read(starter, agent, text):
    asked = {"lost": starter.questions["lost_or_stolen"]}
    assert starter.gate(text, asked, {"lost": False}, "high").action == "escalate"
    backed = laya_mlx.load("starter", fallback=agent)
    assert backed.predict(text, asked)["answers"]["lost"]["model"] == agent.name


def test_the_starter_sees_a_negation(starter):
    assert starter.predict("I do not want a refund", starter.questions)["answers"]["refund"]["noul"] < 0.5
    assert starter.predict("I want a refund", starter.questions)["answers"]["refund"]["noul"] > 0.5
    closing = {"intent": "terminate_account"}
    assert not starter.gate("Do not close my account", starter.questions, closing, "low")
    assert starter.gate("Please close my account", starter.questions, closing, "low")
    assert np.mean(list(negations.answered_right(starter).values())) >= 0.75  # what its card says


def test_students_of_the_first_release_still_answer():
    text, older = "My card was stolen", laya_mlx.load(tiny.STUDENT_V1)
    result = older.predict(text, older.questions)
    assert result["answers"]["intent"]["choice"] == "lost_or_stolen_card"
    assert older.predict({"message": text}, older.questions) == result
    player = laya_mlx.load(snake.MODEL)
    assert "lexicon" not in player.cfg
    assert "out_of_scope" not in player.predict(Game(seed=0).describe(), player.questions)["answers"]["move"]


def play(*flags):
    done = CliRunner().invoke(snake.main, list(map(str, flags)), catch_exceptions=False)
    assert done.exit_code == 0
    return done.stdout


def test_the_snake_plays_by_its_weights_alone(tmp_path):
    flags = ("--headless", "--games", 3, "--seed", 100, "--json")
    assert json.loads(play(*flags))["mean_score"] >= 15
    copy = shutil.copytree(snake.MODEL, tmp_path / "random")
    rng, tensors = np.random.default_rng(0), safetensors.numpy.load_file(copy / "model.safetensors")
    shuffled = {
        name: rng.permutation(tensor.ravel()).reshape(tensor.shape) for name, tensor in tensors.items()
    }
    safetensors.numpy.save_file(shuffled, copy / "model.safetensors")
    assert json.loads(play(*flags, "--model", copy))["mean_score"] < 2


def test_any_model_can_play_on_the_drawn_board(checkpoint):
    drawn = play("--model", checkpoint, "--speed", 10_000)
    assert all(part in drawn for part in ("┌", "score 0", "ms a decision", "left", "%"))


def test_a_fatal_move_is_played_as_given():
    game = Game(seed=0)
    assert "left 1 body" in game.describe()
    game.play("left")
    assert game.over
