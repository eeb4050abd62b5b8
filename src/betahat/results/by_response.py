"""What every call returns for a formula with several responses."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, Protocol, TypeVar

from betahat.data.on_demand import OnDemand
from betahat.errors import BetahatError, listing, suggestion
from betahat.inference.model import Model
from betahat.results.fit import Fit


class _OfOneResponse(Protocol):
    @property
    def response(self) -> str: ...


Result = TypeVar("Result", bound=_OfOneResponse, covariant=True)


class ByResponse(Mapping[str, Result]):
    """A result for each response, by its name."""

    def __init__(self, results: Sequence[Result], responses: Sequence[str] | None = None) -> None:
        """Given the names of the `responses`, it reads no result until that one is asked for."""
        responses = responses or [result.response for result in results]
        self._results = results
        self._positions = dict(zip(responses, range(len(results)), strict=True))

    def __getitem__(self, response: str) -> Result:
        if response not in self._positions:
            raise KeyError(f"{response!r} is not a response. {suggestion(str(response), self)}")
        return self._results[self._positions[response]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(
            f"There is a result for each of {listing(self)}. Choose one first, as in "
            f"results[{next(iter(self))!r}].{name}."
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write all the fits to one JSON file. `betahat.load` reads it."""
        from betahat.results.groups import Groups
        from betahat.storage import save_groups, save_models

        if groups := [each.models for each in self.values() if isinstance(each, Groups)]:
            return save_groups(groups, path)
        if not (models := [each.model for each in self.values() if isinstance(each, Fit)]):
            raise BetahatError("Only fits and groups of several responses can be saved together.")
        save_models(models, path)

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.values()))


def one_or_several(results: Sequence[Result]) -> Result | ByResponse[Result]:
    return results[0] if len(results) == 1 else ByResponse(results)


def as_fits(models: Sequence[Model], responses: Sequence[str]) -> Fit | ByResponse[Fit]:
    """The Fit of the only model, or else one for each of the `responses`."""
    if len(models) == 1:
        return Fit(models[0])
    return ByResponse(OnDemand(len(models), partial(_fit_at, models)), responses)


def _fit_at(models: Sequence[Model], at: int) -> Fit:
    return Fit(models[at])
