"""Labels for a combined effect such as firm^year, the same in every batch and every source.

A pair's label depends on that pair alone. Two whole numbers that fit are packed into one integer,
so that millions of them are matched at the speed of integers; any other pair is the text
"first^second". Among text, a packed pair goes as its digits, which is the same label.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from betahat.data.labels import Labels, as_text, cross, spell

_WIDTH_BITS = 6  # the lowest bits hold the width of the second number
_ROOM = 63 - _WIDTH_BITS
_POWERS = 1 << np.arange(63, dtype=np.int64)


def combine(factors: Sequence[Labels]) -> Labels:
    """One label for each combination, missing where any of its parts is."""
    return reduce(_pair, factors)


def spell_combined(levels: np.ndarray, parts: int) -> list[str]:
    """Each level of an effect that combines so many columns, as "7^2020"."""
    if parts == 1:
        return spell(levels)
    return ["^".join(_unpair(str(level), parts)) for level in levels.tolist()]


def _pair(first: Labels, second: Labels) -> Labels:
    present = (first.codes >= 0) & (second.codes >= 0)
    if not present.all():
        complete = _pair(first.take(present), second.take(present))
        codes = np.full(len(present), -1, np.intp)
        codes[present] = complete.codes
        return Labels(codes, complete.levels)
    first, second = first.used(), second.used()
    codes, (left, right) = cross(first, second)
    (a, a_widths), (b, b_widths) = _integers(first.levels), _integers(second.levels)
    widths = b_widths[right]
    levels = (((a[left] << widths) | b[right]) << _WIDTH_BITS) | widths
    fits = a_widths[left] + widths <= _ROOM
    if fits.all():
        return Labels(codes, levels)
    endings = [
        "^" + text.replace("%", "%25").replace("^", "%5E") for text in as_text(second.levels)
    ]
    texts = as_text(first.levels)[left] + np.array(endings, object)[right]
    texts[fits] = as_text(levels[fits])
    return Labels(codes, texts)


def _integers(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels as integers, with their widths in bits: too wide if negative or not whole."""
    if levels.dtype.kind in "iuf":
        whole = (levels >= 0) & (levels.astype(np.float64) < 2.0 ** (_ROOM + 1))
        whole &= levels == np.floor(levels)
        integers = np.where(whole, np.where(whole, levels, 0).astype(np.int64), -1)
    elif levels.dtype.kind == "O":
        integers = np.array([_integer(text) for text in levels.tolist()], np.int64)
    else:
        integers = np.full(len(levels), -1, np.int64)
    return integers, np.where(integers < 0, _ROOM + 1, np.searchsorted(_POWERS, integers, "right"))


def _integer(text: str) -> int:
    """The number that the text is the plain spelling of ("7", but not "007"), or else -1."""
    plain = text.isdecimal() and len(text) < 19 and str(int(text)) == text
    return int(text) if plain else -1


def _unpair(label: str, parts: int) -> list[str]:
    if parts == 1:
        return [label]
    if "^" in label:
        first, _, second = label.rpartition("^")
        return [*_unpair(first, parts - 1), second.replace("%5E", "^").replace("%25", "%")]
    packed, width = divmod(int(label), 1 << _WIDTH_BITS)
    high, low = divmod(packed, 1 << width)
    return [*_unpair(str(high), parts - 1), str(low)]
