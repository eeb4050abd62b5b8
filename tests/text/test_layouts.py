"""However a table is laid out, it gives the clean file's columns or a message with the cause."""

import csv
import io
import random

import pytest
from text_reading import batches_of, read, shrink_chunks, source_of, write

from betahat.errors import BetahatError, BetahatWarning

ROWS = [(f"s{i}", i * 1.5, i % 7, "ab"[i % 2]) for i in range(1, 601)]
LINES = ["id,y,x,g", *(",".join(map(str, row)) for row in ROWS)]
CLEAN = {name: [row[at] for row in ROWS] for at, name in enumerate(["id", "y", "x", "g"]) if at}
TEXT = "\n".join(LINES) + "\n"


@pytest.fixture(params=["whole", "arrow", "compiled"], autouse=True)
def path_taken(request, monkeypatch):
    if request.param != "whole":
        shrink_chunks(monkeypatch, compiled=request.param == "compiled")


def inserting(line, at=400):
    return "\n".join([*LINES[:at], line, *LINES[at:]]) + "\n"


def quoted(sep):
    return "\n".join(sep.join(f'"{cell}"' for cell in line.split(",")) for line in LINES)


SAME = {
    "clean": TEXT,
    "byte-order mark": "\ufeff" + TEXT,
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "mixed ends": TEXT.replace("a\n", "a\r\n"),
    "no final end": TEXT[:-1],
    "semicolons": TEXT.replace(",", ";"),
    "decimal commas": TEXT.replace(",", ";").replace(".", ","),
    "tabs": TEXT.replace(",", "\t"),
    "pipes": TEXT.replace(",", "|"),
    "sep line": "sep=:\n" + TEXT.replace(",", ":"),
    "padding": TEXT.replace(",", " , "),
    "quoted": quoted(","),
    "padded quotes": quoted(", "),
    "titles": 'Report on y\n"a, b; c",,,\nx,is a count\n\n' + TEXT,
    "header case": TEXT.replace("id,y,x,g", "ID, Y ,X,G"),
    "blank line": inserting(""),
    "line of spaces": inserting("   "),
    "repeated header": inserting(LINES[0]),
    "joined files": inserting("\ufeff" + LINES[0]),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "trailing separators below the header": TEXT.replace("\n", ",\n").replace("g,\n", "g\n"),
    "trailing separator in the header": TEXT.replace("g\n", "g,\n"),
    "bare rows below": TEXT + ",,,\n" * 60 + "\n\n",
    "notes": TEXT + "Source: a survey, 2024\n* provisional\n",
    "fence": "```csv\n" + TEXT + "```\n",
    "quoted line breaks": "\n".join(
        [LINES[0], *(f'"a\n1,2,""b""\n"{line[line.index(",") :]}' for line in LINES[1:])]
    ),
    "spaces": TEXT.replace(",", " "),
    "aligned": "A study of y on x and g\n\n"
    + "".join("{:>6}{:>9} {:<4}\t{}  \r\n".format(*line.split(",")) for line in LINES),
    "aligned with quotes": "\n".join(
        [LINES[0], *(f'"a  b"{line[line.index(",") :]}' for line in LINES[1:])]
    ).replace(",", "   "),
    "row names": quoted(" ").removeprefix('"id" '),
    "row names and commas": quoted(",").removeprefix('"id",'),
    "bare row names": TEXT.replace(",", "\t").removeprefix("id\t"),
    "header as a comment": "# " + "\n".join(line.partition(",")[2] for line in LINES),
    "spaced header as a comment": "# " + TEXT.replace(",", " ") + "# end of run\n",
    "inch marks": TEXT.replace("\ns1", '\ns"1'),
}


@pytest.mark.filterwarnings("error::betahat.errors.BetahatWarning")
@pytest.mark.parametrize("name", SAME)
def test_same_columns(tmp_path, name):
    path = write(tmp_path, SAME[name])
    assert read(path, ["y", "x", "g"]) == CLEAN
    assert read(path, ["g"])["g"] == CLEAN["g"]


@pytest.mark.parametrize(
    ("footer", "words"),
    [
        ("Total,270450.0,1800,\n", "line 602 .* 'Total'"),
        ("\nGrand total:,270450.0,1800,\nAverage,450,3,\nSource: us\n", "line 60[34]"),
        ("\nAll figures are provisional\n", "line 603 .* 'All figures"),
    ],
)
def test_footers_are_left_out_with_a_warning(tmp_path, footer, words):
    with pytest.warns(BetahatWarning, match=words):
        assert read(write(tmp_path, TEXT + footer), ["y", "x", "g"]) == CLEAN


def test_two_spaces_hold_an_empty_cell_if_the_separator_is_given(tmp_path):
    path = write(tmp_path, inserting("s,,2,a", 3).replace(",", " "))
    assert read(path, ["y", "x"], sep=" ")["y"][1:4] == [3, None, 4.5]
    assert read(write(tmp_path, SAME["aligned"]), ["y", "x", "g"], sep=" ") == CLEAN


def test_an_address_is_no_swallowed_row(tmp_path):
    path = write(tmp_path, "y,address\n" + '1,"12 Main St\nBoston, MA"\n' * 300)
    assert read(path, ["y"])["y"] == [1] * 300


def test_total_is_a_label_where_it_recurs(tmp_path):
    path = write(tmp_path, "g,y\n" + "Men,1\nTotal,3\n" * 3)
    assert read(path, ["g", "y"])["y"] == [1, 3] * 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (inserting("s,1,2"), "3 cells in line 401 .* 4 are expected"),
        (inserting("s,1,5,2,a"), "5 cells in line 401 .* quotes"),
        (TEXT[:-6], "line 601 .* truncated"),
        (TEXT + 's,1,2,"ab\n', "quote in line 602 .* never closed"),
        (inserting('s,1,2,"a\ns,1,2,"b"'), "quote in line 401 .* never closed"),
        (inserting('\n"s,1,2,a', 590), "quote in line 592 .* never closed"),
        (inserting('"Great,1,2,a\ns,1,2,a\nTV 40",1,2,a'), "quote in line 401 .* skip='401'"),
        (inserting('s,1,2,"\ns,1,2,"'), "quote in line 401 .* swallow"),
        (inserting("\n Annual factors\n" + LINES[0]), "1 cell in line 402 .* skip='402-'"),
        (inserting("New York,1,2,a").replace(",", " "), "5 cells in line 401"),
        (TEXT.replace(",", "\t").replace("\n", "\t\n").replace("g\t\n", "g\n"), "row names"),
        (inserting("s,oops,2,a"), "'y' has 'oops' in line 401"),
        (inserting('"two\nlines",1,2,a\n\ns,#DIV/0!,2,a'), "'#DIV/0!' in line 404 .* spreadsheet"),
        (inserting("s,1,2,#N/A"), "'g' has '#N/A' in line 401 .* na_values"),
        (inserting(",kg,m,", 1), "'kg' in line 2"),
        (TEXT.replace("id,", "x,"), "2 columns that could be 'x'.* 1, 3"),
        (TEXT.replace("id,y", "Y,Y "), "2 columns that could be 'y'"),
        (TEXT.replace(",g\n", ",gg\n"), "no column 'g' in .*data.csv. Did you mean 'gg'"),
        (TEXT.replace("id,", "", 1), "4 cells in line 2 .* 3 are expected"),
        (TEXT.replace("\n", ",\n").replace("g,\n", "g\n") + "s,1,2,a,b\n", "5 cells in line 602"),
        ("title\n" * 100 + TEXT, "first 100 rows"),
        ("", "empty"),
        (inserting("s,1,2,é").encode("cp1252"), "line 401.* encoding="),
        (TEXT.encode("utf-16"), "encoding="),
        (TEXT.encode("utf-16-le"), "encoding="),
    ],
    ids=lambda value: value if isinstance(value, str) and 0 < len(value) < 60 else "file",
)
def test_refusals_name_the_cause(tmp_path, text, words):
    with pytest.raises(BetahatError, match=words):
        read(write(tmp_path, text), ["y", "x", "g"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding(tmp_path, encoding):
    path = write(tmp_path, TEXT.replace("a\n", "é\n").encode(encoding))
    assert read(path, ["y", "g"], encoding=encoding)["g"] == ["b", "é"] * 300


def test_rows_of_missing_values_keep_their_place(tmp_path):
    assert read(write(tmp_path, inserting(",,,")), ["y", "x"])["y"][398:401] == [598.5, None, 600]
    path = write(tmp_path, "x\n" + '1\n\n2\n""\n' * 400 + "\n\n")
    assert read(path, ["x"])["x"] == [1, None, 2, None] * 400


def test_a_header_alone_is_one_empty_batch(tmp_path):
    for text in ("y,x", "y,x\n\n"):
        assert [batch.size for batch in batches_of(write(tmp_path, text), ["y"], ["x"])] == [0]


def test_columns_are_spelled_as_asked(tmp_path):
    path = write(tmp_path, "Sales\nSales,,\n,Sales,Price\n0,1,2\n")
    assert source_of(path, ["sales"]).columns == ("sales", "Price")
    with pytest.raises(BetahatError, match="no column 'price'"):
        source_of(path, ["price", "Price"])


def test_rows_know_their_lines(tmp_path):
    text = "title\n" + inserting('\n"a\nb",1,2,a\n' + LINES[0], 300).replace("\n", "\r\n")
    places = [
        batch.where(row)
        for batch in batches_of(write(tmp_path, text), ["y", "x"])
        for row in range(batch.size)
        if batch.values["y"][row] in (1.5, 1, 450, 900)
    ]
    assert [place.split()[1] for place in places] == ["3", "303", "306", "606"]


@pytest.mark.filterwarnings("ignore:.*different labels")
@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_the_standard_library(tmp_path, seed):
    rng = random.Random(seed)
    parts = ['"', '""', ",", "\n", "\r\n", "a", ',"', '"\n']
    rows = [
        [
            f"<{''.join(rng.choices(parts, k=rng.randrange(5)))}>",
            "".join(rng.choices(parts, k=3)),
            i,
        ]
        for i in range(700)
    ]
    buffer = io.StringIO()
    csv.writer(buffer).writerows([["text", "other", "n"], *rows])
    found = read(write(tmp_path, buffer.getvalue()), ["text", "n"])
    assert found == {"text": [row[0] for row in rows], "n": list(range(700))}


@pytest.mark.filterwarnings("ignore::betahat.errors.BetahatWarning")
def test_any_bytes_give_a_table_or_a_refusal(tmp_path):
    rng = random.Random(0)
    parts = [*',,;\t|\n\n\r""  xy.-%$(#\0é\ufeff', "y,x\n", "1", "2,5", "NA", "1/2/2024", "true"]
    parts = [part.encode() for part in [*parts, "sep=", "Total", "1.234", "1e", "\n1,2"]] + [
        b"\xff"
    ]
    tables = 0
    for _ in range(500):
        noise = b"".join(rng.choices(parts, k=rng.randrange(12)))
        base = rng.choice([b"", b"y,x\n", b"y;x\n1;2\n", b"x\n", TEXT.encode()])
        at = rng.choice([0, len(base), rng.randrange(len(base) + 1)])
        path = write(tmp_path, base[:at] + noise + base[at:])
        try:
            for batch in batches_of(
                path, *rng.choice([(["y", "x"], []), (["x"], []), ([], ["x"])])
            ):
                tables += bool(batch.size and batch.where(batch.size - 1))
        except BetahatError:
            pass
    assert tables > 50
