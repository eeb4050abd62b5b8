"""A solution and a covariance as entries of a saved file. Loading never solves again."""

from typing import Any

import numpy as np

from betahat.estimators.linear_fit import LinearFit
from betahat.inference.covariance import KINDS, Choice, Covariance
from betahat.numerics.normal_equations import Relation, Solution
from betahat.storage.values import (
    LARGEST_COUNT,
    Entry,
    squares,
    write_array,
    write_double,
    write_number,
)


def write_solution(solution: Solution) -> dict[str, Any]:
    return {
        "coef": write_array(solution.coef),
        "slopes": write_double(solution.beta),
        "whitener": write_double(solution.whitener),
        "variances": write_array(solution.variances),
        "rss": write_array(solution.rss),
        "error": write_array(solution.error),
        "magnification": float(solution.magnification),
        "aliased": [_write_relation(relation) for relation in solution.aliased],
        "near_duplicates": [_write_relation(relation) for relation in solution.near_duplicates],
    }


def _write_relation(relation: Relation) -> dict[str, Any]:
    return {
        "term": int(relation.column),
        "combination": write_double(relation.combination),
        "involves": relation.involves.tolist(),
        "tolerance": float(relation.tolerance),
    }


def read_solution(entry: Entry, terms: int, responses: int) -> Solution:
    aliased = _read_relations(entry["aliased"], terms)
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
        near_duplicates=_read_relations(entry["near_duplicates"], terms),
    )


def _read_relations(entry: Entry, terms: int) -> tuple[Relation, ...]:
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


def write_covariance(covariance: Covariance) -> dict[str, Any]:
    choice, meat, undefined = covariance.choice, covariance.meat, covariance.undefined
    return {
        "kind": choice.kind,
        "description": covariance.description,
        "cluster": list(choice.clusters),
        "cluster_counts": [int(count) for count in covariance.clusters],
        "lags": choice.lags,
        "time": choice.time,
        "df": int(covariance.df),
        "meat": write_array(meat) if isinstance(meat, np.ndarray) else write_number(meat),
        "undefined": None if undefined is None else write_array(undefined),
    }


def read_covariance(entry: Entry, fit: LinearFit) -> Covariance:
    rank, meat, lags, time = fit.rank, entry["meat"], entry["lags"], entry["time"]
    choice = Choice(
        entry["kind"].choice(*KINDS),
        tuple(name.text() for name in entry["cluster"].items()),
        lags.whole() if lags.given else None,
        time.text() if time.given else None,
    )
    meat.require(meat.value != 0 or not fit.rss)
    undefined = None
    if entry["undefined"].given:
        count = entry["undefined"]["shape"].items(2)[0].whole(1, rank)
        undefined = entry["undefined"].array(count, rank)
    return Covariance(
        choice,
        entry["description"].text(),
        entry["df"].whole(min(fit.df_resid, 0), fit.nobs),
        meat.array(rank, rank) if isinstance(meat.value, dict) else meat.number(0, finite=False),
        undefined,
        tuple(entry["cluster_counts"].wholes().tolist()),
    )
