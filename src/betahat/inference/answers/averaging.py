"""The mean row of the design, or of its derivative, with some predictors set to given values.

Each summand is averaged apart from the others. A factor that is set only moves its sums to other
columns, so all of its levels cost no more than one. The rows are the data's own, or a grid: every
combination of the levels of the summand's own factors, with numeric columns at one value.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels, locate
from betahat.data.lags import is_read_from
from betahat.errors import BetahatError
from betahat.formula import precise
from betahat.formula.derivatives import Differentiator, polynomial_degree
from betahat.formula.evaluation import Evaluator
from betahat.formula.precise import Number
from betahat.inference.answers.answer import check_size
from betahat.inference.answers.predictors import Axis, Predictors, Settings, Summand
from betahat.numerics.double import Double
from betahat.numerics.products import cell_sums
from betahat.numerics.strip import Strip
from betahat.numerics.working_rows import WorkingRows

_MOST_GRID_ROWS = 1_000_000
_ALL = slice(None)

Grid = Mapping[str, tuple[np.ndarray, np.ndarray]]  # by predictor: values, and how much each counts


@dataclass(frozen=True, slots=True)
class Averaged:
    """Rows to average over. `batch.labels` has the computed factors too, by name."""

    batch: Batch
    counts: np.ndarray | None  # how many times each row counts
    groups: np.ndarray  # each row's
    group_count: int = 1
    compiled: bool = False


@dataclass(frozen=True, slots=True)
class Average:
    """What is averaged: some summands, or their derivatives by a column."""

    predictors: Predictors
    summands: list[Summand]
    settings: Settings
    derivative: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.settings.values()))

    def _recomputed(self, axis: Axis) -> bool:
        """Whether a computed factor follows from its columns, and has no levels of its own."""
        decided = self.settings.keys() | self.predictors.levels.keys()
        free = axis.computed and axis.name not in self.settings
        return free and not decided.isdisjoint(axis.operand.columns())

    def _evaluated(self, summand: Summand) -> list[str]:
        """The columns whose values enter the summand other than as a factor's levels."""
        again = [axis.operand.columns() for axis in summand.axes if self._recomputed(axis)]
        return list(dict.fromkeys(sum(again, summand.numeric_columns)))

    def free(self, summand: Summand) -> list[str]:
        """The predictors that a summand is averaged over."""
        axes = [axis.name for axis in summand.axes if not self._recomputed(axis)]
        names = dict.fromkeys(self._evaluated(summand) + axes)
        return [name for name in names if name not in self.settings]

    def degree(self, summand: Summand) -> float:
        """Of what is averaged, as a polynomial in the free columns and factors' indicators."""
        free = self.free(summand)
        degree = sum(polynomial_degree(node, free) for node in summand.variables)
        for axis in summand.axes:
            if not self._recomputed(axis):
                degree += axis.name in free
            elif not {*free}.isdisjoint(axis.operand.columns()):
                return math.inf
        moved = {name for name in summand.numeric_columns if is_read_from(name, self.derivative)}
        return max(degree - bool(moved and moved <= {*free}), 0)

    def _cells(self, summand: Summand) -> tuple[int, ...]:
        return tuple(1 if a.name in self.settings else len(a.levels) for a in summand.axes)

    def _evaluated_settings(self, summand: Summand) -> list[str]:
        """Those under each combination of which a summand must be computed anew."""
        return [name for name in self._evaluated(summand) if name in self.settings]

    def sums(self, summand: Summand, rows: Averaged) -> Double:
        """Groups x (evaluations x free cells x products)."""
        names, tables = self._evaluated_settings(summand), []
        same = np.broadcast_to(0, rows.batch.size)
        for positions in np.ndindex(*(len(self.settings[name]) for name in names)):
            columns = {
                name: Labels(same, self.settings[name][at : at + 1])
                for name, at in zip(names, positions, strict=True)
            }
            batch = _with_columns(self.predictors, rows.batch, columns)
            tables.append(self._sums(summand, replace(rows, batch=batch)))
        return Double.join(tables, 1)

    def _sums(self, summand: Summand, rows: Averaged) -> Double:
        """NaN in each group where some row has no value."""
        batch, cells = rows.batch, self._cells(summand)
        if not batch.size:
            return Double.zeros(0, math.prod(cells) * len(summand.products))
        evaluator = Evaluator(batch, self.predictors.kinds, self.predictors.states, True)
        codes, undefined = rows.groups, np.zeros(batch.size, bool)
        for axis, size in zip(summand.axes, cells, strict=True):
            if axis.name not in self.settings:
                again = self._recomputed(axis)
                labels = evaluator.labels(axis.operand) if again else batch.labels[axis.name]
                levels = np.append(locate(axis.levels, labels.levels), -1)[labels.codes]
                codes, undefined = codes * size + levels.clip(0), undefined | (levels < 0)
        numbers = evaluator.gather(partial(self._products, summand, evaluator))
        for marked in (*evaluator.beyond.values(), *(~np.isfinite(n.high) for n in numbers)):
            undefined |= marked
        sums = _cell_sums(numbers, rows, codes, rows.group_count * math.prod(cells), undefined)
        sums = _reshaped(sums, rows.group_count, -1)
        sums[rows.groups[undefined]] = np.nan
        return sums

    def _products(self, summand: Summand, evaluator: Evaluator) -> Iterator[Number]:
        slopes = Differentiator(evaluator, self.predictors.states, self.derivative or "")
        for variables in summand.products:
            if self.derivative is not None:
                number = slopes.product(variables)
            else:
                columns = [evaluator.basis(node)[index] for node, index in variables]
                number = reduce(precise.multiply, columns or [precise.constant(1)])
            yield evaluator.finish(number, [node for node, _ in variables])

    def on_grid(self, grid: Grid) -> Double:
        """As `placed`, for one group, averaged over a grid."""
        means = []
        for summand in self.summands:
            rows = _crossed(self.predictors, {name: grid[name] for name in self.free(summand)})
            assert rows.counts is not None
            means.append(self.sums(summand, rows) / rows.counts.sum())
        return self.placed(means, 1)

    def placed(self, means: list[Double], groups: int) -> Double:
        """[R c] for each group and then each combination of settings, from each summand's means."""
        width = self.predictors.width
        check_size(groups * math.prod(self.shape), width)
        raw = Double.zeros(groups, *self.shape, width)
        for summand, table in zip(self.summands, means, strict=True):
            self._place(summand, table, raw)
            if self.derivative or not self.settings.keys().isdisjoint(summand.names):
                _blank_idle(summand, raw)
        return self.predictors.as_rows(_reshaped(raw, -1, width))

    def _place(self, summand: Summand, table: Double, raw: Double) -> None:
        """Write a summand's means to its columns, at each level of the factors that are set."""
        evaluated = self._evaluated_settings(summand)
        table = _reshaped(table, len(table), *(len(self.settings[name]) for name in evaluated), -1)
        levels = {
            at: locate(axis.levels, self.settings[axis.name])
            for at, axis in enumerate(summand.axes)
            if axis.name in self.settings
        }
        names = list(dict.fromkeys(evaluated + [summand.axes[at].name for at in levels]))
        for positions in np.ndindex(*(len(self.settings[name]) for name in names)):
            chosen = dict(zip(names, positions, strict=True))
            level = {at: found[chosen[summand.axes[at].name]] for at, found in levels.items()}
            columns = summand.columns[*(level.get(at, _ALL) for at in range(len(summand.axes)))]
            rows = [slice(chosen[n], chosen[n] + 1) if n in chosen else _ALL for n in self.settings]
            means = table[:, *positions[: len(evaluated)]][:, *[None] * len(rows)]
            if min(level.values(), default=0) < 0:  # a level that a factor's lag never has
                raw[:, *rows, summand.columns.ravel()] = np.nan
            else:
                raw[:, *rows, columns.ravel()] = means


def _blank_idle(summand: Summand, raw: Double) -> None:
    """Put NaN in the rows that have a share in a level of i(t, d) with no estimate."""
    for at, axis in enumerate(summand.axes):
        if axis.idle:
            shares = raw.high[..., summand.columns.take(axis.idle, at).ravel()].any(-1)
            raw.high[..., summand.columns.ravel()] += np.where(shares, np.nan, 0)[..., None]


def _reshaped(values: Double, *shape: int) -> Double:
    return Double(values.high.reshape(shape), values.low.reshape(shape))


def undefined_rows(names: list[str], rows: Double, what: str) -> dict[int, str]:
    """The rows of [R c] that are not numbers, each with the first term to blame."""
    names, marked = [*names, "the offset"], np.isnan(rows.high)
    return {
        int(row): f"{names[marked[row].argmax()]} has no {what} there: it is undefined, infinite, "
        "beyond a spline's bounds or at a level with no estimate"
        for row in np.flatnonzero(marked.any(1))
    }


def _cell_sums(
    numbers: list[Number], rows: Averaged, codes: np.ndarray, cells: int, undefined: np.ndarray
) -> Double:
    if undefined.any():
        numbers = [
            Number(*(None if part is None else np.where(undefined, 0.0, part) for part in number))
            for number in numbers
        ]
    strips = tuple(
        Strip(high[:, None], None if low is None else low[:, None]) for high, low in numbers
    )
    columns, shift = np.arange(1, len(strips) + 1), np.zeros(len(strips) + 1)
    working = WorkingRows(strips, len(codes), None, rows.counts, shift, None, rows.compiled)
    return cell_sums(working, codes, cells, 0 * columns, columns, True)


def _crossed(predictors: Predictors, grid: Grid) -> Averaged:
    shape = [len(values) for values, _ in grid.values()]
    if (size := math.prod(shape)) > _MOST_GRID_ROWS:
        raise BetahatError(
            f"A term would be averaged over {size:,} combinations of levels, and the limit is "
            f"{_MOST_GRID_ROWS:,}. Choose some levels with at=."
        )
    counts, columns = np.ones(size), {}
    for name, codes in zip(grid, combinations_of(shape), strict=True):
        columns[name] = Labels(codes, grid[name][0])
        counts *= grid[name][1][codes]
    batch = _with_columns(predictors, Batch(size, {}, {}, lambda _: "the grid of means"), columns)
    return Averaged(batch, counts, np.zeros(size, np.intp))


def combinations_of(shape: list[int] | tuple[int, ...]) -> np.ndarray:
    """Positions along each axis of every combination, with the last varying fastest."""
    return np.indices(shape).reshape(len(shape), math.prod(shape))


def _with_columns(predictors: Predictors, batch: Batch, columns: Mapping[str, Labels]) -> Batch:
    values, labels = dict(batch.values), dict(batch.labels)
    for name, column in columns.items():
        if predictors.reads(name, "label") or name in predictors.levels:
            labels[name] = column
        if predictors.reads(name, "date"):
            values[name] = column
        elif predictors.reads(name, "number"):
            if column.levels.dtype.kind == "O":
                raise BetahatError(
                    f"{name!r} enters the model both by its labels and by its codes, and the fit "
                    f"does not keep which is which. Write C(I({name})) to take the codes as levels."
                )
            values[name] = column.levels.astype(np.float64)[column.codes]
    return replace(batch, values=values, labels=labels)
