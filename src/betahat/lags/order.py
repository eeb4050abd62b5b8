"""How far from a row its lags can lie, which the order of the rows decides.

With r the longest lag or lead in periods, and counting only rows that have a unit and a period:

    in the order of time                      (r + 1) times the rows of the largest period
    each unit's rows together, in time order  r
    each unit's rows together                 the rows of the largest unit
    otherwise                                 all the rows

Time may run either way.
"""

import numpy as np

from betahat.data.labels import locate, pool
from betahat.lags.places import Places


class _Runs:
    """The longest run of neighbouring rows with one label."""

    def __init__(self) -> None:
        self.longest = self._current = 0

    def add(self, starts: np.ndarray) -> None:
        """`starts` marks the rows that begin a run."""
        lengths = np.diff(np.flatnonzero(starts), prepend=-self._current, append=len(starts))
        self.longest, self._current = max(self.longest, int(lengths.max())), int(lengths[-1])


class RowOrder:
    """Is shown the batches one after another. It keeps a label for each unit, and no rows."""

    def __init__(self) -> None:
        self.rows = 0
        self._last: Places | None = None
        self._of_periods, self._of_units = _Runs(), _Runs()
        self._directions: set[bool] = set()  # whether time rose, wherever it changed
        self._directions_in_units: set[bool] = set()
        self._together = True  # no unit has been found in two runs
        self._units: list[np.ndarray] = []  # of each run; the first are known to be distinct

    def add(self, places: Places) -> None:
        if not (known := places.known).all():
            places = places.take(np.flatnonzero(known))
        if not len(places.units.codes):
            return
        units, times = places.units, places.periods.levels[places.periods.codes]
        last, self._last = self._last, places.take(np.array([-1]))
        before = np.concatenate([last.periods.levels if last else times[:1], times[:-1]])
        first = locate(units.levels, last.units.levels) if last else -1
        new_unit, new_time = np.diff(units.codes, prepend=first) != 0, times != before
        rising = times > before
        self.rows += len(times)
        self._of_periods.add(new_time)
        self._of_units.add(new_unit)
        self._directions |= _truths(rising[new_time])
        self._directions_in_units |= _truths(rising[new_time & ~new_unit])
        if self._together:
            self._units.append(units.levels[units.codes[new_unit]])
            if sum(map(len, self._units)) >= 2 * len(self._units[0]):
                self.check_units()

    def check_units(self) -> None:
        """Find out whether a unit has come back. Call it after the last batch."""
        if self._together and self._units:
            distinct = pool([self._units[0][:0], *self._units])[0]  # one array alone is trusted
            self._together = len(distinct) == sum(map(len, self._units))
            self._units = [distinct]

    def margin(self, reach: int) -> int:
        """A number of rows on either side that holds every row within `reach` periods."""
        bounds = [self.rows]
        if len(self._directions) < 2:
            bounds.append((reach + 1) * self._of_periods.longest)
        if self._together:
            bounds.append(self._of_units.longest)
            if len(self._directions_in_units) < 2:
                bounds.append(reach)
        return max(min(bounds), 1)  # a row's duplicate must be in view


def _truths(values: np.ndarray) -> set[bool]:
    return {bool(values.any()), bool(values.all())} if len(values) else set()
