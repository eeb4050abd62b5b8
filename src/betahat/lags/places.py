"""Each row's unit and period, and the row that lies some periods before it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels, factorize, locate, spell
from betahat.data.lags import Timeline
from betahat.errors import BetahatError, Option
from betahat.formula.dates import as_times
from betahat.sources.tables.column import join_labels

_LATEST = 2**52  # engines hold periods as floats
_CELLS_PER_ROW = 8  # up to this many, rows are found in a table of units by periods


def periods_of(time: str, batch: Batch) -> Labels:
    """The times as labels, whose levels are sorted dates or integers."""
    times = as_times(time, batch.values[time], batch)
    missing = np.isnan(times) if times.dtype.kind in "fM" else None
    if times.dtype.kind == "M":
        days = times.astype("M8[D]")
        if not ((days == times) | missing).all():
            return factorize(times)
        periods = factorize(days.view(np.int64), missing)  # days are coded without a sort
        return Labels(periods.codes, periods.levels.view("M8[D]"))
    with np.errstate(invalid="ignore"):
        whole = times.astype(np.int64, copy=False)
    periods = factorize(whole, missing)
    if missing is not None or np.abs(periods.levels).max(initial=0) > _LATEST:
        odd = ((whole != times) | (np.abs(whole) > _LATEST)) & (periods.codes >= 0)
        if odd.any():
            row = int(odd.argmax())
            raise BetahatError(
                f"Lags step through {time!r} by 1, but it is {times[row]} in {batch.where(row)}. "
                "Number the periods with whole numbers, such as 12 * year + month, or give dates."
            )
    return periods


class Places(NamedTuple):
    """Of some rows. A row that lacks its unit or its period has no lags, and is no row's lag."""

    units: Labels
    periods: Labels

    @staticmethod
    def of(timeline: Timeline, batch: Batch) -> "Places":
        periods = periods_of(str(timeline.time), batch)
        if timeline.panel is None:
            return Places(Labels(np.zeros(batch.size, np.int8), np.zeros(1, int)), periods)
        return Places(batch.labels[timeline.panel], periods)

    @staticmethod
    def joined(parts: Sequence["Places"]) -> "Places":
        return Places(*map(join_labels, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> "Places":
        return Places(self.units.take(rows).used(), self.periods.take(rows).used())

    @property
    def known(self) -> np.ndarray:
        return (self.units.codes >= 0) & (self.periods.codes >= 0)


def period_numbers(periods: np.ndarray, calendar: np.ndarray | None) -> np.ndarray:
    """Distinct periods as integers that step by 1. Dates count the `calendar`'s, or their own."""
    if periods.dtype.kind != "M":
        return periods
    return (np.sort(periods) if calendar is None else calendar).searchsorted(periods)


def repeated(timeline: Timeline, unit: np.ndarray, period: np.ndarray) -> BetahatError:
    """The refusal of a unit and a period, each an array of one, that two rows have."""
    time = f"{timeline.time} {spell(period)[0]}"
    if timeline.panel is None:
        return BetahatError(
            f"More than one row has {time}, so a lag could be either. If the data is a panel, "
            "name its units with ",
            Option("panel", "firm"),
            ". Otherwise remove the duplicates.",
        )
    return BetahatError(
        f"More than one row has {timeline.panel} {spell(unit)[0][:80]!r} and {time}, so a lag "
        "could be either. Remove the duplicates, or name the units or the periods more finely."
    )


class RowFinder:
    """Finds rows by their cell in a grid of units by periods, whatever their order.

    Each way the grid starts with a blank line, in which a missing unit or period falls.
    """

    def __init__(self, places: Places, timeline: Timeline, calendar: np.ndarray | None) -> None:
        units, periods = places
        self._periods, self._numbers = periods.codes, period_numbers(periods.levels, calendar)
        width, size = len(periods.levels) + 1, len(periods.codes)
        self._starts = np.multiply(units.codes, width, dtype=np.int64) + (width + 1)
        known = places.known
        rows = np.arange(size) if known.all() else np.flatnonzero(known)
        cells = self._starts + periods.codes
        cells = cells if len(rows) == size else cells[rows]
        self._cells: np.ndarray | None = None
        if (count := (len(units.levels) + 1) * width) <= _CELLS_PER_ROW * size:
            self._rows = np.full(count, -1)
            self._rows[cells] = rows
            twice = rows[self._rows.take(cells) != rows]
        else:
            order = np.argsort(cells, kind="stable")
            self._cells, self._rows = np.append(cells[order], count), np.append(rows[order], -1)
            twice = self._rows[1:][self._cells[1:] == self._cells[:-1]]
        if len(twice):
            raise repeated(timeline, *(each.levels for each in places.take(twice[:1])))
        self._found: dict[tuple[int, ...], np.ndarray] = {}

    def rows_before(self, steps: tuple[int, ...]) -> np.ndarray:
        """For each row, the one that `Shifted.steps` lead to, or -1."""
        if steps not in self._found:
            if len(steps) == 1:
                self._found[steps] = self._one_step(steps[0])
            else:
                inner = np.append(self.rows_before(steps[:-1]), -1)
                self._found[steps] = inner.take(self.rows_before(steps[-1:]))
        return self._found[steps]

    def _one_step(self, step: int) -> np.ndarray:
        earlier = np.append(locate(self._numbers, self._numbers - step), -1)
        wanted = self._starts + earlier.take(self._periods)
        if self._cells is None:
            return self._rows.take(wanted)
        nearest = self._cells.searchsorted(wanted)
        return np.where(self._cells[nearest] == wanted, self._rows[nearest], -1)
