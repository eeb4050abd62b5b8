"""Models and moments as JSON files that hold no code. docs/saved-format.md describes them."""

from os import PathLike
from typing import Any

import numpy as np

from betahat.codec import Damage, Entry, encode
from betahat.errors import BetahatError, warn
from betahat.estimators.choice import SINGULAR
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.saved import response_state, restore_fits, shared_state
from betahat.files import as_path
from betahat.formula import restore
from betahat.inference.instrument_tests import restore_tests
from betahat.inference.model import Model
from betahat.inference.updating import Measured
from betahat.inference.vcov import KINDS
from betahat.storage.document import read_document, write_document
from betahat.storage.migration import migrate
from betahat.sums.saved import moments_state, restore_moments

__all__ = ["load_file", "save_models", "save_moments"]


def save_models(models: list[Model], path: str | PathLike[str]) -> None:
    """Some or all of the responses of one fit."""
    model = models[0]
    entries = {
        "kind": "fit",
        "design": model.design.to_dict(),
        "singular": model.singular,
        "terms": model.names,
        "fits": [_model_state(each) for each in models],
    }
    write_document(entries | shared_state(model.fit), path)
    kept = model.covariance.undefined, model.covariance.outlying
    if count := sum(len(rows) for rows in kept if rows is not None):
        warn(
            f"The saved file gives away the rows of leverage one ({count:,} in all, with any "
            f"near it), because the {model.covariance.vcov.kind} covariance must know them. If the "
            "rows are private, leave those out and save again."
        )


def _model_state(model: Model) -> dict[str, Any]:
    return {
        "response": model.response,
        "coef": model.coef.tolist(),
        "se": model.se.tolist(),
        "covariance": model.covariance.state(),
        "instruments": model.instrumented and model.instrumented.state(),
        **response_state(model.fit),
    }


def save_moments(measured: Measured, path: str | PathLike[str]) -> None:
    entries = {"design": measured.design.to_dict(), "moments": moments_state(measured.moments)}
    write_document({"kind": "moments", **entries}, path)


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
    saved = entry["covariance"]
    kind, options = saved["kind"].choice(*KINDS), saved["options"].of_type(dict)
    saved["options"].require(options.keys() <= set(KINDS[kind].option_names()))
    covariance = KINDS[kind](kind, **options).restore(saved, fit)
    return Model(fit, covariance, singular, restore_tests(entry["instruments"], fit))
