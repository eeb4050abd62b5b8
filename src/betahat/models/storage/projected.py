"""The entries of models with absorbed effects or instruments, which project their columns first."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.core.basis import Basis
from betahat.core.design import Design
from betahat.core.estimate import Estimate
from betahat.core.layout import Layout, layout_of
from betahat.core.moments import Units
from betahat.inference.covariance import classical
from betahat.models.effects.index import LevelIndex
from betahat.models.effects.prediction import Effect
from betahat.models.effects.system import original_norms, set_totals, within_system
from betahat.models.effects.values import Absorption
from betahat.models.effects.within import within_structure, within_units
from betahat.models.instruments import (
    FirstStage,
    TwoStageEstimate,
    columns_of,
    whole_equations,
)
from betahat.models.model import Model
from betahat.models.reported import Absorbed, Instrumented, InstrumentTest
from betahat.models.storage.moments import read_moments, write_moments
from betahat.models.storage.solution import read_solution, write_solution
from betahat.models.storage.values import (
    LARGEST_COUNT,
    Entry,
    write_array,
    write_double,
    write_labels,
    write_number,
)
from betahat.numerics.effects.by_level import GROUP
from betahat.numerics.solve import exact_variances
from betahat.numerics.system import System


def write_entries(models: list[Model]) -> dict[str, Any]:
    model, estimate = models[0], models[0].estimate
    entries = {
        "moments": write_moments(model.moments),
        "solution": write_solution(estimate.solution),
        "responses": [_write_response(each) for each in models],
    }
    if isinstance(estimate, TwoStageEstimate):
        entries["first_stage"] = {
            "slopes": write_double(estimate.first.slopes),
            "projected": write_double(estimate.system.gram),
        }
    if absorption := model.absorption:
        entries["absorbed"] = {
            "moments": write_moments(absorption.moments),
            "redundant": absorption.absorbed.redundant,
            "iterations": absorption.absorbed.iterations,
            "tolerance": absorption.absorbed.tolerance,
            "effects": [
                {"levels": write_labels(effect.index.levels), "gaps": write_array(effect.gaps)}
                for effect in absorption.effects
            ],
        }
    return entries


def _write_response(model: Model) -> dict[str, Any]:
    entries: dict[str, Any] = {"position": model.estimate.response}
    if model.absorption:
        entries["effects"] = [write_double(effect.values) for effect in model.absorption.effects]
    if found := model.instrumented:
        entries["tests"] = {
            "first_stage": [_write_test(test) for test in found.first_stage],
            "conditional": [_write_test(test) for test in found.conditional],
            "wu_hausman": _write_test(found.wu_hausman),
            "sargan": found.sargan and _write_test(found.sargan),
            "weak": list(found.weak),
        }
    return entries


def _write_test(test: InstrumentTest) -> list[Any]:
    return [test.name, write_number(test.statistic), test.df, test.df_denominator]


def read_entries(document: Entry, design: Design, singular: str) -> list[Model]:
    """A model for each saved response, with the classical covariance."""
    moments = read_moments(document["moments"], design.structure)
    document["moments"].require(moments.nobs, "has no rows")
    layout, responses = layout_of(moments), document["responses"].items()
    document["responses"].require(responses, "is empty")
    if not design.effects:
        system, units = whole_equations(moments, layout)
        estimates = _read_estimates(document, layout, units, system, singular, 0)
        return [Model(design, moments, each, classical(each), singular, None) for each in estimates]

    entry, structure = document["absorbed"], within_structure(layout)
    saved = entry["effects"].items(len(design.effects))
    indexes = [_read_index(effect["levels"]) for effect in saved]
    width = saved[0]["gaps"]["shape"].items(2)[1].whole(0, GROUP + len(saved) ** 2)
    gaps = [e["gaps"].array(len(index), width) for e, index in zip(saved, indexes, strict=True)]
    sizes = tuple(map(len, indexes))
    absorbed = Absorbed(
        design.effects,
        sizes,
        entry["redundant"].whole(0, sum(sizes) - len(sizes)),
        entry["iterations"].whole(),
        entry["tolerance"].number(0),
    )
    demeaned, norms = read_moments(entry["moments"], structure), original_norms(layout, moments)
    entry["moments"].require(demeaned.nobs == moments.nobs and np.isfinite(norms).all())
    system = within_system(demeaned, norms, np.zeros(len(norms.shifted)))
    units = within_units(layout, moments.units)
    estimates = _read_estimates(
        document, Layout(structure, ()), units, system, singular, absorbed.parameters
    )
    set_totals(estimates, norms)
    models, basis = [], Basis(layout, moments.units)
    for estimate, response in zip(estimates, responses, strict=True):
        columns = 1 + len(estimate.solution.aliased)
        tables = zip(response["effects"].items(len(sizes)), sizes, strict=True)
        values = [table.double(size, columns) for table, size in tables]
        effects = tuple(map(Effect, indexes, values, gaps))
        absorption = Absorption(absorbed, basis, demeaned, estimate, None, effects)
        models.append(
            Model(design, moments, estimate, classical(estimate), singular, None, absorption)
        )
    return models


def _read_index(entry: Entry) -> LevelIndex:
    levels = entry.labels()
    entry.require(len(levels), "is empty")
    entry.require(levels.dtype.kind == "O" or (levels[:-1] < levels[1:]).all(), "is not sorted")
    return LevelIndex(levels)


def _read_estimates(
    document: Entry, layout: Layout, units: Units, system: System, singular: str, absorbed: int
) -> list[Estimate]:
    document["moments"].require(np.isfinite(system.norms().uncentred).all())
    first, count = None, layout.structure.responses
    if layout.structure.has_instruments:
        first = _read_first_stage(document["first_stage"], layout, system)
        system = first.projected
    solution = read_solution(document["solution"], system.terms, count)
    variances = exact_variances(system, solution.whitener)
    sound = np.allclose(variances, solution.variances, rtol=1e-6, atol=0)
    document["solution"].require(sound and solution.rank <= system.nobs)
    shortest = singular == "min_norm" and bool(solution.aliased)
    estimates: list[Estimate] = []
    for entry in document["responses"].items():
        at = entry["position"].whole(0, count - 1)
        if first is None:
            estimates.append(Estimate(layout, units, system, solution, at, shortest, absorbed))
        else:
            tests = _read_tests(entry["tests"], layout)
            estimates.append(first.estimate(units, solution, at, shortest, absorbed, tests))
    return estimates


def _read_first_stage(entry: Entry, layout: Layout, system: System) -> FirstStage:
    columns = columns_of(layout)
    structural = system.subset(columns.regressors, columns.responses)
    gram = entry["projected"].double(*structural.gram.shape)
    projected = replace(structural, gram=gram, diagonal=None)
    entry["projected"].require(
        np.isfinite(projected.norms()).all() and gram.high.diagonal().min() >= 0
    )
    slopes = entry["slopes"].double(len(columns.endogenous), len(columns.first_stage))
    return FirstStage(layout, system, slopes, projected)


def _read_tests(entry: Entry, layout: Layout) -> Instrumented:
    columns = columns_of(layout)
    return Instrumented(
        tuple(layout.names[column] for column in columns.endogenous),
        tuple(layout.names[column] for column in columns.instruments),
        tuple(map(_read_test, entry["first_stage"].items())),
        _read_test(entry["wu_hausman"]),
        _read_test(entry["sargan"]) if entry["sargan"].given else None,
        tuple(name.text() for name in entry["weak"].items()),
        tuple(map(_read_test, entry["conditional"].items())),
    )


def _read_test(entry: Entry) -> InstrumentTest:
    name, statistic, df, denominator = entry.items(4)
    return InstrumentTest(
        name.text(),
        statistic.number(0, finite=False),
        df.whole(-LARGEST_COUNT),
        denominator.whole(-LARGEST_COUNT) if denominator.given else None,
    )
