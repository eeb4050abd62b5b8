"""`betahat fit`."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from betahat.api.arguments import Inputs, prepare
from betahat.cli.messages import with_flags
from betahat.cli.paths import check_outputs, data_of
from betahat.cli.printing import print_models
from betahat.data.dataset import Dataset
from betahat.errors import BetahatError
from betahat.estimators.choice import with_options
from betahat.files import check_page_name
from betahat.inference.bootstrap import Draws, bootstrap
from betahat.inference.fitting import fit_models
from betahat.inference.model import Model
from betahat.inference.prediction.log_scale import has_logged_response
from betahat.inference.vcov import OPTIONS
from betahat.inference.vcov.covariance import Vcov

_INPUTS = ("weights", "frequency", "subset", "threads", "progress")
_COVARIANCE = ("vcov", *OPTIONS)
_NOT_BY_GROUP = ("singular", "explain", "report", "bootstrap")
_DRAWS = ("reps", "seed", "level", "signs")


def fit(options: Namespace) -> None:
    if "~" not in options.formula:
        raise BetahatError(
            f"The last argument, {options.formula!r:.80}, is not a formula. Put the data first, "
            "and the whole formula in single quotes: betahat fit data.csv 'y ~ x'."
        )
    draws = _draws(options)
    if options.by:
        _refuse_beside_groups(options)
    check_outputs({"--save": options.save, "--report": options.report}, options.data)
    if options.report:
        check_page_name(options.report)
    inputs = Inputs(options.formula, data_of(options), **_some(options, _INPUTS))
    data, vcov = prepare("fit", inputs, by=options.by, **_some(options, _COVARIANCE))
    data = with_options(data, options.method, options.singletons)
    if options.report and data.structure.responses > 1:
        raise BetahatError("A report is of one response. Run the command once for each.")
    if options.report or options.bootstrap:
        data = data.kept()  # they read the rows again
    if options.save and has_logged_response(data.design) and not data.source.replayable:
        data = data.kept()  # the saved model keeps a mean over the residuals
    if options.by:
        return _fit_groups(data, vcov, options)
    models = fit_models(data, vcov, options.singular or "drop")
    tests = [
        [bootstrap(model, text, draws) for text in options.bootstrap or ()] for model in models
    ]
    _write_files(models, options)
    print_models(models, options, tests)


def _draws(options: Namespace) -> Draws:
    given = {name: value for name, value in _some(options, _DRAWS).items() if value is not None}
    if given and not options.bootstrap:
        raise BetahatError(f"--{min(given)} applies only with --bootstrap. Add that, or drop it.")
    if options.bootstrap and options.csv:
        raise BetahatError("--csv prints only the coefficients. Use --json with --bootstrap.")
    return Draws(**given)


def _some(options: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names}


def _refuse_beside_groups(options: Namespace) -> None:
    for name in _NOT_BY_GROUP:
        if getattr(options, name):
            raise BetahatError(
                f"--{name} does not apply with --by, which prints each group's coefficients and "
                "standard errors. Leave it out, or fit one group's rows with --subset."
            )


def _fit_groups(data: Dataset, vcov: Vcov, options: Namespace) -> None:
    from betahat.cli.groups import print_groups
    from betahat.many.groups.fitting import fit_groups

    results = fit_groups(data, vcov, options.threads)
    if options.save:
        from betahat.storage import save_groups

        save_groups(results, options.save)
    print_groups(results, options)


def _write_files(models: Sequence[Model], options: Namespace) -> None:
    if options.save:
        from betahat.storage import save_models

        save_models(models, options.save)
    if options.report:
        from betahat.views.report import write_report

        write_report(models[0], options.report, with_flags)
