"""Which fold each row is in, and the moments of every fold in one pass.

Up to FEW_ROWS, rows are shuffled and dealt evenly. Beyond that a batch does not know its first
row's number, so row i goes to fold (h_i + t_i) mod k. Here h_i is a seeded hash of its response,
and t_i a pointer that moves on by one at each row, or by two where h rises. The pointer spreads
equal responses over the folds, and its uneven pace keeps it out of step with any cycle in the
data. A batch starts it at zero; merging then turns the later folds by the earlier rows' total.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from betahat.data.batch import Batch
from betahat.data.block import Block
from betahat.data.design import Design
from betahat.data.fold import Fold, Source
from betahat.data.labels import as_text
from betahat.errors import BetahatError
from betahat.sums.cross_products import CrossProducts
from betahat.sums.moments import Moments

FEW_ROWS = 5_000
MOST_FOLDS = 5_000
_MOST_CELLS = 100_000_000  # in all the folds' cross-products together


def check_fold_count(count: int, width: int) -> None:
    most = max(min(MOST_FOLDS, _MOST_CELLS // width**2), 2)
    if count > most:
        raise BetahatError(
            f"There are {count:,} folds or more, and the limit with {width:,} columns is {most:,}. "
            "Use fewer folds."
        )


def _hashed(bits: np.ndarray, seed: int) -> np.ndarray:
    """31 well-mixed bits of each 64, by the multipliers of SplitMix64. `bits` is overwritten."""
    bits += np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= np.uint64(multiplier)
    return (bits >> 33).astype(np.uint32)


def _response(block: Block) -> np.ndarray:
    """A copy of the last response, with one spelling each for zero and for NaN."""
    values = np.add(block.strips[-1].high[:, -1], 0.0, dtype=np.float64)
    values[np.isnan(values)] = np.nan
    return values


@dataclass(frozen=True, slots=True)
class _Dealt:
    """Consecutive rows in their folds, as if the pointer stood at zero before them."""

    folds: list[Moments]
    turns: int  # how far these rows move the pointer
    first: int  # the hashes at either end
    last: int

    def merge(self, later: "_Dealt") -> "_Dealt":
        count, turns = len(self.folds), self.turns + (later.first > self.last)
        folds = [a.merge(later.folds[(at - turns) % count]) for at, a in enumerate(self.folds)]
        return _Dealt(folds, (turns + later.turns) % count, self.first, later.last)


_State = _Dealt | tuple[Block, ...]  # rows wait as they are until there are more than FEW_ROWS


@dataclass(frozen=True, slots=True)
class SeededFolds:
    """`count` folds, dealt at random."""

    count: int
    seed: int

    def run(self, source: Source, cross_products: CrossProducts) -> dict[str, Moments]:
        """The moments of each fold, by its name."""

        def start(batch: Batch) -> _State:
            block = cross_products.design.encode(batch)
            return (
                self._deal(cross_products, block, batch.start)
                if block.size > FEW_ROWS
                else (block,)
            )

        def merge(first: _State, second: _State) -> _State:
            if isinstance(first, tuple) and isinstance(second, tuple):
                blocks = tuple(block for block in first + second if block.size) or first
                if sum(block.size for block in blocks) <= FEW_ROWS:
                    return blocks
            return reduce(_Dealt.merge, [*dealt(first), *dealt(second)])

        def dealt(state: _State) -> list[_Dealt]:
            if isinstance(state, _Dealt):
                return [state]
            return [self._deal(cross_products, block, 0) for block in state if block.size]

        state = source.run(cross_products.design.request, Fold(start, merge))
        folds = state.folds if isinstance(state, _Dealt) else self._deal_few(cross_products, state)
        return {str(at): moments for at, moments in enumerate(folds)}

    def of_rows(self, source: Source, design: Design) -> np.ndarray:
        """Each input row's fold, from one more pass."""
        if not source.ordered:
            raise BetahatError(
                "A Spark frame has no order in which to list its rows' folds. To know them, put "
                "the folds in a column, and pass its name as folds."
            )
        pieces = source.each(design.request, lambda batch: _response(design.encode(batch)))
        values = np.concatenate(list(pieces))
        if len(values) <= FEW_ROWS:
            return self._shuffled(len(values))
        return self._walk(values)[0].astype(np.intp)

    def _shuffled(self, rows: int) -> np.ndarray:
        order = np.argsort(_hashed(np.arange(rows, dtype=np.uint64), self.seed), kind="stable")
        return order % self.count

    def _walk(self, values: np.ndarray) -> tuple[np.ndarray, int, int, int]:
        """The rows' folds, the pointer's total, and the first and last hashes."""
        hashes = _hashed(values.view(np.uint64), self.seed)
        pointer = np.ones(len(hashes), np.int64)
        pointer[1:] += hashes[1:] > hashes[:-1]
        turns = int(np.cumsum(pointer, out=pointer)[-1])
        pointer += hashes
        pointer -= pointer // self.count * self.count
        return pointer, turns, int(hashes[0]), int(hashes[-1])

    def _deal(self, cross_products: CrossProducts, block: Block, salt: int) -> _Dealt:
        codes, *ends = self._walk(_response(block))
        return _Dealt(cross_products.of_groups(block, codes, self.count, salt), *ends)

    def _deal_few(self, cross_products: CrossProducts, blocks: tuple[Block, ...]) -> list[Moments]:
        ends = np.cumsum([block.size for block in blocks])
        if 0 < ends[-1] < self.count:
            raise BetahatError(f"folds={self.count:,} is more than the data's {ends[-1]:,} rows.")
        codes = np.split(self._shuffled(int(ends[-1])), ends[:-1])
        pieces = [
            cross_products.of_groups(b, c, self.count, 0)
            for b, c in zip(blocks, codes, strict=True)
        ]
        return [reduce(Moments.merge, fold) for fold in zip(*pieces, strict=True)]


@dataclass(frozen=True, slots=True)
class GivenFolds:
    """A fold for each label of a column."""

    column: str

    def run(self, source: Source, cross_products: CrossProducts) -> dict[str, Moments]:
        """The moments of each fold, by its name."""
        width = len(cross_products.design.structure.numerics)

        def start(batch: Batch) -> dict[str, Moments]:
            block = cross_products.design.encode(batch)
            labels = block.labels[self.column].used()
            check_fold_count(len(labels.levels), width)
            names = list(as_text(labels.levels)) or [""]  # an empty fold still counts dropped rows
            folds = cross_products.of_groups(block, labels.codes.clip(0), len(names), batch.start)
            return dict(zip(names, folds, strict=True))

        def merge(first: dict[str, Moments], second: dict[str, Moments]) -> dict[str, Moments]:
            both = first | {k: first[k].merge(m) if k in first else m for k, m in second.items()}
            check_fold_count(sum(moments.nobs > 0 for moments in both.values()), width)
            return both

        folds = source.run(cross_products.design.request, Fold(start, merge))
        return dict(sorted(folds.items(), key=lambda item: (len(item[0]), item[0])))
