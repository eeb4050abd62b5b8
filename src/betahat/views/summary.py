"""The regression table, as text and as a notebook's HTML."""

from collections.abc import Sequence
from functools import partial
from itertools import product

from betahat.inference.model import Model
from betahat.views import facts
from betahat.views.markup import Shown, to_html
from betahat.views.text import (
    GAP,
    WIDTH,
    align_points,
    column_widths,
    pad,
    text_table,
    visible,
    wrap,
)

_Rows = list[list[str]]
_Pairs = list[tuple[str, str]]
_NO_INTERVALS = facts.Note(
    "Intervals", "left out, to keep one line a term. confint() and --csv give them."
)


class Summary(Shown):
    """A table with its title and notes. It is a string, at most 80 columns wide."""


def summary(model: Model, spell: facts.Wording = str) -> Summary:
    which = f" for {model.response}" if model.design.structure.responses > 1 else ""
    title = f"{facts.method(model)}{which}: {facts.formula(model)}"
    rows = list(facts.coefficient_rows(model).values())
    return summary_of(
        title, facts.COLUMNS, rows, facts.notes(model, spell), facts.statistics(model)
    )


def summary_of(
    title: str,
    header: Sequence[str],
    rows: _Rows,
    notes: Sequence[facts.Note],
    statistics: _Pairs | None = None,
) -> Summary:
    """Any table of names and numbers, with its title and notes."""
    table, whole = _text_table(header, rows)
    lines = [*wrap(visible(title), rest=GAP), "", table, ""]
    if statistics:
        lines += [*_two_columns(statistics), ""]
    for note in notes if whole else [*notes, _NO_INTERVALS]:
        lines += wrap(visible(f"{note.topic}: {note.text}"), rest=GAP)
    html = partial(_html, title, header, rows, statistics or [], notes)
    return Summary("\n".join(lines).rstrip(), html)


def _text_table(header: Sequence[str], rows: _Rows) -> tuple[str, bool]:
    """The roomiest table with one line a row, and whether it has all the columns.

    What gives way is first the lining up of points, then the gaps, and then the intervals beside
    a test. If a name is too long even for that, they stay, and it gets a line to itself.
    """
    names, *columns = zip(*rows, strict=True) if rows else ((),)
    aligned = list(zip(names, *map(align_points, columns), strict=True))
    counts = [len(header), *[len(header) - 2] * (tuple(header[-4:]) == facts.COLUMNS[-4:])]
    for count, (cells, gap) in product(counts, ((aligned, GAP), (rows, GAP), (rows, " "))):
        head, *body = ([visible(cell) for cell in row[:count]] for row in (header, *cells))
        if sum(column_widths([head, *body])) + len(gap) * (count - 1) <= WIDTH:
            return text_table(head, body, gap), count == len(header)
    return text_table(header, rows, " "), True


def _two_columns(pairs: _Pairs) -> list[str]:
    half = (len(pairs) + 1) // 2
    blocks = []
    for part in (pairs[:half], pairs[half:]):
        room = max(len(label) + len(value) for label, value in part) + len(GAP)
        blocks.append([label + pad(value, room - len(label), ">") for label, value in part])
    left, right = blocks
    if len(left[0]) + len(right[0]) + 6 > WIDTH:
        return left + right
    return [f"{a}      {b}".rstrip() for a, b in zip(left, [*right, ""], strict=False)]


def _html_row(cells: Sequence[str], tag: str = "td") -> str:
    """A table row: a name flush left, then numbers flush right."""
    first, *others = map(to_html, cells)
    numbers = "".join(f'<{tag} style="text-align:right">{cell}</{tag}>' for cell in others)
    return f'<tr><{tag} style="text-align:left">{first}</{tag}>{numbers}</tr>'


def _html(
    title: str, header: Sequence[str], rows: _Rows, statistics: _Pairs, notes: Sequence[facts.Note]
) -> str:
    figures = " ".join(
        f'<span style="white-space:nowrap;margin-right:1em">{to_html(label)} '
        f"<b>{to_html(value)}</b></span>"
        for label, value in statistics
    )
    remarks = "<br>".join(f"<b>{to_html(note.topic)}:</b> {to_html(note.text)}" for note in notes)
    return (
        f"<p><b>{to_html(title)}</b></p>"
        f'<table style="font-variant-numeric:tabular-nums"><thead>{_html_row(header, "th")}'
        f"</thead><tbody>{''.join(map(_html_row, rows))}</tbody></table>"
        f'<p style="max-width:50em">{figures}</p><p style="max-width:50em">{remarks}</p>'
    )
