"""Register tiles: products of a few columns of one panel with four of another.

Each adds its sums to a double-double matrix. `target` is the address of the first high
part, the bytes between rows, and the bytes on to the low parts. `fetch` is an address of input
that will be needed next, and how many bytes of it to start loading at each step. The last
two arguments are the tile's first row and column.
"""

from typing import Any

from betahat.numerics.compiling import inline, step
from betahat.numerics.double import Double
from betahat.numerics.kernels.panel import PITCH, STEP
from betahat.numerics.kernels.simd import (
    fma,
    load,
    load_four,
    peek,
    prefetch,
    splat,
    splat_four,
    store,
    totals,
)
from betahat.numerics.kernels.vectors import LANES

# As many rows of sums as the registers hold: AVX-512 has 32, and AVX2 has 16.
TILE_ROWS, _COMPENSATED_ROWS = (4, 2) if LANES == 8 else (3, 1)

# The rows of a panel's survey, which is as wide as the sums: each column's norm, the norm of its
# low parts, and whether its values are too long for float64 to sum their products exactly.
NORM, LOW_NORM, IS_LONG = range(3)

_RUN = 16 * STEP  # after each, the compensation joins its sum, so that its own errors stay small
_BIAS = 2.0625  # a sum that starts at this many times its largest possible change stays larger


@inline
def _four_columns(at: int) -> Any:
    return load(at), load(at + PITCH), load(at + 2 * PITCH), load(at + 3 * PITCH)


@inline
def _multiply_add(a: Any, b: Any, s: Any) -> Any:
    return fma(a, b[0], s[0]), fma(a, b[1], s[1]), fma(a, b[2], s[2]), fma(a, b[3], s[3])


@inline
def _deposit(sums: int, lows: int, high: Any, low: Any) -> None:
    total = Double(load_four(sums), load_four(sums + lows)) + Double(high, low)
    store(sums, total.high)
    store(sums + lows, total.low)


@inline
def _totals(s: Any) -> Any:
    return totals(s[0], s[1], s[2], s[3])


@step
def fast_tile(
    left: int, right: int, length: int, target: Any, fetch: Any, scale: float, _i: int, _j: int
) -> None:
    """Float64 products, times `scale`."""
    (sums, pitch, lows), (ahead, pace) = target, fetch
    for row in range(TILE_ROWS):  # the sums of a wide design are not in the cache
        prefetch(sums + row * pitch)
        prefetch(sums + row * pitch + lows)
    zero = splat(0.0)
    s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
    for at in range(0, length, STEP):
        prefetch(ahead)
        prefetch(ahead + pace // 2)
        ahead += pace
        # One of right's columns at a time fits the registers. An unused row is compiled away.
        a = _four_columns(left + at)
        s0 = _multiply_add(load(right + at), a, s0)
        s1 = _multiply_add(load(right + PITCH + at), a, s1)
        s2 = _multiply_add(load(right + 2 * PITCH + at), a, s2)
        s3 = _multiply_add(load(right + 3 * PITCH + at), a, s3)
    none, factor = splat_four(0.0), splat_four(scale)
    _deposit(sums, lows, totals(s0[0], s1[0], s2[0], s3[0]) * factor, none)
    _deposit(sums + pitch, lows, totals(s0[1], s1[1], s2[1], s3[1]) * factor, none)
    _deposit(sums + 2 * pitch, lows, totals(s0[2], s1[2], s2[2], s3[2]) * factor, none)
    if TILE_ROWS == 4:
        _deposit(sums + 3 * pitch, lows, totals(s0[3], s1[3], s2[3], s3[3]) * factor, none)


@inline
def _compensated(a: Any, b: Any, s: Any, e: Any) -> Any:
    # s dwarfs every product, so s - t is exact and the last step recovers what t lost.
    t = _multiply_add(a, b, s)
    lost = _multiply_add(a, b, (s[0] - t[0], s[1] - t[1], s[2] - t[2], s[3] - t[3]))
    return t, (e[0] + lost[0], e[1] + lost[1], e[2] + lost[2], e[3] + lost[3])


@inline
def _biases(left_norm: int, right_norms: int) -> Any:
    scale = _BIAS * peek(left_norm)
    return (
        splat(scale * peek(right_norms)),
        splat(scale * peek(right_norms + 8)),
        splat(scale * peek(right_norms + 16)),
        splat(scale * peek(right_norms + 24)),
    )


@inline
def _unbiased(s: Any, bias: Any) -> Any:
    return totals(s[0] - bias[0], s[1] - bias[1], s[2] - bias[2], s[3] - bias[3])


@inline
def _carried(s: Any, e: Any) -> Any:
    t = s[0] + e[0], s[1] + e[1], s[2] + e[2], s[3] + e[3]
    return t, (
        s[0] - t[0] + e[0],
        s[1] - t[1] + e[1],
        s[2] - t[2] + e[2],
        s[3] - t[3] + e[3],
    )


@inline
def _compensated_tile(
    left: int, right: int, length: int, target: Any, fetch: Any, left_norms: int, right_norms: int
) -> None:
    """Nearly exact products: each sum starts at twice the product of the columns' norms."""
    (sums, pitch, lows), (ahead, pace) = target, fetch
    zero = splat(0.0)
    bias0, bias1 = _biases(left_norms, right_norms), _biases(left_norms + 8, right_norms)
    s0, s1 = bias0, bias1
    e0 = e1 = (zero, zero, zero, zero)
    for run in range(0, length, _RUN):
        if run:
            (s0, e0), (s1, e1) = _carried(s0, e0), _carried(s1, e1)
        for at in range(run, run + _RUN if run + _RUN < length else length, STEP):
            prefetch(ahead)
            ahead += pace
            b = _four_columns(right + at)
            s0, e0 = _compensated(load(left + at), b, s0, e0)
            if _COMPENSATED_ROWS == 2:
                s1, e1 = _compensated(load(left + PITCH + at), b, s1, e1)
    _deposit(sums, lows, _unbiased(s0, bias0), _totals(e0))
    if _COMPENSATED_ROWS == 2:
        _deposit(sums + pitch, lows, _unbiased(s1, bias1), _totals(e1))


@inline
def _any_positive(at: int, count: int) -> bool:
    """Whether any of three or four numbers is, where none is negative."""
    return peek(at) + peek(at + 8) + peek(at + 16) + peek(at + 8 * count - 8) > 0


@step
def exact_tile(
    left: int, right: int, length: int, target: Any, fetch: Any, known: Any, i: int, j: int
) -> None:
    """Products of double-double columns, by as little work as the panel's survey allows.

    `known` is the survey's address, the bytes on to the panel of low parts, and the width.
    """
    (sums, pitch, lows), (survey, low, width) = target, known
    rows, columns = survey + 8 * i, survey + 8 * j
    long = IS_LONG * pitch
    if _any_positive(rows + long, TILE_ROWS) or _any_positive(columns + long, 4):
        for row in range(0, TILE_ROWS, _COMPENSATED_ROWS):
            if i + row < width:
                place, own = (sums + row * pitch, pitch, lows), left + row * PITCH
                _compensated_tile(own, right, length, place, fetch, rows + 8 * row, columns)
    else:
        fast_tile(left, right, length, target, fetch, 1.0, i, j)
    if _any_positive(columns + LOW_NORM * pitch, 4):
        fast_tile(left, right + low, length, target, fetch, 1.0, i, j)
    if _any_positive(rows + LOW_NORM * pitch, TILE_ROWS):
        fast_tile(left + low, right, length, target, fetch, 1.0, i, j)


@step
def norms_of(panel: int, length: int, width: int, norms: int) -> None:
    """Write each column's norm. Four are summed together, so that none waits for its last term."""
    for j in range(0, width, 4):
        zero = splat(0.0)
        s = (zero, zero, zero, zero)
        for at in range(panel + j * PITCH, panel + j * PITCH + length, STEP):
            a, b, c, d = _four_columns(at)
            s = fma(a, a, s[0]), fma(b, b, s[1]), fma(c, c, s[2]), fma(d, d, s[3])
        store(norms + 8 * j, _totals(s) ** 0.5)
