"""The lines that the user asked to skip, and the numbering of the others in messages."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from betahat.errors import BetahatError, Option

SKIPPED = "skipped line"  # the reason in `dropped`


@dataclass(frozen=True, slots=True)
class Skip:
    """Ranges of lines, counted from 1, in order and apart. The last may have no end."""

    ranges: tuple[tuple[int, float], ...] = ()
    only: bool = False  # every other row is an observation, whatever it looks like

    @classmethod
    def parse(cls, given: object) -> "Skip":
        """From "2-3,12-", "only 2-3", "none", a line's number, or several of these."""
        if given is None:
            return cls()
        items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        text = ",".join(map(str, items)).strip()
        only = text == "none" or text.startswith("only ")
        ranges: list[tuple[int, float]] = []
        for part in [] if text in ("", "none") else text.removeprefix("only ").split(","):
            found = re.fullmatch(r" *([1-9][0-9]{0,14}) *(?:- *([0-9]{0,15}))? *", part)
            if not found or int(found[2] or found[1]) < int(found[1]):
                raise BetahatError(
                    Option("skip", given),
                    " names no lines. Count them from 1, as in ",
                    Option("skip", "2-3,1141-"),
                    ".",
                )
            last = math.inf if found[2] == "" else int(found[2] or found[1])
            ranges.append((int(found[1]), last))
        return cls(_joined(ranges), only)

    def __str__(self) -> str:
        return "only " * self.only + ",".join(
            str(first) if first == last else f"{first}-{'' if last == math.inf else last}"
            for first, last in self.ranges
        )

    def mask(self, first_line: int, count: int) -> np.ndarray:
        """Which of `count` consecutive lines are skipped."""
        skipped = np.zeros(count, bool)
        for first, last in self.ranges:
            stop = min(max(last + 1 - first_line, 0), count)
            skipped[max(first - first_line, 0) : int(stop)] = True
        return skipped

    def in_file(self, line: int) -> int:
        """The file's own number for a line that was counted without the skipped ones."""
        for first, last in self.ranges:
            if first <= line and last < math.inf:
                line += int(last) + 1 - first
        return line


def _joined(ranges: Iterable[tuple[int, float]]) -> tuple[tuple[int, float], ...]:
    joined: list[tuple[int, float]] = []
    for first, last in sorted(ranges):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
        else:
            joined.append((first, last))
    return tuple(joined)


@dataclass(frozen=True, slots=True)
class Lines:
    """The lines of a file or rows of a sheet. Its methods count from 1, without skipped ones."""

    name: str
    skip: Skip
    unit: str = "line"

    def place(self, line: int) -> str:
        return f"{self.unit} {self.skip.in_file(line):,} of {self.name}"

    def skipping(self, line: int, to_end: bool = False) -> Option:
        """The option that leaves out this line too."""
        first = self.skip.in_file(line)
        ranges = _joined([*self.skip.ranges, (first, math.inf if to_end else first)])
        return Option("skip", str(Skip(ranges, self.skip.only)))

    def doubt(self, line: int, finding: str, to_end: bool = False) -> BetahatError:
        """The refusal of a row that may not be an observation."""
        return BetahatError(
            f"In {self.place(line)}, {finding}. Leave it out with ",
            self.skipping(line, to_end),
            ", adding any others like it. If all the rows are observations, pass ",
            Option("skip", f"only {self.skip}" if self.skip.ranges else "none"),
            ".",
        )
