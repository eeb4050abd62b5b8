"""Central moments of residuals, which merge across batches."""

from dataclasses import dataclass
from math import comb

import numpy as np


@dataclass(frozen=True, slots=True)
class Powers:
    mean: float
    sums: tuple[float, ...]  # of the powers 0 to 4 of the distances from that mean

    @staticmethod
    def of(values: np.ndarray, frequency: np.ndarray | None) -> "Powers":
        if not len(values):
            return Powers(0.0, (0.0,) * 5)
        count = len(values) if frequency is None else frequency.sum()
        mean = (values.sum() if frequency is None else values @ frequency) / count
        first = values - mean
        second = first * first
        counted = second if frequency is None else second * frequency
        sums = (count, 0.0, counted.sum(), counted @ first, counted @ second)
        return Powers(float(mean), tuple(map(float, sums)))

    def about(self, centre: float) -> list[float]:
        move = self.mean - centre
        return [
            sum(comb(power, at) * self.sums[at] * move ** (power - at) for at in range(power + 1))
            for power in range(5)
        ]

    def merge(self, later: "Powers") -> "Powers":
        if not later.sums[0]:
            return self
        mean = self.mean + (later.mean - self.mean) * later.sums[0] / (self.sums[0] + later.sums[0])
        pairs = zip(self.about(mean), later.about(mean), strict=True)
        return Powers(mean, tuple(first + second for first, second in pairs))
