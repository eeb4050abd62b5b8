"""Dates and times in their usual spellings, as microseconds in UTC.

Files and frames share these rules. Importing this imports pyarrow.
"""

import re
from collections.abc import Callable, Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.data.strings import first_proof, matches, select, strings, to_integers, to_mask, trim
from betahat.data.zones import ZONE_CHARACTERS, Zone, has_zone, written_zones

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_SHORT, _YEAR = "[0-9]{1,2}", "(?:[0-9]{4}|[0-9]{2})"
# With dashes, 24-01-15 could start with its year; 1.2.10 is more often a version.
_YEAR_LAST = (
    f"{_SHORT}(?:/{_SHORT}/{_YEAR}|[-.]{_SHORT}[-.][0-9]{{4}})|[0-9]{{2}}(?:[.][0-9]{{2}}){{2}}"
)
_DAY = (
    f"[0-9]{{4}}[-/.]{_SHORT}[-/.]{_SHORT}|{_YEAR_LAST}"
    f"|{_SHORT}[-. ]*(?:{_NAME})[-., ]*{_YEAR}|(?:{_NAME})[-. ]+{_SHORT}[-, ]+{_YEAR}"
)
_TIME = (
    f"(?:[t, ]+(?P<hour>{_SHORT}):(?P<minute>[0-9]{{2}})"
    "(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]{1,9}))?)? ?(?P<half>[ap]m)?"
    " ?(?P<zone>z|utc|gmt|(?P<zone_hour>[-+][0-9]{2}):?(?P<zone_minute>[0-5][0-9])?)?)?"
)
_PARTS = "(?P<first>[0-9]+|[a-z]+)[-/. ]*(?P<middle>[0-9]+|[a-z]+)[-/., ]*(?P<last>[0-9]+)"

DATE = f"(?i:(?:{_DAY}){_TIME})"
_FULL_YEAR, _MONTH_NUMBER = "(?:1[5-9]|2[01])[0-9]{2}", "(?:0[1-9]|1[0-2])"
_YEAR_THEN_MONTH = f"({_FULL_YEAR})[-/ m]({_MONTH_NUMBER}|{_NAME})"
_MONTH_THEN_YEAR = f"(?:({_MONTH_NUMBER}|[1-9])[-/]|({_NAME})[-., ]*)({_FULL_YEAR})"
MONTH = f"(?i:{_YEAR_THEN_MONTH}|{_MONTH_THEN_YEAR})"
_QUARTER = f"(?i:({_FULL_YEAR})[- ]?q([1-4])|q([1-4])[- ]?({_FULL_YEAR}))"
NEEDS_ORDER = f"(?:{_YEAR_LAST})(?:[^0-9].*)?"
_ABOVE_TWELVE = "(?:1[3-9]|2[0-9]|3[01])"
_ORDER_PROOFS = {
    True: f"{_ABOVE_TWELVE}[-/.]{_SHORT}[-/.].*",
    False: f"{_SHORT}[-/.]{_ABOVE_TWELVE}[-/.].*",
}


def looks_like_date(cell: str) -> bool:
    return sum(map(str.isdigit, cell)) > 2 and bool(re.fullmatch(DATE, cell))


def are_months(cells: Collection[str]) -> bool:
    """Whether all the cells name months. 2010-11 and 2011-12 alone are seasons."""
    return all(re.fullmatch(MONTH, cell) for cell in cells) and not all(
        cell[:4].isdigit() and cell[5:] == f"{(int(cell[:4]) + 1) % 100:02}" for cell in cells
    )


def day_comes_first(parts: Iterable[pa.Array]) -> bool | None:
    """Whether a column's dates start with the day, or None if none of them shows it."""
    return first_proof(parts, _ORDER_PROOFS)


def from_text(
    texts: Collection[str], dayfirst: Callable[[], bool | None] | None = None
) -> np.ndarray:
    """The dates that texts spell. NaT marks any other, or a day and month that could be swapped.

    `dayfirst` is asked only if the order matters. By default these texts alone must show it.
    """
    text = trim(strings(texts))
    stamps = np.full(len(text), np.datetime64("NaT", "us"))
    days, months, order = matches(text, DATE), matches(text, MONTH), None
    if (ordered := matches(text, NEEDS_ORDER)).any():
        order = dayfirst() if dayfirst else day_comes_first([text])
    if order is None:
        days = days & ~ordered
    stamps[days] = parse_spelled(select(text, days), bool(order))
    stamps[months] = parse_months(select(text, months))
    quarters = matches(text, _QUARTER)
    stamps[quarters] = _parse_quarters(select(text, quarters))
    return stamps


def zones_in(text: pa.Array, times: np.ndarray) -> list[Zone]:
    """The zones that the cells' times are written in, if the first has one."""
    present = ~np.isnat(times)
    if not present.any() or not has_zone(text[int(present.argmax())].as_py()):
        return []
    text = select(text, present)
    ends = pc.utf8_slice_codeunits(text, -ZONE_CHARACTERS).dictionary_encode()
    # The end of a bare date, as in 2024-03-09, is no offset.
    codes = np.where(to_mask(pc.match_substring(text, ":")), to_integers(ends.indices), -1)
    spelled = ends.dictionary.to_pylist() + [""] * int(codes.min() < 0)
    return written_zones(times[present], spelled, codes)


def needs_order(texts: Collection[str]) -> np.ndarray:
    """Which texts are like 03/04/2024, where only the column tells the day from the month."""
    return matches(strings(texts), NEEDS_ORDER)


def parse_months(text: pa.Array) -> np.ndarray:
    """The first day of each month, from cells that match MONTH."""
    text = pc.replace_substring_regex(pc.ascii_lower(text), f"^{_YEAR_THEN_MONTH}$", r"\1-\2-1")
    text = pc.replace_substring_regex(text, f"^{_MONTH_THEN_YEAR}$", r"\3-\1\2-1")
    return parse_spelled(text, dayfirst=False)


def _parse_quarters(text: pa.Array) -> np.ndarray:
    """The first day of each quarter."""
    digits = pc.replace_substring_regex(text, f"^{_QUARTER}$", r"\1\4\2\3")
    years, quarters = np.divmod(to_integers(digits.cast(pa.int64())), 10)
    return (12 * (years - 1970) + 3 * (quarters - 1)).astype("M8[M]")


def parse_iso(text: pa.Array) -> np.ndarray | None:
    """The dates, if all are ISO 8601 and either all or none have a zone."""
    for zone in (None, "UTC"):
        try:
            text[:1].cast(pa.timestamp("us", zone))  # failing on every cell is slow
            stamps = text.cast(pa.timestamp("us", zone))
        except pa.ArrowInvalid:
            continue
        return to_integers(stamps).view("M8[us]")
    return None


def _integers(text: pa.Array) -> np.ndarray:
    """Digits as their value, a month's name as its number, and "" as 0."""
    coded = text.dictionary_encode()
    values = [
        _MONTHS.index(word[:3]) + 1 if word.isalpha() else int(word or 0)
        for word in coded.dictionary.to_pylist()
    ]
    return np.array(values, np.int64)[to_integers(coded.indices)]


def parse_spelled(text: pa.Array, dayfirst: bool) -> np.ndarray:
    """The dates in cells that match DATE. NaT marks what no calendar has, or an unknown century."""
    found = pc.extract_regex(pc.ascii_lower(text), f"^{_PARTS}{_TIME}$")
    first, middle, last = (_integers(found.field(name)) for name in ("first", "middle", "last"))
    year_first = matches(found.field("first"), "[0-9]{4}")
    month_first = matches(found.field("first"), "[a-z]+")
    if not dayfirst:
        month_first = month_first | matches(text, NEEDS_ORDER)
    year = np.where(year_first, first, last)
    month = np.where(month_first, first, middle)
    day = np.select([year_first, month_first], [last, middle], first)

    # Spreadsheets start the 1900s at 30 and POSIX at 69, so the years between are in doubt.
    short = ~year_first & matches(found.field("last"), "[0-9]{2}")
    valid = ~short | (year < 30) | (year > 68)
    year = year + short * np.where(year < 30, 2000, 1900)
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    valid &= (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)

    time, valid_time = _time_of_day(found)
    return np.where(valid & valid_time, days + time, np.datetime64("NaT", "us"))


def _time_of_day(found: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    hour, minute, second, zone_hour, zone_minute = (
        _integers(found.field(name))
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    twelve_hour = matches(found.field("half"), ".+")
    valid = (hour <= np.where(twelve_hour, 12, 23)) & (minute < 60) & (second < 60)
    hour = np.where(twelve_hour, hour % 12 + 12 * matches(found.field("half"), "pm"), hour)
    west = matches(found.field("zone"), "-.*")
    minutes = (hour - zone_hour) * 60 + minute - np.where(west, -zone_minute, zone_minute)
    nanoseconds = to_integers(pc.ascii_rpad(found.field("fraction"), 9, "0").cast(pa.int64()))
    return ((minutes * 60 + second) * 10**6 + nanoseconds // 1000).astype("m8[us]"), valid
