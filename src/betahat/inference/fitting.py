"""A whole fit: the passes that it needs, its covariance, and what the user must be told."""

from dataclasses import replace

import numpy as np

from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.errors import BetahatError, check_choice, warn
from betahat.estimators.digits import warn_of_few_digits
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.ols import least_squares
from betahat.formula.matrix import by_name
from betahat.inference.covariance import CLASSICAL, Choice, Covariance, classical
from betahat.inference.model import Model
from betahat.inference.vcov.clustered import clustered
from betahat.inference.vcov.heteroskedastic import heteroskedastic
from betahat.inference.vcov.newey_west import newey_west
from betahat.sums.moments import Moments

SINGULAR = ("drop", "min_norm", "error")
_MOST_NAMED = 8
_UNDERFLOW = -963  # as a power of two
_LARGEST_POWER = 306  # of ten, which leaves room in float64 for intervals and robust errors


def fit_models(
    design: Design, source: Source, choice: Choice, singular: str, surveyed: bool = False
) -> list[Model]:
    """One model for each response."""
    if singular != "drop":
        check_choice("singular", singular, SINGULAR)
    if choice is not CLASSICAL or design.learnt or design.effects:
        _refuse_leverages(design, choice)
        source = source.kept(design.request)
        design = design if surveyed else design.surveyed(source)
    if design.effects:
        return _absorbing_models(design, source, choice, singular)
    try:
        moments, estimates = least_squares(design, source, singular)
    except MemoryError as error:
        raise BetahatError(
            "There is not enough memory for this fit. Thousands of columns can take 70 bytes "
            "times their number squared. Ask for fewer, or absorb a factor: y ~ x | firm."
        ) from error
    models = classical_models(design, moments, estimates, singular, source)
    if choice.kind == "iid":
        return models
    return [model.with_covariance(covariance_of(model, choice)) for model in models]


def _absorbing_models(design: Design, source: Source, choice: Choice, singular: str) -> list[Model]:
    from betahat.estimators.effects.absorbing import absorb

    moments, absorptions = absorb(design, source, singular)
    models = [
        Model(design, moments, each.fit, classical(each.fit), singular, source, each)
        for each in absorptions
    ]
    announce(models)
    return [
        replace(model, covariance=covariance_of(model, choice), absorption=each.released())
        for model, each in zip(models, absorptions, strict=True)
    ]


def _refuse_leverages(design: Design, choice: Choice) -> None:
    if choice.kind not in ("HC2", "HC3"):
        return
    if design.structure.has_instruments:
        raise BetahatError(
            f"{choice.kind} needs leverages, which have no agreed meaning in two-stage least "
            "squares. Use vcov='HC1'."
        )
    if design.effects:
        raise BetahatError(
            f"{choice.kind} needs leverages, which absorbing the effects does not give. Use "
            "vcov='HC1', or write the effects as terms, as in y ~ x + C(firm)."
        )


def classical_models(
    design: Design,
    moments: Moments,
    estimates: list[LinearFit],
    singular: str,
    source: Source | None,
) -> list[Model]:
    models = [Model(design, moments, each, classical(each), singular, source) for each in estimates]
    announce(models)
    return models


def announce(models: list[Model]) -> None:
    """Warn of aliased terms, or refuse them; and warn where digits are at risk."""
    _refuse_underflow(models[0])
    for model in models:
        _refuse_out_of_range(model.fit)
    model = models[0]
    solution = model.fit.solution
    if solution.aliased and model.singular != "min_norm":
        cause = _relations(model.aliased)
        if model.nobs <= model.rank and not model.absorption:
            rows = "is 1 row" if model.nobs == 1 else f"are {model.nobs:,} rows"
            cause = f"there {rows} for {len(model.names):,} terms, and in them {cause}"
        if model.singular == "error":
            raise BetahatError(
                f"X'X has no inverse: {cause}. Remove a term, or pass singular='drop' or "
                "'min_norm'."
            )
        warn(f"Aliased terms have no coefficient, because {cause}.")
    if solution.near_duplicates:
        warn(
            f"To seven digits, {_relations(model.near_duplicates)}. The fit is exact, but "
            "these coefficients rest on the last digits of the data."
        )
    warn_of_few_digits(solution.error.max())


def _refuse_underflow(model: Model) -> None:
    """Products this small have lost digits in being formed. A stored column is what it is."""
    if (exponents := model.moments.scaling.exponents) is None:
        return
    design = by_name(model.design)
    for column in np.flatnonzero(exponents < _UNDERFLOW):
        if (name := design.structure.numerics[column]) not in design.request.values:
            raise BetahatError(
                f"{name!r} is below 1e-290 in every row, where float64 cannot hold its digits. "
                "Change the units of the columns in it."
            )


def _refuse_out_of_range(fit: LinearFit) -> None:
    """A response at 1e-170 on a term at 1e160 has a coefficient that would be reported as 0."""
    if fit.scaling.exponents is None:
        return
    errors = np.sqrt(fit.variances * fit.rss / max(fit.df_resid, 1))
    sizes = np.abs(fit.solution.coef[fit.response]) + errors
    for what, values in (("coefficient", sizes), ("standard error", errors)):
        terms = np.setdiff1d(np.flatnonzero(values), fit.undefined).astype(np.intp)
        powers = np.log10(values[terms]) + fit.term_exponents[terms] * np.log10(2)
        if np.abs(powers).max(initial=0) > _LARGEST_POWER:
            worst = np.abs(powers).argmax()
            raise BetahatError(
                f"The {what} of {fit.names[terms[worst]]!r} is of the order of "
                f"1e{powers[worst]:.0f}, and must lie between 1e-{_LARGEST_POWER} and "
                f"1e{_LARGEST_POWER}. Change the units of that term or of the response."
            )


def _relations(relations: dict[str, str]) -> str:
    said = "; ".join(f"{term} = {sum_}" for term, sum_ in list(relations.items())[:_MOST_NAMED])
    return (
        said
        if len(relations) <= _MOST_NAMED
        else f"{said}; and {len(relations) - _MOST_NAMED:,} more"
    )


def covariance_of(model: Model, choice: Choice) -> Covariance:
    """One more pass over the rows, unless the covariance is the classical one."""
    fit = model.fit
    if choice.kind == "iid":
        return classical(fit)
    _refuse_leverages(model.design, choice)
    sample = model.sample(f"The {choice.kind} covariance")
    if fit.df_resid < 1:
        return Covariance(choice, f"{choice.kind} (no residual degrees of freedom)", 0, np.nan)
    if choice.kind == "cluster":
        absorbed = model.absorption.not_nested() if model.absorption else 0
        return clustered(sample, choice, fit.rank + absorbed)
    return newey_west(sample, choice) if choice.kind == "HAC" else heteroskedastic(sample, choice)


def with_choice(model: Model, choice: Choice) -> Model:
    """The model as a fresh fit with this covariance would give it."""
    roles = replace(model.design.roles, cluster=choice.clusters, time=choice.time)
    if roles == model.design.roles or (model.source is None and choice.kind == "iid"):
        return model.with_covariance(covariance_of(model, choice))
    # Other option columns may be missing in other rows, so the coefficients can change too.
    design = model.design.with_roles(roles)
    source = model.rows_for(f"The {choice.kind} covariance").find(design.request.names)
    design.check(source)
    return fit_models(design, source, choice, model.singular, surveyed=True)[model.fit.response]
