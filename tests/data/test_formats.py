"""What spreadsheets and Parquet hold besides plain cells, and what survives writing."""

import datetime
import json
import subprocess
import sys
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from laya_mlx import InputError, TooLongError
from laya_mlx.data import parquet
from laya_mlx.data.labelled import open_labelled
from laya_mlx.data.table import Table
from laya_mlx.data.write import write_table


def workbook(folder, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path := folder / "book.xlsx")
    return path


def cells(path):
    return [record.cells for record in Table(path)]


@pytest.mark.parametrize(("name", "engine"), [("book.xlsx", "xlsxwriter"), ("book.ods", "odf")])
def test_a_label_merged_down_is_on_each_of_its_rows(tmp_path, name, engine):
    frame = pd.DataFrame({"team": list("aaabb"), "text": list("12345"), "n": 1})
    frame.set_index(["team", "text"]).to_excel(
        tmp_path / name, engine=engine, startrow=2
    )  # merges equal cells
    assert [row["team"] for row in cells(tmp_path / name)] == list("aaabb")


def test_merging_makes_no_rows_and_spreads_no_title(tmp_path):
    rows = [["Tickets"], ["text", "team"], [], ["hello", "a"], [], ["bye", "b"]]
    path = workbook(tmp_path, rows, ["A1:B1", "A2:A3", "B2:B3", "A4:A5", "B4:B5"])
    assert cells(path) == [{"text": "hello", "team": "a"}, {"text": "bye", "team": "b"}]


def test_errors_and_uncomputed_formulas_are_kept_but_never_learned(tmp_path):
    rows = [
        ["text", "team", "cost"],
        ["a", "x", "=1+1"],
        ["b", "#N/A", "#DIV/0!"],
        ["c", "y"],
        ["", "", "=A5"],
    ]
    path = workbook(tmp_path, rows)
    assert [(row["team"], row["cost"]) for row in cells(path)] == [
        ("x", "=1+1"),
        ("#N/A", "#DIV/0!"),
        ("y", ""),
        ("", "=A5"),
    ]
    found = open_labelled(path, labels="team", infer=True)
    assert (found.questions["team"]["criteria"], found.rows) == (["x", "y"], [2, 3, 4])
    with pytest.raises(InputError, match="row 2: the formula '=1.1' has no stored value"):
        open_labelled(path, labels="cost", infer=True)
    with pytest.raises(InputError, match="row 3: the column 'team' holds the error #N/A"):
        open_labelled(path, labels="text", column="team", infer=True)


def test_midnight_is_a_time_like_any_other(tmp_path):
    moments = [datetime.datetime(2024, 5, 1), datetime.datetime(2024, 5, 1, 9, 30)]
    rows = [["text", "when", "clock", "day"], *(["a", one, one.time(), one.date()] for one in moments)]
    write_table(cells(workbook(tmp_path, rows)), output := tmp_path / "out.parquet")
    assert [list(row.values()) for row in pq.read_table(output).to_pylist()] == rows[1:]


def test_nanoseconds_are_read_without_pandas(tmp_path):
    moment = pa.timestamp("ns")
    columns = {
        "text": ["a"],
        "fine": pa.array([1], moment),
        "round": pa.array([1000], moment),
        "nested": pa.array([[{"at": 1}]], pa.list_(pa.struct({"at": moment}))),
        "clock": pa.array([1], pa.time64("ns")),
        "took": pa.array([1], pa.duration("ns")),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "rows.parquet")
    program = (
        "import json, sys; sys.modules['pandas'] = None; from laya_mlx.data.table import Table; "
        "print(json.dumps(next(iter(Table(sys.argv[1]))).cells, default=str))"
    )
    fine = "1970-01-01 00:00:00.000000001"
    row = json.loads(subprocess.check_output([sys.executable, "-c", program, path]))
    assert list(row.values()) == ["a", fine, "1970-01-01 00:00:00.000001", [{"at": fine}], fine[11:], "1"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet"])
def test_text_comes_back_as_it_was_written(tmp_path, suffix):
    texts = ["+1", "'+1", "''=x", "@home", "'tis", "-5", "'-5", "- a list", "'"]
    rows = [{"text": text, "=name": "x"} for text in texts]
    write_table(iter(rows), output := tmp_path / f"out{suffix}")
    assert cells(output) == rows
    if suffix == ".csv":
        assert output.read_text().splitlines()[:3] == ["text,'=name", "'+1,x", "''+1,x"]


@pytest.mark.parametrize("name", ["out.json", "out.jsonl"])
def test_json_is_strict(tmp_path, name):
    write_table([{"text": "NaN", "n": [float("nan"), float("inf"), -float("inf"), 0.5]}], tmp_path / name)
    assert '{"text": "NaN", "n": [null, "inf", "-inf", 0.5]}' in (tmp_path / name).read_text()


def test_a_sheet_counts_an_emoji_as_two_characters(tmp_path):
    write_table([{"text": "😀" * 16_383}], output := tmp_path / "out.xlsx")
    assert cells(output) == [{"text": "😀" * 16_383}]
    with pytest.raises(TooLongError, match="row 2, column 'text'.*32,767"):
        write_table([{"text": "😀" * 16_384}], output)


@pytest.mark.parametrize("group_rows", [1, 100])
@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ([1, "", 2.5], [1.0, None, 2.5]),
        ([None, 2**60 + 1], [None, 2**60 + 1]),
        ([Decimal("1.5"), Decimal("100.25")], [Decimal("1.5"), Decimal("100.25")]),
        ([1.5, True], ["1.5", "true"]),
        ([1, "a"], ["1", "a"]),
        ([2**70, 1], [str(2**70), "1"]),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        ([{"a": 1}, None], ['{"a": 1}', None]),
    ],
)
def test_a_parquet_column_has_a_type_that_loses_nothing(tmp_path, monkeypatch, given, stored, group_rows):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", group_rows)
    write_table(({"n": cell} for cell in given), output := tmp_path / "out.parquet")
    assert pq.read_table(output)["n"].to_pylist() == stored


def test_extending_a_parquet_file_keeps_its_types(tmp_path):
    pq.write_table(before := pa.table({"at": pa.array([1, 2], pa.timestamp("ns"))}), tmp_path / "in.parquet")
    write_table([{"answer": "a"}], output := tmp_path / "out.parquet", extending=tmp_path / "in.parquet")
    assert pq.read_table(output).equals(before.append_column("answer", [["a", None]]))
