"""`load`: a fit or moments from the file that `save` wrote."""

from os import PathLike
from typing import Any

from betahat.results.fit import present
from betahat.results.moments import Moments


def load(path: str | PathLike[str]) -> Any:
    """What was saved: a Fit, a mapping of them by response, or Moments. No code is run."""
    from betahat.storage import load_file

    saved = load_file(path)
    return present(saved) if isinstance(saved, list) else Moments(saved)
