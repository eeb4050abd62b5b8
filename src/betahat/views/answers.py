"""Slopes, means and other estimates as a table."""

import numpy as np

from betahat.inference.answers.answer import Answer
from betahat.views import facts
from betahat.views.facts import Note
from betahat.views.hypothesis_tests import freedom
from betahat.views.summary import Summary, summary_of
from betahat.views.text import shorten

_MOST_ROWS = 120
_HEADINGS = {
    "estimate": "Estimate",
    "slope": "Estimate",
    "mean": "Mean",
    "difference": "Difference",
}


def answer_summary(answer: Answer) -> Summary:
    """Means have no test, since no one asks whether a mean is zero."""
    arrays = (answer.coef, answer.se, answer.tvalue, answer.pvalue, *answer.confint(0.95))
    names = [shorten(label, facts.LONGEST_NAME) for label in answer.labels()[:_MOST_ROWS]]
    header = [
        ", ".join(key.name for key in answer.keys),
        _HEADINGS[answer.kind],
        *facts.COLUMNS[2:],
    ]
    rows = []
    for name, values in zip(names, np.column_stack(arrays).tolist(), strict=False):
        cells = facts.estimate_cells(*values)
        rows.append([name, *("" if cell.lower() == "nan" else cell for cell in cells)])
        rows[-1][1] = rows[-1][1] or "none"
    if (more := len(answer.rows) - len(rows)) > 0:
        rows.append([f"({more:,} more)", *[""] * (len(header) - 1)])
    of_means = [0, 1, 2, 5, 6] if answer.absorbed is None else [0, 1]
    kept = of_means if answer.kind == "mean" else range(len(header))
    return summary_of(
        f"{answer.title}: {facts.formula(answer.model)}",
        [header[at] for at in kept],
        [[row[at] for at in kept] for row in rows],
        _notes(answer),
    )


def _notes(answer: Answer) -> list[Note]:
    notes = [Note(topic, text) for topic, text in answer.notes.items()]
    known = np.isfinite(answer.se)
    if len(df := answer.df[known & np.isfinite(answer.df)]):
        laws = " to ".join(dict.fromkeys(f"t({freedom(each)})" for each in (df.min(), df.max())))
        notes.append(Note("Standard errors", f"{answer.model.covariance.description}; {laws}."))
    if answer.absorbed is None and known.sum() + len(answer.reasons) < len(answer.rows):
        said = "where it is blank, the fit has too few rows or clusters to estimate it."
        notes.append(Note("No standard error", said, True))
    return notes + [Note("No estimate", cause, True) for cause in answer.causes[:8]]
