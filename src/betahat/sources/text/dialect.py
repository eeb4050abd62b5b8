"""How a delimited file separates its cells, and how they line up under the header."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from betahat.errors import BetahatError
from betahat.sources.text.header import HEADER_ROWS, Header, HeaderMatch, find_header
from betahat.sources.text.lines import Lines
from betahat.sources.text.missing import missing_cells
from betahat.sources.text.options import SEPARATORS, TextOptions
from betahat.sources.text.records import split_records, squeeze_spaces

MOST_COLUMNS = 100_000
_GLANCE_BYTES, _GLANCE_ROWS = 4096, 50


@dataclass(frozen=True, slots=True)
class Dialect:
    lines: Lines
    sep: str
    header: Header
    width: int  # cells in a row, with the empty ones that trailing separators make
    padded: bool  # spaces come between separators and quotes
    missing: tuple[str, ...]


def _rows(data: bytes, sep: str) -> Iterator[list[str]]:
    return (record.cells for record in split_records(data, sep))


def find_separator(
    top: bytes, names: Sequence[str], given: str | None
) -> tuple[str, bool, HeaderMatch]:
    """The separator, whether it is any run of spaces, and the header that it gives."""
    declared = re.match(rb'"?sep=(.)"?[\r\n]', top)
    if given is None and declared and chr(declared[1][0]) in SEPARATORS:
        given = declared[1].decode()
    # The commonest character is mostly the separator, and then no other need be tried.
    usual = sorted("\t,;|", key=lambda sep: -top.count(sep.encode(), 0, _GLANCE_BYTES))
    absent = [sep for sep in usual if sep.encode() not in top]  # all of these give one column
    usual = [sep for sep in usual if sep not in absent[1:]]
    found = []
    for sep in given or usual:
        match = find_header(_rows(top, sep), names)
        found.append((sep, match))
        if not match.absent and (len(names) > 1 or (len(absent) == 3 and match.header.width > 1)):
            break
    sep, match = max(found, key=lambda pair: pair[1].rank)
    if _has_padding(top, match.header) if given == " " else not given and match.absent:
        aligned = find_header(_possible_headers(squeeze_spaces(top)), names)
        is_likelier = aligned.rank[0] > match.rank[0] or match.header.width == 1
        if aligned.header.width > 1 and (given or is_likelier):
            return " ", True, aligned
    # A single column has no separator, and may have decimal commas.
    return given or (sep if len(match.header.cells) > 1 else "\t"), False, match


def _has_padding(top: bytes, header: Header) -> bool:
    """Whether two spaces are one separator. Otherwise they have an empty cell between them."""
    rows = itertools.islice(_rows(top, " "), header.row, header.row + _GLANCE_ROWS)
    return "" in header.cells[1:] or len({len(row) for row in rows if any(row)}) > 1


def _possible_headers(squeezed: bytes) -> Iterator[list[str]]:
    """Each row, or none in place of one that does not fit the row below. Any title has spaces."""
    rows = list(itertools.islice(_rows(squeezed, " "), HEADER_ROWS + 1))
    for index, row in enumerate(rows):
        below = next(filter(any, rows[index + 1 :]), row)
        if row[0] == "#" and len(below) != len(row):  # NumPy's savetxt writes "# x y"
            yield row[1:] if len(below) == len(row) - 1 else []
        else:
            yield row if len(row) > 1 < len(below) >= len(row) - 1 else []


def find_dialect(
    sample: bytes, sep: str, header: Header, lines: Lines, options: TextOptions
) -> Dialect:
    """The dialect of a file whose `sample` starts with its header."""
    width = len(header.cells)
    records = (record for record in split_records(sample, sep) if any(record.cells))
    first = next(itertools.islice(records, 1, None), None)
    if first and len(first.cells) == width + 1:
        rest = (record.cells for record in records if record.end < len(sample))
        rows = [first.cells, *itertools.islice(rest, _GLANCE_ROWS)]
        quoted = sample.startswith(b'"') and sample.startswith(b'"', first.start)
        if _has_row_names([row for row in rows if len(row) > width], sep, quoted, lines):
            header, width = Header(header.written, header.row, row_names=True), width + 1
    # The header and the rows need not agree on trailing separators.
    if first and header.width <= len(first.cells) and not any(first.cells[width:]):
        width = len(first.cells)
    if width > MOST_COLUMNS:
        raise BetahatError(
            f"{lines.name} has {width:,} columns, beyond the limit of {MOST_COLUMNS:,}. "
            "Save only the columns that the model uses."
        )
    padded = f'{sep} "'.encode() in sample
    return Dialect(lines, sep, header, width, padded, missing_cells(options))


def _has_row_names(rows: list[list[str]], sep: str, quoted: bool, lines: Lines) -> bool:
    """Whether rows that are one cell longer than the header start with names, as R writes them.

    Between commas, only R's quotes tell that from a decimal comma or a comma in a label.
    """
    names = [row[0] for row in rows]
    if len(set(names)) < len(names) or (sep == "," and not quoted):
        return False
    if not quoted and any(re.fullmatch(r"-?\d*[.,]\d+([eE].*)?", name) for name in names):
        return False
    if any(row[-1] for row in rows):
        return True
    # Either the last column is empty, or the rows end with a separator.
    if sep == "\t" or (quoted and all(map(str.isdigit, names))):
        raise BetahatError(
            f"The rows of {lines.name} have one cell more than the header in its first line, and "
            "end with an empty one. If they start with row names, add a name at the start of the "
            "header; if not, add a separator at its end."
        )
    return False
