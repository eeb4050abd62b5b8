"""Tables of tests, printed as the summary is: blank where a cell has no meaning."""

import math
from collections.abc import Callable, Mapping, Sequence

from betahat.inference.distributions import degrees, p_equals, probability
from betahat.inference.hypotheses import WaldTest
from betahat.views import facts
from betahat.views.facts import Note
from betahat.views.numbers import digits_to_resolve, number, statistic
from betahat.views.summary import Summary, summary_of
from betahat.views.text import shorten

_MOST_RESTRICTIONS = 20


def freedom(df: float) -> str:
    return f"{df:,.0f}" if df % 1 == 0 else degrees(df)


# By a frame's name for a column: its heading, and how its numbers are written.
COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "df": ("df", freedom),
    "df_resid": ("Residual df", freedom),
    "df_denominator": ("Denominator df", freedom),
    "rss": ("RSS", number),
    "sum_sq": ("Sum of squares", number),
    "mean_sq": ("Mean square", number),
    "statistic": ("Statistic", statistic),
    "fstat": ("F", statistic),
    "pvalue": ("p", probability),
}


def table_of_tests(
    title: str,
    heading: str,
    names: Sequence[str],
    columns: Mapping[str, Sequence[float]],
    notes: Sequence[Note],
) -> Summary:
    """`heading` is that of the names. A column with no number at all is left out."""
    columns = {key: values for key, values in columns.items() if not all(map(math.isnan, values))}
    rows = []
    for row in facts.shown_terms(list(names)):
        if isinstance(row, range):
            rows.append([f"({len(row):,} more)", *[""] * len(columns)])
        else:
            cells = [_cell(COLUMNS[key][1], values[row]) for key, values in columns.items()]
            rows.append([shorten(names[row], facts.LONGEST_NAME), *cells])
    return summary_of(title, [heading, *(COLUMNS[key][0] for key in columns)], rows, notes)


def _cell(write: Callable[[float], str], value: float) -> str:
    return "" if math.isnan(value) else write(value)


def wald_summary(test: WaldTest) -> Summary:
    title = f"F({test.df}, {degrees(test.df_resid)})"
    if math.isnan(test.fstat):
        title += " is not available"
    else:
        title += f" = {statistic(test.fstat)}, {p_equals(test.pvalue)}"
    sides = list(zip(test.restrictions, test.estimates, test.se, strict=True))
    rows = [
        [
            shorten(text, facts.LONGEST_NAME),
            number(side, digits_to_resolve(side, se, 5)),
            _cell(lambda value: number(value, 4), se),
        ]
        for text, side, se in sides[:_MOST_RESTRICTIONS]
    ]
    if len(sides) > len(rows):
        rows.append([f"({len(sides) - len(rows):,} more)", "", ""])
    notes = []
    if test.df < len(sides):
        notes.append(Note("Restrictions", f"only {test.df} of the {len(sides)} are independent."))
    notes.append(Note("Covariance", f"{test.covariance}."))
    return summary_of(title, ["Restriction", "Left side", "Std. error"], rows, notes)
