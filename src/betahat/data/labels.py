"""Categorical values as integer codes into distinct levels.

Codes mean something only beside their own levels, so everything that crosses batches is
matched by label. Levels are a NumPy array of integers, floats, booleans, dates or (as objects)
text. Where two arrays differ in type, 7, 7.0 and "7" are one label and "007" is another.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from betahat.data.padding import tidied
from betahat.numerics import tuning

# Integers that span at most this many times their count are coded by a table, not by sorting.
_DENSE_SPAN = 8
MONTHS = np.dtype("datetime64[M]")  # such levels are named 2021-03, with no day


@dataclass(frozen=True, slots=True)
class Labels:
    """One label per row."""

    codes: np.ndarray  # signed integers; -1 is a missing label
    levels: np.ndarray  # distinct, in any order; some may be unused
    declared: bool = False  # the user chose the order of `levels`

    def take(self, rows: np.ndarray | slice) -> "Labels":
        return Labels(self.codes[rows], self.levels, self.declared)

    def used(self) -> "Labels":
        """The same labels without the levels that no row has."""
        codes, seen = _renumbered(self.codes, len(self.levels))
        return self if codes is self.codes else Labels(codes, self.levels[seen], self.declared)


def _renumbered(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Codes into those of `count` levels that some row has, and which levels those are."""
    present = np.zeros(count + 1, bool)
    head = 16 * count  # rows in any random order have most likely shown every level by then
    present[codes[:head]] = True
    if len(codes) > head and np.count_nonzero(present[:-1]) < count:
        present[codes[head:]] = True
    seen = present[:-1].nonzero()[0]
    if len(seen) == count:
        return codes, seen
    numbers = np.empty(count + 1, np.int32 if count < 2**31 else np.intp)
    numbers[seen], numbers[-1] = np.arange(len(seen)), -1
    return numbers.take(codes).astype(np.intp), seen


def factorize(values: np.ndarray, missing: np.ndarray | None = None) -> Labels:
    """Code an array of numbers, booleans or dates, with sorted levels. NaN and NaT are missing."""
    if values.dtype.kind in "fMm":
        absent = np.isnan(values)
        missing = absent if missing is None else missing | absent
    if missing is not None and missing.any():
        present = factorize(values[~missing])
        codes = np.full(len(values), -1, np.intp)
        codes[~missing] = present.codes
        return Labels(codes, present.levels)
    if values.dtype.kind in "iu" and len(values):
        least, most = int(values.min()), int(values.max())
        if most - least < _DENSE_SPAN * len(values) and most < 2**63 - 1:
            offsets = np.subtract(values, least, dtype=np.int64, casting="unsafe")
            codes, seen = _renumbered(offsets, most - least + 1)
            return Labels(codes, np.add(seen, least, dtype=np.int64))
    levels, codes = np.unique(values, return_inverse=True)
    return Labels(codes, levels)


def label_texts(texts: list[str]) -> Labels:
    """Code texts in the order met. Padding is no part of a label, and an empty one is missing."""
    found: dict[str, int] = {}
    codes = [found.setdefault(text, len(found)) if text else -1 for text in tidied(texts)]
    return Labels(np.array(codes, np.intp), np.array(list(found), object))


def tidy(labels: Labels) -> Labels:
    """The same labels, with text read as `label_texts` reads it. Every source's go through this."""
    if labels.levels.dtype.kind != "O" or tidied(texts := labels.levels.tolist()) is texts:
        return labels
    levels = label_texts(texts)
    return Labels(np.append(levels.codes, -1)[labels.codes], levels.levels, labels.declared)


def _positions_by_text(levels: np.ndarray) -> dict[str, int]:
    """Each level's position. One that was saved with its padding is also found without it."""
    texts = levels.tolist()
    exact, plain = dict(zip(texts, range(len(texts)), strict=True)), tidied(texts)
    return exact if plain is texts else dict(zip(plain, range(len(texts)), strict=True)) | exact


def spell(levels: np.ndarray) -> list[str]:
    """Each level as it appears in a term's name."""
    if levels.dtype.kind == "M":
        months = levels.dtype == MONTHS
        return [str(text) for text in np.datetime_as_string(levels, "M" if months else "auto")]
    return [str(level) for level in (levels if levels.dtype.kind == "f" else levels.tolist())]


def as_text(levels: np.ndarray) -> np.ndarray:
    """Levels as the text by which different types are matched."""
    if levels.dtype.kind == "O":
        return levels
    if levels.dtype.kind == "f":
        return np.array([str(int(x)) if float(x).is_integer() else str(x) for x in levels], object)
    return np.array(spell(levels), object)


def _comparable(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both arrays in one type that loses no label."""
    kinds = {first.dtype.kind, second.dtype.kind}
    if first.dtype == second.dtype:
        return first, second
    if not len(first) or not len(second):
        common = (first if len(first) else second).dtype
    elif len(kinds) == 1:
        common = np.result_type(first, second)
    elif kinds <= set("iuf") and all(_fits_int64(levels) for levels in (first, second)):
        common = np.dtype(np.int64)
    elif kinds <= set("iuf") and all(
        levels.dtype.kind == "f" or np.abs(levels).max() <= 2**53 for levels in (first, second)
    ):
        common = np.dtype(np.float64)
    else:
        if kinds == {"M", "O"}:
            first, second = _as_dates(first), _as_dates(second)
            if first.dtype.kind == second.dtype.kind:
                return _comparable(first, second)
        return as_text(first), as_text(second)
    return first.astype(common), second.astype(common)


def _as_dates(levels: np.ndarray) -> np.ndarray:
    """Levels as dates, if each spells a different one."""
    if levels.dtype.kind == "M":
        return levels
    from betahat.data.dates import from_text

    dates = from_text(levels.tolist())
    if ((months := dates.astype(MONTHS)) == dates).all():
        dates = months
    return levels if np.isnat(dates).any() or len(np.unique(dates)) < len(dates) else dates


def _fits_int64(levels: np.ndarray) -> bool:
    whole = levels.dtype.kind != "f" or bool((levels == np.floor(levels)).all())
    return whole and bool(np.abs(levels).max() < 2**63)


def locate(levels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position in `levels` of each of `wanted`, or -1."""
    if levels is wanted:
        return np.arange(len(levels))
    if not len(levels) or not len(wanted):
        return np.full(len(wanted), -1, np.intp)
    levels, wanted = _comparable(levels, wanted)
    if levels.dtype.kind == "O":
        position, texts = _positions_by_text(levels), wanted.tolist()
        found = map(position.get, tidied(texts), itertools.repeat(-1))
        return np.fromiter(map(position.get, texts, found), np.intp, len(texts))
    order = np.argsort(levels, kind="stable")
    nearest = order[np.searchsorted(levels[order], wanted).clip(max=len(levels) - 1)]
    return np.where(levels[nearest] == wanted, nearest, -1)


def unite(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`first` followed by what is new in `second`, and the position there of each of `second`."""
    first, second = _comparable(first, second)
    positions = locate(first, second)
    new = np.flatnonzero(positions < 0)
    positions[new] = len(first) + np.arange(len(new))
    return (np.concatenate([first, second[new]]) if len(new) else first), positions


def _in_arrow(texts: np.ndarray) -> Any:
    """Texts so many that Arrow matches them faster than a dict does, as its array; or else None."""
    if len(texts) < tuning.TEXTS_FOR_ARROW:
        return None
    import pyarrow as pa

    try:
        return pa.array(texts, pa.large_string())
    except UnicodeError:  # half of a surrogate pair
        return None


def pool(pieces: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct levels of several arrays of them, and the positions there of each array's.

    Text stays in the order met, and all else is sorted.
    """
    if len({piece.dtype for piece in pieces}) > 1:
        common = reduce(lambda levels, piece: unite(levels, piece)[0], pieces)
        pieces = [common[locate(common, piece)] for piece in pieces]
    ends = np.cumsum(list(map(len, pieces)))[:-1]
    if pieces[0].dtype.kind == "O":
        if len(pieces) == 1:
            return pieces[0], [np.arange(len(pieces[0]))]
        if (texts := _in_arrow(np.concatenate(pieces))) is not None:
            coded = texts.dictionary_encode()
            codes = coded.indices.to_numpy().astype(np.intp)
            return np.array(coded.dictionary.to_pylist(), object), np.split(codes, ends)
        seen: dict[object, int] = defaultdict(itertools.count().__next__)
        positions = [np.fromiter(map(seen.__getitem__, piece), np.intp) for piece in pieces]
        return np.array(list(seen), object), positions
    every = np.concatenate(pieces)
    found = factorize(every.astype(np.int64, copy=False) if every.dtype.kind == "i" else every)
    return found.levels, np.split(found.codes, ends)


def concatenate(pieces: Sequence[Labels]) -> Labels:
    """Labels end to end, matched by value. None may be missing."""
    if all(piece.levels is pieces[0].levels for piece in pieces):
        return Labels(np.concatenate([piece.codes for piece in pieces]), pieces[0].levels)
    levels, positions = pool([piece.levels for piece in pieces])
    codes = [found[piece.codes] for found, piece in zip(positions, pieces, strict=True)]
    return Labels(np.concatenate(codes), levels)


def cross(*factors: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Number the combinations that occur, for factors with no missing label.

    Returns each row's combination, and each combination's codes (factors x combinations).
    """
    first = factors[0]
    codes, cells = first.codes, np.arange(len(first.levels))[None]
    for factor in factors[1:]:
        count = max(len(factor.levels), 1)
        pairs = factorize(codes.astype(np.int64) * count + factor.codes)
        codes, cells = (
            pairs.codes,
            np.vstack([cells[:, pairs.levels // count], pairs.levels % count]),
        )
    return codes, cells


def used_cells(factors: Sequence[Labels]) -> tuple[np.ndarray, tuple[Labels, ...]]:
    """Each row's combination of the labels that occur, and each factor's label in each of those."""
    labels = [each.used() for each in factors]
    codes, cells = cross(*labels)
    return codes, cell_labels(cells, labels)


def cell_labels(cells: np.ndarray, factors: Sequence[Labels]) -> tuple[Labels, ...]:
    """Each factor's label in each of the combinations that `cross` found."""
    return tuple(Labels(codes, factor.levels) for codes, factor in zip(cells, factors, strict=True))


class LevelIndex:
    """Finds labels among millions of levels, in time that depends only on the labels' number."""

    def __init__(self, levels: np.ndarray) -> None:
        self.levels = levels  # as `pool` orders them
        self._last: tuple[np.ndarray, np.ndarray] | None = None  # batches may share their levels

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return LevelIndex, (self.levels,)

    def __len__(self) -> int:
        return len(self.levels)

    @cached_property
    def numbers(self) -> np.ndarray:
        """0, 1, 2 and so on, to stand for the levels. Batches that share it need no matching."""
        return np.arange(len(self))

    @cached_property
    def _by_text(self) -> dict[Any, int]:
        return _positions_by_text(self.levels)

    @cached_property
    def _arrow(self) -> Any:
        """None where the levels are few, or some were saved with their padding."""
        texts = self.levels.tolist()
        return _in_arrow(self.levels) if tidied(texts) is texts else None

    @cached_property
    def _by_offset(self) -> np.ndarray | None:
        levels = self.levels
        if levels.dtype != np.int64 or int(levels[-1]) - int(levels[0]) >= _DENSE_SPAN * len(self):
            return None
        table = np.full(levels[-1] - levels[0] + 1, -1, np.int32)
        table[levels - levels[0]] = np.arange(len(self))
        return table

    def find(self, wanted: np.ndarray) -> np.ndarray:
        """The position of each of `wanted`, or -1."""
        levels = self.levels
        if wanted.dtype.kind == "i" and levels.dtype == np.int64:
            wanted = wanted.astype(np.int64, copy=False)
        if wanted.dtype != levels.dtype or wanted is levels or not len(levels):
            return locate(levels, wanted)
        if levels.dtype.kind == "O":
            # Arrow hashes all the levels for each call.
            texts = _in_arrow(wanted) if 4 * len(wanted) > len(levels) else None
            if texts is not None and self._arrow is not None:
                from pyarrow.compute import index_in

                return np.asarray(index_in(texts, self._arrow).fill_null(-1))
            positions = map(self._by_text.get, wanted.tolist(), itertools.repeat(-1))
            return np.fromiter(positions, np.intp, len(wanted))
        if self._by_offset is not None:
            near = wanted.clip(levels[0], levels[-1])
            return np.where(near == wanted, self._by_offset[near - levels[0]], -1)
        nearest = np.searchsorted(levels, wanted).clip(max=len(levels) - 1)
        return np.where(levels[nearest] == wanted, nearest, -1)

    def codes(self, labels: Labels) -> np.ndarray:
        """Each row's level, or -1 where its label is missing or is not among the levels."""
        last = self._last
        if last is None or last[0] is not labels.levels:
            if len(labels.levels) > 2 * len(labels.codes) and labels.levels is not self.levels:
                labels = labels.used()
            last = labels.levels, np.append(self.find(labels.levels), -1).astype(np.int32)
            self._last = last
        return last[1].take(labels.codes)
