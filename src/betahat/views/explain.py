"""The derivation of least squares, on one fit's numbers."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from betahat.estimators.instruments import with_instruments
from betahat.estimators.products import Products
from betahat.inference.model import Model
from betahat.numerics.unit import Scaled
from betahat.views import facts, mathematics
from betahat.views.markup import Name, Shown
from betahat.views.mathematics import (
    Equation,
    Matrix,
    Paragraph,
    Step,
)
from betahat.views.matrices import DIGITS, Blocks, elided, entry, grid, specification
from betahat.views.numbers import brief, counted

_MOST_SHOWN = 5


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


def explain(model: Model, with_rows: bool = True) -> Explanation:
    """Without rows, X and y are shown as symbols."""
    derivation = _Derivation(model)
    steps = [Step("The model", specification(model, derivation.terms, with_rows))]
    if model.absorbed:
        steps.append(Step("Take out the effects", derivation.effects()))
    if model.instrumented:
        steps.append(Step("The first stage", derivation.first_stage()))
    if derivation.liml:
        steps.append(Step("The least variance ratio", derivation.variance_ratio()))
    else:
        steps.append(Step("The sum of squared errors", derivation.loss()))
    if model.names:
        steps += [
            *([] if derivation.liml else [Step("Its gradient", derivation.gradient())]),
            Step("The normal equations", derivation.equations()),
            Step("The inverse", derivation.inverse()),
            Step("The solution", derivation.solution()),
            Step("The check", derivation.check()),
        ]
    if model.names and not math.isnan(model.sigma):
        steps.append(Step("The standard errors", derivation.errors()))
    if not math.isnan(model.r2):
        steps.append(Step("R-squared", derivation.r_squared()))
    return Explanation(steps)


class _Derivation:
    """Each method words one step, in the letters that suit weights, effects and instruments."""

    def __init__(self, model: Model) -> None:
        self.model, roles = model, model.design.roles
        self.intercept = model.fit.layout.structure.intercept
        self.terms = elided(len(model.names), _MOST_SHOWN)
        self.shown = [term for term in self.terms if term is not None]
        self.products = Products(model.fit, self.shown)
        self.weights = [name for name in (roles.weights, roles.frequency) if name]
        self.W = "W" if self.weights else ""
        self.y, self.own = ("y~", "X~") if model.absorbed else ("y", "X")
        self.X = "X_hat" if model.instrumented else self.own
        self.e = "u" if model.instrumented else "e"
        self.liml = roles.method == "liml"
        left, right = ("A", self.own) if self.liml else (self.X, self.X)
        self.gram, self.cross = self.product(left, right), self.product(left, self.y)
        self.bread = "G" if model.aliased else f"({self.gram})^-1"

    def product(self, left: str, right: str) -> str:
        return f"{left}'{self.W}{right}"

    def square(self, scaled: Scaled) -> Matrix:
        at = self.shown.index
        return grid(self.terms, self.terms, lambda i, j: entry(scaled[at(i), at(j)]))

    def vector(self, scaled: Scaled) -> Matrix:
        return grid(self.terms, [0], lambda i, _: entry(scaled[self.shown.index(i)]))

    def plain_vector(self, by_term: np.ndarray) -> Matrix:
        return grid(self.terms, [0], lambda i, _: brief(by_term[i], DIGITS))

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
        blocks: Blocks = [
            Paragraph(
                "The errors may move with ",
                Name(facts.some_of(instrumented.endogenous)),
                f". So gather the other terms in ${Z}$ with the instruments, ",
                Name(facts.some_of(instrumented.instruments)),
                f", and keep only the part of ${self.own}$ that ${Z}$ predicts.",
            ),
            Equation(f"X_hat = {Z} ({inverse})^-1 {cross}"),
        ]
        second = (
            f"The second stage is least squares of ${self.y}$ on $X_hat$. Its errors, "
            f"$u = {self.y} - X_hat beta$, serve only to find $beta$."
        )
        return blocks if self.liml else [*blocks, Paragraph(second)]

    def variance_ratio(self) -> Blocks:
        kappa = brief(with_instruments(self.model.fit).kappa, 8)
        return [
            *self.weighting(),
            Paragraph(
                "Limited-information maximum likelihood chooses the $beta$ whose errors the "
                "instruments predict least. Divide the errors' sum of squares by what is left of "
                "it after regressing them on the instruments and the other terms. The least value "
                "of that ratio is $kappa$, and it sets how much of the first stage's residuals is "
                f"taken out of ${self.own}$. Two-stage least squares would have $kappa = 1$."
            ),
            Equation(f"kappa = {kappa}"),
            Equation(f"A = {self.own} - kappa ({self.own} - X_hat)"),
        ]

    def weighting(self) -> Blocks:
        if not self.weights:
            return []
        held = Name(" times its ".join(self.weights))
        return [
            Paragraph(
                "Rows do not count equally. $W$ is diagonal, and holds each row's ", held, "."
            )
        ]

    def loss(self) -> Blocks:
        X, y, e = self.X, self.y, self.e
        loss, squares = self.product(e, e), self.product(y, y)
        mean = "the total weight times the weighted" if self.W else f"{self.model.nobs:,} times the"
        size = (
            ""
            if self.model.design.roles.frequency
            else f"${self.model.nobs:,} * {self.model.nobs:,}$ "
        )
        return [
            *self.weighting(),
            Paragraph(
                f"Least squares chooses the $beta$ that makes ${loss}$ as small as it can be."
            ),
            Equation(loss, f"= ({y} - {X} beta)'{self.W}({y} - {X} beta)"),
            Equation(loss, f"= {squares} - 2 beta'{self.cross}", f"+ beta'{self.gram} beta"),
            Paragraph(
                f"This is a single number: {mean} mean squared error. The other product, "
                f"${e}{e}'$, is a {size}matrix, and is not needed. The data enters only through "
                f"${self.gram}$, ${self.cross}$ and "
                f"${squares} = {entry(self.products.yy)}$."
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
        why = (
            "At that least ratio the errors are orthogonal to every column of $A$."
            if self.liml
            else "At the bottom of the bowl every slope is zero."
        )
        return [
            Paragraph(f"{why} That gives one equation for each coefficient."),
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
                ". So many $beta$ fit equally well. ",
                remedy,
            ),
            Equation("G =", inverse),
        ]

    def solution(self) -> Blocks:
        model = self.model
        note = (
            "The entries above are rounded, so multiplying them by hand gives fewer digits. The "
            "fit itself centres the columns where it can, and solves with about 32."
        )
        if model.fit.undefined:
            note = f"A term that was left out has 0 here, and is reported as aliased. {note}"
        return [
            Equation(f"beta_hat = {self.bread} {self.cross} =", self.vector(self.products.beta)),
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
        rss = entry(self.products.residual_squares)
        into = f"$g(beta) = 2 {self.gram} beta - 2 {self.cross}$" if self.liml else "the gradient"
        return [
            Paragraph(f"Put the solution back into {into}."),
            Equation("g(beta_hat) =", self.vector(self.products.gradient)),
            Paragraph(f"{verdict} {residuals} Their sum of squares is ${loss} = {rss}$."),
        ]

    def errors(self) -> Blocks:
        model, products, bread = self.model, self.products, self.bread
        unit, root = model.fit.coefficient_unit[self.shown], model.fit.root.high[:, self.shown]
        covariance = Scaled(model.covariance.matrix(root.T), unit[:, None].times(unit))
        if model.covariance.vcov.kind == "iid":
            formula = f"sigma_hat^2 {bread}"
            how = Paragraph("Times the inverse, that is the coefficients' covariance.")
        else:
            formula = f"{bread} M {bread}"
            how = Paragraph(
                "These standard errors do not assume that every row has that variance. The "
                "coefficients' covariance is a sandwich, whose middle, $M$, is built from each "
                f"row of ${self.X}$ times its residual. Its kind is ",
                Name(model.covariance.description),
                ".",
            )
        return [
            Paragraph(
                f"The fit has {counted(model.nobs, 'observation')} and estimates "
                f"{counted(model.fit.parameters, 'parameter')}. The difference is the residual "
                "degrees of freedom, and dividing by it estimates the errors' variance."
            ),
            Equation(
                f"sigma_hat^2 = {self.product('e', 'e')} / {model.df_resid:,}",
                f"= {entry(products.residual_variance)}",
            ),
            how,
            Equation(f"V = {formula} =", self.square(covariance)),
            Paragraph(
                "Each standard error is the square root of an entry on the diagonal of $V$, and "
                "$t$ is the coefficient divided by it."
            ),
            Equation("se =", self.plain_vector(model.se)),
            Equation("t =", self.plain_vector(model.tvalue)),
        ]

    def r_squared(self) -> Blocks:
        model, loss = self.model, self.product("e", "e")
        about = "its mean" if model.fit.centred else "zero, as the model has no constant"
        rss, total = entry(self.products.residual_squares), entry(self.products.total_squares)
        blocks: Blocks = [
            Paragraph(
                f"$TSS$ is the {'weighted ' * bool(self.W)}sum of squares of $y$ about {about}. "
                "R-squared is the share of it that the residuals do not keep."
                + " With instruments it can be negative."
                * bool(model.instrumented)
            ),
            Equation(
                f"R^2 = 1 - {loss} / TSS", f"= 1 - {rss} / {total}", f"= {brief(model.r2, DIGITS)}"
            ),
        ]
        if not math.isnan(model.within_r2):
            within = f"1 - {rss} / {entry(self.products.within_squares)}"
            blocks.append(
                Paragraph(
                    "That credits the effects too. Against the sum of squares of $y~$, the within "
                    f"R-squared is ${within} = {brief(model.within_r2, DIGITS)}$."
                )
            )
        return blocks
