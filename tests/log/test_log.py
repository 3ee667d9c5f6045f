import json
import shutil
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import laya_mlx
from laya_mlx.data.labelled import read_examples
from laya_mlx.data.table import Table
from laya_mlx.log import DecisionLog, LogError, read_log, replay, wal
from laya_mlx.pipeline.answers import answer_value
from laya_mlx.questions import parse_questions
from tests.support import tiny
from tests.support.serving import until

FITTED_V1 = Path(__file__).parents[1] / "release_2/fitted"
STATES = ["My card was charged twice", {"subject": "Log in", "body": "The app shows an error"}, "ok \ud83d"]

# A log as the first release wrote it. Never edit this: add a later version beside it.
VERSION_1 = """
PRAGMA application_id = 1281456481;
PRAGMA user_version = 1;
CREATE TABLE questions (id INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE);
CREATE TABLE decisions (id INTEGER PRIMARY KEY, time TEXT NOT NULL, request_id TEXT NOT NULL,
    model TEXT NOT NULL, latency_ms REAL NOT NULL, questions INTEGER NOT NULL REFERENCES questions,
    options TEXT NOT NULL, answers TEXT NOT NULL, usage TEXT NOT NULL, state TEXT);
INSERT INTO questions VALUES (1, '{"late": {"type": "noul", "instructions": "Is it late?"}}');
INSERT INTO decisions VALUES (1, '2020-01-02T03:04:05.678+00:00', 'abc', 'english', 12.5, 1, '{}',
    '{"late": {"type": "noul", "noul": 0.75, "confidence": 0.75, "answer_confidence": 0.75}}',
    '{"input_tokens": 30, "output_tokens": 0}', '"No parcel yet"');
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "decisions.db"


@pytest.fixture
def logged(agent, questions, path):
    with DecisionLog(path, states=True) as log:
        return agent.predict_batch(STATES, questions, hooks=log)


def sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_each_state_is_a_decision_with_its_probabilities_model_and_latency(agent, questions, path, logged):
    decisions = list(read_log(path))
    assert [one.state for one in decisions] == STATES
    assert [one.answers for one in decisions] == [result["answers"] for result in logged]
    assert all(one.model == agent.name and one.latency_ms > 0 for one in decisions)
    assert all(one.questions == questions for one in decisions)
    assert len({one.request_id for one in decisions}) == 1


def test_by_default_no_file_holds_the_state_and_only_the_owner_reads_any(checkpoint, questions, path):
    router = laya_mlx.Router({"english": checkpoint, "multilingual": checkpoint})
    with DecisionLog(path) as log:
        router.predict("Please help with Zebrafinken 连不上", questions, explain=True, hooks=log)
        files = list(path.parent.iterdir())
        assert len(files) == 3
        for file in files:
            assert b"Zebrafinken" not in file.read_bytes()
            assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert [(one.model, one.state) for one in read_log(path)] == [(str(checkpoint), None)]


def test_version_1_opens_and_grows(agent, questions, path):
    sql(path, VERSION_1)
    with DecisionLog(path) as log:
        agent.predict("hello", questions, hooks=log)
    old, new = read_log(path)
    assert (old.state, old.answers["late"]["noul"], old.latency_ms) == ("No parcel yet", 0.75, 12.5)
    assert new.id == 2
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("script", "message"),
    [("CREATE TABLE mine (a)", "not a decision log"), (VERSION_1 + "PRAGMA user_version = 2", "upgrade")],
    ids=["foreign", "newer"],
)
def test_a_file_that_it_does_not_understand_is_left_alone(path, script, message):
    sql(path, script)
    before = path.read_bytes(), path.stat().st_mode
    for use in (DecisionLog, lambda path: list(read_log(path))):
        with pytest.raises(LogError, match=message):
            use(path)
    assert (path.read_bytes(), path.stat().st_mode) == before


def test_threads_and_two_writers_lose_nothing(agent, questions, path):
    with (
        DecisionLog(path, states=True) as one,
        DecisionLog(path, states=True) as two,
        ThreadPoolExecutor(6) as pool,
    ):
        list(pool.map(lambda n: agent.predict(f"n{n}", questions, hooks=[one, two][n % 2]), range(24)))
    assert sorted(found.state for found in read_log(path)) == sorted(f"n{n}" for n in range(24))


def test_it_imports_without_the_server_or_mlx():
    code = "import sys, laya_mlx.log; sys.exit(bool({'fastapi', 'mlx'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_list_selects_and_keeps_control_characters_from_the_terminal(agent, cli, path):
    sql(path, VERSION_1)
    with DecisionLog(path, states=True) as log:
        agent.predict("a\x9b2J", {"\x1b[2J": {"type": "noul", "instructions": "Late?"}}, hooks=log)
    old, new = cli("log", "list", path).output.splitlines()
    assert 'english  12.5 ms  late=true  "No parcel yet"' in old
    assert r"\x1b[2J=" in new and r"a\x9b2J" in new
    assert cli("log", "list", path, "--last", 1).output == new + "\n"
    assert cli("log", "list", path, "--since", "2021-01-01").output == new + "\n"
    assert "no decision log" in cli("log", "list", path.with_name("none.db")).output


def test_export_shapes(cli, path, logged):
    assert [row["answers"] for row in lines(cli("log", "export", path).stdout)] == [
        r["answers"] for r in logged
    ]
    assert lines(cli("log", "export", path, "--as", "states").stdout) == [{"state": one} for one in STATES]
    output = path.with_name("labels.jsonl")
    cli("log", "export", path, "--as", "labels", "-o", output)
    assert lines(output.read_text()) == [
        {"state": state, **{key: answer_value(found) for key, found in result["answers"].items()}}
        for state, result in zip(STATES, logged, strict=True)
    ]
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
    assert "the log itself" in cli("log", "export", path, "-o", path).output


def test_without_states_only_a_threshold_replays(agent, questions, questions_file, cli, path):
    with DecisionLog(path) as log:
        answers = agent.predict("hello", questions, hooks=log)["answers"]
    middle = sorted(found["answer_confidence"] for found in answers.values())[1]
    changes = lines(cli("log", "replay", path, "--min-confidence", middle, "--json").stdout)
    weakest = min(answers, key=lambda key: answers[key]["answer_confidence"])
    assert [(change["question"], change["after"]) for change in changes] == [(weakest, "(abstained)")]
    for arguments in (["replay", path, "-q", questions_file], ["export", path, "--as", "states"]):
        refused = cli("log", *arguments)
        assert refused.exit_code == 1 and "--log-states" in refused.output


def test_replaying_the_same_call_changes_nothing(agent, checkpoint, questions, cli, path, logged):
    questions["size"] = {"type": "choice", "instructions": "How many?", "criteria": {1: "one", 2: "two"}}
    with DecisionLog(path, states=True) as log:
        agent.predict(
            tiny.PROSE * 3, questions, hooks=log, overflow="truncate", max_len=64, min_confidence=0.7
        )
    assert next(read_log(path, last=1)).options == {
        "max_len": 64,
        "overflow": "truncate",
        "min_confidence": 0.7,
    }
    assert cli("log", "replay", path, "--model", checkpoint).output.splitlines() == [
        *(f"{key}: 0 of 4 would change" for key in tiny.QUESTIONS),
        "size: 0 of 1 would change",
    ]


def test_replay_on_another_model_lists_what_that_model_changes(questions, cli, path, logged, tmp_path):
    other = tiny.build(tmp_path / "other", seed=1)
    again = laya_mlx.load(other).predict_batch(STATES, questions)
    expected = [
        (number, key)
        for number, (old, new) in enumerate(zip(logged, again, strict=True), 1)
        for key in questions
        if answer_value(old["answers"][key]) != answer_value(new["answers"][key])
    ]
    changes = lines(cli("log", "replay", path, "--model", other, "--json").stdout)
    assert expected and [(change["id"], change["question"]) for change in changes] == expected


def test_new_questions_go_to_the_logged_model(cli, path, logged, tmp_path):
    file = tmp_path / "new.json"
    file.write_text(json.dumps({"team": {"type": "choice", "instructions": "Who?", "criteria": ["legal"]}}))
    summary = cli("log", "replay", path, "-q", file).output
    assert summary.startswith("team: 3 of 3 would change") and "-> legal  such as #" in summary


def test_an_export_is_what_distill_reads(questions, cli, path, logged):
    asked, output = parse_questions(questions), path.with_name("traffic.jsonl")
    cli("log", "export", path, "--as", "states", "-o", output)
    assert [one.state for one in read_examples(output, asked, labels_required=False)] == STATES
    cli("log", "export", path, "--as", "labels", "-o", output, "--overwrite")
    for example, result in zip(read_examples(output, asked), logged, strict=True):
        for question in asked:
            label = question.labels[example.targets[question.id].argmax()]
            assert label == str(answer_value(result["answers"][question.id])).lower()


def test_an_export_replaces_a_file_only_when_told(cli, path, logged):
    (output := path.with_name("corrected.jsonl")).write_text("mine")
    assert "--overwrite" in cli("log", "export", path, "-o", output).stderr and output.read_text() == "mine"
    cli("log", "export", path, "-o", output, "--overwrite")
    assert len(lines(output.read_text())) == 3
    assert "must end in" in cli("log", "export", path, "-o", path.with_name("old.xls")).stderr


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".xlsx", ".parquet", ".json"])
def test_an_export_is_what_its_name_says_and_text_stays_text(agent, questions, cli, path, suffix):
    states = ['=HYPERLINK("x")', 'Grüße, "you"\nall', "007"]
    with DecisionLog(path, states=True) as log:
        agent.predict(states[0], {"refund": questions["refund"]}, hooks=log)
        last = agent.predict_batch(states[1:], questions, hooks=log)[-1]
    for shape in "records", "labels":
        output = path.with_name(shape + suffix)
        assert cli("log", "export", path, "--as", shape, "-o", output).exit_code == 0
        assert stat.S_IMODE(output.stat().st_mode) == 0o600
        assert [one.cells["state"] for one in Table(output)] == states
        assert suffix not in (".csv", ".TSV") or b"'=HYPERLINK" in output.read_bytes()
    examples = read_examples(output, asked := parse_questions(questions), first_level=0)
    assert list(examples[0].targets) == ["refund"]
    assert [one.labels[examples[-1].targets[one.id].argmax()] for one in asked] == [
        str(answer_value(found)).lower() for found in last["answers"].values()
    ]


def test_a_state_too_long_for_a_spreadsheet_is_not_cut(cli, path):
    sql(path, VERSION_1.replace("No parcel yet", "a" * 40_000))
    assert "write .csv" in cli("log", "export", path, "-o", path.with_name("out.xlsx")).stderr
    assert not list(path.parent.glob("*out*"))


def test_once_idle_the_file_alone_is_whole_even_if_a_reader_delayed_that(agent, questions, path, monkeypatch):
    monkeypatch.setattr(wal, "DELAY", 0.01)
    with DecisionLog(path) as log:
        agent.predict_batch(["a", "b", "c"], questions, hooks=log)
        next(reader := read_log(path))
        agent.predict("d", questions, hooks=log)
        reader.close()
        until(lambda: not log._checkpointer._thread)
        assert len(list(read_log(shutil.copy(path, path.with_name("copy.db"))))) == 4


def test_a_program_that_never_closes_its_log_leaves_one_whole_file(path):
    code = f"import laya_mlx.log; log = laya_mlx.log.DecisionLog({str(path)!r}); log.retry()"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert list(path.parent.iterdir()) == [path]


def test_replay_reads_in_the_logged_windows(agent, questions, path):
    text, again = tiny.PROSE * 3, []
    with DecisionLog(path, states=True) as log:
        results = [
            agent.predict(text, questions, hooks=log, **given)
            for given in ({"window": 24, "stride": 20}, {"group_size": 2}, {"overflow": "truncate"})
        ] + [agent.predict_long(text, questions, hooks=log)]
    watched = laya_mlx.load(agent.name, dtype="float32", on_predict_end=lambda ctx: again.extend(ctx.results))
    assert all(one.before == one.after for one in replay(read_log(path), lambda _: watched))
    assert again == results


def test_an_answer_out_of_scope_is_shown_and_is_no_label(cli, path):
    sql(path, VERSION_1.replace('"noul": 0.75', '"noul": 0.75, "out_of_scope": true'))
    assert "late=(out of scope)" in cli("log", "list", path).stdout
    assert lines(cli("log", "export", path).stdout)[0]["answers"]["late"]["out_of_scope"]
    assert lines(cli("log", "export", path, "--as", "labels").stdout) == [{"state": "No parcel yet"}]


def test_replay_loads_the_model_as_it_was_logged(cli, checkpoint, questions, path, tmp_path):
    """Without its calibration the model would be surer, and without its fallback it would refuse."""
    (cool := tmp_path / "cool.json").write_text('{"temperature": [5, 5, 5]}')
    shutil.copytree(laya_mlx.load("starter").checkpoint.folder, tmp_path / "bundle/inner")
    with DecisionLog(path, states=True) as log:
        keywords = {"subfolder": "inner", "calibration": cool, "fallback": checkpoint, "fallback_below": 0.0}
        agent = laya_mlx.load(tmp_path / "bundle", hooks=log, **keywords)
        asked = {"lost": agent.questions["lost_or_stolen"], "other": questions["refund"]}
        assert (
            agent.predict("Someone stole my card", asked, min_confidence=0.9)["answers"]["lost"]["noul"] < 0.9
        )
    assert cli("log", "replay", path, "--batch-size", 8).stdout.count("0 of 1 would change") == 2
    afresh = cli("log", "replay", path, "--model", "starter", "--fallback", checkpoint).stdout
    assert "lost: 1 of 1 would change" in afresh


def test_replay_does_not_put_one_questions_saved_threshold_on_another(path):
    def noul(p, threshold):
        return {"type": "noul", "noul": p, "answer_confidence": p, "abstention_threshold": threshold}

    answers = json.dumps({"strict": noul(0.99, 0.95), "late": noul(0.75, 0.6)})
    sql(path, VERSION_1 + f"UPDATE decisions SET answers = '{answers}';")
    assert [one.after for one in replay(read_log(path))] == ["true", "true"]


def with_threshold(folder, threshold):
    """A stored fitted model, whose `team` abstains under `threshold`."""
    config = shutil.copytree(FITTED_V1, folder) / "rl_agent_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"thresholds": {"team": [threshold] * 2}}))
    return folder


@pytest.mark.parametrize("digests", [True, False], ids=["today's log", "a log of 2.1.0"])
def test_another_model_is_replayed_under_its_own_thresholds(cli, path, tmp_path, digests):
    strict, lax = with_threshold(tmp_path / "strict", 0.9), with_threshold(tmp_path / "lax", 0.5)
    with DecisionLog(path, states=True) as log:
        agent = laya_mlx.load(strict, hooks=log)
        asked = {"team": agent.questions["team"]}
        for keywords in {}, {"min_confidence": 0.95}:
            assert agent.predict("Zzz qqq 12345", asked, **keywords)["answers"]["team"]["low_confidence"]
    if not digests:
        sql(path, "UPDATE decisions SET options = '{}'")
    changes = lines(cli("log", "replay", path, "--model", lax, "--json").stdout)
    assert [(one["id"], one["before"], one["after"]) for one in changes] == [(1, "(abstained)", "technical")]


def test_two_models_behind_one_name_have_their_own_digests(questions, path, tmp_path):
    digests = []
    with DecisionLog(path) as log:
        for seed in 0, 1:
            shutil.rmtree(tmp_path / "current", ignore_errors=True)
            current = tiny.build(tmp_path / str(seed), seed=seed).rename(tmp_path / "current")
            router = laya_mlx.Router({"english": current}, hooks=log)
            router.predict("hello", questions, model="english")
            router.load("english").predict("hello", questions, hooks=log)
            digests += [router.load("english").digest] * 2
    assert [one.digest for one in read_log(path)] == digests and len(set(digests)) == 2
