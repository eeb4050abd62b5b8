"""Which estimator a formula asks for."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from betahat.data.dataset import Dataset
from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.data.rows import NoRowsLeft, count_missing
from betahat.errors import BetahatError, Option, check_choice
from betahat.estimators.instruments import two_stage_fits, two_stage_least_squares
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.ols import fits_of, least_squares, solve
from betahat.estimators.perfect_fits import recheck
from betahat.estimators.variables import Variables
from betahat.sources.blas import same_bits
from betahat.sums.moments import Moments

METHODS = ("2sls", "liml")
SINGULAR = ("drop", "min_norm", "error")


def fit_rows(data: Dataset, singular: str = "drop") -> Sequence[LinearFit]:
    """A fit for each response, from a design that has been surveyed."""
    try:
        with same_bits(len(data.structure.numerics)):
            return recheck(_fit_rows(data, singular))
    except NoRowsLeft as error:
        if not data.source.replayable:
            raise
        # The first few columns can use up the rows, and so hide others that are as empty.
        missing = data.fold(partial(count_missing, data.design), operator.add)
        raise NoRowsLeft(error.dropped, missing) from None


def _fit_rows(data: Dataset, singular: str) -> Sequence[LinearFit]:
    if data.design.effects:
        from betahat.estimators.effects.absorbing import absorb

        return absorb(data, lambda demeaned: _fit_variables(demeaned, singular))
    try:
        if data.structure.has_instruments:
            return two_stage_least_squares(data, singular)
        return least_squares(data, singular)
    except MemoryError as error:
        raise BetahatError(
            "There is not enough memory for this fit. Thousands of columns can take 70 bytes "
            "times their number squared. Ask for fewer, or absorb a factor: y ~ x | firm."
        ) from error


def fit_moments(
    design: Design, moments: Moments, singular: str = "drop", source: Source | None = None
) -> Sequence[LinearFit]:
    """A fit for each response, as accurate as the moments allow. No effect is absorbed."""
    return recheck(_fit_variables(Variables.of(design, moments, source), singular))


def _fit_variables(variables: Variables, singular: str) -> Sequence[LinearFit]:
    with same_bits(variables.layout.size):
        if variables.layout.structure.has_instruments:
            return two_stage_fits(variables, singular)
        return fits_of(variables, solve(variables.equations), singular)


def with_options(data: Dataset, method: str | None, singletons: str | None) -> Dataset:
    """With the options that say how instruments are used, and whether singletons are."""
    if method is None and singletons is None:
        return data
    if method is not None:
        check_choice("method", method := str(method).lower(), METHODS)
        if not data.structure.has_instruments:
            raise BetahatError(Option("method", method), " needs instruments, as in y ~ w | x ~ z.")
    if singletons is not None:
        check_choice("singletons", singletons, ("drop", "keep"))
    roles = replace(
        data.design.roles,
        method="liml" if method == "liml" else None,
        singletons="keep" if singletons == "keep" and data.design.effects else None,
    )
    return replace(data, design=data.design.with_roles(roles))


def require_additive(design: Design) -> None:
    """Refuse a design whose fit on more rows does not follow from the sum of their moments."""
    if design.effects:
        raise BetahatError(
            "Absorbed effects are taken out of every row by means that more rows would change, so "
            "such moments do not add. Fit all the data in one call, as a list or folder of parts, "
            "or write the effects as terms, as in y ~ x + C(firm)."
        )
