"""The entries of models with absorbed effects or instruments, which project their columns first."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.data.design import Design
from betahat.data.labels import LevelIndex
from betahat.estimators.effects.demeaning import within_structure, within_units
from betahat.estimators.effects.prediction import Effect
from betahat.estimators.effects.system import original_norms, set_totals, within_system
from betahat.estimators.effects.values import Absorption
from betahat.estimators.instruments import (
    FirstStage,
    TwoStageFit,
    columns_of,
    whole_equations,
)
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.reported import Absorbed, Instrumented, InstrumentTest
from betahat.inference.covariance import classical
from betahat.inference.model import Model
from betahat.numerics.by_level import GROUP
from betahat.numerics.normal_equations import NormalEquations
from betahat.numerics.solve import exact_variances
from betahat.storage.moments import read_moments, write_moments
from betahat.storage.solution import read_solution, write_solution
from betahat.storage.values import (
    LARGEST_COUNT,
    Entry,
    write_array,
    write_double,
    write_labels,
    write_number,
)
from betahat.sums.basis import Basis
from betahat.sums.layout import Layout, layout_of
from betahat.sums.moments import Scaling


def write_entries(models: list[Model]) -> dict[str, Any]:
    model, fit = models[0], models[0].fit
    entries = {
        "moments": write_moments(model.moments),
        "solution": write_solution(fit.solution),
        "responses": [_write_response(each) for each in models],
    }
    if isinstance(fit, TwoStageFit):
        entries["first_stage"] = {
            "slopes": write_double(fit.first.beta),
            "projected": write_double(fit.equations.gram),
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
    entries: dict[str, Any] = {"position": model.fit.response}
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
        equations, scaling = whole_equations(moments, layout)
        estimates = _read_estimates(document, layout, scaling, equations, singular, 0)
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
    equations = within_system(demeaned, norms, np.zeros(len(norms.shifted)))
    scaling = within_units(layout, moments.scaling)
    estimates = _read_estimates(
        document, Layout(structure, ()), scaling, equations, singular, absorbed.parameters
    )
    set_totals(estimates, norms)
    models, basis = [], Basis(layout, moments.scaling)
    for fit, response in zip(estimates, responses, strict=True):
        columns = 1 + len(fit.solution.aliased)
        tables = zip(response["effects"].items(len(sizes)), sizes, strict=True)
        values = [table.double(size, columns) for table, size in tables]
        effects = tuple(map(Effect, indexes, values, gaps))
        absorption = Absorption(absorbed, basis, demeaned, fit, None, effects)
        models.append(Model(design, moments, fit, classical(fit), singular, None, absorption))
    return models


def _read_index(entry: Entry) -> LevelIndex:
    levels = entry.labels()
    entry.require(len(levels), "is empty")
    entry.require(levels.dtype.kind == "O" or (levels[:-1] < levels[1:]).all(), "is not sorted")
    return LevelIndex(levels)


def _read_estimates(
    document: Entry,
    layout: Layout,
    scaling: Scaling,
    equations: NormalEquations,
    singular: str,
    absorbed: int,
) -> list[LinearFit]:
    document["moments"].require(np.isfinite(equations.norms().uncentred).all())
    first, count = None, layout.structure.responses
    if layout.structure.has_instruments:
        first = _read_first_stage(document["first_stage"], layout, equations)
        equations = first.projected
    solution = read_solution(document["solution"], equations.terms, count)
    variances = exact_variances(equations, solution.whitener)
    sound = np.allclose(variances, solution.variances, rtol=1e-6, atol=0)
    document["solution"].require(sound and solution.rank <= equations.nobs)
    shortest = singular == "min_norm" and bool(solution.aliased)
    estimates: list[LinearFit] = []
    for entry in document["responses"].items():
        at = entry["position"].whole(0, count - 1)
        if first is None:
            estimates.append(
                LinearFit(layout, scaling, equations, solution, at, shortest, absorbed)
            )
        else:
            tests = _read_tests(entry["tests"], layout)
            estimates.append(first.fit(scaling, solution, at, shortest, absorbed, tests))
    return estimates


def _read_first_stage(entry: Entry, layout: Layout, equations: NormalEquations) -> FirstStage:
    columns = columns_of(layout)
    structural = equations.subset(columns.regressors, columns.responses)
    gram = entry["projected"].double(*structural.gram.shape)
    projected = replace(structural, gram=gram, diagonal=None)
    entry["projected"].require(
        np.isfinite(projected.norms()).all() and gram.high.diagonal().min() >= 0
    )
    beta = entry["slopes"].double(len(columns.endogenous), len(columns.first_stage))
    return FirstStage(layout, equations, beta, projected)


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
