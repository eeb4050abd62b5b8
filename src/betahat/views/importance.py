"""The columns and factors that a fit predicts from, ranked by what each explains.

Leaving out coefficients b, whose block of (X'X)^-1 is V, adds b'V^-1 b to the squared errors.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from betahat.formula.needs import factor_operand
from betahat.formula.nodes import Node
from betahat.inference.answers.predictors import term_columns
from betahat.inference.model import Model
from betahat.sums.layout import layout_of
from betahat.views.facts import named_design

_MOST_JOINTLY = 200  # coefficients; more are judged one at a time


@dataclass
class Driver:
    """A factor, or a column of numbers or dates, with the coefficients that it enters."""

    name: str
    factor: int | None  # its position among the structure's factors
    terms: list[int] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)  # the variables made from it
    partners: list[str] = field(default_factory=list)  # the drivers that it interacts with

    @property
    def alone(self) -> bool:
        """Whether one coefficient tells all about it."""
        return len(self.terms) == 1 and not self.partners


def drivers(model: Model) -> list[Driver]:
    """The most important first, but instrumented ones before the others."""
    factors = {factor.name: at for at, factor in enumerate(model.design.structure.factors)}
    found: dict[tuple[str, int | None], Driver] = {}
    for nodes, terms in _terms(model):
        made_from = [(key, node) for node in nodes for key in _sources(node, factors)]
        for key, node in made_from:
            driver = found.setdefault(key, Driver(*key))
            driver.terms += [] if driver.terms[-1:] == terms[-1:] else terms
            driver.nodes.append(node)
            driver.partners += [name for (name, _), other in made_from if other is not node]
    endogenous = {model.names.index(name) for name in _endogenous(model)}
    alone = squares_by_term(model)

    def rank(driver: Driver) -> tuple[bool, float]:
        jointly = 1 < len(driver.terms) <= _MOST_JOINTLY
        squares = _joint_squares(model, driver.terms) if jointly else alone[driver.terms].sum()
        return endogenous.isdisjoint(driver.terms), -squares

    return sorted(found.values(), key=rank)


def _endogenous(model: Model) -> tuple[str, ...]:
    return tuple(model.instrumented.endogenous) if model.instrumented else ()


def _terms(model: Model) -> Iterator[tuple[list[Node], list[int]]]:
    """The variables and the coefficients of each part of the design but the intercept."""
    parsed, layout = named_design(model).parsed, layout_of(model.moments)
    terms = (parsed.variables_in([term]) for term in parsed.regressors + parsed.endogenous)
    by_name = {":".join(node.name for node in nodes): nodes for nodes in terms}
    first = int(term_columns(model, layout)[0]) if model.names else 0
    for part, span in zip(layout.structure.parts, layout.spans, strict=True):
        if part.axes and part.role != "instrument" and span.stop > span.start:
            yield by_name[part.term], list(range(span.start - first, span.stop - first))


def _sources(node: Node, factors: dict[str, int]) -> list[tuple[str, int | None]]:
    if node.name not in factors:
        return [(name, None) for name in dict.fromkeys(node.columns())]
    operand = factor_operand(node)
    return [(operand.name if operand.operation == "column" else node.name, factors[node.name])]


@np.errstate(all="ignore")
def squares_by_term(model: Model) -> np.ndarray:
    """What each coefficient explains beyond the others, in working units; zero if it is aliased."""
    solution = model.fit.solution
    squares = solution.coef[model.fit.response] ** 2 / solution.variances
    return np.where(np.isfinite(squares), squares, 0.0)


def _joint_squares(model: Model, terms: list[int]) -> float:
    root, coef = model.fit.root.high[:, terms], model.fit.solution.coef[model.fit.response][terms]
    lengths = np.linalg.norm(root, axis=0)
    known = lengths > 0
    shortest = np.linalg.lstsq((root[:, known] / lengths[known]).T, coef[known] / lengths[known])[0]
    return float(shortest @ shortest)
