"""The result of `ols_by`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.errors import BetahatError
from betahat.many.groups.fitting import GroupModels
from betahat.results.fit import Fit
from betahat.results.many import ManyFits
from betahat.views.numbers import counted

if TYPE_CHECKING:
    import pandas as pd


class Groups(ManyFits, Mapping[Any, Fit]):
    """Frames with a row for each group, and a mapping from a group's label to its whole Fit.

    With several `by` columns a label is a tuple. A group with no usable row has NaN in the frames,
    and is not in the mapping.
    """

    models: GroupModels

    def __init__(self, models: GroupModels) -> None:
        super().__init__()
        self.models = models

    @cached_property
    def _index(self) -> pd.Index:
        import pandas as pd

        by, keys = self.models.partition.by, self.models.partition.keys
        if len(by) == 1:
            return pd.Index(self.models.labels[by[0]], name=by[0])
        return pd.MultiIndex([key.levels for key in keys], [key.codes for key in keys], names=by)

    @property
    def stats(self) -> pd.DataFrame:
        """A Fit's numbers by their names: `nobs`, `df_resid`, `rank`, `rss`, `sigma`, `r2`, ..."""
        import pandas as pd

        if "stats" not in self._frames:
            self._frames["stats"] = pd.DataFrame(self.models.statistics, self._index)
        return self._frames["stats"].copy(deep=False)

    @property
    def nobs(self) -> pd.Series:
        """Rows used in each group, each counted by its frequency."""
        return self._frame("nobs").astype(np.int64)

    @property
    def r2(self) -> pd.Series:
        """Each group's R-squared."""
        return self._frame("r2").copy()

    def _position(self, label: Any) -> int | None:
        from pandas.errors import InvalidIndexError

        try:
            position = self._index.get_loc(label)
        except (KeyError, TypeError, InvalidIndexError):
            return None
        whole = isinstance(position, int | np.integer)  # a part of a label gives a range
        return int(position) if whole and self.models.fits.nobs[position] else None

    def __contains__(self, label: object) -> bool:
        return self._position(label) is not None

    def __getitem__(self, label: Any) -> Fit:
        position = self._position(label)
        if position is None:
            raise NoSuchGroup(
                f"No group with a usable row has the label {label!r:.80}. The first that has is "
                f"{next(iter(self))!r:.80}."
            )
        return Fit(self.models.model(position))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._index[self.models.fits.nobs > 0])

    def __len__(self) -> int:
        return int(np.count_nonzero(self.models.fits.nobs))

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __reduce__(self) -> tuple[type, tuple[GroupModels]]:
        return Groups, (self.models,)

    def __repr__(self) -> str:
        models = self.models
        groups, rows = counted(len(self._index), "group"), counted(int(self.nobs.sum()), "row")
        heading = f"{models.design.formula}, by {', '.join(models.partition.by)}: {groups}, {rows}"
        return self._describe(heading)


class NoSuchGroup(BetahatError, KeyError):
    """A refusal that is also what a mapping must raise."""

    __str__ = BetahatError.__str__
