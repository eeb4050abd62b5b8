"""The options of the calls that make factors, and the labels of cut() and fillna()."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from betahat.data.labels import Labels, unite
from betahat.data.levels import as_levels
from betahat.errors import BetahatError
from betahat.formula.transform import flag_option, is_number


@dataclass(frozen=True, slots=True)
class Contrast:
    coding: Literal["treatment", "sum"] = "treatment"
    reference: str | int | float | bool | None = None


def is_label(value: object) -> bool:
    return isinstance(value, str | int | float)


def check_levels(option: str, levels: object) -> None:
    if not isinstance(levels, tuple) or not levels or len(set(levels)) < len(levels):
        raise BetahatError(f'{option}= lists each level once, as in {option}=["low", "high"].')
    if len({is_number(level) or type(level) for level in levels}) > 1:
        raise BetahatError(f"{option}= must be all text or all numbers.")


def check_factor(options: Mapping[str, Any]) -> None:
    """Refuse bad options of C()."""
    if not isinstance(options["contrasts"], Contrast):
        raise BetahatError(
            'The contrasts are Treatment, Treatment("level") and Sum, '
            "or by their other names contr.treatment and contr.sum."
        )
    if options["levels"] is not None:
        check_levels("levels", options["levels"])


def references(ref: Any) -> tuple[Any, ...]:
    """The levels that the `ref` of i() names."""
    if ref is None:
        return ()
    levels = (ref,) if is_label(ref) else ref
    check_levels("ref", levels)
    return levels


def interval_names(options: Mapping[str, Any]) -> tuple[str, ...]:
    """The levels of cut(): its `labels`, or else the intervals, such as "(18, 65]"."""
    breaks, labels, right = options["breaks"], options["labels"], flag_option(options, "right")
    listed = isinstance(breaks, tuple) and len(breaks) > 1 and all(map(is_number, breaks))
    if not listed or any(lower >= upper for lower, upper in pairwise(breaks)):
        raise BetahatError("cut() needs a rising list of breaks, as in cut(age, [0, 18, 65, inf]).")
    if labels is None:
        return tuple(f"({a}, {b}]" if right else f"[{a}, {b})" for a, b in pairwise(breaks))
    check_levels("labels", labels)
    if len(labels) != len(breaks) - 1:
        raise BetahatError(f"labels= needs one label for each of the {len(breaks) - 1} intervals.")
    return tuple(map(str, labels))


def interval_numbers(x: np.ndarray, options: Mapping[str, Any]) -> np.ndarray:
    """The interval of cut() that holds each value, counted from 1, or NaN outside them all."""
    breaks = np.array(options["breaks"], x.dtype)
    numbers = np.searchsorted(breaks, x, "left" if options["right"] else "right")
    return np.where((numbers > 0) & (numbers < len(breaks)), numbers, math.nan)


def named(numbers: np.ndarray, levels: tuple[str, ...]) -> Labels:
    """Labels from their numbers, which count `levels` from 1 and are NaN where missing."""
    return Labels(np.nan_to_num(numbers).astype(np.intp) - 1, np.array(levels, object), True)


def filled(labels: Labels, value: str | float) -> Labels:
    """The labels, with `value` where they are missing."""
    levels, (code,) = unite(labels.levels, as_levels((value,)))
    return Labels(np.where(labels.codes < 0, code, labels.codes), levels, labels.declared)
