"""`compare`: the F tests between nested fits."""

from typing import TYPE_CHECKING

from betahat.errors import BetahatError
from betahat.results.fit import Fit

if TYPE_CHECKING:
    import pandas as pd


def compare(*fits: Fit) -> "pd.DataFrame":
    """Test what each of two or more nested fits adds to the next smaller one.

    The frame has a row for each fit, smallest first. Fits on different rows, responses or weights
    are refused, as are fits that are not nested.
    """
    from betahat.results.frames import comparison_frame

    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise BetahatError("compare takes two or more fits: compare(smaller, larger).")
    return comparison_frame([fit.model for fit in fits])
