"""Transforms whose state, such as a mean or knots, comes from all of the data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from betahat.data.fold import Fold
from betahat.errors import BetahatError
from betahat.formula.precise import Number


class Values(NamedTuple):
    """The finite values of a variable in a batch, each with the number of times that it counts."""

    x: Number
    frequency: np.ndarray | None = None  # int64, all positive

    @property
    def nobs(self) -> int:
        return len(self.x.high) if self.frequency is None else int(self.frequency.sum())

    def take(self, rows: np.ndarray | slice) -> "Values":
        return Values(self.x.take(rows), None if self.frequency is None else self.frequency[rows])

    def within(self, lower: float, upper: float) -> "Values":
        inside = (self.x.high >= lower) & (self.x.high <= upper)
        return self if inside.all() else self.take(inside)


State = tuple[float, ...]
Result = TypeVar("Result")
# Yields a fold over the finite values for each pass that it needs, and is sent the fold's result.
Passes = Generator[Fold[Values, Any], Any, Result]


class Transform(ABC):
    """One call in a formula, with its options checked. It holds no state itself."""

    defaults: ClassVar[Mapping[str, Any]]  # the options, in positional order

    suffixes: tuple[str, ...] = ("",)  # follow `text` in the name of each column
    state_size = 0
    learns = True  # False where the options fix the state, so that `learn` needs no pass
    spans_intercept = False  # the columns add up to one, so the first may have to be left out
    extrapolation = "extend"  # what becomes of values outside the bounds, state[0] and state[1]
    is_step = False  # its columns are constant between jumps
    polynomial_degree = math.inf  # of its columns, if they are polynomials in x

    def __init__(self, text: str, options: Mapping[str, Any]) -> None:
        self.text = text

    @abstractmethod
    def learn(self) -> Passes[State]:
        """Find the state, which must not depend on how the rows are batched."""

    @abstractmethod
    def slopes(self, x: Number, state: State) -> list[Number]:
        """The derivative by x of each column of `apply`."""

    @abstractmethod
    def apply(self, x: Number, state: State) -> list[Number]:
        """One column for each suffix, not finite wherever x is not."""

    def at(self, x: Number, state: State) -> list[Number]:
        """`apply` for one finite value, within any bounds."""
        return self.apply(x, state)


def is_number(value: object) -> bool:
    return type(value) in (int, float)


def numbered(first: int, count: int) -> tuple[str, ...]:
    return tuple(f"[{index}]" for index in range(first, first + count))


def whole_option(options: Mapping[str, Any], name: str, least: int, most: int) -> int:
    value = options[name]
    if type(value) is not int or not least <= value <= most:
        raise BetahatError(f"{name}= must be a whole number from {least:,} to {most:,}.")
    return value


def flag_option(options: Mapping[str, Any], name: str) -> bool:
    if not isinstance(options[name], bool):
        raise BetahatError(f"{name}= must be True or False.")
    return bool(options[name])
