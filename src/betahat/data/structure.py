"""The shape of a design, before any level is known.

Every design column is one numeric column (or the constant) times an indicator of one cell of
some categorical factors (or of none). So a block needs only numbers and codes, and its
cross-products are sums by cell.
"""

from dataclasses import dataclass
from typing import Literal

CONSTANT = 0  # the numeric column of ones, which is implied and never stored
MAX_COLUMNS = 10_000

Role = Literal["regressor", "endogenous", "instrument"]


@dataclass(frozen=True, slots=True)
class Factor:
    """A categorical variable."""

    name: str  # as in term names: "species", "C(cyl)"
    contrast: Literal["treatment", "sum"] = "treatment"
    references: tuple[str | int | float | bool, ...] = ()  # treatment's; by default the first level
    order: tuple[str | int | float | bool, ...] | None = None  # levels listed in the formula
    implicit: bool = False  # plain text, not wrapped in C(): refused if it is mostly numbers
    prefix: str | None = None  # of the short names that i(t) gives its columns: t[2]
    idle: tuple[int, ...] = ()  # in a Layout, the positions of levels where i(t, d) has d = 0
    decimal_point: bool = False  # levels that are whole floats are spelled 2.0, as in edition 1


@dataclass(frozen=True, slots=True)
class FactorAxis:
    """A factor within a part. Reduced, its reference levels have no column."""

    factor: int  # position in Structure.factors
    reduced: bool


@dataclass(frozen=True, slots=True)
class Part:
    """Adjacent design columns: every combination along `axes`, the first varying fastest.

    An axis is a factor, or the column names of a numeric variable (`poly` has several). A
    column's name joins one entry of each axis with ":". The intercept has no axes.
    """

    term: str  # the formula term, which rank-correct coding may split into several parts
    axes: tuple[FactorAxis | tuple[str, ...], ...]
    numerics: tuple[int, ...]  # the numeric axes' products, first fastest; (CONSTANT,) if none
    role: Role = "regressor"

    @property
    def factors(self) -> tuple[int, ...]:
        return tuple(axis.factor for axis in self.axes if isinstance(axis, FactorAxis))


@dataclass(frozen=True, slots=True)
class Structure:
    """What a block's columns are, and how design columns are made of them."""

    numerics: tuple[str, ...]  # "Intercept" (always), the regressors' numbers, the responses
    responses: int  # how many of `numerics`, at the end, are responses
    factors: tuple[Factor, ...]
    parts: tuple[Part, ...]  # in formula order: regressors, then endogenous, then instruments
    computed: tuple[int, ...] = ()  # the regressors' numbers that a formula makes from others
    inputs: tuple[int, ...] = ()  # the stored ones that those are made from

    def __hash__(self) -> int:
        # Every fit looks its structure up in a cache, and hashing each part would be slow.
        return hash((self.numerics, len(self.parts)))

    @property
    def intercept(self) -> bool:
        return bool(self.parts) and not self.parts[0].axes

    @property
    def has_instruments(self) -> bool:
        return bool(self.parts) and self.parts[-1].role != "regressor"

    @property
    def response_names(self) -> tuple[str, ...]:
        return self.numerics[len(self.numerics) - self.responses :]
