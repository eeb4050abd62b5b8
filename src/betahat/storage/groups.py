"""Groups as a state to save, and back. A group's model is restored only when it is asked for.

Classical fits of numeric terms are saved as arrays of their sums. Any others are saved as single
fits are, but `packed`, so that what they have in common is written once.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from betahat.codec import LARGEST_COUNT, Entry, encode, labels_state
from betahat.data.design import Design
from betahat.data.labels import Labels
from betahat.data.structure import MAX_COLUMNS
from betahat.errors import warn
from betahat.formula import restore
from betahat.inference.model import Model
from betahat.many.columns import DenseColumns
from betahat.many.fits import COUNTS, STATISTICS, StackedFits
from betahat.many.groups.fitting import SummedGroups
from betahat.many.groups.keys import GroupKeys
from betahat.many.groups.models import GroupModels
from betahat.many.groups.pooling import LOG_WEIGHTS, NOBS, Counts
from betahat.many.groups.separate import SeparateGroups
from betahat.numerics.batched.records import BatchedMoments, triangle
from betahat.numerics.batched.scaling import NO_SCALE
from betahat.storage.disclosure import lone_rows, of_leverage_one
from betahat.storage.document import loading
from betahat.storage.fits import fit_state, restore_models, restore_vcov
from betahat.sums.saved import restore_precision

_BY_TERM = ("coef", "se", "df")
_FEWEST_HIDDEN = 3  # two rows follow from their mean and their cross-products


def groups_state(groups: GroupModels) -> dict[str, Any]:
    """Of groups that are `standalone`."""
    fits, pairs = groups.fits, zip(groups.keys.by, groups.keys.columns, strict=True)
    summed = isinstance(groups, SummedGroups)
    return {
        "design": groups.design.to_dict(),
        "response": groups.response,
        "covariance": groups.vcov.state(),
        "by": [
            {"name": name, "levels": labels_state(column.levels), "codes": column.codes}
            for name, column in pairs
        ],
        "terms": fits.names,
        **{name: np.array(fits.column(name), float) for name in _BY_TERM},
        "statistics": fits.summary,
        "dropped": groups.dropped,
        "failed": list(groups.failed.items()),
        "sums": _sums_state(groups) if isinstance(groups, SummedGroups) else None,
        "fits": None if summed else packed([_fit_state(model) for model in _models(groups)]),
    }


def _models(groups: GroupModels) -> Iterable[Model]:
    return map(groups.model, np.flatnonzero(groups.fitted).tolist())


def _fit_state(model: Model) -> Any:
    return encode(fit_state([model]))


def _sums_state(groups: SummedGroups) -> dict[str, Any]:
    sums, places = groups.moments, groups.places
    return {
        "products": sums.products[places],
        "shift": sums.shift[places],
        "exponents": None if sums.exponents is None else sums.exponents[places].ravel(),
        "precision": asdict(groups.precision),
        "counts": {name: np.asarray(values, float) for name, values in groups.counts.items()},
    }


def packed(states: Sequence[Any]) -> dict[str, Any]:
    """JSON values as one tree, which branches only where they differ."""
    first = states[0]
    if all(type(state) is type(first) for state in states):
        if all(state == first for state in states):
            return {"all": first}
        if isinstance(first, dict) and all(state.keys() == first.keys() for state in states):
            return {"entries": {name: packed([state[name] for state in states]) for name in first}}
        nested = isinstance(first, list) and first and isinstance(first[0], dict)
        if nested and all(len(state) == len(first) for state in states):
            return {"items": list(map(packed, zip(*states, strict=True)))}
    return {"each": list(states)}


def unpacked(tree: Entry, position: int, count: int) -> Any:
    """One of the `count` values that were `packed`."""
    if "all" in tree.of_type(dict):
        return tree.value["all"]
    if "entries" in tree.value:
        entries = tree["entries"]
        return {name: unpacked(entries[name], position, count) for name in entries.of_type(dict)}
    if "items" in tree.value:
        return [unpacked(item, position, count) for item in tree["items"].items()]
    tree["each"].require(len(tree["each"].of_type(list)) == count, "has the wrong length")
    return tree.value["each"][position]


@dataclass(frozen=True)
class _SavedModels:
    path: str
    design: Design
    tree: Entry
    places: dict[int, int]  # of each group that has a model, among those

    def __getitem__(self, group: int) -> Model:
        with loading(self.path):
            state = unpacked(self.tree, self.places[group], len(self.places))
            return restore_models(Entry(state, self.tree.place), self.design)[0]


def restore_groups(entry: Entry, path: str) -> GroupModels:
    design = restore(entry["design"].value)
    entry["design"]["predicting"].choice(False)
    responses, keys = design.structure.response_names, _restore_keys(entry["by"])
    count, fits = len(keys), _restore_fits(entry, len(keys), bool(design.effects))
    pairs = (pair.items(2) for pair in entry["failed"].items())
    failed = {group.whole(0, count - 1): cause.text() for group, cause in pairs}
    fitted = [group for group in np.flatnonzero(fits.nobs).tolist() if group not in failed]
    entry["statistics"].require(fitted)
    common = (
        design,
        responses.index(entry["response"].choice(*responses)),
        restore_vcov(entry["covariance"]),
        keys,
        fits,
        {name: entry["dropped"][name].whole(1) for name in entry["dropped"].of_type(dict)},
        failed,
        None,
    )
    if not entry["sums"].given:
        places = {group: place for place, group in enumerate(fitted)}
        return SeparateGroups(*common, _SavedModels(path, design, entry["fits"], places))
    structure, saved = design.structure, entry["sums"]["counts"]
    entry["sums"].require(not (design.effects or structure.factors or structure.has_instruments))
    columns = DenseColumns(structure)
    entry["terms"].require(fits.names == columns.names)
    counts: Counts = {
        name: saved[name].array(count, least=-np.inf if name == LOG_WEIGHTS else 0)
        for name in saved.of_type(dict)
    }
    saved.require(np.array_equal(counts.get(NOBS, ()), fits.nobs))
    moments = _restore_sums(entry["sums"], fits.nobs, columns.shape.width)
    precision = restore_precision(entry["sums"]["precision"], len(structure.numerics))
    return SummedGroups(*common, columns, counts, moments, np.arange(count), precision)


def _restore_keys(entry: Entry) -> GroupKeys:
    saved = entry.items()
    entry.require(saved and saved[0]["codes"].of_type(list), "is empty")
    count, columns = len(saved[0]["codes"].value), []
    for column in saved:
        levels = column["levels"].labels()
        columns.append(Labels(column["codes"].wholes(count, 0, len(levels) - 1), levels))
    keys, groups = GroupKeys.of_rows(tuple(column["name"].text() for column in saved), columns)
    entry.require(np.array_equal(groups, np.arange(count)), "is not sorted")
    entry.require(len(set(keys.by)) == len(keys.by), "repeats a column")
    return keys


def _restore_fits(entry: Entry, count: int, absorbed: bool) -> StackedFits:
    names, saved = [name.text() for name in entry["terms"].items()], entry["statistics"]
    entry["terms"].require(len(names) <= MAX_COLUMNS, "is too long")
    coef, se, df = (entry[name].array(count, len(names), finite=False) for name in _BY_TERM)
    summary = {
        name: saved[name].wholes(count, -LARGEST_COUNT if name == "df_resid" else 0)
        if name in COUNTS
        else saved[name].array(count, finite=False)
        for name in (*STATISTICS, *["within_r2"] * absorbed)
    }
    return StackedFits(names, coef, se, df, summary)


def _restore_sums(entry: Entry, nobs: np.ndarray, width: int) -> BatchedMoments:
    count, exponents = len(nobs), None
    if entry["exponents"].given:
        listed = entry["exponents"].wholes(count * width, NO_SCALE, -NO_SCALE)
        exponents = listed.astype(np.int16).reshape(count, width)
    products = entry["products"].double(count, width * (width + 1) // 2)
    moments = BatchedMoments(products, entry["shift"].array(count, width), exponents)
    entry["products"].require(((moments.weight > 0) == (nobs > 0)).all())
    entry["products"].require(moments.squares.min() >= 0)
    return moments


def warn_of_rows(results: Sequence[GroupModels]) -> None:
    """One warning, for all the groups whose saved state gives some of their rows away."""
    exposed = sorted({group for groups in results for group in _exposed(groups)})
    if exposed:
        keys = results[0].keys
        warn(
            f"The saved file gives away rows of {len(exposed):,} of the {len(keys):,} groups "
            f"(first {keys.spelled(exposed[0])}): those of a group of one or two, and any that a "
            "term rests on alone, can be worked out from its sums. If the rows are private, leave "
            "those out or pool their groups or levels, and save again."
        )


def _exposed(groups: GroupModels) -> Iterable[int]:
    small = groups.fitted & (groups.fits.nobs < _FEWEST_HIDDEN)
    yield from np.flatnonzero(small).tolist()
    suspects = groups.fitted & ~small
    if isinstance(groups, SummedGroups):
        suspects &= _may_have_lone_rows(groups.moments)[groups.places]
    for group in np.flatnonzero(suspects).tolist():
        if isinstance(groups, SummedGroups):
            moments, alone = groups.moments_of(group), 0
        else:
            moments, alone = (model := groups.model(group)).moments, of_leverage_one(model)
        if alone or any(True for _ in lone_rows(moments)):
            yield group


def _may_have_lone_rows(sums: BatchedMoments) -> np.ndarray:
    """Whether some column adds up to one, which spares most groups a closer look."""
    firsts = triangle(sums.shift.shape[1])[1] == 0
    totals = sums.products.high[:, firsts] + sums.weight[:, None] * sums.shift
    return np.isclose(totals[:, 1:], 1).any(1) | (sums.exponents is not None)
