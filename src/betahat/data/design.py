"""What the models need from a formula or a bare matrix: a way from batches to blocks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from betahat.data.batch import Batch, Request
from betahat.data.block import Block
from betahat.data.fold import Source
from betahat.data.lags import NO_TIMELINE, Timeline, shifted_in
from betahat.data.spelling import UNSAID, Spelling
from betahat.data.structure import Structure
from betahat.errors import BetahatError, Option


@dataclass(frozen=True, slots=True)
class Roles:
    """The columns or expressions that a call's options give, by what each is for."""

    OF_COVARIANCES: ClassVar = ("cluster", "panel", "time", "coords")  # `with_vcov` changes these

    weights: str | None = None
    frequency: str | None = None
    cluster: tuple[str, ...] = ()
    by: tuple[str, ...] = ()  # a regression for each group
    fold: str | None = None  # of cross-validation
    panel: str | None = None  # its units
    time: str | None = None
    coords: tuple[str, ...] = ()  # latitude and longitude
    subset: str | None = None
    expressions: tuple[str, ...] = ()  # those of the texts above that are no column's name
    # These two name no column, but go wherever the design does. None is the default.
    method: str | None = None  # "liml"
    singletons: str | None = None  # "keep"

    @property
    def labelled(self) -> tuple[str, ...]:
        """The columns that are read as labels, into `Block.labels`."""
        return _distinct(*self.cluster, *self.by, self.fold, self.panel)

    @property
    def names(self) -> tuple[str, ...]:
        return _distinct(
            self.weights, self.frequency, *self.labelled, self.time, *self.coords, self.subset
        )

    def along(self, timeline: Timeline) -> "Roles":
        """These roles, where the time of a lagged series also orders its rows for diagnostics."""
        series = timeline.panel is None and self.frequency is None
        return replace(self, time=self.time or timeline.time) if series else self

    def on(self, source: Source, beside: tuple[str, ...]) -> "Roles":
        """These roles, with their `expressions` told from the source's columns.

        `beside` are columns that the source has, which locate a file's header.
        """
        for name in self.cluster:
            if "+" in name and not _has_columns(source, (*beside, name)):
                several = Option("cluster", [part.strip() for part in name.split("+")])
                raise BetahatError(
                    f"There is no column {name!r:.200}. For several, pass ", several, "."
                )
        combined = (name for name in self.cluster if "^" in name)
        expressions = tuple(
            text
            for text in _distinct(self.weights, self.subset, *combined)
            if not text.isidentifier() and not _has_columns(source, (*beside, text))
        )
        return self if expressions == self.expressions else replace(self, expressions=expressions)


def _has_columns(source: Source, names: tuple[str, ...]) -> bool:
    try:
        source.find(names)
    except BetahatError:
        return False
    return True


def _distinct(*names: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in names if name is not None))


class Design(ABC):
    """Immutable, and safe to send to another thread or machine."""

    formula: str
    structure: Structure
    roles: Roles
    request: Request
    effects: tuple[str, ...] = ()  # absorbed effects, such as "firm^year"; each is in Block.labels
    slopes: tuple[tuple[str, str], ...] = ()  # absorbed slopes: each one's effect and variable
    learnt: tuple[str, ...] = ()  # variables whose state comes from the data: "scale(x)"
    timeline: Timeline = NO_TIMELINE  # of its lags, or of a panel that was declared
    spelling: Spelling = UNSAID  # of the files that were fitted, and so by default of new ones

    def block_of(self, batch: Batch) -> Block:
        """`encode`, done once for a batch that several passes share."""
        if batch.blocks is None:
            return self.encode(batch)
        if id(self) not in batch.blocks:  # the entry keeps this design, and so its id
            batch.blocks[id(self)] = self, self.encode(batch)
        return batch.blocks[id(self)][1]

    @property
    def has_lags(self) -> bool:
        return bool(shifted_in(self.request.names))

    @property
    def unlearnt(self) -> bool:
        """Whether it still needs `surveyed`."""
        return False

    def surveyed(self, source: Source) -> "Design":
        """This design with the state of its `learnt` variables taken from all of the source."""
        return self

    def require_plain(self, purpose: str) -> None:
        """Refuse absorbed effects and instruments, for what works from [X y]'W[X y] alone."""
        if self.effects or self.structure.has_instruments:
            raise BetahatError(
                f"{purpose} takes no absorbed effects or instruments. Remove what follows '|' in "
                "the formula; an effect with few levels can be a term, as in y ~ x + C(year)."
            )

    @abstractmethod
    def encode(self, batch: Batch) -> Block:
        """Evaluate the variables. No row is dropped, and no plain column is copied."""

    @abstractmethod
    def with_roles(self, roles: Roles) -> "Design":
        """The same design, reading other option columns."""

    @abstractmethod
    def of_responses(self, positions: Sequence[int]) -> "Design":
        """The same design, with only some of its responses."""

    @abstractmethod
    def without_terms(self) -> "Design":
        """A design that gives the same responses, and reads as little else as it can."""

    @abstractmethod
    def for_prediction(self) -> "Design":
        """The same structure and state, reading no response, instrument or option column."""

    @abstractmethod
    def check(self, source: Source) -> None:
        """Refuse a source whose columns are of kinds that this design cannot read."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values from which `betahat.formula.restore` makes an equal design."""
