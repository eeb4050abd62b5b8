"""Dates as days since 1970, from datetime64 or from ISO 8601 text."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import numpy as np

from betahat.data.labels import Labels
from betahat.errors import BetahatError
from betahat.formula import precise
from betahat.formula.precise import Number

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NOT_A_TIME = -(2**63)
_NANOSECONDS_A_DAY = 86_400e9


def microseconds(text: object) -> int | None:
    """Since 1970, with UTC for a time that has no zone. None if the text is not a date."""
    try:
        moment = datetime.fromisoformat(str(text).strip())
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MICROSECOND


def as_dates(name: str, column: np.ndarray | Labels, where: Callable[[int], str]) -> np.ndarray:
    """A column as datetime64, if it was text or categories."""
    if not isinstance(column, Labels):
        return column
    labels = column.used()
    if labels.levels.dtype.kind == "M":
        return np.append(labels.levels, np.datetime64("NaT", "D"))[labels.codes]
    counts = [microseconds(level) for level in labels.levels.tolist()]
    if None in counts:
        odd = np.array([count is None for count in counts] + [False])
        row = int(odd[labels.codes].argmax())
        raise BetahatError(
            f"Column {name!r} has {str(labels.levels[labels.codes[row]])[:80]!r} in {where(row)}, "
            "which is not a date. Write dates as 2024-03-31 or 2024-03-31T12:00:00."
        )
    return np.array([*counts, _NOT_A_TIME], np.int64).view("datetime64[us]")[labels.codes]


def days(dates: np.ndarray) -> Number:
    """Days since 1970 with their fraction, the same whatever the unit of `dates`."""
    midnights = dates.astype("datetime64[D]")
    absent = np.isnat(dates)
    whole = Number(np.where(absent, np.nan, midnights.view(np.int64)))
    nanoseconds = np.where(
        absent, 0.0, (dates - midnights).astype("timedelta64[ns]").view(np.int64)
    )
    if not nanoseconds.any():
        return whole
    fraction = precise.divide(Number(nanoseconds), precise.constant(_NANOSECONDS_A_DAY))
    return precise.add(whole, fraction)
