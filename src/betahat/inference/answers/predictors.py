"""The columns that a prediction is made from, and the terms that each one enters."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from numbers import Real
from typing import Any

import numpy as np

from betahat.data.labels import locate, spell
from betahat.data.lags import shifted_in, stored_names
from betahat.errors import BetahatError, Option, listing, suggestion
from betahat.formula.coding import Coding
from betahat.formula.dates import microseconds
from betahat.formula.matrix import by_name
from betahat.formula.needs import Needs, factor_operand
from betahat.formula.nodes import Node
from betahat.inference.answers.answer import Key
from betahat.inference.model import Model
from betahat.inference.terms import term_columns
from betahat.numerics.double import Double
from betahat.sums.layout import layout_of

Settings = dict[str, np.ndarray]  # the values that some predictors are set to, in every combination


@dataclass(frozen=True, slots=True)
class Axis:
    """A factor of the model."""

    name: str  # its column; or if it is computed, as cut(x, ...) is, its expression
    operand: Node
    levels: np.ndarray
    idle: tuple[int, ...]  # the levels at which i(t, d) has no estimate, since d was always zero

    @property
    def computed(self) -> bool:
        return self.operand.operation != "column"


@dataclass(frozen=True, slots=True)
class Summand:
    """A part of the design or an offset: numeric products, in each cell of some factors."""

    axes: tuple[Axis, ...]
    products: tuple[tuple[tuple[Node, int], ...], ...]  # of one column of each variable
    columns: np.ndarray  # the raw column of each level of each axis, and then of each product

    @property
    def variables(self) -> list[Node]:
        return [node for node, _ in self.products[0]] if self.products else []

    @property
    def numeric_columns(self) -> list[str]:
        return [name for node in self.variables for name in node.columns()]

    @property
    def names(self) -> list[str]:
        """Every column that it reads, and its computed factors."""
        of_axes = [name for axis in self.axes for name in (axis.name, *axis.operand.columns())]
        return list(dict.fromkeys(self.numeric_columns + of_axes))

    def renamed(self, names: Mapping[str, str]) -> "Summand":
        """The same summand, reading other columns in place of some."""

        def moved(node: Node) -> Node:
            if node.operation == "column":
                return replace(node, value=names.get(node.value, node.value))
            return replace(node, operands=tuple(map(moved, node.operands)))

        axes = (
            replace(a, name=names.get(a.name, a.name), operand=moved(a.operand)) for a in self.axes
        )
        products = (tuple((moved(node), at) for node, at in each) for each in self.products)
        return Summand(tuple(axes), tuple(products), self.columns)


class Predictors:
    """Picklable: it keeps no reference to the data."""

    def __init__(self, model: Model) -> None:
        design = by_name(model.design)
        parsed, self.kinds, self.states = design.parsed, design.kinds, design.states
        self.layout = layout = layout_of(model.moments)
        self._terms = term_columns(model, layout)
        absorbed = sum(parsed.effects, parsed.columns_in([tuple(t for _, t in parsed.slopes)]))
        self.absorbed = {*absorbed, *stored_names(absorbed)}

        coding = Coding(parsed, self.kinds)
        factors = zip(coding.factors, layout.levels, layout.structure.factors, strict=True)
        self.axes = [_axis(node, levels, factor.idle) for node, levels, factor in factors]
        products = [
            tuple((parsed.variables[text], index) for text, index in product)
            for product in ((), *coding.products)
        ]
        # The position among the moments' numeric columns of each data column that is one.
        self.summed = {
            product[0][0].value: at
            for at, product in enumerate(products)
            if len(product) == 1 and product[0][0].operation == "column"
        }
        offsets = parsed.variables_in([parsed.offsets])
        self.summands = list(self._parts(products))
        self.summands += [
            Summand((), (((node, 0),),), np.array([layout.raw_size + at]))
            for at, node in enumerate(offsets)
        ]
        self.width = layout.raw_size + len(offsets)

        needs = Needs(self.kinds)
        for node in parsed.variables_in(parsed.regressors + parsed.endogenous):
            needs.variable(node)
        for node in offsets:
            needs.number(node.operands[0], node.text)
        self._readings = set(needs.columns)
        self.columns = list(dict.fromkeys(name for name, _ in needs.columns))
        used = [axis for summand in self.summands for axis in summand.axes]
        self.levels = {axis.name: axis.levels for axis in reversed(used)}
        # A numeric column has a slope, and can be set, even if the model has only its lags.
        for lag in shifted_in(self.columns):
            if lag.column and lag.column not in self.columns and not self.is_discrete(lag):
                self.columns.append(lag.column)
                self.kinds = {lag.column: self.kinds[lag], **self.kinds}
            if lag.column in self.columns:
                self._readings |= {(lag.column, way) for name, way in needs.columns if name == lag}
        self._aliases = {
            node.name: axis.name for node, axis in zip(coding.factors, self.axes, strict=True)
        }
        for axis in used:
            if axis.operand.operation == "fillna" and len(inner := axis.operand.columns()) == 1:
                self._aliases.setdefault(
                    inner[0], inner[0] if inner[0] in self.levels else axis.name
                )

    def _parts(self, products: list[tuple[tuple[Node, int], ...]]) -> Iterator[Summand]:
        slots = iter(self.layout.slots)
        for part, span in zip(self.layout.structure.parts, self.layout.spans, strict=True):
            columns = next(slots).columns if part.factors else np.arange(span.start, span.stop)
            if part.role != "instrument":
                axes = tuple(self.axes[factor] for factor in part.factors)
                yield Summand(axes, tuple(products[at] for at in part.numerics), columns)

    def summands_with(
        self, settings: Collection[str], derivative: str | None = None
    ) -> list[Summand]:
        """The summands, in which a column that is set stands for those of its lags not named."""
        lags = (lag for lag in shifted_in(self.columns) if lag not in (*settings, derivative))
        stored: dict[str, str] = {lag: str(lag.column) for lag in lags if lag.column in settings}
        return [summand.renamed(stored) for summand in self.summands] if stored else self.summands

    def reads(self, name: str, reading: str) -> bool:
        return (name, reading) in self._readings

    def is_discrete(self, name: str) -> bool:
        return name in self.levels or self.reads(name, "label") or self.kinds[name] == "boolean"

    def known_levels(self, name: str) -> np.ndarray | None:
        if name not in self.levels and self.kinds[name] == "boolean":
            return np.array([False, True])
        return self.levels.get(name)

    def as_rows(self, raw: Double) -> Double:
        """[R c] from rows of raw columns and offsets."""
        offsets = raw[:, self.layout.raw_size :].T.sum()
        return Double.join([self.layout.from_raw(raw)[:, self._terms], offsets[:, None]], 1)

    def names_in(self, given: Any, option: str, any_column: bool = False) -> list[str]:
        """The predictors that an option names: one, a list of them, or None for none."""
        names = [] if given is None else [given] if isinstance(given, str) else given
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            raise BetahatError(Option(option, given), " is not a column's name, or a list of them.")
        found = [self._aliases.get(name) or str(name) for name in names]
        for name in found:
            if any_column:
                continue
            if name in self.columns or name in self.levels:
                self._check_settable(name)
                continue
            if name in self.absorbed:
                raise BetahatError(
                    f"{name!r} is absorbed, so its effects have no standard errors. Write it "
                    "among the terms, before the '|', or read its effects from fit.effects."
                )
            known = dict.fromkeys([*self.columns, *self.levels])
            raise BetahatError(
                f"{name!r} is not a column that the model predicts from. {suggestion(name, known)}"
            )
        return list(dict.fromkeys(found))

    def _check_settable(self, name: str) -> None:
        """Refuse a computed factor that another variable would go on computing from the data."""
        texts = {axis.operand.text for axis in self.axes if axis.computed and axis.name == name}
        for summand in self.summands if texts else ():
            for node in summand.variables + [a.operand for a in summand.axes if a.name != name]:
                if any(inner.text in texts for inner in node.walk()):
                    raise BetahatError(
                        f"{name} is also part of {node.text}, so it cannot be set on its own. "
                        f"Set {listing(node.columns())} with at=, or make it a column of the data."
                    )

    def settings(self, at: Any) -> Settings:
        """The values that at= gives, each list as an array."""
        if at is not None and not isinstance(at, Mapping):
            raise BetahatError(Option("at", at), " is not a dict, as in at={'age': [30, 50]}.")
        found = {}
        for given, values in (at or {}).items():
            (name,) = self.names_in([given], "at")
            several = isinstance(values, Iterable) and not isinstance(values, str)
            values = list(values) if several and getattr(values, "ndim", 1) != 0 else [values]
            if not values:
                raise BetahatError(f"at= gives no value for {name!r}.")
            checked = self._values(name, values)
            found[name] = checked[np.sort(np.unique(checked, return_index=True)[1])]
        return found

    def _values(self, name: str, values: list[Any]) -> np.ndarray:
        if name in self.levels:
            levels = self.levels[name]
            positions = [int(locate(levels, _as_level(value))[0]) for value in values]
            if min(positions) < 0:
                raise BetahatError(
                    f"{values[positions.index(-1)]!r:.80} is not a level of {name!r} in the rows "
                    f"used. The levels are {listing(spell(levels))}."
                )
            return levels[positions]
        dates = self.reads(name, "date")
        if not dates and not self.reads(name, "number"):
            return np.concatenate([_as_level(value) for value in values])
        for value in values:
            number = isinstance(value, Real | np.bool_) and np.isfinite(float(value))
            if (number or microseconds(value) is None) if dates else not number:
                wanted = "a date" if dates else "a finite number"
                raise BetahatError(f"at= gives {value!r:.80} for {name!r}, which is not {wanted}.")
        return np.array([str(value) for value in values], object) if dates else np.array(values)

    def keys(self, settings: Settings, codes: np.ndarray) -> list[Key]:
        """The labels of answers, given each one's position in the values of each setting."""
        return [
            Key(
                name,
                [labels[at] for at in positions.tolist()],
                self.reads(name, "number") and not self.is_discrete(name),
            )
            for (name, values), positions in zip(settings.items(), codes, strict=True)
            for labels in [plain_labels(values)]
        ]


def plain_labels(levels: np.ndarray) -> list[Any]:
    return spell(levels) if levels.dtype.kind == "M" else list(levels.tolist())


def _axis(node: Node, levels: np.ndarray, idle: tuple[int, ...]) -> Axis:
    operand = factor_operand(node)
    name = operand.value if operand.operation == "column" else operand.name
    return Axis(name, operand, levels, idle)


def _as_level(value: Any) -> np.ndarray:
    if isinstance(value, Real | np.bool_ | np.datetime64):
        return np.array([value])
    return np.array([value.isoformat() if isinstance(value, date) else str(value)], object)
