"""Checksums that no order or partitioning of the rows changes, since an engine promises neither."""

from dataclasses import dataclass
from zlib import crc32

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels
from betahat.errors import BetahatError


@dataclass(frozen=True, slots=True)
class Fingerprint:
    rows: int
    sums: dict[tuple[str, bool], int]  # by column, and whether it was read as labels

    @staticmethod
    def of(batch: Batch) -> "Fingerprint":
        sums = {(name, False): _checksum(column) for name, column in batch.values.items()}
        sums |= {(name, True): _checksum(column) for name, column in batch.labels.items()}
        return Fingerprint(batch.size, sums)

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        sums = {key: (total + other.sums[key]) % 2**64 for key, total in self.sums.items()}
        return Fingerprint(self.rows + other.rows, sums)

    def confirmed_by(self, later: "Fingerprint", advice: str) -> "Fingerprint":
        """What both passes saw, or a refusal if they disagree."""
        changed = [
            key[0] for key, total in later.sums.items() if self.sums.get(key, total) != total
        ]
        if later.rows != self.rows:
            change = f"it had {self.rows:,} rows and now has {later.rows:,}"
        elif changed:
            change = f"column {changed[0]!r} has other values"
        else:
            return Fingerprint(self.rows, self.sums | later.sums)
        raise BetahatError(
            f"The data has changed since it was first read: {change}. Each pass computes it "
            f"afresh, so if it is random or its files are being written, {advice} and fit again."
        )


def _checksum(column: np.ndarray | Labels) -> int:
    if isinstance(column, Labels):
        bits = np.append(_bits(column.levels), np.uint64(0))[column.codes]
    else:
        bits = _bits(column)
    return int(np.add.reduce(bits, None))


def _bits(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "O":
        texts = values.tolist()
        return np.array([crc32(text.encode(errors="surrogatepass")) for text in texts], np.uint64)
    # Integers become floats only in the batches where one is missing, so all count as floats.
    return np.asarray(values, "M8[us]" if values.dtype.kind == "M" else np.float64).view(np.uint64)
