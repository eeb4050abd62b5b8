"""From terms to a Structure, with factors coded so that no column repeats earlier ones.

With a factor's full set of indicators seen as "the constant, plus the contrasts", a term spans one
piece for each subset of its factors. Pieces that earlier terms span are left out, and the rest are
joined again where possible. This is patsy's rule, with formulaic's order of columns.

Joining gives every level a column, so the pieces of a term that names a reference stay apart:
C(t, Treatment(2)):d is d, and each other level's difference from it. The fit is the same, and
where effects span a piece, that piece is aliased and not the last level.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import product
from math import prod

from betahat.data.batch import Kind
from betahat.data.structure import (
    CONSTANT,
    MAX_COLUMNS,
    Factor,
    FactorAxis,
    Part,
    Role,
    Structure,
)
from betahat.errors import BetahatError, listing
from betahat.formula.factors import Contrast
from betahat.formula.needs import factor_operand, is_factor, multiplier
from betahat.formula.nodes import Node
from betahat.formula.syntax import Formula
from betahat.formula.terms import Term

MAX_PIECES = 200_000  # subsets of factors, over all terms
INTERCEPT = "Intercept"

Product = tuple[tuple[str, int], ...]  # a numeric column: variables' texts, each with a column
Piece = frozenset[str]


class Coding:
    """The structure of a formula, and what each of its numeric columns and factors comes from."""

    def __init__(self, formula: Formula, kinds: Mapping[str, Kind]) -> None:
        self._formula, self._kinds = formula, kinds
        self._numerics: dict[Product, int] = {(): CONSTANT}
        self._factors: dict[str, int] = {}
        self._pieces = self._columns = 0
        _check_roles(formula)

        spanned: set[Piece] = set()
        parts = self._parts(formula.regressors, "regressor", spanned)
        parts += self._parts(formula.endogenous, "endogenous", set(spanned))
        self.predicting_numerics, self.predicting_factors = len(self._numerics), len(self._factors)
        parts += self._parts(formula.instruments, "instrument", spanned)

        self.products = tuple(self._numerics)[1:]
        self.factors = tuple(formula.variables[text] for text in self._factors)
        names = [INTERCEPT, *map(self._product_name, self.products)]
        factors = tuple(map(self._factor, self.factors))
        _check_distinct(names + [factor.name for factor in factors])
        _check_distinct(map(self._term_name, formula.regressors + formula.endogenous))
        names += [self._product_name(((text, 0),)) for text in formula.responses]
        self.structure = Structure(tuple(names), len(formula.responses), factors, tuple(parts))

    def _parts(self, terms: Iterable[Term], role: Role, spanned: set[Piece]) -> list[Part]:
        parts = []
        for term in terms:
            spanning = [text for text in term if self._spans(self._formula.variables[text])]
            self._pieces += 2 ** len(spanning)
            if self._pieces > MAX_PIECES or 2 ** len(spanning) > MAX_COLUMNS:
                raise BetahatError(
                    f"The formula crosses too many factors, as in {self._term_name(term)[:200]}. "
                    "Ask for fewer interactions, or absorb them as an effect: y ~ x | a^b."
                )
            apart = self._formula.edition > 1 and any(map(self._names_reference, spanning))
            for reduced, present in _code(term, spanning, spanned, apart):
                parts.append(self._part(term, present, reduced, role))
        return parts

    def _names_reference(self, text: str) -> bool:
        contrast = self._formula.variables[text].options.get("contrasts")
        return contrast is not None and contrast.reference is not None

    def _spans(self, node: Node) -> bool:
        if node.operation == "transform":
            return bool(node.value.spans_intercept)
        if node.operation == "i":
            return not node.options["ref"] and multiplier(node) is None
        return is_factor(node, self._kinds)

    def _part(self, term: Term, present: Piece, reduced: Piece, role: Role) -> Part:
        axes: list[FactorAxis | tuple[str, ...]] = []
        choices = []
        for text in term:
            if text not in present:
                continue
            node = self._formula.variables[text]
            if is_factor(node, self._kinds):
                index = self._factors.setdefault(text, len(self._factors))
                axes.append(FactorAxis(index, text in reduced or bool(node.options.get("ref"))))
                if by := multiplier(node):
                    axes.append((self._name(by),))
                    choices.append([(by.text, 0)])
            else:
                suffixes = _suffixes(node)
                columns = range(text in reduced, len(suffixes))
                axes.append(tuple(self._name(node) + suffixes[index] for index in columns))
                choices.append([(text, index) for index in columns])
        self._columns += prod(map(len, choices))
        if self._columns > MAX_COLUMNS:
            raise BetahatError(
                f"The formula has more than {MAX_COLUMNS:,} columns, which is the limit, by the "
                f"time it reaches {self._term_name(term)[:200]}. Ask for fewer."
            )
        # Sorted, so that x:z and z:x are one column under one name.
        numerics = tuple(
            self._numerics.setdefault(tuple(sorted(chosen)), len(self._numerics))
            for chosen in product(*reversed(choices))
        )
        return Part(self._term_name(term), tuple(axes), numerics, role)

    def _name(self, node: Node) -> str:
        clashes = node.text == INTERCEPT and self._formula.regressors[:1] == ((),)
        return f"`{INTERCEPT}`" if clashes else node.name

    def _term_name(self, term: Term) -> str:
        variables = self._formula.variables
        return ":".join([self._name(variables[text]) for text in term]) if term else INTERCEPT

    def _product_name(self, chosen: Product) -> str:
        nodes = self._formula.variables
        name = ":".join([nodes[text].name + _suffixes(nodes[text])[at] for text, at in chosen])
        return f"`{INTERCEPT}`" if name == INTERCEPT else name

    def _factor(self, node: Node) -> Factor:
        operand, contrast = factor_operand(node), node.options.get("contrasts", Contrast())
        named = () if contrast.reference is None else (contrast.reference,)
        bare = node.operands[0] if node.operation == "fillna" else node
        return Factor(
            self._name(node),
            contrast.coding,
            node.options.get("ref", named),
            order=node.options.get("levels") or operand.options.get("levels"),
            implicit=bare.operation == "column" and self._kinds[bare.value] in ("text", "number"),
            prefix=operand.name if node.operation == "i" else None,
            decimal_point=self._formula.edition == 1,
        )


def _suffixes(node: Node) -> tuple[str, ...]:
    return node.value.suffixes if node.operation == "transform" else ("",)


def _code(
    term: Term, spanning: list[str], spanned: set[Piece], apart: bool
) -> list[tuple[Piece, Piece]]:
    """What a term adds to `spanned`: for each part, its reduced variables and all its variables.

    With `apart`, only the constant is joined to another piece, since the formula has removed it.
    """
    whole = frozenset(term)
    pieces = [whole.difference(absent) for absent in product(*[(None, text) for text in spanning])]
    parts: dict[tuple[Piece, Piece], int] = {}
    for age, piece in enumerate(sorted((new for new in pieces if new not in spanned), key=len)):
        reduced = piece.intersection(spanning)
        while smaller := [
            (parts[key], text, key)
            for text in reduced
            if (key := (reduced - {text}, piece - {text})) in parts and not (apart and key[1])
        ]:
            _, text, key = min(smaller)
            del parts[key]
            reduced -= {text}
        parts[reduced, piece] = age
    spanned.update(pieces)
    return list(parts)


def _check_roles(formula: Formula) -> None:
    if not formula.regressors and not formula.endogenous:
        raise BetahatError("The formula has no terms. For the mean alone, write y ~ 1.")
    exogenous = set(map(frozenset, formula.regressors)) if formula.endogenous else set()
    both = [":".join(term) for term in formula.endogenous if frozenset(term) in exogenous]
    if both:
        raise BetahatError(
            f"{listing(both)} cannot be both exogenous and endogenous. "
            "Remove it from the regressors before the first '|'."
        )


def _check_distinct(names: Iterable[str]) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise BetahatError(
            f"A column and a computed term would both be named {listing(repeated)}. "
            "Rename the column."
        )
