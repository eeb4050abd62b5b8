"""`betahat show` and `betahat merge`: the commands that need only saved files."""

import os
from argparse import Namespace

from betahat.cli.paths import check_outputs
from betahat.cli.printing import print_models
from betahat.errors import BetahatError, warn
from betahat.inference.model import Model
from betahat.inference.updating import Measured, combine, measured_by


def load_models(path: str) -> list[Model]:
    """The models in a saved file. If it holds only moments, they are fitted."""
    from betahat.storage import load_file

    saved = load_file(path)
    return saved if isinstance(saved, list) else saved.fit("drop")


def show(options: Namespace) -> None:
    """Print the summary of a saved model."""
    print_models(load_models(options.model), options)


def merge(options: Namespace) -> None:
    """Join models of one formula into the model of all their rows, and print it."""
    from betahat.storage import save_models, save_moments

    check_outputs({"-o": options.output}, models=options.models)
    if len(set(map(os.path.realpath, options.models))) < len(options.models):
        warn("A file is named more than once, so its rows count more than once.")
    total, first_fit = _sum(options.models)
    models = total.fit(first_fit[0].singular if first_fit else "drop")
    if first_fit:
        models = [models[model.fit.response] for model in first_fit]
        save_models(models, options.output)
    else:
        save_moments(total, options.output)
    print_models(models, options)


def _sum(paths: list[str]) -> tuple[Measured, list[Model]]:
    """The moments of all the files, and the models of the first that is a fit, if any is."""
    from betahat.storage import load_file

    total: Measured | None = None
    first_fit: list[Model] = []
    for path in paths:
        saved = load_file(path)
        try:
            if isinstance(saved, list):
                first_fit, saved = first_fit or saved, measured_by(saved[0])
            total = saved if total is None else combine(total, saved)
        except BetahatError as error:
            raise BetahatError(f"{path} cannot be merged. ", *error.parts) from None
    assert total is not None
    return total, first_fit
