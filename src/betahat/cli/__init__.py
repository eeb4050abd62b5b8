"""The `betahat` command. Results go to standard output, and all else to standard error."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence

from betahat.cli.arguments import parser
from betahat.cli.messages import say
from betahat.cli.signals import stop_on_signals
from betahat.errors import BetahatError

_CLOSED_PIPE = 141  # what a shell reports of a program that SIGPIPE stopped


def main() -> int:
    """The exit status of the process, which runs the command in `sys.argv`."""
    stop_on_signals()
    gc.disable()  # while modules load, it would search them for garbage again and again
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return run(sys.argv[1:], _collect_from_now)
        finally:
            gc.freeze()  # skips the collection at exit, which is 5% of a small fit's time
            sys.stdout.flush()
    except OSError as error:
        # Python flushes again at exit, which would fail in the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _CLOSED_PIPE
        say("Error", f"The output cannot be written: {error.strerror or error}.")
        return 1


def _collect_from_now() -> None:
    gc.freeze()
    gc.enable()


def run(arguments: Sequence[str], loaded: Callable[[], None] = lambda: None) -> int:
    """The exit status of one command, whose warnings and refusals are printed as lines."""
    options = parser().parse_args(arguments)
    command = options.load()
    loaded()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say("Warning", message)
        try:
            command(options)
        except BetahatError as error:
            say("Error", error)
            return 1
        except MemoryError:
            say("Error", "There is not enough memory. Fit fewer terms, or lower --threads.")
            return 1
    return 0
