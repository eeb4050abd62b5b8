"""Checksums of the rows, by which a later pass over other data is refused."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from isal.isal_zlib import crc32

from betahat.data.batch import Batch
from betahat.data.labels import Labels
from betahat.errors import DataChanged

Coverage = Literal["sample", "all"]

_SAMPLED_ROWS, _SAMPLED_CELLS = 128, 8192  # fewer rows of a wide matrix
_CELLS_WORTH_SUMMING = 300_000


@dataclass(frozen=True, slots=True)
class Fingerprint:
    rows: int
    # By column, whether it was read as labels, and whether the order of its rows counts.
    checksums: dict[tuple[str, bool, bool], int]

    @staticmethod
    def in_any_order(batch: Batch) -> "Fingerprint":
        """Checksums that add over batches, so that no order or partitioning changes them."""
        checksums = {(name, False, False): _sum(column) for name, column in batch.values.items()}
        checksums |= {(name, True, False): _sum(column) for name, column in batch.labels.items()}
        return Fingerprint(batch.size, checksums)

    @staticmethod
    def in_order(batch: Batch, coverage: Coverage) -> "Fingerprint":
        """Checksums of all rows, or of evenly spaced ones and, in a small batch, of the sums."""
        widths = [math.prod(getattr(column, "shape", ())[1:]) for column in batch.values.values()]
        rows = min(_SAMPLED_ROWS, 4 + _SAMPLED_CELLS // max([1, *widths]))
        step = 1 if coverage == "all" else batch.size // rows or 1
        summed = step > 1 and batch.size * (sum(widths) + len(batch.labels)) <= _CELLS_WORTH_SUMMING
        checksums = {(name, True, True): _crc(c, step) for name, c in batch.labels.items()}
        for name, column in batch.values.items():
            checksums[name, False, True] = _crc(column, step)
            if summed and not isinstance(column, Labels):
                checksums[name, False, False] = _sum(column)
        return Fingerprint(batch.size, checksums)

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        sums = {key: (own + other.checksums[key]) % 2**64 for key, own in self.checksums.items()}
        return Fingerprint(self.rows + other.rows, sums)


class History:
    """The fingerprints that earlier passes took. `remedy` says how to keep the data as it is."""

    def __init__(self, remedy: str = DataChanged.REMEDY) -> None:
        self.begun = False
        self._remedy = remedy
        self._width: int | None = None
        self._rows: int | None = None
        self._checksums: dict[int | None, dict[tuple[str, bool, bool], int]] = {}

    def fix_width(self, width: int) -> int:
        """The width that sizes batches. It stays as in the first pass, so that they compare."""
        self._width = self._width or max(width, 1)
        return self._width

    def check_pass(self, now: Fingerprint) -> None:
        if self._rows is None:
            self._rows = now.rows
        if now.rows != self._rows:
            raise DataChanged(f"it had {self._rows:,} rows and now has {now.rows:,}", self._remedy)
        self.check_batch(None, now)

    def check_batch(self, number: int | None, now: Fingerprint) -> None:
        earlier = self._checksums.setdefault(number, {})
        for key, checksum in now.checksums.items():
            if earlier.setdefault(key, checksum) != checksum:
                order = ", or another order" if key[2] else ""
                raise DataChanged(f"column {key[0]!r} has other values{order}", self._remedy)


def _crc(column: np.ndarray | Labels, step: int) -> int:
    if isinstance(column, np.ndarray) and column.dtype.char == "g":
        column = column.astype(np.float64)  # a long double's spare bytes hold anything
    if not isinstance(column, Labels):
        return crc32(column[::step].ravel().view(np.uint8).data)
    codes, levels = column.codes[::step], column.levels
    present = codes >= 0
    codes = codes[present]
    if levels.dtype.kind != "O":
        stored = levels[codes].tobytes()
    elif step == 1:  # each text is read once, however often it occurs
        stored = _bits(levels)[codes].tobytes()
    else:
        stored = _encode("\0".join(levels[codes].tolist()))
    return crc32(stored, crc32(present.tobytes()))


def _sum(column: np.ndarray | Labels) -> int:
    if isinstance(column, Labels):
        bits = np.append(_bits(column.levels), np.uint64(0))[column.codes]
    else:
        bits = _bits(column)
    return int(np.add.reduce(bits, None))


def _bits(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "O":
        return np.array([crc32(_encode(text)) for text in values.tolist()], np.uint64)
    # Integers become floats only in the batches where one is missing, so all count as floats.
    return np.asarray(values, "M8[us]" if values.dtype.kind == "M" else np.float64).view(np.uint64)


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
