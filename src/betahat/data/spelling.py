"""What a user said about the cells of a text file, which a model keeps for new files."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Spelling:
    """Options of `read`, each None where it was not given."""

    na_values: tuple[str, ...] | None = None
    decimal: str | None = None


UNSAID = Spelling()


@dataclass(frozen=True, slots=True)
class Separators:
    """Those that a delimited file turned out to have."""

    fields: str = ","
    decimal: str = "."
