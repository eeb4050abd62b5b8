"""The frames of `anova`, `compare` and `instrument_tests`. Importing this module imports pandas."""

import math
from collections.abc import Sequence

import pandas as pd

from betahat.errors import BetahatError
from betahat.inference import anova, comparison
from betahat.inference.model import Model
from betahat.views import facts
from betahat.views.facts import Note
from betahat.views.hypothesis_tests import COLUMNS, table_of_tests
from betahat.views.summary import Summary
from betahat.views.text import shorten

_LONGEST_FORMULA = 20  # that a row of a comparison has room for
_ORDERS = {
    1: "each term after those above it.",
    2: "each term after the others that do not contain it.",
    3: "each term after all the others, under sum contrasts.",
}


class FrameOfTests(pd.DataFrame):
    """A DataFrame that prints as the summary does. Any frame that is made from it is plain."""

    _metadata = ["_title", "_heading", "_notes"]  # noqa: RUF012
    _title, _heading = "", ""
    _notes: Sequence[Note] = ()

    @classmethod
    def of(
        cls, frame: pd.DataFrame, title: str, heading: str, notes: Sequence[Note]
    ) -> pd.DataFrame:
        shown = cls(frame)
        shown._title, shown._heading, shown._notes = title, heading, tuple(notes)
        return shown

    def _summary(self) -> Summary | None:
        """None once the frame has been changed into something else."""
        known = self.columns.is_unique and all(name in COLUMNS for name in self.columns)
        if not (known and self._title and len(self) and all(t.kind in "if" for t in self.dtypes)):
            return None
        names, notes = list(map(str, self.index)), list(self._notes)
        if self._heading == "Model" and max(map(len, names)) > _LONGEST_FORMULA:
            notes[:0] = [Note(f"Model {n}", shorten(name, 400)) for n, name in enumerate(names, 1)]
            names = [str(n + 1) for n in range(len(names))]
        columns = {name: self[name].tolist() for name in self.columns}
        tested = zip(names, columns.get("df", ()), columns.get("fstat", ()), strict=False)
        if any(df > 0 and math.isnan(f) and name != "Residuals" for name, df, f in tested):
            notes.append(Note("No F", "there are too few rows or clusters for that test."))
        return table_of_tests(self._title, self._heading, names, columns, notes)

    def __repr__(self) -> str:
        return str(self._summary() or super().__repr__())

    def _repr_html_(self) -> str | None:
        summary = self._summary()
        return summary._repr_html_() if summary else super()._repr_html_()


def anova_frame(model: Model, type: int | str) -> pd.DataFrame:
    frame, order = anova.anova(model, type), anova.TYPES[type]
    notes = [Note(f"Type {order}", _ORDERS[order]), *_robust_notes([model])]
    if model.aliased:
        notes.append(Note("Aliased", "df counts only what the data can test of each term."))
    return FrameOfTests.of(frame, f"Analysis of variance: {facts.formula(model)}", "Term", notes)


def comparison_frame(models: Sequence[Model]) -> pd.DataFrame:
    title = "Nested fits: what each adds to the one above"
    return FrameOfTests.of(comparison.compare(models), title, "Model", _robust_notes(models))


def instruments_frame(model: Model) -> pd.DataFrame:
    if (instrumented := model.instrumented) is None:
        raise BetahatError("This fit has no instruments. They are written as in y ~ w | x ~ z.")
    columns = pd.Index(
        ["statistic", "df", "df_denominator", "pvalue"], name=f"{instrumented.label} errors"
    )
    values = [[getattr(test, name) for name in columns] for test in instrumented.tests]
    frame = pd.DataFrame(values, [test.name for test in instrumented.tests], columns, float)
    return FrameOfTests.of(frame, f"Tests of the instruments, with {columns.name}", "Test", ())


def _robust_notes(models: Sequence[Model]) -> list[Note]:
    kinds = dict.fromkeys(m.covariance.description for m in models if not m.covariance.spherical)
    return [Note("F", f"a Wald test, {kind}.") for kind in kinds]
