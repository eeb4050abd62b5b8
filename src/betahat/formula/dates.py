"""Dates as days since 1970, from datetime64 or from text, which is read as in a file."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

from betahat.data.labels import Labels
from betahat.data.zones import Zone, has_zone, with_zones, written_zones
from betahat.errors import BetahatError, listing
from betahat.formula import precise
from betahat.formula.precise import Number

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NOT_A_TIME = -(2**63)
_NANOSECONDS_A_DAY = 86_400e9


def microseconds(text: object) -> int | None:
    """Microseconds since 1970, or None for text that is no date. With no zone, it is UTC."""
    moment = _from_texts([str(text)])[0]
    return None if np.isnat(moment) else int(moment.view(np.int64))


def microseconds_in(text: str, zones: Sequence[Zone]) -> int:
    """Microseconds since 1970 of a constant, in a column's time zone unless it has its own."""
    count = microseconds(text)
    assert count is not None
    if not zones or has_zone(text):
        return count
    import pandas as pd

    clock = pd.Timestamp(np.datetime64(count, "us"))
    local = [clock.tz_localize(zone, "NaT", "shift_forward") for zone in zones]
    if any(time is pd.NaT or time != local[0] for time in local):
        raise BetahatError(
            f"{text!r} could be more than one moment in the column's time zone "
            f"({listing(zones)}). Give its offset, as in '{clock.isoformat()}+01:00'."
        )
    return int(local[0].as_unit("us").to_datetime64().astype(np.int64))


def _from_texts(texts: list[str]) -> np.ndarray:
    """Dates, or NaT. Python reads ISO 8601 itself, which spares importing the reader of files."""
    counts = [_iso_microseconds(text) for text in texts]
    dates = np.array(counts, np.int64).view("datetime64[us]")
    if (others := np.flatnonzero(np.isnat(dates))).size:
        from betahat.data.dates import from_text

        dates[others] = from_text([texts[at] for at in others])
    return dates


def _iso_microseconds(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        return _NOT_A_TIME
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MICROSECOND


def as_dates(
    name: str, column: np.ndarray | Labels, where: Callable[[int], str], others_too: bool = False
) -> np.ndarray:
    """A column as datetime64, if it was text or categories. `others_too` makes other text NaT."""
    if not isinstance(column, Labels):
        return column
    labels = column.used()
    if labels.levels.dtype.kind == "M":
        return np.append(labels.levels, np.datetime64("NaT", "D"))[labels.codes]
    texts = list(map(str, labels.levels.tolist()))
    dates = _from_texts(texts)
    if (odd := np.isnat(dates)).any():
        from betahat.data.dates import needs_order

        swappable = odd & needs_order(texts)
        if (odd := swappable if others_too else odd).any():
            row = int(np.append(odd, False)[labels.codes].argmax())
            unclear = "and its column does not show whether the day or the month comes first"
            raise BetahatError(
                f"Column {name!r} has {texts[labels.codes[row]][:80]!r} in {where(row)}, "
                f"{unclear if swappable[labels.codes[row]] else 'which is not a date'}. "
                "Write dates as 2024-03-31 or 2024-03-31T12:00:00."
            )
    zones = written_zones(texts) if texts and has_zone(texts[0]) else ()
    return with_zones(np.append(dates, np.datetime64("NaT", "us"))[labels.codes], zones)


def as_times(name: str, column: np.ndarray | Labels, where: Callable[[int], str]) -> np.ndarray:
    """A column of periods as numbers or dates. Categories that are numbers are those numbers."""
    if isinstance(column, Labels) and column.levels.dtype.kind in "iuf":
        return np.append(column.levels, np.nan)[column.codes]
    return as_dates(name, column, where)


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
