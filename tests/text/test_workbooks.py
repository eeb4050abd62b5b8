"""Sheets give the columns that the same table would give as CSV, with every stored digit."""

import zipfile
from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pytest
from text_reading import read, write

from betahat.errors import BetahatError, BetahatWarning
from betahat.numerics import tuning
from betahat.sources.text.sheet import spelled

sheet_cells = pytest.importorskip("betahat.sources.text.sheet_cells")


@pytest.fixture(params=[2000, 2], ids=["short", "longer than its sample"])
def sampled(request, monkeypatch):
    monkeypatch.setattr(tuning, "SHEET_SAMPLE_ROWS", request.param)


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "data.xlsx")
    return folder / "data.xlsx"


def column(folder, cells, as_labels=False, **options):
    path = workbook(folder, data=[["x", "y"], *([cell, 1] for cell in cells)])
    return read(path, *((["y"], ["x"]) if as_labels else (["x", "y"], [])), **options)["x"]


def test_stored_numbers_keep_their_digits(tmp_path, sampled):
    cells = [0.1234567890123456, 1e-12, -1.5e300, 2.0**53, 1.234, None, 7]
    assert column(tmp_path, cells) == cells


def test_numbers_stored_as_text(tmp_path, sampled):
    assert column(tmp_path, [1.234, "1.234", " 2,5", "NA"]) == [1.234, 1234, 2.5, None]
    assert column(tmp_path, ["1.234", 0.5]) == [1.234, 0.5]


def test_dates_booleans_and_labels(tmp_path, sampled):
    cells = [date(2024, 1, 3), datetime(2024, 1, 3, 10, 30), "31/01/2024"]
    assert column(tmp_path, cells) == [datetime(2024, 1, 3), cells[1], datetime(2024, 1, 31)]
    assert column(tmp_path, [True, False, "TRUE"]) == [True, False, True]
    assert column(tmp_path, [4, 10**15, None], as_labels=True) == [4, 10**15, None]
    assert column(tmp_path, ["007", 7], as_labels=True) == ["007", "7"]
    assert column(tmp_path, [1e-12, 2e-12], as_labels=True) == [1e-12, 2e-12]


@pytest.mark.parametrize("odd", ["#DIV/0!", "#N/A", "#VALUE!", "see note", True, date(2024, 1, 3)])
def test_odd_cells_are_refused(tmp_path, sampled, odd):
    with pytest.raises(BetahatError, match=f"(?i)'x' has '{odd}.* row 4 of sheet 'data'"):
        column(tmp_path, [1, 2, odd, 3])


def test_error_cells_can_be_declared_missing(tmp_path, sampled):
    assert column(tmp_path, [1, "#N/A", -9], na_values=["#N/A", "-9"]) == [1, None, None]


def test_the_table_is_found(tmp_path):
    table = [[], [None, "Sales"], [], [None, "Y ", "x"], [None, 1, 2], [], [None, 3, 4]]
    path = workbook(tmp_path, notes=[["About x"]], empty=[], data=[*table, [], [None, "Total", 6]])
    with pytest.warns(BetahatWarning, match="row 9 of sheet 'data'"):
        assert read(path, ["y", "x"]) == {"y": [1, 3], "x": [2, 4]}
    with pytest.raises(BetahatError, match="no column 'z' in sheet 'data'"):
        read(path, ["y", "z"])
    path = workbook(tmp_path, data=[*table, [None, 5, "#REF!"]])
    with pytest.raises(BetahatError, match="'x' has '#REF!' in row 8"):
        read(path, ["y", "x"])


def test_the_sheet_is_chosen(tmp_path):
    path = workbook(tmp_path, old=[["y", "x"], [1, 2]], new=[["y", "x"], [3, 4]])
    with pytest.raises(BetahatError, match=r"'old', 'new'.* sheet="):
        read(path, ["y", "x"])
    assert read(path, ["y"], sheet="new") == read(path, ["y"], sheet=1) == {"y": [3]}
    with pytest.raises(BetahatError, match="Did you mean 'new'"):
        read(path, ["y"], sheet="newer")


def test_a_damaged_workbook_is_named(tmp_path):
    whole = workbook(tmp_path, data=[["y"], [1]]).read_bytes()
    with pytest.raises(BetahatError, match=r"data\.xlsx cannot be read"):
        read(write(tmp_path, whole[:-200], "data.xlsx"), ["y"])


def test_a_far_cell_is_refused_but_a_far_format_is_not(tmp_path):
    path = workbook(tmp_path, data=[["y", "x"], [1, 2]])
    book = openpyxl.load_workbook(path)
    book["data"]["XFD1048576"].number_format = "0.00"
    book.save(path)
    assert read(path, ["y"]) == {"y": [1]}
    book["data"]["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(BetahatError, match=r"row 1,048,576 and column 16,384.* limit"):
        read(path, ["y"])


def test_merged_cells_hold_their_value_in_every_row(tmp_path, sampled):
    rows = [["Title"], ["g", "year", "y"], ["a", 2020, 1], [None, None, 2], [None, 2021, 4]]
    rows += [["b", None, 8], [None, None, 9]]
    path = workbook(tmp_path, notes=[["none"]], data=[[None, *row] for row in rows])
    book = openpyxl.load_workbook(path)
    for cells in ("B1:D1", "B3:B5", "B6:B7", "C3:C4", "C5:C6"):
        book["data"].merge_cells(cells)
    book.save(path)
    expected = {"g": list("aaabb"), "year": [2020, 2020, 2021, 2021, None], "y": [1, 2, 4, 8, 9]}
    assert read(path, ["g", "year", "y"]) == expected
    assert read(path, ["g", "y"], skip="1,3")["g"] == list("aabb")


def test_a_formula_with_no_stored_value_is_refused_if_it_is_used(tmp_path, sampled):
    path = workbook(tmp_path, data=[["x", "y", "z"], [1, 2, "=A2"], [2, 5, 3], ["=A3+1", "=B3"]])
    with pytest.raises(BetahatError, match=r"'y' has a formula with no stored value in row 4"):
        read(path, ["y", "x"])
    assert read(path, ["y", "x"], skip=4) == {"y": [2, 5], "x": [1, 2]}


@pytest.mark.parametrize("calculated", [False, True])
def test_a_placeholder_is_no_stored_value(tmp_path, calculated):
    import xlsxwriter

    with xlsxwriter.Workbook(path := tmp_path / "data.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "y"])
        for row in range(3):
            sheet.write(row + 1, 0, row)
            sheet.write_formula(row + 1, 1, f"=2*A{row + 2}", None, 2 * row if calculated else 0)
    if calculated:
        assert read(path, ["y", "x"])["y"] == [0, 2, 4]
    else:
        with pytest.raises(BetahatError, match="no stored value in row 2"):
            read(path, ["y", "x"])


@pytest.mark.parametrize(
    "cells",
    [
        [0.1234567890123456, "NA", None, 1e-12, 12345678901, 1e22, -0.0, "#DIV/0!", "NULL", 3],
        [" a ", "NA", None, "#N/A", "7"],
        [True, "null", None, False, "#REF!"],
        [date(2024, 1, 3), datetime(2024, 1, 3, 10, 30, 5, 250_000), None, "N/A"],
        [date(1899, 12, 31), date(1900, 2, 1), date(9999, 1, 1)],
        [time(10, 30), time(0, 0)],
        [timedelta(hours=30)],
        ["NA", "NA"],
        [None, None],
    ],
)
@pytest.mark.parametrize("name", ["x", " x ", 2020, 0.1234567890123, "NA", "y", True, None])
@pytest.mark.parametrize("top", [[], [[]]])
def test_one_parse_gives_the_cells_that_three_do(tmp_path, monkeypatch, caplog, cells, name, top):
    rows = [*top, [None, name, "y"], *([None, cell, 1] for cell in cells)]
    content = workbook(tmp_path, data=rows).read_bytes()
    quick = sheet_cells.SheetCells(content, "data", 1)
    monkeypatch.setattr(sheet_cells, "_is_faithful", lambda columns: False)
    thorough = sheet_cells.SheetCells(content, "data", 1)
    assert quick.first_column == thorough.first_column
    for found, expected in zip(quick.cells(), thorough.cells(), strict=True):
        assert spelled(found).text.equals(spelled(expected).text)
        np.testing.assert_array_equal(found.numbers, expected.numbers)
    assert not caplog.records


def test_the_end_of_a_long_sheet_is_searched_and_its_damage_found(tmp_path):
    rows = [["x", "y"], *([row, row / 7] for row in range(15_000)), [1, "=A2"]]
    path = workbook(tmp_path, data=rows)
    with pytest.raises(BetahatError, match="no stored value in row 15,002"):
        read(path, ["y", "x"])
    with zipfile.ZipFile(path) as archive:
        checksum = archive.getinfo("xl/worksheets/sheet1.xml").CRC.to_bytes(4, "little")
    with pytest.raises(BetahatError, match=r"cannot be read as a workbook.* checksum"):
        read(write(tmp_path, path.read_bytes().replace(checksum, b"0000"), "data.xlsx"), ["x"])


def test_labels_above_long_runs_of_empty_cells_are_refused(tmp_path):
    cells = [cell for label in "abcd" for cell in (label, *[None] * 1100)]
    with pytest.raises(BetahatError, match="stand for the label above it"):
        column(tmp_path, cells, as_labels=True)
