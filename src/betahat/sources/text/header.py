"""The header among the first rows of a file or sheet, and its names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from betahat.errors import BetahatError, listing
from betahat.sources.names import unknown_column

HEADER_ROWS = 100  # the header must be among this many rows


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Text apart from its case, spacing and width."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Header:
    """A row of names. A name matches exactly, or else apart from case and spacing."""

    def __init__(self, written: Sequence[str], row: int, row_names: bool = False) -> None:
        self.written, self.row = written, row
        self.row_names = row_names  # the rows start with a cell that has no name, as R writes them
        self.cells = [*[""] * row_names, *written]
        self.width = max((index + 1 for index, cell in enumerate(self.cells) if cell), default=0)
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}
        for index, cell in enumerate(self.cells):
            if cell:
                self._exact.setdefault(_composed(cell), []).append(index)
                self._loose.setdefault(folded(cell), []).append(index)
        # NumPy's savetxt writes the header as a comment: "# x,y".
        if self.cells and (comment := re.fullmatch("#( *)(.+)", self.cells[0])):
            is_free = self._loose.setdefault(folded(comment[2]), [0]) == [0]
            if is_free and comment[1] and " " not in comment[2]:
                self.cells[0] = comment[2]

    @property
    def names(self) -> list[str]:
        return list(self._exact)

    @property
    def is_unlike_data(self) -> bool:
        """Whether a row that equals this one must be a repeat. Names like 0, 1, 2 could be data."""
        return len(self._exact) > 1 and any(map(str.isalpha, "".join(self.cells)))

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
class HeaderMatch:
    """A row that could be the header. The higher rank is the likelier."""

    header: Header
    absent: list[str]  # the names that it lacks
    rank: tuple[int, int, int]

    def refusal(self, place: str) -> BetahatError:
        refusal = unknown_column(self.absent[0], [name[:80] for name in self.header.names], place)
        if self.rank[0]:
            return refusal
        return BetahatError(
            *refusal.parts, f" The header must be among the first {HEADER_ROWS} rows."
        )


def find_header(rows: Iterable[Sequence[str]], names: Sequence[str]) -> HeaderMatch:
    """The first row that holds all the names, or else the most of them.

    A title can hold one name, so with only one the widest row wins; with none, the wordiest.
    """
    best = HeaderMatch(Header([], 0), list(names), (0, 0, 0))
    for number, cells in zip(range(HEADER_ROWS), rows, strict=False):
        if names and not best.absent and len(cells) <= best.header.width:
            continue
        header = Header(cells, number)
        absent = [name for name in names if not header.candidates(name)]
        held = len(names) - len(absent)
        words = 0 if held else sum(cell[:1].isalpha() for cell in cells)
        if (held, words, header.width) > best.rank:
            best = HeaderMatch(header, absent, (held, words, header.width))
        if held == len(names) > 1:
            break
    return best
