"""The delta method: f(beta) has the variance of g'beta, where g is the gradient of f."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Kind
from betahat.errors import BetahatError, listing, suggestion
from betahat.formula.derivatives import Differentiator, has_jump
from betahat.formula.evaluation import Evaluator
from betahat.formula.expressions import read_expression
from betahat.formula.hypothesis import TermFinder
from betahat.formula.needs import Needs
from betahat.formula.nodes import Node
from betahat.formula.precise import Number
from betahat.formula.tokens import NUMBER, QUOTED, Cursor, check_text, quote
from betahat.inference.answers.answer import Answer, Key, check_size
from betahat.inference.model import Model
from betahat.numerics.double import Double

# What is passed over where no term starts. An unknown level stays with its name, to be refused.
_PIECE = re.compile(rf"{QUOTED}|{NUMBER}|(?P<name>[\w.]+(?:\[[^\]]*\]|:[\w.]+)+)|[\w.]+|.", re.S)


def estimate(model: Model, expressions: Any) -> Answer:
    """One answer for each expression in a text, in a list of texts, or in a dict by name."""
    if isinstance(expressions, Mapping):
        labels, nodes = list(expressions), _read_all(list(expressions.values()), model.names)
        if len(nodes) > len(labels):
            raise BetahatError("Each name takes one expression, with no comma between two.")
    else:
        several = isinstance(expressions, list | tuple)
        nodes = _read_all(expressions if several else [expressions], model.names)
        labels = [node.text.replace("`", "") for node in nodes]
    if not nodes:
        raise BetahatError("estimate() needs an expression in the terms, such as 'a / b'.")
    check_size(len(nodes), len(model.names))
    rows, undefined = Double.zeros(len(nodes), len(model.names) + 1), {}
    positions = {name: at for at, name in enumerate(model.names)}
    for row, node in enumerate(nodes):
        used = {name: positions[name] for name in node.columns()}
        if aliased := [name for name, at in used.items() if at in model.fit.undefined]:
            undefined[row] = f"the aliased {listing(aliased, 3)} has no coefficient"
            continue
        tangent = _tangent(node, list(used), model.coef[list(used.values())])
        if np.isfinite(tangent.high).all():
            rows[row, [*used.values(), -1]] = tangent
        else:
            undefined[row] = "it is undefined or has no finite slope at these coefficients"
    notes = {"Method": "the delta method, which takes each expression as linear near the estimate."}
    keys = (Key("Expression", labels),)
    return Answer(model, "estimate", "Estimates", keys, rows, (0,), notes, undefined)


@np.errstate(all="ignore")
def _tangent(node: Node, names: list[str], beta: np.ndarray) -> Double:
    """[g c], with g'beta + c equal to the expression at `beta`."""
    values = {name: beta[at : at + 1] for at, name in enumerate(names)}
    evaluator = Evaluator(Batch(1, values, {}, str), _kinds(names), {})
    numbers = [Differentiator(evaluator, {}, name).slope(node) for name in names]
    tangent = Double.join([_as_double(each) for each in (*numbers, evaluator.number(node))])
    tangent[-1] -= (tangent[:-1] * beta).sum()
    return tangent


def _as_double(number: Number) -> Double:
    return Double(np.ravel(number.high), None if number.low is None else np.ravel(number.low))


def _kinds(names: Sequence[str]) -> dict[str, Kind]:
    return dict.fromkeys(names, "number")


def _read_all(texts: Sequence[str], terms: list[str]) -> list[Node]:
    nodes = []
    for text in texts:
        check_text(text, "function of the coefficients", "a / b")
        cursor = Cursor(_with_terms_quoted(text, terms))
        nodes.append(read_expression(cursor))
        while cursor.accept(","):
            nodes.append(read_expression(cursor))
        if cursor.next.kind != "end":
            cursor.unexpected("an operator or the end", "An equation is for test(), as in 'a = b'.")
    kinds = _kinds(terms)
    for node in nodes:
        _check(node, kinds)
    return nodes


def _with_terms_quoted(text: str, terms: list[str]) -> str:
    """The text with each term as a column of a formula. A term named log(x) wins over a call."""
    finder, pieces, start = TermFinder(text, terms), [], 0
    while piece := _PIECE.match(text, start):
        found, end = ([], start) if piece[0].isspace() else finder.at(start)
        if len(found) == 1 and not re.fullmatch(f"[-+]?{NUMBER}", text[start:end]):
            pieces.append(quote(terms[found[0]]))
            start = end
        else:
            pieces.append(quote(piece[0]) if piece["name"] else piece[0])
            start = piece.end()
    return "".join(pieces)


def _check(node: Node, kinds: dict[str, Kind]) -> None:
    for name in node.columns():
        if name not in kinds:
            raise BetahatError(f"{name!r} is not a term of the model. {suggestion(name, kinds)}")
    if not node.columns():
        raise BetahatError(
            f"{node.text[:200]} involves no term. A term named by a number goes in `back-quotes`."
        )
    of_data = any(inner.operation in ("transform", "days") for inner in node.walk())
    if of_data or any(has_jump(node, name) for name in set(node.columns())):
        raise BetahatError(
            f"{node.text[:200]} is not a smooth function of the coefficients, so the delta method "
            "gives it no standard error. Use arithmetic and functions such as exp, log and sqrt."
        )
    Needs(kinds).number(node, "an estimate")
