"""Whether the instruments are strong, needed and valid: first-stage F, Wu-Hausman and Sargan."""

import math
from typing import TYPE_CHECKING

import numpy as np

from betahat.errors import BetahatError
from betahat.estimators.reported import WEAK_F, Instrumented, InstrumentTest
from betahat.estimators.two_stages import Stages
from betahat.numerics.normal_equations import Solution

if TYPE_CHECKING:
    import pandas as pd

    from betahat.inference.model import Model


def unaliased(columns: np.ndarray, solution: Solution) -> np.ndarray:
    return np.setdiff1d(columns, [relation.column for relation in solution.aliased]).astype(np.intp)


def _f_test(name: str, gain: float, rss: float, df: int, df_resid: int) -> InstrumentTest:
    if df < 1 or df_resid < 1 or not gain + rss > 0:
        return InstrumentTest(name, math.nan, df, df_resid)
    statistic = max(gain, 0) / df / (rss / df_resid) if rss > 0 else math.inf
    return InstrumentTest(name, float(statistic), df, df_resid)


def run_tests(
    stages: Stages, solution: Solution, names: list[str], free: int
) -> list[Instrumented]:
    """The classical tests, for each response. `free` is n less the absorbed parameters."""
    columns, first, ordinary = stages.columns, stages.first, stages.ordinary
    endogenous, exogenous = (
        unaliased(columns.endogenous, ordinary),
        unaliased(columns.exogenous, ordinary),
    )
    excluded, df_first = first.rank - len(exogenous), free - first.rank
    among = endogenous - len(columns.exogenous)
    strength = tuple(
        _f_test(f"First-stage F ({names[column]})", gain, rss, excluded, df_first)
        for column, gain, rss in zip(
            endogenous, stages.first_stage_gains()[among], first.rss[among], strict=True
        )
    )
    spare = excluded - len(endogenous)
    conditional: tuple[InstrumentTest, ...] = ()
    if len(endogenous) > 1:
        conditional = tuple(
            _f_test(f"Conditional F ({names[c]})", *stages.conditional(c), spare + 1, df_first)
            for c in endogenous
        )
    weak = tuple(
        names[column]
        for column, test in zip(endogenous, conditional or strength, strict=True)
        if test.statistic < WEAK_F
    )
    augmented, explained = stages.augmented(), stages.explained_residuals(solution.beta)
    added, nobs = augmented.rank - ordinary.rank, stages.equations.nobs
    found = []
    for index, rss in enumerate(solution.rss.tolist()):
        left = augmented.rss[index]
        hausman = _f_test(
            "Wu-Hausman", ordinary.rss[index] - left, left, added, free - augmented.rank
        )
        statistic = nobs * float(explained[index]) / rss if rss > 0 else math.nan
        found.append(
            Instrumented(
                tuple(names[column] for column in columns.endogenous),
                tuple(names[column] for column in columns.instruments),
                strength,
                hausman,
                InstrumentTest("Sargan", statistic, spare, None) if spare > 0 else None,
                weak,
                conditional,
            )
        )
    return found


def instrument_tests(model: "Model") -> "pd.DataFrame":
    """A row for each test: `statistic`, `df`, `df_denominator` (NaN for chi-squared), `pvalue`."""
    import pandas as pd

    if model.instrumented is None:
        raise BetahatError("This fit has no instruments. They are written as in y ~ w | x ~ z.")
    tests = model.instrumented.tests
    columns = ("statistic", "df", "df_denominator", "pvalue")
    values = np.array([[getattr(test, name) for name in columns] for test in tests], float)
    return pd.DataFrame(values, [test.name for test in tests], columns)
