"""`betahat predict`: its options, and the files that it writes."""

import io
import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from houses import houses
from numpy.testing import assert_allclose

import betahat as bh
from betahat import workbook
from betahat.numerics import tuning

DATA = houses()


def test_rows_with_no_estimate_and_weights(betahat):
    fit = bh.ols("price ~ area + zone", DATA, weights="w")
    fit.save("fit.json")
    new = DATA[:3].assign(zone=["east", "moon", "north"])
    new.to_csv("new.csv", index=False)
    new.drop(columns="w").to_csv("bare.csv", index=False)
    interval = ("--interval", "prediction")
    for file, flags, weights in (("new.csv", (), None), ("bare.csv", ("--weights", 2), 2)):
        run = betahat("predict", "fit.json", file, *interval, *flags)
        assert run.err.count("Warning: 1 of the rows have no estimate") == 1
        got = pd.read_csv(io.StringIO(run.out)).to_numpy()
        assert_allclose(got[::2], fit.predict_interval(new[::2], "prediction", weights=weights))
        assert np.isnan(got[1]).all()
    assert "--weights 1" in betahat("predict", "fit.json", "bare.csv", *interval, status=1).err
    assert "line 3" in betahat("predict", "fit.json", "new.csv", "--unseen", "error", status=1).err


@pytest.fixture
def line():
    """A saved model whose prediction is x + 0.5."""
    bh.ols("y ~ x", {"x": [0, 1, 2], "y": [0.5, 1.5, 2.5]}).save("line.json")
    return "line.json"


def sheet(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


def test_kept_cells_are_exactly_as_they_were(betahat, line):
    rows = [",id,X,note,note", '0,007,1.50,"a, ""b""", pad ', '1,1E5,NA,"two\nlines",-3', "2,,2,,-"]
    Path("new.csv").write_text("\n".join(["Prices", "", *rows]))
    added = ["prediction", "2", "NaN", "2.5"]
    want = "".join(f"{row},{value}\n" for row, value in zip(rows, added, strict=True))
    assert betahat("predict", line, "new.csv", "--keep", "all").out == want
    piped = betahat("predict", line, "-", "--keep", "all", stdin=Path("new.csv").read_bytes())
    assert piped.out == want
    named = betahat("predict", line, "new.csv", "--keep", "X,id").out
    assert named.splitlines()[:2] == ["X,id,prediction", "1.50,007,2"]
    assert "Did you mean 'id'" in betahat("predict", line, "new.csv", "--keep", "idd", status=1).err


def test_csv_takes_the_inputs_separator_and_decimal_mark_only_beside_kept_columns(betahat, line):
    Path("new.csv").write_text("name;x;prediction\na,b;1,25;old\n")
    kept = betahat("predict", line, "new.csv", "--keep", "all").out
    assert kept == "name;x;prediction;prediction_\na,b;1,25;old;1,75\n"
    assert betahat("predict", line, "new.csv").out == "prediction\n1.75\n"
    Path("new.csv").write_text('name,x\na,"1,25"\n')
    assert betahat("predict", line, "new.csv", "--keep", "x", "--decimal", ",").out.endswith(
        '"1,25","1,75"\n'
    )


def test_text_never_becomes_a_formula(betahat, line):
    texts = ["=1+1", " @SUM(A1)", "+1-2", "-A1", "a;=1+1", "-1.5"]
    pd.DataFrame({"=h": texts, "x": 1}).to_parquet("new.parquet")
    out = betahat("predict", line, "new.parquet", "--keep", "=h").out
    cells = [row.rpartition(",")[0] for row in out.splitlines()]
    assert cells == ["'=h", "'=1+1", "' @SUM(A1)", "'+1-2", "'-A1", '"a;=1+1"', "-1.5"]
    betahat("predict", line, "new.parquet", "--keep", "=h", "-o", "out.xlsx")
    written = openpyxl.load_workbook("out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in written] == [(t, "s") for t in ["=h", *texts]]


def test_text_gets_a_type_only_where_every_cell_of_its_column_comes_back(betahat, line):
    rows = [f"{at},{at}.25,2024-01-02,{at},1.1,{at}" for at in range(1, 2000)]
    last = f"NA,2,2024-02-29,007,1.10,{10**17}"
    Path("new.csv").write_text("\n".join(["n,x,day,zip,code,id", *rows, last]))
    for name in ("out.parquet", "out.xlsx"):
        betahat("predict", line, "new.csv", "--keep", "all", "-o", name)
    row = list(pq.read_table("out.parquet").to_pylist()[-1].values())
    assert row == [None, 2.0, date(2024, 2, 29), "007", "1.10", str(10**17), 2.5]
    assert sheet("out.xlsx")[1] == [1, 1.25, datetime(2024, 1, 2), "1", "1.1", "1", 1.75]


def test_parquet_keeps_its_types(betahat, line, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_PIECES", 2)
    table = pa.table(
        {
            "x": pa.array([1, None, 3], pa.int8()),
            "id": [2**62 + 1, 2, None],
            "text": ["007", None, ""],
            "list": [[1], [], None],
            "money": [Decimal("1.10"), None, Decimal("-2.00")],
            "at": pa.array([0, 1, None], pa.timestamp("ns", "Asia/Tokyo")),
            "grade": pa.DictionaryArray.from_arrays([1, 0, 1], ["z", "a"], ordered=True),
        }
    )
    Path("parts").mkdir()
    for at in range(3):
        pq.write_table(table[at : at + 1], f"parts/{at}.parquet")
    betahat("predict", line, "parts", "--keep", "all", "-o", "out.parquet")
    written = pq.read_table("out.parquet")
    assert written.drop_columns("prediction").to_pydict() == table.to_pydict()
    assert written.schema.types[:-1] == pq.read_schema("parts/0.parquet").types
    assert_allclose(written["prediction"], [1.5, np.nan, 3.5])
    assert "'list'" in betahat("predict", line, "parts", "--keep", "all", status=1).err
    out = betahat("predict", line, "parts", "--keep", "id,money,grade").out
    assert out.splitlines()[1:3] == [f"{2**62 + 1},1.10,a,1.5", "2,,z,NaN"]
    times = betahat("predict", line, "parts", "--keep", "at").out.splitlines()[1:3]
    assert times == ["1970-01-01 09:00:00+0900,1.5", "1970-01-01 09:00:00.000000001+0900,NaN"]


def test_a_sheet_keeps_its_types(betahat, line):
    rows = [
        ["x", "code", "day", "time", "flag", "blank"],
        [0.1 + 0.2, "12", datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4), True, None],
        [2, "007", None, datetime(2024, 1, 2), False, None],
    ]
    workbook.write_sheet("new.xlsx", rows, "New")
    betahat("predict", line, "new.xlsx", "--keep", "all", "-o", "out.xlsx")
    assert [row[:-1] for row in sheet("out.xlsx")] == rows
    assert "007,,2.5" in betahat("predict", line, "new.xlsx", "--keep", "code,day").out


@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.xlsx"])
def test_an_output_is_whole_or_absent(betahat, line, folder, monkeypatch, output):
    monkeypatch.setattr(workbook, "MOST_ROWS", 3)
    Path("new.csv").write_text("x\n1\n2\n3\n" if output == "out.xlsx" else "x\n1\ninf\n")
    before = set(folder.iterdir())
    error = betahat("predict", line, "new.csv", "--keep", "all", "-o", output, status=1).err
    assert ("at most 3 rows" if output == "out.xlsx" else "infinite") in error
    assert set(folder.iterdir()) == before
    Path("new.csv").write_text("id,x\n")
    betahat("predict", line, "new.csv", "--keep", "all", "-o", output)
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": pd.read_excel}[output[4:]]
    assert list(read(output)) == ["id", "x", "prediction"]


def test_the_log_scale_is_named_and_can_be_undone_after_a_fit_from_a_pipe(betahat):
    rows = DATA.to_csv(index=False).encode()
    betahat("fit", "-", "log(price) ~ area", "--save", "fit.json", stdin=rows)
    assert betahat("predict", "fit.json", "-", stdin=rows).out.startswith("prediction_log\n")
    out = betahat("predict", "fit.json", "-", "--scale", "response", stdin=rows).out
    want = bh.ols("log(price) ~ area", DATA).predict(DATA, scale="response")
    assert_allclose(pd.read_csv(io.StringIO(out)).prediction, want)


def test_columns_lists_names_kinds_and_missing_values(betahat):
    rows = [f"{at},a,2024-01-02,{at}" for at in range(9)]
    Path("new.csv").write_text("\n".join(["unit price,g,day,odd", *rows, "NA,,2024-01-03,oops"]))
    run = betahat("columns", "new.csv")
    assert [line.split() for line in run.out.splitlines()[2:]] == [
        ["`unit", "price`", "number", "1"],
        ["g", "text", "1"],
        ["day", "date", "0"],
        ["odd", "?", "?"],
        [],
        ["10", "rows."],
    ]
    assert "'oops' in line 11" in run.err
    listed = json.loads(betahat("columns", "penguins.csv", "--json").out)
    missing = {column["name"]: column["missing"] for column in listed["columns"]}
    assert (listed["rows"], missing) == (344, pd.read_csv("penguins.csv").isna().sum().to_dict())
