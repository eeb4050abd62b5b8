"""A formula bound to the kinds of its columns, which turns batches into blocks."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import reduce
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Kind
from betahat.data.block import Block
from betahat.data.design import Design, Roles
from betahat.data.fold import Source
from betahat.data.levels import Tally
from betahat.data.spelling import UNSAID, Spelling
from betahat.data.structure import Structure
from betahat.errors import BetahatError, Option
from betahat.formula import precise
from betahat.formula.coding import Coding, Product
from betahat.formula.combined import combine
from betahat.formula.dates import as_times
from betahat.formula.evaluation import Evaluator
from betahat.formula.needs import Needs, TextAsNumber, check_kind, factor_operand
from betahat.formula.options import condition, outside_subset, read_options
from betahat.formula.precise import Number
from betahat.formula.survey import given_states, survey
from betahat.formula.syntax import Formula
from betahat.formula.transform import State
from betahat.numerics.strip import Strip

_FEW_COMPUTED = 8  # computed columns that need no limit on the rows of a batch
_COMPUTED_CELLS, _FEWEST_ROWS = 2_000_000, 2_048


class FormulaDesign(Design):
    """Turns batches into blocks. `kinds` is by column, and `states` by each transform's text."""

    def __init__(
        self,
        parsed: Formula,
        kinds: Mapping[str, Kind],
        roles: Roles,
        states: Mapping[str, State],
        predicting: bool = False,
        spelling: Spelling = UNSAID,
    ) -> None:
        self.parsed, self.formula = parsed, parsed.text
        self._options, self.timeline = read_options(roles), parsed.timeline
        # A design for prediction keeps all that is known, since it may be given the weights back.
        columns = kinds if predicting else parsed.used_columns + self._options.evaluated
        self.kinds = {name: kinds[name] for name in columns}
        self.roles, self.predicting, self.spelling = roles, predicting, spelling
        self.effect_columns = {"^".join(columns): columns for columns in parsed.effects}
        self.effects = tuple(self.effect_columns)
        self.slopes = tuple(
            (self.effects[at], parsed.variables[text].name) for at, text in parsed.slopes
        )
        self._keys = self._key_columns()

        coding = Coding(parsed, self.kinds)
        self.structure = self._with_origins(coding)
        self._factors = coding.factors[: coding.predicting_factors if predicting else None]
        products = coding.products[: coding.predicting_numerics - 1 if predicting else None]
        responses = () if predicting else parsed.responses
        # Each numeric column: the name of a plain one, or a product and whether offsets come off.
        self._numerics = [self._recipe(product, False) for product in products]
        self._numerics += [self._recipe(((text, 0),), bool(parsed.offsets)) for text in responses]
        self._computed = [recipe for recipe in self._numerics if not isinstance(recipe, str)]
        self._needs = self._find_needs()
        self.request = self._needs.request
        if len(self._computed) > _FEW_COMPUTED:
            most_rows = max(_COMPUTED_CELLS // len(self._computed), _FEWEST_ROWS)
            self.request = replace(self.request, most_rows=most_rows)

        variables = parsed.variables_in(parsed.used) + self._options.nodes
        nodes = (node for variable in variables for node in variable.walk())
        self.transforms = {node.text: node for node in nodes if node.operation == "transform"}
        self.learnt = tuple(text for text, node in self.transforms.items() if node.value.learns)
        self.states = given_states(list(self.transforms.values()))
        self.states.update(
            (text, states[text]) for text in states if predicting or text in self.learnt
        )

    def _key_columns(self) -> dict[str, tuple[str, ...]]:
        keys: dict[str, tuple[str, ...]] = {}
        effects = (("^".join(columns), columns) for columns in self.parsed.effects)
        for name, columns in (*effects, *self._options.keys.items()):
            if keys.setdefault(name, columns) != columns:
                raise BetahatError(
                    f"{name!r} is both a combined effect and a column. Rename the column."
                )
        return keys

    def _with_origins(self, coding: Coding) -> Structure:
        """The structure, saying which numbers are computed, and from which of the others."""
        recipes = dict(enumerate((self._recipe(product, False) for product in coding.products), 1))
        computed = tuple(at for at, recipe in recipes.items() if not isinstance(recipe, str))
        variables = (
            self.parsed.variables[text] for at in computed for text, _ in coding.products[at - 1]
        )
        read = {
            node.value for each in variables for node in each.walk() if node.operation == "column"
        }
        inputs = tuple(at for at, recipe in recipes.items() if recipe in read)
        return replace(coding.structure, computed=computed, inputs=inputs)

    def _recipe(self, product: Product, offset: bool) -> str | tuple[Product, bool]:
        node = self.parsed.variables[product[0][0]]
        plain = len(product) == 1 and node.operation == "column" and not offset
        return node.value if plain else (product, offset)

    def _find_needs(self) -> Needs:
        parsed, roles = self.parsed, self.roles
        needs = Needs(self.kinds)
        for node in parsed.variables_in([] if self.predicting else [parsed.responses]):
            needs.number(node, "the response")
        terms = parsed.regressors + parsed.endogenous
        for node in parsed.variables_in(terms if self.predicting else terms + parsed.instruments):
            needs.variable(node)
        for node in parsed.variables_in([parsed.offsets]):
            needs.number(node.operands[0], node.text)
        for _, text in parsed.slopes:
            needs.number(parsed.variables[text], "an absorbed slope")
        for key, columns in self._keys.items():
            for name in columns:
                needs.column(name, "label", key)
        for node in self._options.nodes:
            needs.number(node, "the subset" if node is self._options.subset else "a weight")
        for role, column in (("weights", roles.weights), ("frequency", roles.frequency)):
            if column is not None and column not in roles.expressions:
                needs.columns.setdefault((column, "number"), Option(role))
        for name in roles.coords:
            needs.columns.setdefault((name, "number"), Option("coords"))
        if roles.time is not None:
            needs.columns.setdefault((roles.time, "time"), Option("time"))
        return needs

    @property
    def unlearnt(self) -> bool:
        return not self.states.keys() >= set(self.learnt)

    def surveyed(self, source: Source) -> "FormulaDesign":
        if not self.learnt:
            return self
        design = copy(self)
        transforms = list(self.transforms.values())
        design.states = survey(transforms, self.kinds, source, self.roles.frequency)
        return design

    def with_roles(self, roles: Roles) -> "FormulaDesign":
        return FormulaDesign(
            self.parsed, self.kinds, roles, self.states, self.predicting, self.spelling
        )

    def of_responses(self, positions: Sequence[int]) -> "FormulaDesign":
        parsed = replace(
            self.parsed, responses=tuple(self.parsed.responses[at] for at in positions)
        )
        return FormulaDesign(
            parsed, self.kinds, self.roles, self.states, self.predicting, self.spelling
        )

    def without_terms(self) -> "FormulaDesign":
        parsed = replace(
            self.parsed, regressors=((),), effects=(), slopes=(), endogenous=(), instruments=()
        )
        roles = Roles(subset=self.roles.subset, expressions=self.roles.expressions)
        return FormulaDesign(parsed, self.kinds, roles, self.states, spelling=self.spelling)

    def for_prediction(self) -> "FormulaDesign":
        return FormulaDesign(self.parsed, self.kinds, Roles(), self.states, True, self.spelling)

    def check(self, source: Source) -> None:
        self.check_value_labels(source.kinds(self.request.names))
        try:
            self.check_kinds(source.kinds(self.request.values))
        except TextAsNumber as error:
            raise error.located(source) from None

    def check_value_labels(self, kinds: Mapping[str, Kind]) -> None:
        """Refuse a factor whose levels are Stata's labels on one side and codes on the other."""
        for name in self.request.labels:
            if {self.kinds.get(name), kinds.get(name)} == {"labelled", "number"}:
                raise BetahatError(
                    f"Column {name!r} has a label for every value in one part of the data, and is "
                    "plain numbers in the other, so their levels would not match. Read the files "
                    f"in one call, or write C(I({name})) to take the codes as levels."
                )

    def check_wording(self, first: Sequence[Tally], second: Sequence[Tally]) -> None:
        """Refuse parts that word Stata's labels differently, since sums know no codes."""
        for node, one, other in zip(self._factors, first, second, strict=True):
            for name in (part.value for part in node.walk() if part.operation == "column"):
                if self.kinds[name] == "labelled" and (labels := one.rewording(other)):
                    raise BetahatError(
                        f"Column {name!r} has the label {labels[0]!r} in one part of the data, and "
                        f"{labels[1]!r} in the other, which may be one code. Read the files in "
                        f"one call, or write C(I({name})) to take the codes as levels."
                    )

    def check_kinds(self, kinds: Mapping[str, Kind]) -> None:
        for (name, reading), role in self._needs.columns.items():
            if reading != "label":
                check_kind(name, kinds[name], reading, role)

    def encode(self, batch: Batch) -> Block:
        values: Mapping[str, Any] = batch.values
        roles, offsets = self.roles, self.parsed.offsets
        results: list[Number] = []
        if not self.predicting:
            self._needs.check_comparisons(batch)
        outside = self._outside(batch)
        evaluator = Evaluator(
            batch, self.kinds, self.states, self.predicting, outside, self.parsed.edition
        )
        if self._computed or offsets or self.slopes:
            results = evaluator.gather(lambda: self._compute(evaluator))
        computed = (
            Strip(high[:, None], None if low is None else low[:, None]) for high, low in results
        )
        strips = [
            Strip.of(values[recipe][:, None]) if isinstance(recipe, str) else next(computed)
            for recipe in self._numerics
        ]
        keys = {
            key: combine([batch.labels[name] for name in columns])
            for key, columns in self._keys.items()
        }
        time, weights = roles.time, self._options.weights
        return Block(
            size=batch.size,
            strips=tuple(strips),
            factors=tuple([evaluator.factor(factor_operand(node)) for node in self._factors]),
            where=batch.where,
            weights=evaluator.column(weights).high if weights else _widened(values, roles.weights),
            frequency=_widened(values, roles.frequency),
            slopes=tuple(next(computed) for _ in self.slopes),
            offset=results[-1].high if offsets else None,
            labels=keys,
            excluded=evaluator.beyond,
            outside=outside,
            batch=batch,
            left_out=batch.left_out,
            time=None if time is None else as_times(time, values[time], batch),
            coords=tuple(values[name] for name in roles.coords),
        )

    def _compute(self, evaluator: Evaluator) -> Iterator[Number]:
        """The computed columns on the evaluator's current piece, then any slopes and offset."""
        variables = self.parsed.variables
        offsets = [variables[text] for text in self.parsed.offsets]
        offset = reduce(precise.add, map(evaluator.number, offsets)) if offsets else None
        for product, less_offset in self._computed:
            nodes = [variables[text] for text, _ in product]
            columns = [evaluator.basis(variables[text])[index] for text, index in product]
            number = reduce(precise.multiply, columns)
            if less_offset and offset is not None:
                number, nodes = precise.subtract(number, offset), nodes + offsets
            yield evaluator.finish(number, nodes)
        for _, text in self.parsed.slopes:
            yield evaluator.finish(evaluator.number(variables[text]), [variables[text]])
        if offset is not None:
            yield evaluator.finish(Number(offset.high), offsets)

    def _outside(self, batch: Batch) -> np.ndarray | None:
        if self._options.subset is None:
            return None
        values = condition(self._options.subset, Evaluator(batch, self.kinds, self.states))
        return outside_subset(values, str(self.roles.subset), batch.where)

    def to_dict(self) -> dict[str, Any]:
        return {
            "type": "formula",
            "formula": self.formula,
            "edition": self.parsed.edition,
            "dot": list(self.parsed.dot or ()),
            "responses": list(self.parsed.responses),
            "timeline": list(self.timeline),
            "kinds": dict(self.kinds),
            "roles": {
                n: list(v) if isinstance(v, tuple) else v for n, v in asdict(self.roles).items()
            },
            "states": {
                text: list(self.states[text]) for text in self.learnt if text in self.states
            },
            "predicting": self.predicting,
            "na_values": None if (codes := self.spelling.na_values) is None else list(codes),
            "decimal": self.spelling.decimal,
        }

    def _meaning(self) -> tuple[object, ...]:
        """What two equal designs share. Spacing, and the stored type of labels, may differ."""
        parsed = self.parsed
        return (
            (parsed.regressors, parsed.endogenous, parsed.instruments),
            (parsed.responses, parsed.offsets, parsed.effects, parsed.slopes),
            (self.structure.parts, frozenset(self._needs.columns)),
            (self.roles, self.timeline, self.predicting, frozenset(self.states.items())),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FormulaDesign) and self._meaning() == other._meaning()

    def __hash__(self) -> int:
        return hash(self._meaning())

    def __repr__(self) -> str:
        return f"FormulaDesign({self.formula!r})"


def _widened(values: Mapping[str, Any], name: str | None) -> np.ndarray | None:
    return None if name is None else np.asarray(values[name], np.float64)
