"""Models as a state to save, and back."""

from typing import Any

from betahat.codec import Entry, encode
from betahat.data.design import Design
from betahat.estimators.choice import SINGULAR
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.saved import response_state, restore_fits, shared_state
from betahat.inference.instrument_tests import restore_tests
from betahat.inference.model import Model
from betahat.inference.prediction.log_scale import smearing_to_save
from betahat.inference.vcov import KINDS
from betahat.inference.vcov.covariance import Vcov


def fit_state(models: list[Model]) -> dict[str, Any]:
    """Of responses that were solved together."""
    model = models[0]
    return {
        "kind": "fit",
        "design": model.design.to_dict(),
        "singular": model.singular,
        "terms": model.names,
        "fits": [_model_state(each) for each in models],
        **shared_state(model.fit),
    }


def _model_state(model: Model) -> dict[str, Any]:
    return {
        "response": model.response,
        "coef": model.coef.tolist(),
        "se": model.se.tolist(),
        "covariance": model.covariance.state(),
        "instruments": model.instrumented and model.instrumented.state(),
        "smearing": smearing_to_save(model),
        **response_state(model.fit),
    }


def restore_models(document: Entry, design: Design) -> list[Model]:
    """The inverse of `fit_state`."""
    singular, saved = document["singular"].choice(*SINGULAR), document["fits"].items()
    document["fits"].require(0 < len(saved) <= design.structure.responses, "has the wrong length")
    fits = restore_fits(document, design, singular)
    document["terms"].require(document["terms"].value == fits[0].names)
    return [_restore_model(entry, fit, singular) for entry, fit in zip(saved, fits, strict=True)]


def _restore_model(entry: Entry, fit: LinearFit, singular: str) -> Model:
    entry["coef"].require(entry["coef"].value == encode(fit.beta.tolist()))
    if entry["smearing"].given:
        fit.smearing = entry["smearing"].number(0, finite=False)
        entry["smearing"].require(fit.smearing > 0)
    covariance = restore_vcov(entry["covariance"]).restore(entry["covariance"], fit)
    return Model(fit, covariance, singular, restore_tests(entry["instruments"], fit))


def restore_vcov(saved: Entry) -> Vcov:
    kind, options = saved["kind"].choice(*KINDS), saved["options"].of_type(dict)
    saved["options"].require(options.keys() <= set(KINDS[kind].option_names()))
    return KINDS[kind](kind, **options)
