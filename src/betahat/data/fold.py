"""Every pass over the data is a fold, and a source runs it wherever the rows live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.indexes import cached_index
from betahat.data.spelling import UNSAID, Spelling
from betahat.errors import BetahatError

Item = TypeVar("Item")
State = TypeVar("State")


@dataclass(frozen=True, slots=True)
class Fold(Generic[Item, State]):
    """`start` summarises one item; `merge` joins the states of earlier and later rows.

    Both run on any thread or machine, so they and their states must survive cloudpickle. `merge`
    is associative, and leaves its arguments as they were.
    """

    start: Callable[[Item], State]
    merge: Callable[[State, State], State]


class Source(ABC):
    """Rows that can run a fold. There is always one batch at least, though it may be empty."""

    replayable = True  # False: the rows can be read once only
    in_memory = False  # another pass costs no reading or parsing
    distributed = False  # batches are on other machines; per-row results should stay there
    ordered = True  # the order of the rows is the user's, and not an accident of an engine
    spelling: Spelling = UNSAID

    @abstractmethod
    def find(self, names: Sequence[str]) -> "Source":
        """This source with `names` located among its columns, or a refusal that names one."""

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """Every column's name; those given to `find` are spelled as they were there."""

    @abstractmethod
    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        """What each named column holds. Every batch agrees with it."""

    @property
    def rows(self) -> int | None:
        """The number of rows or an estimate, where one is cheap. It never depends on threads."""
        return None

    @property
    def index(self) -> Any:
        """The pandas index that the rows came with, if any."""
        return None

    @abstractmethod
    def run(self, request: Request, fold: Fold[Batch, State]) -> State:
        """Fold all rows, merging in row order and in a shape that no thread count changes."""

    @abstractmethod
    def each(self, request: Request, function: Callable[[Batch], State]) -> Iterator[State]:
        """Apply a function to each batch, lazily and in row order."""

    def per_row(
        self, request: Request, function: Callable[[Batch], np.ndarray], names: tuple[str, ...]
    ) -> Any:
        """Results of rows x names for each batch, joined: a vector for one name, else a frame.

        A distributed source returns its engine's own lazy column or frame.
        """
        values = np.concatenate(list(self.each(request, function)))
        if len(names) == 1:
            return values[:, 0]
        import pandas as pd

        return pd.DataFrame(values, self.index, cached_index(names).view(), copy=False)

    def with_spelling(self, defaults: Spelling) -> "Source":
        """This source with defaults for what it was not told, if it reads text. Call it first."""
        return self

    def head(self, request: Request, rows: int) -> Batch | None:
        """The first rows, where looking costs next to nothing and consumes none."""
        return None

    def on_device(self) -> "Source | None":
        """For rows on a device, a source whose batches stay there. Only moments read those."""
        return None

    def sorted_by(self, name: str, request: Request) -> "Source":
        """The requested columns in the order of one of them, where an engine can sort."""
        raise BetahatError(f"The rows are not in the order of {name!r}. Sort them first.")

    def kept(self, request: Request) -> "Source":
        """A replayable source of the requested columns. Call it before the first pass."""
        return self

    def holding(self, request: Request) -> AbstractContextManager[None]:
        """A context in which passes share their batches, if those are few and costly to read."""
        return nullcontext()


def merge_each(first: list[Any], later: list[Any]) -> list[Any]:
    """The `merge` of a fold of several states at once, each of which has a `merge` of its own."""
    return [one.merge(other) for one, other in zip(first, later, strict=True)]
