"""The result of `test`."""

from dataclasses import fields
from typing import Self

from betahat.inference.hypotheses import WaldTest
from betahat.views.hypothesis_tests import wald_summary


class ShownWaldTest(WaldTest):
    """A Wald test that prints as the summary does."""

    __slots__ = ()

    @classmethod
    def of(cls, test: WaldTest) -> Self:
        return cls(*(getattr(test, field.name) for field in fields(test)))

    def __repr__(self) -> str:
        return str(wald_summary(self))

    def _repr_html_(self) -> str:
        return wald_summary(self)._repr_html_()
