"""From one block of rows to its moments."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from betahat.data.batch import Batch
from betahat.data.block import Block
from betahat.data.design import Design
from betahat.data.fold import Fold, Source
from betahat.data.levels import Tally, check_width
from betahat.data.rows import Rows, complete_rows
from betahat.data.structure import MAX_COLUMNS, Structure
from betahat.numerics import products, tuning
from betahat.numerics.device import HOST
from betahat.numerics.double import Double
from betahat.numerics.pivots import nudged_pivots
from betahat.numerics.tuning import worth_compiling
from betahat.numerics.working_rows import WorkingRows
from betahat.sums.cells import CellTable, plan
from betahat.sums.moments import Moments
from betahat.sums.precision import Precision
from betahat.sums.scaling import Scaling

_SAMPLE = 256  # rows whose mean is the shift; it need only be near the true mean
_NEARLY_SINGULAR = 1e-13  # a smaller eigenvalue magnifies the kernel's rounding past a float64's
_SMALLEST, _LARGEST = 2.0**-200, 2.0**200  # sums of squares outside these are rescaled


@dataclass(frozen=True, slots=True)
class CrossProducts:
    """The fold that makes a design's moments."""

    design: Design
    exact: bool
    size: int | None  # rows in the whole source, which choose the kernel
    scaling: Scaling | None = None  # shared by all batches, which then add with no conversion
    final: bool = field(default=True, kw_only=True)  # no more exact pass can follow

    def over(self, source: Source) -> Moments:
        """One pass over the rows."""
        return (source.on_device() or source).run(self.design.request, Fold(self, Moments.merge))

    def __call__(self, batch: Batch) -> Moments:
        return self.of_block(self.design.block_of(batch), batch.start)

    def of_block(self, block: Block, salt: int = 0) -> Moments:
        return self._of_parts(block, lambda rows: [rows], salt)[0]

    def of_groups(self, block: Block, codes: np.ndarray, count: int, salt: int) -> list[Moments]:
        """The moments of the rows with each code. The first counts all the dropped rows."""
        return self._of_parts(block, lambda rows: rows.split(codes, count), salt)

    def _of_parts(
        self, block: Block, split: Callable[[Rows], Iterable[Rows]], salt: int
    ) -> list[Moments]:
        # Most data is complete, and the kernel shows at no cost where it is not.
        for checked in (True,) if block.excluded or block.offset is not None else (False, True):
            found: list[Moments] = []
            for at, rows in enumerate(split(complete_rows(block, self.design, checked))):
                options = self.exact, self.size, self.scaling, salt + 7919 * at
                if (moments := _moments(rows, self.design.structure, checked, *options)) is None:
                    break
                if self.exact and self.final and _needs_slicing(moments, rows, self.size):
                    moments = moments_of(rows, self.design.structure, True, 0, self.scaling)
                found.append(with_precision(moments, rows) if self.exact else moments)
            else:
                break
        return found


def _needs_slicing(moments: Moments, rows: Rows, size: int | None) -> bool:
    """Whether the compiled kernel summed columns so nearly collinear that its rounding shows."""
    gram, batch = moments.gram.high, rows.block.size
    cells = len(gram) * (batch * tuning.BATCHES_IN_A_STREAM if size is None else size)
    compiled = rows.block.device is HOST and worth_compiling(size, batch, len(gram))
    if not compiled or cells > tuning.SLICED_AT_ONCE_CELLS:
        return False
    varying = np.flatnonzero(gram.diagonal())
    return nudged_pivots(gram[np.ix_(varying, varying)], -_NEARLY_SINGULAR) is None


def moments_of(
    rows: Rows, structure: Structure, exact: bool, size: int | None, scaling: Scaling | None = None
) -> Moments:
    """Of rows whose values are all finite. The options are those of `CrossProducts`."""
    moments = _moments(rows, structure, True, exact, size, scaling, 0)
    assert moments is not None
    return moments


def with_precision(moments: Moments, rows: Rows) -> Moments:
    """The moments of these rows, knowing how their columns were stored."""
    return replace(moments, precision=Precision.of(rows, moments.structure))


@np.errstate(all="ignore")
def common_scaling(rows: Rows, structure: Structure) -> Scaling | None:
    """A shift that other batches can share, where these rows give one."""
    if not rows.size:
        return None
    shift = choose_shift(rows.working(np.zeros(len(structure.numerics)), None, True), structure)
    return Scaling(shift) if np.isfinite(shift).all() else None


@np.errstate(all="ignore")
def _moments(
    part: Rows,
    structure: Structure,
    finite: bool,
    exact: bool,
    size: int | None,
    scaling: Scaling | None,
    salt: int,
) -> Moments | None:
    """[1 X y]'W[1 X y]. None if the values were not known to be `finite`, and perhaps are not."""
    width = len(structure.numerics)
    tallied = [Tally.of(part.take_labels(labels)) for labels in part.block.factors]
    tallies = tuple(tally for tally, _ in tallied)
    if tallies or width > MAX_COLUMNS:
        check_width(structure, tallies)
    if not part.size:
        nothing = np.zeros(width)
        return Moments(
            structure, Scaling(nothing), Double.zeros(width, width), nothing, 0, 0, part.dropped
        )

    rows = part.working(np.zeros(width), None, worth_compiling(size, part.block.size, width))
    weight_exponent = _normalize_weights(rows)
    scaling = scaling or Scaling(choose_shift(rows, structure))
    rows.shift, rows.exponents, rows.salt = scaling.shift, scaling.exponents, salt
    gram, rounding = products.gram(rows, exact)
    squares = gram.high.diagonal() + gram.high[0, 0] * rows.working_shift**2
    if not in_range(squares):
        if not finite and not np.isfinite(squares).all():
            return None
        if (exponents := _exponents(rows, squares)) is not None:
            rows.exponents = exponents
            scaling = Scaling(choose_shift(rows, structure), exponents)
            rows.shift = scaling.shift
            gram, rounding = products.gram(rows, exact)
    if weight_exponent != scaling.weight_exponent:
        scaling = replace(scaling, weight_exponent=weight_exponent)

    tables = {
        key: CellTable.of(rows, [tallied[f][1] for f in key], pairs, exact)
        for key, pairs in (plan(structure)[0].items() if tallies else ())
    }
    logs = log_weights(part)
    concentration = 0.0
    if not exact and rows.weights is not None:
        concentration = float(rows.weights @ rows.weights) / float(gram.high[0, 0]) ** 2
    counts = part.nobs, logs, part.dropped
    return Moments(
        structure, scaling, gram, rounding, *counts, tallies, tables, None, concentration
    )


def in_range(squares: np.ndarray) -> bool:
    """Whether columns with these sums of squares need no rescaling."""
    return bool(squares.min() > _SMALLEST and squares.max() < _LARGEST)


def choose_shift(rows: WorkingRows, structure: Structure, sampled: int = _SAMPLE) -> np.ndarray:
    """Near each column's mean, or zero where that does as well and so costs nothing."""
    step = round(rows.size / max(sampled, 2 * (rows.width - structure.responses))) | 1
    sample = rows.device.fetch(rows.unshifted(slice(0, rows.size, step)))
    # Taken about one row, the mean of a constant is exact, and so is the same in every batch.
    if rows.weights is None:
        shift = sample[:, 0] + np.add.reduce(sample - sample[:, :1], 1) / sample.shape[1]
    else:
        weights = rows.device.fetch(rows.weights[::step])
        heaviest = sample[:, weights.argmax()]
        shift = heaviest + (sample - heaviest[:, None]) @ (weights / weights.sum())
    if rows.size > _SAMPLE:
        shift[shift**2 * 16 < np.vecdot(sample, sample) / sample.shape[1]] = 0
    if rows.compiled and shift[1:].any():
        shift = _coarsened(shift, sample, None if rows.weights is None else weights)
    if structure.factors:
        shift[~plan(structure)[1]] = 0
    shift[0] = 0
    return shift if rows.exponents is None else np.ldexp(shift, rows.exponents)


def _coarsened(shift: np.ndarray, sample: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Rounded to a small part of each column's spread, so that short values stay short."""
    distances = np.abs(sample - shift[:, None])
    spread = distances.mean(1) if weights is None else distances @ (weights / weights.sum())
    grid = np.ldexp(1.0, np.frexp(spread)[1] - 4)
    return np.where(spread > 1e-300, shift - np.fmod(shift, grid), shift)


def _normalize_weights(rows: WorkingRows) -> int:
    if rows.weights is None:
        return 0
    exponent = math.frexp(float(rows.device.xp.max(rows.weights)))[1] // 2 * 2
    if abs(exponent) < 60:
        return 0
    rows.weights = rows.device.ldexp(rows.weights, -exponent)
    return exponent


def _exponents(rows: WorkingRows, squares: np.ndarray) -> np.ndarray | None:
    """Scales that bring each column into range, or None if those out of it are all zero."""
    plain, largest, xp = replace(rows, exponents=None), np.zeros(rows.width), rows.device.xp
    for piece in plain.pieces():
        sizes = xp.max(xp.abs(plain.unshifted(piece)), axis=1)
        np.maximum(largest, rows.device.fetch(sizes), out=largest)
    moderate = (squares > _SMALLEST) & (squares < _LARGEST)
    if np.isfinite(squares).all() and not largest[~moderate].any():
        return None
    exponents = np.frexp(largest)[1].clip(-1000, 1000)
    return np.where(np.abs(exponents) > 40, exponents, 0)


def log_weights(part: Rows) -> float:
    if part.weights is None or not part.own_weights:
        return 0.0
    xp = part.block.device.xp
    logs = xp.log(part.weights)
    return float(xp.sum(logs) if part.frequency is None else logs @ part.frequency)
