"""Time zones of date columns.

Times are held in UTC. The zones that they were given in are noted in the array's dtype, so that
they follow it through slicing, indexing and pickling. `np.where` and `np.concatenate` drop them.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np


@dataclass(frozen=True, slots=True, eq=False)
class WrittenOffsets:
    """The zone of times whose written offsets change, as they do with daylight saving."""

    starts: np.ndarray  # the times from which each offset holds, sorted
    offsets: np.ndarray

    def at(self, times: np.ndarray) -> np.ndarray:
        return self.offsets[np.searchsorted(self.starts[1:], times, "right")]


Zone = str | tzinfo | WrittenOffsets  # text is a name such as "Europe/Berlin", or "+01:00"

ZONE_CHARACTERS = len("+01:00")
_ZONED = re.compile(r"\d[t, ]+\d[\d:.,]*(?: ?[ap]m)? ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)\s*$", re.I)
_OFFSET = re.compile(r"([-+]\d\d):?(\d\d)?$")


def with_zones(times: np.ndarray, zones: Iterable[Zone]) -> np.ndarray:
    """A view of the times that notes their zones. Joined parts may have several."""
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


def join_with_zones(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays end to end. Times that each have an offset keep their own."""
    joined, noted = np.concatenate(parts), [zones_of(part) for part in parts]
    zones = [zone for each in noted for zone in each]
    if len(set(map(str, zones))) > 1 and all(len(each) == 1 for each in noted):
        offsets = [_offsets(zone, part) for zone, part in zip(zones, parts, strict=True)]
        if len(known := [each for each in offsets if each is not None]) == len(parts):
            zones = _changing(joined, np.concatenate(known)) or zones
    return with_zones(joined, zones)


def written_zones(times: np.ndarray, ends: Sequence[str], codes: np.ndarray) -> list[Zone]:
    """The zone of times that are written with offsets, or several if one moment has several.

    The text of each time ends as `ends[code]` does, for which ZONE_CHARACTERS are enough.
    """
    found = (_OFFSET.search(end[-ZONE_CHARACTERS:]) for end in ends)
    spelled = [f"{end[1]}:{end[2] or '00'}" if end else "+00:00" for end in found]
    if len(distinct := set(spelled)) == 1:
        return [*distinct]
    return _changing(times, np.array(list(map(_minutes, spelled)))[codes]) or [*sorted(distinct)]


def _minutes(offset: str) -> np.timedelta64:
    return np.timedelta64(60 * int(offset[:3]) + int(offset[0] + offset[4:]), "m")


def _offsets(zone: Zone, times: np.ndarray) -> np.ndarray | None:
    """Each time's offset, unless the zone goes by a name."""
    if isinstance(zone, WrittenOffsets):
        return zone.at(times)
    is_offset = isinstance(zone, str) and re.fullmatch(r"[-+]\d\d:\d\d", zone)
    return np.full(len(times), _minutes(str(zone))) if is_offset else None


def _changing(times: np.ndarray, offsets: np.ndarray) -> list[Zone]:
    """The one zone that gives each time its offset, or none if one moment has two."""
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnat(times))]
    times, offsets = times[order], offsets[order]
    later = 1 + np.flatnonzero(offsets[1:] != offsets[:-1])
    if not len(times) or (times[later - 1] == times[later]).any():
        return []
    firsts = np.append(0, later)
    return [WrittenOffsets(times[firsts], offsets[firsts])]
