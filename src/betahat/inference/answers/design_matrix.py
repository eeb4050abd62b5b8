"""X itself, dense, which no fit ever forms."""

from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.data.rows import complete_rows
from betahat.inference.model import Model
from betahat.inference.prediction.gaps import Gaps, find_gaps
from betahat.inference.prediction.new_rows import NewRows
from betahat.inference.terms import term_columns
from betahat.sums.basis import Basis
from betahat.sums.layout import layout_of
from betahat.sums.scaling import Scaling


def design_matrix(model: Model, new: Any) -> Any:
    """A frame of the terms, without absorbed effects. A row that cannot be coded is NaN."""
    if new is None:
        data = model.fit.variables.data("design_matrix() without new data")
        design, source = data.design, data.source
    else:
        design, source = NewRows(new, model.design).read_by(model.prediction_design)
    layout = layout_of(model.moments)
    basis = Basis(layout, Scaling(np.zeros(len(layout.structure.numerics))))
    terms, size, gaps = term_columns(model, layout), source.rows, Gaps(lazy=source.distributed)

    def rows_of(batch: Batch) -> np.ndarray:
        complete = complete_rows(design.encode(batch), design)
        rows = basis.encode(complete, size, refuse_unseen=False)
        raw = rows.expanded(layout, rows.working.rounded(slice(0, complete.size)))
        return gaps.blank(raw[terms].T, find_gaps(design, rows), complete)

    matrix = source.per_row(design.request, rows_of, tuple(model.names))
    gaps.announce()
    if not isinstance(matrix, np.ndarray):
        return matrix
    import pandas as pd

    return pd.DataFrame(matrix, source.index, model.names)
