"""The derivation of least squares, on one fit's numbers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from betahat.estimators.products import Products
from betahat.inference.model import Model
from betahat.numerics.unit import Scaled
from betahat.views import facts, mathematics
from betahat.views.facts import short_name
from betahat.views.markup import Name, Shown
from betahat.views.mathematics import (
    DOTS_ACROSS,
    DOTS_DIAGONAL,
    DOTS_DOWN,
    Equation,
    Matrix,
    Paragraph,
    Step,
)
from betahat.views.numbers import brief, brief_scaled, counted

_MOST_SHOWN = 5
_DIGITS = 6

Blocks = list[Paragraph | Equation]


class Explanation(Shown):
    """The derivation. It is its own text, and a notebook shows it typeset."""

    _steps: Sequence[Step]

    def __new__(cls, steps: Sequence[Step]) -> Self:
        text = mathematics.as_text(steps)
        explanation = super().__new__(cls, text, lambda: mathematics.as_html(steps))
        explanation._steps = steps
        return explanation

    def __reduce__(self) -> tuple[Any, ...]:
        return Explanation, (self._steps,)

    def to_html(self) -> str:
        """Sections of HTML, with the formulas in MathML."""
        return mathematics.as_html(self._steps)

    def to_latex(self) -> str:
        """The body of a document. It needs no package."""
        return mathematics.as_latex(self._steps)

    _repr_latex_ = to_latex


def explain(model: Model) -> Explanation:
    derivation = _Derivation(model)
    steps = [Step("The model", derivation.specification())]
    if model.absorbed:
        steps.append(Step("Take out the effects", derivation.effects()))
    if model.instrumented:
        steps.append(Step("The first stage", derivation.first_stage()))
    steps.append(Step("The sum of squared errors", derivation.loss()))
    if model.names:
        steps += [
            Step("Its gradient", derivation.gradient()),
            Step("The normal equations", derivation.equations()),
            Step("The inverse", derivation.inverse()),
            Step("The solution", derivation.solution()),
            Step("The check", derivation.check()),
        ]
    return Explanation(steps)


def _elided(count: int, most: int) -> list[int | None]:
    """Positions to show; None stands for those left out."""
    return list(range(count)) if count <= most else [*range(most - 2), None, count - 1]


def _entry(value: Scaled) -> str:
    return brief_scaled(value, _DIGITS)


def _grid(
    rows: Sequence[int | None], columns: Sequence[int | None], entry: Callable[[int, int], str]
) -> Matrix:
    def cell(row: int | None, column: int | None) -> str:
        if row is None:
            return DOTS_DIAGONAL if column is None else DOTS_DOWN
        return DOTS_ACROSS if column is None else entry(row, column)

    return Matrix([[cell(row, column) for column in columns] for row in rows])


class _Derivation:
    """Each method words one step, in the letters that suit weights, effects and instruments."""

    def __init__(self, model: Model) -> None:
        self.model, roles = model, model.design.roles
        self.intercept = model.fit.layout.structure.intercept
        self.terms = _elided(len(model.names), _MOST_SHOWN)
        self.shown = [term for term in self.terms if term is not None]
        self.products = Products(model.fit, self.shown)
        self.weights = [name for name in (roles.weights, roles.frequency) if name]
        self.W = "W" if self.weights else ""
        self.y, self.own = ("y~", "X~") if model.absorbed else ("y", "X")
        self.X = "X_hat" if model.instrumented else self.own
        self.e = "u" if model.instrumented else "e"
        self.gram, self.cross = self.product(self.X, self.X), self.product(self.X, self.y)

    def product(self, left: str, right: str) -> str:
        return f"{left}'{self.W}{right}"

    def square(self, scaled: Scaled) -> Matrix:
        at = self.shown.index
        return _grid(self.terms, self.terms, lambda i, j: _entry(scaled[at(i), at(j)]))

    def vector(self, scaled: Scaled) -> Matrix:
        return _grid(self.terms, [0], lambda i, _: _entry(scaled[self.shown.index(i)]))

    def specification(self) -> Blocks:
        model, intercept = self.model, self.intercept
        n, k, rows = model.nobs, len(model.names), _elided(model.nobs, 4)
        if model.design.roles.frequency:
            rows = _elided(max(n, 5), 4)[:-1]  # n counts observations; the rows are not counted
        counts = "observation" if model.design.roles.frequency else "row"
        offset = ", less the offset," if facts.named_design(model).parsed.offsets else ""
        effects = " D a +" if model.absorbed else ""
        blocks: Blocks = [
            Paragraph(
                f"The fit has {counted(n, counts)}. Stack their values of ",
                short_name(model.response),
                f"{offset} in $y$, and their terms in $X$. The coefficients $beta$ are unknown, "
                "and the errors $e$ are whatever they leave over.",
            ),
            Equation(f"y = X beta +{effects} e"),
        ]
        if not k:
            return [*blocks, Paragraph("Here $X$ has no columns, so $beta$ is empty.")]
        if not model.absorbed:
            blocks.append(self.stacked(rows, intercept))
        legend = [
            piece
            for term in self.shown
            for piece in (
                f"{'; ' if term else ''}({term + 1:,})\xa0",
                short_name(model.names[term]),
            )
        ]
        shapes = f"$X$ is ${n:,} * {k:,}$, $beta$ is ${k:,} * 1$, and $y$ and $e$ are ${n:,} * 1$. "
        if model.design.roles.frequency:
            shapes = f"$X$ has {counted(k, 'column')}, and a row stands for many observations. "
        ones = " The first is a column of ones, which adds its coefficient to every row."
        among = "are" if k == len(self.shown) else "shown here are"
        legend += ["." + (ones if intercept else "")]
        return [*blocks, Paragraph(f"{shapes}The columns of $X$ {among}: ", *legend)]

    def stacked(self, rows: list[int | None], intercept: bool) -> Equation:
        def column(letter: str, places: list[int | None]) -> Matrix:
            return _grid(places, [0], lambda i, _: f"{letter}[{i + 1}]")

        terms = _elided(len(self.model.names), 4)
        design = _grid(
            rows, terms, lambda i, j: "1" if intercept and not j else f"x[{i + 1},{j + 1}]"
        )
        return Equation(
            column("y", rows), "=", design, column("beta", terms), "+", column("e", rows)
        )

    def effects(self) -> Blocks:
        absorbed, W = self.model.absorbed, self.W
        assert absorbed is not None
        return [
            Paragraph(
                f"$D$ has a column of zeros and ones for each of the {sum(absorbed.levels):,} "
                "levels of ",
                Name(facts.some_of(absorbed.names)),
                ", each also times its slopes' variables" * bool(self.model.design.slopes),
                ", and $a$ holds their effects. $D$ is never formed. Regress $y$ and each column "
                f"of $X$ on it{' (with the weights $W$)' if W else ''}, and keep what is left. "
                "For one effect, that subtracts each level's mean.",
            ),
            Equation("y~ = X~ beta + e"),
            Paragraph(
                "By the Frisch-Waugh-Lovell theorem this smaller regression has the same $beta$ "
                "and the same errors. The effects include the constant, so there is no intercept."
            ),
        ]

    def first_stage(self) -> Blocks:
        instrumented, Z = self.model.instrumented, "Z~" if self.model.absorbed else "Z"
        assert instrumented is not None
        inverse, cross = self.product(Z, Z), self.product(Z, self.own)
        return [
            Paragraph(
                "The errors may move with ",
                Name(facts.some_of(instrumented.endogenous)),
                f". So gather the other terms in ${Z}$ with the instruments, ",
                Name(facts.some_of(instrumented.instruments)),
                f", and keep only the part of ${self.own}$ that ${Z}$ predicts.",
            ),
            Equation(f"X_hat = {Z} ({inverse})^-1 {cross}"),
            Paragraph(
                f"The second stage is least squares of ${self.y}$ on $X_hat$. Its errors, "
                f"$u = {self.y} - X_hat beta$, serve only to find $beta$."
            ),
        ]

    def loss(self) -> Blocks:
        X, y, e = self.X, self.y, self.e
        loss, squares = self.product(e, e), self.product(y, y)
        blocks: Blocks = []
        if self.weights:
            blocks.append(
                Paragraph(
                    "Rows do not count equally. $W$ is diagonal, and holds each row's ",
                    Name(" times its ".join(self.weights)),
                    ".",
                )
            )
        mean = "the total weight times the weighted" if self.W else f"{self.model.nobs:,} times the"
        size = (
            ""
            if self.model.design.roles.frequency
            else f"${self.model.nobs:,} * {self.model.nobs:,}$ "
        )
        return [
            *blocks,
            Paragraph(
                f"Least squares chooses the $beta$ that makes ${loss}$ as small as it can be."
            ),
            Equation(loss, f"= ({y} - {X} beta)'{self.W}({y} - {X} beta)"),
            Equation(loss, f"= {squares} - 2 beta'{self.cross}", f"+ beta'{self.gram} beta"),
            Paragraph(
                f"This is a single number: {mean} mean squared error. The other product, "
                f"${e}{e}'$, is a {size}matrix, and is not needed. The data enters only through "
                f"${self.gram}$, ${self.cross}$ and "
                f"${squares} = {_entry(self.products.yy)}$."
            ),
        ]

    def gradient(self) -> Blocks:
        return [
            Paragraph(
                "As a function of $beta$, that sum is a bowl. Differentiate it to get its slope "
                "along each coefficient."
            ),
            Equation(f"g(beta) = -2 {self.cross} + 2 {self.gram} beta"),
        ]

    def equations(self) -> Blocks:
        k = len(self.model.names)
        meaning = "Each entry is a sum over the rows of one column times another"
        meaning += ", times the weight." if self.W else "."
        if self.intercept and not self.W:
            meaning += " So the first counts the rows, and those beside it are the columns' totals."
        if k > len(self.shown):
            meaning += f" Dots stand for the other {counted(k - len(self.shown), 'term')}."
        return [
            Paragraph(
                "At the bottom of the bowl every slope is zero. That gives one equation for each "
                "coefficient."
            ),
            Equation(f"{self.gram} beta_hat = {self.cross}"),
            Equation(f"{self.gram} =", self.square(self.products.xx)),
            Equation(f"{self.cross} =", self.vector(self.products.xy)),
            Paragraph(meaning),
        ]

    def inverse(self) -> Blocks:
        model, inverse = self.model, self.square(self.products.inverse)
        if not model.aliased:
            return [
                Paragraph(
                    f"No column of ${self.X}$ is a combination of the others, so ${self.gram}$ "
                    "has an inverse and the equations have one solution."
                ),
                Equation(f"({self.gram})^-1 =", inverse),
            ]
        remedy = (
            "Of all the solutions, the fit takes the one of least norm"
            + (", the intercept left out of it" if self.intercept else "")
            + ". The generalised inverse $G$ gives it."
            if model.fit.minimum_norm
            else "The fit leaves each such term out, and inverts what remains. With zeros in the "
            "rows and columns left out, that is a generalised inverse, $G$."
        )
        return [
            Paragraph(
                f"Here ${self.gram}$ has no inverse: it has {counted(len(model.names), 'column')}, "
                f"but its rank is {model.rank:,}. In the columns of ${self.X}$, ",
                Name(facts.relations(model.aliased)),
                ". So the bowl has a flat floor, along which many $beta$ fit equally well. ",
                remedy,
            ),
            Equation("G =", inverse),
        ]

    def solution(self) -> Blocks:
        model = self.model
        inverse = "G" if model.aliased else f"({self.gram})^-1"
        note = (
            "The entries above are rounded, so multiplying them by hand gives fewer digits. The "
            "fit itself centres the columns where it can, and solves with about 32."
        )
        if model.fit.undefined:
            note = f"A term that was left out has 0 here, and is reported as aliased. {note}"
        return [
            Equation(f"beta_hat = {inverse} {self.cross} =", self.vector(self.products.beta)),
            Paragraph(note),
        ]

    def check(self) -> Blocks:
        model, relative = self.model, self.products.relative_gradient
        verdict = (
            f"That is zero but for rounding: no entry here is more than ${brief(relative, 2)}$ of "
            "the products that it sums."
            if relative
            else "That is exactly zero."
        )
        loss = self.product("e", "e")
        residuals = (
            f"The residuals use the terms themselves, $e = {self.y} - {self.own} beta_hat$."
            if model.instrumented
            else "So the residuals are orthogonal to every column, and no $beta$ does better."
        )
        rss = _entry(self.products.residual_squares)
        blocks: Blocks = [
            Paragraph("Put the solution back into the gradient."),
            Equation("g(beta_hat) =", self.vector(self.products.gradient)),
            Paragraph(f"{verdict} {residuals} Their sum of squares is ${loss} = {rss}$."),
        ]
        if math.isnan(model.sigma):
            return blocks
        variance = _entry(self.products.residual_variance)
        errors = (
            "Times the inverse's diagonal, it gives the squared standard errors."
            if model.covariance.vcov.kind == "iid"
            else "The standard errors do not assume that every row has this variance. They are "
        )
        robust = [] if errors.endswith(".") else [Name(model.covariance.description), "."]
        return [
            *blocks,
            Equation(f"sigma_hat^2 = {loss} / {model.df_resid:,}", f"= {variance}"),
            Paragraph(
                f"Divided by the residual degrees of freedom, it estimates the errors' variance. "
                f"{errors}",
                *robust,
            ),
        ]
