"""Everything that least squares needs from some rows, in a form that adds."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any, NoReturn

from betahat.data.labels import spell
from betahat.errors import BetahatError, listing
from betahat.inference.updating import Measured, combine
from betahat.results.by_response import ByResponse, one_or_several
from betahat.results.fit import Fit

if TYPE_CHECKING:
    from betahat.results.selection import RidgePath, Subsets


class Moments:
    """[X y]'W[X y] for a formula. It never changes; `+` adds more rows."""

    __slots__ = ("measured",)
    measured: Measured

    def __init__(self, measured: Measured) -> None:
        object.__setattr__(self, "measured", measured)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("Moments cannot be changed. Adding them with + gives new ones.")

    def __reduce__(self) -> tuple[type, tuple[Measured]]:
        return Moments, (self.measured,)

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self.measured.design.formula

    @property
    def nobs(self) -> int:
        """Rows used, each counted by its frequency."""
        return self.measured.moments.nobs

    @property
    def dropped(self) -> dict[str, int]:
        """Rows left out, counted by reason."""
        return dict(sorted(self.measured.moments.dropped.items()))

    def __add__(self, other: Moments) -> Moments:
        if not isinstance(other, Moments):
            raise BetahatError(
                f"Moments add only to other moments, not to a {type(other).__name__}. "
                "Make them with betahat.moments(formula, data)."
            )
        return Moments(combine(self.measured, other.measured))

    def __radd__(self, other: Any) -> Moments:
        starts_a_sum = isinstance(other, int) and other == 0
        return self if starts_a_sum else self + other

    def fit(self, formula: str | None = None, *, singular: str = "drop") -> Fit | ByResponse[Fit]:
        """A Fit, or a mapping of them by response. A `formula` takes only some of the variables."""
        measured = self.measured
        if formula is not None:
            from betahat.selection import select

            measured = Measured(*select(measured.design, measured.moments, formula))
        return one_or_several([Fit(model) for model in measured.fit(singular)])

    def ridge(self, alpha: Any) -> RidgePath | ByResponse[RidgePath]:
        """Ridge regression for one penalty or a list of them. The intercept is not penalised."""
        from betahat.results.selection import RidgePath
        from betahat.selection import ridge_path

        paths = ridge_path(self.measured.design, self.measured.moments, alpha)
        return one_or_several([RidgePath(path) for path in paths])

    def best_subsets(self, criterion: str = "bic") -> Subsets | ByResponse[Subsets]:
        """The best terms by "bic" or "aic": exact up to 25 terms, and stepwise beyond."""
        from betahat.results.selection import Subsets
        from betahat.selection import best_subsets

        searches = best_subsets(self.measured.design, self.measured.moments, criterion)
        return one_or_several([Subsets(search) for search in searches])

    def save(self, path: str | PathLike[str]) -> None:
        """Write the moments to a JSON file. `betahat.load` reads it."""
        from betahat.storage import save_moments

        save_moments(self.measured, path)

    def __repr__(self) -> str:
        design, moments = self.measured.design, self.measured.moments
        lines = [f"Moments of {design.formula!r:.200} on {self.nobs:,} rows"]
        for option in ("weights", "frequency", "subset"):
            if (column := getattr(design.roles, option)) is not None:
                lines.append(f"{option}: {column!r}")
        for factor, tally in zip(design.structure.factors, moments.tallies, strict=False):
            lines.append(f"levels of {factor.name!r}: {listing(spell(tally.levels), 5)}")
        lines += [f"dropped: {count:,} for {reason!r}" for reason, count in self.dropped.items()]
        return "\n  ".join([*lines, "Add more with +, or call fit, ridge, best_subsets or save."])
