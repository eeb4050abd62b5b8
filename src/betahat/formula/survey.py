"""Learn the state of transforms, which share their passes over the data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Kind
from betahat.data.fold import Fold, Source
from betahat.errors import BetahatError
from betahat.formula.evaluation import Evaluator
from betahat.formula.needs import Needs
from betahat.formula.nodes import Node
from betahat.formula.transform import Passes, State, Values


def given_states(transforms: Sequence[Node]) -> dict[str, State]:
    """The states that follow from the options alone."""
    states: dict[str, State] = {}
    for node in transforms:
        if not node.value.learns:
            _advance(node, node.value.learn(), None, states)
    return states


def survey(
    transforms: Sequence[Node], kinds: Mapping[str, Kind], source: Source, frequency: str | None
) -> dict[str, State]:
    """The state of each transform, with each row counted as often as its `frequency` says.

    A transform that holds others waits until they have theirs.
    """
    states = given_states(transforms)
    learners = {node: node.value.learn() for node in transforms if node.value.learns}
    answers: dict[Node, Any] = {}
    while learners:
        folds = {}
        for node in list(learners):  # inner transforms come first
            inner = (part for part in node.operands[0].walk() if part.operation == "transform")
            if all(part.text in states for part in inner):
                fold = _advance(node, learners[node], answers.get(node), states)
                if fold is None:
                    del learners[node]
                else:
                    folds[node] = fold
        if folds:
            answers = _run(folds, kinds, dict(states), source, frequency)
    return states


def _advance(
    node: Node, learner: Passes[State], answer: Any, states: dict[str, State]
) -> Fold[Values, Any] | None:
    """The learner's next fold, or None once it has left its state in `states`."""
    try:
        with np.errstate(all="ignore"):
            return learner.send(answer)
    except StopIteration as finished:
        states[node.text] = tuple(map(float, finished.value))
        return None


def _counts(frequency: Any) -> np.ndarray:
    """Frequencies as integers, 0 where missing. Any that is no count is refused by the fit."""
    return np.ceil(np.nan_to_num(np.asarray(frequency, np.float64)).clip(0, 2**53)).astype(np.int64)


def _run(
    folds: Mapping[Node, Fold[Values, Any]],
    kinds: Mapping[str, Kind],
    states: Mapping[str, State],
    source: Source,
    frequency: str | None,
) -> dict[Node, Any]:
    needs = Needs(kinds)
    for node in folds:
        needs.variable(node)
    if frequency is not None:
        needs.columns[frequency, "number"] = "frequency="

    def summarize(batch: Batch, node: Node, fold: Fold[Values, Any]) -> tuple[int, Any]:
        x = Evaluator(batch, kinds, states).column(node.operands[0])
        values = Values(x, None if frequency is None else _counts(batch.values[frequency]))
        usable = np.isfinite(x.high)
        if values.frequency is not None:
            usable &= values.frequency > 0
        values = values if usable.all() else values.take(usable)
        with np.errstate(all="ignore"):
            return values.nobs, fold.start(values)

    def start(batch: Batch) -> list[tuple[int, Any]]:
        return [summarize(batch, node, fold) for node, fold in folds.items()]

    def merge(earlier: list[Any], later: list[Any]) -> list[tuple[int, Any]]:
        pairs = zip(folds.values(), earlier, later, strict=True)
        return [(a[0] + b[0], fold.merge(a[1], b[1])) for fold, a, b in pairs]

    summaries = source.run(needs.request, Fold(start, merge))
    results = dict(zip(folds, summaries, strict=True))
    for node, (count, _) in results.items():
        if not count:
            raise BetahatError(
                f"{node.text} has nothing to learn from: {node.operands[0].name} is missing or "
                f"infinite in every row{' of positive frequency' * (frequency is not None)}."
            )
    return {node: answer for node, (_, answer) in results.items()}
