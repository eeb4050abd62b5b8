"""A progress bar on standard error."""

import time
from collections.abc import Callable

from betahat.numerics import tuning
from betahat.terminal import erase, is_watched, write

_INTERVAL = 0.1


class ProgressBar:
    """One line, which is redrawn as the rows go by."""

    def __init__(self, forced: bool | None, total: Callable[[], int | None]) -> None:
        self._forced, self._total = forced, total
        self._started = time.monotonic()
        delays = {None: tuning.SECONDS_BEFORE_PROGRESS, True: 0, False: float("inf")}
        self._due = self._started + delays[forced]
        self._width = 0  # of the line on show

    def show(self, rows: int) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        if self._forced or is_watched():
            self._draw(rows, self._total())
            self._due = now + _INTERVAL
        else:
            self._due = float("inf")

    def close(self, rows: int, finished: bool) -> None:
        """Erase the bar, unless it was asked for."""
        if self._width and self._forced:
            self._draw(rows, rows if finished else self._total())
            write("\n")
        elif self._width:
            erase(self._width)

    def _draw(self, rows: int, total: int | None) -> None:
        from rich.console import Console
        from rich.progress_bar import ProgressBar as Bar
        from rich.table import Table

        elapsed = time.monotonic() - self._started
        line = Table.grid(padding=(0, 1))
        if total and 0 < rows <= total:
            left = elapsed * (total - rows) / rows
            text = f"{rows:,} rows, {rows / total:.0%}, {_clock(left)} left"
            line.add_row(text, Bar(total, rows, width=30))
        else:
            line.add_row(f"{rows:,} rows in {_clock(elapsed)}")
        console = Console(stderr=True, force_jupyter=False)
        width = min(max(self._width, 75), console.width - 1)
        with console.capture() as captured:
            console.print(line, width=width, no_wrap=True)
        erase(self._width)
        write(captured.get().partition("\n")[0])
        self._width = width


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"
