import numpy as np
import pytest

from laya_mlx.evaluation.printing import question_text
from laya_mlx.evaluation.report import Predictions, question_report
from laya_mlx.evaluation.thresholds import NEVER, agreement_threshold, thresholds_to_save
from laya_mlx.questions import parse_questions


def report(kind, criteria, p, targets, precision=None, **marks):
    [question] = parse_questions({"q": {"type": kind, "instructions": "Which?", "criteria": criteria}})
    predictions = Predictions.from_probabilities(np.array(p))._replace(**marks)
    return question_report(question, predictions, np.array(targets, float), precision)


def test_texts_labelled_both_ways_are_half_right_and_assure_nothing():
    found = report("choice", ["a", "b"], [[0.9, 0.1], [0.1, 0.9]] * 200, [[0.5, 0.5]] * 400, 0.9)
    assert (found["accuracy"], found["majority"], found["learned"]) == (0.5, 0.5, False)
    assert [(one["precision"], one["recall"]) for one in found["labels"]] == [(0.5, 0.5)] * 2
    assert thresholds_to_save(found)["thresholds"] == [NEVER, NEVER]


def test_a_score_has_a_mean_error():
    found = report("score", ["low", "mid", "high"], [[0.0, 1, 0], [1, 0, 0]], [[0, 0, 1], [0, 0, 1]])
    assert found["mean_absolute_error"] == 1.5 and "1.50 levels" in question_text("q", found)


def test_abstentions_are_counted_beside_the_accuracy_of_the_rest():
    abstained = np.array([False, False, False, True])
    found = report("noul", None, [[0.2, 0.8]] * 4, [[0, 1]] * 3 + [[1, 0]], abstained=abstained)
    assert (found["accuracy"], found["abstained"], found["accuracy_when_answered"]) == (0.75, 0.25, 1)
    assert "25.0% of rows; the others are 100.0% right" in question_text("q", found)


def test_a_label_that_is_often_wrong_gets_no_threshold_to_save():
    p, targets = [[0.99, 0.01]] * 300 + [[0.1, 0.9]] * 100, [[1, 0]] * 320 + [[0, 1]] * 80
    found = report("noul", None, p, targets, 0.95)
    found["saved"] = thresholds_to_save(found)
    assert found["saved"] == {"thresholds": [0.99, NEVER], "each_label": True, "coverage": 0.75}
    assert "always abstains" in question_text("q", found, 0.95)


@pytest.mark.parametrize(("rows", "threshold"), [(58, NEVER), (59, 0.9001), (93, 0.7001), (200, 0)])
def test_more_rows_let_more_mistakes_pass_an_agreement_threshold(rows, threshold):
    assert agreement_threshold(np.array([0.7, 0.9]), rows, 0.95, 0.05) == threshold


def test_users_text_cannot_steer_the_terminal():
    found = report("choice", ["\x1b[2Ja\u202e", "b\nc"], np.eye(2), np.eye(2))
    text = question_text("\x1b]0;id", found, more=[("note", "\x07")])
    assert text.replace("\n", "").isprintable() and "\\x1b[2Ja\\u202e" in text and "b c" in text
