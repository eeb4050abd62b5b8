"""From moments to the normal equations of a design."""

from dataclasses import replace

import numpy as np

from betahat.data.rows import NoRowsLeft
from betahat.errors import BetahatError
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import ALIAS_TOLERANCE, NormalEquations
from betahat.sums.layout import Layout
from betahat.sums.moments import Moments
from betahat.sums.scaling import Scaling


def require_rows(moments: Moments) -> None:
    require_some(moments.nobs, moments.dropped)


def require_some(rows: int, dropped: dict[str, int]) -> None:
    if rows:
        return
    if not dropped:
        raise BetahatError("The data has no rows.")
    raise NoRowsLeft(dropped, dropped)


def normal_equations(moments: Moments, layout: Layout) -> tuple[NormalEquations, Scaling]:
    """The equations, and the scaling of their columns.

    Shifting a column changes the model unless a constant column comes before it.
    """
    constant: int | None = 0
    if moments.structure.intercept:
        shifts = moments.scaling.working_shift
        shift: Double | None = Double(shifts if layout.plain else shifts[layout.numerics])
    else:
        constant, value = _constant_column(moments, layout)
        shifts = moments.scaling.shift.copy()
        shifts[layout.numerics[: None if constant is None else constant + 1]] = 0
        moments = moments.rescaled(replace(moments.scaling, shift=shifts))
        shifts = moments.scaling.working_shift[layout.numerics]
        shift = None if constant is None else Double(shifts) / value
    diagonal = layout.diagonal if layout.slots else None
    rounding, gram = moments.relative_rounding, layout.gram(moments)
    equations = NormalEquations(
        gram, layout.terms, moments.nobs, rounding, constant, shift, diagonal
    )
    equations.precision = precision_of(moments, layout)
    equations.unevenness = (moments.weight_concentration * moments.nobs) ** 0.5
    return equations, moments.scaling


def precision_of(moments: Moments, layout: Layout) -> np.ndarray | None:
    """How each of the layout's columns was stored, as `NormalEquations` takes it."""
    if moments.precision is None:
        return None
    return moments.precision.loadings(moments.structure)[:, layout.numerics]


def _constant_column(moments: Moments, layout: Layout) -> tuple[int | None, Double | float]:
    """The first regressor that holds one non-zero value throughout, and that value."""
    gram, shift = moments.gram.high, moments.scaling.working_shift
    squares, offsets = gram.diagonal() / gram[0, 0], gram[0] / gram[0, 0]
    values = shift + offsets
    # A shift is one float64, so such a column may be left as a constant of a few last places.
    constant = (squares - offsets**2 <= 1e-10 * squares) & (values != 0)
    constant &= squares <= (8 * ALIAS_TOLERANCE * values) ** 2
    for column in np.intersect1d(layout.dense, layout.columns("regressor")):
        if constant[at := layout.numerics[column]]:
            # A computed constant, such as the square of one, has a low part.
            return int(column), moments.gram[0, at] / moments.gram[0, 0] + shift[at]
    return None, 0.0
