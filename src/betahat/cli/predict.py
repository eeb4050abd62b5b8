"""`betahat predict`, which writes each batch's predictions as it reads the batch."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from betahat.cli.formats import csv_line
from betahat.cli.paths import check_outputs, data_of
from betahat.cli.saved import load_models
from betahat.errors import BetahatError
from betahat.files import replacing
from betahat.inference.prediction.new_rows import NewRows
from betahat.inference.prediction.predictor import Wanted, predictor_for
from betahat.sources import as_source

# Predicts each batch, and hands its Arrow table to the given function on the same thread.
_Batches = Callable[[Callable[[Any], Any]], Iterator[Any]]


def predict(options: Namespace) -> None:
    """Write one row of predictions for each row of the data, NaN where incomplete."""
    output = None if options.output == "-" else options.output
    write = _WRITERS.get(os.path.splitext(output)[1].lower()) if output else _write_csv
    if write is None:
        raise BetahatError(f"-o takes a name that ends in .csv or .parquet, not {output!r}.")
    if options.level is not None and not options.interval:
        raise BetahatError("--level belongs to an interval. Give --interval too.")
    if options.weights is not None and options.interval != "prediction":
        raise BetahatError("--weights belongs to --interval prediction. Give that too.")
    check_outputs({"-o": output}, options.data, [options.model])
    models, level = load_models(options.model), 0.95 if options.level is None else options.level

    shares_terminal = output is None and sys.stdout.isatty()
    progress = False if shares_terminal else options.progress
    new = NewRows(as_source(data_of(options), options.threads, progress))
    wanted = Wanted(options.interval, level, _number_or_name(options.weights), options.unseen)
    predictors, names = [], []
    for model in models:
        predictor, source = predictor_for(model, new, wanted)
        predictors.append(predictor)
        names += [f"{model.response}_{n}" if len(models) > 1 else n for n in predictor.names]

    def batches(finish: Callable[[Any], Any]) -> Iterator[Any]:
        return source.each(
            predictors[0].design.request,
            lambda batch: finish(_table(names, [predictor(batch) for predictor in predictors])),
        )

    if output is None:
        write(sys.stdout.buffer, names, batches)
    else:
        with replacing(output) as file:
            write(file, names, batches)
    for predictor in predictors:
        predictor.gaps.announce()


def _number_or_name(text: str | None) -> float | str | None:
    try:
        return text and float(text)
    except ValueError:
        return text


def _table(names: list[str], results: list[np.ndarray]) -> Any:
    import pyarrow as pa

    # pa.array would import pandas.
    column = partial(pa.Array.from_buffers, pa.float64(), len(results[0]))
    vectors = (np.ascontiguousarray(vector) for matrix in results for vector in matrix.T)
    return pa.Table.from_arrays([column([None, pa.py_buffer(each)]) for each in vectors], names)


def _write_csv(file: BinaryIO, names: list[str], batches: _Batches) -> None:
    """Write CSV with NaN for a missing value, because readers would skip an empty line."""
    import pyarrow as pa
    from pyarrow import csv

    def as_lines(table: Any) -> bytes:
        lines = pa.BufferOutputStream()
        csv.write_csv(table, lines, csv.WriteOptions(include_header=False))
        return bytes(lines.getvalue()).replace(b"nan", b"NaN")

    header = f"{csv_line(names)}\n".encode()  # held back, so that an early refusal prints nothing
    for lines in batches(as_lines):
        file.write(header + lines)
        header = b""


def _write_parquet(file: BinaryIO, names: list[str], batches: _Batches) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    schema = pa.schema([(name, pa.float64()) for name in names])
    with parquet.ParquetWriter(file, schema, use_dictionary=False) as writer:
        for table in batches(lambda table: table):
            writer.write_table(table)


_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet}
