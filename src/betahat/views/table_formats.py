"""A table's cells, set as text, Markdown, HTML, LaTeX or the rows of a spreadsheet."""

import html
import os
from dataclasses import dataclass
from typing import NamedTuple

from betahat.errors import BetahatError
from betahat.files import as_path, replacing
from betahat.views import markup
from betahat.views.csv_text import csv_line
from betahat.views.text import GAP, WIDTH, align_points, column_widths, pad, visible, wrap
from betahat.workbook import write_sheet


class Cell(NamedTuple):
    text: str
    numeric: bool = False
    stars: int = 0

    @property
    def starred(self) -> str:
        return self.text + "*" * self.stars


Row = list[Cell]


@dataclass(frozen=True)
class Contents:
    head: list[Row]
    sections: list[list[Row]]
    aligned: slice  # the rows, counting the head's, whose decimal points line up in text
    notes: list[str]
    caption: str

    @property
    def note(self) -> str:
        return " ".join(self.notes)


def as_text(contents: Contents) -> str:
    """The fits go into as many panels, one under another, as 80 columns need."""
    blocks = [contents.head, *contents.sections]
    rows = [row for block in blocks for row in block]
    columns = [[visible(cell.starred) for cell in each] for each in zip(*rows, strict=True)]
    for column in columns[1:]:
        numbers = align_points(column[contents.aligned])
        column[contents.aligned] = [pad(each, max(map(len, numbers)), ">") for each in numbers]
    names, *widths = column_widths(list(zip(*columns, strict=True)))
    panels: list[list[int]] = [[]]
    for index in range(len(widths)):
        wanted = names + sum(widths[i] + len(GAP) for i in [*panels[-1], index])
        if panels[-1] and wanted > WIDTH:
            panels.append([])
        panels[-1].append(index)
    lines = [*wrap(visible(contents.caption)), ""] if contents.caption else []
    for panel in panels:
        cells = [[pad(cell, widths[i], "^") for cell in columns[i + 1]] for i in panel]
        body = (
            GAP.join([pad(name, names), *rest]).rstrip()
            for name, *rest in zip(columns[0], *cells, strict=True)
        )
        rule = "-" * (names + sum(widths[i] + len(GAP) for i in panel))
        for block in blocks:
            lines += [*(next(body) for _ in block), rule]
        lines.append("")
    return "\n".join(lines[:-1] + wrap(visible(contents.note)))


def as_markdown(contents: Contents) -> str:
    def spell(cell: Cell) -> str:
        return markup.to_markdown(cell.starred)

    head = [" ".join(map(spell, column)).strip() for column in zip(*contents.head, strict=True)]
    rows = [head, *([*map(spell, row)] for section in contents.sections for row in section)]
    widths = [max(size, 3) for size in column_widths(rows)]
    rule = [":" + "-" * (widths[0] - 1), *(f":{'-' * (size - 2)}:" for size in widths[1:])]
    lines = [f"| {' | '.join(map(pad, row, widths))} |" for row in (head, rule, *rows[1:])]
    caption = [f"Table: {markup.to_markdown(contents.caption)}", ""] if contents.caption else []
    return "\n".join([*caption, *lines, "", markup.to_markdown(contents.note)])


def as_html(contents: Contents) -> str:
    def block(rows: list[Row], group: str, tag: str) -> str:
        lines = []
        for row in rows:
            cells = (
                f'<{tag} style="text-align:{"center" if index else "left"};padding:.1em .7em">'
                f"{markup.to_html(cell.starred)}</{tag}>"
                for index, cell in enumerate(row)
            )
            lines.append(f"<tr>{''.join(cells)}</tr>")
        return "\n".join([f'<{group} style="border-bottom:1px solid">', *lines, f"</{group}>"])

    caption = f'<caption style="text-align:left">{markup.to_html(contents.caption)}</caption>'
    # With no width of its own, the note wraps to that of the columns.
    note = f'<div style="width:0;min-width:100%">{markup.to_html(contents.note)}</div>'
    parts = [
        '<table style="border-collapse:collapse;border-top:2px solid">'
        + caption * bool(contents.caption),
        block(contents.head, "thead", "th"),
        *(block(rows, "tbody", "td") for rows in contents.sections),
        f'<tfoot><tr><td colspan="{len(contents.head[0])}" style="text-align:left;font-size:85%">'
        f"{note}</td></tr></tfoot>",
        "</table>",
    ]
    return "\n".join(parts)


def _as_page(contents: Contents) -> str:
    title = html.escape(visible(contents.caption or "Regression table"))
    return f'<!doctype html>\n<meta charset="utf-8">\n<title>{title}</title>\n{as_html(contents)}'


def as_latex(contents: Contents) -> str:
    def spell(cell: Cell) -> str:
        if not cell.numeric:
            return markup.to_latex(cell.text)
        stars = rf"\rlap{{$\,^{{{'*' * cell.stars}}}$}}" if cell.stars else ""
        return f"${markup.latex_number(cell.text)}${stars}"

    def block(rows: list[Row]) -> str:
        return "\n".join(" & ".join(map(spell, row)) + r" \\" for row in rows)

    def note(line: str) -> str:
        spelt = markup.to_latex(line)
        return rf"\multicolumn{{{fits + 1}}}{{l}}{{\footnotesize {spelt}}} \\"

    fits = len(contents.head[0]) - 1
    lines = [
        r"\begin{tabular}{l" + r"c@{\hspace{2em}}" * fits + "}",
        r"\toprule",
        "\n\\midrule\n".join(map(block, [contents.head, *contents.sections])),
        r"\bottomrule",
        *(note(line) for each in contents.notes for line in _lines(each)),
        r"\end{tabular}",
    ]
    if contents.caption:
        caption = rf"\caption{{{markup.to_latex(contents.caption)}}}"
        lines = [r"\begin{table}[htbp]", r"\centering", caption, *lines, r"\end{table}"]
    return "\n".join(lines)


def _lines(note: str) -> list[str]:
    return [note] if isinstance(note, markup.Latex) else wrap(visible(note))


def _sheet_rows(contents: Contents) -> list[list[str]]:
    rows = [row for block in (contents.head, *contents.sections) for row in block]
    blanks = [""] * (len(rows[0]) - 1)
    return [
        *([[visible(contents.caption), *blanks]] if contents.caption else []),
        *([visible(cell.starred) for cell in row] for row in rows),
        *([visible(note), *blanks] for note in contents.notes),
    ]


def _as_csv(contents: Contents) -> str:
    return "\n".join(map(csv_line, _sheet_rows(contents)))


_FORMATS = {
    ".tex": as_latex,
    ".md": as_markdown,
    ".html": _as_page,
    ".csv": _as_csv,
    ".txt": as_text,
}


def save(contents: Contents, path: str | os.PathLike[str]) -> None:
    suffix = os.path.splitext(name := as_path(path))[1].lower()
    if suffix == ".xlsx":
        write_sheet(name, _sheet_rows(contents), "Table")
    elif suffix in _FORMATS:
        with replacing(name) as file:
            file.write(f"{_FORMATS[suffix](contents)}\n".encode())
    else:
        raise BetahatError(
            f"A table's format comes from its file's name, which ends in {', '.join(_FORMATS)} or "
            f".xlsx, and {name!r} does not. A word processor opens the .html."
        )
