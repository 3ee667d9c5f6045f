"""From a log to a table for a person, to `fit`, and back to the log to see which model is right."""

import csv
import json

import pytest

import laya_mlx
from laya_mlx.data.table import Table
from laya_mlx.log import DecisionLog, review
from laya_mlx.log.compare import Tally
from laya_mlx.log.review import Candidate

EXAMPLES = {
    "theft": ["someone stole my card", "my card was stolen", "a thief took my card"],
    "rates": ["what is the exchange rate", "which exchange rate do you use", "tell me the rate for euros"],
}
TRAFFIC = {
    "how do i change my pin": "pin",
    "i want to set a new pin": "pin",
    "can i change the pin at an atm": "pin",
    "my wallet has been taken": "theft",
    "do you offer a good exchange rate": "rates",
}
HELD_OUT = {"i would like to change my pin please again": "pin", "my wallet got stolen": "theft"}


def save(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def cells(path):
    return [record.cells for record in Table(path)]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A model that knows two topics, and its log of traffic about three."""
    work = tmp_path_factory.mktemp("loop")
    rows = [(text, topic) for topic, texts in EXAMPLES.items() for text in texts]
    laya_mlx.fit(save(work / "examples.csv", [("message", "topic"), *rows]), work / "old", model="starter")
    with DecisionLog(work / "log.db", states=True) as log:
        agent = laya_mlx.load(work / "old", hooks=log)
        states = [
            {"body": text} for text in [*TRAFFIC, *HELD_OUT, "How do I change my PIN", "my card was stolen!"]
        ]
        agent.predict_batch(states, agent.questions)
    return work


def test_the_whole_loop(cli, work, tmp_path):
    log, table, new = work / "log.db", tmp_path / "review.csv", tmp_path / "new"
    done = cli("log", "export", log, "--as", "review", "--with", work / "examples.csv", "-o", table)
    assert "Chose 5 of 8 different texts" in done.stderr and "--labels topic" in done.stderr
    rows = cells(table)
    assert {row["text"].lower() for row in rows if row["id"]} == set(TRAFFIC)
    assert all(row["topic_guess"] in EXAMPLES and not row["topic"] for row in rows if row["id"])
    filled = [(row | {"topic": row["topic"] or TRAFFIC[row["text"].lower()]}).values() for row in rows]
    save(table, [rows[0], *reversed(filled)], delimiter=";")
    assert cli("fit", table, "--labels", "topic", "-o", new, "-m", "starter").exit_code == 0
    assert cli("eval", table, "-m", new, "--robustness-rows", 0).exit_code == 0
    refused = cli("log", "replay", log, "-m", new, "--labels", table)
    assert refused.exit_code == 1 and "was fitted on these rows" in refused.stderr

    cli("log", "export", log, "--as", "sample", "-o", sample := tmp_path / "sample.csv")
    labels = [(row["id"], HELD_OUT[row["text"]]) for row in cells(sample)]
    save(sample, [("ID", "Topic"), *labels, (2, "pin")])
    with pytest.warns(UserWarning, match="left out 1 of the rows"):
        done = cli("log", "replay", log, "-m", new, "--labels", sample)
    assert done.stdout.splitlines()[0] == "topic: 2 labelled rows"
    assert "50.0%  1 right" in done.stdout and "replayed  100.0%  2 right, 0 wrong" in done.stdout
    assert "1 became right and 0 stopped being right. That could be chance (p = 1)" in done.stdout
    assert "-> pin" in cli("log", "replay", log, "-m", new).stdout


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl"])
def test_a_guess_is_never_read_as_a_label(cli, work, tmp_path, suffix):
    cli("log", "export", work / "log.db", "--as", "review", "-o", table := tmp_path / f"review{suffix}")
    for words in (
        ["fit", table, "--labels", "topic", "-o", tmp_path / "new", "-m", "starter"],
        ["eval", table, "-m", work / "old"],
        ["log", "replay", work / "log.db", "--min-confidence", 0, "--labels", table],
    ):
        done = cli(*words)
        assert done.exit_code == 1 and ("no labels" in done.stderr or "has a label" in done.stderr)
    assert "unchecked" in cli("log", "export", work / "log.db", "--as", "labels").stderr


def test_close_calls_come_first_and_neither_copies_nor_noise_fill_the_table():
    def one(text, margin, strange=False):
        return Candidate(0, text, {}, {"a": 1, "b": margin}, strange)

    copies = [one(f"Where is order {number}?", 0.01) for number in range(50)]
    noise = [one(letter * 9, 0, True) for letter in "abcdefgh"]
    usual = [one(text, 0.9 - place / 10) for place, text in enumerate(TRAFFIC)]
    chosen = review.most_worth_labelling([*usual, *copies, *noise], 5, ["My wallet has been taken."])
    assert chosen == [noise[0], copies[0], usual[4], usual[2], usual[1]]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("text", "topic"), ("a", "theft")], "has no column 'id'"),
        ([("id", "topic"), (99, "theft")], "row 2: the log has no id 99"),
        ([("id", "topic"), ("x1", "theft")], "'x1' is not a decision's id"),
        ([("id", "topic"), (1, "theft"), (1, "rates")], "row 3: the id 1 is also in row 2"),
        ([("id", "topic"), (1, "thefts")], "row 2, column 'topic': unknown label 'thefts'"),
        ([("id", "text", "topic"), (1, "my wallet got stolen", "theft")], "not that of decision 1"),
    ],
)
def test_labels_that_do_not_fit_the_log_are_refused(cli, work, tmp_path, rows, cause):
    labels = save(tmp_path / "labels.csv", rows)
    done = cli("log", "replay", work / "log.db", "--min-confidence", 0, "--labels", labels)
    assert done.exit_code == 1 and cause in done.stderr


def test_every_kind_of_guess_can_be_copied_as_its_label(cli, agent, checkpoint, questions, tmp_path):
    with DecisionLog(log := tmp_path / "log.db", states=True) as hook:
        agent.predict_batch(
            ["=SUM(A1) is what I typed now", "Grüße, the app is broken here"], questions, hooks=hook
        )
    cli("log", "export", log, "--as", "sample", "-o", table := tmp_path / "sample.csv")
    rows = [row | {key: row[f"{key}_guess"].upper() for key in questions} for row in cells(table)]
    save(table, [rows[0], *(row.values() for row in rows)])
    with pytest.warns(UserWarning, match="cannot be checked"):
        done = cli("log", "replay", log, "-m", checkpoint, "--labels", table, "--json")
    judged = list(map(json.loads, done.stdout.splitlines()))
    assert len(judged) == 2 * len(questions)
    assert all(one["before_right"] and one["after_right"] for one in judged)
    silent = cli("log", "replay", log, "--min-confidence", 1, "--labels", table).stdout
    assert silent.count("0 right, 0 wrong, 2 unanswered") == len(questions)


def test_the_chance_of_a_difference_is_the_two_sided_binomial():
    assert Tally(fixed=9, broken=1).chance == 22 / 1024
    assert Tally().chance == Tally(fixed=2000, broken=2000).chance == 1


def test_a_review_of_pairs_is_a_table_of_pairs_again(cli, tmp_path):
    texts = {text: topic for topic, own in EXAMPLES.items() for text in own}
    rows = [(a, b, texts[a] == texts[b]) for a in texts for b in texts]
    table = save(tmp_path / "pairs.csv", [("query", "candidate", "same"), *rows])
    laya_mlx.fit(table, tmp_path / "old", model="starter")
    with DecisionLog(tmp_path / "log.db", states=True) as log:
        agent = laya_mlx.load(tmp_path / "old", hooks=log)
        states = [{"query": a, "candidate": b} for a, b in zip(TRAFFIC, reversed(TRAFFIC), strict=True)]
        agent.predict_batch(states, agent.questions)
    output = tmp_path / "review.csv"
    assert (
        cli("log", "export", tmp_path / "log.db", "--as", "review", "--with", table, "-o", output).exit_code
        == 0
    )
    assert laya_mlx.fit(output, tmp_path / "new", labels="same", model="starter")["pair"] == [
        "query",
        "candidate",
    ]
    assert cli("info", "--check", "-m", tmp_path / "new").exit_code == 0
