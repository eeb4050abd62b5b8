"""Degrees of freedom for CR2 (Bell and McCaffrey 2002; Pustejovsky and Tipton 2018).

For directions C, let a_g = (I - H)[:, g] (I - H_gg)^(-1/2) Z_g C' and P_gh = a_g'a_h. Scale C so
that the P_gg add up to the identity. Under errors that are independent and normal, the covariance
of q directions then varies as much in total as a Wishart's with

    df = q (q + 1) / sum over g and h of [tr(P_gh P_gh) + tr(P_gh)^2]

which for one direction is Satterthwaite's. Off the diagonal, P_gh = -L_g'L_h, where the *link* L_g
is (I - H_gg)^(-1/2) Z_g C' in an orthonormal basis of all terms and effects. So the sum over pairs
of many clusters needs only the sum of the links' outer products, less the pairs g = h. That
subtraction would lose the digits of clusters with high leverage, so those few are paired singly.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from betahat.codec import Entry
from betahat.inference.vcov.cluster_leverage import Adjusted
from betahat.numerics import tuning

_UNSEEN = 1e-9  # a direction with less than this share of its variance in the scores has no df


@dataclass(frozen=True, slots=True)
class Satterthwaite:
    """Each field but the first is a stack, of which only the sum of outer products matters.

    So a stack that grows taller than it is wide is replaced by its triangular factor.
    """

    expected: np.ndarray  # the sum of the P_gg, rank x rank
    heavy: np.ndarray  # the links that are paired one by one, clusters x basis x rank
    light: np.ndarray  # the other links
    diagonal: np.ndarray  # the P_gg
    repeated: np.ndarray  # L_g'L_g for the light links

    @staticmethod
    def of(part: Adjusted, root: np.ndarray, few: bool) -> "Satterthwaite":
        """`root` is L, where LL' inverts the coded effects' cross-products."""
        count, rank = part.kept.shape[:2]
        raw, effects = part.gram @ part.factors, np.zeros((count, len(root), rank))
        np.put_along_axis(effects, part.levels[:, :, None], raw[:, rank:], 1)
        links = np.concatenate([raw[:, :rank], np.tensordot(effects, root, (1, 0)).mT], 1)
        heavy = part.heavy | few
        light = links[~heavy]
        return Satterthwaite(part.kept.sum(0), links[heavy], light, part.kept, light.mT @ light)

    @property
    def _stacks(self) -> tuple[np.ndarray, ...]:
        return self.light, self.diagonal, self.repeated

    def merge(self, later: "Satterthwaite") -> "Satterthwaite":
        pairs = zip(self._stacks, later._stacks, strict=True)
        stacks = (_condensed(np.concatenate(pair), 4) for pair in pairs)
        heavy = np.concatenate([self.heavy, later.heavy])
        return Satterthwaite(self.expected + later.expected, heavy, *stacks)

    def condensed(self) -> "Satterthwaite":
        stacks = (_condensed(stack, 1) for stack in self._stacks)
        return Satterthwaite(self.expected, self.heavy, *stacks)

    def of_each(self, directions: np.ndarray) -> np.ndarray:
        """For each direction by itself."""
        size = max(len(self.heavy), self.light.shape[1]) ** 2 + sum(s.size for s in self._stacks)
        step = max(tuning.BLOCK_CELLS // max(size, 1), 1)
        parts = [directions[at : at + step, None] for at in range(0, len(directions), step)]
        return np.concatenate([np.empty(0), *map(self.of_sets, parts)])

    def of_sets(self, directions: np.ndarray) -> np.ndarray:
        """For each set of orthogonal directions together, given as sets x q x rank."""
        with np.errstate(all="ignore"):
            directions = np.nan_to_num(directions / np.linalg.norm(directions, axis=2)[:, :, None])
        shares, axes = np.linalg.eigh(directions @ self.expected @ directions.mT)
        scaled = axes.mT @ directions / np.sqrt(shares.clip(_UNSEEN))[:, :, None]
        heavy, light, diagonal, repeated = (
            np.tensordot(scaled, stack, (2, 2)) for stack in (self.heavy, *self._stacks)
        )
        total = _own_pairs(diagonal, scaled) - _own_pairs(repeated, scaled)
        total += _heavy_pairs(heavy) + (_light_pairs(heavy, light) if len(self.light) else 0)
        count = directions.shape[1]
        return count * (count + 1) / np.where(shares[:, 0] > _UNSEEN, total, np.nan)

    def state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @staticmethod
    def restore(entry: Entry, rank: int) -> "Satterthwaite":
        def stack(name: str, rows: int) -> np.ndarray:
            most = tuning.MOST_CLUSTER_CELLS // max(rows * rank, 1)
            return entry[name].array(entry[name]["shape"].items(3)[0].whole(0, most), rows, rank)

        basis = entry["heavy"]["shape"].items(3)[1].whole(rank, rank + tuning.MOST_CODED_LEVELS)
        links = stack("heavy", basis), stack("light", basis)
        own = stack("diagonal", rank), stack("repeated", rank)
        return Satterthwaite(entry["expected"].array(rank, rank), *links, *own)


def _condensed(stack: np.ndarray, slack: int) -> np.ndarray:
    width = stack.shape[1] * stack.shape[2]
    if not 0 < slack * width < len(stack):
        return stack
    return np.reshape(
        np.linalg.qr(stack.reshape(len(stack), width), "r"), (width, *stack.shape[1:])
    )


# Below, stacks have been multiplied by the directions, and are sets x q x clusters x basis.


def _own_pairs(stack: np.ndarray, directions: np.ndarray) -> np.ndarray:
    squares = stack @ directions.mT[:, None]
    traces = np.einsum("saga->sg", squares)
    return np.einsum("sagb,sagb->s", squares, squares) + np.vecdot(traces, traces)


def _heavy_pairs(links: np.ndarray) -> np.ndarray:
    """Over the pairs of different heavy clusters."""
    apart = 1 - np.eye(links.shape[2])
    total, traces = np.zeros(len(links)), np.zeros((len(links), *apart.shape))
    for at in range(links.shape[1]):
        pairs = links[:, at, None] @ links.mT * apart
        total += np.einsum("sbgh,sbhg->s", pairs, pairs)
        traces += pairs[:, at]
    return total + np.einsum("sgh,sgh->s", traces, traces)


def _light_pairs(heavy: np.ndarray, light: np.ndarray) -> np.ndarray:
    """Over the pairs that have a light cluster, its pair with itself included."""
    total = np.zeros(len(light))
    for at in range(light.shape[1]):
        outer = light[:, at, None].mT @ light
        both = outer + 2 * heavy[:, at, None].mT @ heavy
        total += np.einsum("sbij,sbij->s", both, outer + outer.mT)
    return total
