"""A few rows of X and y, chosen so that the coding of each column can be seen."""

from typing import NamedTuple

import numpy as np

from betahat.data.batch import Batch
from betahat.data.rows import Rows
from betahat.inference.answers.predictors import term_columns
from betahat.inference.fitted_rows import FittedRows
from betahat.inference.model import Model
from betahat.numerics.double import Double
from betahat.sums.basis import Basis
from betahat.sums.layout import layout_of
from betahat.sums.scaling import Scaling

_MOST_WHOLE = 12  # rows that are all shown
_FIRST = 3
_MOST_SEARCHED = 200_000


class Excerpt(NamedTuple):
    rows: np.ndarray  # positions in the data, dropped rows included
    places: np.ndarray  # positions among the rows used
    values: np.ndarray  # rows x (the terms, then y less any offset)
    ends: bool  # whether its last row is the last one used

    def chosen(self) -> "Excerpt":
        """The first rows and the last, and the first at which each term is 0, over it and under."""
        if len(self.rows) <= _MOST_WHOLE and self.places.max(initial=0) < _MOST_WHOLE:
            return self
        terms = self.values[:, :-1]
        coded = (terms == 0).any(0)
        firsts = [found.argmax(0) for found in (terms == 0, terms > 0, (terms < 0) & coded)]
        kept = np.unique(np.concatenate([np.arange(_FIRST), *firsts, [len(self.rows) - 1]]))
        return Excerpt(self.rows[kept], self.places[kept], self.values[kept], self.ends)


def excerpt(model: Model, terms: list[int]) -> Excerpt:
    """Of the terms at these positions. Only the start of large data is read."""
    layout = layout_of(model.moments)
    columns = np.append(term_columns(model, layout)[terms], layout.terms + model.fit.response)
    basis = Basis(layout, Scaling(np.zeros(len(layout.structure.numerics))))
    picks = basis.prepare(Double((columns[:, None] == np.arange(layout.size)).astype(float)), False)

    def visit(batch: Batch, rows: Rows, _: np.ndarray) -> tuple[Excerpt, int, int]:
        pieces = [values for _, values in basis.encode(rows, None).times(picks)]
        places, values = np.arange(rows.size), np.vstack([np.empty((0, len(columns))), *pieces])
        part = Excerpt(places if rows.kept is None else rows.kept, places, values, True)
        return part.chosen(), batch.size, rows.size

    parts, read, used = [], 0, 0
    for part, size, count in FittedRows(model, "X").each(visit):
        if ends := used <= _MOST_SEARCHED:
            parts.append((part.rows + read, part.places + used, part.values))
            read, used = read + size, used + count
        else:
            break
    positions, places, values = map(np.concatenate, zip(*parts, strict=True))
    return Excerpt(positions, places, values, ends).chosen()
