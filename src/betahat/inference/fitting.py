"""A whole fit: its coefficients, what the user must be told of them, and their covariance."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from betahat.data.dataset import Dataset
from betahat.data.design import Design
from betahat.data.lags import Timeline
from betahat.data.on_demand import OnDemand
from betahat.data.responses import by_own_rows, responses_at_once
from betahat.data.rows import missing_in
from betahat.errors import BetahatError, DataChanged, check_choice, warn
from betahat.estimators.announcing import announce
from betahat.estimators.choice import SINGULAR, fit_rows
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.many_responses import fit_at_once
from betahat.inference.instrument_tests import instrument_tests
from betahat.inference.model import Model
from betahat.inference.vcov import choose, takes_clusters
from betahat.inference.vcov.classical import CLASSICAL
from betahat.inference.vcov.covariance import Vcov
from betahat.numerics import tuning
from betahat.sources.blas import same_bits


def fit_models(data: Dataset, vcov: Vcov = CLASSICAL, singular: str = "drop") -> Sequence[Model]:
    """One model for each response, from a design that is not yet surveyed."""
    if singular != "drop":
        check_choice("singular", singular, SINGULAR)
    vcov.check(data)
    if not (vcov.needs_rows or data.structure.responses > 1 or data.design.unlearnt):
        return _fit_surveyed(data, vcov, singular)
    with data.source.holding(data.design.request):
        return _fit_surveyed(data.kept().surveyed(), vcov, singular)


def _fit_surveyed(data: Dataset, vcov: Vcov, singular: str) -> Sequence[Model]:
    responses = data.structure.responses

    def fit(some: Dataset) -> Sequence[Model]:
        return models_of(fit_rows(some, singular), vcov, singular)

    if responses == 1:
        return fit(data)
    with same_bits(len(data.structure.numerics)):
        if not vcov.needs_rows and (fits := fit_at_once(data)):
            return models_of(fits, vcov, singular)
    most = _responses_at_once(data, vcov)
    # Looking for gaps first would read a file twice, where most have none.
    unread = not data.source.in_memory or data.source.on_device()
    if unread and responses <= most and (fits := _if_on_their_own_rows(data, singular)):
        return models_of(fits, vcov, singular)
    with same_bits(len(data.structure.numerics)):
        return by_own_rows(data, fit, most)


def _responses_at_once(data: Dataset, vcov: Vcov) -> int:
    if not vcov.needs_rows:
        return responses_at_once(data)
    terms = len(data.structure.numerics) - data.structure.responses
    if vcov.shares_a_pass and not data.structure.has_instruments:
        return max(tuning.FEWEST_RESPONSES, terms)
    return tuning.RESPONSES_IN_A_PASS + terms // 8


def _if_on_their_own_rows(data: Dataset, singular: str) -> Sequence[LinearFit]:
    """One fit of all the responses, or none if a value that one lacks cost the others a row."""
    try:
        fits = fit_rows(data, singular)
    except BetahatError:  # it may be for want of such rows; if not, it is raised again
        return []
    lacking = map(missing_in, data.structure.response_names)
    return fits if fits[0].variables.moments.dropped.keys().isdisjoint(lacking) else []


def models_of(
    fits: Sequence[LinearFit], vcov: Vcov = CLASSICAL, singular: str = "drop"
) -> Sequence[Model]:
    """For the responses of one fit. It warns of what is amiss in them."""
    announce(fits, singular)
    models: Sequence[Model]
    if len(fits) == 1 or fits[0].variables.layout.structure.has_instruments:
        models = [_model(fit, vcov, singular) for fit in fits]
    elif vcov.needs_rows:
        with same_bits(fits[0].layout.size):
            pairs = zip(fits, vcov.of_each(fits), strict=True)
            models = [_with_warnings(Model(*pair, singular)) for pair in pairs]
    else:  # nothing is left to read or to warn of
        models = OnDemand(len(fits), partial(_model_at, fits, vcov, singular))
    fits[0].variables.release()
    return models


def _model_at(fits: Sequence[LinearFit], vcov: Vcov, singular: str, at: int) -> Model:
    return Model(fits[at], vcov.of(fits[at]), singular)


def _model(fit: LinearFit, vcov: Vcov, singular: str) -> Model:
    with same_bits(fit.layout.size):
        return _with_warnings(Model(fit, vcov.of(fit), singular, instrument_tests(fit, vcov)))


def _with_warnings(model: Model) -> Model:
    for doubt in model.doubts.values():
        warn(doubt[0].upper() + doubt[1:])
    return model


def revised_vcov(design: Design, vcov: str | None, **options: Any) -> Vcov:
    """Another covariance for a fit. It keeps the fit's panel, time and clusters, unless told."""
    roles, timeline = design.roles, design.timeline
    if options["time"] is not None and not design.has_lags:
        timeline = Timeline()
    elif roles.panel is not None or not timeline.names:
        timeline = Timeline(panel=roles.panel, time=roles.time)
    if options["cluster"] is None and roles.cluster and takes_clusters(vcov):
        options["cluster"] = roles.cluster
    return choose(vcov, timeline, **options)


def with_vcov(model: Model, vcov: Vcov) -> Model:
    """The model as a fresh fit with this covariance would give it."""
    fit, purpose = model.fit, f"The {vcov.kind} covariance"
    if model.source is None and not vcov.needs_rows:
        return _model(fit, vcov, model.singular)
    old = fit.variables.data(purpose)
    roles = vcov.with_its_columns(old.design.roles).along(old.design.timeline)
    data = old if roles == old.design.roles else old.with_roles(roles)
    vcov.check(data)
    if data is old:
        return _model(fit, vcov, model.singular)
    # A column that comes into use, or goes out of it, changes the rows only where it is missing.
    unused = set(old.design.roles.names) - set(roles.names)
    if not any(missing_in(name) in model.dropped for name in unused):
        with suppress(DataChanged):
            same = replace(data, finite=old.finite)
            return _model(fit.on(fit.variables.reading(same)), vcov, model.singular)
    fit.sample(purpose).check()
    return models_of(fit_rows(data.kept(), model.singular), vcov, model.singular)[fit.response]
