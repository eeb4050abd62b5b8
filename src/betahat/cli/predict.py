"""`betahat predict`, which writes each batch's predictions as it reads the batch."""

import math
import operator
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

from betahat.cli.paths import check_outputs, source_of
from betahat.cli.saved import load_any
from betahat.data.batch import Batch
from betahat.data.fold import Source
from betahat.data.spelling import Separators
from betahat.errors import BetahatError
from betahat.inference.model import Model
from betahat.inference.prediction.augmenting import unused_names
from betahat.inference.prediction.new_rows import NewRows
from betahat.inference.prediction.predictor import Wanted, predictor_for
from betahat.lags import without_lags
from betahat.numerics import tuning
from betahat.sources.pieces import PiecewiseSource


def predict(options: Namespace) -> None:
    import pyarrow as pa

    from betahat.cli.output import floats, format_of, write
    from betahat.sources.verbatim import Verbatim

    output = None if options.output == "-" else options.output
    is_csv, wanted = format_of(output) == ".csv", _wanted(options)
    check_outputs({"-o": output}, options.data, [options.model])
    models = load_any(options.model)
    shares_terminal = output is None and sys.stdout.isatty()
    new = NewRows(source_of(options, quiet=shares_terminal), models[0].design)
    predictors, names = [], []
    for model in models:
        predictor, source = _predictor_for(model, new, wanted)
        predictors.append(predictor)
        predicted = predictor.scale.observed.name if predictor.scale.undone else model.response
        prefix = f"{predicted}_" if len(models) > 1 else ""
        names += [prefix + name + predictor.scale.suffix for name in predictor.names]
    files = without_lags(source)
    assert isinstance(files, PiecewiseSource)
    kept = Verbatim(files, _kept_names(options.keep or [], files.headings))
    kept = kept if is_csv else kept.typed()
    header = [*kept.names, *unused_names(names, kept.names)]
    request = kept.beside(reduce(operator.or_, (each.design.request for each in predictors)))

    def table_of(batch: Batch) -> pa.Table:
        results = [floats(values) for predictor in predictors for values in predictor(batch).T]
        return pa.Table.from_arrays([*kept.columns(batch), *results], header)

    def batches(finish: Callable[[pa.Table], Any]) -> Iterator[Any]:
        return source.each(request, lambda batch: finish(table_of(batch)))

    write(output, batches, (files.separators if kept.names else None) or Separators())
    for predictor in predictors:
        predictor.gaps.announce()


def _predictor_for(model: Any, new: NewRows, wanted: Wanted) -> tuple[Any, Source]:
    """For a model, or for groups."""
    if isinstance(model, Model):
        predictor, source = predictor_for(model, new, wanted)
        values = (source.rows or math.inf) * len(predictor.design.structure.numerics)
        if values < tuning.COMPILED_PREDICTED_CELLS and not wanted.interval:
            predictor.size = 0  # one product for each value does not repay loading numba
        return predictor, source
    from betahat.many.groups.prediction import GroupPredictor

    return (by_group := GroupPredictor(model, new, wanted)), by_group.source


def _wanted(options: Namespace) -> Wanted:
    if options.level is not None and not options.interval:
        raise BetahatError("--level belongs to an interval. Give --interval too.")
    if options.weights is not None and options.interval != "prediction":
        raise BetahatError("--weights belongs to --interval prediction. Give that too.")
    try:
        weights = options.weights and float(options.weights)
    except ValueError:
        weights = options.weights
    level = 0.95 if options.level is None else options.level
    return Wanted(options.interval, level, weights, options.unseen, options.scale)


def _kept_names(given: list[str], headings: tuple[str, ...]) -> tuple[str, ...]:
    """Text that is exactly a column's name is that column, even if it has a comma."""
    if "all" in given:
        return headings
    lists = ([text] if text in headings else map(str.strip, text.split(",")) for text in given)
    return tuple(dict.fromkeys(name for names in lists for name in names))
