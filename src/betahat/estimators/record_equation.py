"""x'beta for one ordinary record, fast enough to serve requests one at a time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat.estimators.effects.prediction import LARGEST_GAP, EffectBasis
from betahat.estimators.fitted_equation import FittedEquation
from betahat.formula.design import FormulaDesign
from betahat.formula.record import RecordDesign, Unusual
from betahat.numerics.arithmetic import two_product, two_sum
from betahat.numerics.double import Double
from betahat.numerics.tolerances import relation_bound


class RecordEquation:
    """It raises `Unusual` for whatever needs a warning, a refusal or a batch's machinery."""

    def __init__(self, design: FormulaDesign, equation: FittedEquation) -> None:
        layout, scaling = equation.basis.layout, equation.basis.scaling
        combined = any(len(columns) > 1 for columns in design.effect_columns.values())
        aliased = design.effects and equation.relations is not None
        if combined or aliased or design.slopes or scaling.exponents is not None:
            raise Unusual
        effects = equation.basis.effects if isinstance(equation.basis, EffectBasis) else ()
        self._effects = dict(zip(design.effects, effects, strict=True))
        self._design, self._equation = RecordDesign(design), equation
        self._slots, self._shift = layout.slots, scaling.shift.tolist()
        self._centre = self._shift[layout.numerics[layout.terms + equation.response]]
        self._codes = [_codes(levels) for levels in layout.levels]
        self._dense, self._raw = (
            _pairs(-x) for x in (equation.residual.dense, equation.residual.raw)
        )

    def value(self, record: Mapping[str, Any]) -> float:
        columns, offsets = self._design.numbers(record)
        shifted = [(1.0, 0.0)]
        for (high, low), shift in zip(columns, self._shift[1:], strict=False):
            difference, error = two_sum(float(high), -shift)
            shifted.append((difference, error if low is None else error + float(low)))
        indicators = self._indicators(record, len(shifted))
        terms = list(zip(shifted, self._dense, strict=False))
        terms += [(shifted[numeric], self._raw[column]) for column, numeric in indicators]
        parts = [self._centre, *(float(offset.high) for offset in offsets)]
        parts += self._absorbed(record) if self._effects else ()
        for (x, x_low), (beta, beta_low) in terms:
            parts += (*two_product(x, beta), x * beta_low + x_low * beta)
        if not math.isfinite(sum(parts)):
            raise Unusual
        self._check_relations([x for x, _ in shifted], indicators)
        return math.fsum(parts)

    def _indicators(self, record: Mapping[str, Any], width: int) -> list[tuple[int, int]]:
        """The record's raw columns, each with the numeric column that it holds."""
        labels = [record.get(name) for name in self._design.factor_columns]
        try:
            codes = [known[_key(label)] for known, label in zip(self._codes, labels, strict=False)]
        except (KeyError, TypeError):
            raise Unusual from None
        return [
            pair
            for slot in self._slots
            if max(slot.factors) < len(codes) and max(slot.numerics) < width
            for pair in zip(
                slot.columns[tuple(codes[f] for f in slot.factors)].tolist(),
                slot.numerics,
                strict=True,
            )
        ]

    def _absorbed(self, record: Mapping[str, Any]) -> list[float]:
        """Both parts of the record's value of each effect."""
        parts, gaps = list[float](), 0.0
        for name, effect in self._effects.items():
            if not isinstance(label := record.get(name), str | int | float | np.number):
                raise Unusual
            (code,) = effect.index.find(
                np.array([label], object if isinstance(label, str) else None)
            )
            if code < 0:
                raise Unusual
            parts += (effect.values.high.item(code, 0), effect.values.low.item(code, 0))
            gaps += effect.gaps[code]
        if (np.abs(gaps) > LARGEST_GAP).any():
            raise Unusual
        return parts

    def _check_relations(self, shifted: list[float], indicators: list[tuple[int, int]]) -> None:
        if (relations := self._equation.relations) is not None:
            values = np.array(shifted) @ relations.dense.high[: len(shifted)]
            for column, numeric in indicators:
                values += shifted[numeric] * relations.raw.high[column]
            if not (np.abs(values) <= relation_bound(self._equation.tolerances, 0.0)).all():
                raise Unusual


def _pairs(combination: Double) -> list[tuple[float, float]]:
    return list(zip(combination.high[:, 0].tolist(), combination.low[:, 0].tolist(), strict=True))


def _key(label: Any) -> tuple[Any, bool]:
    return label, isinstance(label, bool | np.bool_)  # True is not the level 1


def _codes(levels: np.ndarray) -> dict[tuple[Any, bool], int]:
    listed = levels.tolist() if levels.dtype.kind in "Oiufb" else []
    return {_key(level): code for code, level in enumerate(listed)}
