"""One pass over the rows for any number of scatter plots, in memory that no row count changes.

Every row is counted in a grid for each plot. While the rows are few they are all kept as well,
and after that only the extreme ones.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.data.batch import Batch
from betahat.inference.model import Model
from betahat.sums.basis import DesignRows
from betahat.views.charts.density import Bins, Histogram, count
from betahat.views.charts.focus import Focus, numeric_column
from betahat.views.charts.geometry import Geometry

MOST_DOTS = 1500
EXTREMES = 20  # rows kept at each extreme
_STRIDE = 32

Pair = tuple[str, str]
Columns = dict[str, np.ndarray]


@dataclass(frozen=True, slots=True)
class Scatter:
    """Columns are in the user's units, and have the names that `Scatterer` gives them."""

    rows: int  # of the input, the dropped ones too
    used: int
    kept: Columns  # "row" is the position in the input
    grids: Mapping[Pair, Histogram]
    central: tuple[float, Batch] | None  # the row of least leverage, after that leverage

    @property
    def complete(self) -> bool:
        """Whether every used row is kept."""
        return self.used <= MOST_DOTS

    def merge(self, later: "Scatter") -> "Scatter":
        moved = later.kept | {"row": later.kept["row"] + self.rows}
        kept = {name: np.concatenate([values, moved[name]]) for name, values in self.kept.items()}
        if (used := self.used + later.used) > MOST_DOTS:
            extreme = _extreme_rows(kept)
            kept = {name: values[extreme] for name, values in kept.items()}
        grids = {**self.grids, **later.grids}
        for pair in self.grids.keys() & later.grids.keys():
            grids[pair] = self.grids[pair].merge(later.grids[pair])
        centrals = (each for each in (self.central, later.central) if each)
        central = min(centrals, key=lambda each: each[0], default=None)
        return Scatter(self.rows + later.rows, used, kept, grids, central)


def _extreme_rows(columns: Columns) -> np.ndarray:
    standardised = columns["standardised"]
    scores = (standardised, -standardised, columns["leverage"], columns["influence"])
    return np.unique(np.concatenate([largest(score, EXTREMES) for score in scores]))


def largest(scores: np.ndarray, most: int) -> np.ndarray:
    """Positions of the largest scores, from the top; the earlier of equals wins, and NaN never."""
    floor, thinned = -np.inf, scores[::_STRIDE]
    thinned = thinned[~np.isnan(thinned)]
    if len(thinned) > most:
        floor = np.partition(thinned, -most)[-most]
    above = np.flatnonzero(scores > floor)
    if len(above) < most:
        above = np.append(above, np.flatnonzero(scores == floor)[:most])
    return above[np.argsort(-scores[above], kind="stable")[:most]]


def partial_pair(term: int) -> Pair:
    return f"term {term}", f"response {term}"


class Scatterer:
    """Visits rows for the plots of `pairs`. It holds no source, so it can travel.

    Its columns are "fitted", "residual", "weighted", "standardised", "root", "leverage" and
    "influence" (Cook's distance); "x" and "group" for a focus; and each term's `partial_pair`.
    """

    def __init__(
        self, model: Model, pairs: Sequence[Pair], focus: Focus | None, terms: Sequence[int]
    ) -> None:
        estimate, plain = model.fit, not (model.absorbed or model.instrumented)
        self.pairs, self.focus = [*pairs, *map(partial_pair, terms)], focus
        self.geometry = Geometry(estimate, terms, leverages=plain and estimate.rank > 0)
        self.response = int(estimate.layout.numerics[estimate.response_column])
        self.exponent, self.parameters = (
            estimate.response_unit.exponent,
            max(estimate.parameters, 1),
        )
        self.weight_scale = 2.0 ** (estimate.variables.scaling.weight_exponent // 2)
        self.sigma = math.sqrt(estimate.residual_variance) or math.nan
        self.terms, self.slopes = terms, model.coef[list(terms)]
        self.term_exponents = self.exponent - estimate.coefficient_unit.exponent[list(terms)]

    @np.errstate(all="ignore")
    def __call__(self, encoded: DesignRows, errors: np.ndarray) -> Scatter:
        part, columns = encoded.complete, self._columns(encoded, errors)
        axes = {name: Bins.of(columns[name]) for name in {name for p in self.pairs for name in p}}
        grids = {
            (x, y): count(
                columns[x], columns[y], (across, up), part.frequency, encoded.working.compiled
            )
            for x, y in self.pairs
            if (across := axes[x]) and (up := axes[y])
        }
        chosen = np.arange(part.size) if part.size <= MOST_DOTS else _extreme_rows(columns)
        kept = {name: values[chosen] for name, values in columns.items()}
        kept["row"] = chosen if part.kept is None else part.kept[chosen]
        kept["count"] = np.ones(len(chosen)) if part.frequency is None else part.frequency[chosen]
        central = None
        if self.focus:
            kept["group"] = self.focus.groups(part.subset(chosen))
            if part.size:
                least = np.array([columns["leverage"].argmin()])
                central = float(columns["leverage"][least[0]]), self.focus.row(part.subset(least))
        return Scatter(part.block.size, part.size, kept, grids, central)

    def _columns(self, encoded: DesignRows, errors: np.ndarray) -> Columns:
        part, weights = encoded.complete, encoded.single_weights
        # One allocation, filled in place: fresh memory for each step costs more than its sums.
        work = np.empty((4 + 2 * len(self.terms), part.size))
        fitted, standardised, root, influence = work[:4]
        residual = weighted = np.ldexp(errors, self.exponent) if self.exponent else errors
        np.subtract(numeric_column(part, self.response), residual, fitted)
        if part.block.offset is not None:
            fitted += part.take(part.block.offset)
        leverage = self.geometry(encoded, work[4 : 4 + len(self.terms)])
        rest = np.subtract(1, leverage, influence)
        rest[rest <= 0] = np.nan
        np.multiply(errors, 1 / self.sigma, standardised)
        standardised /= np.sqrt(rest, root)
        if part.weights is not None:
            standardised *= (roots := np.sqrt(weights))
            weighted = residual * (roots * self.weight_scale)
        np.divide(leverage, rest, influence)
        influence *= np.square(standardised, root)
        influence *= 1 / self.parameters
        np.sqrt(np.abs(standardised, root), root)
        columns = {
            "fitted": fitted,
            "residual": residual,
            "weighted": weighted,
            "standardised": standardised,
            "root": root,
            "leverage": leverage,
            "influence": influence,
        }
        if self.focus:
            columns["x"] = self.focus.values(part)
        return columns | self._partials(residual, work[4:])

    def _partials(self, residual: np.ndarray, work: np.ndarray) -> Columns:
        """The first half of `work` holds what the other terms leave of each of these."""
        if not self.terms:
            return {}
        xs, ys = np.split(work, 2)
        if self.term_exponents.any():
            np.ldexp(xs, self.term_exponents[:, None], xs)
        np.multiply(xs, self.slopes[:, None], ys)
        ys += residual
        across, up = zip(*map(partial_pair, self.terms), strict=True)
        return dict(zip(across + up, work, strict=True))
