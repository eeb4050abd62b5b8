"""Working units, in which sums of squares neither cancel nor leave float64's range."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.numerics.unit import Unit


@dataclass(frozen=True, slots=True)
class Scaling:
    """Column j is (x_j - shift_j) / 2^exponents_j, and a weight is w / 2^weight_exponent."""

    shift: np.ndarray
    exponents: np.ndarray | None = None  # None: all zero
    weight_exponent: int = 0  # even

    @property
    def scales(self) -> np.ndarray:
        return np.zeros(len(self.shift), np.intc) if self.exponents is None else self.exponents

    @property
    def working_shift(self) -> np.ndarray:
        return self.shift if self.exponents is None else np.ldexp(self.shift, -self.exponents)

    def unit(self, columns: Any) -> Unit:
        """Of one numeric column, or of an array of them."""
        exponents = self.scales[columns]
        return Unit(exponents if exponents.ndim else int(exponents))

    @property
    def root_weight_unit(self) -> Unit:
        return Unit(self.weight_exponent // 2)

    def unshifted(self) -> "Scaling":
        return replace(self, shift=np.zeros_like(self.shift))
