"""Sentences that say what a fit means. They speak of association, never of cause."""

import math

from betahat.data.structure import FactorAxis, Part
from betahat.formula.needs import factor_operand
from betahat.formula.nodes import Node
from betahat.inference.model import Model
from betahat.inference.prediction.log_scale import NATURAL_LOG_OF_BASE
from betahat.sums.layout import layout_of
from betahat.views.facts import modelled, named_design, relations, short_name
from betahat.views.numbers import brief, counted

Sentence = list[str]  # a Name in it comes from the data
_MOST_PARTNERS = 3
LARGE_CHANGE = 5.0  # too large for a percentage
SMALL_CHANGE = 0.25  # in a natural logarithm: up to this, it is nearly a share of the quantity


def _logarithm(node: Node) -> tuple[str, float]:
    """What a variable is the logarithm of, and the natural log of its base; else its name and 0."""
    if node.operation == "I":
        return found if (found := _logarithm(node.operands[0]))[1] else (node.name, 0.0)
    if node.operation == "function" and node.value in NATURAL_LOG_OF_BASE:
        added = "1 + " * (node.value == "log1p")
        return added + node.operands[0].name, NATURAL_LOG_OF_BASE[node.value]
    return node.name, 0.0


def _percent(share: float) -> str:
    return f"{brief(100 * share, 3)}%"


class Response:
    """The words for a response and its changes: in per cent, where it is a logarithm.

    Coefficients describe it less any offset. Predictions, and so slopes and means, include that.
    """

    def __init__(self, model: Model, less_offset: bool = True) -> None:
        parsed = named_design(model).parsed
        quantity, self.base = _logarithm(parsed.variables[parsed.responses[model.fit.response]])
        offsets = parsed.variables_in([parsed.offsets]) if less_offset else []
        if offsets and self.base:
            exposure, base = _logarithm(offsets[0].operands[0])
            simple = " " not in quantity + exposure  # no sum, which would need brackets
            rate = len(offsets) == 1 and base == self.base
            quantity += f" / {exposure}" if rate and simple else " relative to the offset"
        self.name = short_name(modelled(model) if offsets else model.response)
        self.quantity = short_name(quantity) if self.base else self.name

    def difference(self, change: float) -> Sentence:
        if self.base and abs(change * self.base) < LARGE_CHANGE:
            size, name = _percent(abs(math.expm1(change * self.base))), self.quantity
        else:
            size, name = brief(abs(change)), self.name
        return [name, f" that is {size} {'lower' if change < 0 else 'higher'} on average"]

    def size(self, change: float, per_cent: bool) -> str:
        return _percent(math.expm1(change * self.base)) if per_cent else brief(change, 3)

    def miss(self, sigma: float) -> str:
        if self.base and sigma * self.base < SMALL_CHANGE:
            return f"{brief(100 * sigma * self.base, 2)}%"
        if self.base and sigma * self.base < LARGE_CHANGE:
            return f"a factor of {brief(math.exp(sigma * self.base), 3)}, up or down"
        return brief(sigma, 3)


def overall(model: Model) -> Sentence:
    """How much the model explains, and how far it misses."""
    said: Sentence = []
    response, roles = Response(model), model.design.roles
    if 0 <= model.r2 <= 1 and not model.instrumented:
        share = "more than 99.9%" if 0.9995 < model.r2 < 1 else _percent(model.r2)
        what = "variation in" if model.fit.centred else "sum of squares, about zero, of"
        terms = "terms and effects" if model.absorbed else "terms"
        said += [f"The {terms} account for {share} of the {what} ", response.name, ". "]
        if 0 <= model.within_r2 <= 1:
            said.append(
                f"Of what the effects leave, the terms account for {_percent(model.within_r2)}. "
            )
    if model.sigma > 0:
        weight = ", for a row of weight one" if roles.weights else ""
        said.append(f"A typical miss is about {response.miss(model.sigma)}{weight}. ")
    said.append(
        f"The fit rests on {counted(model.nobs, 'observation' if roles.frequency else 'row')}"
    )
    return [*said, *([" where ", short_name(roles.subset)] if roles.subset else []), "."]


class Meanings:
    """Calling it with a term's position says what that coefficient means."""

    def __init__(self, model: Model) -> None:
        self.model, self.parsed = model, named_design(model).parsed
        self.layout = layout = layout_of(model.moments)
        self.first = int(bool(model.absorbed) and layout.structure.intercept)  # an absorbed one
        self.nodes = {node.name: node for node in self.parsed.variables.values()}
        self.lower, self.upper = model.confint(0.95)
        self.response = Response(model)
        self.parts = list(zip(layout.structure.parts, layout.spans, strict=True))
        self.terms = [
            self.parsed.variables_in([term])
            for term in self.parsed.regressors + self.parsed.endogenous
        ]
        self.entangled = model.fit.entangled

    def __call__(self, term: int) -> Sentence:
        model, name = self.model, self.model.names[term]
        if term in model.fit.undefined:
            relation = short_name(relations({name: model.aliased[name]}))
            return ["It has no coefficient of its own, because ", relation, "."]
        column = term + self.first
        part, span = next((part, span) for part, span in self.parts if column < span.stop)
        said = self._reading(part, term, column - span.start)
        if term in self.entangled and part.axes:
            said.append(" It is tied to an aliased term, and the data cannot tell them apart.")
        elif part.axes and self.lower[term] < 0 < self.upper[term]:
            said.append(" The interval includes zero, so even the direction is uncertain.")
        return said

    def _reading(self, part: Part, term: int, position: int) -> Sentence:
        if not part.axes:
            return self._intercept()
        node = self.nodes.get(part.term)
        if len(part.axes) > 1 or node is None:
            return self._interaction(part, term, position)
        if isinstance(axis := part.axes[0], FactorAxis):
            return self._level(axis, node, term, position)
        if len(axis) > 1 or self._moves_with_others(node):
            return [
                "One part of a curve in ",
                short_name(", ".join(dict.fromkeys(node.columns()))),
                ". It cannot change while the other parts stay the same, so read them together.",
            ]
        return self._slope(node, term)

    def _moves_with_others(self, node: Node) -> bool:
        """Whether another number in the model must change when this one does.

        A factor made from the same column need not: a trend can pass within a month.
        """
        factors = {factor.name for factor in self.layout.structure.factors}
        others = [each for term in self.terms for each in term if each.name not in factors]
        others += [self.parsed.variables[text] for _, text in self.parsed.slopes]
        return node.operation != "isna" and any(
            each is not node and each.operation != "isna" and {*node.columns()} & {*each.columns()}
            for each in others
        )

    def _held_fixed(self, node: Node) -> Sentence:
        """What the comparison holds fixed. A term that interacts holds its partners at a base."""
        sharing = [term for term in self.terms if node in term]
        partners = {each.name: None for term in sharing for each in term if each is not node}
        said: Sentence = []
        for name in list(partners)[:_MOST_PARTNERS]:
            said += [" and " if said else ", where ", short_name(name), " is ", self._base(name)]
        if len(partners) > _MOST_PARTNERS:
            said.append(" and so on")
        if any(each.name not in (node.name, *partners) for term in self.terms for each in term):
            said.append(", other terms being equal")
        if self.model.absorbed:
            said += [", within the same ", short_name(" and ".join(self.model.absorbed.names))]
        if slopes := list(dict.fromkeys(name for _, name in self.model.design.slopes)):
            said += [", apart from each one's own slope in ", short_name(" and ".join(slopes))]
        return [*said, "."]

    def _base(self, name: str) -> str:
        """The value of a variable at which its columns are zero."""
        for at, factor in enumerate(self.layout.structure.factors):
            if factor.name == name and factor.contrast == "sum":
                return "averaged over its levels"
            if factor.name == name:
                left_out = self.layout.left_out(FactorAxis(at, True))
                return short_name(" or ".join(self.layout.spelled(at)[level] for level in left_out))
        return "0"

    def _intercept(self) -> Sentence:
        response = self.response.name
        if len(self.model.names) == 1:
            return [
                f"The {'weighted ' * bool(self.model.design.roles.weights)}mean of ",
                response,
                ".",
            ]
        return [
            "The expected ",
            response,
            " where every other term is zero. That may lie far outside the data.",
        ]

    def _slope(self, node: Node, term: int) -> Sentence:
        change, (inner, base) = float(self.model.coef[term]), _logarithm(node)
        boolean = (
            node.operation == "column" and named_design(self.model).kinds[node.value] == "boolean"
        )
        if boolean or node.operation in ("comparison", "logic", "not", "isna"):
            subject = ["Rows where ", short_name(node.name), " is true have "]
        elif base:
            change *= math.log(1.01) / base
            subject = ["Each 1% more ", short_name(inner), " goes with "]
        elif node.operation == "days":
            subject = ["Each day later in ", short_name(node.operands[0].name), " goes with "]
        else:
            subject = ["Each unit more of ", short_name(node.name), " goes with "]
        return [*subject, *self.response.difference(change), *self._held_fixed(node)]

    def _level_of(self, axis: FactorAxis, position: int) -> Sentence:
        factor, node = axis.factor, self.nodes[self.layout.structure.factors[axis.factor].name]
        column, level = (
            factor_operand(node),
            self.layout.spelled(factor)[self.layout.kept(axis)[position]],
        )
        return [" where ", short_name(column.name), " is ", short_name(level)]

    def _against(self, axis: FactorAxis) -> str:
        factor = self.layout.structure.factors[axis.factor]
        return "the mean of the levels" if factor.contrast == "sum" else self._base(factor.name)

    def _level(self, axis: FactorAxis, node: Node, term: int, position: int) -> Sentence:
        where = self._level_of(axis, position)
        if not axis.reduced:
            response = self.response.name
            return ["The expected ", response, *where, " and any other term is zero."]
        difference = self.response.difference(float(self.model.coef[term]))
        start = ["Compared with ", self._against(axis), ", rows"]
        return [*start, *where, " have ", *difference, *self._held_fixed(node)]

    def _interaction(self, part: Part, term: int, position: int) -> Sentence:
        if len(part.axes) == 1:
            return ["The base of an interaction: it holds at the other factors' reference levels."]
        numbers = [axis for axis in part.axes if not isinstance(axis, FactorAxis)]
        factors = [axis for axis in part.axes if isinstance(axis, FactorAxis)]
        if len(factors) != 1 or len(numbers) != 1 or len(numbers[0]) != 1:
            return ["An interaction: what this combination adds, beyond the terms for its parts."]
        what = "The gap that goes with " if part.term.startswith("i(") else "The slope of "
        slope = [what, short_name(numbers[0][0]), *self._level_of(factors[0], position)]
        if not factors[0].reduced:
            return [*slope, "."]
        change = self.model.coef[term]
        size = f" is {brief(abs(change))} {'lower' if change < 0 else 'higher'} than for "
        return [*slope, size, self._against(factors[0]), "."]
