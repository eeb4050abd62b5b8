"""Make a design from a formula and a source, from a wider design, or from a saved dictionary."""

import math
import re
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any, get_args

import numpy as np

from betahat.data.batch import Kind
from betahat.data.design import Design, Roles
from betahat.data.fold import Source
from betahat.data.lags import Timeline, shifted_in
from betahat.data.spelling import Spelling
from betahat.errors import BetahatError, listing, suggestion
from betahat.formula.combined import spell_combined
from betahat.formula.design import FormulaDesign
from betahat.formula.needs import NumberAsDate, TextAsNumber, multiplier
from betahat.formula.options import read_options
from betahat.formula.syntax import Formula, read
from betahat.formula.tokens import EDITION

# What an unnamed pandas or Dask index is called by a library that takes it for a column.
_STORED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_ENTRIES = {
    "formula": str,
    "edition": int,
    "dot": list,
    "timeline": list,
    "kinds": dict,
    "roles": dict,
    "states": dict,
    "predicting": bool,
}


def bind(formula: Formula, source: Source, roles: Roles) -> Design:
    """The design of a formula on a source. No row is read, except to name a bad cell."""
    if formula.dot is None:
        taken = roles.names
        columns = (name for name in source.columns if not _STORED_INDEX.fullmatch(name))
        formula = formula.with_dot(name for name in columns if name not in taken)
    names = formula.used_columns + read_options(roles).evaluated
    for name in (roles.weights, roles.frequency, roles.time, *roles.coords):
        if name is not None and name not in names and name not in roles.expressions:
            names += (name,)
    try:
        return _bound(formula, tuple(source.kinds(names).items()), roles, source.spelling)
    except (TextAsNumber, NumberAsDate) as error:
        raise error.located(source) from None


@lru_cache(maxsize=128)
def _bound(
    formula: Formula, kinds: tuple[tuple[str, Kind], ...], roles: Roles, spelling: Spelling
) -> Design:
    design = FormulaDesign(formula, dict(kinds), roles, {}, spelling=spelling)
    design.check_kinds(dict(kinds))
    return design


def narrow(design: Design, formula: Formula) -> Design:
    """The design of a formula over some of a design's variables, with its state and options."""
    if not isinstance(design, FormulaDesign):
        raise BetahatError("A formula can select only from a model that has named columns.")
    wide = design.parsed
    formula = replace(formula, edition=wide.edition, timeline=wide.timeline)
    if formula.dot is None:
        nodes = wide.variables_in(wide.regressors)
        formula = formula.with_dot(node.value for node in nodes if node.operation == "column")
    used = wide.variables_in(wide.used)
    known = {node.text: node.name for node in (*used, *filter(None, map(multiplier, used)))}
    for node in formula.variables.values():
        if node.text not in known:
            raise BetahatError(
                f"{node.name!r} is not a variable of {wide.text[:200]!r}. "
                + suggestion(node.name, known.values())
            )
    if not set(formula.effects) <= set(wide.effects):
        raise BetahatError(f"The effects must be among those of {wide.text[:200]!r}.")
    # The offsets were taken off the responses, and cannot be put back or moved to other columns.
    terms = formula.regressors + formula.endogenous + formula.instruments
    responses = set(wide.responses)
    moved = not responses.issuperset(formula.responses) or not all(map(responses.isdisjoint, terms))
    if set(formula.offsets) != set(wide.offsets) or (wide.offsets and moved):
        raise BetahatError(f"Keep the responses and offsets as they are in {wide.text[:200]!r}.")
    narrowed = FormulaDesign(
        formula, design.kinds, design.roles, design.states, spelling=design.spelling
    )
    had = set(design.structure.numerics)
    lacking = [name for name in narrowed.structure.numerics if name not in had]
    if lacking:
        raise BetahatError(
            f"{listing(lacking)} is not a column of {wide.text[:200]!r}. Add it to that formula."
        )
    return narrowed


def spell_effect(design: Design, effect: str, levels: np.ndarray) -> list[str]:
    """Levels of one of `design.effects` for people to read: a combined one's as "7^2020"."""
    assert isinstance(design, FormulaDesign)
    return spell_combined(levels, len(design.effect_columns[effect]))


def restore(saved: dict[str, Any]) -> Design:
    """The inverse of `Design.to_dict`, for a dictionary that may have come from anyone."""
    _require(isinstance(saved, dict) and saved.get("type") == "formula", "type")
    for entry, expected in _ENTRIES.items():
        _require(isinstance(saved.get(entry), expected), entry)
    kinds, states = saved["kinds"], saved["states"]
    _require(_all_text(saved["dot"]), "dot")
    _require(1 <= saved["edition"] <= EDITION, "edition")
    formula = read(saved["formula"], tuple(saved["dot"]), saved["edition"])
    if (responses := saved.get("responses")) is not None:
        _require(isinstance(responses, list) and _all_text(responses), "responses")
        _require(0 < len(responses) == len(set(responses) & set(formula.responses)), "responses")
        formula = replace(formula, responses=tuple(responses))
    roles = _roles(saved["roles"])
    lagged = bool(shifted_in(formula.columns + read_options(roles).columns))
    formula = replace(formula, timeline=_timeline(saved["timeline"], lagged))
    _require(set(kinds) == {*formula.used_columns, *read_options(roles).evaluated}, "kinds")
    _require(all(kind in get_args(Kind) for kind in kinds.values()), "kinds")
    _require(all(map(_all_finite, states.values())), "states")
    learnt = {name: tuple(state) for name, state in states.items()}
    design = FormulaDesign(formula, kinds, roles, learnt, saved["predicting"], _spelling(saved))
    sizes = {name: design.transforms[name].value.state_size for name in design.learnt}
    _require({name: len(state) for name, state in learnt.items()} == sizes, "states")
    return design


def _roles(saved: dict[str, Any]) -> Roles:
    """The saved roles. One that the file does not list keeps its default."""
    defaults, roles = asdict(Roles()), dict[str, Any]()
    for role, value in saved.items():
        several = isinstance(defaults.get(role), tuple)
        sound = (
            isinstance(value, list) and _all_text(value)
            if several
            else isinstance(value, str | None)
        )
        _require(role in defaults and sound, "roles")
        roles[role] = tuple(value) if several else value
    return Roles(**roles)


def _timeline(names: list[Any], lagged: bool) -> Timeline:
    _require(len(names) == 2 and all(isinstance(name, str | None) for name in names), "timeline")
    timeline = Timeline(*names)
    _require(timeline.time is not None if lagged else len(timeline.names) != 1, "timeline")
    return timeline


def _spelling(saved: dict[str, Any]) -> Spelling:
    codes, decimal = saved.get("na_values", ""), saved.get("decimal", "")
    _require(codes is None or (isinstance(codes, list) and _all_text(codes)), "na_values")
    _require(decimal in (None, ".", ","), "decimal")
    return Spelling(None if codes is None else tuple(codes), decimal)


def _all_text(items: list[Any]) -> bool:
    return all(isinstance(item, str) for item in items)


def _all_finite(items: object) -> bool:
    return isinstance(items, list) and all(type(x) is float and math.isfinite(x) for x in items)


def _require(sound: bool, entry: str) -> None:
    if not sound:
        raise BetahatError(f"The saved design is damaged in its {entry!r}. Fit and save it again.")
