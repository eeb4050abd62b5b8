"""Everything that least squares needs from the rows: [1 X y]'W[1 X y], in double-double.

The columns are shifted towards their means and, where their squares would leave float64's range,
scaled by powers of two. Moments of different rows add, once both are in the same units.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from betahat.data.levels import Tally, check_width
from betahat.data.structure import Structure
from betahat.numerics.arithmetic import two_sum
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import sheared
from betahat.sums.cells import CellTable, FactorSet, plan
from betahat.sums.precision import Precision
from betahat.sums.scaling import Scaling

_NEVER_LARGEST = -10_000


@dataclass(frozen=True, slots=True)
class Moments:
    structure: Structure
    scaling: Scaling
    gram: Double  # of Structure.numerics
    rounding: np.ndarray  # entry (i, j) is good to about sqrt(rounding_i rounding_j)
    nobs: int
    log_weights: float = 0.0  # their sum, for the likelihood
    dropped: dict[str, int] = field(default_factory=dict)
    tallies: tuple[Tally, ...] = ()  # one for each factor
    tables: dict[FactorSet, CellTable] = field(default_factory=dict)
    precision: Precision | None = None  # known where a fit's own rows were summed exactly
    weight_concentration: float = 0.0  # sum w^2 / (sum w)^2, where weighted rows were summed fast

    @property
    def relative_rounding(self) -> float:
        return float((self.rounding / (self.gram.high.diagonal() + 1e-300)).max())

    @property
    def means(self) -> np.ndarray:
        """The weighted mean of each numeric column, in the user's units."""
        sums = self.gram.high[0]
        return self.scaling.unit(slice(None)) * (sums / sums[0]) + self.scaling.shift

    def rescaled(self, scaling: Scaling) -> "Moments":
        """The same moments with another shift and scale."""
        if scaling is self.scaling:
            return self
        gram, rounding, tables = self.gram, self.rounding, self.tables
        pairs = plan(self.structure)[0] if tables else {}
        by = self.scaling.scales - scaling.scales
        weight_by = self.scaling.weight_exponent - scaling.weight_exponent
        if weight_by or by.any():
            gram = gram.ldexp(by[:, None] + by + weight_by)
            rounding = np.ldexp(rounding, 2 * by + weight_by)
            tables = {
                key: CellTable(
                    table.cells,
                    table.sums.ldexp(by[pairs[key].left] + by[pairs[key].right] + weight_by),
                )
                for key, table in tables.items()
            }
        moves = Double(
            *two_sum(np.ldexp(self.scaling.shift, -scaling.scales), -scaling.working_shift)
        )
        if moves.high.any():
            gram = sheared(gram, 0, moves)
            rounding = (np.sqrt(rounding) + np.abs(moves.high) * np.sqrt(rounding[0])) ** 2
            tables = {key: table.moved(pairs[key], moves) for key, table in tables.items()}
        return replace(self, scaling=scaling, gram=gram, rounding=rounding, tables=tables)

    def merge(self, later: "Moments") -> "Moments":
        dropped = dict(Counter(self.dropped) + Counter(later.dropped))
        if not self.nobs or not later.nobs:
            return replace(self if self.nobs else later, dropped=dropped)
        scaling = _common_scaling(self, later)
        first, second = self.rescaled(scaling), later.rescaled(scaling)
        merged = [a.merge(b) for a, b in zip(first.tallies, second.tallies, strict=True)]
        tallies = tuple(tally for tally, _ in merged)
        if tallies:
            check_width(self.structure, tallies)
        tables = {
            key: table.merge(
                second.tables[key],
                [merged[f][1] for f in key],
                [len(tallies[f].levels) for f in key],
            )
            for key, table in first.tables.items()
        }
        share = float(first.gram.high[0, 0] / (first.gram.high[0, 0] + second.gram.high[0, 0]))
        return Moments(
            self.structure,
            scaling,
            first.gram.plus_in_bands(second.gram),
            np.hypot(first.rounding, second.rounding),
            self.nobs + later.nobs,
            self.log_weights + later.log_weights,
            dropped,
            tallies,
            tables,
            self.precision and later.precision and self.precision.merge(later.precision),
            self.weight_concentration * share**2 + later.weight_concentration * (1 - share) ** 2,
        )


def _common_scaling(first: Moments, second: Moments) -> Scaling:
    """The larger scales, and the shift of whichever has more weight."""
    if first.scaling is second.scaling:
        return first.scaling
    both = (first, second)
    heavier = max(
        both, key=lambda m: np.log2(m.gram.high[0, 0] + 1e-300) + m.scaling.weight_exponent
    )
    weight_exponent = max(m.scaling.weight_exponent for m in both)
    if first.scaling.exponents is None and second.scaling.exponents is None:
        same = weight_exponent == heavier.scaling.weight_exponent
        return heavier.scaling if same else Scaling(heavier.scaling.shift, None, weight_exponent)
    # A column of zeros has no scale of its own.
    scales = [
        np.where(
            (m.gram.high.diagonal() > 0) | (m.scaling.shift != 0), m.scaling.scales, _NEVER_LARGEST
        )
        for m in both
    ]
    exponents = np.maximum(*scales)
    exponents[exponents == _NEVER_LARGEST] = 0
    return Scaling(heavier.scaling.shift, exponents, weight_exponent)
