"""Rows as a source hands them over: named columns, with no knowledge of a formula."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from betahat.data.labels import Labels
from betahat.numerics.device import HOST, Host

# A "labelled" column is numbers with a name for each, which its labels give, as in Stata.
Kind = Literal["number", "boolean", "labelled", "text", "category", "date"]


@dataclass(frozen=True, slots=True)
class Request:
    """The columns that a pass reads. One column may be asked for in both ways."""

    values: tuple[str, ...] = ()  # as what they are: numbers, dates or text
    labels: tuple[str, ...] = ()  # as exact labels, whatever they are
    # Set where many columns are computed from these, to bound the memory that they take.
    most_rows: int | None = field(default=None, compare=False)
    verbatim: tuple[str, ...] = ()  # as they are stored, to be written out again

    @property
    def interpreted(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.values + self.labels))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.values + self.labels + self.verbatim))

    def __or__(self, other: "Request") -> "Request":
        """The columns of both."""
        values, labels = self.values + other.values, self.labels + other.labels
        return replace(self, values=(*dict.fromkeys(values),), labels=(*dict.fromkeys(labels),))


@dataclass(slots=True)
class Batch:
    """Consecutive rows. The arrays may be views of the user's data: never write to them.

    In `values`, a "number", "boolean" or "labelled" column is an array of any boolean, integer or
    float type and any stride (floats with NaN where values are missing), a "date" column is
    datetime64 with NaT (see `zones`), and a "text" or "category" column is Labels.
    """

    size: int
    values: Mapping[str, np.ndarray | Labels]
    labels: Mapping[str, Labels]
    where: Callable[[int], str]  # a row of this batch in the user's terms: "line 12 of a.csv"
    start: int = 0  # the first row's position, in a table in memory
    device: Host = HOST  # where the numbers in `values` are; labels and times are on the host
    # Lines near these rows that the reader left out, counted by reason. They take no place in any
    # result by row.
    left_out: Mapping[str, int] = field(default_factory=dict)
    verbatim: Sequence[Any] = ()  # an Arrow array for each of the request's
    # Whether a text column's dates start with the day, where the whole column can be searched.
    dayfirst: Callable[[str], bool | None] | None = None
    # Where passes share this batch: what each design has made of it.
    blocks: dict[int, tuple[Any, Any]] | None = field(default=None, init=False)

    def cut(self, request: Request) -> Iterable["Batch"]:
        """Even pieces of no more rows than the request allows."""
        if request.most_rows is None or self.size <= request.most_rows:
            return (self,)
        step = -(-self.size // -(-self.size // request.most_rows))
        return (self._part(at, min(at + step, self.size)) for at in range(0, self.size, step))

    def take(self, rows: np.ndarray) -> "Batch":
        """A copy of the rows at some positions."""
        values = {name: column.take(rows) for name, column in self.values.items()}
        labels = {name: column.take(rows) for name, column in self.labels.items()}
        return Batch(
            len(rows),
            values,
            labels,
            lambda row: self.where(int(rows[row])),
            dayfirst=self.dayfirst,
        )

    def _part(self, start: int, stop: int) -> "Batch":
        rows = np.arange(start, stop)
        values = {
            name: column.take(rows) if isinstance(column, Labels) else column[start:stop]
            for name, column in self.values.items()
        }
        labels = {name: column.take(rows) for name, column in self.labels.items()}

        def where(row: int) -> str:
            return self.where(start + row)

        left_out = {} if start else self.left_out
        verbatim = [column[start:stop] for column in self.verbatim]
        size, first = stop - start, self.start + start
        return Batch(
            size, values, labels, where, first, self.device, left_out, verbatim, self.dayfirst
        )
