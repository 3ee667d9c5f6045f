import csv
import gzip
import json

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from laya_mlx import InputError, TooLongError
from laya_mlx.data import text_file
from laya_mlx.data.delimited import delimited
from laya_mlx.data.labelled import read_examples
from laya_mlx.data.table import Table
from laya_mlx.questions import parse_questions
from tests.support.tables import ASKED, EXPECTED, RATING, WORDS, save
from tests.support.tiny import QUESTIONS

CLEAN = 'text,team,urgency,refund\n"café, now",billing,2,true\nan error,technical,0,false\n'
LINES = (
    '{"text": "café, now", "team": "billing", "urgency": 2, "refund": true}\n'
    '{"refund": "No", "urgency": "low", "team": "technical", "text": "an error"}\n'
)


def target(folder, question, cell):
    path = save(folder, json.dumps({"text": "hello", "q": cell}), "rows.jsonl")
    return read_examples(path, parse_questions({"q": {"instructions": "?"} | question}))[0].targets["q"]


FORMS = {
    "clean.csv": CLEAN,
    "excel.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,\r\n,,,\r\n",
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "european.csv": "sep=;\nText;Team ;URGENCY;Refund\n"
    "café, now;Billing;2,0;Yes\n;;;\nan error;technical;0;0",
    "titled.csv": "Tickets,,,\nState,Texas,,\n\n" + CLEAN,
    "typed.csv": "text, team, urgency, refund,\n"
    '"cafe\u0301, now", billing, now, TRUE,\nan\xa0error , "technical", 0, n,',
    "tabs.tsv": CLEAN.replace(",", "\t").replace('"café\t now"', "café, now"),
    "unicode.txt": CLEAN.replace(",", "\t").replace("\t now", ", now").encode("utf-16"),
    "indexed.csv": ',state,team,urgency,refund\n0,"café, now",billing,2.0,1.0\n'
    "1,an error,technical,0.0,0.0\n",
    "excel-plain.csv": CLEAN.replace("an error", "an\xa0error").encode("cp1252"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "joined.csv": CLEAN.replace("an error", "text,team,urgency,refund\nan error"),
    "total.csv": CLEAN + "Total,,2,\n",
    "described.csv": "By,Ann,on,Monday\n\n" + CLEAN,
    "grouped.csv": "Ticket,,Labels,Money\n" + CLEAN,
    "repeated.csv": CLEAN.replace("\n", ",note,note\n"),
    "commas.txt": CLEAN,
    "array.json": json.dumps(list(map(json.loads, LINES.splitlines())), indent=1),
    "array.jsonl": json.dumps(list(map(json.loads, LINES.splitlines()))),
    "wrapped.json": json.dumps({"count": 2, "rows": list(map(json.loads, LINES.splitlines()))}),
    "lines.json": LINES,
    "clean.jsonl": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n  \r\n"),
}


@pytest.mark.filterwarnings("ignore:.*is a total")
@pytest.mark.parametrize("name", FORMS)
def test_every_way_of_saving_gives_the_same_examples(tmp_path, name):
    examples = read_examples(save(tmp_path, FORMS[name], name), ASKED)
    assert [(e.state, *(t.tolist() for t in e.targets.values())) for e in examples] == EXPECTED
    assert examples[0].targets["team"].dtype == np.float32


@given(st.lists(st.lists(st.text("a ,;\t\"'\r\n|é=-1"), min_size=2, max_size=2)), st.sampled_from(",;\t|"))
def test_cells_survive_any_separator(tmp_path_factory, rows, separator):
    # In TSV, a quoted cell with a tab and a line end can be just what two unquoted rows look like.
    assume(
        separator != "\t" or not any("\t" in "".join(row) and set("\r\n") & set("".join(row)) for row in rows)
    )
    rows = [[str(number), *row] for number, row in enumerate(rows)]
    content = delimited([["id", "text", "note"], *rows], separator)
    table = Table(save(tmp_path_factory.mktemp("table"), content))
    assert [list(record.cells.values()) for record in table] == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            CLEAN.replace("technical", "tecnical"),
            "row 3, column 'team': .* did you mean 'technical'",
        ),
        ("a.csv", "Title\n\n" + CLEAN.replace(",0,", ",3,"), "row 5, column 'urgency': unknown label '3'"),
        ("a.csv", CLEAN.replace("false", "maybe"), "row 3, column 'refund': .*yes or no"),
        ("a.csv", CLEAN.replace("false", "7"), "row 3, column 'refund': '7' is not a probability"),
        ("a.csv", CLEAN.replace('"', ""), "row 2: it has 5 cells under 4 column names"),
        ("a.csv", CLEAN.replace("an error", '"an error'), "row 3: a quote is out of place"),
        ("a.csv", CLEAN.replace("an error", " "), "row 3: the column 'text' is empty"),
        ("a.csv", CLEAN.encode().replace(b"an", b"\xe9"), "row 3: it is not UTF-8; .* --encoding"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "is damaged"),
        ("a.parquet", CLEAN, "cannot read .*a.parquet"),
        ("a.zip", CLEAN, "unpack it"),
        ("a.csv", "id,message,city,state\n1,Hi,Austin,TX\n", "'state' holds 'TX'.*--column"),
        ("a.csv", "note,state\nMy card was stolen,closed\n", "'state' holds 'closed'.*--column"),
        ("a.txt", "ham\tHello\nspam\tWin\n", "no column 'text'.*--column"),
        ("a.json", '[{"text": "hello"},\n{"text": }]', "not valid JSON.*line 2"),
        ("a.csv", CLEAN.encode("utf-16")[:-1], "not UTF-16"),
        ("a.csv", CLEAN.replace("refund", "team"), "columns 2 and 4 are named 'team'.*--labels"),
        ("a.csv", CLEAN.replace("refund", "Team"), "are named 'team', 'Team'"),
        ("a.csv", CLEAN.replace("refund", "other"), "no column 'refund' with the labels"),
        (
            "a.csv",
            "message,channel\nhello,text\nbye,mail\n",
            "no column 'text' or 'state'.*'message', 'channel'",
        ),
        ("a.csv", "text,team,urgency,refund\nhello,,,\n", "has no labels"),
        ("a.csv", "text,team,urgency,refund\n", "has no rows"),
        ("a.csv", ",message,channel\n0,hello,text\n", "no column 'text' or 'state'"),
        ("a.csv", "message,channel\n\nhello,text\n\nbye,mail", "no column 'text'"),
        ("a.csv", "", "has no rows"),
        ("a.xlsx", b"PK\3\4", "cannot read .*a.xlsx"),
        ("a.jsonl", LINES + "{broken\n", "row 3: it is not valid JSON"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_examples(save(tmp_path, content, name), ASKED)


def test_a_stray_quote_costs_only_its_own_row(tmp_path):
    records = list(Table(save(tmp_path, 'id,text\n1,"open\n2,fine\n3,"two\nlines"\n4,last\n')))
    assert [record.cells.get("text") for record in records] == [None, "fine", "two\nlines", "last"]
    assert (records[0].number, records[0].raw) == (2, '1,"open')


def test_one_column_keeps_its_commas(tmp_path):
    examples = read_examples(save(tmp_path, 'text\nyes, please; now\n"a, b"\n'), ASKED, labels_required=False)
    assert [(e.state, e.targets) for e in examples] == [("yes, please; now", {}), ("a, b", {})]


def test_plain_text_is_one_state_a_line(tmp_path):
    path = save(tmp_path, '"Hi", she said\n\ntext\nlast\tline', "texts.txt")
    examples = read_examples(path, ASKED, labels_required=False)
    assert [example.state for example in examples] == ['"Hi", she said', "text", "last\tline"]


def test_named_columns_structured_states_and_blank_labels(tmp_path):
    path = save(tmp_path, '{"Body": {"to": "me"}, "desk": "other"}\n{"Body": "hi", "desk": null}', "a.jsonl")
    first, second = read_examples(path, ASKED[:1], "body", label_columns={"team": "desk"})
    assert (first.state, first.targets["team"].tolist(), second.targets) == ({"to": "me"}, [0, 0, 1], {})


NOUL = {"type": "noul"}
STARS = {"type": "score", "criteria": [1, 2, 3]}


@pytest.mark.parametrize(
    ("question", "cell", "expected"),
    [
        (NOUL, 0.25, [0.75, 0.25]),
        (NOUL, "0,25", [0.75, 0.25]),
        (NOUL, "25 %", [0.75, 0.25]),
        (NOUL, {"yes": 0.25, "no": 0.75}, [0.75, 0.25]),
        (QUESTIONS["team"], '{"other": 0.5, "billing": 0.5}', [0.5, 0, 0.5]),
        (QUESTIONS["urgency"], {"0": 0.33, "today": 0.33, "2": 0.33}, [1 / 3] * 3),
        ({"type": "choice", "criteria": ["us", "US"]}, "US", [0, 1]),
        ({"type": "choice", "criteria": ["007", "008"]}, 8, [0, 1]),
        ({"type": "choice", "criteria": ["3.1", "3.10"]}, " 3.10", [0, 1]),
        ({"type": "choice", "criteria": ["3.2", "3.10"]}, 3.1, [0, 1]),
        ({"type": "choice", "criteria": ["1", "1,000"]}, 1000, [0, 1]),
        ({"type": "choice", "criteria": ["5%", "7%"]}, 0.07, [0, 1]),
        ({"type": "choice", "criteria": [1, 2]}, "2,00", [0, 1]),
        ({"type": "choice", "criteria": ["maybe", "true"]}, "TRUE", [0, 1]),
        (QUESTIONS["team"], "[0, 1, 0]", [0, 1, 0]),
        (NOUL, "0,125", [0.875, 0.125]),
        (NOUL, [1, 0, 1, 1], [0.25, 0.75]),
        (STARS, 1, [1, 0, 0]),
        (QUESTIONS["urgency"], 1.25, [0, 0.75, 0.25]),
        (RATING, "2 Stars", [0, 1, 0, 0, 0]),
        (WORDS, "Spam", [0, 1]),
        (WORDS, "no", [1, 0]),
        (WORDS, ["ham"], [1, 0]),
        ({"type": "noul", "labels": {"true": "1", "false": "2"}}, 2, [1, 0]),
        (QUESTIONS["team"], '["other"]', [0, 0, 1]),
        (QUESTIONS["team"], "['billing', 'other']", [0.5, 0, 0.5]),
        (QUESTIONS["team"], "['billing' 'other']", [0.5, 0, 0.5]),
        (QUESTIONS["team"], '{"choices": ["technical"]}', [0, 1, 0]),
        ({"type": "choice", "criteria": ["[a]", "[b]"]}, "[B]", [0, 1]),
        (STARS, {"0": 0.5, "1": 0.5, "2": 0}, [0.5, 0.5, 0]),
    ],
)
def test_labels(tmp_path, question, cell, expected):
    assert target(tmp_path, question, cell) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("question", "cell", "message"),
    [
        (NOUL, {"yes": 0.2}, "add up to 0.2"),
        (NOUL, {"yes": 2, "no": -1}, "not a probability"),
        (NOUL, float("nan"), "has no labels"),
        (RATING, 1, "'1' could be the level '1 star'.*--first-level 1"),
        (RATING, "5", "--first-level 1"),
        (QUESTIONS["urgency"], 3, "unknown label '3'.*--first-level 1"),
        (QUESTIONS["team"], ["billing", "tecnical"], "did you mean 'technical'"),
        (STARS, 0, "unknown label '0'"),
        ({"type": "choice", "criteria": ["3.1", "3.2"]}, "3.10", "unknown label '3.10'"),
        ({"type": "choice", "criteria": ["10", "20"]}, "010", "unknown label '010'"),
        ({"type": "choice", "criteria": ["1", "2"]}, "1,000", "unknown label '1,000'"),
        ({"type": "choice", "criteria": ["1,000", "2"]}, 1, "unknown label '1'"),
        ({"type": "choice", "criteria": ["us", "US"]}, "Us", "could be any of 'us', 'US'"),
    ],
)
def test_doubtful_labels_are_refused(tmp_path, question, cell, message):
    with pytest.raises(InputError, match=message):
        target(tmp_path, question, cell)


def test_long_cells_are_read_and_endless_lines_refused(tmp_path, monkeypatch):
    path = save(tmp_path, "id,text\n1," + "a" * 200_000)
    assert len(next(iter(Table(path))).cells["text"]) == 200_000 > csv.field_size_limit()
    monkeypatch.setattr(text_file, "MAX_LINE", 1000)
    with pytest.raises(TooLongError, match="over 1,000 characters"):
        list(Table(path))


def test_banking77_reads_as_the_csv_module_reads_it(shared):
    path = shared / "data" / "banking77" / "train.csv"
    with path.open(newline="", encoding="utf-8") as file:
        assert [record.cells for record in Table(path)] == list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Моя карта украдена", "cp1251"),
        ("我的卡被偷了", "gb18030"),
        ("Dlaczego pobrano opłatę dwa razy? Chcę zamknąć konto", "cp1250"),
        ("Müller lost his card again", "cp1252"),
        ("Is it naïve to ask for a refund à la carte?", "cp1252"),
    ],
)
def test_a_code_page_is_recognised(tmp_path, text, encoding):
    table = Table(save(tmp_path, f"text\n{text}\n".encode(encoding)))
    assert (next(iter(table)).cells["text"], table.source.encoding) == (text, encoding)


@pytest.mark.parametrize(
    "content",
    [
        "id,message,channel\n1,refund me,mail\n\n3,cannot log in,text\n4,bill is wrong,mail",
        "message,channel\n\ncannot log in,text\nbill is wrong,live chat",
        "message,channel\nrefund me,mail\n\nhello,text\nbye,mail",
        "id,,channel\n1,,mail\n2,cannot log in,text\n3,bill is wrong,mail",
    ],
)
def test_a_row_that_says_text_is_not_taken_for_the_header(tmp_path, content):
    with pytest.raises(InputError, match="no column 'text' or 'state'.*'channel'.*--column"):
        Table(save(tmp_path, content))


@pytest.mark.parametrize("separator", "\t,;|")
def test_the_separator_is_found_without_a_known_column(tmp_path, separator):
    mails = [
        "Hi,\nmy card, it is lost.\nThanks, Ann",
        "Dear team,\nrefund; now",
        "cat a | wc",
        "Hello, where?",
    ]
    content = delimited([["message", "tags"], *([mail, "a;b"] for mail in mails * 5)], separator)
    table = Table(save(tmp_path, content), 1, header=True)
    assert [table.state(record) for record in table] == mails * 5
