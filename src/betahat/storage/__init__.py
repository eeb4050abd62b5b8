"""Models and moments as JSON files that hold no code. docs/saved-format.md describes them."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from os import PathLike
from typing import TYPE_CHECKING, cast

from betahat.codec import Entry
from betahat.errors import listing, warn
from betahat.files import as_path
from betahat.formula import restore
from betahat.inference.model import Model
from betahat.inference.updating import Measured
from betahat.storage.disclosure import lone_rows, of_leverage_one
from betahat.storage.document import loading, read_document, write_document
from betahat.storage.fits import fit_state, restore_models
from betahat.storage.migration import migrate
from betahat.sums.moments import Moments
from betahat.sums.saved import moments_state, restore_moments

if TYPE_CHECKING:
    from betahat.many.groups.models import GroupModels

__all__ = ["load_file", "save_groups", "save_models", "save_moments"]


def save_models(models: Sequence[Model], path: str | PathLike[str]) -> None:
    """Some or all of the responses of one call."""
    parts = [list(run) for _, run in groupby(models, lambda model: id(model.fit.solution))]
    states = [fit_state(part) for part in parts]
    write_document(states[0] if len(states) == 1 else {"kind": "fits", "parts": states}, path)
    _warn_of_rows((part[0].moments for part in parts), max(map(of_leverage_one, models)))
    if levels := max(model.absorbed.fitted_exactly if model.absorbed else 0 for model in models):
        warn(
            f"The saved file gives away the rows of {levels:,} of the absorbed levels, which have "
            "no more rows than parameters: each one's effect is its response less its terms. If "
            "the rows are private, leave those out, and save again."
        )


def _warn_of_rows(moments: Iterable[Moments], outlying: int = 0) -> None:
    if lone := list(dict.fromkeys(name for each in moments for name in lone_rows(each))):
        rows = f"the only row of {listing(lone)}"
    elif outlying:
        rows = f"the rows of leverage one ({outlying:,} in all, with any near it)"
    else:
        return
    warn(
        f"The saved file gives away {rows}: a row that a term rests on alone can be worked out "
        "from the coefficients and their covariance. If the rows are private, leave those out or "
        "pool their levels, and save again."
    )


def save_moments(measured: Measured, path: str | PathLike[str]) -> None:
    entries = {"design": measured.design.to_dict(), "moments": moments_state(measured.moments)}
    write_document({"kind": "moments", **entries}, path)
    _warn_of_rows([measured.moments])


def save_groups(results: Sequence["GroupModels"], path: str | PathLike[str]) -> None:
    """The groups of some or all of the responses of one call."""
    from betahat.storage.groups import groups_state, warn_of_rows

    results = [groups.standalone(smeared=True) for groups in results]
    write_document({"kind": "groups", "parts": list(map(groups_state, results))}, path)
    warn_of_rows(results)


def load_file(path: str | PathLike[str]) -> "list[Model] | Measured | tuple[GroupModels, ...]":
    """The models of a saved fit or its saved groups, one for each response, or else moments."""
    name = as_path(path)
    with loading(name, refusals=False):
        document = read_document(name)
    with loading(name):
        if migrate(document)["kind"].value != "groups":
            return _restore(document)
        from betahat.storage.groups import restore_groups

        document["parts"].require(document["parts"].items(), "is empty")
        return tuple(restore_groups(part, name) for part in document["parts"].items())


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
    return restore_models(document, design)
