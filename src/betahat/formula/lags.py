"""lag(), lead() and diff(), as expressions of shifted columns.

Expressions work row by row, so lag(f(x, z)) = f(lag(x), lag(z)), and diff(x) = x - lag(x). Only
columns are ever looked up, and the arithmetic keeps its digits.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from betahat.data.lags import Shifted, spell_shift
from betahat.errors import BetahatError
from betahat.formula.nodes import ATOM, Node
from betahat.formula.transform import whole_option

SHIFTS = ("diff", "lag", "lead")
_MOST_PERIODS = 1_000_000
_MOST_NESTED = 8  # each diff doubles the expression


def shift(function: str, text: str, x: Node, options: Mapping[str, Any]) -> Node:
    """The node of one of `SHIFTS`."""
    periods = whole_option(options, "k", -_MOST_PERIODS, _MOST_PERIODS)
    if not x.columns():
        raise BetahatError(f"{function}() takes a column first, as in {function}(x, 2).")
    other = _moved(x, -periods if function == "lead" else periods)
    if function == "diff":
        return Node("arithmetic", text, ("-",), (x, other))
    return replace(other, text=text)


def _moved(node: Node, step: int) -> Node:
    """The expression as it is `step` periods earlier."""
    if node.operation == "literal":
        return node
    text = spell_shift(node.text, step)
    if node.operation == "column":
        return Node("column", text, _further(node.value, step))
    filling = node.operands[1] if node.operation == "fillna" else None
    fills_labels = filling and filling.operation == "literal" and isinstance(filling.value, str)
    learns = node.operation == "transform" and node.value.learns
    if learns or fills_labels or node.operation == "offset":
        name = node.text.partition("(")[0]
        raise BetahatError(f"{name}() goes outside a lag or a difference: {name}(lag(x), ...).")
    operands = tuple(_moved(operand, step) for operand in node.operands)
    moved = replace(node, text=text, operands=operands, level=ATOM)
    if node.operation not in ("isna", "fillna"):
        return moved
    # These have a value where their input has none, but not where there is no row at all.
    zero = Shifted(None, (step,))
    filled = replace(moved, text=f"({text})")
    return Node("arithmetic", text, ("+",), (filled, Node("column", zero, zero)))


def _further(name: str, step: int) -> Shifted:
    if not isinstance(name, Shifted):
        return Shifted(name, (step,))
    if len(name.steps) == _MOST_NESTED:
        raise BetahatError(f"Lags nest up to {_MOST_NESTED} deep. For a long one, write lag(x, 9).")
    return Shifted(name.column, (*name.steps, step))
