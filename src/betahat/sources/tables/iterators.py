"""Iterators that outlive a failed fit, so that trying again loses no rows.

A fit looks at a stream's first frame before it checks the formula. That frame is remembered
beside the iterator until a pass takes it, and a pass that stops half-way is remembered too.
"""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from betahat.errors import BetahatError

_MOST_HELD = 16  # unfinished iterators that allow no weak reference, such as `map` objects


@dataclass(slots=True)
class _Taken:
    ahead: list[Any] = field(default_factory=list)  # items that no pass has had yet
    lost: bool = False  # other items have been taken too
    owner: Any = None  # held, so that no other object gets its id


_taken: dict[int, _Taken] = {}  # by the iterator's id


def _taken_from(owner: Any) -> _Taken:
    key = id(owner)
    if key not in _taken:
        _taken[key] = _Taken()
        try:
            weakref.finalize(owner, _taken.pop, key, None)
        except TypeError:
            _taken[key].owner = owner
            held = [other for other, taken in list(_taken.items()) if taken.owner is not None]
            for other in held[:-_MOST_HELD]:
                _taken.pop(other, None)
    return _taken[key]


class Resumable:
    """An iterator's items. `owner` is the user's object, where `items` is only a view of it."""

    def __init__(self, items: Iterator[Any], owner: Any = None) -> None:
        self._items, self._owner = items, items if owner is None else owner
        self._taken = _taken_from(self._owner)
        self.drained = False

    def _check_whole(self) -> None:
        if self._taken.lost:
            raise BetahatError(
                "An earlier call read part of this stream and then stopped, so its first rows are "
                "gone. Make a new one."
            )

    def preview(self) -> Iterator[Any]:
        """The items from the first on, without using them up."""
        self._check_whole()
        taken = self._taken
        yield from list(taken.ahead)
        taken.lost = True  # should the producer fail
        for item in self._items:
            taken.ahead.append(item)
            taken.lost = False
            yield item
            taken.lost = True
        taken.lost = False

    def drain(self) -> Iterator[Any]:
        self._check_whole()
        self._taken.lost = self.drained = True
        while self._taken.ahead:
            yield self._taken.ahead.pop(0)
        # `yield from` would close the user's generator along with this one.
        for item in self._items:  # noqa: UP028
            yield item
        self._taken.lost = False
        _taken.pop(id(self._owner), None)
