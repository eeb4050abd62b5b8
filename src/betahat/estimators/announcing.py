"""What the user must be told of a fit: aliased terms, digits at risk, and numbers out of range."""

from collections.abc import Sequence

import numpy as np

from betahat.data.rows import advice_on_missing, missing_in
from betahat.errors import BetahatError, Option, warn
from betahat.estimators.aliasing import describe
from betahat.estimators.digits import FEW_DIGITS, warn_of_few_digits
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.perfect_fits import is_swamped
from betahat.estimators.variables import Variables
from betahat.formula.matrix import by_name

_MOST_NAMED = 8
_UNDERFLOW = -963  # as a power of two
_LARGEST_POWER = 306  # of ten, which leaves room in float64 for intervals and robust errors


def announce(fits: Sequence[LinearFit], singular: str) -> None:
    """Warn or refuse, for the responses of one fit."""
    fit, solution = fits[0], fits[0].solution
    _refuse_underflow(fit.variables)
    _warn_of_lost_rows(fit)
    for each in () if fit.variables.scaling.exponents is None else fits:
        _refuse_out_of_range(each)
    if solution.aliased and singular != "min_norm":
        cause = _relations(describe(fit, solution.aliased))
        if fit.nobs <= fit.rank and not fit.variables.absorbed:
            rows = "is 1 row" if fit.nobs == 1 else f"are {fit.nobs:,} rows"
            cause = f"there {rows} for {len(fit.names):,} terms, and in them {cause}"
        if singular == "error":
            remedy = Option("singular", "drop", "min_norm")
            raise BetahatError(f"X'X has no inverse: {cause}. Remove a term, or pass ", remedy, ".")
        warn(f"Aliased terms have no coefficient, because {cause}.")
    if solution.near_duplicates:
        warn(
            f"To seven digits, {_relations(describe(fit, solution.near_duplicates))}. The fit is "
            "exact, but these coefficients rest on the last digits of the data."
        )
    worst = fits[int(solution.error.argmax())]
    if worst.digits < FEW_DIGITS and is_swamped(worst):
        warn(
            f"A few values of the response dwarf the rest, so only {worst.digits} digits of the "
            "fit are certain. If they stand for a missing value, as 1e20 may, make them missing."
        )
    else:
        warn_of_few_digits(solution.error.max())


def _warn_of_lost_rows(fit: LinearFit) -> None:
    """Warn where the terms' missing values cost more rows than are left."""
    dropped, structure = fit.variables.moments.dropped, fit.variables.design.structure
    if sum(dropped.values()) <= fit.nobs:
        return
    terms = {*structure.numerics[: -structure.responses], *(f.name for f in structure.factors)}
    if (lost := sum(dropped.get(missing_in(name), 0) for name in terms)) > fit.nobs:
        advice = advice_on_missing(dropped, terms)
        warn(f"{lost:,} rows lack a value of some term, and {fit.nobs:,} are left. {advice}")


def _refuse_underflow(variables: Variables) -> None:
    """Products this small have lost digits in being formed. A stored column is what it is."""
    if (exponents := variables.moments.scaling.exponents) is None:
        return
    design = by_name(variables.design)
    for column in np.flatnonzero(exponents < _UNDERFLOW):
        if (name := design.structure.numerics[column]) not in design.request.values:
            raise BetahatError(
                f"{name!r} is below 1e-290 in every row, where float64 cannot hold its digits. "
                "Change the units of the columns in it."
            )


def _refuse_out_of_range(fit: LinearFit) -> None:
    """A response at 1e-170 on a term at 1e160 has a coefficient that would be reported as 0."""
    errors = np.sqrt(fit.solution.variances * fit.residual_squares / max(fit.df_resid, 1))
    sizes = np.abs(fit.solution.coef[fit.response]) + errors
    for what, values in (("coefficient", sizes), ("standard error", errors)):
        terms = np.setdiff1d(np.flatnonzero(values), fit.undefined).astype(np.intp)
        powers = np.log10(values[terms]) + fit.coefficient_unit[terms].log / np.log(10)
        if np.abs(powers).max(initial=0) > _LARGEST_POWER:
            worst = np.abs(powers).argmax()
            raise BetahatError(
                f"The {what} of {fit.names[terms[worst]]!r} is of the order of "
                f"1e{powers[worst]:.0f}, and must lie between 1e-{_LARGEST_POWER} and "
                f"1e{_LARGEST_POWER}. Change the units of that term or of the response."
            )


def _relations(relations: dict[str, str]) -> str:
    said = "; ".join(f"{term} = {sum_}" for term, sum_ in list(relations.items())[:_MOST_NAMED])
    return (
        said
        if len(relations) <= _MOST_NAMED
        else f"{said}; and {len(relations) - _MOST_NAMED:,} more"
    )
