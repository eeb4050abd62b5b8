"""What an aliased term duplicates, in words."""

import numpy as np

from betahat.estimators.linear_fit import LinearFit
from betahat.numerics.normal_equations import Relation

_MOST_NAMED = 6


def describe_relation(fit: LinearFit, relation: Relation) -> str:
    """The term as a sum of earlier ones: "net + tax", "0.1 * Intercept", or "0 in every row"."""
    if not len(relation.involves):
        return "a sum of the absorbed effects" if fit.absorbed else "0 in every row"
    shown = relation.involves[:_MOST_NAMED]
    exponents = fit.term_exponents
    weights = -fit.equations.unshifted(relation.combination[None]).high[0, shown]
    with np.errstate(over="ignore"):
        weights = np.ldexp(weights, exponents[shown] - exponents[relation.column])
    text = ""
    for column, weight in zip(shown, weights, strict=True):
        size = f"{abs(weight):.6g}"
        text += f" {'-' if weight < 0 else '+'} {'' if size == '1' else size + ' * '}"
        text += fit.names[column]
    rest = len(relation.involves) - len(shown)
    text = text[3:] if text.startswith(" +") else "-" + text[3:]
    text = f"{text} + ({rest:,} more terms)" if rest else text
    return f"{text}, up to the absorbed effects" if fit.absorbed else text
