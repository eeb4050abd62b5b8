"""A formula's terms with their coefficients, and the periods of an event study."""

from dataclasses import dataclass

import numpy as np

from betahat.data.structure import FactorAxis
from betahat.errors import BetahatError, listing
from betahat.formula.matrix import by_name
from betahat.formula.names import as_named
from betahat.formula.needs import factor_operand
from betahat.inference.model import Model
from betahat.sums.layout import Layout, layout_of


def term_columns(model: Model, layout: Layout) -> np.ndarray:
    """Where the fit's terms are in the data's layout, which has an intercept even with effects."""
    return np.arange(len(model.names)) + (bool(model.absorbed) and layout.structure.intercept)


def term_named(model: Model, typed: str) -> str | None:
    """The term that `typed` spells. A column stands for its one term such as C(g) or bs(x)."""
    design = by_name(model.design)
    terms = [part.term for part in design.structure.parts if part.role != "instrument"]
    if term := as_named(typed, list(dict.fromkeys(terms))):
        return term
    of_column = [
        node.name
        for node in design.parsed.variables.values()
        if node.name in terms
        and node.operation in ("C", "i", "cut", "fillna", "transform")
        and node.operands[0].name == typed
    ]
    return of_column[0] if len(of_column) == 1 else None


def coefficients_of(model: Model, term: str | None) -> list[str]:
    """The names of a term's coefficients."""
    layout, known = layout_of(model.moments), set(model.names)
    pairs = zip(layout.structure.parts, layout.spans, strict=True)
    spans = (span for part, span in pairs if part.term == term and part.role != "instrument")
    return [name for span in spans for name in layout.names[span] if name in known]


@dataclass(frozen=True, slots=True)
class Periods:
    """The levels of an event study's factor, in order."""

    column: str
    levels: np.ndarray
    spelled: list[str]
    coefficients: np.ndarray  # each level's position among the fit's, or -1 for a reference


def periods(model: Model, typed: str | None) -> Periods:
    """The periods of a term that has one coefficient for each level. By default, the only i()."""
    layout, found = layout_of(model.moments), {}
    for part, span in zip(layout.structure.parts, layout.spans, strict=True):
        if len(part.factors) == len(part.numerics) == 1 and part.role != "instrument":
            axis = next(axis for axis in part.axes if isinstance(axis, FactorAxis))
            factor = layout.structure.factors[axis.factor]
            if factor.contrast == "treatment" and (typed or factor.prefix or factor.references):
                found[part.term] = axis, factor, layout.names[span]
    terms = list(found) if typed is None else found.keys() & {term_named(model, typed)}
    if len(terms) != 1:
        choice = f"Give term= one of {listing(found)}." if found else "Add one to the formula."
        raise BetahatError(f"An event plot shows one term such as i(t, treated, ref=-1). {choice}")
    axis, factor, names = found[min(terms)]
    levels, places = layout.levels[axis.factor], {name: at for at, name in enumerate(model.names)}
    coefficients = np.full(len(levels), -1)
    coefficients[layout.kept(axis)] = [places[name] for name in names]
    shown = np.delete(np.arange(len(levels)), list(factor.idle))
    nodes = {node.name: node for node in by_name(model.design).parsed.variables.values()}
    spelled = layout.spelled(axis.factor)
    column = factor_operand(nodes[factor.name]).name
    return Periods(column, levels[shown], [spelled[at] for at in shown], coefficients[shown])
