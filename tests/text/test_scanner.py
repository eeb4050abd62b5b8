"""The compiled parser, against Python's own reading of the same bytes."""

import csv
import io
import re

import numpy as np
import pytest

from betahat.sources.text import records, scanner


def scanned(text, width, numeric, sep=",", mark=".", positions=None):
    data = text.encode()
    positions = range(width) if positions is None else positions
    return scanner.scan(data, records.count_line_ends(data), sep, mark, width, positions, numeric)


def random_numerals(rng, count):
    for _ in range(count):
        digits = "".join(map(str, rng.integers(0, 10, rng.integers(1, 20))))
        point = rng.integers(0, len(digits) + 4)
        numeral = digits if point > len(digits) else f"{digits[:point]}.{digits[point:]}"
        exponent = f"e{rng.integers(-200, 200)}" if rng.random() < 0.1 else ""
        yield "-" * (rng.random() < 0.5) + numeral + exponent


@pytest.mark.parametrize("mark", ".,")
def test_numbers_of_every_length_have_the_nearest_float(mark):
    rng, read = np.random.default_rng(0), 0
    for _ in range(200):
        cells = ["-0", *random_numerals(rng, 59)]
        text = "".join(f"{a};{b}\n" for a, b in zip(cells[::2], cells[1::2], strict=True))
        columns = scanned(text.replace(".", mark), 2, {0: mark, 1: mark}, ";", mark)
        if columns is not None:  # a number that is half-way between floats is left to Arrow
            found = np.column_stack([columns[0], columns[1]])
            assert found.tobytes() == np.array(list(map(float, cells))).tobytes()
            read += 1
    assert read > 100


def test_a_cell_is_read_as_a_number_only_if_it_is_one():
    rng, read = np.random.default_rng(1), 0
    for _ in range(5000):
        cell = "".join(rng.choice(list("0123456789..--+eNA /:é"), rng.integers(0, 10)))
        mark = rng.choice([".", ""])
        columns = scanned("1,1\n" * 20 + f"1,{cell}\n", 2, {0: mark, 1: mark})
        if columns is not None:
            expected = np.nan if cell.strip() in ("", "NA") else float(cell)
            np.testing.assert_equal(columns[1][-1], expected)
            assert mark or "." not in cell
            read += 1
    assert read > 1000


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_quoted_cells_of_any_length(ending, quoting):
    rng = np.random.default_rng(2)

    def text(letters):
        return "".join(rng.choice(list(letters), rng.integers(0, rng.choice([4, 150]))))

    for _ in range(20):
        rows = [[text("ab,\t é"), text('a",\n'), row / 8, text("a,")] for row in range(12)]
        written = io.StringIO()
        for row in rows:
            csv.writer(written, lineterminator="\r\n", quoting=quoting).writerow(row)
        content = written.getvalue().replace("\r\n", ending)
        columns = scanned(content, 4, {2: "."}, positions=[0, 2, 3])
        found = zip(columns[0].to_pylist(), columns[2], columns[3].to_pylist(), strict=True)
        assert list(found) == [(row[0], row[2], row[3]) for row in rows]


@pytest.mark.parametrize(
    "row", ["1", "1,a,b", '1,"a', '1,"a"b', '1,"a""b"', '"1"2,a', '1,"', "-,a", "-NA,a", ".,a"]
)
def test_a_doubtful_row_is_declined(row):
    for above in range(16, 34):
        for below in ("", "1,a\n"):
            assert scanned("1,a\n" * above + f"{row}\n{below}", 2, {0: "."}) is None


def test_counts_of_lines_and_words():
    rng = np.random.default_rng(3)
    for size in range(300):
        data = bytes(rng.choice(list(b"\r\nsSuUmM"), size).tolist())
        assert scanner.count_line_ends(data) == len(re.findall(rb"\r\n?|\n", data))
        assert scanner.may_hold(data, "sum") == (b"sum" in data.lower())
