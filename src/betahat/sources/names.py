"""Finding columns by name."""

from collections.abc import Iterable, Sequence

from betahat.errors import BetahatError, suggestion


def unknown_column(name: str, known: Iterable[str], place: str = "the data") -> BetahatError:
    return BetahatError(f"There is no column {name!r} in {place}. {suggestion(name, known)}")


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
