"""The totals and notes under a table. They are found by all their cells, whatever the model uses,
so that every pass and every prediction sees the same rows.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from betahat.data.strings import strings
from betahat.sources.tables.arrow import to_array
from betahat.sources.text import numbers
from betahat.sources.text.lines import Lines

FOOTER_ROWS = 50  # totals and notes are looked for among this many
SUMMARY_ROW, NOTE = "summary row", "note under the table"  # the reasons in `dropped`

_REMARK = r"\.?\s*([:(].*)?"
TOTAL = rf"(?i)((grand |sub-? ?)?total[es]?|totaal|sum|summe|gesamt|итого|合计|合計){_REMARK}"
STATISTIC = (
    r"(?i)(mean|average|avg|median|variance|minimum|maximum|std?\.? ?(dev|err)\w*|std"
    rf"|standard (deviation|error)){_REMARK}"
)
# These also name states, directions and people.
SHORT_STATISTIC = rf"(?i)(s\.?[de]|sem|n|min|max|var|count|all|overall){_REMARK}"
_PHRASE = r"(?i)((grand |sub-?)?totals?|average|mean)\b.*"
_LONG_NOTE = r"(?i)(sources?|notes?|quelle) ?:|#$"
_NOTE = r"(?i)(sources?|notes?|quelle|generated|exported|copyright)\b|[*#©†`]|\(\d+ rows"

Tail = Sequence[Sequence[str]]


def first_filled(row: Sequence[str]) -> str:
    return next(filter(None, row), "")


def may_be_footer(row: Sequence[str]) -> bool:
    """Whether a table that ends with this row may have a footer. If not, no other need be read."""
    first = first_filled(row)
    return sum(map(bool, row)) < 2 or bool(re.match(_LONG_NOTE, first)) or _is_statistic(first)


def split_footer(
    rows: Tail, lines: Lines, line: Callable[[int], int], notify: Callable[[str], None]
) -> tuple[int, Counter[str]]:
    """How many of a table's last rows are its own, and a count of the others by reason."""
    notes = end = len(rows)
    if not lines.skip.only:
        notes = _start_of_notes(rows)
        end = _start_of_summaries(rows[:notes], lines, line)
    left_out: Counter[str] = Counter()
    for index in range(end, len(rows)):
        if not (first := first_filled(rows[index])):
            continue
        place = lines.place(line(index))
        if index < notes:
            notify(f"Left out {place}, which starts with {first[:60]!r} and ends the table.")
        elif not left_out[NOTE] and not re.match(_NOTE, first):
            notify(f"Left out the text under the table, from {place}: {first[:60]!r}.")
        left_out[SUMMARY_ROW if index < notes else NOTE] += 1
    while end and not any(rows[end - 1]):
        end -= 1
    return end, left_out


def _start_of_notes(rows: Tail) -> int:
    """Notes are lone texts, set off from fuller rows by a blank one or by a mark such as *."""
    end = len(rows)
    for index in reversed(range(len(rows))):
        first, filled = first_filled(rows[index]), sum(map(bool, rows[index]))
        if filled > 1 and not re.match(_LONG_NOTE, first):
            return end
        if filled and not any(character.isalpha() or character in "`#" for character in first):
            return end
        if not filled or re.match(_NOTE, first):
            end = index
    return len(rows)


def _start_of_summaries(rows: Tail, lines: Lines, line: Callable[[int], int]) -> int:
    """The first of the closing rows that are named for a statistic, and show that they are one.

    A name is not enough, since a firm can be called Total. What is left in doubt stays in the
    table, where `summaries` refuses it.
    """
    start = len(rows)
    while start and (not any(rows[start - 1]) or _is_named_for_a_statistic(rows, start - 1)):
        start -= 1
    named = [index for index in range(start, len(rows)) if any(rows[index])]
    for order, index in enumerate(named):
        word, below = first_filled(rows[index]), [first_filled(rows[i]) for i in named[order + 1 :]]
        statistics_follow = any(not re.fullmatch(TOTAL, other) for other in below)
        if index > start and not any(rows[index - 1]):
            return index
        if re.fullmatch(TOTAL, word) or re.fullmatch(STATISTIC, word):
            if statistics_follow or not all(rows[index]) or _adds_up(rows[: index + 1]):
                return index
        elif re.match("(?i)total", word) and _adds_up(rows[: index + 1]):
            return index
        elif statistics_follow:
            raise lines.doubt(line(index), f"{word[:60]!r} may name a statistic", to_end=True)
    return len(rows)


def _is_statistic(word: str) -> bool:
    return any(re.fullmatch(each, word) for each in (TOTAL, STATISTIC, SHORT_STATISTIC, _PHRASE))


def _is_named_for_a_statistic(rows: Tail, index: int) -> bool:
    """A word that the column has held before is one of its labels."""
    word = first_filled(rows[index])
    column = rows[index].index(word)
    return _is_statistic(word) and not any(
        word in other[column : column + 1] for other in rows[:index]
    )


def _adds_up(rows: Tail) -> bool:
    """Whether in some column the last row is the sum of the others, or too large to be one of them.

    The second is all that can be asked where these rows are only the end of the table.
    """
    for column in zip(*(row for row in rows if len(row) == len(rows[-1])), strict=True):
        for mark in ".,":
            pattern = numbers.number_pattern(mark, numbers.usual_unit(column))
            cells = [cell for cell in column if re.fullmatch(pattern, cell)]
            if len(cells) > 2 and re.fullmatch(pattern, column[-1]):
                *above, last = to_array(numbers.parse_formatted(strings(cells), mark)).tolist()
                is_partial = len(rows) > 10 and abs(last) > 2 * np.abs(above).max()
                if is_partial or abs(last - sum(above)) < abs(last) / 100:
                    return True
    return False
