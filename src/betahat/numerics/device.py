"""Where rows lie: in NumPy's memory, or on a device of an array-API library such as a GPU.

The matrix kernel does its arithmetic through `xp`. What the standard lacks, or what NumPy does
faster by other means, is here.
"""

from typing import Any

import numpy as np

from betahat.numerics.strip import Strip


class Host:
    xp: Any = np
    piece_cells = 49_152  # a piece and its temporaries stay in a core's cache

    def put(self, values: Any) -> Any:
        """An array from the host, or one that is here already."""
        return values

    def fetch(self, values: Any) -> np.ndarray:
        return values

    def floats(self, values: Any) -> Any:
        return np.asarray(values, float)

    def ldexp(self, values: Any, exponents: np.ndarray | int) -> Any:
        """Times 2 ** exponents, which are on the host."""
        return np.ldexp(values, exponents)

    def cycle(self, values: np.ndarray, shape: tuple[int, int]) -> Any:
        """A vector from the host, repeated to fill a matrix."""
        size = shape[0] * shape[1]
        return np.resize(values, shape) if size > len(values) else values[:size].reshape(shape)

    def columns(
        self, strips: tuple[Strip, ...], rows: Any, shape: tuple[int, int], low: bool
    ) -> Any:
        """A new float64 array, columns x rows, of a constant and the strips; or of their low parts.

        `rows` is a slice or an array of positions.
        """
        columns = np.empty(shape)
        columns[0], at = not low, 1
        for strip in strips:
            values, end = strip[low], at + strip.high.shape[1]
            columns[at:end] = 0 if values is None else values[rows].T
            at = end
        return columns


HOST = Host()


class Device(Host):
    """Its strips are plain columns, with no low parts."""

    piece_cells = 2**22  # enough work to hide the cost of launching each operation

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp, self.device = xp, device

    def put(self, values: Any) -> Any:
        if not isinstance(values, np.ndarray):
            return values
        return self.xp.asarray(np.array(values, order="C"), device=self.device)

    def fetch(self, values: Any) -> np.ndarray:
        return np.from_dlpack(values, device="cpu")

    def floats(self, values: Any) -> Any:
        return self.xp.astype(values, self.xp.float64, copy=False)

    def ldexp(self, values: Any, exponents: np.ndarray | int) -> Any:
        half = exponents // 2  # 2 ** exponents itself may be out of range
        first, second = (self.put(np.asarray(np.ldexp(1.0, n))) for n in (half, exponents - half))
        return values * first * second

    def cycle(self, values: np.ndarray, shape: tuple[int, int]) -> Any:
        size = shape[0] * shape[1]
        repeated = self.xp.tile(self.put(values), (-(-size // len(values)),))
        return self.xp.reshape(repeated[:size], shape)

    def columns(
        self, strips: tuple[Strip, ...], rows: Any, shape: tuple[int, int], low: bool
    ) -> Any:
        xp, matrices = self.xp, [strip.high for strip in strips]
        taken = [
            m[rows, :] if isinstance(rows, slice) else xp.take(m, rows, axis=0) for m in matrices
        ]
        ones = xp.ones((1, shape[1]), dtype=xp.float64, device=self.device)
        return xp.concat([ones, *(self.floats(matrix).T for matrix in taken)])
