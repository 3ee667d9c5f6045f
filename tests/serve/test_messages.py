"""A refused request is told what to change, and where."""

import pytest

from tests.support.serving import running

CHOICE = {"type": "choice", "criteria": ["red", "blue"]}


@pytest.fixture(scope="module")
def http(checkpoint):
    with running(checkpoint) as http:
        yield http


@pytest.mark.parametrize(
    ("question", "advice"),
    [
        ({"instructions": "Is it late?"}, "it has no 'type'; add one of 'choice', 'score' or 'noul'"),
        ({"type": "boolean"}, "unknown type 'boolean'; use 'choice', 'score' or 'noul' (yes or no)"),
        ("Is it late?", 'such as {"type": "noul", "instructions": '),
        (CHOICE | {"question": "Which?"}, "nothing reads 'question', so put the wording under"),
        (CHOICE | {"instructions": "", "text": "Which?"}, "nothing reads 'text', so put the wording under"),
        ({"type": "choice", "options": ["red"]}, "nothing reads 'options', so put the options under"),
        ({"type": "score", "criteria": {"0": "low"}}, "a list of levels, from low to high"),
        ({"type": "noul", "criteria": {"yes": "a", "no": "b"}}, "keyed 'true' and 'false'"),
        ({"type": "score", "criteria": [1, 2, 3]}, "'criteria' must be text, so put 1 in quotes"),
        ({"type": "choice", "criteria": ["none", 2.5]}, 'so put 2.5 in quotes, as in "2.5"'),
        ({"type": "choice", "criteria": {"a": True}}, "so put true in quotes"),
        (CHOICE | {"instructions": 7}, "'instructions' must be text"),
    ],
)
def test_a_bad_question_is_named_with_its_remedy(http, question, advice):
    ask = {"state": "a", "states": ["a"], "questions": {"mine": question}}
    for path in ("/v1/systemone", "/v1/systemone/batch"):
        response = http.post(path, json=ask)
        (problem,) = response.json()["detail"]
        assert response.status_code == 422
        assert problem["msg"].startswith("question 'mine': ") and advice in problem["msg"]
    assert advice in http.post("/predict", json=ask).json()["error"]


@pytest.mark.parametrize("questions", [{}, [CHOICE], "Is it late?"])
def test_missing_fields_are_described(http, questions):
    said = [one["msg"] for one in http.post("/v1/systemone", json={"questions": questions}).json()["detail"]]
    assert "questions by id, as in" in said[0] and "'state' must hold the text" in said[1]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ('{"questions": {"late": {}, "late": {}}}', "questions has the key 'late' twice"),
        (
            '{"questions": {"q": {"criteria": {"a": "", "a": ""}}}}',
            "questions.q.criteria has the key 'a' twice",
        ),
        ('{"state": {"private": 1, "private": 2}}', "an object in the state"),
    ],
)
def test_a_repeated_key_is_named_unless_it_is_the_states(http, body, said):
    response = http.post("/v1/systemone", content=body)
    assert response.status_code == 422 and said in response.text and "private" not in response.text
