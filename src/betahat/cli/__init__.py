"""The `betahat` command. Results go to standard output, and all else to standard error."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

from betahat.cli.arguments import parser
from betahat.cli.messages import say
from betahat.cli.signals import stop_on_signals
from betahat.errors import BetahatError

_CLOSED_PIPE = 141  # what a shell reports of a program that SIGPIPE stopped


def main() -> int:
    """The whole process."""
    stop_on_signals()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return run(sys.argv[1:])
        finally:
            gc.freeze()  # collecting the libraries' objects at exit is a twentieth of a small fit
            sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit flushes again
        if isinstance(error, BrokenPipeError):
            return _CLOSED_PIPE
        say("Error", f"The output cannot be written: {error.strerror or error}.")
        return 1


def run(arguments: Sequence[str]) -> int:
    """One command, and its exit status."""
    options = parser().parse_args(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say("Warning", str(message))
        try:
            options.command(options)
        except BetahatError as error:
            say("Error", str(error))
            return 1
        except MemoryError:
            say("Error", "There is not enough memory. Fit fewer terms, or lower --threads.")
            return 1
    return 0
