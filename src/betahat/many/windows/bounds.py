"""Which rows each window holds."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from betahat.data.labels import factorize
from betahat.errors import BetahatError, is_whole

_SECOND = 10**9
_UNITS = {
    name: nanoseconds
    for names, nanoseconds in {
        "ns": 1,
        "us": 10**3,
        "ms": 10**6,
        "s sec second seconds": _SECOND,
        "min minute minutes": 60 * _SECOND,
        "h H hour hours": 3600 * _SECOND,
        "d D day days": 86_400 * _SECOND,
        "w W week weeks": 604_800 * _SECOND,
    }.items()
    for name in names.split()
}
_SPAN = re.compile(r"\s*(\d{1,19})\s*([A-Za-z]+)\s*")


@dataclass(frozen=True, slots=True)
class WindowLength:
    """A number of rows, or a duration, or with neither, everything so far."""

    rows: int | None = None
    nanoseconds: int | None = None


def is_row_count(value: Any) -> bool:
    return is_whole(value) and not isinstance(value, np.timedelta64)


def parse_window(window: Any) -> WindowLength:
    if window is None:
        return WindowLength()
    if is_row_count(window) and window > 0:
        return WindowLength(rows=min(int(window), 2**62))
    nanoseconds = 0
    if isinstance(window, timedelta):
        nanoseconds = window // timedelta(microseconds=1) * 1000 + getattr(window, "nanoseconds", 0)
    elif isinstance(window, np.timedelta64) and not np.isnat(window):
        unit, multiple = np.datetime_data(window.dtype)
        count = int(window.astype(np.int64)) * multiple
        nanoseconds = count * _UNITS.get("min" if unit == "m" else unit, 0)
    elif isinstance(window, str) and (match := _SPAN.fullmatch(window[:100])):
        nanoseconds = int(match[1]) * _UNITS.get(match[2], 0)
    if nanoseconds <= 0:
        raise BetahatError(
            f"window={window!r:.80} is not a window. Give a number of rows (250), a fixed duration "
            "in weeks or less ('13w', '90d', '12h', '30min', '10s'), or None to expand."
        )
    return WindowLength(nanoseconds=nanoseconds)


def _stable_order(codes: np.ndarray) -> np.ndarray:
    """A stable argsort, several times faster: each code is sorted with its position packed in."""
    bits = len(codes).bit_length()
    packed = codes.astype(np.int64) << bits | np.arange(len(codes))
    packed.sort()
    return packed & ((1 << bits) - 1)


def _ascending(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def order_rows(groups: np.ndarray | None, times: np.ndarray | None) -> np.ndarray | None:
    """By group and then by time, with ties in the order given. None if they are so already."""
    order = None
    if groups is not None and not _ascending(groups):
        order = _stable_order(groups)
        groups, times = groups[order], None if times is None else times[order]
    if times is None:
        return order
    back = times[1:] < times[:-1]
    if not (back if groups is None else back & (groups[1:] == groups[:-1])).any():
        return order
    again = _stable_order(factorize(times).codes)
    if groups is not None:
        again = again[_stable_order(groups[again])]
    return again if order is None else order[again]


def _run_starts(begins: np.ndarray) -> np.ndarray:
    """For each row, the first row of its run."""
    firsts = np.flatnonzero(begins)
    return firsts.repeat(np.diff(firsts, append=len(begins)))


def _begins(values: np.ndarray) -> np.ndarray:
    return np.append(True, values[1:] != values[:-1])


@dataclass(frozen=True, slots=True)
class Bounds:
    """The window of sorted row i is the rows starts[i]:stops[i]."""

    starts: np.ndarray
    stops: np.ndarray
    opening: np.ndarray  # whether each row has the first time of its group
    previous: np.ndarray | None  # the latest row before each row's time; None where no times tie


def find_bounds(length: WindowLength, size: int, groups: Any, times: Any) -> Bounds:
    """Each row's window, from sorted groups and times, either of which may be None."""
    stops, previous = np.arange(1, size + 1), None
    begins = stops == 1 if groups is None else _begins(groups)
    if times is not None and not (fresh := begins | _begins(times)).all():
        previous = _run_starts(fresh) - 1
        if length.rows is None:
            stops = size - _run_starts(np.append(fresh[1:], True)[::-1])[::-1]
    if length.nanoseconds is not None:
        starts = _calendar_starts(length.nanoseconds, groups, times)
    else:
        starts = np.zeros(size, np.intp) if groups is None else _run_starts(begins)
        if length.rows is not None:
            np.maximum(starts, stops - length.rows, out=starts)
    return Bounds(starts, stops, begins if previous is None else begins[previous + 1], previous)


def _calendar_starts(nanoseconds: int, groups: np.ndarray | None, times: np.ndarray) -> np.ndarray:
    """The first row of its group that is less than the duration before each row."""
    times = times.astype(np.result_type(times, "M8[D]"), copy=False)
    tick = int(np.ones((), times.dtype.str.replace("M8", "m8")).astype("m8[ns]").view(np.int64))
    reach = np.uint64(min(-(-nanoseconds // max(tick, 1)) - 1, 2**64 - 1))

    def firsts(ticks: np.ndarray) -> np.ndarray:
        elapsed = (ticks - ticks[0]).view(np.uint64)
        return np.searchsorted(elapsed, elapsed - np.minimum(elapsed, reach))

    if groups is None:
        return firsts(times.view(np.int64))
    moments = factorize(times.view(np.int64))
    offsets = groups.astype(np.int64) * len(moments.levels)
    return np.searchsorted(offsets + moments.codes, offsets + firsts(moments.levels)[moments.codes])
