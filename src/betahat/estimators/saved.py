"""Each kind of fit as a state to save, and back. Loading never solves again."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.codec import LARGEST_COUNT, Entry, labels_state, squares
from betahat.data.design import Design
from betahat.data.labels import LevelIndex
from betahat.estimators.effects.accuracy import original_norms, within_equations
from betahat.estimators.effects.demeaning import demeaned_structure
from betahat.estimators.effects.prediction import Effect, EffectBasis
from betahat.estimators.effects.variables import DemeanedVariables
from betahat.estimators.instruments import TwoStageFit
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.two_stages import StageColumns, Stages
from betahat.estimators.variables import Absorbed, Variables
from betahat.numerics.by_level import GROUP
from betahat.numerics.exact_solution import exact_variances
from betahat.numerics.normal_equations import NormalEquations, Relation, Solution
from betahat.sums.layout import layout_of
from betahat.sums.moments import Moments
from betahat.sums.saved import moments_state, restore_moments


def shared_state(fit: LinearFit) -> dict[str, Any]:
    """What the responses of one fit have in common."""
    variables = fit.variables
    state = {"moments": moments_state(variables.moments), "solution": _solution_state(fit.solution)}
    if isinstance(fit, TwoStageFit):
        state["first_stage"] = {"slopes": fit.first_beta, "projected": fit.equations.gram}
    if isinstance(variables, DemeanedVariables):
        effects, count = _effects(fit), len(variables.design.effects)
        state["absorbed"] = {
            "moments": moments_state(variables.demeaned_moments),
            "redundant": variables.absorbed.redundant,
            "iterations": variables.absorbed.iterations,
            "tolerance": float(variables.absorbed.tolerance),
            "effects": [
                {"levels": labels_state(effect.index.levels), "gaps": effect.gaps}
                for effect in effects[:count]
            ],
            "slope_rank": variables.absorbed.slopes,
            "slope_gaps": [slope.gaps for slope in effects[count:]],
        }
    return state


def response_state(fit: LinearFit) -> dict[str, Any]:
    return {"effects": [effect.values for effect in _effects(fit)] or None}


def _effects(fit: LinearFit) -> tuple[Effect, ...]:
    basis = fit.fitted_equation().basis if fit.variables.absorbed else None
    return basis.effects if isinstance(basis, EffectBasis) else ()


def restore_fits(document: Entry, design: Design, singular: str) -> list[LinearFit]:
    """A fit for each of the document's "fits"."""
    moments = restore_moments(document["moments"], design.structure)
    document["moments"].require(moments.nobs, "has no rows")
    names, saved = design.structure.response_names, document["fits"].items()
    responses = [names.index(fit["response"].choice(*names)) for fit in saved]
    # The equations only rearrange the moments, in arithmetic that every machine rounds alike.
    if design.effects:
        aliased = len(document["solution"]["aliased"].items())
        tables = dict(zip(responses, (fit["effects"] for fit in saved), strict=True))
        variables: Variables = _restore_demeaned(
            document["absorbed"], design, moments, tables, aliased
        )
    else:
        variables = Variables.of(design, moments)
    equations = variables.equations
    document["moments"].require(np.isfinite(equations.norms().uncentred).all())
    stages = None
    if design.structure.has_instruments:
        stages = Stages(equations, StageColumns.of(variables.layout))
        equations = _restore_projected(document["first_stage"]["projected"], stages.structural)
    solution = _restore_solution(document["solution"], equations.terms, len(names))
    sound = np.allclose(exact_variances(equations, solution.whitener), solution.variances, 1e-6, 0)
    document["solution"].require(sound and solution.rank <= equations.nobs)
    shortest = singular == "min_norm" and bool(solution.aliased)
    if stages is None:
        return [LinearFit(variables, equations, solution, at, shortest) for at in responses]
    shape = len(stages.columns.endogenous), len(stages.columns.first_stage)
    first = document["first_stage"]["slopes"].double(*shape)
    return [
        TwoStageFit(variables, stages, first, equations, solution, at, shortest) for at in responses
    ]


def _restore_projected(entry: Entry, structural: NormalEquations) -> NormalEquations:
    projected = replace(structural, gram=entry.double(*structural.gram.shape), diagonal=None)
    entry.require(
        np.isfinite(projected.norms()).all() and projected.gram.high.diagonal().min() >= 0
    )
    return projected


def _restore_demeaned(
    entry: Entry, design: Design, moments: Moments, tables: dict[int, Entry], aliased: int
) -> DemeanedVariables:
    """`tables` has each saved response's effects: of its residual, and of each aliased relation."""
    layout, saved = layout_of(moments), entry["effects"].items(len(design.effects))
    indexes = [_restore_index(effect["levels"]) for effect in saved]
    sizes = tuple(map(len, indexes))
    width = (
        saved[0]["gaps"]["shape"].items(2)[1].whole(0, GROUP + len(saved) ** 2 + len(design.slopes))
    )
    gaps = [effect["gaps"].array(size, width) for effect, size in zip(saved, sizes, strict=True)]
    redundant = entry["redundant"].whole(0, sum(sizes) - len(sizes))
    iterations, tolerance = entry["iterations"].whole(), entry["tolerance"].number(0)
    for (name, _), gap in zip(
        design.slopes, entry["slope_gaps"].items(len(design.slopes)), strict=True
    ):
        indexes.append(indexes[design.effects.index(name)])
        gaps.append(gap.array(len(indexes[-1]), width))
    slopes = entry["slope_rank"].whole(-sum(sizes), sum(map(len, indexes)) - sum(sizes))
    absorbed = Absorbed(design.effects, sizes, redundant, iterations, tolerance, slopes)
    demeaned = restore_moments(entry["moments"], demeaned_structure(layout))
    norms = original_norms(layout, moments)
    entry["moments"].require(demeaned.nobs == moments.nobs and np.isfinite(norms[:3]).all())
    equations = within_equations(demeaned, norms, np.zeros(len(norms.shifted)))
    variables = DemeanedVariables.after(design, moments, demeaned, equations, absorbed, None)
    for response, listed in tables.items():
        pairs = zip(listed.items(len(indexes)), map(len, indexes), strict=True)
        values = [table.double(size, 1 + aliased) for table, size in pairs]
        variables.fitted_effects[response] = tuple(map(Effect, indexes, values, gaps))
    return variables


def _restore_index(entry: Entry) -> LevelIndex:
    levels = entry.labels()
    entry.require(len(levels), "is empty")
    entry.require(levels.dtype.kind == "O" or (levels[:-1] < levels[1:]).all(), "is not sorted")
    return LevelIndex(levels)


def _solution_state(solution: Solution) -> dict[str, Any]:
    return {
        "coef": solution.coef,
        "slopes": solution.beta,
        "whitener": solution.whitener,
        "variances": solution.variances,
        "rss": solution.rss,
        "error": solution.error,
        "magnification": solution.magnification,
        "aliased": [_relation_state(relation) for relation in solution.aliased],
        "near_duplicates": [_relation_state(relation) for relation in solution.near_duplicates],
    }


def _relation_state(relation: Relation) -> dict[str, Any]:
    return {
        "term": relation.column,
        "combination": relation.combination,
        "involves": relation.involves,
        "tolerance": relation.tolerance,
    }


def _restore_solution(entry: Entry, terms: int, responses: int) -> Solution:
    aliased = _restore_relations(entry["aliased"], terms)
    rss = entry["rss"].array(responses, least=0)
    entry["rss"].require((rss[rss > 0] / LARGEST_COUNT).all(), "is out of range")
    magnification = entry["magnification"].number(0)
    entry.require(np.isfinite(squares(np.append(rss, magnification))), "is out of range")
    return Solution(
        beta=entry["slopes"].double(responses, terms),
        whitener=entry["whitener"].double(terms - len(aliased), terms),
        coef=entry["coef"].array(responses, terms),
        variances=entry["variances"].array(terms, least=0),
        rss=rss,
        error=entry["error"].array(responses, least=0, finite=False),
        magnification=magnification,
        aliased=aliased,
        near_duplicates=_restore_relations(entry["near_duplicates"], terms),
    )


def _restore_relations(entry: Entry, terms: int) -> tuple[Relation, ...]:
    relations: dict[int, Relation] = {}
    for saved in entry.items():
        term = saved["term"].whole(0, terms - 1)
        saved["term"].require(term not in relations, "is repeated")
        relations[term] = Relation(
            term,
            saved["combination"].double(terms),
            saved["involves"].wholes(None, 0, term - 1),
            saved["tolerance"].number(0),
        )
    return tuple(relations.values())
