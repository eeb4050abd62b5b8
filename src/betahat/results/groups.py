"""The result of `ols_by`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.data.labels import MONTHS
from betahat.errors import BetahatError
from betahat.inference.distributions import t_multiplier
from betahat.inference.prediction.predictor import Wanted
from betahat.many.groups.models import GroupModels
from betahat.many.groups.prediction import own_group_rows, predict_groups
from betahat.results.fit import Fit
from betahat.results.many import ManyFits
from betahat.views.numbers import counted

if TYPE_CHECKING:
    import pandas as pd

    from betahat.results.fit import ByRow


class Groups(ManyFits, Mapping[Any, Fit]):
    """Frames with a row for each group, and a mapping from a group's label to its whole Fit.

    With several `by` columns a label is a tuple. A group that cannot be fitted has NaN in the
    frames, and is not in the mapping.
    """

    models: GroupModels

    def __init__(self, models: GroupModels) -> None:
        super().__init__()
        self.models = models

    @cached_property
    def _index(self) -> pd.Index:
        import pandas as pd

        by, keys = self.models.keys.by, self.models.keys.columns
        if len(by) == 1:
            return pd.Index(self.models.keys.labels[by[0]], name=by[0], copy=False)
        return pd.MultiIndex([key.levels for key in keys], [key.codes for key in keys], names=by)

    @property
    def stats(self) -> pd.DataFrame:
        """A Fit's numbers by their names: `nobs`, `df_resid`, `rank`, `rss`, `sigma`, `r2`, ..."""
        import pandas as pd

        if "stats" not in self._frames:
            self._frames["stats"] = pd.DataFrame(self.models.fits.summary, self._index)
        return self._frames["stats"].copy(deep=False)

    @property
    def nobs(self) -> pd.Series:
        """Rows used in each group, each counted by its frequency."""
        return self._frame("nobs").astype(np.int64)

    @property
    def r2(self) -> pd.Series:
        """Each group's R-squared."""
        return self._frame("r2").copy()

    @property
    def df(self) -> pd.DataFrame:
        """The degrees of freedom of each t statistic."""
        return self._frame("df")

    @property
    def failed(self) -> dict[Any, str]:
        """The groups that `ols` would refuse, such as for too few clusters, each with the cause."""
        failed = self.models.failed
        return dict(zip(self._index[list(failed)], failed.values(), strict=True))

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each group and term, with the columns of `Fit.tidy`."""
        import pandas as pd

        keys, names = self.models.keys, self.models.fits.names
        columns = {name: self.models.column(name) for name in ("coef", "se", "tvalue", "pvalue")}
        reach = t_multiplier(level, self.models.column("df")) * columns["se"]
        columns |= {"lower": columns["coef"] - reach, "upper": columns["coef"] + reach}
        codes = [key.codes.repeat(len(names)) for key in keys.columns]
        index = pd.MultiIndex(
            [*(key.levels for key in keys.columns), names],
            [*codes, np.tile(np.arange(len(names)), len(keys))],
            names=[*keys.by, "term"],
        )
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)

    def predict(self, new: Any = None, *, scale: str = "model", unseen: str = "nan") -> ByRow:
        """One value for each row of `new`, from the fit of the group that its `by` columns name.

        A row of a group that has no fit is NaN, with a warning. The options are as in
        `Fit.predict`, and without `new` these are the fitted values.
        """
        wanted = Wanted(unseen=unseen, scale=scale)
        if new is None:
            return own_group_rows(self.models, residuals=False, scale=scale)
        return predict_groups(self.models, new, wanted)

    def residuals(self) -> ByRow:
        """y less its fitted value, for each input row; NaN where the row or its group has none."""
        return own_group_rows(self.models, residuals=True)

    def save(self, path: str | PathLike[str]) -> None:
        """Write every group's model to one JSON file. `betahat.load` reads it."""
        from betahat.storage import save_groups

        save_groups([self.models], path)

    def _position(self, label: Any) -> int | None:
        from pandas.errors import InvalidIndexError

        try:
            position = self._index.get_loc(label)
        except (KeyError, TypeError, InvalidIndexError):
            return None
        months = [column.levels.dtype for column in self.models.keys.columns] == [MONTHS]
        if months and isinstance(position, slice) and position.stop - position.start == 1:
            return int(position.start)  # pandas takes "2021-03" for a range of days
        # A part of a label gives a range.
        return int(position) if isinstance(position, int | np.integer) else None

    def __contains__(self, label: object) -> bool:
        position = self._position(label)
        return position is not None and bool(self.models.fitted[position])

    def __getitem__(self, label: Any) -> Fit:
        position = self._position(label)
        if position in self.models.failed:
            raise NoSuchGroup(f"Group {label!r:.80} has no fit. {self.models.failed[position]}")
        if position is None or not self.models.fitted[position]:
            raise NoSuchGroup(
                f"No group with a usable row has the label {label!r:.80}. The first that has is "
                f"{next(iter(self))!r:.80}."
            )
        return Fit(self.models.model(position))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._index[self.models.fitted])

    def __len__(self) -> int:
        return int(np.count_nonzero(self.models.fitted))

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __reduce__(self) -> tuple[type, tuple[GroupModels]]:
        return Groups, (self.models,)

    def __repr__(self) -> str:
        models = self.models
        groups, rows = counted(len(self._index), "group"), counted(int(self.nobs.sum()), "row")
        heading = f"{models.whole_design.formula}, by {', '.join(models.keys.by)}: {groups}, {rows}"
        return self._describe(heading)


class NoSuchGroup(BetahatError, KeyError):
    """A refusal that is also what a mapping must raise."""

    __str__ = BetahatError.__str__
