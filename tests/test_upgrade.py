"""What release 1.0.0 documented still runs, and what it stored still opens.

That release wrote everything in `release_1/`. Its half-finished labelling jobs are in test_label.py.
"""

import shutil
from pathlib import Path

import pytest

import laya_mlx
from laya_mlx.log import DecisionLog, read_log
from laya_mlx.pipeline.answers import answer_probabilities
from tests.support.manual import assert_real_flags, fenced

STORED = Path(__file__).parent / "release_1"
PAGES = dict(
    part.split("\n", 1)
    for part in (STORED.with_name("release_2") / "examples.md").read_text().split("\n## ")[1:]
)


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.filterwarnings("ignore:.*temperature limit")
def test_its_examples_run(name, published, tmp_path, capsys):
    (page := tmp_path / name).write_text(PAGES[name])
    names = {"__name__": "example"}
    for code in fenced(page, "python"):
        exec(compile(code, name, "exec"), names)
    assert bool(capsys.readouterr().out) == ("print(" in PAGES[name])
    assert_real_flags(page)


def test_its_checkpoint_and_calibration_give_the_answers_in_its_log(tmp_path):
    log = shutil.copy(STORED / "decisions.db", tmp_path)
    agent = laya_mlx.load(STORED / "8-bit", "cpu", calibration=STORED / "calibration.json")
    stored = list(read_log(log))
    assert [one.state for one in stored] == [
        "My card was charged twice",
        {"message": "The app shows an error"},
    ]
    for decision in stored:
        answers = agent.predict(decision.state, decision.questions, hooks=DecisionLog(log))["answers"]
        for key, then in decision.answers.items():
            assert answer_probabilities(answers[key]) == pytest.approx(answer_probabilities(then), abs=2e-4)
    assert list(read_log(log))[:2] == stored and len(list(read_log(log))) == 4


def test_its_starter_gives_the_answer_that_its_readme_showed():
    starter = laya_mlx.load(STORED / "starter", "cpu")
    intent = starter.predict("Someone stole my card last night", starter.questions)["answers"]["intent"]
    assert intent["probabilities"]["lost_or_stolen_card"] == pytest.approx(0.841, abs=5e-4)
