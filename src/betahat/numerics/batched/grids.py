"""Matrices of vectors in compiled code, and the operations that sums of products need.

A grid has an array for each word of its numbers. grid[i, j] is the Vector that starts at
array[i, j], so the same lines run on a grid as on a `Double` whose last axis is the lanes.
"""

import math
import operator
from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model

from betahat.numerics.arithmetic import renormalize, two_sum
from betahat.numerics.kernels.panel import address_of
from betahat.numerics.kernels.vectors import (
    FLOAT64,
    INT32,
    INT64,
    LANES,
    Vector,
    call_llvm,
    declare,
    define,
    intrinsic,
    packed,
    repeated,
    unpacked,
)

RUN = 32  # terms that are summed in two words before they join the third
_WORD = ir.VectorType(FLOAT64, LANES)


def aligned(*shapes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Arrays of zeros that each start a cache line."""
    sizes = [-(-math.prod(shape) // 8) * 64 for shape in shapes]
    memory = np.zeros(sum(sizes) + 64, np.uint8)
    starts = accumulate(sizes, initial=-address_of(memory) % 64)
    return tuple(
        np.ndarray(shape, float, memory, at) for shape, at in zip(shapes, starts, strict=False)
    )


def add_product(total: Any, a: Any, b: Any) -> Any:
    """total + a b in two words, not renormalised. It stays good for a few dozen terms."""


def _add_product(total: Any, a: Any, b: Any) -> Any:
    # Knuth's two-sum, where one fused step finds what both the product and the sum lost of a b.
    high = total[0] + a[0] * b[0]
    taken = high - total[0]
    lost = a[0].call("fma", b[1], a[1].call("fma", b[0], a[0].call("fma", b[0], -taken)))
    return high, total[1] + ((total[0] - (high - taken)) + lost)


def subtract_product(total: Any, a: Any, b: Any) -> Any:
    """total - a b in two words."""


def _subtract_product(total: Any, a: Any, b: Any) -> Any:
    return renormalize(*_add_product(total, a, [-word for word in b]))


def difference(a: Any, b: Any) -> Any:
    """a - b exactly, in two words."""


def zero_like(value: Any) -> Any:
    """Zero, in as many words."""


def rounded(value: Any) -> Any:
    """Three words as two."""


def _rounded(value: Any) -> Any:
    high, low = two_sum(value[0], value[1])
    return renormalize(high, low + value[2])


define(add_product, _add_product, 3)
define(subtract_product, _subtract_product, 3)
define(difference, lambda a, b: two_sum(a[0], -b[0]), 2, words=2)
define(zero_like, lambda a: [a[0].constant(0.0)] * len(a), 1)
define(rounded, _rounded, 1, words=2)


class VectorGrid(types.Type):
    def __init__(self, words: int) -> None:
        self.entry = Vector(LANES, words)
        super().__init__(f"VectorGrid({words})")


@register_model(VectorGrid)
class _GridModel(models.PrimitiveModel):
    """Two strides, then an address for each word."""

    def __init__(self, manager: Any, kind: VectorGrid) -> None:
        super().__init__(manager, kind, ir.ArrayType(INT64, 2 + kind.entry.words))


@intrinsic
def grid(_: Any, arrays: Any) -> Any:
    """A grid over C-ordered arrays of one shape, which must outlive it. A third axis is lanes."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[0])
        parts = [context.make_array(arrays[0])(context, builder, value) for value in values]
        across = INT64(8 * LANES if arrays[0].ndim == 3 else 8)
        strides = [builder.extract_value(parts[0].strides, 0), across]
        addresses = [builder.ptrtoint(part.data, INT64) for part in parts]
        return cgutils.pack_array(builder, strides + addresses)

    return VectorGrid(len(arrays))(arrays), emit


def _pointers(builder: Any, cells: Any, index: Any, kind: Any = _WORD) -> list[Any]:
    down, across, *addresses = cgutils.unpack_tuple(builder, cells)
    i, j = cgutils.unpack_tuple(builder, index)
    offset = builder.add(builder.mul(i, down), builder.mul(j, across))
    return [builder.inttoptr(builder.add(at, offset), kind.as_pointer()) for at in addresses]


declare(operator.getitem, lambda a, _: a.entry if isinstance(a, VectorGrid) else None)
declare(operator.setitem, lambda a, *_: types.none if isinstance(a, VectorGrid) else None)


@lower_builtin(operator.getitem, VectorGrid, types.BaseTuple)
def _load(_: Any, builder: Any, __: Any, args: Any) -> Any:
    return packed(builder, [builder.load(at, align=8) for at in _pointers(builder, *args)])


@lower_builtin(operator.setitem, VectorGrid, types.BaseTuple, Vector)
def _store(_: Any, builder: Any, __: Any, args: Any) -> None:
    for word, at in zip(unpacked(builder, args[2]), _pointers(builder, *args[:2]), strict=True):
        builder.store(word, at, align=8)


@intrinsic
def spread(_: Any, cells: Any, index: Any) -> Any:
    """The first number of cells[index], in every lane."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        pointers = _pointers(builder, args[0], args[1], FLOAT64)
        return packed(builder, [repeated(builder, builder.load(at)) for at in pointers])

    return cells.entry(cells, index), emit


@intrinsic
def leading(_: Any, cells: Any, index: Any, count: Any) -> Any:
    """cells[index] with zero after `count` lanes, for which no memory is read."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        order = ir.Constant(ir.VectorType(INT64, LANES), list(range(LANES)))
        mask = builder.icmp_signed("<", order, repeated(builder, args[2]))
        name, zero = f"masked.load.v{LANES}f64.p0", ir.Constant(_WORD, None)
        pointers = _pointers(builder, *args[:2])
        words = [call_llvm(builder, name, _WORD, at, INT32(8), mask, zero) for at in pointers]
        return packed(builder, words)

    return cells.entry(cells, index, types.intp), emit
