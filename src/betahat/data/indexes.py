"""pandas indexes of names, which take longer to build than a small fit's results do."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=32)
def cached_index(names: tuple[str, ...]) -> Any:
    """A pandas index that is shared, and so must be handed out as a view."""
    import pandas as pd

    return pd.Index(names)
