"""Sources that add shifted columns to each batch, so that nothing downstream knows of lags."""

from collections.abc import Iterable

from betahat.data.fold import Source
from betahat.data.lags import Timeline, shifted_in
from betahat.errors import BetahatError, Option
from betahat.lags.source import LaggedSource


def without_lags(source: Source) -> Source:
    """The source of the data's own columns. Call it before the first pass."""
    return source.origin if isinstance(source, LaggedSource) else source


def with_lags(source: Source, names: Iterable[str], timeline: Timeline) -> Source:
    """A source that has the named columns, of which some may be `Shifted`."""
    shifted = shifted_in(names)
    if not shifted:
        return source
    if timeline.time is None:
        raise BetahatError(
            f"{shifted[0]} needs the column of periods: pass ",
            Option("time", "year"),
            ", and for a panel ",
            Option("panel", "firm"),
            " too. The order of the rows is never taken for the order of time.",
        )
    if timeline.panel == timeline.time:
        raise BetahatError(
            Option("panel", timeline.panel), " is the time as well. For one series, leave it out."
        )
    if source.distributed:
        from betahat.lags.engines import EngineLags

        return EngineLags(source, timeline)
    from betahat.lags.local import LocalLags

    return LocalLags(source, timeline)
