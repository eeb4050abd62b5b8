"""Matrices with their middles left out, and the derivation's first step: y, X and the model."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from betahat.errors import BetahatError
from betahat.inference.excerpt import Excerpt, excerpt
from betahat.inference.model import Model
from betahat.numerics.unit import Scaled
from betahat.views.facts import named_design, short_name
from betahat.views.mathematics import (
    DOTS_ACROSS,
    DOTS_DIAGONAL,
    DOTS_DOWN,
    Equation,
    Matrix,
    Paragraph,
)
from betahat.views.numbers import brief, brief_scaled, counted

DIGITS = 6
_MOST_COLUMNS = 12  # of X, where they fit in a line
_ROOM = 70  # characters for a row of X

Blocks = list[Paragraph | Equation]
Places = Sequence[int | None]


def elided(count: int, most: int) -> list[int | None]:
    """Positions to show; None stands for those left out."""
    return list(range(count)) if count <= most else [*range(most - 2), None, count - 1]


def entry(value: Scaled) -> str:
    return brief_scaled(value, DIGITS)


def grid(rows: Places, columns: Places, spell: Callable[[int, int], str]) -> Matrix:
    def cell(row: int | None, column: int | None) -> str:
        if row is None:
            return DOTS_DIAGONAL if column is None else DOTS_DOWN
        return DOTS_ACROSS if column is None else spell(row, column)

    return Matrix([[cell(row, column) for column in columns] for row in rows])


def specification(model: Model, terms: Places, with_rows: bool) -> Blocks:
    """`terms` are those that later steps show. X shows more where there is room."""
    unit = "observation" if model.design.roles.frequency else "row"
    offset = ", less the offset," if named_design(model).parsed.offsets else ""
    blocks: Blocks = [
        Paragraph(
            f"The fit has {counted(model.nobs, unit)}. Stack their values of ",
            short_name(model.response),
            f"{offset} in $y$, and their terms in $X$. The coefficients $beta$ are unknown, "
            "and the errors $e$ are whatever they leave over.",
        ),
        Equation(f"y = X beta +{' D a +' if model.absorbed else ''} e"),
    ]
    if not model.names:
        return [*blocks, Paragraph("Here $X$ has no columns, so $beta$ is empty.")]
    if with_rows and model.source is not None and model.source.replayable:
        with suppress(BetahatError):  # the data has changed or gone, and the rest needs no rows
            return blocks + _actual(model, terms)
    return [*blocks, *([] if model.absorbed else [_symbolic(model)]), _legend(model, terms)]


def _actual(model: Model, least: Places) -> Blocks:
    k = len(model.names)
    read = [term for term in elided(k, _MOST_COLUMNS) if term is not None]
    found = excerpt(model, read)
    cells = [[brief(value, DIGITS) for value in row] for row in found.values.tolist()]
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
    choices = [elided(k, most) for most in range(_MOST_COLUMNS, len(least), -1)]
    terms = next(
        (
            each
            for each in choices
            if sum(5 if term is None else widths[read.index(term)] for term in each) <= _ROOM
        ),
        least,
    )
    rows = _with_gaps(found)
    blocks: Blocks = [
        Equation(
            "y =",
            grid(rows, [0], lambda i, _: cells[i][-1]),
            ", X =",
            grid(rows, terms, lambda i, j: cells[i][read.index(j)]),
        )
    ]
    if None in rows:
        numbers = ", ".join(str(row + 1) for row in found.rows.tolist())
        blocks.append(Paragraph(f"Those are the data's rows {numbers}. Dots stand for the others."))
    return [*blocks, _legend(model, terms)]


def _with_gaps(found: Excerpt) -> Places:
    rows: list[int | None] = []
    for at, place in enumerate(found.places.tolist()):
        rows += [None, at] if at and place > found.places[at - 1] + 1 else [at]
    return rows if found.ends else [*rows, None]


def _symbolic(model: Model) -> Equation:
    def column(letter: str, places: Places) -> Matrix:
        return grid(places, [0], lambda i, _: f"{letter}[{i + 1}]")

    rows, terms = elided(model.nobs, 4), elided(len(model.names), 4)
    if model.design.roles.frequency:
        rows = elided(max(model.nobs, 5), 4)[:-1]  # n counts observations; the rows are not counted
    ones = model.fit.layout.structure.intercept
    design = grid(rows, terms, lambda i, j: "1" if ones and not j else f"x[{i + 1},{j + 1}]")
    return Equation(column("y", rows), "=", design, column("beta", terms), "+", column("e", rows))


def _legend(model: Model, terms: Places) -> Paragraph:
    n, k = model.nobs, len(model.names)
    shapes = f"$X$ is ${n:,} * {k:,}$, $beta$ is ${k:,} * 1$, and $y$ and $e$ are ${n:,} * 1$."
    if model.design.roles.frequency:
        shapes = f"$X$ has {counted(k, 'column')}, and a row stands for many observations."
    pieces = [f"{shapes} The columns of $X$ {'shown here are' if None in terms else 'are'}: "]
    for term in (term for term in terms if term is not None):
        pieces += [f"{'; ' if term else ''}({term + 1:,})\xa0", short_name(model.names[term])]
    ones = " The first is a column of ones, which adds its coefficient to every row."
    return Paragraph(*pieces, "." + ones * model.fit.layout.structure.intercept)
