"""Finding columns by name."""

import re
from collections.abc import Iterable, Sequence

from betahat.errors import BetahatError, suggestion

_STATA = re.compile(r"(?P<operator>ib|[LFDicb])(?P<count>\d{0,4})\.(?P<column>.+)", re.IGNORECASE)


def unknown_column(name: str, known: Iterable[str], place: str = "the data") -> BetahatError:
    columns = list(known)
    hint = _from_stata(name, columns) or suggestion(name, columns)
    return BetahatError(f"There is no column {name!r} in {place}. {hint}")


def _from_stata(name: str, columns: list[str]) -> str | None:
    """How to write Stata's L.wage or i.year. Offering the bare column would change the model."""
    found = _STATA.fullmatch(name)
    if not found or found["column"] not in columns:
        return None
    operator, count, column = found["operator"].lower(), found["count"], found["column"]
    if operator in ("l", "f"):
        term = f"{'lag' if operator == 'l' else 'lead'}({column}{count and f', {count}'})"
    elif operator == "d":
        term = "diff(" * int(count or 1) + column + ")" * int(count or 1)
    elif operator == "c":
        term = column
    elif operator == "i":
        term = f"I({column} == {count})" if count else f"C({column})"
    else:
        term = f"C({column}, Treatment({count or 'level'}))"
    return f"Stata's {name} is written {term} here."


def locate_columns(
    names: Iterable[str], columns: Sequence[str], place: str = "the data"
) -> dict[str, int]:
    """The position of each name. A repeated column is refused only when it is asked for."""
    last = dict(zip(columns, range(len(columns)), strict=True))
    repeated = {name for position, name in enumerate(columns) if last[name] != position}
    positions = {}
    for name in names:
        if name not in last:
            raise unknown_column(name, columns, place)
        if name in repeated:
            raise BetahatError(
                f"There are {columns.count(name)} columns named {name!r} in {place}. "
                "Rename or drop all but one."
            )
        positions[name] = last[name]
    return positions
