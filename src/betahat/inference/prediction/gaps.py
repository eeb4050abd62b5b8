"""Complete rows that have no estimate. They are NaN under one warning, or else refused."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from betahat.data.design import Design
from betahat.data.labels import spell
from betahat.data.rows import BEYOND_BOUNDS, Rows
from betahat.errors import BetahatError, Option, listing, warn
from betahat.formula import spell_effect
from betahat.sums.basis import DesignRows

UNSEEN = ("nan", "error")  # what can become of them
_MOST_CAUSES = 6  # that a warning lists


class Gap(NamedTuple):
    """The rows of one batch that one cause leaves without an estimate."""

    cause: str  # follows "has": "a level of 'zone' that the fit never saw"
    rows: np.ndarray  # a mask over the batch
    example: str = ""  # of the first such row


def find_gaps(
    design: Design, rows: DesignRows, broken: np.ndarray | None = None, aliased: Sequence[str] = ()
) -> Iterator[Gap]:
    """Each cause that applies to some row. `broken` rows break the `aliased` terms' relations."""
    complete = rows.complete
    yield from gaps_of_terms(design, complete, rows.unseen)
    if (apart := rows.disconnected()) is not None and apart.any():
        cause = f"levels of {listing(design.effects)} that no fitted rows connect"
        if design.slopes:
            variables = listing(dict.fromkeys(variable for _, variable in design.slopes))
            unfitted = f"a value of {variables} that the fitted slopes do not reach"
            cause = f"{unfitted}, or {cause}" if design.effects[1:] else unfitted
        yield Gap(cause, _over_batch(complete, apart))
    if broken is not None and broken.any():
        cause = f"values unlike any fitted row's in the aliased {listing(aliased)}"
        yield Gap(cause, _over_batch(complete, broken))


def gaps_of_terms(
    design: Design, complete: Rows, unseen: Mapping[str, np.ndarray]
) -> Iterator[Gap]:
    """Values beyond a term's bounds, and the complete rows with an `unseen` level, by factor."""
    for reason, outside in complete.reasons:
        if reason.startswith(BEYOND_BOUNDS):
            yield Gap(f"a value {reason}", outside)
    for name, rows in unseen.items():
        yield _unseen_level(design, name, _over_batch(complete, rows), complete)


def _over_batch(complete: Rows, marked: np.ndarray) -> np.ndarray:
    return complete.spread(marked) == 1


def _unseen_level(design: Design, name: str, unseen: np.ndarray, complete: Rows) -> Gap:
    block, first = complete.block, [unseen.argmax()]
    cause = f"a level of {name!r} that the fit never saw"
    if name in design.effects:
        labels = block.labels[name]
        level = spell_effect(design, name, labels.levels[labels.codes[first]])
        cause += " or dropped as a singleton"
    else:
        labels = block.factors[[factor.name for factor in design.structure.factors].index(name)]
        level = spell(labels.levels[labels.codes[first]])
    return Gap(cause, unseen, f"{level[0]!r:.80}")


class Gaps:
    """Counts them over the batches of one pass, each row under the first cause that applies.

    A `lazy` result has no end at which to count, so it warns when a task first meets one.
    """

    def __init__(self, unseen: str = "nan", lazy: bool = False) -> None:
        self._refuse, self.lazy = unseen == "error", lazy
        self._found: list[tuple[str, int, str]] = []  # threads may append to a list

    def blank(self, results: np.ndarray, gaps: Iterator[Gap], complete: Rows) -> np.ndarray:
        """Results for the complete rows, spread over their batch, with NaN at the gaps."""
        results, taken = complete.spread(results), np.zeros(complete.block.size, bool)
        for cause, rows, example in gaps:
            if self._refuse:
                raise BetahatError(
                    f"There is no estimate at {complete.block.where(int(rows.argmax()))}, which "
                    f"has {cause}{example and f' ({example})'}. Leave such rows out, or pass ",
                    Option("unseen", "nan"),
                    " to make them NaN.",
                )
            if count := int(np.count_nonzero(rows & ~taken)):
                results[rows], taken = np.nan, taken | rows
                self._note(cause, count, example)
        return results

    def _note(self, cause: str, count: int, example: str) -> None:
        if not self.lazy:
            self._found.append((cause, count, example))
        elif not self._found:
            self._found.append((cause, count, example))
            warn(f"Some of the rows have no estimate, and are NaN: {_clause(cause, example)}.")

    def merge(self, later: "Gaps") -> "Gaps":
        both = copy(self)
        both._found = self._found + later._found
        return both

    @property
    def counts(self) -> dict[str, int]:
        """Rows by cause, the commonest first."""
        totals = Counter[str]()
        for cause, count, _ in sorted(self._found):
            totals[cause] += count
        return dict(totals.most_common())

    def announce(self, fate: str = "are NaN") -> None:
        """Warn of all that the pass found, if it found any."""
        if self.lazy or not self._found:
            return
        counts = self.counts
        examples = {cause: example for cause, _, example in sorted(self._found)}
        clauses = [f"{n:,} with {_clause(cause, examples[cause])}" for cause, n in counts.items()]
        if len(clauses) > _MOST_CAUSES:
            clauses[_MOST_CAUSES:] = [f"and {len(clauses) - _MOST_CAUSES:,} more causes"]
        total = sum(counts.values())
        warn(f"{total:,} of the rows have no estimate, and {fate}: {'; '.join(clauses)}.")


def _clause(cause: str, example: str) -> str:
    return f"{cause}, such as {example}" if example else cause
