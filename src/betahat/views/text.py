"""Text for a terminal: made harmless, measured in columns, wrapped and aligned."""

import re
import unicodedata
from collections.abc import Sequence

WIDTH = 80
GAP = "  "
_UNSEEN = frozenset({"Cc", "Cf", "Cs", "Cn", "Zl", "Zp"})
_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelt with these
_WHOLE_PART = re.compile(r"[^\w.]*(?:[\d,]+|\w?)")


def visible(text: object) -> str:
    """The text with control, direction and other unseen characters spelt out, as `\\x1b`."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(
        ascii(letter)[1:-1]
        if unicodedata.category(letter) in _UNSEEN and letter not in _JOINERS
        else letter
        for letter in text
    )


def width(text: str) -> int:
    """How many columns of a terminal visible text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # here, so that most summaries do not wait for the import

    return cell_len(text)


def shorten(text: str, most: int) -> str:
    """The text cut to `most` columns, in the middle: names often differ only at their ends."""
    if width(text) <= most:
        return text
    tail = (most - 3) // 2
    return f"{_cut(text, most - 3 - tail)[0]}...{_cut(text[::-1], tail)[0][::-1]}"


def _cut(word: str, most: int) -> list[str]:
    from rich.cells import chop_cells

    return chop_cells(word, most)


def wrap(text: str, rest: str = "", most: int = WIDTH) -> list[str]:
    """Lines of at most `most` columns. Those after the first begin with `rest`."""
    if width(text) <= most:
        return [text]
    room = most - width(rest)
    lines: list[str] = []
    for word in text.split(" "):
        for piece in _cut(word, room) if width(word) > room else (word,):
            if lines and width(lines[-1]) + 1 + width(piece) <= room:
                lines[-1] += " " + piece
            else:
                lines.append(piece)
    return [(rest if index else "") + line for index, line in enumerate(lines)]


def pad(text: str, columns: int, side: str = "<") -> str:
    """Fill to a width. `side` is "<", ">" or "^", as in a format."""
    return f"{text:{side}{max(columns - width(text) + len(text), 0)}}"


def align_points(numbers: Sequence[str]) -> list[str]:
    """Numbers padded so that their decimal points line up when they are set flush right."""
    tails = [len(_WHOLE_PART.sub("", number, count=1)) for number in numbers]
    longest = max(tails, default=0)
    return [number + " " * (longest - tail) for number, tail in zip(numbers, tails, strict=True)]


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(width, column)) for column in zip(*rows, strict=True)]


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]], gap: str = GAP) -> str:
    """Names flush left in the first column, and the other cells flush right.

    Every cell is made visible. A name that leaves its row no room gets lines of its own.
    """
    cells = [[visible(cell) for cell in row] for row in (header, *rows)]
    names, *widths = column_widths(cells)
    others = sum(widths) + len(gap) * len(widths)
    names = max(min(names, WIDTH - others), 0)
    lines = []
    for index, (name, *values) in enumerate(cells):
        if width(name) > names:
            lines += wrap(name, rest=GAP)
            name = ""
        padded = [pad(value, size, ">") for value, size in zip(values, widths, strict=True)]
        if line := gap.join([pad(name, names), *padded]).rstrip():
            lines.append(line)
        if not index:
            lines.append("-" * (names + others))
    return "\n".join(lines)
