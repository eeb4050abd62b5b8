"""Everything that least squares needs from the rows: [1 X y]'W[1 X y], in double-double.

The columns are shifted towards their means and, where their squares would leave float64's range,
scaled by powers of two. Moments of different rows add, once both are in the same units.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from betahat.core.cells import CellTable, FactorSet, plan
from betahat.core.levels import Tally, check_width
from betahat.core.structure import Structure
from betahat.numerics.arithmetic import two_sum
from betahat.numerics.double import Double

_NEVER_LARGEST = -10_000


@dataclass(frozen=True, slots=True)
class Units:
    """Column j is (x_j - shift_j) / 2^exponents_j, and a weight is w / 2^weight_exponent."""

    shift: np.ndarray
    exponents: np.ndarray | None = None  # None: all zero
    weight_exponent: int = 0  # even

    @property
    def scales(self) -> np.ndarray:
        return np.zeros(len(self.shift), np.intc) if self.exponents is None else self.exponents

    @property
    def working_shift(self) -> np.ndarray:
        return self.shift if self.exponents is None else np.ldexp(self.shift, -self.exponents)


@dataclass(frozen=True, slots=True)
class Moments:
    structure: Structure
    units: Units
    gram: Double  # of Structure.numerics
    rounding: np.ndarray  # entry (i, j) is good to about sqrt(rounding_i rounding_j)
    nobs: int
    log_weights: float = 0.0  # their sum, for the likelihood
    dropped: dict[str, int] = field(default_factory=dict)
    tallies: tuple[Tally, ...] = ()  # one for each factor
    tables: dict[FactorSet, CellTable] = field(default_factory=dict)

    @property
    def relative_rounding(self) -> float:
        return float((self.rounding / (self.gram.high.diagonal() + 1e-300)).max())

    def in_units(self, units: Units) -> "Moments":
        """The same moments with another shift and scale."""
        if units is self.units:
            return self
        gram, rounding, tables = self.gram, self.rounding, self.tables
        pairs = plan(self.structure)[0] if tables else {}
        by = self.units.scales - units.scales
        weight_by = self.units.weight_exponent - units.weight_exponent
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
        moves = Double(*two_sum(np.ldexp(self.units.shift, -units.scales), -units.working_shift))
        if len(moved := np.flatnonzero(moves.high)):
            gram = gram.copy()
            gram[:, moved] += gram[:, :1] * moves[moved]
            gram[moved] += moves[moved, None] * gram[0]
            rounding = (np.sqrt(rounding) + np.abs(moves.high) * np.sqrt(rounding[0])) ** 2
            tables = {key: table.moved(pairs[key], moves) for key, table in tables.items()}
        return replace(self, units=units, gram=gram, rounding=rounding, tables=tables)

    def merge(self, later: "Moments") -> "Moments":
        dropped = dict(Counter(self.dropped) + Counter(later.dropped))
        if not self.nobs or not later.nobs:
            return replace(self if self.nobs else later, dropped=dropped)
        units = _common_units(self, later)
        first, second = self.in_units(units), later.in_units(units)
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
        return Moments(
            self.structure,
            units,
            first.gram.plus_in_bands(second.gram),
            np.hypot(first.rounding, second.rounding),
            self.nobs + later.nobs,
            self.log_weights + later.log_weights,
            dropped,
            tallies,
            tables,
        )


def _common_units(first: Moments, second: Moments) -> Units:
    """The larger scales, and the shift of whichever has more weight."""
    if first.units is second.units:
        return first.units
    both = (first, second)
    heavier = max(both, key=lambda m: np.log2(m.gram.high[0, 0] + 1e-300) + m.units.weight_exponent)
    weight_exponent = max(m.units.weight_exponent for m in both)
    if first.units.exponents is None and second.units.exponents is None:
        same = weight_exponent == heavier.units.weight_exponent
        return heavier.units if same else Units(heavier.units.shift, None, weight_exponent)
    # A column of zeros has no scale of its own.
    scales = [
        np.where(
            (m.gram.high.diagonal() > 0) | (m.units.shift != 0), m.units.scales, _NEVER_LARGEST
        )
        for m in both
    ]
    exponents = np.maximum(*scales)
    exponents[exponents == _NEVER_LARGEST] = 0
    return Units(heavier.units.shift, exponents, weight_exponent)
