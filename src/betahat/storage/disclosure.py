"""Which single rows can be worked out from saved sums."""

from collections.abc import Iterator

import numpy as np

from betahat.data.labels import spell
from betahat.data.structure import CONSTANT
from betahat.inference.model import Model
from betahat.sums.cells import plan
from betahat.sums.moments import Moments


def lone_rows(moments: Moments) -> Iterator[str]:
    """The levels, interaction cells and 0/1 columns that have one row.

    Sums do not count the rows of the last two, so under weights only levels are found.
    """
    structure = moments.structure
    names = [
        [f"{factor.name}[{level}]" for level in spell(tally.levels)]
        for factor, tally in zip(structure.factors, moments.tallies, strict=False)
    ]
    for levels, tally in zip(names, moments.tallies, strict=True):
        yield from (levels[at] for at in np.flatnonzero(tally.counts == 1))
    if moments.gram.high[0, 0] != moments.nobs:
        return
    crossed = {tuple(sorted(part.factors)) for part in structure.parts if part.factors[1:]}
    for key in sorted(crossed & moments.tables.keys()):
        table, counts = moments.tables[key], plan(structure)[0][key].position.get((CONSTANT,) * 2)
        for cell in table.cells.T[table.sums.high[:, counts] == 1] if counts is not None else ():
            yield ":".join(names[factor][code] for factor, code in zip(key, cell, strict=True))
    gram = moments.rescaled(moments.scaling.unshifted()).gram.high
    regressors = slice(1, len(gram) - structure.responses)
    single = np.isclose(gram[0], 1, 1e-9) & np.isclose(gram.diagonal(), 1, 1e-9)
    yield from np.array(structure.numerics[regressors], object)[single[regressors]]


def of_leverage_one(model: Model) -> int:
    """How many rows the covariance holds apart, for having a leverage of one or near it."""
    apart = model.covariance.undefined, model.covariance.outlying
    return sum(len(rows) for rows in apart if rows is not None)
