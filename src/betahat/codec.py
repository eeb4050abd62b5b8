"""Numbers, arrays and labels as strict JSON, and back from a file that anyone may have written."""

import base64
import math
import re
from typing import Any, NoReturn, TypeVar

import numpy as np

from betahat.errors import BetahatError
from betahat.numerics.double import Double

Value = TypeVar("Value")

LARGEST_COUNT = 2**63 - 1
_NOT_FINITE = ("nan", "inf", "-inf")
_LABEL_TYPE = re.compile(
    r"text|bool|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64\[([YMWDhms]|[mun]s)\]"
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_FEWEST_ZEROS = 3  # a shorter run takes more room to count than to store


class _Encoded(dict[str, Any]):
    """An entry that is JSON already, and may be too long to walk through."""


def encode(state: Any) -> Any:
    """A type's state as strict JSON. An `Entry` reads each kind of value back."""
    if isinstance(state, dict) and not isinstance(state, _Encoded):
        return {name: encode(value) for name, value in state.items()}
    if isinstance(state, list | tuple):
        return [encode(value) for value in state]
    if isinstance(state, Double):
        return {"high": _array(state.high), "low": _array(state.low)}
    if isinstance(state, np.ndarray):
        return _array(state) if state.dtype.kind == "f" else state.tolist()
    if isinstance(state, float | np.floating):
        return float(state) if math.isfinite(state) else str(float(state))
    return int(state) if isinstance(state, np.integer) else state


def labels_state(levels: np.ndarray) -> dict[str, Any]:
    kind = levels.dtype.kind
    values = (levels.astype(np.int64) if kind in "Mm" else levels).tolist()
    name = "text" if kind == "O" else levels.dtype.name
    return _Encoded(type=name, values=encode(values) if kind == "f" else values)


def _array(array: np.ndarray) -> dict[str, Any]:
    """Runs of zeros are only counted. The order is kept because BLAS rounds differently by it."""
    by_column = array.ndim == 2 and array.strides[0] < array.strides[1]
    flat = array.ravel("F" if by_column else "C")
    edges = np.flatnonzero(np.diff(flat == 0, prepend=False, append=False)).reshape(-1, 2)
    edges = edges[edges[:, 1] - edges[:, 0] >= _FEWEST_ZEROS]
    runs = np.diff(edges.ravel(), prepend=0, append=len(flat))
    stored = flat[_stored(runs)].astype("<f8", copy=False)
    return {
        "shape": list(array.shape),
        "order": "columns" if by_column else "rows",
        "runs": runs.tolist(),
        "values": base64.b64encode(stored.data).decode(),
    }


def _stored(runs: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(runs)) % 2 == 0, runs)


def squares(array: np.ndarray) -> float:
    flat = array.ravel("K")
    return float(flat @ flat)


class Damage(BetahatError):
    """A fault in a saved file. The loader adds the file's name and the remedy."""


class Entry:
    """A value in a saved file. Each method returns it as one type, or refuses it by its place."""

    def __init__(self, value: Any, place: str = "") -> None:
        self.value, self.place = value, place

    def refuse(self, fault: str) -> NoReturn:
        raise Damage(f"its entry {self.place!r} {fault}")

    def require(self, sound: object, fault: str = "does not agree with the rest") -> None:
        if not sound:
            self.refuse(fault)

    def of_type(self, expected: type[Value]) -> Value:
        self.require(type(self.value) is expected, "is of the wrong type")
        return self.value

    def __getitem__(self, name: str) -> "Entry":
        entry = Entry(self.of_type(dict).get(name), f"{self.place}.{name[:80]}".lstrip("."))
        entry.require(name in self.value, "is missing")
        return entry

    @property
    def given(self) -> bool:
        """Whether it is anything but null."""
        return self.value is not None

    def _sized(self, count: int | None) -> list[Any]:
        values = self.of_type(list)
        self.require(count in (None, len(values)), "has the wrong length")
        return values

    def items(self, count: int | None = None) -> list["Entry"]:
        return [Entry(value, f"{self.place}[{at}]") for at, value in enumerate(self._sized(count))]

    def text(self) -> str:
        return self.of_type(str)

    def choice(self, *choices: Value) -> Value:
        self.require(self.of_type(type(choices[0])) in choices)
        return self.value

    def whole(self, least: int = 0, most: int = LARGEST_COUNT) -> int:
        self.require(least <= self.of_type(int) <= most, "is out of range")
        return self.value

    def wholes(
        self, count: int | None = None, least: int = 0, most: int = LARGEST_COUNT
    ) -> np.ndarray:
        values = self._sized(count)
        self.require(set(map(type, values)) <= {int}, "is of the wrong type")
        self.require(not values or least <= min(values) <= max(values) <= most, "is out of range")
        return np.array(values, np.int64)

    def number(self, least: float = -math.inf, finite: bool = True) -> float:
        spelled = not finite and self.value in _NOT_FINITE
        value = float(self.value) if spelled else self.of_type(float)
        self.require(not value < least, "is out of range")
        return value

    def array(self, *shape: int, least: float = -math.inf, finite: bool = True) -> np.ndarray:
        """The caller gives the shape, so a file cannot ask for more memory than its model needs."""
        self["shape"].require(self["shape"].wholes().tolist() == list(shape))
        by_column, size = self["order"].choice("rows", "columns") == "columns", math.prod(shape)
        runs = self["runs"].wholes(None, 0, size)
        self["runs"].require(runs.sum() == size)
        text = self["values"].text()
        try:
            stored = np.frombuffer(base64.b64decode(text, validate=True), "<f8")
        except ValueError:
            self["values"].refuse("is not numbers in base 64")
        self["values"].require(len(stored) == runs[::2].sum())
        in_range = not (stored < least).any() and (not finite or np.isfinite(stored).all())
        self["values"].require(in_range, "is out of range")
        flat = np.zeros(size)
        flat[_stored(runs)] = stored
        return flat.reshape(shape, order="F" if by_column else "C")

    def double(self, *shape: int) -> Double:
        """In working units, which exist to keep every square in range."""
        high, low = (self[part].array(*shape) for part in ("high", "low"))
        self.require(math.isfinite(squares(high) + squares(low)), "is out of range")
        return Double(high, low)

    def labels(self) -> np.ndarray:
        """Distinct levels."""
        name, listed = self["type"].text(), self["values"]
        self["type"].require(_LABEL_TYPE.fullmatch(name), "is not a type of label")
        dtype = np.dtype(object if name == "text" else name)
        values: list[Any]
        if dtype.kind == "f":
            values = [item.number(finite=False) for item in listed.items()]
        else:
            values, expected = listed.of_type(list), {"O": str, "b": bool}.get(dtype.kind, int)
            listed.require(set(map(type, values)) <= {expected}, "is of the wrong type")
        listed.require(name != "text" or not _SURROGATE.search("".join(values)), "is not text")
        try:
            with np.errstate(over="raise"):
                levels = np.array(values, dtype)
        except ArithmeticError:
            listed.refuse("is out of range")
        distinct = len(set(values) if name == "text" else np.unique(levels)) == len(levels)
        listed.require(distinct and (levels == levels).all(), "has a repeated or missing level")
        return levels
