"""Dates as days since 1970, from datetime64 or from text, which is read as in a file."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels
from betahat.data.zones import WrittenOffsets, Zone, has_zone, with_zones, written_zones, zones_of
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


def moments_beside(text: str, times: np.ndarray) -> np.ndarray:
    """A constant in the zone of `times`, unless it has its own: one moment, or one for each."""
    moment, zones = _from_texts([text]), zones_of(times)
    if not zones or has_zone(text):
        return moment
    first, *others = (_in_zone(moment, zone, times) for zone in zones)
    if np.isnat(first).any() or any((other != first).any() for other in others):
        raise BetahatError(
            f"{text!r} could be more than one moment in the column's time zone ({listing(zones)}). "
            f"Give its offset, as in '{moment[0].astype('datetime64[s]')}+01:00'."
        )
    return first


def _in_zone(clock: np.ndarray, zone: Zone, times: np.ndarray) -> np.ndarray:
    """When the zone's clocks show this, or NaT if they do twice."""
    if isinstance(zone, WrittenOffsets):
        return clock - zone.at(times)
    import pandas as pd

    return (
        pd.DatetimeIndex(clock)
        .tz_localize(zone, "NaT", "shift_forward")
        .tz_convert(None)
        .to_numpy()
    )


def _from_texts(texts: list[str], dayfirst: Callable[[], bool | None] | None = None) -> np.ndarray:
    """Dates, or NaT. Python reads ISO 8601 itself, which spares importing the reader of files."""
    counts = [_iso_microseconds(text) for text in texts]
    dates = np.array(counts, np.int64).view("datetime64[us]")
    if (others := np.flatnonzero(np.isnat(dates))).size:
        from betahat.data.dates import from_text

        dates[others] = from_text([texts[at] for at in others], dayfirst)
    return dates


def _iso_microseconds(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        return _NOT_A_TIME
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MICROSECOND


def as_dates(
    name: str, column: np.ndarray | Labels, batch: Batch, others_too: bool = False
) -> np.ndarray:
    """A column as datetime64, if it was text or categories. `others_too` makes other text NaT."""
    if not isinstance(column, Labels):
        return column
    labels = column.used()
    if labels.levels.dtype.kind == "M":
        return np.append(labels.levels, np.datetime64("NaT", "D"))[labels.codes]
    texts = list(map(str, labels.levels.tolist()))
    dates = _from_texts(texts, lambda: batch.dayfirst(name) if batch.dayfirst else None)
    if (odd := np.isnat(dates)).any():
        from betahat.data.dates import needs_order

        swappable = odd & needs_order(texts)
        if (odd := swappable if others_too else odd).any():
            row = int(np.append(odd, False)[labels.codes].argmax())
            unclear = "and {} whether the day or the month comes first".format(
                "its column does not settle"
                if batch.dayfirst
                else "a stream, a query, Dask or Spark cannot be searched for"
            )
            raise BetahatError(
                f"Column {name!r} has {texts[labels.codes[row]][:80]!r} in {batch.where(row)}, "
                f"{unclear if swappable[labels.codes[row]] else 'which is not a date'}. "
                "Write dates as 2024-03-31 or 2024-03-31T12:00:00."
            )
    zones = []
    if texts and has_zone(texts[0]):
        ends = [text if ":" in text else "" for text in texts]
        zones = written_zones(dates, ends, np.arange(len(ends)))
    return with_zones(np.append(dates, np.datetime64("NaT", "us"))[labels.codes], zones)


def as_times(name: str, column: np.ndarray | Labels, batch: Batch) -> np.ndarray:
    """A column of periods as numbers or dates. Categories that are numbers are those numbers."""
    if isinstance(column, Labels) and column.levels.dtype.kind in "iuf":
        return np.append(column.levels, np.nan)[column.codes]
    return as_dates(name, column, batch)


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
