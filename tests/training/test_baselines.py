"""A run is a success only if the held-out rows show that the model learned."""

import json
import random

import numpy as np
import pytest

import laya_mlx
from laya_mlx.checkpoint.temperatures import fit_temperatures
from laya_mlx.data.labelled import read_examples
from laya_mlx.evaluation.report import Predictions
from laya_mlx.questions import parse_questions
from laya_mlx.training.train.config import STUDENT
from laya_mlx.training.train.dataset import TrainingRow, split
from laya_mlx.training.train.summary import totals_by_question, verdict
from tests.support.training import ASKED, CUES, messages, table


def judged(truth, model, start=0.5, question="q"):
    """Each argument is the probability of yes, for every row or for all."""
    truth, model, start = (
        np.array([[1 - p, p] for p in np.broadcast_to(one, len(truth))]) for one in (truth, model, start)
    )
    keys = np.broadcast_to(question, len(truth))
    measured = [
        (asked, Predictions.from_probabilities(model[keys == asked.id]), truth[keys == asked.id])
        for asked in parse_questions(dict.fromkeys(keys.tolist(), ASKED["refund"]))
    ]
    rows = [TrainingRow(None, target, 0, key) for target, key in zip(truth, keys, strict=True)]
    return verdict(measured, totals_by_question(rows, start))


RARE = np.array([1.0] * 4 + [0.0] * 196)


def test_always_no_is_not_learning_though_it_beats_the_start():
    found = judged(RARE, 0.02, start=0.9)
    assert found["accuracy"] == {"model": 0.98, "commonest_label": 0.98, "starting_model": 0.02}
    assert not found["learned"]


def test_singling_out_a_rare_label_is_learning_though_accuracy_ties():
    found = judged(RARE, 0.005 + 0.4 * RARE)
    assert found["learned"] and found["accuracy"]["model"] == found["accuracy"]["commonest_label"]


def test_soft_labels_are_judged_by_their_probabilities():
    soft = np.linspace(0.1, 0.4, 30)
    assert judged(soft, soft + 0.01)["learned"]
    assert not judged(soft, soft[::-1])["learned"] and not judged(soft, 0.25)["learned"]


def test_guessing_seldom_passes_on_few_rows():
    rng = np.random.default_rng(0)
    assert (
        sum(judged(rng.integers(2, size=20), rng.uniform(0.4, 0.6, 20))["learned"] for _ in range(200)) <= 10
    )


def test_what_a_passing_model_lacks_is_named():
    truth = np.tile([0.0, 1.0], 20)
    with pytest.warns(UserWarning, match="commonest label on 'b'"):
        model = np.r_[0.05 + 0.9 * truth[:20], [0.5] * 20]
        assert judged(truth, model, question=["a"] * 20 + ["b"] * 20)["learned"]
    with pytest.warns(UserWarning, match="starting model does at least as well"):
        assert judged(truth, 0.2 + 0.6 * truth, 0.1 + 0.8 * truth)["learned"]
    with pytest.warns(UserWarning, match="same label for 'q'"):
        assert judged(np.zeros(5), 0.01)["learned"]
    assert not judged(np.zeros(5), 0.5)["learned"]


@pytest.mark.parametrize("command", ["train", "distill"])
def test_a_model_at_chance_is_an_error_and_its_weights_are_kept(cli, checkpoint, tmp_path, command):
    rng = random.Random(0)
    rows = table(
        tmp_path / "t.jsonl", ({"text": row["text"], "team": rng.choice([*CUES])} for row in messages(200))
    )
    (tmp_path / "q.json").write_text(json.dumps({"team": ASKED["team"]}))
    given = [command, rows, "-q", tmp_path / "q.json", "-o", tmp_path / "out", "--epochs", 0.3]
    given += ["-m", checkpoint] if command == "train" else ["--width", 64]
    for kept in "out.rejected", "out.rejected-2":
        failed = cli(*given)
        assert (failed.exit_code, failed.stdout) == (1, "")
        assert "commonest label's" in failed.stderr and f"{kept}." in failed.stderr
        assert laya_mlx.load(tmp_path / kept).cfg["training"]["learned"] is False
    assert {path.name for path in tmp_path.glob("*out*")} == {"out.rejected", "out.rejected-2"}
    assert json.loads(cli(*given, "--keep-weak").stdout)["learned"] is False and (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore:.*commonest label")
def test_with_thinned_negatives_the_figures_and_temperature_are_those_of_real_use(tmp_path):
    rng, asked = random.Random(0), {"refund": ASKED["refund"]}
    noisy = [row | {"refund": row["refund"] and rng.random() < 0.7} for row in messages(400)]
    rows, settings = table(tmp_path / "t.jsonl", noisy), {"negatives": 1, "epochs": 8, "validation": 0.3}
    summary = laya_mlx.distill(rows, asked, tmp_path / "out", keep_weak=True, width=64, **settings)
    (question,) = parsed = parse_questions(asked)
    _, held = split(read_examples(rows, parsed), STUDENT.updated(settings)[0])
    agent = laya_mlx.load(tmp_path / "out", dtype="float32")
    p = np.array([one for one, _ in agent.uncalibrated([one.state for one in held], question)])
    truth = np.array([one.targets["refund"] for one in held])
    best = fit_temperatures(("noul", z, target) for z, target in zip(np.log(p), truth, strict=True))
    assert agent.temperatures("noul", 2) == pytest.approx(best("noul", 2), abs=0.01)
    assert summary["accuracy"]["model"] == pytest.approx(np.mean(p.argmax(1) == truth.argmax(1)), abs=1e-4)
    assert summary["accuracy"]["commonest_label"] == pytest.approx(truth[:, 0].mean(), abs=1e-4)
