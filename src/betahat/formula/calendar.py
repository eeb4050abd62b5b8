"""The year, quarter, month, weekday and hour of dates, on the clock of their own time zone."""

from collections.abc import Callable

import numpy as np

from betahat.data.zones import WrittenOffsets, Zone, zones_of
from betahat.errors import BetahatError, listing


def _since_1970(times: np.ndarray, unit: str) -> np.ndarray:
    return times.astype(f"datetime64[{unit}]").view(np.int64)


FIELDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "year": lambda times: _since_1970(times, "Y") + 1970,
    "quarter": lambda times: _since_1970(times, "M") % 12 // 3 + 1,
    "month": lambda times: _since_1970(times, "M") % 12 + 1,
    "weekday": lambda times: (_since_1970(times, "D") + 3) % 7 + 1,  # 1970 began on a Thursday
    "hour": lambda times: _since_1970(times, "h") % 24,
}
# The levels for 1, 2, 3 and so on.
LEVELS = {
    "quarter": ("Q1", "Q2", "Q3", "Q4"),
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
}


def calendar_field(field: str, times: np.ndarray, zone: str | None, column: str) -> np.ndarray:
    """One of FIELDS as floats, NaN where a time is missing. `zone` replaces the column's own."""
    zones = zones_of(times)
    if zone and not zones and not np.isnat(times).all():
        raise BetahatError(f"Column {column!r} has no time zone to convert from. Leave zone= out.")
    clocks = [_on_clock(times, each) for each in ([zone] if zone else zones)] or [times]
    first, *others = (np.where(np.isnat(times), np.nan, FIELDS[field](each)) for each in clocks)
    if not all(np.array_equal(first, other, equal_nan=True) for other in others):
        raise BetahatError(
            f"The times in {column!r} have several offsets ({listing(zones)}), and their {field} "
            f"depends on which. Name their zone, as in {field}({column}, zone='Europe/Berlin')."
        )
    return first


def _on_clock(times: np.ndarray, zone: Zone) -> np.ndarray:
    """Times in UTC, as a clock in the zone shows them."""
    if isinstance(zone, WrittenOffsets):
        return times + zone.at(times)
    import pandas as pd

    try:
        return pd.DatetimeIndex(times, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy()
    except (KeyError, ValueError, OSError):
        raise BetahatError(f"{zone!r:.80} is not a time zone, such as 'Europe/Berlin'.") from None
