"""Ctrl-C, `kill` and a closed terminal end the process at once, and leave no half-written file.

An exception would not do: it waits for running kernels, and for a read that may never return.
"""

import os
import signal
import socket
import threading
import time
from typing import Any

from betahat.files import discard_unfinished

_PATIENCE = 0.2  # seconds for the main thread to come back from a long call


def stop_on_signals() -> None:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"):  # Windows lacks the last two
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    threading.Thread(target=_watch, args=(reader,), daemon=True).start()


def _stop(number: int, _: Any) -> None:
    """Dying of the signal itself tells a shell to stop its loop too."""
    discard_unfinished()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _watch(reader: socket.socket) -> None:
    """Python runs a handler only on the main thread, and only between its calls."""
    number = reader.recv(1)[0]
    time.sleep(_PATIENCE)
    discard_unfinished()
    os._exit(128 + number)
