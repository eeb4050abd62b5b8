"""The pandas index of a fit's terms."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from betahat.data.indexes import cached_index
from betahat.formula.names import as_named

if TYPE_CHECKING:
    import pandas as pd


def term_index(names: list[str]) -> pd.Index:
    """An index that also finds a single term as it was typed, such as "I(x^2)".

    The lookup is set on the instance. With a subclass, pandas would not take a fit's series for
    equal to a plain one.
    """
    plain = cached_index(tuple(names))
    index = plain.view()
    index.get_loc = partial(_position, plain)
    return index


def _position(plain: pd.Index, key: Any) -> Any:
    if isinstance(key, str) and key not in plain:
        key = as_named(key, plain.tolist()) or key
    return plain.get_loc(key)
