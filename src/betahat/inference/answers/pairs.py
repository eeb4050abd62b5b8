"""Differences between answers: each earlier one less each later one."""

from itertools import combinations
from math import comb

import numpy as np

from betahat.errors import BetahatError, check_choice
from betahat.inference.answers.answer import Answer, Key, check_size
from betahat.inference.answers.multiplicity import ADJUSTMENTS, Adjustment

_NOTES = {
    "tukey": "p-values and intervals are Tukey's, for all the pairs{} together.",
    "holm": "p-values are Holm's and intervals Bonferroni's, for all the pairs{} together.",
    "none": "none, so each p-value and interval holds for its own pair alone.",
}


def pairs(answer: Answer, adjust: str = "tukey") -> Answer:
    check_choice("adjust", adjust, ADJUSTMENTS)
    within = [key for at, key in enumerate(answer.keys) if at not in answer.compared]
    groups: dict[tuple[object, ...], list[int]] = {}
    for row in range(len(answer.rows)):
        groups.setdefault(tuple(key.labels[row] for key in within), []).append(row)
    count = sum(comb(len(group), 2) for group in groups.values())
    if not count or answer.kind == "difference":
        raise BetahatError(
            "pairs() compares two or more means, slopes or estimates, as in "
            "fit.means('region').pairs() or fit.slopes('x', by='region').pairs()."
        )
    check_size(count, answer.rows.shape[1])
    earlier: list[int] = []
    later: list[int] = []
    families = []
    for group in groups.values():
        start = len(earlier)
        for first, second in combinations(group, 2):
            earlier.append(first)
            later.append(second)
        # As emmeans does, a family counts only the means that have an estimate.
        known = sum(row not in answer.reasons for row in group)
        families.append((np.arange(start, len(earlier)), known if known > 1 else len(group)))

    labels = [_bracketed(label) for label in answer.labels(answer.compared)]
    both = list(zip(earlier, later, strict=True))
    name = ", ".join(answer.keys[at].name for at in answer.compared)
    keys = [Key(key.name, [key.labels[row] for row in earlier]) for key in within]
    keys.append(Key(name, [f"{labels[first]} - {labels[second]}" for first, second in both]))
    notes = {topic: text for topic, text in answer.notes.items() if topic != "Absorbed effects"}
    scope = f" within each {', '.join(key.name for key in within)}" * (len(groups) > 1)
    return Answer(
        answer.model,
        "difference",
        f"Differences in {answer.title[0].lower()}{answer.title[1:]}",
        tuple(keys),
        answer.rows[earlier] - answer.rows[later],
        (len(within),),
        notes | {"Adjustment": _NOTES[adjust].format(scope)},
        {
            at: answer.undefined[row]
            for at, pair in enumerate(both)
            for row in pair
            if row in answer.undefined
        },
        adjustment=Adjustment(adjust, tuple(families)),
    )


def _bracketed(label: str) -> str:
    return f"({label})" if any(mark in label for mark in (" - ", " + ", ", ")) else label
