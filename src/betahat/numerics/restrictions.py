"""Which of the restrictions R beta = q add something to those before them."""

from dataclasses import dataclass

import numpy as np

from betahat.numerics.double import Double
from betahat.numerics.unit import Unit

_ROUNDING = 1e-13  # of the numbers that cancelled: what writing them as decimals can explain


@dataclass(frozen=True, slots=True)
class Reduced:
    rows: Double  # [R q], in which no row has the leading term of an earlier one
    independent: np.ndarray  # which rows are not combinations of earlier ones
    contradictory: np.ndarray  # which are such combinations on the left, but not on the right


def reduce_restrictions(rows: np.ndarray, spreads: Unit) -> Reduced:
    """Gaussian elimination on [R q], for coefficients that vary by about their `spreads`.

    Each row leads with the term that varies most in it, so that none hides a smaller one.
    """
    reduced, sizes = Double(rows.copy()), np.abs(rows)
    independent = np.zeros(len(rows), bool)
    for index in range(len(rows)):
        row = reduced[index]
        row[np.abs(row.high) <= _ROUNDING * sizes[index]] = 0.0
        if not len(terms := np.flatnonzero(row.high[:-1])):
            continue
        independent[index] = True
        lead = terms[np.argmax(np.frexp(row.high[terms])[1] + spreads.exponent[terms])]
        if len(later := index + 1 + np.flatnonzero(reduced.high[index + 1 :, lead])):
            columns = np.append(terms, -1)
            cells = np.ix_(later, columns)
            change = (reduced[later, lead] / row[lead])[:, None] * row[columns]
            reduced[cells] -= change
            sizes[cells] = np.maximum(sizes[cells], np.abs(change.high))
            reduced[later, lead] = 0.0
    return Reduced(reduced, independent, ~independent & (reduced.high[:, -1] != 0))
