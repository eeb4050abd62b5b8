"""What earlier passes saw, so that a later one over other data is refused."""

import math
from typing import Literal
from zlib import crc32

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels
from betahat.errors import BetahatError

Checksum = Literal["sample", "all"]

_SAMPLED_ROWS = 128
_CELLS_WORTH_SUMMING = 300_000


class History:
    def __init__(self) -> None:
        self.begun = False
        self._rows: int | None = None
        self._width: int | None = None
        self._checksums: dict[tuple[int, str, bool], tuple[int, int]] = {}

    def fix_width(self, width: int) -> int:
        """The width that sizes batches. It stays as in the first pass, so that they compare."""
        self._width = self._width or max(width, 1)
        return self._width

    def check_rows(self, rows: int) -> None:
        if self._rows is None:
            self._rows = rows
        if rows != self._rows:
            raise BetahatError(
                f"The data has changed since it was first read: it had {self._rows:,} rows and "
                f"now has {rows:,}. Fit again."
            )

    def check_batch(self, number: int, batch: Batch, checksum: Checksum) -> None:
        """Compare evenly spaced rows, and in a small batch the sum of all rows too."""
        step = 1 if checksum == "all" else batch.size // _SAMPLED_ROWS or 1
        widths = (math.prod(getattr(column, "shape", ())[1:]) for column in batch.values.values())
        cells = batch.size * (sum(widths) + len(batch.labels))
        summed = step > 1 and cells <= _CELLS_WORTH_SUMMING
        for as_labels, columns in ((False, batch.values), (True, batch.labels)):
            for name, column in columns.items():
                now = _sample(column, step), _total(column) if summed else -1
                then = self._checksums.setdefault((number, name, as_labels), now)
                if now is not then and (now[0] != then[0] or -1 != now[1] != then[1] != -1):
                    raise BetahatError(
                        f"Column {name!r} has changed, in its values or their order, since it was "
                        "first read. Fit again, on a copy or with a fixed order (ORDER BY) if the "
                        "data keeps changing."
                    )


def _sample(column: np.ndarray | Labels, step: int) -> int:
    if not isinstance(column, Labels):
        return crc32(column[::step].tobytes())
    codes = column.codes[::step]
    present = codes >= 0
    labels = column.levels[codes[present]]
    if labels.dtype.kind == "O":
        stored = "\0".join(labels.tolist()).encode(errors="surrogatepass")
    else:
        stored = labels.tobytes()
    return crc32(stored, crc32(present.tobytes()))


def _total(column: np.ndarray | Labels) -> int:
    """The sum of the stored bits, or -1 where those say nothing."""
    if isinstance(column, Labels) or column.itemsize > 8:
        return -1
    return int(np.add.reduce(column.view(f"u{column.itemsize}"), None, dtype=np.uint64))
