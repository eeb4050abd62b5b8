"""From moments to the normal equations of a design."""

from dataclasses import replace

from betahat.core.layout import Layout
from betahat.core.moments import Moments, Units
from betahat.errors import BetahatError
from betahat.numerics.double import Double
from betahat.numerics.system import ALIAS_TOLERANCE, System


def require_rows(moments: Moments) -> None:
    require_some(moments.nobs, moments.dropped)


def require_some(rows: int, dropped: dict[str, int]) -> None:
    if rows:
        return
    if not dropped:
        raise BetahatError("The data has no rows.")
    reasons = ", ".join(f"{count:,} for {reason}" for reason, count in dropped.items())
    raise BetahatError(f"No row is left to fit. Dropped: {reasons}.")


def normal_equations(moments: Moments, layout: Layout) -> tuple[System, Units]:
    """The system, and the units that its columns are in.

    Shifting a column changes the model unless a constant column comes before it.
    """
    if moments.structure.intercept:
        anchor: int | None = 0
        shift = moments.units.working_shift
        lift: Double | None = Double(shift if layout.plain else shift[layout.numerics])
    else:
        anchor, value = _constant_column(moments, layout)
        shift = moments.units.shift.copy()
        shift[layout.numerics[: None if anchor is None else anchor + 1]] = 0
        moments = moments.in_units(replace(moments.units, shift=shift))
        lift = (
            None if anchor is None else Double(moments.units.working_shift[layout.numerics]) / value
        )
    diagonal = layout.diagonal if layout.slots else None
    rounding = moments.relative_rounding
    system = System(
        layout.gram(moments), layout.terms, moments.nobs, rounding, anchor, lift, diagonal
    )
    return system, moments.units


def _constant_column(moments: Moments, layout: Layout) -> tuple[int | None, Double | float]:
    """The first column that holds one non-zero value throughout, and that value."""
    gram, shift = moments.gram.high, moments.units.working_shift
    squares, offsets = gram.diagonal() / gram[0, 0], gram[0] / gram[0, 0]
    values = shift + offsets
    # A shift is one float64, so such a column may be left as a constant of a few last places.
    constant = (squares - offsets**2 <= 1e-10 * squares) & (values != 0)
    constant &= squares <= (8 * ALIAS_TOLERANCE * values) ** 2
    for column in layout.dense[layout.dense < layout.terms]:
        if constant[at := layout.numerics[column]]:
            # A computed constant, such as the square of one, has a low part.
            return int(column), moments.gram[0, at] / moments.gram[0, 0] + shift[at]
    return None, 0.0
