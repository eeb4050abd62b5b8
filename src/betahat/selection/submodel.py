"""The moments of a smaller formula, cut from those of a wider one.

It has the wide formula's rows, even where it could itself have used more.
"""

from betahat.data.design import Design
from betahat.errors import BetahatError
from betahat.formula import Formula, narrow, parse
from betahat.formula.matrix import by_name
from betahat.sums.moments import Moments
from betahat.sums.narrowing import LacksInteraction, narrowed_moments


def select(design: Design, moments: Moments, formula: str | Formula) -> tuple[Design, Moments]:
    """The design and moments of a formula over some of the design's columns."""
    design.require_plain("A sub-model")
    narrowed = narrow(by_name(design), formula if isinstance(formula, Formula) else parse(formula))
    narrowed.require_plain("A sub-model")
    try:
        return narrowed, narrowed_moments(moments, narrowed.structure)
    except LacksInteraction as factors:
        raise BetahatError(
            f"{narrowed.formula[:200]!r} has an interaction with {factors} that "
            f"{design.formula[:200]!r} lacks. Add it to that formula."
        ) from None
