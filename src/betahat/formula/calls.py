"""The fixed list of functions, and the arguments that each takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from betahat.errors import BetahatError
from betahat.formula.calendar import FIELDS, LEVELS
from betahat.formula.factors import Contrast, check_factor, interval_names, is_label, references
from betahat.formula.lags import SHIFTS, shift
from betahat.formula.nodes import Node
from betahat.formula.polynomials import Polynomial
from betahat.formula.scaling import Center, Scale
from betahat.formula.splines import BSpline, NaturalSpline
from betahat.formula.transform import Transform, whole_option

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
    **{"ln": "log", "factor": "C", "as.factor": "C", "is.na": "isna"},
}
_SPECIAL = ("C", "I", "Q", "cut", "days", "fillna", "i", "isna", "offset", "power", "square")
# What R and Stata call things that formulas spell otherwise.
_ELSEWHERE = {
    "c": "A list goes in square brackets, and a factor is C(g).",
    "cbind": "Several responses are written y1 + y2 ~ x.",
    "relevel": "A reference is named as in C(g, Treatment('b')).",
    "ns": "Natural splines are cr(x, df=4, constraints='center').",
    **dict.fromkeys(("l", "L", "shift"), "Did you mean 'lag'?"),
    **dict.fromkeys(("f", "F"), "Did you mean 'lead'?"),
    **dict.fromkeys(("d", "D"), "Did you mean 'diff'?"),
    "missing": "Did you mean 'isna'?",
    "cond": "Did you mean 'where'?",
    "dow": "Did you mean 'weekday'?",
    "inlist": "Write x in [1, 2].",
    "inrange": "Write 1 <= x <= 2.",
}
# Each contrast, with the keyword that names its reference level.
_CONTRASTS = {"Treatment": "reference", "contr.treatment": "base", "Sum": "", "contr.sum": ""}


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
    if name == "C":
        operands, options = arguments(("x",), {"contrasts": Contrast(), "levels": None})
        check_factor(options)
        return Node("C", text, None, operands, options)
    if function in SHIFTS:
        operands, options = arguments(("x",), {"k": 1})
        return shift(function, text, operands[0], options)
    if function == "i":
        return _indicators(text, arguments, len(positional) > 1 or "d" in named)
    if function in FIELDS:
        operands, options = arguments(("date",), {"zone": None})
        if operands[0].operation != "column" or not isinstance(options["zone"], str | None):
            raise BetahatError(f"{function}() takes a column of dates, and perhaps zone='UTC'.")
        return Node("calendar", text, function, operands, options | {"levels": LEVELS.get(name)})
    if function == "cut":
        operands, options = arguments(("x",), {"breaks": None, "labels": None, "right": True})
        return Node("cut", text, None, operands, options | {"levels": interval_names(options)})
    if name in ("isna", "fillna"):
        return Node(name, text, None, arguments(("x", "value")[: 1 + (name == "fillna")], {})[0])
    if function in _CONTRASTS:
        keyword = _CONTRASTS[function]
        reference = arguments((), {keyword: None} if keyword else {})[1].get(keyword)
        if reference is not None and not is_label(reference):
            raise BetahatError(f'A reference is one level, as in {function}("north").')
        return Node("literal", text, Contrast("treatment" if keyword else "sum", reference))
    raise BetahatError(_unknown(function))


def _indicators(
    text: str, match: Callable[..., tuple[tuple[Node, ...], dict[str, Any]]], with_d: bool
) -> Node:
    """The node of i(t, d, ref=). It has d as a second operand, unless that is 1."""
    operands, options = match(("t", "d")[: 1 + with_d], {"ref": None})
    if operands[-1].operation == "literal":
        if operands[-1].value != 1 or not with_d:
            raise BetahatError("i() takes columns and a named reference: i(t, treated, ref=-1).")
        operands = operands[:1]
    return Node("i", text, None, operands, {"ref": references(options["ref"])})


def _unknown(function: str) -> str:
    """Names one letter apart, such as lag and log, mean other things, so none is offered."""
    known = sorted([*FUNCTIONS, *TRANSFORMS, *FIELDS, *SHIFTS, *_SPECIAL], key=str.casefold)
    name = function.removeprefix("np.")
    letters = sorted(name.casefold())
    same = (each for each in [*known, *_CONTRASTS] if sorted(each.casefold()) == letters)
    hint = _ELSEWHERE.get(name) or next((f"Did you mean {each!r}?" for each in same), "")
    return (
        f"{function[:80]!r} is not a function that formulas know, and they run no Python. "
        f"{hint and hint + ' '}The functions are: {', '.join(known)}. "
        f"The contrasts are: {', '.join(_CONTRASTS)}."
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
