"""`betahat show` and `betahat merge`: the commands that need only saved files."""

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from betahat.cli.paths import check_outputs
from betahat.cli.printing import print_models
from betahat.errors import BetahatError, warn
from betahat.inference.model import Model
from betahat.inference.updating import Measured, combine, measured_by

if TYPE_CHECKING:
    from betahat.many.groups.models import GroupModels


def load_any(path: str) -> "list[Model] | tuple[GroupModels, ...]":
    """The models or the groups in a saved file. If it holds only moments, they are fitted."""
    from betahat.storage import load_file

    saved = load_file(path)
    return saved.fit("drop") if isinstance(saved, Measured) else saved


def load_models(path: str) -> list[Model]:
    """The same, where groups will not do."""
    saved = _load_ungrouped(path)
    return saved if isinstance(saved, list) else saved.fit("drop")


def _load_ungrouped(path: str) -> list[Model] | Measured:
    from betahat.storage import load_file

    if isinstance(saved := load_file(path), tuple):
        raise BetahatError(
            f"{path} holds a fit for each group, which only show and predict take. Fit one "
            "group's rows with --subset, and save that."
        )
    return saved


def show(options: Namespace) -> None:
    models = load_any(options.model)
    if isinstance(models, list):
        return print_models(models, options)
    from betahat.cli.groups import print_groups

    print_groups(models, options)


def merge(options: Namespace) -> None:
    from betahat.storage import save_models, save_moments

    check_outputs({"-o": options.output}, models=options.models)
    if len(set(map(os.path.realpath, options.models))) < len(options.models):
        warn("A file is named more than once, so its rows count more than once.")
    files = [(path, _load_ungrouped(path)) for path in options.models]
    if first_fit := next((saved for _, saved in files if isinstance(saved, list)), None):
        models = [_sum(files, model.response).fit(model.singular)[0] for model in first_fit]
        save_models(models, options.output)
    else:
        total = _sum(files, None)
        models = total.fit("drop")
        save_moments(total, options.output)
    print_models(models, options)


def _sum(files: list[tuple[str, list[Model] | Measured]], response: str | None) -> Measured:
    """The moments of all the files: of one response, since each has its own rows in a fit."""
    total: Measured | None = None
    for path, saved in files:
        try:
            if isinstance(saved, list):
                part = measured_by(next((m for m in saved if m.response == response), saved[0]))
            else:
                part = saved if response is None else saved.of_response(response)
            total = part if total is None else combine(total, part)
        except BetahatError as error:
            raise BetahatError(f"{path} cannot be merged. ", *error.parts) from None
    assert total is not None
    return total
