"""Where the table lies among the titles, totals and notes of a file or sheet."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.errors import BetahatError, listing
from betahat.sources.names import unknown_column

HEADER_ROWS = 100  # the header must be among this many rows
FOOTER_ROWS = 50  # totals and notes are looked for among this many

_TOTAL = r"(?i)((grand |sub-?)?total[es]?|totaal|sum|summe|gesamt|итого|合计|合計)\s*([:(].*)?"
_SUMMARY = r"(?i)((grand |sub-?)?totals?|average|mean)\b.*"
_LONG_NOTE = r"(?i)(sources?|notes?|quelle) ?:"
_NOTE = r"(?i)(sources?|notes?|quelle|generated|exported|copyright)\b|[*#©†`]|\(\d+ rows"


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Text apart from its case, spacing and width."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Header:
    """A row of names. A name matches exactly, or else apart from case and spacing."""

    def __init__(self, cells: Sequence[str], row: int) -> None:
        self.cells, self.row = cells, row
        self.width = max((index + 1 for index, cell in enumerate(cells) if cell), default=0)
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}
        for index, cell in enumerate(cells):
            if cell:
                self._exact.setdefault(_composed(cell), []).append(index)
                self._loose.setdefault(folded(cell), []).append(index)

    @property
    def names(self) -> list[str]:
        return list(self._exact)

    @property
    def repeats(self) -> list[Sequence[str]]:
        """This row, if one equal to it must be a repeat. Names like 0, 1, 2 could be data."""
        return (
            [self.cells]
            if len(self._exact) > 1 and any(map(str.isalpha, "".join(self.cells)))
            else []
        )

    def candidates(self, name: str) -> list[int]:
        return self._exact.get(_composed(name)) or self._loose.get(folded(name), [])

    def position(self, name: str, place: str) -> int:
        """The one column of a name that has candidates."""
        found = self.candidates(name)
        if len(found) > 1:
            raise BetahatError(
                f"{place} has {len(found)} columns that could be {name!r}: "
                f"{listing(self.cells[index] for index in found)}, at positions "
                f"{', '.join(str(index + 1) for index in found[:8])}. Rename all but one."
            )
        return found[0]


@dataclass(frozen=True, slots=True)
class Match:
    """A row that could be the header. The higher rank is the likelier."""

    header: Header
    absent: list[str]  # the names that it lacks
    rank: tuple[int, int, int]

    def refusal(self, place: str) -> BetahatError:
        refusal = unknown_column(self.absent[0], [name[:80] for name in self.header.names], place)
        if self.rank[0]:
            return refusal
        return BetahatError(f"{refusal} The header must be among the first {HEADER_ROWS} rows.")


def find_header(rows: Iterable[Sequence[str]], names: Sequence[str]) -> Match:
    """The first row that holds all the names, or else the most of them.

    A title can hold one name, so with only one the widest row wins; with none, the wordiest.
    """
    best = Match(Header([], 0), list(names), (0, 0, 0))
    for number, cells in zip(range(HEADER_ROWS), rows, strict=False):
        if names and not best.absent and len(cells) <= best.header.width:
            continue
        header = Header(cells, number)
        absent = [name for name in names if not header.candidates(name)]
        held = len(names) - len(absent)
        words = 0 if held else sum(cell[:1].isalpha() for cell in cells)
        if (held, words, header.width) > best.rank:
            best = Match(header, absent, (held, words, header.width))
        if held == len(names) > 1:
            break
    return best


def _first_filled(row: Sequence[str]) -> str:
    return next(filter(None, row), "")


def _count_before_notes(rows: Sequence[Sequence[str]]) -> int:
    """Notes are lone texts, set off from fuller rows by a blank one or by a mark such as *."""
    end = len(rows)
    for index in reversed(range(len(rows))):
        first, filled = _first_filled(rows[index]), sum(map(bool, rows[index]))
        if filled > 1 and not re.match(_LONG_NOTE, first):
            return end
        if filled and not any(character.isalpha() or character == "`" for character in first):
            return end
        if not filled or re.match(_NOTE, first):
            end = index
    return len(rows)


def count_body(
    rows: Sequence[Sequence[str]], where: Callable[[int], str], notify: Callable[[str], None]
) -> int:
    """How many of a table's last rows come before its totals, notes and blank rows."""
    end = _count_before_notes(rows)
    for index in range(end, len(rows)):
        if first := _first_filled(rows[index]):
            if not re.match(_NOTE, first):
                notify(f"Left out the text under the table, from {where(index)}: {first[:60]!r}.")
            break
    for index in reversed(range(end)):
        row = rows[index]
        column = next((position for position, cell in enumerate(row) if cell), None)
        if column is not None:
            word = row[column]
            is_total = re.fullmatch(_TOTAL, word) or (not all(row) and re.fullmatch(_SUMMARY, word))
            # A word that the column has held before is one of its labels.
            if not is_total or any(word in other[column : column + 1] for other in rows[:index]):
                break
            notify(f"Left out {where(index)}, which starts with {word[:60]!r} and ends the table.")
        end = index
    return end


def ends_with_sums(columns: Iterable[np.ndarray]) -> bool:
    """Whether the last row is the sum of the others in two columns, as an unlabelled total is."""

    def is_summed(column: np.ndarray) -> bool:
        above, last = np.nan_to_num(column[:-1], posinf=0, neginf=0), column[-1:]
        if np.count_nonzero(above) < 4 or not abs(last[0]) > np.abs(above).max():
            return False
        return bool(abs((above / last).sum() - 1) < 1e-6)

    return sum(map(is_summed, columns)) > 1
