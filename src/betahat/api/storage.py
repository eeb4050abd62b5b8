"""`load`: a fit, groups or moments from the file that `save` wrote."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

from betahat.results.by_response import ByResponse, one_or_several
from betahat.results.fit import Fit
from betahat.results.moments import Moments

if TYPE_CHECKING:
    from betahat.results.groups import Groups


def load(path: str | PathLike[str]) -> Fit | Groups | ByResponse[Fit | Groups] | Moments:
    """What was saved: a Fit or Groups, perhaps by response, or Moments. No code is run."""
    from betahat.storage import load_file

    saved = load_file(path)
    if isinstance(saved, tuple):
        from betahat.results.groups import Groups

        return one_or_several([Groups(each) for each in saved])
    return (
        one_or_several([Fit(each) for each in saved]) if isinstance(saved, list) else Moments(saved)
    )
