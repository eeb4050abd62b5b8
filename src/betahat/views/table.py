"""Fits side by side, as text, Markdown, HTML and LaTeX."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from betahat.formula.names import unordered
from betahat.inference.instrument_tests import FIRST_STAGE
from betahat.inference.model import Model
from betahat.views import markup
from betahat.views.markup import Shown
from betahat.views.numbers import number, share, statistic
from betahat.views.text import GAP, WIDTH, align_points, column_widths, pad, visible, wrap

_STARS = (0.05, 0.01, 0.001)


class Cell(NamedTuple):
    text: str
    numeric: bool = False
    stars: int = 0


Row = list[Cell]


@dataclass(frozen=True)
class Contents:
    head: list[Row]
    sections: list[list[Row]]
    note: str


class Table(Shown):
    """A regression table. It is its own text, and has a method for each other format."""

    _contents: Contents

    def __new__(cls, contents: Contents) -> Self:
        table = super().__new__(cls, _text(contents), lambda: _html(contents))
        table._contents = contents
        return table

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self._contents,)

    def to_markdown(self) -> str:
        """A pipe table, followed by its note."""
        return _markdown(self._contents)

    def to_html(self) -> str:
        """A `<table>` element with inline styles."""
        return _html(self._contents)

    def to_latex(self) -> str:
        """A `tabular` environment. It needs the booktabs package."""
        return _latex(self._contents)

    _repr_latex_ = to_latex


def table(
    models: Mapping[str, Model],
    terms: Sequence[str],
    labels: Mapping[str, str],
    digits: int,
    stars: bool,
) -> Table:
    """`models` are keyed by their headings, and `labels` rename terms, responses and effects."""
    fits = list(models.values())

    def row(name: str, cell: Callable[[Model], Cell]) -> Row:
        return [Cell(name), *map(cell, fits)]

    head = [
        [Cell(""), *map(Cell, models)],
        row("", lambda model: Cell(labels.get(model.response, model.response))),
    ]
    columns = [_coefficients(model, digits, stars) for model in fits]
    coefficients = []
    for term in terms:
        estimates, errors = zip(
            *(each.get(term) or each.get(unordered(term), (Cell(""),) * 2) for each in columns),
            strict=True,
        )
        coefficients += [[Cell(labels.get(term, term)), *estimates], [Cell(""), *errors]]
    effects = [
        [
            Cell(f"{labels.get(name, name)} effects"),
            *(Cell("Yes" if name in _absorbed(model) else "No") for model in fits),
        ]
        for name in dict.fromkeys(name for model in fits for name in _absorbed(model))
    ]
    described = [_described(model, labels) for model in fits]
    figures = [
        [Cell(name), *(each[name] for each in described)]
        for name in described[0]
        if any(each[name].text for each in described)
    ]
    note = "Standard errors in parentheses."
    if stars:
        note += " " + ", ".join(f"{'*' * (i + 1)} p < {p}" for i, p in enumerate(_STARS)) + "."
    return Table(Contents(head, [rows for rows in (coefficients, effects, figures) if rows], note))


def _coefficients(model: Model, digits: int, stars: bool) -> dict[object, tuple[Cell, Cell]]:
    """Each estimate and error, by its name and by its variables in any order."""
    cells: dict[object, tuple[Cell, Cell]] = {}
    for name, coef, se, p in zip(model.names, model.coef, model.se, model.pvalue, strict=True):
        marks = sum(bool(p < level) for level in _STARS) if stars else 0
        cells[name] = cells[unordered(name)] = (
            (Cell("aliased"), Cell(""))
            if math.isnan(coef)
            else (Cell(number(coef, digits), True, marks), Cell(f"({number(se, digits)})", True))
        )
    return cells


def _described(model: Model, labels: Mapping[str, str]) -> dict[str, Cell]:
    """The rows under the coefficients. One that is blank for every fit is left out."""

    def figure(value: float, spell: Callable[[float], str], wanted: object = True) -> Cell:
        return Cell(spell(value), True) if wanted and not math.isnan(value) else Cell("")

    def names(columns: Sequence[str | None]) -> Cell:
        return Cell(", ".join(labels.get(name, name) for name in columns if name))

    centred, covariance = model.fit.centred, model.covariance
    return {
        "Instrumented": names(model.instrumented.endogenous if model.instrumented else ()),
        "Weights": names([model.design.roles.weights]),
        "Standard errors": Cell(covariance.vcov.label),
        "Clustered by": names(covariance.vcov.clustered_by),
        "Observations": Cell(f"{model.nobs:,}", True),
        "R-squared": figure(model.r2, share, centred),
        "Adj. R-squared": figure(model.adj_r2, share, centred),
        "Uncentred R-squared": figure(model.r2, share, not centred),
        "Within R-squared": figure(model.within_r2, share),
        "First-stage F": figure(_weakest_first_stage(model), statistic),
    }


def _absorbed(model: Model) -> list[str]:
    return [*model.design.effects, *(f"{effect}[{name}]" for effect, name in model.design.slopes)]


def _weakest_first_stage(model: Model) -> float:
    tests = model.instrumented.named(FIRST_STAGE) if model.instrumented else ()
    return min((test.statistic for test in tests), default=math.nan)


def maketables_statistic(model: Model, key: str) -> Any:
    """A statistic by the `maketables` package's name for it; None where the fit has none."""
    vcov = model.covariance.vcov
    getters: dict[str, Callable[[], Any]] = {
        "N": lambda: model.nobs,
        "n_clusters": lambda: min(model.covariance.clusters, default=None),
        "se_type": lambda: "by: " + "+".join(vcov.clustered_by) if vcov.clustered_by else vcov.kind,
        "r2": lambda: model.r2,
        "adj_r2": lambda: model.adj_r2,
        "r2_within": lambda: model.within_r2,
        "ll": lambda: model.loglik,
        "aic": lambda: model.aic,
        "bic": lambda: model.bic,
        "df_model": lambda: model.df_model,
        "df_resid": lambda: model.df_resid,
        "fvalue": lambda: model.fstat,
        "f_pvalue": lambda: model.f_pvalue,
        "rmse": lambda: float(model.statistics.rmse),
        "fstat_1st": lambda: _weakest_first_stage(model),
    }
    value = getters[key]() if key in getters else None
    return None if isinstance(value, float) and math.isnan(value) else value


def _text(contents: Contents) -> str:
    """The fits go into as many panels, one under another, as 80 columns need."""
    blocks = [contents.head, *contents.sections]
    rows = [row for block in blocks for row in block]
    columns = [[visible(c.text) + "*" * c.stars for c in each] for each in zip(*rows, strict=True)]
    first = len(contents.head)
    last = first + (len(contents.sections[0]) if len(contents.sections) > 1 else 0)
    for column in columns[1:]:
        numbers = align_points(column[first:last])
        column[first:last] = [pad(each, max(map(len, numbers)), ">") for each in numbers]
    names, *widths = column_widths(list(zip(*columns, strict=True)))
    panels: list[list[int]] = [[]]
    for index in range(len(widths)):
        wanted = names + sum(widths[i] + len(GAP) for i in [*panels[-1], index])
        if panels[-1] and wanted > WIDTH:
            panels.append([])
        panels[-1].append(index)
    lines = []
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
    return "\n".join(lines[:-1] + wrap(contents.note))


def _markdown(contents: Contents) -> str:
    def spell(cell: Cell) -> str:
        return markup.to_markdown(cell.text + "*" * cell.stars)

    head = [" ".join(map(spell, column)).strip() for column in zip(*contents.head, strict=True)]
    rows = [head, *([*map(spell, row)] for section in contents.sections for row in section)]
    widths = [max(size, 3) for size in column_widths(rows)]
    rule = [":" + "-" * (widths[0] - 1), *(f":{'-' * (size - 2)}:" for size in widths[1:])]
    lines = [f"| {' | '.join(map(pad, row, widths))} |" for row in (head, rule, *rows[1:])]
    return "\n".join([*lines, "", markup.to_markdown(contents.note)])


def _html(contents: Contents) -> str:
    def block(rows: list[Row], group: str, tag: str) -> str:
        lines = []
        for row in rows:
            cells = (
                f'<{tag} style="text-align:{"center" if index else "left"};padding:.1em .7em">'
                f"{markup.to_html(cell.text)}{'*' * cell.stars}</{tag}>"
                for index, cell in enumerate(row)
            )
            lines.append(f"<tr>{''.join(cells)}</tr>")
        return "\n".join([f'<{group} style="border-bottom:1px solid">', *lines, f"</{group}>"])

    note = markup.to_html(contents.note)
    parts = [
        '<table style="border-collapse:collapse;border-top:2px solid">',
        f'<caption style="caption-side:bottom;text-align:left;font-size:85%">{note}</caption>',
        block(contents.head, "thead", "th"),
        *(block(rows, "tbody", "td") for rows in contents.sections),
        "</table>",
    ]
    return "\n".join(parts)


def _latex(contents: Contents) -> str:
    def spell(cell: Cell) -> str:
        if not cell.numeric:
            return markup.to_latex(cell.text)
        stars = rf"\rlap{{$\,^{{{'*' * cell.stars}}}$}}" if cell.stars else ""
        return f"${markup.latex_number(cell.text)}${stars}"

    def block(rows: list[Row]) -> str:
        return "\n".join(" & ".join(map(spell, row)) + r" \\" for row in rows)

    fits = len(contents.head[0]) - 1
    lines = [
        r"\begin{tabular}{l" + r"c@{\hspace{2em}}" * fits + "}",
        r"\toprule",
        "\n\\midrule\n".join(map(block, [contents.head, *contents.sections])),
        r"\bottomrule",
        *(
            rf"\multicolumn{{{fits + 1}}}{{l}}{{\footnotesize {markup.to_latex(sentence)}}} \\"
            for sentence in contents.note.replace(". ", ".\n").splitlines()
        ),
        r"\end{tabular}",
    ]
    return "\n".join(lines)
