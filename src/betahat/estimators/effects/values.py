"""The fitted effects by level, in the user's units."""

from collections.abc import Iterator

import numpy as np

from betahat.errors import BetahatError
from betahat.estimators.effects.prediction import EffectBasis
from betahat.estimators.linear_fit import LinearFit
from betahat.formula import spell_effect
from betahat.numerics.double import Double


def effect_values(fit: LinearFit) -> Iterator[tuple[str, str, np.ndarray | list[str], np.ndarray]]:
    """For each effect and slope: the effect's name, its own, the sorted levels and their values.

    The first effect carries the constant.
    """
    equation = fit.fitted_equation()
    basis, design = equation.basis, fit.variables.design
    if not isinstance(basis, EffectBasis):
        raise BetahatError("This fit has no absorbed effects. They are written as in y ~ x | firm.")
    shifts = basis.scaling.working_shift
    constant: Double | float = (equation.residual.dense[:, 0] * shifts).sum()
    blocks = [*((name, "") for name in design.effects), *design.slopes]
    for at, ((name, slope), effect) in enumerate(zip(blocks, basis.effects, strict=True)):
        order = np.argsort(effect.index.levels, kind="stable")
        levels, values = effect.index.levels[order], (effect.values[order, 0] + constant).high
        combined, constant = "^" in name and name not in design.request.labels, 0.0
        if slope:  # the last gaps tell, one for each slope, where it is not identified
            values[effect.gaps[order, at - len(blocks)] != 0] = np.nan
        labels = spell_effect(design, name, levels) if combined else levels
        yield name, f"{name}[{slope}]" if slope else name, labels, equation.unit * values
