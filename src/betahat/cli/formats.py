"""JSON that any parser will read."""

import json
import math
from typing import Any

BY_TERM = ("coef", "se", "tvalue", "pvalue")


def json_number(value: float) -> float | None:
    """The value, or None for NaN and infinity, which JSON cannot hold."""
    return value if math.isfinite(value) else None


def by_term(names: list[str], values: Any) -> dict[str, float | None]:
    return dict(zip(names, map(json_number, values.tolist()), strict=True))


def print_json(records: list[dict[str, Any]]) -> None:
    """Print one object: a lone record, or else the records keyed by response."""
    whole = records[0] if len(records) == 1 else {each["response"]: each for each in records}
    print(json.dumps(whole, indent=2, allow_nan=False))
