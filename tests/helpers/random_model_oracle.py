"""What a random model must give, in exact rational arithmetic and with none of betahat's code."""

import math
from itertools import product

import numpy as np
import pyarrow as pa
from flint import fmpq, fmpq_mat
from inference_oracle import columns_of
from random_models import spell, widened
from rationals import rational, root, scale_rows

LARGEST = fmpq(2) ** 1023


def used_rows(case):
    table, options = case.table, case.options
    names = {"y", *(name for term in case.terms for name, _ in term), *options.get("cluster", ())}
    used = np.ones(len(table), bool)
    for name in names | ({options.get("time")} - {None}):
        used &= table[name].is_valid().to_numpy()
    for option in {"weights", "frequency"} & set(options):
        used &= widened(table[options[option]]) > 0
    return np.flatnonzero(used)


def design_columns(case, table):
    """By name. Every interaction comes after its main effects, so its factors lose a level."""
    columns = {"Intercept": [fmpq(1)] * len(table)} if case.intercept else {}
    spanned = case.intercept
    for term in case.terms:
        axes = []
        for name, power in term:
            if name in case.orders:
                cells = table[name].to_pylist()
                levels = [level for level in case.orders[name] if level in cells][spanned:]
                mark, spanned = "T." * spanned, True
                axes.append([(f"{name}[{mark}{v}]", [int(c == v) for c in cells]) for v in levels])
            else:
                values = [rational(value) ** power for value in widened(table[name])]
                axes.append([(spell(name, power), values)])
        for parts in product(*axes[::-1]):
            names, values = zip(*parts[::-1], strict=True)
            columns[":".join(names)] = [math.prod(row) for row in zip(*values, strict=True)]
    return columns


def _exponent(values):
    largest = fmpq(max(map(abs, values)))
    return int(largest.p).bit_length() - int(largest.q).bit_length()


def _scaled(values):
    """Near one, by a power of two, which keeps the fractions short."""
    unit = fmpq(2) ** _exponent(values)
    return [value / unit for value in values], unit


def _is_single(column):
    """Whether every value has 24 bits or fewer, and some value needs all of them."""
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return False
    mantissas = np.frexp(widened(column.drop_null()))[0] * 2**24
    return not (mantissas % 1).any() and (mantissas % 2).any()


class Truth:
    """Rows are repeated by their frequency. Matrices are in units that `units` undoes."""

    def __init__(self, case):
        self.options, self.rows = case.options, used_rows(case)
        if "frequency" in case.options:
            self.rows = self.rows.repeat(widened(case.table["count"])[self.rows].astype(int))
        self.table, self.n = case.table.take(self.rows), len(self.rows)
        if not self.n:
            return
        columns = design_columns(case, self.table)
        self.names = list(columns)
        columns["y"] = list(map(rational, widened(self.table["y"])))
        self.overflows = any(abs(cell) > LARGEST for cells in columns.values() for cell in cells)
        scaled, self.units = zip(*map(_scaled, columns.values()), strict=True)
        weights = widened(self.table["w"]) if "weights" in case.options else np.ones(self.n)
        self.w, self.weight_unit = _scaled(list(map(rational, weights)))
        self.columns = fmpq_mat(scaled).transpose()
        self.gram = (scale_rows(self.columns, self.w).transpose() * self.columns).tolist()
        single = {name for name in case.table.column_names if _is_single(self.table[name])}
        self.single = [not single.isdisjoint(name.split(":")) for name in self.names] + [False]
        # A column that also has a slope by level is not looked at for being constant.
        by_level = {term[-1][0] for term in case.terms if term[0][0] in case.orders}
        self.unevenness = [
            float(max(cells) - min(cells)) / abs(float(cells[0]))
            for name, cells in zip(self.names, scaled, strict=False)
            if cells[0] and "[" not in name and name not in by_level
        ]

    def _block(self, rows, columns):
        return fmpq_mat(len(rows), len(columns), [self.gram[i][j] for i in rows for j in columns])

    def _relation(self, column, kept):
        """The norm of what `kept` leave of a column, and that of each term in the relation."""
        square, sizes = self.gram[column][column], {column: root(self.gram[column][column])}
        if kept:
            products = self._block(kept, [column])
            slopes = self._block(kept, kept).solve(products)
            square -= (slopes.transpose() * products)[0, 0]
            sizes |= {j: root(slopes[i, 0] ** 2 * self.gram[j][j]) for i, j in enumerate(kept)}
        return root(square), sizes

    def left_over(self, column, kept):
        """What the columns `kept` leave of another, against the norms in the aliasing rule."""
        left, sizes = self._relation(column, kept)
        return left / sum(sizes.values()) if any(sizes.values()) else 0.0

    def within_float32(self, column, kept):
        """Whether the rounding of columns that may have been float32 explains what is left."""
        left, sizes = self._relation(column, kept)
        rounded = math.hypot(*(size for j, size in sizes.items() if self.single[j]))
        return left <= 2.0**-23 * 1.01 * rounded + 2e-14 * sum(sizes.values())

    def solve(self, kept):
        last = len(self.names)
        self.k, self.X = len(kept), columns_of(self.columns, kept)
        self.y = columns_of(self.columns, [last])
        self.bread = self._block(kept, kept).inv()
        self.coef = self.bread * self._block(kept, [last])
        self.fitted = (self.X * self.coef).entries()
        self.errors = [y - f for y, f in zip(self.y.entries(), self.fitted, strict=True)]
        self.rss = sum(w * e * e for w, e in zip(self.w, self.errors, strict=True))
        self.variance = self.rss / max(self.n - self.k, 1)
        self.coef_units = [self.units[last] / self.units[j] for j in kept]
        self.reach = self.X * self.bread  # times a row's weight, its pull on the coefficients
        pairs = zip(self.reach.tolist(), self.X.tolist(), strict=True)
        self.lengths = [sum((a * b for a, b in zip(*p, strict=True)), fmpq(0)) for p in pairs]

    def total(self, centred):
        pairs = list(zip(self.w, self.y.entries(), strict=True))
        mean = sum(w * y for w, y in pairs) / sum(self.w) if centred else 0
        return sum(w * (y - mean) ** 2 for w, y in pairs)

    def robust_covariance(self):
        """Not floored; and the terms that a row of leverage one, or nearly, leaves undefined."""
        n, k, vcov = self.n, self.k, self.options.get("vcov")
        scores = scale_rows(self.reach, [w * e for w, e in zip(self.w, self.errors, strict=True)])
        undefined = set()
        if vcov is None:
            labels = [np.array(self.table[name].to_pylist()) for name in self.options["cluster"]]
            fewest = min(len(set(each)) for each in labels)
            same = np.any([each == each[:, None] for each in labels], 0)
            smoothed = _whole(same) * scores * fmpq(fewest * (n - 1), (fewest - 1) * (n - k))
        elif vcov == "HAC":
            lags = self.options["lags"]
            times = widened(self.table["when"]) if "time" in self.options else np.arange(n)
            at = times.argsort(kind="stable").argsort()
            bartlett = (lags + 1 - abs(at[:, None] - at)).clip(0)
            smoothed = _whole(bartlett) * scores * fmpq(n, (n - k) * (lags + 1))
        else:
            factors = [fmpq(n, n - k) if vcov == "HC1" else 1] * n
            for i in range(n if vcov in ("HC2", "HC3") else 0):
                room = 1 - self.w[i] * self.lengths[i]
                # Rounded, or the sum's denominator would be the product of them all.
                factors[i] = (
                    rational(float(room) ** (1 - int(vcov[2]))) if float(room) > 1e-99 else 0
                )
                if float(room) < 1e-7:
                    undefined |= {j for j in range(k) if self.reach[i, j]}
            smoothed = scale_rows(scores, factors)
        return scores.transpose() * smoothed, undefined


def _whole(array):
    return fmpq_mat(array.astype(int).tolist())
