"""The first stages as fits of their own, on the rows of the fit that has the instruments."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betahat.data.dataset import Dataset
from betahat.data.labels import spell
from betahat.errors import BetahatError, DataChanged
from betahat.estimators.instruments import with_instruments
from betahat.formula.design import FormulaDesign
from betahat.formula.matrix import by_name
from betahat.formula.needs import factor_operand, is_factor
from betahat.formula.nodes import Node
from betahat.formula.options import read_options
from betahat.formula.syntax import Formula, read
from betahat.formula.tokens import quote
from betahat.inference.fitting import fit_models
from betahat.inference.model import Model
from betahat.inference.updating import Measured
from betahat.sums.layout import layout_of
from betahat.sums.narrowing import narrowed_moments


def first_stages(model: Model) -> dict[str, Model]:
    """By endogenous term. Each is fitted afresh, under the model's kind of covariance."""
    fit, design = with_instruments(model.fit), by_name(model.design)
    parsed = design.parsed
    roles, right = replace(design.roles, method=None), _right_side(parsed)
    if complete := _same_rows(model, design):
        roles = replace(roles, subset=complete, expressions=(*roles.expressions, complete))
    models = {}
    for name in (fit.names[column] for column in fit.stages.endogenous):
        formula = read(f"{_as_response(model, design, name)} ~ {right}", (), parsed.edition)
        own = FormulaDesign(formula, design.kinds, roles, design.states, False, design.spelling)
        (models[name],) = _fitted(model, own)
    return models


def _fitted(model: Model, design: FormulaDesign) -> Sequence[Model]:
    """Where the rows are gone, the moments hold the classical first stage of a numeric term."""
    vcov = model.covariance.vcov
    try:
        model.fit.sample("first_stage").check()
    except BetahatError as error:
        held = set(design.structure.numerics) <= set(model.moments.structure.numerics)
        if isinstance(error, DataChanged) or vcov.needs_rows or model.absorbed or not held:
            raise
        return Measured(design, narrowed_moments(model.moments, design.structure)).fit("drop")
    return fit_models(Dataset(model.fit.variables.data("first_stage").source, design), vcov)


def _right_side(parsed: Formula) -> str:
    terms = [":".join(term) or "1" for term in parsed.regressors + parsed.instruments]
    terms = terms[1:] if () in parsed.regressors else ["0", *terms]
    effects = []
    for at, columns in enumerate(parsed.effects):
        slopes = ", ".join(text for effect, text in parsed.slopes if effect == at)
        effects.append("^".join(map(quote, columns)) + (slopes and f"[{slopes}]"))
    return " | ".join(filter(None, [" + ".join(terms), " + ".join(effects)]))


def _same_rows(model: Model, design: FormulaDesign) -> str | None:
    """A subset that leaves out the rows that lack what a first stage does not read."""
    parsed = design.parsed
    others = parsed.variables_in([parsed.responses, parsed.offsets, *parsed.endogenous])
    if not model.dropped:
        return None
    conditions = [f"(isna({_inner(node).text}) == 0)" for node in others]
    if (subset := read_options(design.roles).subset) is not None:
        conditions.insert(0, f"({subset.text})")
    return " & ".join(conditions)


def _inner(node: Node) -> Node:
    """What a variable of several columns, or an offset, is missing with."""
    return node.operands[0] if node.operation in ("C", "i", "transform", "offset") else node


def _as_response(model: Model, design: FormulaDesign, name: str) -> str:
    """An expression for one column of an endogenous term."""
    layout, parsed = layout_of(model.moments), design.parsed
    column = layout.names.index(name)
    part = next(
        p for p, s in zip(layout.structure.parts, layout.spans, strict=True) if column < s.stop
    )
    terms = {
        ":".join(parsed.variables[text].name for text in term): term for term in parsed.endogenous
    }
    nodes = parsed.variables_in([terms[part.term]])
    factors = {node.name: node for node in nodes if is_factor(node, design.kinds)}
    numbers = [node.text for node in nodes if node.name not in factors]
    contrasts = {layout.structure.factors[at].contrast for at in part.factors}
    if len(part.numerics) > 1 or "sum" in contrasts or any(n.operation == "i" for n in nodes):
        raise BetahatError(
            f"{name!r} is one of several columns that cannot stand alone as a response. Add them "
            "to the data as columns of their own, and name those as the endogenous terms."
        )
    for slot in layout.slots:
        for *levels, _ in np.argwhere(slot.columns == column):
            for at, level in zip(slot.factors, levels, strict=True):
                operand = factor_operand(factors[layout.structure.factors[at].name])
                numbers.append(f"({operand.text} == {_literal(layout.levels[at][[level]])})")
    return numbers[0] if len(nodes) == 1 and not factors else f"I({' * '.join(numbers)})"


def _literal(level: np.ndarray) -> str:
    return repr(spell(level)[0] if level.dtype.kind == "M" else level.tolist()[0])
