"""The commands, their options and their help."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

from betahat import __version__
from betahat.cli.messages import say

_OVERVIEW = """\
Least squares that is exact, fast and works at any size."""

_OVERVIEW_END = """\
examples:
  betahat fit sales.csv 'revenue ~ price + region' --save model.json
  betahat predict model.json new.csv -o predictions.csv

Run "betahat COMMAND --help" for a command's options."""

_DESCRIPTIONS = {
    "fit": "Fit a linear model by least squares, and print its summary.",
    "predict": "Write a prediction for each row of the data, beside any columns that are kept.",
    "columns": "List each column's name, its kind and how many of its values are missing.",
    "show": "Print the summary of a saved model.",
    "merge": "Join models of one formula into the model of all their rows, and print it.",
    "table": "Set saved models side by side, and print the table or write it to a file.",
}

_FIT_END = """\
formulas:
  y ~ x + group             text is categorical, and so is C(code)
  log(y) ~ x * z + I(x^2)   functions, interactions and powers
  y ~ 0 + `unit price`      no intercept; back-quotes around an odd name
  y ~ x | firm + year       absorbed effects
  diff(y) ~ lag(x, 2)       lags, by --time and perhaps --panel
  y ~ w | x ~ z             two-stage least squares: z instruments x
  y1 + y2 ~ .               two responses, on every other column

examples:
  betahat fit penguins.csv 'body_mass_g ~ flipper_length_mm + species'
  betahat fit sales/ 'revenue ~ price' --cluster store --report fit.html
  zcat big.csv.gz | betahat fit - 'y ~ x' --vcov HC1 --json"""

_PREDICT_END = """\
--na-values and --decimal default to those that the model was fitted with.

example:
  betahat predict model.json new.csv --keep all -o predictions.xlsx"""

_MERGE_END = """\
example:
  betahat fit january.csv 'y ~ x + region' --save january.json
  betahat fit february.csv 'y ~ x + region' --save february.json
  betahat merge january.json february.json -o both.json"""

_TABLE_END = """\
example:
  betahat table a.json b.json --label educ Education --decimals 3 -o table.xlsx"""

_DATA = (
    "a CSV, Excel, Parquet, Arrow, Stata or .npy file, or several; a folder, glob or URL; "
    "or - for standard input"
)
_MODEL = "a saved fit, or saved moments"
_Formatter = partial(argparse.RawDescriptionHelpFormatter, width=79, max_help_position=28)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=_Formatter, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        say("Error", f"{message[:1].upper()}{message[1:]}. See {self.prog} --help.")
        sys.exit(2)


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="betahat", usage="betahat COMMAND ...", description=_OVERVIEW, epilog=_OVERVIEW_END
    )
    top.add_argument(
        "--version",
        action="version",
        version=f"betahat {__version__}",
        help="show the version and exit",
    )
    top.set_defaults(load=lambda: lambda _: top.print_help())
    commands = top.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, module: str, usage: str, summary: str, end: str = "") -> _Parser:
        """Its function has the same name, in a module that is imported only if it is to run."""
        added = commands.add_parser(
            name,
            prog=f"betahat {name}",
            usage=f"%(prog)s {usage} [options]",
            help=summary,
            description=_DESCRIPTIONS[name],
            epilog=end,
        )
        added.set_defaults(load=lambda: getattr(import_module(f"betahat.cli.{module}"), name))
        return added

    _fit(command("fit", "fit", "DATA FORMULA", "fit a formula to a file", _FIT_END))
    summary = "predict new rows from a saved model"
    _predict(command("predict", "predict", "MODEL DATA", summary, _PREDICT_END))
    summary = "list a file's columns, kinds and missing values"
    _columns(command("columns", "columns", "DATA", summary))
    showing = command("show", "saved", "MODEL", "print a saved model")
    showing.add_argument("model", metavar="MODEL", help=_MODEL)
    _printing(showing)
    summary = "join models fitted on different rows"
    _merge(command("merge", "saved", "MODEL... -o MODEL", summary, _MERGE_END))
    _table(command("table", "table", "MODEL...", "set saved models side by side", _TABLE_END))
    return top


def _fit(command: _Parser) -> None:
    command.add_argument("data", metavar="DATA", nargs="+", help=_DATA)
    command.add_argument("formula", metavar="FORMULA", help="in single quotes: 'y ~ x + group'")

    add = command.add_argument_group("model").add_argument
    add("--weights", metavar="COLUMN", help="weigh each row by it, or by an expression")
    add("--subset", metavar="CONDITION", help="keep the rows where it holds: 'age < 65'")
    add("--frequency", metavar="COLUMN", help="count each row this many times")
    add("--by", metavar="COLUMN", action="append", help="one fit for each group (repeatable)")
    add("--singletons", metavar="RULE", help="rows alone in an effect's level: drop or keep")
    add("--time", metavar="COLUMN", help="for lag(), HAC and DK: the time of each row")
    add("--panel", metavar="COLUMN", help="for lag() and HAC in a panel: the unit of each row")
    add("--method", metavar="NAME", help="with instruments: 2sls (default) or liml")
    add(
        "--singular",
        metavar="RULE",
        help="for collinear terms: drop (default), min_norm or error",
    )

    add = command.add_argument_group("standard errors").add_argument
    add("--vcov", metavar="KIND", help="iid (default), HC0 to HC3, CR1 to CR3, HAC, DK or Conley")
    add("--cluster", metavar="COLUMN", action="append", help="cluster by it (up to three times)")
    add("--lags", metavar="N", type=int, help="for HAC and DK: how many lags")
    add("--coords", metavar="COLUMN", action="append", help="for Conley: latitude, then longitude")
    add("--cutoff", metavar="KM", type=float, help="for Conley: how far dependence reaches")

    add = command.add_argument_group("wild bootstrap").add_argument
    add("--bootstrap", metavar="TEST", action="append", help="such as 'x = 0' (repeatable)")
    add("--reps", metavar="N", type=int, help="how many draws (default: 9999)")
    add("--seed", metavar="N", type=int, help="of the draws (default: 0)")
    add("--level", metavar="P", type=float, help="of its interval (default: 0.95)")
    add("--signs", metavar="KIND", help="rademacher (default) or webb")

    add = _printing(command)
    add("--report", metavar="FILE", help="write one HTML page with plots and diagnostics")
    add("--save", metavar="FILE", help="save the model as JSON: sums, and not the data")
    _reading(command)


def _predict(command: _Parser) -> None:
    command.add_argument("model", metavar="MODEL", help=_MODEL)
    command.add_argument("data", metavar="DATA", nargs="+", help=_DATA)
    add = command.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", help="a .csv, .parquet or .xlsx (default: print CSV)")
    add("--keep", metavar="COLUMNS", action="append", help="copy these, as in id,date; or all")
    add(
        "--scale",
        metavar="SCALE",
        choices=("model", "response"),
        default="model",
        help="model (default), or response to undo a logarithm",
    )
    add(
        "--interval",
        metavar="KIND",
        choices=("confidence", "prediction"),
        help="confidence (for the mean) or prediction (for one new observation)",
    )
    add("--level", metavar="P", type=float, help="of the interval (default: 0.95)")
    add("--weights", metavar="W", help="of a new observation: a number or a column")
    add(
        "--unseen",
        metavar="RULE",
        choices=("nan", "error"),
        default="nan",
        help="for a row with no estimate: nan (default) or error",
    )
    _reading(command)


def _columns(command: _Parser) -> None:
    command.add_argument("data", metavar="DATA", nargs="+", help=_DATA)
    command.add_argument("--json", action="store_true", help="print one JSON object instead")
    _reading(command)


def _merge(command: _Parser) -> None:
    command.add_argument("models", metavar="MODEL", nargs="+", help="saved fits or moments")
    add = _printing(command)
    add("-o", "--output", metavar="FILE", required=True, help="where to save the joined model")


def _table(command: _Parser) -> None:
    command.add_argument("models", metavar="MODEL", nargs="+", help="saved fits or moments")
    add = command.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", help=".tex, .md, .html, .csv or .xlsx (default: print)")
    add("--digits", metavar="N", type=int, help="significant digits (default: 4)")
    add("--decimals", metavar="N", type=int, help="decimal places instead")
    add("--stars", metavar="LEVELS", help="p-values (default: 0.05,0.01,0.001), or none")
    add(
        "--intervals",
        metavar="P",
        type=float,
        nargs="?",
        const=0.95,
        help="in place of standard errors (default: 0.95)",
    )
    add("--caption", metavar="TEXT", help="above the table")
    add("--note", metavar="TEXT", help="under the table")

    add = partial(command.add_argument_group("contents (repeatable)").add_argument, action="append")
    add("--keep", metavar="TERM", help="show only this term, or those that match a pattern")
    add("--drop", metavar="TERM", help="leave it out")
    add("--heading", metavar="TEXT", help="of each column in turn")
    add("--label", metavar=("NAME", "TEXT"), nargs=2, help="what to call a term or a response")
    add("--row", metavar=("NAME", "CELL"), nargs="+", help="add a row: --row Controls No Yes")
    add("--statistics", metavar="NAME", help="show only these under the coefficients")


def _printing(command: _Parser) -> Callable[..., Any]:
    """Add the options for printing, and return `add_argument` of their group."""
    group = command.add_argument_group("output")
    add = group.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print one JSON object in place of the summary")
    add("--csv", action="store_true", help="print the coefficients as CSV instead")
    add("--explain", action="store_true", help="after the summary, derive the fit step by step")
    return group.add_argument


def _reading(command: _Parser) -> None:
    add = command.add_argument_group("reading (needed only where a file leaves doubt)").add_argument
    add("--sep", metavar="CHARACTER", help=r"between fields, such as ';' or '\t'")
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")
    add("--sheet", metavar="NAME", help="a workbook's sheet, or its position from 0")
    add("--na-values", metavar="TEXT", action="append", help="means a missing value (repeatable)")
    add("--skip", metavar="LINES", help="leave out lines or sheet rows, such as 2-3,1141-")
    add("--dayfirst", action="store_const", const=True, help="03/04/2024 is in April")
    add("--no-dayfirst", dest="dayfirst", action="store_const", const=False, help="it is in March")

    add = command.add_argument_group("running").add_argument
    add("--threads", metavar="N", type=int, help="default: one for each core")
    add("--progress", action="store_const", const=True, help="show a bar, even when piped")
    add("--no-progress", dest="progress", action="store_const", const=False, help="never show one")
