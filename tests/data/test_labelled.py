"""The one function that opens a table with its questions."""

import pandas as pd
import pytest

from laya_mlx import InputError
from laya_mlx.data.labelled import open_labelled
from tests.support.tables import save
from tests.support.tiny import QUESTIONS

TEAM, REFUND = ({key: QUESTIONS[key]} for key in ("team", "refund"))
TICKETS = "text,desk,money\nI was charged twice,billing,yes\n\nThe app will not start,technical,no\n"
PAIRS = (
    "id,query,passage,grade,refund\n"
    "1,can I get it back,We return payments in full,4.5,yes\n"
    "2,can I get it back,The office opens at nine,1.2,no\n"
)


def answers(found):
    return [{key: int(target.argmax()) for key, target in one.targets.items()} for one in found.examples]


@pytest.mark.parametrize("labels", ["desk", 2, ["team=desk"], ("team=2",), {"team": "Desk"}])
def test_every_form_of_labels(tmp_path, labels):
    found = open_labelled(path := save(tmp_path, TICKETS), TEAM, labels)
    assert (answers(found), found.rows) == ([{"team": 0}, {"team": 1}], [2, 4])
    assert found.note == f"Reading {path}: the text from 'text', and labels from 'desk'."
    assert open_labelled(found) == found
    assert open_labelled(found.examples, TEAM).rows == [1, 2]


def test_a_models_questions_are_asked_for_after_the_table_opens(tmp_path):
    with pytest.raises(InputError, match="has no rows"):
        open_labelled(save(tmp_path, ""), model_questions=pytest.fail)
    path = save(tmp_path, TICKETS)
    assert open_labelled(path, labels="*=money", model_questions=lambda: QUESTIONS).questions == REFUND
    with pytest.raises(InputError, match="no column for any question"):
        open_labelled(path, model_questions=lambda: QUESTIONS)
    with pytest.raises(InputError, match="no questions of its own; give --questions"):
        open_labelled(path, model_questions=lambda: None)


@pytest.mark.parametrize("keywords", [{"questions": REFUND}, {"labels": "refund", "infer": True}])
def test_two_columns_of_sentences_are_a_pair(tmp_path, keywords):
    found = open_labelled(save(tmp_path, PAIRS), **keywords)
    assert found.examples[0].state == {"query": "can I get it back", "passage": "We return payments in full"}
    assert answers(found) == [{"refund": 1}, {"refund": 0}]


@pytest.mark.parametrize(
    ("queries", "other", "fields"),
    [
        (["refunds", "hours"], "passage", ["query", "passage"]),
        (["can I get it back", "when are you open"], "text", ["query", "text"]),
        (["NO_QUERY", "NO_QUERY"], "text", []),
    ],
)
def test_a_query_is_half_of_a_pair(queries, other, fields):
    texts = ["We return payments in full", "The office opens at nine"]
    state = open_labelled(pd.DataFrame({"query": queries, other: texts, "refund": [1, 0]}), REFUND)[1][
        0
    ].state
    assert state == (dict(zip(fields, [queries[0], texts[0]], strict=False)) or texts[0])


def test_three_columns_of_sentences_need_naming():
    frame = pd.DataFrame(dict.fromkeys("abc", ["one two three", "four five six"]) | {"refund": [1, 0]})
    with pytest.raises(InputError, match="Name one with --column"):
        open_labelled(frame, REFUND)


def test_a_table_may_have_no_labels_but_may_not_hide_them(tmp_path):
    path = save(tmp_path, "id,message\n1,I was charged twice\n")
    found = open_labelled(path, TEAM, labels_required=None)
    assert (found.examples[0].state, answers(found)) == ("I was charged twice", [{}])
    assert open_labelled(None, TEAM, labels_required=None) == (TEAM, [], [], "")
    with pytest.raises(InputError, match="--labels team=desk"):
        open_labelled(save(tmp_path, TICKETS), TEAM, labels_required=None)
    assert answers(open_labelled(save(tmp_path, TICKETS), TEAM, labels_required=False)) == [{}, {}]
