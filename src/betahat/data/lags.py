"""Columns that are read from another row: that of the same unit, some periods away."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self


class Timeline(NamedTuple):
    """The columns that place a row. Without `panel`, all the rows are one series."""

    panel: str | None = None
    time: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in self if name is not None)


NO_TIMELINE = Timeline()


class Shifted(str):
    """The name of such a column, as in "lag(x, 2)". To a design it is a name like any other.

    `steps` are the periods back of each lag in turn, innermost first, and each must reach a row.
    With no `column`, the values are zero wherever they do.
    """

    column: str | None
    steps: tuple[int, ...]

    def __new__(cls, column: str | None, steps: tuple[int, ...]) -> Self:
        text = column or ""
        for step in steps:
            text = spell_shift(text, step)
        name = super().__new__(cls, text)
        name.column, name.steps = column, steps
        return name

    def __getnewargs__(self) -> Any:
        return self.column, self.steps


def spell_shift(text: str, step: int) -> str:
    """The call that gives an expression's value `step` periods earlier."""
    count = "" if abs(step) == 1 else f", {abs(step)}"
    return f"{'lead' if step < 0 else 'lag'}({text}{count})"


def is_variable(name: str) -> bool:
    """Whether a column has values of the user's, and does not only mark that a row exists."""
    return not isinstance(name, Shifted) or name.column is not None


def shifted_in(names: Iterable[str]) -> tuple[Shifted, ...]:
    return tuple(name for name in names if isinstance(name, Shifted))


def is_read_from(name: str, column: str | None) -> bool:
    """Whether a name is the column itself, or a lag or lead of it."""
    return name == column or (isinstance(name, Shifted) and bool(column) and name.column == column)


def stored_names(names: Iterable[str]) -> tuple[str, ...]:
    """The data's own columns that these are read from."""
    stored = (name.column if isinstance(name, Shifted) else name for name in names)
    return tuple(dict.fromkeys(name for name in stored if name is not None))
