import json
import math
import sys

import numpy as np
import pytest

import laya_mlx
from laya_mlx.checkpoint.temperatures import Temperatures, fit_temperatures, softmax
from laya_mlx.checkpoint.write import convert
from laya_mlx.data.labelled import Example, read_examples
from laya_mlx.evaluation import thresholds
from laya_mlx.evaluation.calibrate import calibrate
from laya_mlx.evaluation.evaluate import evaluate
from laya_mlx.evaluation.printing import as_text
from laya_mlx.pipeline.answers import answer_probabilities
from laya_mlx.questions import parse_questions
from tests.support import tiny

WORDS = tiny.PROSE.split()
TEXTS = [" ".join(WORDS[start : start + 5]) for start in range(24)]
MANY = {"type": "choice", "instructions": "Which desk?", "criteria": [f"desk {n}" for n in range(24)]}


def labelled_by(agent, texts, questions):
    return [
        Example(
            text,
            {
                key: np.float32([*answer_probabilities(answer).values()])
                for key, answer in result["answers"].items()
            },
        )
        for text, result in zip(texts, agent.predict_batch(texts, questions), strict=True)
    ]


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """Short rows, so that two dozen options take rounds and a paragraph takes windows."""
    return tiny.build(tmp_path_factory.mktemp("models") / "narrow", max_len=96, head_max_len=48)


@pytest.fixture
def labelled(tmp_path):
    rows = [
        f"{text.replace(',', '')},{['billing', 'other'][n % 2]},{n % 3},{n % 2}"
        for n, text in enumerate(TEXTS)
    ]
    (path := tmp_path / "rows.csv").write_text("\n".join(["text,team,urgency,refund", *rows]))
    return path


def scripted(checkpoint, nouls):
    """An agent whose answers are set by a hook: the state is an index into each question's list."""

    def rewrite(ctx):
        for state, result in zip(ctx.states, ctx.results, strict=True):
            for key, answer in result["answers"].items():
                p = nouls[key][int(state)]
                answer.update(noul=p, answer_confidence=max(p, 1 - p))

    return laya_mlx.load(checkpoint, on_predict_end=rewrite)


def test_figures_match_a_case_worked_by_hand(checkpoint, questions):
    agent = scripted(checkpoint, {"a": [0.95, 0.95, 0.75, 0.25], "b": [0.1, 0.1, 0.1, 0.9]})
    labels = {"a": [1, 1, 0, 1], "b": [0, 0, 0, 1]}
    examples = [Example(str(n), {key: np.eye(2)[row[n]] for key, row in labels.items()}) for n in range(4)]
    report = evaluate(agent, examples, dict.fromkeys("ab", questions["refund"]))
    found = report["questions"]["a"]
    assert (found["accuracy"], found["majority"]) == (0.5, 0.75)
    assert found["accuracy_interval"] == pytest.approx([0.15, 0.85], abs=1e-3)
    assert found["macro_f1"] == pytest.approx((2 / 3 + 0) / 2)
    assert found["brier"] == pytest.approx((2 * 0.05**2 + 2 * 0.75**2) / 4)
    assert found["calibration_error"] == pytest.approx((0.05 + 0.75) / 2)
    assert found["positive"] == pytest.approx(
        {"positives": 3, "precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3}
    )
    assert found["confusions"][0] == {"label": "false", "answer": "true", "rows": 1}
    assert found["threshold"]["observed"] == {"threshold": 0.95, "precision": 1, "coverage": 0.5, "rows": 2}
    assert found["threshold"]["assured"] is None
    assert found["option_order"] == {"rows": 4, "changed": 0, "probability_moved": 0}
    assert report["nouls"] == {"questions": 2, "positives": 4, "precision": 0.75, "recall": 0.75, "f1": 0.75}


def test_the_order_check_is_bounded_seeded_and_real(agent, questions):
    asked = {"refund": questions["refund"]}
    examples = labelled_by(agent, TEXTS, asked)

    def check(**settings):
        return evaluate(agent, examples, asked, **settings)["questions"]["refund"]["option_order"]

    swapped = labelled_by(agent, TEXTS, {"refund": asked["refund"] | {"option_order": [1, 0]}})
    moved = [
        abs(a.targets["refund"][1] - b.targets["refund"][1]) for a, b in zip(examples, swapped, strict=True)
    ]
    assert check()["probability_moved"] == pytest.approx(np.mean(moved), abs=1e-4)
    assert check(order_rows=5) == check(order_rows=5) != check(order_rows=5, seed=1)
    assert check(order_rows=5)["rows"] == 5 and check(order_rows=0) is None


def test_an_assured_threshold_keeps_its_promise_where_the_observed_one_does_not():
    rng, short = np.random.default_rng(0), {"assured": [], "observed": []}
    for _ in range(200):
        scores = rng.uniform(0.5, 1, 2000)  # calibrated, so precision above t is (1 + t) / 2
        found = thresholds.find_thresholds(scores, rng.random(2000) < scores, 0.9, 2000)
        for name, misses in short.items():
            if found[name]:
                misses.append((1 + found[name]["threshold"]) / 2 < 0.9)
    assert len(short["assured"]) > 150 and np.mean(short["assured"]) <= 0.05
    assert np.mean(short["observed"]) > 0.3


def test_a_small_sample_assures_nothing_and_ties_stay_together():
    for count, assured in (116, False), (117, True):
        found = thresholds.find_thresholds(np.ones(count), np.ones(count, bool), 0.95, count)
        assert bool(found["assured"]) == assured and found["rows_needed"] == 117
    assert thresholds.find_thresholds(np.ones(2), np.array([True, False]), 0.95, 2)["observed"] is None
    assert thresholds.find_thresholds(np.ones(0), np.ones(0, bool), 0.95, 2)["observed"] is None
    exact = sum(math.comb(300, k) * 0.05**k * 0.95 ** (300 - k) for k in range(8))
    assert thresholds.binomial_cdf(300, 7, 0.95) == pytest.approx(exact)


def test_easy_negatives_do_not_vouch_for_the_label_that_is_acted_on(checkpoint, questions):
    # 800 right "no"s, then 200 "yes"es of which every tenth is wrong: 98% together, and 90% on spam.
    agent = scripted(checkpoint, {"spam": [0.01] * 800 + [0.99] * 200})
    truth = [0] * 795 + [1] * 5 + [int(n % 10 > 0) for n in range(200)]
    examples = [Example(str(n), {"spam": np.eye(2)[label]}) for n, label in enumerate(truth)]
    report = evaluate(agent, examples, {"spam": questions["refund"]}, order_rows=0)
    ham, spam = report["questions"]["spam"]["labels"]
    assert (spam["label"], spam["precision"], spam["recall"]) == ("true", 0.9, 180 / 185)
    assert ham["threshold"]["assured"] and not spam["threshold"]["assured"]
    lines = [line.split() for line in as_text(report).splitlines() if "assured" in line]
    assert [line[:5] for line in lines] == [
        ["false", "815", "99.4%", "97.5%", "assured:"],
        ["true", "185", "90.0%", "97.3%", "not"],
    ]
    assert "200 answers can assure 82.6%" in as_text(report)


def test_few_rows_say_what_they_can_assure():
    for count in 1, 40, 116:
        found = thresholds.find_thresholds(np.linspace(1, 0.6, count), np.ones(count, bool), 0.95, count)
        assert found["best"]["assures"] == math.floor(1000 * 0.0025 ** (1 / count)) / 1000
    assert thresholds.find_thresholds(np.ones(9), np.zeros(9, bool), 0.95, 9)["best"] is None


def records(kind, options, temperature, count):
    logits = 3 * np.random.default_rng(0).standard_normal((count, options))
    return [(kind, row, softmax(row / temperature)) for row in logits]


def test_fitting_recovers_temperatures_within_their_bounds():
    data = records("choice", 3, 2, 100) + records("choice", 12, 0.8, 100)
    fitted = fit_temperatures(data + records("score", 3, 50, 30) + records("noul", 2, 0.01, 30))
    assert [fitted("choice", 3), fitted("choice", 12), fitted("score", 3), fitted("noul", 2)] == [
        2,
        0.8,
        5,
        0.5,
    ]
    assert 0.8 < fitted("choice", 7) < 2


def test_a_type_with_too_few_records_keeps_its_temperatures():
    base = Temperatures((1.5, 1.6, 1.7), {"choice:3-5": 3.0, "score:3-5": 4.0})
    fitted = fit_temperatures(records("choice", 3, 2, 20) + records("score", 3, 1, 19), base)
    assert fitted == Temperatures((2, 1.6, 1.7), {"score:3-5": 4.0})


def test_a_calibration_outranks_the_checkpoints_buckets(tmp_path, questions):
    folder = tiny.build(tmp_path / "model", temperature_by_options={"choice:3-5": 0.6, "noul:2": 0.6})
    # The first format has no version key.
    (tmp_path / "first.json").write_text('{"temperature": [2.0, 3.0, 1.5]}')
    truth = laya_mlx.load(folder, calibration=tmp_path / "first.json")
    figures = calibrate(
        laya_mlx.load(folder), labelled_by(truth, TEXTS, questions), questions, tmp_path / "c.json"
    )
    fitted = laya_mlx.load(folder, calibration=tmp_path / "c.json").temperatures
    sizes = [(question.type, len(question.labels)) for question in parse_questions(questions)]
    assert [fitted(*size) for size in sizes] == pytest.approx([2, 3, 1.5], abs=0.01)
    assert figures["team"]["before"]["temperature"] == 0.6
    assert all(found["after"]["log_loss"] < found["before"]["log_loss"] for found in figures.values())
    saved = json.loads((tmp_path / "c.json").read_text())
    assert saved["version"] == 2 and "temperature_by_options" not in saved["config"]


def test_a_calibration_follows_a_conversion_and_refuses_other_weights(checkpoint, tmp_path, questions):
    agent, file = laya_mlx.load(checkpoint), tmp_path / "c.json"
    calibrate(agent, labelled_by(agent, TEXTS, questions), questions, file)
    convert(agent.checkpoint, tmp_path / "moved", "float32")
    assert laya_mlx.load(tmp_path / "moved", calibration=file).temperatures == Temperatures.of(
        json.loads(file.read_text())
    )
    with pytest.raises(laya_mlx.InputError, match="fitted for another checkpoint"):
        laya_mlx.load(tiny.build(tmp_path / "tuned", training={"steps": 9}), calibration=file)


def test_rounds_and_windows_are_measured_and_calibrated(narrow, tmp_path, questions):
    (tmp_path / "truth.json").write_text('{"temperature": [2.0, 1.0, 3.0]}')
    truth = laya_mlx.load(narrow, calibration=tmp_path / "truth.json")
    asked = {"desk": MANY, "refund": questions["refund"]}
    long = [" ".join(WORDS[start:] * 2) for start in range(20)]
    assert "tournament" in truth.predict(TEXTS[0], asked)
    assert "window" in truth.predict(long[-1], asked)["answers"]["refund"]
    examples = labelled_by(truth, TEXTS, {"desk": MANY}) + labelled_by(
        truth, long, {"refund": asked["refund"]}
    )
    calibrate(laya_mlx.load(narrow), examples, asked, tmp_path / "c.json")
    agent = laya_mlx.load(narrow, calibration=tmp_path / "c.json")
    assert agent.temperatures.by_type == pytest.approx((2, 1, 3), abs=0.01)
    for found in evaluate(agent, examples, asked, order_rows=2)["questions"].values():
        assert found["accuracy"] == 1 and found["brier"] < 1e-5


@pytest.mark.filterwarnings("ignore:.*temperature limit")
def test_paths_serve_for_the_model_the_table_and_the_questions(
    checkpoint, questions, questions_file, labelled
):
    agent = laya_mlx.load(checkpoint)  # at the device's own precision, as a path is loaded
    examples, file = read_examples(labelled, parse_questions(questions)), labelled.with_name("c.json")
    expected = evaluate(agent, examples, questions, order_rows=0), calibrate(agent, examples, questions, file)
    labelled.write_text(labelled.read_text().replace("text,team", "body,desk", 1))
    given, table = (checkpoint, str(labelled), questions_file), {"column": "body", "labels": {"team": "desk"}}
    assert laya_mlx.evaluate(*given, order_rows=0, **table) == expected[0]
    assert laya_mlx.calibrate(*given, file, **table) == expected[1]
    with pytest.raises(laya_mlx.InputError, match="the output is an input"):
        laya_mlx.calibrate(*given, labelled, **table)
    (notes := file.with_name("notes.json")).write_text('{"temperature": "mild"}')
    with pytest.raises(laya_mlx.InputError, match="exists"):
        laya_mlx.calibrate(*given, notes, **table)
    assert laya_mlx.calibrate(*given, notes, overwrite=True, **table) == expected[1]
    with pytest.raises(TypeError, match="order_row"):
        laya_mlx.evaluate(agent, examples, questions, order_row=0)


def test_without_questions_a_student_is_measured_on_those_with_labels(agent, tmp_path, questions):
    student = tiny.build(tmp_path / "student", questions=questions)
    (path := tmp_path / "rows.csv").write_text("text,category,refund\nhello,billing,yes\n")
    assert list(evaluate(student, path)["questions"]) == ["refund"]
    assert list(evaluate(student, path, labels={"team": "category"})["questions"]) == ["team", "refund"]
    for labels in ({"team": "categry"}, {"teem": "category"}):
        with pytest.raises(laya_mlx.InputError, match=next(iter(labels))):
            evaluate(student, path, labels=labels)
    with pytest.raises(laya_mlx.InputError, match="give questions="):
        evaluate(agent, path)


def test_eval_prints_words_json_and_a_plot(cli, checkpoint, questions_file, labelled, tmp_path):
    pytest.importorskip("matplotlib")
    given = ["eval", labelled, "-m", checkpoint, "-q", questions_file, "--order-rows", 4]
    report = json.loads(cli(*given, "--json", "--precision", 0.8).stdout)
    words = cli(*given, "--plot", tmp_path / "plot.svg").stdout
    assert report["precision"] == 0.8 and list(report["questions"]) == ["team", "urgency", "refund"]
    assert (
        f"team (choice, 24 rows)\n  accuracy           {report['questions']['team']['accuracy']:.1%}" in words
    )
    assert "of 4 answers" in words and "F1 on true" in words and "assured: answer_confidence" not in words
    assert (tmp_path / "plot.svg").read_text().count('id="axes_') == 3
    assert "must end in .png" in cli(*given, "--plot", tmp_path / "plot.doc").stderr


def test_a_plot_without_matplotlib_names_the_extra(cli, labelled, monkeypatch):
    monkeypatch.delitem(sys.modules, "laya_mlx.evaluation.plot", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "[plot]" in cli("eval", labelled, "--plot", "plot.png").stderr


def test_a_student_is_asked_its_own_questions_that_have_a_column(cli, tmp_path, questions):
    student = tiny.build(tmp_path / "student", questions=questions)
    (path := tmp_path / "rows.csv").write_text("body,category,Refund\nhello,billing,yes\n")
    given = ["eval", path, "-m", student, "--column", "body", "--json"]
    assert list(json.loads(cli(*given).stdout)["questions"]) == ["refund"]
    assert list(json.loads(cli(*given, "--labels", "team=category").stdout)["questions"]) == [
        "team",
        "refund",
    ]
    assert "'teem' is not one of 'team'" in cli(*given, "--labels", "teem=category").stderr
    path.write_text("body,category\nhello,billing\n")
    assert "--labels QUESTION=COLUMN" in cli(*given).stderr


@pytest.mark.filterwarnings("ignore:.*temperature limit")
def test_calibrate_writes_once_and_refuses_too_little(cli, checkpoint, questions_file, labelled, tmp_path):
    given = ["calibrate", labelled, "-m", checkpoint, "-q", questions_file, "-o", tmp_path / "c.json"]
    after = json.loads(cli(*given, "--json").stdout)["questions"]["refund"]["after"]["temperature"]
    assert laya_mlx.load(checkpoint, calibration=tmp_path / "c.json").temperatures("noul", 2) == after != 1
    assert "--overwrite" in cli(*given).stderr
    assert f"1.000 -> {after:.3f}" in cli(*given, "--overwrite").stdout
    assert "leave the fallback out" in cli(*given, "--overwrite", "--fallback", checkpoint).stderr
    labelled.write_text("text,team,urgency,refund\nhello,billing,1,no\n")
    assert "at least 20 labels" in cli(*given, "--overwrite").stderr
