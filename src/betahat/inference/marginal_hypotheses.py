"""The hypotheses of a type 3 table: that each term's coefficients under sum contrasts are zero.

Under sum contrasts a term's coefficients are contrasts among its cells, averaged equally over the
levels of every other factor. Those are linear in the coefficients of any other coding.
"""

from functools import reduce

import numpy as np

from betahat.data.structure import FactorAxis, Part, Structure
from betahat.inference.model import Model
from betahat.inference.terms import term_columns
from betahat.numerics.double import Double
from betahat.numerics.tolerances import BROKEN_RELATION
from betahat.sums.layout import Layout, layout_of


def marginal_hypotheses(model: Model) -> dict[str, np.ndarray]:
    """For each term that has a share in other terms' coefficients, the estimable rows of R."""
    layout = layout_of(model.moments)
    structure, fixed = layout.structure, _fixed_codings(layout.structure)
    parts = [part for part in structure.parts if part.role != "instrument"]
    slots = iter(layout.slots)
    # Parts with the same numeric columns are together one table of cells.
    tables: dict[object, list[tuple[Part, np.ndarray]]] = {}
    for part, span in zip(parts, layout.spans, strict=False):
        columns = next(slots).columns if part.factors else np.arange(span.start, span.stop)
        key = frozenset(part.numerics), frozenset(fixed.intersection(part.factors))
        tables.setdefault(key, []).append((part, columns[..., np.argsort(part.numerics)]))

    sharing = {
        part: [each for each in table if _reduced(part) <= {*each[0].factors}]
        for table in tables.values()
        for part, _ in table
        if part.axes
    }
    shared = {part.term for part in sharing if any(o.term != part.term for o, _ in sharing[part])}
    rows: dict[str, list[np.ndarray]] = {}
    for part in (part for part in parts if part.term in shared):
        rows.setdefault(part.term, []).append(_rows(layout, part, sharing[part], fixed))
    terms = term_columns(model, layout)
    return {term: estimable_part(model, np.vstack(each)[:, terms]) for term, each in rows.items()}


def _fixed_codings(structure: Structure) -> set[int]:
    """The factors of i() whose references are restrictions, and not only a choice of coding."""
    spanned = {(frozenset(part.factors), frozenset(part.numerics)) for part in structure.parts}
    fixed = set()
    for part in structure.parts:
        for at in part.factors:
            factor = structure.factors[at]
            margin = (frozenset(part.factors) - {at}, frozenset(part.numerics)) in spanned
            if factor.idle or (factor.prefix and len(factor.references) > margin):
                fixed.add(at)
    return fixed


def _reduced(part: Part) -> set[int]:
    return {axis.factor for axis in part.axes if isinstance(axis, FactorAxis) and axis.reduced}


def _rows(
    layout: Layout, part: Part, sharing: list[tuple[Part, np.ndarray]], fixed: set[int]
) -> np.ndarray:
    """The part's hypothesis, with a column for each of the layout's."""
    along = {}
    for axis in (axis for axis in part.axes if isinstance(axis, FactorAxis)):
        levels = np.eye(len(layout.levels[axis.factor]))
        if axis.factor in fixed or not axis.reduced:
            along[axis.factor] = levels[layout.kept(axis)]
        else:
            along[axis.factor] = levels[:-1] - levels[-1]
    counts = [len(matrix) for matrix in along.values()]
    raw = np.zeros((int(np.prod(counts)) * len(part.numerics), layout.raw_size))
    for other, columns in sharing:
        own = [other.factors.index(factor) for factor in along if factor in other.factors]
        averaged = [at for at in range(len(other.factors)) if at not in own]
        matrices = [
            matrix if factor in other.factors else np.ones((len(matrix), 1))
            for factor, matrix in along.items()
        ]
        matrices += [np.full((1, columns.shape[at]), 1 / columns.shape[at]) for at in averaged]
        weights = reduce(np.kron, [*matrices, np.eye(len(part.numerics))])
        raw[:, columns.transpose([*own, *averaged, -1]).ravel()] = weights
    return layout.from_raw(Double(raw)).high


def estimable_part(model: Model, rows: np.ndarray) -> np.ndarray:
    """The combinations of the rows that do not depend on which aliased terms were left out."""
    relations = model.fit.relations().T
    sizes = np.abs(rows) @ np.abs(relations)
    touched = sizes.any(1)
    if not touched.any():
        return rows
    by_relation = np.where(sizes.any(0), sizes.max(0), 1)
    scaled = rows[touched] / (sizes[touched] / by_relation).max(1, keepdims=True)
    mixtures, broken, _ = np.linalg.svd(scaled @ relations / by_relation)
    return np.vstack(
        [rows[~touched], mixtures.T[np.count_nonzero(broken > BROKEN_RELATION) :] @ scaled]
    )
