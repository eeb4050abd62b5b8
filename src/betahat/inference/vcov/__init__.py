"""The covariances, a file for each kind. A new kind is a `Vcov`, listed in `KINDS`."""

from typing import Any

from betahat.data.lags import NO_TIMELINE, Timeline
from betahat.errors import BetahatError, Option, check_choice
from betahat.inference.vcov.classical import CLASSICAL, Classical
from betahat.inference.vcov.clustered import Clustered
from betahat.inference.vcov.conley import Conley
from betahat.inference.vcov.covariance import Vcov
from betahat.inference.vcov.driscoll_kraay import DriscollKraay
from betahat.inference.vcov.few_clusters import FewClusters
from betahat.inference.vcov.heteroskedastic import Heteroskedastic
from betahat.inference.vcov.newey_west import NeweyWest

_CLASSES: tuple[type[Vcov], ...] = (
    Classical,
    Heteroskedastic,
    NeweyWest,
    DriscollKraay,
    Conley,
    Clustered,
    FewClusters,
)
KINDS = {kind: each for each in _CLASSES for kind in each.KINDS}
OPTIONS = tuple(dict.fromkeys(name for each in _CLASSES for name in each.option_names()))
_BY_FOLDED = {kind.casefold(): kind for kind in KINDS} | {"cr1": "cluster"}


def _kind_named(vcov: Any) -> str:
    kind = _BY_FOLDED.get(vcov.casefold(), vcov) if isinstance(vcov, str) else vcov
    check_choice("vcov", kind, [*KINDS, "CR1"])
    return kind


def takes_clusters(vcov: Any) -> bool:
    return vcov is not None and "cluster" in KINDS[_kind_named(vcov)].option_names()


def choose(vcov: Any = None, timeline: Timeline = NO_TIMELINE, **options: Any) -> Vcov:
    """The covariance that a call's options ask for. An option that is None was not given.

    The `timeline` of a formula's lags gives `panel` and `time` to the kinds that take them. Other
    kinds pass over those two where lags use them, or where together they declare a panel.
    """
    given = {name: value for name, value in options.items() if value is not None}
    if vcov is None and not given:
        return CLASSICAL
    if vcov is None:
        vcov = "cluster" if "cluster" in given else "iid"
    kind = _kind_named(vcov)
    declared = timeline.names or given.keys() >= {*Timeline._fields}
    for name, column in timeline._asdict().items() if declared else ():
        column = given.pop(name, column)
        if column is not None and name in KINDS[kind].option_names():
            given[name] = column
    for name in given:
        if name not in KINDS[kind].option_names():
            takers = [other for other, each in KINDS.items() if name in each.option_names()]
            misplaced = f" does not apply to {kind} errors. Leave it out, or pass "
            raise BetahatError(Option(name, given[name]), misplaced, Option("vcov", *takers), ".")
    return KINDS[kind](kind, **given)
