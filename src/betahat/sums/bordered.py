"""The moments of a matrix of many responses, in time and memory proportional to their number."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.data.batch import Batch
from betahat.data.dataset import Dataset
from betahat.data.fold import Fold
from betahat.data.rows import complete_rows
from betahat.data.structure import Structure
from betahat.numerics import tuning
from betahat.numerics.bordered import BorderedEquations, bordered_gram
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import NormalEquations
from betahat.sums.cross_products import choose_shift, in_range, log_weights
from betahat.sums.moments import Moments
from betahat.sums.scaling import Scaling

_SAMPLE = 32  # rows whose mean is the shift


@dataclass(frozen=True, slots=True)
class BorderedMoments:
    """From fast products, of rows that are all complete."""

    shift: np.ndarray
    sums: Double  # [1 X]'W[1 X Y], and then a row with each column's sum of squares
    rounding: np.ndarray
    nobs: int
    log_weights: float
    weight_squares: float

    def merge(self, later: "BorderedMoments") -> "BorderedMoments":
        return replace(
            self,
            sums=self.sums + later.sums,
            rounding=np.hypot(self.rounding, later.rounding),
            nobs=self.nobs + later.nobs,
            log_weights=self.log_weights + later.log_weights,
            weight_squares=self.weight_squares + later.weight_squares,
        )

    def of_responses(self, chosen: range, structure: Structure) -> Moments:
        """The moments of some of the responses, whose products with each other are left at zero."""
        width = len(self.sums) - 1
        own = np.arange(width, width + len(chosen))
        columns = np.concatenate([np.arange(width), own + chosen.start])
        sums, gram = self.sums[:, columns], Double.zeros(len(columns), len(columns))
        gram[:width], gram[width:, :width] = sums[:-1], sums[:-1, width:].T
        gram[own, own] = sums[-1, width:]
        return Moments(
            structure,
            Scaling(self.shift[columns]),
            gram,
            self.rounding[columns],
            self.nobs,
            self.log_weights,
            weight_concentration=self.weight_squares / float(sums.high[0, 0]) ** 2,
        )

    def equations_of_all(self, first: NormalEquations) -> BorderedEquations:
        """The equations of all the responses, from those of the first, which may be penalised."""
        terms, width, sums = first.terms, len(self.sums) - 1, self.sums
        rounding = float((self.rounding / (sums.high[-1] + 1e-300)).max())
        return BorderedEquations(
            first.gram[:terms, :terms],
            terms,
            first.nobs,
            rounding,
            first.constant_column,
            None if first.shift is None else Double(self.shift),
            unevenness=first.unevenness,
            sums=(sums[width - terms : -1, width:].T, sums[-1, width:]),
        )


@np.errstate(all="ignore")
def bordered_moments(data: Dataset) -> BorderedMoments | None:
    """Of a design that reads X and y as matrices. None where blocks of responses serve better.

    They do for few responses, and for whatever needs care: missing values, extreme sizes, values
    longer than float64, or a constant column of the user's own.
    """
    design, source, structure = data.design, data.source, data.structure
    width, size = len(structure.numerics) - structure.responses, source.rows or 0
    if not tuning.worth_bordering(size, width, structure.responses) or not source.in_memory:
        return None
    if source.on_device() or not (head := source.head(design.request, size)):
        return None
    whole = complete_rows(design.encode(head), design, check_numbers=False)
    if whole.kept is not None or whole.block.strips[-1].low is not None:
        return None
    shift = np.zeros(len(structure.numerics))
    if structure.intercept:
        shift = choose_shift(whole.working(shift, None, False), structure, _SAMPLE)

    @np.errstate(all="ignore")
    def start(batch: Batch) -> BorderedMoments:
        rows = complete_rows(design.encode(batch), design, check_numbers=False)
        *terms, responses = rows.block.strips
        working = replace(
            rows.working(shift[:width], None, False), strips=tuple(terms), salt=batch.start
        )
        sums, weights = bordered_gram(working, responses.high, shift[width:]), working.weights
        squares = 0.0 if weights is None else float(weights @ weights)
        return BorderedMoments(shift, *sums, rows.nobs, log_weights(rows), squares)

    moments = source.run(design.request, Fold(start, BorderedMoments.merge))
    square = moments.sums[:width, :width]
    for part in (square.high, square.low):  # the two triangles were rounded differently
        np.copyto(part, part.T, where=np.tri(width, dtype=bool))
    return moments if in_range(moments.sums.high[-1] + moments.sums.high[0, 0] * shift**2) else None
