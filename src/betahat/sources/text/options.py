"""What a user may say about a file where its contents leave doubt."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from betahat.errors import BetahatError, Option, check_choice
from betahat.sources.text.lines import Skip

SEPARATORS = tuple(",;\t| :^~\x01\x1f")


@dataclass(frozen=True, slots=True)
class TextOptions:
    """None leaves a choice to the file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None  # None: UTF-8
    sheet: str | int | None = None  # a name, or a position from 0
    na_values: tuple[str, ...] | None = None
    dayfirst: bool | None = None
    skip: Skip = field(default_factory=Skip)  # given as anything that `Skip.parse` takes

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("dayfirst", self.dayfirst, (None, True, False))
        if not isinstance(self.skip, Skip):
            object.__setattr__(self, "skip", Skip.parse(self.skip))
        if self.sep == "\\t":  # as a shell passes it
            object.__setattr__(self, "sep", "\t")
        if self.sep is not None and self.sep not in SEPARATORS:
            raise BetahatError(
                Option("sep", self.sep),
                " is not a separator. Give one character, such as ',' or '\\t'.",
            )
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except (LookupError, TypeError, ValueError):
                raise BetahatError(
                    Option("encoding", self.encoding),
                    " is not known. Give a name such as 'cp1252' or 'utf-16'.",
                ) from None
        if isinstance(self.sheet, bool) or not isinstance(self.sheet, str | int | None):
            raise BetahatError(
                Option("sheet", self.sheet), " is neither a name nor a position from 0."
            )
        if self.na_values is not None:
            given: object = self.na_values
            several = (
                given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            )
            object.__setattr__(self, "na_values", tuple(str(value).strip() for value in several))
