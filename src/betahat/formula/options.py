"""Options in the language of formulas: subset="age < 65", weights="1 / x^2", cluster="a^b"."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import TypeVar

import numpy as np

from betahat.data.design import Roles
from betahat.errors import BetahatError, Option
from betahat.formula.evaluation import Evaluator
from betahat.formula.expressions import read_combination, read_expression
from betahat.formula.nodes import Node, column
from betahat.formula.tokens import Cursor, check_text

Parsed = TypeVar("Parsed")


@dataclass(frozen=True, slots=True)
class Options:
    """What the roles of a call are computed from."""

    weights: Node | None  # None also where the weights are a plain column
    subset: Node | None
    keys: dict[str, tuple[str, ...]]  # each labelled role, with the columns that it combines
    columns: tuple[str, ...]  # every column that a role reads

    @property
    def nodes(self) -> list[Node]:
        return [node for node in (self.weights, self.subset) if node is not None]

    @property
    def evaluated(self) -> tuple[str, ...]:
        """The columns in the expressions."""
        return tuple(name for node in self.nodes for name in node.columns())


@lru_cache(maxsize=128)
def read_options(roles: Roles) -> Options:
    weights = subset = None
    if roles.weights in roles.expressions:
        weights = _read("weights", roles.weights, read_expression)
    if roles.subset in roles.expressions:
        subset = _read("subset", roles.subset, read_expression)
    elif roles.subset is not None:
        subset = column(roles.subset)
    keys = {
        name: _read("cluster", name, read_combination) if name in roles.expressions else (name,)
        for name in roles.labelled
    }
    columns = [name for name in roles.names if name not in roles.expressions]
    columns += [name for node in (weights, subset) if node for name in node.columns()]
    columns += [name for combined in keys.values() for name in combined]
    return Options(weights, subset, keys, tuple(dict.fromkeys(columns)))


def _read(option: str, text: str, reader: Callable[[Cursor], Parsed]) -> Parsed:
    check_text(text, option, "x")
    cursor = Cursor(text)
    try:
        parsed = reader(cursor)
        if cursor.next.kind != "end":
            cursor.unexpected("the end", "Equality is written ==." * (cursor.next.text == "="))
    except BetahatError as error:
        raise BetahatError(
            "There is no column named as in ",
            Option(option, text[:200]),
            f", and it cannot be read as an expression. {error}",
        ) from None
    return parsed


def condition(node: Node, evaluator: Evaluator) -> np.ndarray:
    """A subset's value in each row: 1 or 0, NaN where missing and infinity where undefined.

    As in R and SQL, one side can settle & or |, so that `isna(x) | x > 0` keeps a missing x.
    """
    if node.operation not in ("logic", "not"):
        return evaluator.column(node, exact=False).high
    sides = [condition(operand, evaluator) for operand in node.operands]
    if node.operation == "not":
        return np.where(np.isfinite(sides[0]), sides[0] == 0, sides[0])
    either = node.value[0] in ("|", "or")
    settled = reduce(np.logical_or, [np.isfinite(side) & ((side != 0) == either) for side in sides])
    unknown = reduce(np.maximum, map(np.abs, sides))
    return np.where(settled, either, np.where(np.isfinite(unknown), not either, unknown))


def outside_subset(values: np.ndarray, text: str, where: Callable[[int], str]) -> np.ndarray:
    """The rows where a subset's condition is false or missing."""
    outside = values != 1
    odd = outside & (values != 0) & ~np.isnan(values)
    if odd.any():
        row = int(odd.argmax())
        found = f"{values[row]:g}" if np.isfinite(values[row]) else "undefined"
        raise BetahatError(
            Option("subset", text[:200]),
            f" is {found} at {where(row)}. It must be true or false, as age < 65 is.",
        )
    return outside
