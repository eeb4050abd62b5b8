"""The complete rows that a fit is made from, and the passes over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.data.design import Design, Roles
from betahat.data.fold import Fold, Source, State
from betahat.data.rows import Rows, complete_rows
from betahat.data.structure import Structure


class Observations(ABC):
    """Rows with no missing value, a batch at a time: a dataset's own, or those demeaned."""

    @property
    @abstractmethod
    def data(self) -> "Dataset":
        """Where they come from."""

    @property
    @abstractmethod
    def structure(self) -> Structure:
        """What their columns are."""

    @property
    @abstractmethod
    def size(self) -> int | None:
        """About how many there are, if that is known."""

    @abstractmethod
    def fold(self, start: Callable[[Rows], State], merge: Callable[[State, State], State]) -> State:
        """The merged states of all batches. See `Fold`."""

    @abstractmethod
    def each(self, function: Callable[[Rows], State]) -> Iterator[State]:
        """A result for each batch, lazily and in row order."""

    @abstractmethod
    def per_row(self, function: Callable[[Rows], np.ndarray], names: tuple[str, ...]) -> Any:
        """Results of rows x names, as the source joins them, with NaN at the rows left out."""

    @abstractmethod
    def sorted_by(self, name: str) -> "Observations":
        """The same rows in the order of a column, where an engine can sort them."""


@dataclass(frozen=True, slots=True)
class Dataset(Observations):
    """A source, with the design that reads it and names the roles of its other columns."""

    source: Source
    design: Design
    finite: bool = False  # an earlier pass found no missing number, so later ones need not look

    @property
    def data(self) -> "Dataset":
        return self

    @property
    def structure(self) -> Structure:
        return self.design.structure

    @property
    def size(self) -> int | None:
        return self.source.rows

    def kept(self) -> "Dataset":
        """Ready for several passes, even over a stream. Call it before the first."""
        return Dataset(self.source.kept(self.design.request), self.design, self.finite)

    def surveyed(self) -> "Dataset":
        """With the state of transforms such as scale(x) learnt from all the rows."""
        if not self.design.unlearnt:
            return self
        source = self.kept().source
        return Dataset(source, self.design.surveyed(source))

    def with_roles(self, roles: Roles) -> "Dataset":
        design = self.design.with_roles(roles.on(self.source, self.design.request.names))
        source = self.source.find(design.request.names)
        design.check(source)
        return Dataset(source, design)

    def sorted_by(self, name: str) -> "Dataset":
        return replace(self, source=self.source.sorted_by(name, self.design.request))

    def fold(self, start: Callable[[Rows], State], merge: Callable[[State, State], State]) -> State:
        return self.source.run(self.design.request, Fold(self._on_batch(start), merge))

    def each(self, function: Callable[[Rows], State]) -> Iterator[State]:
        return self.source.each(self.design.request, self._on_batch(function))

    def per_row(self, function: Callable[[Rows], np.ndarray], names: tuple[str, ...]) -> Any:
        spread = self._on_batch(lambda rows: rows.spread(function(rows)))
        return self.source.per_row(self.design.request, spread, names)

    def _on_batch(self, function: Callable[[Rows], State]) -> Callable[[Batch], State]:
        # The closure is sent to workers, so it must not hold the source.
        design, check = self.design, not self.finite
        return lambda batch: function(complete_rows(design.block_of(batch), design, check))
