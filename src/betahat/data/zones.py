"""Time zones of date columns.

Times are held in UTC. The zones that they were given in are noted in the array's dtype, so that
they follow it through slicing, indexing and pickling. `np.where` and `np.concatenate` drop them.
"""

import re
from collections.abc import Iterable
from datetime import tzinfo

import numpy as np

Zone = str | tzinfo  # a name such as "Europe/Berlin", an offset such as "+01:00", or an object

ZONE_CHARACTERS = len("+01:00")
_ZONED = re.compile(r"\d[t, ]+\d[\d:.,]*(?: ?[ap]m)? ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)\s*$", re.I)
_OFFSET = re.compile(r"([-+]\d\d):?(\d\d)?$")


def with_zones(times: np.ndarray, zones: Iterable[Zone]) -> np.ndarray:
    """A view of the times that notes their zones. Rows with offsets of their own have several."""
    distinct = tuple({str(zone): zone for zone in zones}.values())
    return (
        times.view(np.dtype(times.dtype.str, metadata={"zones": distinct})) if distinct else times
    )


def zones_of(times: np.ndarray) -> tuple[Zone, ...]:
    """The zones that the times were given in: none for times without one."""
    notes = times.dtype.metadata
    return notes.get("zones", ()) if notes else ()


def has_zone(text: str) -> bool:
    """Whether the text of a date ends in a time with its zone."""
    return bool(_ZONED.search(text[-80:]))


def written_zones(texts: Iterable[str]) -> list[str]:
    """The offsets that times with zones end in. Their last ZONE_CHARACTERS are enough."""
    found = map(_OFFSET.search, {text[-ZONE_CHARACTERS:] for text in texts})
    return sorted({f"{end[1]}:{end[2] or '00'}" if end else "+00:00" for end in found})
