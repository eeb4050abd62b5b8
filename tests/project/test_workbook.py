"""The sheets that betahat writes, read back by openpyxl."""

import datetime
import tempfile

import numpy as np
import openpyxl
import pytest

from betahat import BetahatError, workbook
from betahat.workbook import write_sheet


def test_cells_keep_their_type_and_text_stays_text(tmp_path):
    texts = ["=1+1", "{=A1}", "+1", "@x", "007", "http://a.b", "<r><t>x</t></r>", " a & <b> "]
    others = [0.1 + 0.2, -7, True, datetime.datetime(2024, 2, 29, 1, 2, 3)]
    as_text = [2**62 + 1, datetime.date(1850, 1, 1), np.inf]
    write_sheet(tmp_path / "a.xlsx", [texts, [*others, np.nan, None, *as_text]], "Results")
    header, row = openpyxl.load_workbook(tmp_path / "a.xlsx")["Results"].rows
    assert [(cell.value, cell.data_type) for cell in header[:8]] == [(t, "s") for t in texts]
    assert [cell.value for cell in row] == [*others, None, None, *map(str, as_text)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["a"]] * 4, "at most 3 rows"),
        ([[1] * 20_000], "columns"),
        ([["a" * 40_000]], "characters"),
    ],
)
def test_a_refusal_leaves_everything_as_it_was(tmp_path, monkeypatch, rows, message):
    monkeypatch.setattr(workbook, "MOST_ROWS", 3)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (path := tmp_path / "a.xlsx").write_text("before")
    with pytest.raises(BetahatError, match=message):
        write_sheet(path, rows, "Results")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["before"]
