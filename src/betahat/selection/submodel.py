"""The moments of a smaller formula, cut from those of a wider one. It keeps the wide one's rows."""

from dataclasses import replace

import numpy as np

from betahat.data.design import Design
from betahat.data.structure import Structure
from betahat.errors import BetahatError
from betahat.formula import Formula, narrow, parse
from betahat.formula.matrix import by_name
from betahat.numerics.double import Double
from betahat.sums.cells import CellTable, Pairs, plan
from betahat.sums.moments import Moments


def require_plain(design: Design, purpose: str) -> None:
    """Refuse absorbed effects and instruments, which moments alone do not describe."""
    if design.effects or design.structure.has_instruments:
        raise BetahatError(
            f"{purpose} takes no absorbed effects or instruments. Remove what follows '|' in the "
            "formula; an effect with few levels can be a term, as in y ~ x + C(year)."
        )


def select(design: Design, moments: Moments, formula: str | Formula) -> tuple[Design, Moments]:
    """The design and moments of a formula over some of the design's columns."""
    require_plain(design, "A sub-model")
    narrowed = narrow(by_name(design), formula if isinstance(formula, Formula) else parse(formula))
    require_plain(narrowed, "A sub-model")
    wide, structure = design.structure, narrowed.structure
    columns = _numeric_positions(wide, structure)
    scaling = moments.scaling
    exponents = None if scaling.exponents is None else scaling.exponents[columns]
    cut = replace(
        moments,
        structure=structure,
        scaling=replace(scaling, shift=scaling.shift[columns], exponents=exponents),
        gram=moments.gram[np.ix_(columns, columns)],
        rounding=moments.rounding[columns],
        tallies=(),
        tables={},
    )
    if not moments.nobs or not structure.factors:
        return narrowed, cut

    names = [factor.name for factor in wide.factors]
    factors = [names.index(factor.name) for factor in structure.factors]
    tables = {}
    for key, pairs in plan(structure)[0].items():
        table = _table(moments, [factors[f] for f in key], pairs, columns)
        if table is None:
            crossed = ":".join(structure.factors[f].name for f in key)
            raise BetahatError(
                f"{narrowed.formula[:200]!r} has an interaction with {crossed} that "
                f"{design.formula[:200]!r} lacks. Add it to that formula."
            )
        tables[key] = table
    return narrowed, replace(cut, tallies=tuple(moments.tallies[f] for f in factors), tables=tables)


def _numeric_positions(wide: Structure, structure: Structure) -> np.ndarray:
    """Where a name is both a regressor and a response, each keeps its role."""
    last = {name: at for at, name in enumerate(wide.numerics)}
    first = {name: at for at, name in reversed(list(enumerate(wide.numerics)))}
    regressors = structure.numerics[: -structure.responses]
    return np.array([first[n] for n in regressors] + [last[n] for n in structure.response_names])


def _table(
    moments: Moments, factors: list[int], pairs: Pairs, columns: np.ndarray
) -> CellTable | None:
    """Sums by cell of these factors, from the smallest tables that hold them."""
    wanted = list(zip(columns[pairs.left].tolist(), columns[pairs.right].tolist(), strict=True))
    sizes = [len(moments.tallies[f].levels) for f in factors]
    missing, result = set(range(len(wanted))), None
    for key, held in sorted(plan(moments.structure)[0].items(), key=lambda item: len(item[0])):
        if not set(factors) <= set(key):
            continue
        position = {(b, a): at for (a, b), at in held.position.items()} | held.position
        found = sorted(at for at in missing if wanted[at] in position)
        if not found:
            continue
        table = moments.tables[key]
        cells = np.ravel_multi_index([table.cells[key.index(f)] for f in factors], sizes)
        cells, sums = _sum_by(cells, table.sums[:, [position[wanted[at]] for at in found]])
        if result is None:
            codes = np.array(np.unravel_index(cells, sizes))
            result = CellTable(codes, Double.zeros(len(cells), len(wanted)))
        result.sums[:, found] = sums
        missing.difference_update(found)
    return None if missing else result


def _sum_by(keys: np.ndarray, rows: Double) -> tuple[np.ndarray, Double]:
    """The distinct keys in order, and the sum of each one's rows, added in pairs."""
    order = np.argsort(keys, kind="stable")
    keys, rows = keys[order], rows[order]
    while (odd := (np.arange(len(keys)) - np.searchsorted(keys, keys)) % 2 == 1).any():
        later = np.flatnonzero(odd)
        rows[later - 1] += rows[later]
        keys, rows = keys[~odd], rows[~odd]
    return keys, rows
