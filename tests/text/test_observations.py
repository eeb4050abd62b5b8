"""Totals, means and other tables never reach a fit, and rows that only resemble them always do."""

import gzip
import io
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
from text_reading import read, shrink_chunks, source_of, write

from betahat.data.batch import Request
from betahat.errors import BetahatError

pytestmark = pytest.mark.filterwarnings("ignore::betahat.errors.BetahatWarning")

HEADER = ["shop", "x", "y"]


def table(size=600, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(1, 90, size).tolist(), rng.normal(3, 5, size).round(2).tolist()
    return [[f"s{i}", x[i], y[i]] for i in range(size)]


ROWS = table()


def summary(label, rows, statistic=np.sum):
    return [label, *(round(float(statistic([row[at] for row in rows])), 3) for at in (1, 2))]


def by_groups(label, size, statistic=np.sum, above=False):
    rows = []
    for start in range(0, len(ROWS), size):
        group = ROWS[start : start + size]
        extra = [summary(label.format(start), group, statistic)]
        rows += extra + group if above else group + extra
    return rows


@pytest.fixture(params=["whole", "arrow", "compiled", "gzip", "pipe", "sheet"])
def columns(request, tmp_path, monkeypatch):
    """Reads x and y from rows that were saved in one of several ways."""
    way = request.param
    if way not in ("whole", "sheet"):
        shrink_chunks(monkeypatch, compiled=way == "compiled")

    def read_saved(rows, header=HEADER, **options):
        text = "".join(",".join(map(str, row)) + "\n" for row in [header, *rows]).encode()
        if way == "sheet":
            book, path = openpyxl.Workbook(), tmp_path / "data.xlsx"
            for row in [header, *rows]:
                book.active.append([None if cell == "" else cell for cell in row])
            book.save(path)
        elif way == "pipe":
            monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(text)))
            path = "-"
        elif way == "gzip":
            path = write(tmp_path, gzip.compress(text), "data.csv.gz")
        else:
            path = write(tmp_path, text)
        return read(path, ["y", "x"], **options)

    return read_saved


def clean(rows=ROWS):
    return {"y": [row[2] for row in rows], "x": [row[1] for row in rows]}


def with_row(row, at=500):
    return [*ROWS[:at], row, *ROWS[at:]]


BLANK = ["", "", ""]
REFUSED = {
    "subtotals": (by_groups("Region {} Total", 20), "22"),
    "recurring totals": (by_groups("Total", 3), "5"),
    "totals above their rows": (by_groups("TOTAL {}", 20, above=True), "2"),
    "means by group": (by_groups("{} Average", 20, np.mean), "22"),
    "unlabelled subtotals": (by_groups("", 20), r"\d+"),
    "subtotals under any label": (by_groups("Region {}", 50), r"\d+"),
    "a late subtotal": (with_row(["Subtotal", 1, 2]), "502"),
    "a late total of a few rows": (with_row(summary("West total", ROWS[495:500])), "502"),
    "a late total of many rows": (with_row(summary("West total", ROWS[100:500])), "502"),
    "a late unlabelled total": (with_row(summary("", ROWS[:500])), "502"),
    "a small unlabelled total": (with_row(summary("", ROWS[296:300]), 300), "302"),
    "a lone mean": (with_row(summary("Mean so far", ROWS[:300], np.mean), 300), "302"),
    "a lone average": (with_row(summary("Average", ROWS[:300], np.mean), 300), "302"),
    "a leading total": ([summary("Total", ROWS), *ROWS], "2"),
    "a leading total of rates": ([["Total", 40, 3.1], *ROWS], "2"),
    "a leading nation": ([summary("United States", ROWS), *ROWS], "2"),
    "a closing unlabelled total": ([*ROWS, summary("", ROWS)], "602"),
    "a closing unlabelled mean": ([*ROWS, summary("", ROWS, np.mean)], "602"),
    "a total of one column": ([*ROWS, ["", 45, summary("", ROWS)[2]]], "602"),
    "a closing median": ([*ROWS, summary("Median", ROWS, np.median)], "602"),
    "a closing firm called Total": ([*ROWS, ["Total", 12, 3.5]], "602"),
    "a count or a label": ([*ROWS, ["N", 600, 600], summary("Mean", ROWS, np.mean)], "602-"),
    "a second table": ([*ROWS, BLANK, ["Yearly", "", ""], HEADER, *ROWS], "603-"),
    "a title right under the table": ([*ROWS, ["Yearly", "", ""], HEADER, *ROWS], "602-"),
    "a second table with no header": ([*ROWS, [], ["Yearly", "", ""], *ROWS], "603-"),
    "a second table's other header": ([*ROWS, BLANK, ["year", "a", "b"], *ROWS], "603"),
    "a year as a title": ([*ROWS[:50], [], [2020, "", ""], HEADER, *ROWS], "53-"),
    "a closing deviation": ([*ROWS[:8], summary("SD", ROWS[:8], partial(np.std, ddof=1))], "10"),
    "small subtotals": ([["a", 1, 5], ["b", 2, 7], ["Sum North", 3, 12], *ROWS], "4"),
    "units": ([["", "h", "points"], *ROWS], "2"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_refusal_names_the_line_to_skip(columns, name):
    rows, line = REFUSED[name]
    with pytest.raises(BetahatError, match=f"(line|row) {line.rstrip('-')} of .*skip='{line}'"):
        columns(rows)


@pytest.mark.parametrize("late", ["1.000", "0x1F"])
def test_one_late_cell_among_whole_numbers_is_not_guessed(columns, late):
    with pytest.raises(BetahatError, match=f"'{late}' in (line|row) 502"):
        columns(with_row(["a", late, 2.5]))


def test_late_fractions_settle_a_column_of_whole_numbers(columns):
    rows = [*ROWS[:300], ["a", "2.5", 1], ["b", "1.000", 1], *ROWS[300:]]
    assert columns(rows)["x"] == [float(row[1]) for row in rows]


def test_each_refusal_adds_to_the_lines_already_skipped(columns):
    rows = by_groups("Region {} total", 200)
    with pytest.raises(BetahatError, match=r"skip='202,403'.* skip='only 202'"):
        columns(rows, skip=202)
    assert columns(rows, skip=[202, 403, 604]) == clean()


MEAN, SD = summary("Mean", ROWS, np.mean), summary("SD", ROWS, np.std)
READ = {
    "a closing total": [*ROWS, summary("Total", ROWS)],
    "a closing total by name": [*ROWS, summary("Total sales", ROWS)],
    "mean and deviation": [*ROWS, MEAN, SD],
    "statistics set off": [*ROWS, BLANK, ["N", 600, 600], MEAN, SD, ["Max", 89, 20]],
    "joined files": [*ROWS[:500], [], HEADER, *ROWS[500:]],
}


@pytest.mark.parametrize("name", READ)
def test_what_is_beyond_doubt_is_left_out(columns, name):
    assert columns(READ[name]) == clean()


@pytest.mark.parametrize("last", ["Total Wine", "SD", "Max", "Average Joe"])
def test_labels_that_only_sound_like_summaries(columns, last):
    names = ["Mean Bean", "Total", "Average", "Sum Ting", "Total Wine", "Grand Rapids", "a"]
    rows = [[names[at % 7], x, y] for at, (_, x, y) in enumerate(ROWS)] + [[last, 40, 2.5]]
    assert columns(rows) == clean(rows)
    assert columns([*rows[-1:] * 2, *ROWS]) == clean([*rows[-1:] * 2, *ROWS])


def test_a_subtotal_need_not_be_the_largest_row(columns):
    rows = with_row(summary("", ROWS[296:300]), 300)
    rows[::40] = [["giant", 10**6 + at, 1e6 - at**2] for at in range(16)]
    with pytest.raises(BetahatError, match="skip='302'"):
        columns(rows)


def test_missing_labels_make_no_subtotal(tmp_path):
    rng = np.random.default_rng(0)
    amounts, named = rng.integers(1, 3000, 20_000).tolist(), rng.random(20_000) < 0.8
    rows = [["a" * int(name), x, x] for name, x in zip(named, amounts, strict=True)]
    text = "".join(",".join(map(str, row)) + "\n" for row in [HEADER, *rows])
    assert read(write(tmp_path, text), ["y"]) == {"y": amounts}


def test_a_last_row_that_was_filled_with_means_is_an_observation(columns):
    rows = [[*row, "yes"] for row in [*ROWS, summary("", ROWS, np.mean)]]
    assert columns(rows, header=[*HEADER, "owner"]) == clean(rows)


def test_a_state_above_the_total_stays(columns):
    rows = [*ROWS, ["SD", 4, 1.5]]
    assert columns([*rows, summary("Total", rows)]) == clean(rows)


def test_numbers_that_only_look_like_sums(columns):
    doubling = [["a", 2**k, 0.5 * 2**k] for k in range(20)]
    for rows in (doubling, doubling[::-1], [*ROWS, ["", 90_000, 7000.5]]):
        assert columns(rows) == clean(rows)


@pytest.mark.parametrize("seed", range(3))
def test_small_counts_agree_with_sums_only_by_chance(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for size in range(4, 60):
        rows = [["a", *row] for row in rng.poisson(rng.choice([1, 5, 50]), (size, 2)).tolist()]
        text = "".join(",".join(map(str, row)) + "\n" for row in [HEADER, *rows])
        assert read(write(tmp_path, text), ["y", "x"]) == clean(rows)


def test_every_row_can_be_declared_an_observation(columns):
    rows = [*by_groups("Subtotal", 200), summary("Total", ROWS)]
    assert columns(rows, skip="none") == clean(rows)
    assert columns(rows, skip="only 2-3") == clean(rows[2:])


def test_skipped_lines_may_hold_anything(columns):
    above = [['"y', "x"]] * 150
    rows = [*above, HEADER, ["Name", "Hours"], ["", "h", "points"], *ROWS, [], ["all", 1, 2, 3]]
    assert columns(rows, header=["x", "y"], skip="1-151, 153-154,755-") == clean()
    with pytest.raises(BetahatError, match=r"'oops' in (line|row) 502 .* skip='2-300,502'"):
        columns(with_row(["a", 1, "oops"]), skip="2-300")


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_skipping_counts_any_line_end(tmp_path, monkeypatch, end):
    shrink_chunks(monkeypatch, compiled=False)
    path = write(tmp_path, end.join(["x", *map(str, range(2, 3000))]))
    assert read(path, ["x"], skip="5-2000,2002")["x"] == [2, 3, 4, 2001, *range(2003, 3000)]


@pytest.mark.parametrize("skip", [0, "3-2", "-4", "a", "1,,2", 1.5, True])
def test_skip_must_name_lines(tmp_path, skip):
    with pytest.raises(BetahatError, match="names no lines"):
        read(write(tmp_path, "x\n1\n"), ["x"], skip=skip)


def test_totals_are_refused_however_the_file_was_read_before(tmp_path, monkeypatch):
    shrink_chunks(monkeypatch, compiled=False)
    rows = [[*row, 1] for row in (*ROWS[:500], summary("North total", ROWS[:500]), *ROWS[500:])]
    lines = (",".join(map(str, row)) + "\n" for row in [[*HEADER, "one"], *rows])
    source = source_of(write(tmp_path, "".join(lines)), ["x", "y", "one"])

    def sizes(*names):
        return source.each(Request(names), lambda batch: batch.size)

    assert sum(sizes("one")) == len(rows)  # nothing in this column shows the total
    assert next(source.using(1, False).each(Request(("x", "y")), lambda batch: batch.size)) < 500
    for _ in range(2):
        with pytest.raises(BetahatError, match="North total"):
            sum(sizes("x", "y"))
