"""Models and moments as JSON files that hold no code. docs/saved-format.md describes them."""

from collections.abc import Iterable
from itertools import groupby
from os import PathLike
from typing import Any, cast

import numpy as np

from betahat.codec import Damage, Entry, encode
from betahat.errors import BetahatError, listing, warn
from betahat.estimators.choice import SINGULAR
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.saved import response_state, restore_fits, shared_state
from betahat.files import as_path
from betahat.formula import restore
from betahat.inference.instrument_tests import restore_tests
from betahat.inference.model import Model
from betahat.inference.prediction.log_scale import smearing_to_save
from betahat.inference.updating import Measured
from betahat.inference.vcov import KINDS
from betahat.storage.disclosure import lone_rows
from betahat.storage.document import read_document, write_document
from betahat.storage.migration import migrate
from betahat.sums.moments import Moments
from betahat.sums.saved import moments_state, restore_moments

__all__ = ["load_file", "save_models", "save_moments"]


def save_models(models: list[Model], path: str | PathLike[str]) -> None:
    """Some or all of the responses of one call."""
    parts = [list(run) for _, run in groupby(models, lambda model: id(model.fit.solution))]
    states = [_fit_state(part) for part in parts]
    write_document(states[0] if len(states) == 1 else {"kind": "fits", "parts": states}, path)
    apart = [(model.covariance.undefined, model.covariance.outlying) for model in models]
    of_leverage_one = max(sum(len(rows) for rows in both if rows is not None) for both in apart)
    _warn_of_rows((part[0].moments for part in parts), of_leverage_one)


def _fit_state(models: list[Model]) -> dict[str, Any]:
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


def _warn_of_rows(moments: Iterable[Moments], of_leverage_one: int = 0) -> None:
    if lone := list(dict.fromkeys(name for each in moments for name in lone_rows(each))):
        rows = f"the only row of {listing(lone)}"
    elif of_leverage_one:
        rows = f"the rows of leverage one ({of_leverage_one:,} in all, with any near it)"
    else:
        return
    warn(
        f"The saved file gives away {rows}: a row that a term rests on alone can be worked out "
        "from the coefficients and their covariance. If the rows are private, leave those out or "
        "pool their levels, and save again."
    )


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


def save_moments(measured: Measured, path: str | PathLike[str]) -> None:
    entries = {"design": measured.design.to_dict(), "moments": moments_state(measured.moments)}
    write_document({"kind": "moments", **entries}, path)
    _warn_of_rows([measured.moments])


def load_file(path: str | PathLike[str]) -> list[Model] | Measured:
    """The models of a saved fit, one for each response, or else saved moments."""
    name = as_path(path)
    try:
        document = read_document(name)
        try:
            with np.errstate(all="ignore"):
                return _restore(migrate(document))
        except Damage:
            raise
        except BetahatError as error:
            raise BetahatError(f"{name} cannot be loaded. ", *error.parts) from None
    except Damage as damage:
        raise BetahatError(
            f"{name} is damaged: {damage}. Copy it again, or fit and save the model again."
        ) from None


def _restore(document: Entry) -> list[Model] | Measured:
    if document["kind"].value != "fits":
        return _restore_part(document)
    parts = document["parts"].items()
    document["parts"].require(parts and all(part["kind"].choice("fit") for part in parts))
    return [model for part in parts for model in cast(list[Model], _restore_part(part))]


def _restore_part(document: Entry) -> list[Model] | Measured:
    design = restore(document["design"].value)
    document["design"]["predicting"].choice(False)
    if document["kind"].choice("fit", "moments") == "moments":
        document["design"].require(not design.effects)
        return Measured(design, restore_moments(document["moments"], design.structure))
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
    saved = entry["covariance"]
    kind, options = saved["kind"].choice(*KINDS), saved["options"].of_type(dict)
    saved["options"].require(options.keys() <= set(KINDS[kind].option_names()))
    covariance = KINDS[kind](kind, **options).restore(saved, fit)
    return Model(fit, covariance, singular, restore_tests(entry["instruments"], fit))
