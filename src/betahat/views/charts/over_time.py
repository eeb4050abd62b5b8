"""The response and its fitted values against time, as means by period, in bounded memory."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from betahat.data.batch import Batch, Request
from betahat.data.fold import Source
from betahat.data.rows import Rows
from betahat.errors import BetahatError
from betahat.formula.dates import as_dates, days
from betahat.inference.fitted_rows import FittedRows
from betahat.inference.model import Model
from betahat.inference.prediction.log_scale import logarithm_in, response_of
from betahat.views.charts.layers import BLUE, ORANGE, Chart, Dots, Layer, Line
from betahat.views.facts import named_design

_MOST_PERIODS = 2000
_MOST_JOINED = 150
_MOST_SEARCHED = 100  # columns of the data, for one of dates
_FINEST = 2.0**-30  # of a period, in days


@dataclass(frozen=True, slots=True)
class _Periods:
    """Sums over the rows in each period. Widths are powers of two, so that periods nest."""

    dates: bool
    width: float
    starts: np.ndarray  # rising
    sums: np.ndarray  # the rows, their weight, and weighted: time, response and residual

    @staticmethod
    def of(dates: bool, width: float, times: np.ndarray, sums: np.ndarray) -> "_Periods":
        order = np.argsort(times, kind="stable")
        starts, sums = times[order], sums[:, order]
        while len(starts):
            starts = np.floor(starts / width) * width
            firsts = np.flatnonzero(np.diff(starts, prepend=-np.inf))
            starts, sums = starts[firsts], np.add.reduceat(sums, firsts, 1)
            if len(starts) <= _MOST_PERIODS:
                break
            width *= 2
            while width * 2 < np.diff(starts).min():  # nothing would merge yet
                width *= 2
        return _Periods(dates, width, starts, sums)

    def merge(self, later: "_Periods") -> "_Periods":
        starts, sums = np.append(self.starts, later.starts), np.hstack([self.sums, later.sums])
        return _Periods.of(self.dates or later.dates, max(self.width, later.width), starts, sums)


def time_column(model: Model) -> str | None:
    """The fit's `time`, a date in its formula, or the data's only date; None for an index."""
    source, design = model.fit.variables.data("The plot over time").source, named_design(model)
    parts = (part for node in design.parsed.variables.values() for part in node.walk())
    dated = [name for p in parts if p.operation in ("days", "calendar") for name in p.columns()]
    if name := design.roles.time or design.timeline.time or next(iter(dated), None):
        return name
    if _index_dates(source) is not None:
        return None
    kinds = dict(design.kinds)
    if "date" not in kinds.values() and len(source.columns) <= _MOST_SEARCHED:
        others = [name for name in source.columns if name not in kinds]
        with suppress(BetahatError):
            kinds |= source.find([*design.request.names, *others]).kinds(others) if others else {}
    found = [name for name, kind in kinds.items() if kind == "date"]
    if len(found) != 1:
        raise BetahatError("The plot over time needs a column of dates. Name one with column=.")
    return found[0]


def _index_dates(source: Source) -> np.ndarray | None:
    index = source.index
    return np.asarray(index.values) if index is not None and index.dtype.kind == "M" else None


def _periods(model: Model, column: str | None) -> _Periods:
    source = model.fit.variables.data("The plot over time").source
    index = _index_dates(source) if column is None else None
    response = len(model.design.structure.numerics) - model.design.structure.responses
    response += model.fit.response

    def visit(batch: Batch, rows: Rows, residuals: np.ndarray) -> _Periods:
        if index is not None:
            times = index[batch.start : batch.start + batch.size]
        else:
            times = as_dates(str(column), batch.values[str(column)], batch)
        dates = times.dtype.kind == "M"
        times = rows.take(days(times).high if dates else times.astype(float))
        actual, offset = rows.numeric(response), rows.block.offset
        actual = actual if offset is None else actual + rows.take(offset)
        weights = np.ones(rows.size) if (given := rows.total_weights) is None else given
        sums = np.array(
            [np.ones(rows.size), weights, *(weights * v for v in (times, actual, residuals))]
        )
        known = np.isfinite(times)
        return _Periods.of(dates, _FINEST, times[known], sums[:, known])

    more = None if column is None else Request((column,))
    return FittedRows(model, "The plot over time", more).fold(visit, _Periods.merge)


def over_time(model: Model, column: str | None) -> Chart:
    periods, name = _periods(model, column), column or "date"
    if len(periods.starts) < 3:
        raise BetahatError(f"{name!r} has fewer than three values, so there is no plot over time.")
    rows, weights, *sums = periods.sums
    x, actual, residuals = np.array(sums) / weights
    fitted, response, averaged = actual - residuals, model.response, rows.max() > 1
    if averaged and np.abs(residuals).max() < 1e-6 * model.sigma:
        raise BetahatError(
            f"The model fits the mean of each {name} exactly, so no plot compares them."
        )
    mean = "weighted " * bool(model.design.roles.weights)
    if logarithm := logarithm_in(response_of(model.design, model.fit.response)):
        actual, fitted = logarithm.undo(actual), logarithm.undo(fitted)
        response, mean = logarithm.quantity.name, mean + "geometric "
    period = f"each {name}" if periods.width == _FINEST else "a short period"
    few = len(x) <= _MOST_JOINED
    joined: list[Layer] = [Line(x, actual, BLUE, 0.8)] if few else []
    return Chart(
        "Actual and fitted over time",
        name,
        response,
        [*joined, Dots(x, actual, small=True), Line(x, fitted, ORANGE, 1.8 if few else 0.7)],
        "Where the two part for a stretch, something happened that the model does not know of.",
        f"Each point is the {mean}mean of the rows in {period}." if averaged else "",
        {BLUE: "Actual", ORANGE: "Fitted"},
        wide=True,
        dates=periods.dates,
    )
