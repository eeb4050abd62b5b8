"""The regression table, as text and as a notebook's HTML."""

from functools import partial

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


class Summary(Shown):
    """A fit's coefficients, statistics and notes. It is a string, at most 80 columns wide."""


def summary(model: Model) -> Summary:
    which = f" for {model.response}" if model.design.structure.responses > 1 else ""
    title = f"{facts.method(model)}{which}: {facts.formula(model)}"
    rows = list(facts.coefficient_rows(model).values())
    statistics, notes = facts.statistics(model), facts.notes(model)
    lines = [*wrap(visible(title), rest=GAP), "", _coefficients(rows), ""]
    lines += [*_two_columns(statistics), ""]
    for note in notes:
        lines += wrap(visible(f"{note.topic}: {note.text}"), rest=GAP)
    return Summary("\n".join(lines), partial(_html, title, rows, statistics, notes))


def _coefficients(rows: _Rows) -> str:
    """The table of coefficients, with decimal points lined up where there is room."""
    names, *columns = zip(*rows, strict=True) if rows else ((),)
    aligned = list(zip(map(visible, names), *map(align_points, columns), strict=True))
    widths = column_widths([facts.COLUMNS, *aligned])
    fits = sum(widths) + len(GAP) * (len(widths) - 1) <= WIDTH
    return text_table(facts.COLUMNS, aligned if fits else rows)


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


def _html_row(cells: list[str] | tuple[str, ...], tag: str = "td") -> str:
    """A table row: a name flush left, then numbers flush right."""
    first, *others = map(to_html, cells)
    numbers = "".join(f'<{tag} style="text-align:right">{cell}</{tag}>' for cell in others)
    return f'<tr><{tag} style="text-align:left">{first}</{tag}>{numbers}</tr>'


def _html(title: str, rows: _Rows, statistics: _Pairs, notes: list[facts.Note]) -> str:
    figures = " ".join(
        f'<span style="white-space:nowrap;margin-right:1em">{to_html(label)} '
        f"<b>{to_html(value)}</b></span>"
        for label, value in statistics
    )
    remarks = "<br>".join(f"<b>{to_html(note.topic)}:</b> {to_html(note.text)}" for note in notes)
    return (
        f"<p><b>{to_html(title)}</b></p>"
        f'<table style="font-variant-numeric:tabular-nums"><thead>{_html_row(facts.COLUMNS, "th")}'
        f"</thead><tbody>{''.join(map(_html_row, rows))}</tbody></table>"
        f'<p style="max-width:50em">{figures}</p><p style="max-width:50em">{remarks}</p>'
    )
