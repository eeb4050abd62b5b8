"""The moments of some of a design's columns.

Their X'WX is a block of the wide one, and their sums by cell are totals of the wide one's cells.
"""

from dataclasses import replace

import numpy as np

from betahat.data.labels import Labels
from betahat.data.structure import Structure
from betahat.numerics.double import Double
from betahat.sums.cells import CellTable, Pairs, plan
from betahat.sums.group_sums import LabelledSums
from betahat.sums.moments import Moments


class LacksInteraction(LookupError):
    """The wide moments have no sums by cell of the factors that it names."""


def narrowed_moments(moments: Moments, structure: Structure) -> Moments:
    wide = moments.structure
    columns = _numeric_positions(wide, structure)
    scaling = moments.scaling
    exponents = None if scaling.exponents is None else scaling.exponents[columns]
    block = replace(
        moments,
        structure=structure,
        scaling=replace(scaling, shift=scaling.shift[columns], exponents=exponents),
        gram=moments.gram[np.ix_(columns, columns)],
        precision=moments.precision and moments.precision.narrowed(columns),
        rounding=moments.rounding[columns],
        tallies=(),
        tables={},
    )
    if not moments.nobs or not structure.factors:
        return block

    names = [factor.name for factor in wide.factors]
    factors = [names.index(factor.name) for factor in structure.factors]
    tables = {}
    for key, pairs in plan(structure)[0].items():
        table = _table(moments, [factors[f] for f in key], pairs, columns)
        if table is None:
            crossed = ":".join(structure.factors[f].name for f in key)
            raise LacksInteraction(crossed)
        tables[key] = table
    return replace(block, tallies=tuple(moments.tallies[f] for f in factors), tables=tables)


def _numeric_positions(wide: Structure, structure: Structure) -> np.ndarray:
    """Each column's place among the wide ones. A name may be there as regressor and as response."""
    last = {name: at for at, name in enumerate(wide.numerics)}
    first = {name: at for at, name in reversed(list(enumerate(wide.numerics)))}
    regressors = structure.numerics[: -structure.responses]
    return np.array([first[n] for n in regressors] + [last[n] for n in structure.response_names])


def _table(
    moments: Moments, factors: list[int], pairs: Pairs, columns: np.ndarray
) -> CellTable | None:
    """Sums by cell of these factors, from the smallest tables that hold them."""
    wanted = list(zip(columns[pairs.left].tolist(), columns[pairs.right].tolist(), strict=True))
    missing, result = set(range(len(wanted))), None
    for key, held in sorted(plan(moments.structure)[0].items(), key=lambda item: len(item[0])):
        if not set(factors) <= set(key):
            continue
        position = {(b, a): at for (a, b), at in held.position.items()} | held.position
        found = sorted(at for at in missing if wanted[at] in position)
        if not found:
            continue
        table = moments.tables[key]
        labels = tuple(map(Labels, table.cells, (moments.tallies[f].levels for f in key)))
        by_cell = LabelledSums(labels, table.sums[:, [position[wanted[at]] for at in found]])
        labels, sums = by_cell.by(*map(key.index, factors))
        if result is None:
            codes = np.array([each.codes for each in labels])
            result = CellTable(codes, Double.zeros(len(sums), len(wanted)))
        result.sums[:, found] = sums
        missing.difference_update(found)
    return None if missing else result
