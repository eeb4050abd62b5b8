"""Errors that allow dependence between places near each other (Conley 1999).

    V = n / (n - K) B [sum of s_i s_j' over pairs within the cutoff] B

Distances are along great circles. Scores are summed by place, and the sums are held in memory.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from betahat.data.labels import Labels, factorize
from betahat.data.rows import Rows
from betahat.errors import BetahatError, Option
from betahat.estimators.regression import Regression
from betahat.inference.vcov.covariance import Covariance, Vcov

EARTH_RADIUS = 6371.0  # km
MOST_SUMS = 200_000_000  # rows times terms
_LEAF = 160  # places that look for their neighbours together


@dataclass(frozen=True)
class Conley(Vcov):
    KINDS = ("Conley",)

    coords: tuple[str, ...] = ()
    cutoff: float = math.nan

    def __post_init__(self) -> None:
        names = self.coords if isinstance(self.coords, Sequence) else ()
        if isinstance(names, str) or [type(name) for name in names] != [str, str]:
            needs = " needs the columns of latitude and longitude, in degrees: pass "
            raise BetahatError(
                Option("vcov", "Conley"), needs, Option("coords", ("lat", "lon")), "."
            )
        if names[0] == names[1]:
            raise BetahatError(
                Option("coords", tuple(names)),
                " names one column twice. Give the latitude, and then the longitude.",
            )
        number = isinstance(self.cutoff, Real) and not isinstance(self.cutoff, bool)
        if not number or not 0 <= self.cutoff < math.inf:
            needs = " needs the distance in km within which errors may be related, as a number "
            needs += "that is zero or more: pass "
            raise BetahatError(Option("vcov", "Conley"), needs, Option("cutoff", 100), ".")
        object.__setattr__(self, "coords", tuple(names))
        object.__setattr__(self, "cutoff", float(self.cutoff))

    @property
    def label(self) -> str:
        return f"Conley ({self.cutoff:g} km)"

    @property
    def indefinite(self) -> bool:
        return True

    def estimate(self, fit: Regression) -> Covariance:
        if fit.nobs * fit.rank > MOST_SUMS:
            raise BetahatError(
                f"Conley errors hold a score for each row and term, and the limit is "
                f"{MOST_SUMS:,}. Cluster by region instead, or absorb factors as effects."
            )
        sums = fit.scores().by(self._places)
        latitude, longitude = (np.radians(each.levels[each.codes]) for each in sums.labels)
        ring = np.cos(latitude)
        points = np.column_stack(
            [ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)]
        )
        angle = self.cutoff / EARTH_RADIUS
        chord = 2 * math.sin(angle / 2) if angle < math.pi else 3.0
        correction = fit.nobs / fit.df_resid
        meat = correction * _near_products(points, sums.matrix(), chord)
        description = f"Conley (within {self.cutoff:g} km on the globe, times n / (n - K))"
        return Covariance(self, description, fit.df_resid, meat, correction=correction)

    def _places(self, rows: Rows) -> list[Labels]:
        places = [rows.take(values).astype(np.float64) for values in rows.block.coords]
        for name, degrees, most in zip(self.coords, places, (90, 360), strict=True):
            if (beyond := np.abs(degrees) > most).any():
                row, what = int(beyond.argmax()), "latitude" if most == 90 else "longitude"
                raise BetahatError(
                    f"{name!r} is {degrees[row]:g} at {rows.where(row)}, and a {what} is between "
                    f"-{most} and {most}. Give the latitude first, and both in degrees."
                )
        return list(map(factorize, places))


def _near_products(points: np.ndarray, scores: np.ndarray, chord: float) -> np.ndarray:
    """The sum of s_i s_j' over points at most `chord` apart. No list of pairs is ever made."""
    from scipy.spatial import cKDTree

    tree = cKDTree(points, _LEAF)
    points, scores, leaves = points[tree.indices], scores[tree.indices], list(_leaves(tree.tree))
    starts, sizes = np.array([(leaf.start, leaf.stop - leaf.start) for leaf in leaves]).T
    centres = np.add.reduceat(points, starts) / sizes[:, None]
    offsets = np.linalg.norm(points - centres.repeat(sizes, 0), axis=1)
    radii = np.maximum.reduceat(offsets, starts) + 1e-12
    # Two leaves that can hold a pair are within this reach of the wider one, which takes the pair.
    index, half = cKDTree(centres), np.zeros((scores.shape[1],) * 2)
    for at, leaf in enumerate(leaves):
        near = np.array(index.query_ball_point(centres[at], chord + 2 * radii[at]))
        near = near[(radii[near] < radii[at]) | ((radii[near] == radii[at]) & (near > at))]
        others = np.arange(sizes[near].sum()) + (
            starts[near] - sizes[near].cumsum() + sizes[near]
        ).repeat(sizes[near])
        # About the leaf's centre, squared distances keep more of their digits.
        own, rest = points[leaf] - centres[at], points[others] - centres[at]
        reachable = np.vecdot(rest, rest) <= (chord + radii[at]) ** 2
        neighbours = _within(own, rest[reachable], chord) @ scores[others[reachable]]
        half += scores[leaf].T @ (neighbours + _within(own, own, chord) @ scores[leaf] / 2)
    return half + half.T


def _within(first: np.ndarray, second: np.ndarray, chord: float) -> np.ndarray:
    """1 for each pair of points at most `chord` apart, and else 0. A point is near itself."""
    lengths = [np.vecdot(each, each) for each in (first, second)]
    if lengths[0].max() > 1e5 * chord**2:  # |a|^2 + |b|^2 - 2 a'b would cancel too many digits
        from scipy.spatial.distance import cdist

        return (cdist(first, second, "sqeuclidean") <= chord**2).astype(np.float64)
    left = np.column_stack([2 * first, chord**2 - lengths[0], np.ones(len(first))])
    room = left @ np.column_stack([second, np.ones(len(second)), -lengths[1]]).T
    return np.greater_equal(room, 0, out=room, casting="unsafe")


def _leaves(node: Any) -> Iterator[slice]:
    if node.lesser is None:
        yield slice(node.start_idx, node.end_idx)
    else:
        yield from _leaves(node.lesser)
        yield from _leaves(node.greater)
