"""What `fit` infers from a table, and the arithmetic of its heads."""

import numpy as np
import pytest

from laya_mlx.data.infer import infer_questions, open_examples
from laya_mlx.data.labelled import read_examples
from laya_mlx.evaluation import metrics
from laya_mlx.pipeline.passages import sentences
from laya_mlx.questions import parse_questions
from laya_mlx.training.fit import ridge
from laya_mlx.training.fit.heads import fit_heads, kernel, unit

CHOICE, NOUL = parse_questions(
    {
        "choice": {"type": "choice", "instructions": "Which?", "criteria": ["a", "b", "c"]},
        "noul": {"type": "noul", "instructions": "Is it a?"},
    }
)


def inferred(tmp_path, content, labels=(), name="rows.csv"):
    """Each question's labels, and each row's answers."""
    (tmp_path / name).write_text(content)
    table = open_examples(tmp_path / name)
    asked, columns = infer_questions(table, labels)
    examples = read_examples(table, parse_questions(asked), label_columns=columns)
    assert all(" " in example.state for example in examples)
    answers = [[int(target.argmax()) for target in example.targets.values()] for example in examples]
    return {key: spec.get("criteria", "noul") for key, spec in asked.items()}, answers


@pytest.mark.parametrize(
    ("cells", "questions", "answers"),
    [
        (["b", "A", "a ", "a", ""], {"kind": ["a", "b"]}, [[1], [0], [0], [0], []]),
        (["10", "2", "2.0"], {"kind": ["2", "10"]}, [[1], [0], [0]]),
        (["Yes", "no", "TRUE"], {"kind": "noul"}, [[1], [0], [1]]),
        (["1", "0", "0.9"], {"kind": "noul"}, [[1], [0], [1]]),
        (["a; b", "a", "[]"], {"a": "noul", "b": "noul"}, [[1, 1], [1, 0], [0, 0]]),
        (["a, kind", "a"], {"a": "noul", "kind": "noul"}, [[1, 1], [1, 0]]),
        (["[1, 2]", "[1]", "[]"], {"1": "noul", "2": "noul"}, [[1, 1], [1, 0], [0, 0]]),
        (["['a']", "['b']"], {"kind": ["a", "b"]}, [[0], [1]]),
        (["card, lost", "card, new"], {"kind": ["card, lost", "card, new"]}, [[0], [1]]),
    ],
)
def test_a_columns_cells_say_what_it_asks(tmp_path, cells, questions, answers):
    content = "text,kind\n" + "".join(f'text number {at},"{cell}"\n' for at, cell in enumerate(cells))
    assert inferred(tmp_path, content) == (questions, answers)


@pytest.mark.parametrize(
    ("name", "content", "question"),
    [
        ("sms.txt", "ham\tsee you, then\nspam\twin a prize\nham\ton my way\n", "label"),
        ("rows.csv", "kind;Message\nham;see you\nspam;win a prize\nham;on my way\n", "kind"),
        ("rows.csv", ",body,kind\n0,see you,ham\n1,win a prize,spam\n2,on my way,ham\n", "kind"),
    ],
)
def test_of_two_columns_the_longer_is_the_text(tmp_path, name, content, question):
    assert inferred(tmp_path, content, name=name) == ({question: ["ham", "spam"]}, [[0], [1], [0]])


def test_sentences_end_at_stops_and_lines_but_not_at_titles():
    text = "Hi,\n\nDr. Lee paid 2.50, e.g. by card. Why? 丢了。 Sent from my phone"
    found = [text[start:end].strip() for start, end in sentences(text)]
    assert found == ["Hi,", "Dr. Lee paid 2.50, e.g. by card.", "Why?", "丢了。", "Sent from my phone"]


def test_the_closed_form_is_what_leaving_each_row_out_gives():
    rng = np.random.default_rng(0)
    x, y = unit(rng.normal(size=(30, 8))), rng.normal(size=(30, 2))
    full, others = kernel(x, x), np.arange(30) != 20
    weights, _ = ridge.exact(full[others][:, others], y[others], 0.3)
    assert np.allclose(ridge.exact(full, y, 0.3)[1][20], full[20, others] @ weights)

    def on_landmarks(rows):
        own = full[rows][:, rows[rows < 10]]
        return ridge.on_landmarks(own.__getitem__, np.flatnonzero(rows < 10), y[rows], 0.3)

    for row in (3, 20):  # a landmark, and not one
        rest = np.delete(np.arange(30), row)
        assert np.allclose(
            on_landmarks(np.arange(30))[1][row], full[row, rest[rest < 10]] @ on_landmarks(rest)[0]
        )


@pytest.mark.parametrize("landmarks", [4096, 100])
def test_heads_are_calibrated_and_their_cross_validation_is_honest(landmarks):
    rng = np.random.default_rng(0)
    true = rng.choice(3, 3600, p=[0.08, 0.32, 0.6])
    vectors = (rng.normal(size=(3, 32))[true] * 0.35 + rng.normal(size=(3600, 32))).astype(np.float16)
    targets = {"choice": np.eye(3)[true[:600]], "noul": np.eye(2)[(true[:600] == 0) * 1]}
    targets["noul"][::3] = 0  # no label
    heads = fit_heads(vectors[:600], [CHOICE, NOUL], targets, landmarks=landmarks)
    assert len(heads.landmarks) == min(landmarks, 600) and len(heads.by_id["noul"].rows) == 400
    fresh = heads.probabilities(vectors[600:])
    right = fresh["choice"].argmax(1) == true[600:]
    assert right.mean() > 0.8 and fresh["noul"][:, 1].mean() == pytest.approx(0.08, abs=0.03)
    assert (heads.by_id["choice"].left_out.argmax(1) == true[:600]).mean() == pytest.approx(
        right.mean(), abs=0.04
    )
    assert metrics.calibration_error(metrics.reliability(fresh["choice"].max(1), right)) < 0.04
