"""Cross-products that involve factors, as sums by cell.

The product of two indicator columns is the indicator of a cell of all their factors together. So
for each set of factors that two parts of the design span, one table holds every cell that occurs,
and in it the sums of the products of the parts' numeric columns. No dummy column is ever made.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from betahat.data.labels import Labels, cross, unite
from betahat.data.structure import CONSTANT, Structure
from betahat.numerics.double import Double
from betahat.numerics.products import cell_sums
from betahat.numerics.working_rows import WorkingRows

FactorSet = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Pairs:
    """The products of numeric columns that one table sums. The left ones are never shifted."""

    position: dict[tuple[int, int], int]
    left: np.ndarray
    right: np.ndarray

    def grid(self, left: Sequence[int], right: Sequence[int]) -> np.ndarray:
        return np.array([[self.position[a, b] for b in right] for a in left])


@lru_cache(maxsize=64)
def plan(structure: Structure) -> tuple[dict[FactorSet, Pairs], np.ndarray]:
    """The tables that a design needs, and which numeric columns it may shift."""
    wanted: dict[FactorSet, dict[tuple[int, int], None]] = {}
    shiftable = np.ones(len(structure.numerics), bool)
    shiftable[CONSTANT] = False
    parts = [part for part in structure.parts if part.factors]
    for index, part in enumerate(parts):
        shiftable[list(part.numerics)] = False
        others = [(other.factors, other.numerics) for other in parts[: index + 1]]
        for factors, numerics in [((), tuple(range(len(shiftable)))), *others]:
            pairs = wanted.setdefault(factor_set(part.factors, factors), {})
            pairs.update(dict.fromkeys(product(part.numerics, numerics)))
    tables = {
        factors: Pairs({pair: i for i, pair in enumerate(pairs)}, *np.array(list(pairs)).T)
        for factors, pairs in wanted.items()
    }
    return tables, shiftable


def factor_set(first: FactorSet, second: FactorSet) -> FactorSet:
    return tuple(sorted({*first, *second}))


@dataclass(frozen=True, slots=True)
class CellTable:
    cells: np.ndarray  # factors x cells: codes into each factor's tally
    sums: Double  # cells x pairs

    @staticmethod
    def of(rows: WorkingRows, factors: Sequence[Labels], pairs: Pairs, exact: bool) -> "CellTable":
        codes, cells = cross(*factors)
        return CellTable(
            cells, cell_sums(rows, codes, cells.shape[1], pairs.left, pairs.right, exact)
        )

    def merge(
        self, later: "CellTable", recodings: Sequence[np.ndarray], sizes: Sequence[int]
    ) -> "CellTable":
        """`recodings` turn the later table's codes into ours, for factors of `sizes` levels."""
        recoded = [new[codes] for new, codes in zip(recodings, later.cells, strict=True)]
        keys, positions = unite(
            np.ravel_multi_index(tuple(self.cells), sizes), np.ravel_multi_index(recoded, sizes)
        )
        sums = Double.zeros(len(keys), self.sums.shape[1])
        sums[: len(self.sums)] = self.sums
        sums[positions] += later.sums
        return CellTable(np.array(np.unravel_index(keys, sizes)), sums)

    def moved(self, pairs: Pairs, moves: Double) -> "CellTable":
        """With `moves` added to the numeric columns."""
        changed = np.flatnonzero(moves.high[pairs.right])
        plain = [pairs.position[a, CONSTANT] for a in pairs.left[changed].tolist()]
        sums = self.sums.copy()
        sums[:, changed] += self.sums[:, plain] * moves[pairs.right[changed]]
        return CellTable(self.cells, sums)
