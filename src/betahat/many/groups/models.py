"""One response's regressions by group, however they were fitted."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.inference.model import Model
from betahat.inference.vcov.covariance import Vcov
from betahat.many.fits import BatchedFits, StackedFits
from betahat.many.groups.equations import GroupEquations
from betahat.many.groups.keys import GroupKeys


def one_group(design: Design) -> Design:
    return design.with_roles(replace(design.roles, by=()))


@dataclass(frozen=True, eq=False)
class GroupModels(ABC):
    """Every array has a row for each group, in the order of `keys`."""

    whole_design: Design  # which may read the groups' labels too
    position: int  # of the response, among the design's
    vcov: Vcov
    keys: GroupKeys
    fits: BatchedFits | StackedFits
    dropped: dict[str, int]
    failed: dict[int, str]  # the groups that could not be fitted, each with its cause
    source: Source | None  # None after loading

    @cached_property
    def design(self) -> Design:
        return one_group(self.whole_design)

    @property
    def response(self) -> str:
        return self.whole_design.structure.response_names[self.position]

    def column(self, name: str) -> np.ndarray:
        """One of the results by its name, with a row for each group."""
        return self.fits.column(name)

    @cached_property
    def fitted(self) -> np.ndarray:
        """Whether each group has a model."""
        fitted = self.fits.nobs > 0
        fitted[list(self.failed)] = False
        return fitted

    @abstractmethod
    def model(self, group: int) -> Model:
        """The whole fit of a group that is `fitted`."""

    def equations(self) -> GroupEquations | None:
        """What gives the fitted values of all the groups at once, if anything does."""
        return None

    def standalone(self, smeared: bool) -> "GroupModels":
        """The same groups, with models that take no pass each, even if they are to be `smeared`."""
        return self
