"""Any fit for each group: the rows are dealt out once, and each group's are fitted as by `ols`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from betahat.data.dataset import Dataset
from betahat.data.rows import NoRowsLeft
from betahat.errors import BetahatError, BetahatWarning, Option, collected_warnings, warn
from betahat.inference.fitting import fit_models
from betahat.inference.model import Model
from betahat.inference.prediction.log_scale import smearing_to_save
from betahat.inference.vcov.covariance import Vcov
from betahat.many.fits import LACKS_LEVEL, in_some
from betahat.many.groups.dealing import DealtRows
from betahat.many.groups.keys import GroupKeys
from betahat.many.groups.models import GroupModels, one_group
from betahat.many.groups.source import GroupSource, Partition
from betahat.many.groups.stacking import stack
from betahat.sums.equations import require_some

UNFITTED = "in a group that cannot be fitted"  # a reason for dropping rows
_MOST_CAUSES = 6  # that the warning lists

Message = tuple[str | Option, ...]


class ModelsByGroup(Protocol):
    def __getitem__(self, group: int, /) -> Model: ...


@dataclass(frozen=True, eq=False)
class SeparateGroups(GroupModels):
    models: ModelsByGroup

    def model(self, group: int) -> Model:
        return self.models[group]


def fit_separately(dataset: Dataset, vcov: Vcov, threads: int | None) -> list[SeparateGroups]:
    """One for each response. A group that `ols` would refuse is NaN, unless all of them are."""
    vcov.check(dataset)
    dataset = dataset.surveyed()
    design = one_group(dataset.design)
    dealt = DealtRows(dataset, design.request)
    keys, partition = dealt.keys, Partition(dataset.source, dealt.keys)
    require_some(len(keys), dealt.dropped)
    fitted: dict[int, Sequence[Model]] = {}
    failed: dict[int, Message] = {}
    warned: list[tuple[int, Message]] = []
    dropped = dealt.dropped.copy()
    for group, size in enumerate(dealt.sizes.tolist()):
        source = GroupSource(partition, group, size)
        try:
            with source.reading(dealt, threads), collected_warnings() as warnings:
                fitted[group] = _fit(Dataset(source, design), vcov)
        except BetahatError as error:
            failed[group] = error.parts
            dropped.update(error.dropped if isinstance(error, NoRowsLeft) else {UNFITTED: size})
        else:
            dropped.update(fitted[group][0].dropped)
            warned += [(group, warning.parts) for warning in warnings]
    if not fitted:
        require_some(dropped[UNFITTED], dropped)
        raise BetahatError(f"No group can be fitted. In {keys.spelled(0)}: ", *failed[0])

    causes = {group: str(BetahatWarning(*parts)) for group, parts in failed.items()}
    counts, results = dict(sorted(dropped.items())), []
    for at in range(design.structure.responses):
        models = {group: each[at] for group, each in fitted.items()}
        fits, lacks_level = stack(models, len(keys))
        results.append(
            SeparateGroups(design, at, vcov, keys, fits, counts, causes, dataset.source, models)
        )
    warned += [(group, (f"{LACKS_LEVEL}.",)) for group in np.flatnonzero(lacks_level).tolist()]
    _warn_once(keys, failed, warned)
    return results


def _fit(data: Dataset, vcov: Vcov) -> Sequence[Model]:
    models = fit_models(data, vcov)
    for model in models:
        smearing_to_save(model)  # now, since later it would take a pass for each group
    return models


def _warn_once(
    keys: GroupKeys, failed: dict[int, Message], warned: list[tuple[int, Message]]
) -> None:
    """Messages that begin alike are counted together, and the first stands for them all."""
    groups: dict[tuple[str, ...], set[int]] = {}
    firsts: dict[tuple[str, ...], tuple[int, Message]] = {}
    refusals = [
        (group, ("there is no fit, so all is NaN. ", *why)) for group, why in failed.items()
    ]
    for group, message in (*refusals, *warned):
        words = re.findall(r"[A-Za-z]+", str(BetahatWarning(*message)))
        kind = tuple(words[: 11 if group in failed else 4])
        firsts.setdefault(kind, (group, message))
        groups.setdefault(kind, set()).add(group)
    parts: list[str | Option] = []
    for kind, (group, (start, *rest)) in list(firsts.items())[:_MOST_CAUSES]:
        start = start[0].lower() + start[1:] if isinstance(start, str) else start
        where = in_some(len(groups[kind]), len(keys), "groups", keys.spelled(group))
        parts += [" " * bool(parts), f"{where}, ", start, *rest]
    if len(firsts) > _MOST_CAUSES:
        parts.append(f" There are {len(firsts) - _MOST_CAUSES:,} more causes.")
    if parts:
        warn(*parts)
