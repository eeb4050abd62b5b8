"""Numbers as people write them. Each is respelled plainly, then rounded once by Arrow's parser."""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from betahat.data.strings import characters

OTHER_MARK = {".": ",", ",": "."}

_SPACES = " \u00a0\u202f\u2009"
_GROUPING = _SPACES + "'\u2019"
_MINUS = "\u2212\u2013"
_CURRENCY = "$€£¥₹₩₽"
_EXPONENT = f"(?:[eE][-+{_MINUS}]?[0-9]+)?"


def _digits(mark: str) -> str:
    grouped = f"[1-9][0-9]{{0,2}}(?:[{OTHER_MARK[mark]}{_GROUPING}][0-9]{{3}})+"
    lakhs = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if mark == "." else ""
    return f"(?:(?:[0-9]+|{grouped}{lakhs})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"


def number_pattern(mark: str, unit: str) -> str:
    """A number with this decimal mark, and with this currency or percent sign (or "")."""
    gap, sign, digits = f"[{_SPACES}]*", f"[-+{_MINUS}]", _digits(mark)
    if unit == "%":
        return f"{sign}?{digits}{gap}%|\\({digits}{gap}(?:%\\)|\\)%)|0"
    symbol = f"(?:{gap}[{unit}]{gap})?" if unit else ""
    forms = f"{sign}?{symbol}{digits}{_EXPONENT}|{digits}-|\\({symbol}{digits}{symbol}\\)"
    return f"{symbol}(?:{forms}){symbol}|{sign}?(?i:inf|infinity)"


_EITHER_WAY = f"(?:{_digits('.')}|{_digits(',')}){_EXPONENT}"
_AROUND = "[^0-9.,]*"
# 1.234 and 1,234 are numbers under either mark.
DOUBTFUL = f"{_AROUND}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}{_AROUND}"
CHOICES = "[1-9][0-9]?,[1-9][0-9]?"  # "1,2" may be two answers to a survey's question


def _proof(mark: str) -> str:
    """Numbers that can only be read with this decimal mark."""
    other = OTHER_MARK[mark]
    long_whole = f"(?:0[0-9]*|[0-9]{{4,}}|[0-9]+(?:[{other}{_GROUPING}][0-9]{{2,3}})+)"
    forms = (
        f"{long_whole}?[{mark}][0-9]+{_EXPONENT}",
        f"[0-9]+[{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}}|[0-9]*[eE][-+]?[0-9]+)",
        f"[0-9]{{1,3}}(?:[{other}][0-9]{{2,3}})+[{other}][0-9]{{3}}",
    )
    around = f"[-+(){_MINUS}{_SPACES}{_CURRENCY}%]*"
    return f"{around}(?:{'|'.join(forms)}){around}"


MARK_PROOFS = {mark: _proof(mark) for mark in ".,"}


def marks_in(text: pa.Array) -> str:
    present = characters(text)
    return "".join(mark for mark in ".," if mark.encode() in present)


def looks_numeric(cell: str) -> bool:
    """Whether a cell is a number under some convention."""
    bare = cell.strip(f"+-(){_MINUS}{_SPACES}{_CURRENCY}%")
    if not bare[:1].isdigit() and bare[:1] not in (".", ","):
        return bare.lower() in ("inf", "infinity")
    return bool(re.fullmatch(_EITHER_WAY, bare))


def are_measurements(cells: Sequence[str]) -> bool:
    """Whether cells are varied numbers with one unit ("12 kg"), rather than a few named doses."""
    distinct = set(cells)
    if len(distinct) <= min(12, max(len(cells) // 2, 3)):
        return False
    shape = f"([A-Z]{{3}} |R\\$ ?)?[-+{_MINUS}]?\\d[\\d.,]*( ?[^\\d.,]{{1,12}}| [^\\d]+[23])?"
    units = Counter(found.groups() for cell in distinct if (found := re.fullmatch(shape, cell)))
    return bool(units) and 2 * max(units.values()) > len(distinct)


def mixes_thousands(cells: Sequence[str]) -> bool:
    """Whether cells are like 950 beside 1.200, where the point may well group thousands.

    A program that wrote decimals would have given 950.000 and 1.200, or else 950 and 1.2.
    """
    pointed = [cell for cell in cells if "." in cell]
    whole = [digits for cell in cells if (digits := cell.lstrip("-")).isdigit() and digits != "0"]
    if not whole or not pointed or not all(re.fullmatch(DOUBTFUL, cell) for cell in pointed):
        return False
    return max(map(len, whole)) >= 3 or any(cell.endswith("0") for cell in pointed)


def usual_unit(cells: Sequence[str]) -> str:
    """The currency or percent sign that most cells carry, or ""."""
    everything = "".join(cells)
    unit = max(_CURRENCY + "%", key=everything.count)
    return unit if 2 * everything.count(unit) > len(cells) - cells.count("0") else ""


def parse_plain(text: pa.Array, mark: str) -> pa.Array | None:
    """The numbers, if no cell has more than digits, a sign, the decimal mark and an exponent."""
    if mark == ",":
        if b"." in characters(text):
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def parse_integers(text: pa.Array) -> pa.Array | None:
    """The numbers, if all are integers of 64 bits."""
    present = characters(text)
    if b"." in present or present.translate(None, b"-0123456789"):
        return None
    try:
        return text.cast(pa.int64())
    except pa.ArrowInvalid:
        return None


def parse_formatted(text: pa.Array, mark: str) -> pa.Array:
    """The numbers in cells that match `number_pattern`."""
    present = characters(text)
    changes = dict.fromkeys(OTHER_MARK[mark] + _GROUPING + _CURRENCY + ")", "")
    changes |= dict.fromkeys(_MINUS + "(", "-") | {"%": "e-2"}
    if mark == ",":
        changes[","] = "."
    for old, new in changes.items():
        if old.encode() in present:
            text = pc.replace_substring(text, old, new)
    if pc.any(pc.ends_with(text, "-")).as_py():
        text = pc.replace_substring_regex(text, "^(.*)-$", r"-\1")
    return text.cast(pa.float64())
