"""What an aliased term duplicates, in words."""

from betahat.estimators.linear_fit import LinearFit
from betahat.numerics.normal_equations import Relation

_MOST_NAMED = 6


def describe(fit: LinearFit, relations: tuple[Relation, ...]) -> dict[str, str]:
    """Each relation's last term, with what it duplicates."""
    return {fit.names[relation.column]: _sum_of_terms(fit, relation) for relation in relations}


def _sum_of_terms(fit: LinearFit, relation: Relation) -> str:
    """The term as a sum of earlier ones: "net + tax", "0.1 * Intercept", or "0 in every row"."""
    if not len(relation.involves):
        return "a sum of the absorbed effects" if fit.variables.absorbed else "0 in every row"
    shown = relation.involves[:_MOST_NAMED]
    weights = -fit.loadings(relation, shown)
    text = ""
    for column, weight in zip(shown, weights, strict=True):
        size = f"{abs(weight):.6g}"
        text += f" {'-' if weight < 0 else '+'} {'' if size == '1' else size + ' * '}"
        text += fit.names[column]
    rest = len(relation.involves) - len(shown)
    text = text[3:] if text.startswith(" +") else "-" + text[3:]
    text = f"{text} + ({rest:,} more terms)" if rest else text
    return f"{text}, up to the absorbed effects" if fit.variables.absorbed else text
