"""More rows for a fit whose own rows are gone: moments add, where they mean the same thing."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from betahat.data.dataset import Dataset
from betahat.data.design import Design, Roles
from betahat.data.fold import Source
from betahat.errors import BetahatError, Option, check_choice, listing, suggestion
from betahat.estimators.choice import SINGULAR, fit_moments, require_additive
from betahat.estimators.linear_fit import LinearFit
from betahat.formula.design import FormulaDesign
from betahat.formula.matrix import by_name
from betahat.inference.fitting import models_of
from betahat.inference.model import Model
from betahat.inputs import from_arrays
from betahat.numerics.exact_solution import solve_exactly
from betahat.numerics.normal_equations import EXACT_ROUNDING
from betahat.sources import as_source
from betahat.sources.blas import same_bits
from betahat.sums.cross_products import CrossProducts
from betahat.sums.moments import Moments
from betahat.sums.narrowing import narrowed_moments

_ARRAYS = ("X", "y", "weights", "frequency", "subset")


@dataclass(frozen=True, slots=True)
class Measured:
    """The moments of some rows, with the design that says what their columns are."""

    design: Design
    moments: Moments

    def fit(self, singular: str) -> list[Model]:
        """One model for each response."""
        check_choice("singular", singular, SINGULAR)
        solved = fit_moments(self.design, self.moments, singular)
        if self.moments.relative_rounding > EXACT_ROUNDING:
            _refuse_lost_digits(solved[0])
        return list(models_of(solved, singular=singular))

    def of_response(self, name: str) -> "Measured":
        """Without the other responses. Where none has that name, it stays as it is."""
        design = _of_response(self.design, name)
        if design is self.design:
            return self
        return Measured(design, narrowed_moments(self.moments, design.structure))


def _of_response(design: Design, name: str) -> Design:
    names = design.structure.response_names
    return design.of_responses([names.index(name)]) if names[1:] and name in names else design


def measure(data: Dataset) -> Measured:
    """Exact moments, from a design that is not yet surveyed."""
    require_additive(data.design)
    data = data.surveyed()
    with same_bits(len(data.structure.numerics)):
        moments = CrossProducts(data.design, True, data.size).over(data.source)
    return Measured(by_name(data.design), moments)


def measured_by(model: Model) -> Measured:
    """A model's moments, provided that they are all that it rests on."""
    require_additive(model.design)
    if model.design.has_lags:
        raise BetahatError(
            "This model has lags, which reach from the rows of one part into another, and moments "
            "do not hold the old rows. Fit all the data in one call, as a list or folder of parts."
        )
    if (vcov := model.covariance.vcov).needs_rows:
        raise BetahatError(
            f"This model has the {vcov.kind} covariance, which weighs each row by its residual. "
            "More rows change every residual, and moments do not hold the old rows. Fit all the "
            "data in one call, as a list or folder of parts, or use the classical covariance."
        )
    return Measured(by_name(model.design), model.moments).of_response(model.response)


def combine(first: Measured, second: Measured) -> Measured:
    """The moments of both sets of rows, as one pass over them all would give."""
    _refuse_differences(first, second)
    _refuse_learnt(first.design)
    design = first.design if first.moments.nobs else second.design
    return Measured(design, first.moments.merge(second.moments))


def update(model: Model, more: Any = None, **arrays: Any) -> Model:
    """The model on its own rows and those of `more`, or of the arrays `X` and `y`."""
    old = measured_by(model)
    _refuse_learnt(old.design)
    design, source = _new_rows(old.design, more, arrays)
    new = measure(Dataset(source, _of_response(design, model.response)))
    return combine(old, new).fit(model.singular)[0]


def _new_rows(design: Design, more: Any, arrays: dict[str, Any]) -> tuple[Design, Source]:
    for name in arrays.keys() - _ARRAYS:
        raise BetahatError(f"update has no option {name!r}. {suggestion(name, _ARRAYS)}")
    options = {name: values for name, values in arrays.items() if values is not None}
    if more is not None and not options:
        source = as_source(more).with_spelling(design.spelling).find(design.request.names)
        design.check(source)
        return design, source
    if more is not None or not {"X", "y"} <= options.keys():
        raise BetahatError("Call update(more) with a table, or update(X=X, y=y) with arrays.")
    X, y = options.pop("X"), options.pop("y")
    weights, frequency, subset = (name if name in options else None for name in _ARRAYS[2:])
    roles = Roles(weights, frequency, subset=subset)
    return from_arrays(X, y, design.structure.intercept, roles, options)


def _refuse_learnt(design: Design) -> None:
    """Even parts that agree on a standard deviation or a knot need not agree with their whole."""
    if design.learnt:
        raise BetahatError(
            f"The state of {listing(design.learnt)} was learnt from the rows, and more rows would "
            "change it. Fit all the data in one call, as a list or folder of parts, or fix the "
            "state in the formula, as in I(x - 40), poly(x, 3, raw=True) or "
            "bs(x, knots=[40], lower_bound=0, upper_bound=100)."
        )


def _refuse_differences(first: Measured, second: Measured) -> None:
    one, other = first.design, second.design
    assert isinstance(one, FormulaDesign) and isinstance(other, FormulaDesign)
    terms = [
        (p.responses, p.regressors, p.offsets, p.endogenous, p.instruments)
        for p in (one.parsed, other.parsed)
    ]
    if terms[0] != terms[1]:
        if one.formula == other.formula:
            raise BetahatError(
                f"'.' stands for {listing(one.parsed.dot or ())} in one part, and for "
                f"{listing(other.parsed.dot or ())} in the other. Name the columns in the formula."
            )
        raise BetahatError(
            f"The formulas differ: {one.formula!r:.200} and {other.formula!r:.200}. "
            "Give every part the same terms, in the same order."
        )
    for option, value in asdict(one.roles).items():
        values = [value, getattr(other.roles, option)]
        values = [None if value == () else value for value in values]
        if values[0] != values[1]:
            raise BetahatError(
                "One part has ",
                Option(option, values[0]),
                ", and the other ",
                Option(option, values[1]),
                ". Give every part the same.",
            )
    if one.kinds == other.kinds and one.structure.parts != other.structure.parts:
        raise BetahatError(
            "One part was saved by betahat 0.1, which gave the reference level of this formula a "
            "column. Add rows to that part with update(), or fit it again."
        )
    if first.moments.nobs and second.moments.nobs:
        one.check_value_labels(other.kinds)
    # A column with no value at all has no kind of its own.
    if one != other and first.moments.nobs and second.moments.nobs:
        textual = [
            {n for n, k in d.kinds.items() if k in ("text", "category")} for d in (one, other)
        ]
        changed = textual[0] ^ textual[1] or {
            n for n in one.kinds if one.kinds[n] != other.kinds[n]
        }
        raise BetahatError(
            f"Column {min(changed)!r} is of the kind {one.kinds[min(changed)]!r} in one part, and "
            f"{other.kinds[min(changed)]!r} in the other. Give it one type in every part, or wrap "
            "it in C() to take its values as levels."
        )
    if first.moments.nobs and second.moments.nobs:
        one.check_wording(first.moments.tallies, second.moments.tallies)


def _refuse_lost_digits(fit: LinearFit) -> None:
    """Fast products are kept only by a fit with a residual, whose relations hold in them exactly.

    No row takes away a residual or adds a relation. So where the sum seems to have none, or has a
    relation only within its rounding, its new rows have swamped the digits of the old.
    """
    solution = fit.solution
    aliased = {relation.column for relation in solution.aliased} & set(fit.layout.dense.tolist())
    if aliased:
        exact = solve_exactly(replace(fit.equations, rounding=0.0))
        aliased -= {relation.column for relation in exact.aliased}
    if aliased or not solution.rss.all():
        raise BetahatError(
            "The parts differ so much in scale that their sum needs more digits than a fit keeps "
            "of its moments. Fit all the data in one call, or add the parts' betahat.moments, "
            "which are always exact."
        )
