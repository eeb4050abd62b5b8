"""Cells mean what their writer meant, and what is ambiguous is settled by the column or refused."""

import random
from datetime import datetime
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from text_reading import batches_of, read, shrink_chunks, source_of, write

import betahat as bh
from betahat.errors import BetahatError, BetahatWarning
from betahat.sources.text import TextOptions

pytestmark = pytest.mark.filterwarnings("error::betahat.errors.BetahatWarning")


def file_of(folder, cells, sep=";", other="1"):
    return write(folder, f"x{sep}y\n" + "".join(f"{cell}{sep}{other}\n" for cell in cells))


def values(folder, cells, sep=";", other="1", **options):
    return read(file_of(folder, cells, sep, other), ["x", "y"], **options)["x"]


@pytest.fixture(params=[False, True], ids=["arrow", "compiled"])
def in_chunks(request, monkeypatch):
    shrink_chunks(monkeypatch, compiled=request.param)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1.234", "-2"], [1.5, 1234, -2]),
        (["1.5", "1,234", "+2e3"], [1.5, 1234, 2000]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["1 234,5", "1\u00a0000", "1,5E-3"], [1234.5, 1000, 0.0015]),
        (["1'234.50", "12,34,567"], [1234.5, 1234567]),
        (["(1.5)", "2.5-", "\u22123.5"], [-1.5, -2.5, -3.5]),
        (["$1,234.50", "-$2", "($3.25)", "$ 4", "5"], [1234.5, -2, -3.25, 4, 5]),
        (["1,50 €", "-2,00 €"], [1.5, -2]),
        (["1", "inf", "-Infinity"], [1, np.inf, -np.inf]),
        (["1", "NA", "", "n/a", ".", "NaN", "-", "NULL"], [1, *[None] * 7]),
        (["TRUE", "false", "True"], [True, False, True]),
        (["true", "NA", "FALSE"], [1, None, 0]),
        (["None", "low", "NA", "-"], ["None", "low", None, "-"]),
        (["<5", "5-10", ">10"], ["<5", "5-10", ">10"]),
        (["<5", ">5"], ["<5", ">5"]),
        (["2010-11", "2011-12"], ["2010-11", "2011-12"]),
        (["2009-10", "2011-12", "2012-13"], ["2009-10", "2011-12", "2012-13"]),
        (["10mg", "20mg"] * 3, ["10mg", "20mg"] * 3),
        (["caf\u00e9", "cafe\u0301"], ["caf\u00e9"] * 2),
    ],
)
def test_spellings(tmp_path, cells, expected):
    assert values(tmp_path, cells) == expected


def test_percentages_are_fractions(tmp_path):
    with pytest.warns(BetahatWarning, match="percent"):
        assert values(tmp_path, ["12.3%", "-7 %", "0", "(1.1%)"]) == [0.123, -0.07, 0, -0.011]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["12", "1.234"], "'1.234' in line 3 .* decimal="),
        (["1,234"], "'1,234' in line 2 .* decimal="),
        (["1.5", "2.5", "3,5"], "'3,5' in line 4 .* other numbers"),
        (["1,5", "2,5", "3.5"], "'3.5' in line 4"),
        (["1.5", "2.5", "12,34.5"], "'12,34.5'"),
        (["$1", "$2", "€3"], "'€3' in line 4"),
        (["1%", "2%", "3"], "'3' in line 4"),
        (["1", "2", "3%"], "'3%' in line 4"),
        (["1", "see note", "3"], r"'see note' in line 3 .* C\(x\)"),
        ([f"{weight} kg" for weight in range(20)], "'0 kg' in line 2"),
        (["#N/A", "#REF!", "1"], "'#N/A' in line 2 .* spreadsheet error"),
        (["true", "false", "maybe"], "'maybe' .* true or false"),
        (["03/04/2024", "05/06/2024"], "'03/04/2024' in line 2 .* dayfirst="),
        (["13/04/2024", "14/04/2024", "04/15/2024"], "'04/15/2024' .* day first"),
        (["2023-02-28", "2023-02-29"], "'2023-02-29' in line 3"),
        (["2023-02-28", "2023-03-01", "soon"], "'soon' .* not a date"),
        (["13/04/50"], "four digits"),
        ([" -   ", " 350.00 "], "'-' in line 2 .* accounting .* na_values="),
        (["1,200.00", "-"], "'-' in line 3 .* accounting"),
        (["$ -", "$ -", "$ -", "$5", "$6", "$7"], r"'\$ -' in line 2"),
        ([".a", ".b", ".a", "1"], r"'\.a' in line 2 .* na_values="),
        (["<LOD"] * 9 + ["0.5"], "'<LOD' in line 2"),
        (["<0.05"] * 9 + ["0.5"], "'<0.05' in line 2"),
        (["refused"] * 9 + ["1", "2", "3"], r"'refused' in line 2 .* C\(x\)"),
        (["north", "", "", "south", ""], "'' in line 3 .* merged cells.* na_values="),
        (["EU", "NA", "APAC"], "'NA' in line 3 .* na_values="),
    ],
)
def test_doubts_are_refused(tmp_path, cells, words):
    with pytest.raises(BetahatError, match=words):
        values(tmp_path, cells)


def test_options_settle_doubts(tmp_path):
    assert values(tmp_path, ["1.234"], decimal=",") == [1234]
    assert values(tmp_path, ["1.234"], decimal=".") == [1.234]
    assert values(tmp_path, ["03/04/2024"], dayfirst=True) == [datetime(2024, 4, 3)]
    assert values(tmp_path, ["03/04/2024"], dayfirst=False) == [datetime(2024, 3, 4)]
    assert values(tmp_path, ["EU", "NA"], na_values=[""]) == ["EU", "NA"]
    assert values(tmp_path, ["EU", "NA"], na_values="NA") == ["EU", None]
    assert values(tmp_path, [" - ", "1,200.5"], na_values="-") == [None, 1200.5]
    assert values(tmp_path, [".a", ".a", "1"], na_values=".a") == [None, None, 1]
    assert values(tmp_path, ["a", "", "b", ""], na_values=[""]) == ["a", None, "b", None]
    cells = ["-999", "-999.0", "#N/A", "NA", "1.5"]
    assert values(tmp_path, cells, na_values=[-999, "#N/A"]) == [None, None, None, None, 1.5]


def test_the_file_settles_doubts(tmp_path):
    assert values(tmp_path, ["1.234"], sep=",") == [1.234]
    assert values(tmp_path, ["1.234"], sep="\t") == [1.234]
    assert values(tmp_path, ['"1,234"'], sep=",", other="2.5") == [1234]
    assert values(tmp_path, ["1,234"], other="2,5") == [1.234]
    assert values(tmp_path, ["1.234"], sep="\t", other="1.002,5") == [1234]
    assert values(tmp_path, ["EU", "NA", ""]) == ["EU", "NA", None]
    assert values(tmp_path, ['"EU"', "NA"]) == ["EU", None]
    assert values(tmp_path, ["M", "F", "NA"]) == ["M", "F", None]
    for sep in ";\t":
        with pytest.raises(BetahatError, match="decimal="):
            values(tmp_path, ["1.234"], sep=sep, other="2,5")


@pytest.mark.parametrize(
    "options",
    [{"sep": "ab"}, {"decimal": ";"}, {"encoding": "hex"}, {"sheet": 1.5}, {"dayfirst": 1}],
)
def test_unknown_options(options):
    with pytest.raises(BetahatError, match=next(iter(options))):
        TextOptions(**options)


@pytest.mark.usefixtures("in_chunks")
def test_the_last_row_settles_the_first(tmp_path):
    assert values(tmp_path, ["1.234"] * 2000 + ["0,5"]) == [1234] * 2000 + [0.5]
    assert values(tmp_path, ["1.234"] * 2000 + ["0.5"]) == [1.234] * 2000 + [0.5]
    assert values(tmp_path, ["03/04/2024"] * 900 + ["03/13/2024"])[0] == datetime(2024, 3, 4)
    assert values(tmp_path, ["EU", "NA"] * 900 + [""])[:2] == ["EU", "NA"]
    assert values(tmp_path, [""] * 2000 + ["word"])[-2:] == [None, "word"]


@pytest.mark.usefixtures("in_chunks")
@pytest.mark.parametrize("sep", ",\t")
@pytest.mark.parametrize(
    "cells",
    [["1.200", "950"], ["12", "1.200"], ["950"] * 2000 + ["1.234"], ["1.234"] * 2000 + ["950"]],
    ids=["mixed", "final zero", "late point", "late whole number"],
)
def test_a_point_may_group_thousands_in_any_file(tmp_path, cells, sep):
    with pytest.raises(BetahatError, match=r"'1\.2.*decimal="):
        values(tmp_path, cells, sep, other="2.5")
    assert values(tmp_path, cells, sep, decimal=",") == [int(c.replace(".", "")) for c in cells]
    assert values(tmp_path, [*cells, "0.5"], sep) == [*map(float, cells), 0.5]


@pytest.mark.usefixtures("in_chunks")
def test_late_cells_with_two_readings(tmp_path):
    with pytest.raises(BetahatError, match="'<LOD' in line 2 "):
        values(tmp_path, ["<LOD"] * 3000 + ["0.5"])
    with pytest.raises(BetahatError, match=r"'-' in line 3,002 .* accounting"):
        values(tmp_path, ["0.5"] * 3000 + [" -   "])
    with pytest.raises(BetahatError, match=r"'1,2' in line 3,002 .* choices"):
        values(tmp_path, ["3"] * 3000 + ['"1,2"'], sep=",")


def test_a_list_of_choices_is_no_decimal(tmp_path):
    cells = ['"1,2"', "3", '"2,4"']
    for sep, other in [(",", "1"), (",", "2.5"), ("\t", "1"), (";", "2.5")]:
        with pytest.raises(BetahatError, match=r"'1,2' in line 2 .* decimal=.* C\(x\)"):
            values(tmp_path, cells, sep, other)
    assert read(file_of(tmp_path, cells, ","), ["y"], ["x"])["x"] == ["1,2", "3", "2,4"]
    assert values(tmp_path, cells, ",", decimal=",") == [1.2, 3, 2.4]
    assert values(tmp_path, cells, ",", other='"7,5"') == [1.2, 3, 2.4]
    assert values(tmp_path, [*cells, '"4,1"'], ",") == [1.2, 3, 2.4, 4.1]


@pytest.mark.parametrize(
    "cell",
    ["2021-03", "2021/03", "2021M03", "03/2021", "3/2021", "March 2021", "MAR-2021", "2021 Mar"],
)
def test_a_month_is_its_first_day(tmp_path, cell):
    assert values(tmp_path, [cell, "NA"]) == [datetime(2021, 3, 1).date(), None]


@pytest.mark.usefixtures("in_chunks")
def test_late_surprises_among_integers(tmp_path):
    early = ["7"] * 3000
    assert values(tmp_path, [*early, "2.7", *early], sep=",")[3000] == 2.7
    assert values(tmp_path, [*early, "2,7", *early])[3000] == 2.7
    for sep, odd in [(",", "seven"), (",", '"1,234"'), (";", "1.234"), (",", "0x10"), (",", "1e")]:
        with pytest.raises(BetahatError, match=f"'x' has '{odd.strip(chr(34))}' in line 3,002"):
            values(tmp_path, [*early, odd, *early], sep=sep)


@pytest.mark.usefixtures("in_chunks")
@pytest.mark.parametrize("mark", ".,")
def test_numbers_are_correctly_rounded(tmp_path, mark):
    rng = random.Random(1)
    cells = [repr(rng.gauss(0, 1) * 10.0 ** rng.randint(-30, 30)) for _ in range(3000)]
    cells += [f"{rng.gauss(0, 1):.{rng.randrange(20)}f}" for _ in range(3000)]
    for _ in range(3000):  # as near as 19 digits come to halfway between two floats
        low = rng.uniform(1, 10)
        middle = (Fraction(low) + Fraction(np.nextafter(low, 11))) / 2
        cells.append(f"{round(middle * 10**18)}e-18")
    cells += ["9007199254740993", "1e23", "5e-324", "1.7976931348623157e308", "0." + "3" * 40, "-0"]
    found = values(tmp_path, [cell.replace(".", mark) for cell in cells])
    assert list(map(repr, found)) == [repr(float(cell)) for cell in cells]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *(
            (cell, datetime(2024, 1, 31))
            for cell in (
                *("2024-01-31", "2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31-01-2024"),
                *("31 Jan 2024", "31-JAN-24", "31jan2024", "January 31, 2024", "2024-01-31 00:00"),
            )
        ),
        ("2024-01-31T10:20:30.25Z", datetime(2024, 1, 31, 10, 20, 30, 250000)),
        ("2024-01-31T10:20:30+05:30", datetime(2024, 1, 31, 4, 50, 30)),
        ("2024/01/31 10:20:30.123456789 -0030", datetime(2024, 1, 31, 10, 50, 30, 123456)),
        ("1/31/2024 12:05 AM", datetime(2024, 1, 31, 0, 5)),
        ("1/31/1999 1:05:09 pm", datetime(1999, 1, 31, 13, 5, 9)),
    ],
)
def test_dates(tmp_path, cell, expected):
    assert values(tmp_path, [cell, ""]) == [expected, None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["4", "-6", "NA"], [4, -6, None]),
        (["9007199254740993", "9007199254740992"], [2**53 + 1, 2**53]),
        (["007", "7"], ["007", "7"]),
        (["9223372036854775808", "1"], ["9223372036854775808", "1"]),
        (["0.5", "1", "2.0"], [0.5, 1.0, 2.0]),
        (["0,5", "1"], [0.5, 1.0]),
        (["1.10", "1.1"], ["1.10", "1.1"]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["1", "2.0", "other"], ["1", "2", "other"]),
        (["TRUE", "false"], [True, False]),
        (["31/01/2024"], [datetime(2024, 1, 31)]),
    ],
)
def test_labels_stay_exact(tmp_path, cells, expected):
    found = read(file_of(tmp_path, cells), ["y"], ["x"])["x"]
    assert list(map(repr, found)) == list(map(repr, expected))


def test_a_column_as_both_values_and_labels(tmp_path):
    (batch,) = batches_of(file_of(tmp_path, ["007", "7"]), ["x"], ["x"])
    assert batch.values["x"].tolist() == [7, 7]
    assert batch.labels["x"].levels.tolist() == ["007", "7"]


def test_lookalike_labels_are_pointed_out(tmp_path):
    with pytest.warns(BetahatWarning, match="'EAST' and 'east'"):
        assert values(tmp_path, ["east", "EAST"]) == ["east", "EAST"]


def test_penguins_agree_with_pandas():
    import pandas as pd

    path = Path(__file__).parents[2] / "examples" / "penguins.csv"
    frame = pd.read_csv(path)
    expected = frame.astype(object).where(frame.notna(), None).to_dict("list")
    assert read(path, list(frame)) == expected
    assert source_of(path, ["sex"]).kinds(["sex", "year"]) == {"sex": "text", "year": "number"}


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is float64 here")
@pytest.mark.parametrize("formula", ["y ~ t", "t ~ y", "t ~ y | g", "y ~ I(t - 1.7e18) * g"])
@pytest.mark.parametrize("gap", [False, True])
def test_nanosecond_times_fit_as_their_offsets_do(tmp_path, in_chunks, formula, gap):
    rng = np.random.default_rng(0)
    offsets = rng.integers(0, 10**9, 1500)
    y, g = offsets + rng.normal(0, 20, 1500), rng.choice(["a", "b"], 1500)

    def fit(origin, formula):
        times = [origin + int(each) for each in offsets]
        times[1200] = "" if gap else times[1200]
        lines = (f"{t},{each},{label}\n" for t, each, label in zip(times, y, g, strict=True))
        return bh.ols(formula, write(tmp_path, "t,y,g\n" + "".join(lines)), vcov="HC1")

    got, want = fit(17 * 10**17, formula), fit(0, formula.replace("1.7e18", "0"))
    assert got.sigma == pytest.approx(want.sigma, rel=1e-10)
    assert got.tidy().iloc[-1].tolist() == pytest.approx(want.tidy().iloc[-1].tolist(), rel=1e-9)
