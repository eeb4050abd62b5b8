"""A list whose items are made when they are first read."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item", covariant=True)


class OnDemand(Sequence[Item]):
    """`make(0)`, `make(1)` and so on, each kept once it is made. Picklable if `make` is.

    Thousands of responses are solved in less time than it takes to make an object for each.
    """

    def __init__(self, count: int, make: Callable[[int], Item]) -> None:
        self._positions, self._make = range(count), make
        self._made: dict[int, Item] = {}

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(at := self._positions[index], range):
            return [self[each] for each in at]
        return self._made[at] if at in self._made else self._made.setdefault(at, self._make(at))

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, self._positions)
