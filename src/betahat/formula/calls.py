"""The fixed list of functions, and the arguments that each takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from betahat.errors import BetahatError, suggestion
from betahat.formula.nodes import Node
from betahat.formula.polynomials import Polynomial
from betahat.formula.scaling import Center, Scale
from betahat.formula.splines import BSpline, NaturalSpline
from betahat.formula.transform import Transform, is_number, whole_option

_UNARY = (
    "abs arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh exp exp2 expm1 floor "
    "log log10 log1p log2 sign sin sinh sqrt tan tanh trunc"
)
# Row-wise functions, with the names of their arguments.
FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    **{name: (getattr(np, name), ("x",)) for name in _UNARY.split()},
    "exp10": (lambda x: np.power(10.0, x), ("x",)),
    "minimum": (np.minimum, ("x1", "x2")),
    "maximum": (np.maximum, ("x1", "x2")),
    "clip": (np.clip, ("x", "a_min", "a_max")),
    "round": (np.round, ("x",)),
    "where": (np.where, ("condition", "x", "y")),
}
TRANSFORMS: dict[str, type[Transform]] = {
    "center": Center,
    "scale": Scale,
    "poly": Polynomial,
    "bs": BSpline,
    "cr": NaturalSpline,
}
_SYNONYMS = {
    **{f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{"absolute": "abs", "fabs": "abs", "ifelse": "where", "pmin": "minimum", "pmax": "maximum"},
}
_SPECIAL = ("C", "I", "Q", "days", "offset", "power", "square")
# Each contrast, with the keyword that names its reference level.
_CONTRASTS = {"Treatment": "reference", "contr.treatment": "base", "Sum": "", "contr.sum": ""}


@dataclass(frozen=True, slots=True)
class Contrast:
    coding: Literal["treatment", "sum"] = "treatment"
    reference: str | int | float | bool | None = None


def is_label(value: object) -> bool:
    return isinstance(value, str | int | float)


def interpret(function: str, positional: Sequence[Node], named: Mapping[str, Node]) -> Node:
    """The node for a call, with its options checked."""
    spelled = [node.text for node in positional] + [f"{k}={v.text}" for k, v in named.items()]
    text = f"{function}({', '.join(spelled)})"
    name = function.removeprefix("np.").removeprefix("numpy.")
    name = _SYNONYMS.get(name, name)

    def arguments(
        operands: Sequence[str], defaults: Mapping[str, Any]
    ) -> tuple[tuple[Node, ...], dict[str, Any]]:
        return _match(function, operands, defaults, positional, named)

    if name in FUNCTIONS:
        operands, options = arguments(
            FUNCTIONS[name][1], {"decimals": 0} if name == "round" else {}
        )
        if options:
            whole_option(options, "decimals", -300, 300)
        return Node("function", text, name, operands, options)
    if function in TRANSFORMS:
        transform = TRANSFORMS[function]
        operands, options = arguments(("x",), transform.defaults)
        return Node("transform", text, transform(text, options), operands)
    if function in ("I", "days", "offset"):
        return Node(function, text, None, arguments(("x",), {})[0])
    if name == "power":
        return Node("power", text, None, arguments(("x1", "x2"), {})[0])
    if name == "square":
        return Node("power", text, None, (*arguments(("x",), {})[0], Node("literal", "2", 2)))
    if function == "Q":
        column = arguments((), {"name": None})[1]["name"]
        if not isinstance(column, str):
            raise BetahatError('Q() takes the name of a column in quotes, as in Q("net sales").')
        return Node("column", text, column)
    if function == "C":
        operands, options = arguments(("x",), {"contrasts": Contrast(), "levels": None})
        _check_factor(options)
        return Node("C", text, None, operands, options)
    if function in _CONTRASTS:
        keyword = _CONTRASTS[function]
        reference = arguments((), {keyword: None} if keyword else {})[1].get(keyword)
        if reference is not None and not is_label(reference):
            raise BetahatError(f'A reference is one level, as in {function}("north").')
        return Node("literal", text, Contrast("treatment" if keyword else "sum", reference))
    raise BetahatError(_unknown(function))


def _unknown(function: str) -> str:
    known = sorted([*FUNCTIONS, *TRANSFORMS, *_SPECIAL], key=str.casefold)
    nearest = "Did you mean 'C'?" if function in ("factor", "as.factor") else ""
    nearest = nearest or suggestion(function.removeprefix("np."), [*known, *_CONTRASTS])
    return (
        f"{function[:80]!r} is not a function that formulas know, and they run no Python. "
        f"{nearest + ' ' if nearest.startswith('Did') else ''}The functions are: "
        f"{', '.join(known)}. The contrasts are: {', '.join(_CONTRASTS)}."
    )


def _match(
    function: str,
    operands: Sequence[str],
    defaults: Mapping[str, Any],
    positional: Sequence[Node],
    named: Mapping[str, Node],
) -> tuple[tuple[Node, ...], dict[str, Any]]:
    """A call's arguments as expressions for `operands`, and constants in place of `defaults`."""
    parameters = [*operands, *defaults]
    given = dict(zip(parameters, positional, strict=False)) | dict(named)
    if len(given) < len(positional) + len(named) or not {*operands} <= {*given} <= {*parameters}:
        usage = ", ".join([*operands, *(f"{option}=..." for option in defaults)])
        raise BetahatError(f"The arguments do not fit {function}({usage}).")
    options = {
        option: _constant(option, given[option]) if option in given else default
        for option, default in defaults.items()
    }
    return tuple(given[operand] for operand in operands), options


def _constant(option: str, node: Node) -> Any:
    if node.operation == "column" and node.text in _CONTRASTS:
        return interpret(node.text, (), {}).value
    if node.operation != "literal" and option != "contrasts":
        raise BetahatError(
            f"{option}= must be written out as a constant, not as {node.text[:80]}. "
            "Text goes in quotes, and Python variables cannot be seen from a formula."
        )
    return node.value


def _check_factor(options: Mapping[str, Any]) -> None:
    contrast, levels = options["contrasts"], options["levels"]
    if not isinstance(contrast, Contrast):
        raise BetahatError(
            'The contrasts are Treatment, Treatment("level") and Sum, '
            "or by their other names contr.treatment and contr.sum."
        )
    if levels is None:
        return
    if not isinstance(levels, tuple) or not levels or len(set(levels)) < len(levels):
        raise BetahatError('levels= lists each level once, as in levels=["low", "high"].')
    if len({is_number(level) or type(level) for level in levels}) > 1:
        raise BetahatError("levels= must be all text or all numbers.")
