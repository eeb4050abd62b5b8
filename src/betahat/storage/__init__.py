"""Models and moments as JSON files that hold no rows and no code. docs/saving.md has the format."""

from os import PathLike
from types import ModuleType
from typing import Any

import numpy as np

from betahat.data.design import Design
from betahat.errors import BetahatError, warn
from betahat.files import as_path
from betahat.formula import restore
from betahat.inference.fitting import SINGULAR
from betahat.inference.model import Model
from betahat.inference.updating import Measured
from betahat.storage import plain
from betahat.storage.document import read_document, write_document
from betahat.storage.moments import read_moments, write_moments
from betahat.storage.solution import read_covariance, write_covariance
from betahat.storage.values import Damage, Entry, write_number

__all__ = ["load_file", "save_model", "save_models", "save_moments"]


def _codec(design: Design) -> ModuleType:
    """The module whose `write_entries` and `read_entries` know this design's models."""
    if not design.effects and not design.structure.has_instruments:
        return plain
    from betahat.storage import projected

    return projected


def save_model(model: Model, path: str | PathLike[str]) -> None:
    save_models([model], path)


def save_models(models: list[Model], path: str | PathLike[str]) -> None:
    """Some or all of the responses of one fit."""
    model = models[0]
    entries = {
        "kind": "fit",
        "design": model.design.to_dict(),
        "singular": model.singular,
        "terms": model.names,
        "fits": [_write_fit(each) for each in models],
    }
    write_document(entries | _codec(model.design).write_entries(models), path)
    if (alone := model.covariance.undefined) is not None:
        warn(
            f"The saved file gives away the rows of leverage one ({len(alone):,} in all), because "
            f"the {model.covariance.choice.kind} covariance must know them. If the rows are "
            "private, leave those out and save again."
        )


def _write_fit(model: Model) -> dict[str, Any]:
    return {
        "response": model.response,
        "coef": [write_number(value) for value in model.coef.tolist()],
        "se": [write_number(value) for value in model.se.tolist()],
        "covariance": write_covariance(model.covariance),
    }


def save_moments(measured: Measured, path: str | PathLike[str]) -> None:
    entries = {"design": measured.design.to_dict(), "moments": write_moments(measured.moments)}
    write_document({"kind": "moments", **entries}, path)


def load_file(path: str | PathLike[str]) -> list[Model] | Measured:
    """The models of a saved fit, one for each response, or else saved moments."""
    name = as_path(path)
    try:
        document = read_document(name)
        try:
            with np.errstate(all="ignore"):
                return _read(document)
        except Damage:
            raise
        except BetahatError as error:
            raise BetahatError(f"{name} cannot be loaded. {error}") from None
    except Damage as damage:
        raise BetahatError(
            f"{name} is damaged: {damage}. Copy it again, or fit and save the model again."
        ) from None


def _read(document: Entry) -> list[Model] | Measured:
    design = restore(document["design"].value)
    document["design"]["predicting"].choice(False)
    if document["kind"].choice("fit", "moments") == "moments":
        document["design"].require(not design.effects)
        return Measured(design, read_moments(document["moments"], design.structure))
    models = _codec(design).read_entries(document, design, document["singular"].choice(*SINGULAR))
    document["terms"].require(document["terms"].value == models[0].names)
    by_response, saved = {model.response: model for model in models}, document["fits"].items()
    document["fits"].require(0 < len(saved) <= len(models), "has the wrong length")
    return [_read_fit(fit, by_response[fit["response"].choice(*by_response)]) for fit in saved]


def _read_fit(entry: Entry, model: Model) -> Model:
    entry["coef"].require(entry["coef"].value == list(map(write_number, model.coef.tolist())))
    return model.with_covariance(read_covariance(entry["covariance"], model.fit))
