"""Ordinary least squares that is exact, fast and works at any size."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name is imported on first use, so that a command or a worker loads only what it needs.
_MODULES = {
    "BetahatError": "errors",
    "BetahatWarning": "errors",
    "ByResponse": "results.by_response",
    "Estimates": "results.estimates",
    "Fit": "results.fit",
    "Groups": "results.groups",
    "Latex": "views.markup",
    "Moments": "results.moments",
    "Windows": "results.windows",
    "compare": "api.comparison",
    "cross_validate": "api.selection",
    "load": "api.storage",
    "moments": "api.moments",
    "ols": "api.regression",
    "ols_by": "api.groups",
    "read": "sources",
    "rolling": "api.groups",
    "sql": "sources",
    "table": "api.tables",
}
__all__ = [*_MODULES]

if TYPE_CHECKING:
    from betahat.api.comparison import compare as compare
    from betahat.api.groups import ols_by as ols_by
    from betahat.api.groups import rolling as rolling
    from betahat.api.moments import moments as moments
    from betahat.api.regression import ols as ols
    from betahat.api.selection import cross_validate as cross_validate
    from betahat.api.storage import load as load
    from betahat.api.tables import table as table
    from betahat.errors import BetahatError as BetahatError
    from betahat.errors import BetahatWarning as BetahatWarning
    from betahat.results.by_response import ByResponse as ByResponse
    from betahat.results.estimates import Estimates as Estimates
    from betahat.results.fit import Fit as Fit
    from betahat.results.groups import Groups as Groups
    from betahat.results.moments import Moments as Moments
    from betahat.results.windows import Windows as Windows
    from betahat.sources import read as read
    from betahat.sources import sql as sql
    from betahat.views.markup import Latex as Latex
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'betahat' has no attribute {name!r}")
        globals()[name] = found = getattr(import_module(f"betahat.{_MODULES[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
