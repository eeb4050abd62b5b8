"""`load`: a fit or moments from the file that `save` wrote."""

from os import PathLike

from betahat.results.by_response import ByResponse, one_or_several
from betahat.results.fit import Fit
from betahat.results.moments import Moments


def load(path: str | PathLike[str]) -> Fit | ByResponse[Fit] | Moments:
    """What was saved: a Fit, a mapping of them by response, or Moments. No code is run."""
    from betahat.storage import load_file

    saved = load_file(path)
    return (
        one_or_several([Fit(each) for each in saved]) if isinstance(saved, list) else Moments(saved)
    )
