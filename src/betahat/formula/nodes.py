"""Expressions as trees. Each carries its canonical spelling, which is also its identity."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from betahat.formula.tokens import quote

# How tightly operators bind. Unlike Python's, & and | bind more loosely than comparisons.
OR, AND, NOT, EITHER, BOTH, COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(11)


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One operation, and what `value` holds for it.

    column: its name. literal: a number, text, truth value, None, tuple or Contrast.
    arithmetic, comparison, logic: the operators between the operands. function, calendar: its
    name. transform: the Transform. negate, not, power, days, I, C, i, cut, fillna, isna, offset:
    nothing.
    """

    operation: str
    text: str
    value: Any = None
    operands: tuple["Node", ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    level: int = ATOM
    depth: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        below = max(operand.depth for operand in self.operands) if self.operands else 0
        object.__setattr__(self, "depth", below + 1)

    @property
    def name(self) -> str:
        """The spelling in term names, where a column alone has no back-quotes."""
        return self.value if self.operation == "column" and self.text[0] == "`" else self.text

    def walk(self) -> Iterator["Node"]:
        """Every node of the tree, the inner ones first."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    def columns(self) -> list[str]:
        if self.operation == "column":
            return [self.value]
        return [node.value for node in self.walk() if node.operation == "column"]

    def spelled(self, level: int) -> str:
        """The text, in brackets if it binds more loosely than `level`."""
        return self.text if self.level >= level else f"({self.text})"


def column(name: str) -> Node:
    return Node("column", quote(name), name)


def chain(level: int, operators: Sequence[str], operands: Sequence[Node]) -> Node:
    """Operands joined from the left by operators of one level."""

    def spell(operand: Node, first: bool) -> str:
        if level in (EITHER, BOTH) and operand.level == COMPARISON:
            return f"({operand.text})"
        return operand.spelled(level if first and level != COMPARISON else level + 1)

    rest = zip(operators, operands[1:], strict=True)
    text = spell(operands[0], True) + "".join(f" {by} {spell(node, False)}" for by, node in rest)
    operation = "arithmetic" if level >= SUM else "comparison" if level == COMPARISON else "logic"
    return Node(operation, text, tuple(operators), tuple(operands), level=level)
