"""The questions that a table's labels imply."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from laya_mlx import InputError
from laya_mlx.data.labelled import open_labelled
from tests.support.tables import save

NOUL = {"type": "noul", "instructions": "?"}


def outline(found):
    """Each question's type and labels, and each row's answers."""
    questions = {key: [spec["type"], *spec.get("criteria", [])] for key, spec in found.questions.items()}
    return questions, [[int(target.argmax()) for target in one.targets.values()] for one in found.examples]


def column_of(folder, cells, name="kind"):
    return save(folder, f"text,{name}\n" + "".join(f'text {at},"{cell}"\n' for at, cell in enumerate(cells)))


def nouls(*ids):
    return dict.fromkeys(ids, ["noul"])


@pytest.mark.parametrize(
    ("cells", "question", "answers"),
    [
        (["b", "A", "a ", "a", "", "#N/A"], "choice a b", [1, 0, 0, 0]),
        (["10", "2", "2.0"], "choice 2 10", [1, 0, 0]),
        (["3.1", "3.10", "3.2"], "choice 3.1 3.10 3.2", [0, 1, 2]),
        (["can't", "can’t", "can't", "won"], "choice can't won", [0, 0, 0, 1]),
        (["010", "10"], "choice 010 10", [0, 1]),
        (["1,000", "1", "1.000"], "choice 1 1.000 1,000", [2, 0, 1]),
        (["1e3", "1000", "inf", "Infinity"], "choice 1000 1e3 inf Infinity", [1, 0, 2, 3]),
        (["T", "F", "N"], "choice F N T", [2, 0, 1]),
        (["F", "N"], "choice F N", [0, 1]),
        (["0", "1", "N"], "choice 0 1 N", [0, 1, 2]),
        (["0%", "5%", "20%", "75%"], "choice 0% 5% 20% 75%", [0, 1, 2, 3]),
        (["0", "0.05", "0.2"], "choice 0 0.05 0.2", [0, 1, 2]),
        (["[urgent]", "(none)"], "choice (none) [urgent]", [1, 0]),
        (["['a']", "['b']"], "choice a b", [0, 1]),
        (["0", "1", "2", "3"], "choice 0 1 2 3", [0, 1, 2, 3]),
        (["5", "1", "2.0", "4"], "score 1 2 3 4 5", [4, 0, 1, 3]),
        (["5", "1", "3", "NA", "NaN"], "score 1 2 3 4 5", [4, 0, 2]),
        (["yes", "no", "N/A", "nan"], "choice N/A no yes", [2, 1, 0]),
        (["Yes", "no", "TRUE"], "noul", [1, 0, 1]),
        (["T", "F", "y", "N"], "noul", [1, 0, 1, 0]),
        (["1", "0", "0.9"], "noul", [1, 0, 1]),
    ],
)
def test_a_column_of_single_labels(tmp_path, cells, question, answers):
    questions, found = outline(open_labelled(column_of(tmp_path, cells), infer=True))
    assert (questions, sum(found, [])) == ({"kind": question.split()}, answers)


@pytest.mark.parametrize(
    ("cells", "questions", "answers"),
    [
        (["a; b", "a", "[]"], nouls("a", "b"), [[1, 1], [1, 0], [0, 0]]),
        (["a, kind", "a"], nouls("a", "kind"), [[1, 1], [1, 0]]),
        (["[1, 2]", "[1]", "[]"], nouls("1", "2"), [[1, 1], [1, 0], [0, 0]]),
        (["[0, 1]", "[1]"], nouls("0", "1"), [[1, 1], [0, 1]]),
        (["3.1; 3.10", "3.1", "3.10; 4"], nouls("3.1", "3.10", "4"), [[1, 1, 0], [1, 0, 0], [0, 1, 1]]),
        (["[1, 0, 1]", "[0, 0, 0]"], nouls("kind_1", "kind_2", "kind_3"), [[1, 0, 1], [0, 0, 0]]),
        (
            ["[1. 0.]", "[0 1]", "(True, True)", "0;0"],
            nouls("kind_1", "kind_2"),
            [[1, 0], [0, 1], [1, 1], [0, 0]],
        ),
        (["card, lost", "card, new"], {"kind": ["choice", "card, lost", "card, new"]}, [[0], [1]]),
    ],
)
def test_a_column_of_lists(tmp_path, cells, questions, answers):
    assert outline(open_labelled(column_of(tmp_path, cells), infer=True)) == (questions, answers)


def test_flags_answer_given_nouls_in_their_order(tmp_path):
    path = column_of(tmp_path, ["[1, 0, 1]", "[0, 0, 0]"])
    assert outline(open_labelled(path, dict.fromkeys("cab", NOUL), "*=kind"))[1] == [[1, 0, 1], [0, 0, 0]]
    with pytest.raises(InputError, match="row 2.*3 flags, for the 2 nouls"):
        open_labelled(path, dict.fromkeys("ab", NOUL), "*=kind")
    with pytest.raises(InputError, match="from 2 to 3 long"):
        open_labelled(column_of(tmp_path, ["[1, 0, 1]", "[0, 1]"]), infer=True)


@pytest.mark.parametrize(
    ("name", "cells", "question"),
    [
        ("nps_score", [0, 7, 10], "score 0 1 2 3 4 5 6 7 8 9 10"),
        ("Stars", [1.5, 2, 3], "score 1 2 3"),
        ("class_id", [1, 2, 3, 4, 5], "choice 1 2 3 4 5"),
    ],
)
def test_the_name_tells_a_rating_from_classes(tmp_path, name, cells, question):
    assert outline(open_labelled(column_of(tmp_path, cells, name), infer=True))[0] == {name: question.split()}


def test_a_stray_word_does_not_turn_a_rating_into_classes(tmp_path):
    with pytest.raises(InputError, match="'about 2' among the ratings under 'kind'"):
        open_labelled(column_of(tmp_path, [1, "about 2", 3, 5]), infer=True)


@pytest.mark.parametrize("form", ["{}", "T-{}", "a{0}; b{0}"])
def test_ids_are_not_labels(tmp_path, form):
    with pytest.raises(InputError, match="column 'kind'.*different values.*ids.*--labels"):
        open_labelled(column_of(tmp_path, map(form.format, range(3000))), infer=True)


@pytest.mark.parametrize(
    ("name", "content", "question"),
    [
        ("sms.txt", "ham\tsee you, then\nspam\twin a prize\nham\ton my way\n", "label"),
        ("rows.csv", "kind;Message\nham;see you\nspam;win a prize\nham;on my way\n", "kind"),
        ("rows.csv", "id,text,Label\n0,see you,ham\n1,win a prize,spam\n2,on my way,ham\n", "Label"),
        ("rows.csv", ",body,kind\n0,see you,ham\n1,win a prize,spam\n2,on my way,ham\n", "kind"),
    ],
)
def test_the_text_and_the_labels_are_found_with_no_flag(tmp_path, name, content, question):
    found = open_labelled(save(tmp_path, content, name), infer=True)
    assert outline(found) == ({question: ["choice", "ham", "spam"]}, [[0], [1], [0]])
    assert found.examples[1].state == "win a prize"


CLASSES = {"_type": "ClassLabel", "names": ["spam", "ham", "eggs"]}


def from_datasets(folder, feature, labels):
    about = {"info": {"features": {"text": {"_type": "Value", "dtype": "string"}, "label": feature}}}
    table = pa.table({"text": list("abc"), "label": labels}, metadata={"huggingface": json.dumps(about)})
    pq.write_table(table, path := folder / "train.parquet")
    return path


def test_hugging_face_classes_have_names_and_minus_one_is_no_label(tmp_path):
    path = from_datasets(tmp_path, CLASSES, [0, -1, 1])
    assert outline(open_labelled(path, infer=True)) == ({"label": ["choice", "ham", "spam"]}, [[1], [], [0]])
    for criteria in ["ham", "spam"], [1, 0]:
        questions = {"label": {"type": "choice", "instructions": "?", "criteria": criteria}}
        assert outline(open_labelled(path, questions))[1] == [[1], [], [0]]


@pytest.mark.parametrize("feature", [[CLASSES], {"_type": "List", "feature": CLASSES}])
def test_hugging_face_lists_of_classes(tmp_path, feature):
    found = open_labelled(from_datasets(tmp_path, feature, [[0, 1], [-1], [0]]), infer=True)
    assert outline(found) == (nouls("ham", "spam"), [[1, 1], [], [0, 1]])
