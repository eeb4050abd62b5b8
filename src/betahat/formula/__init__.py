"""The formula language: from text to blocks of numbers and codes."""

from betahat.formula.binding import bind, narrow, restore, spell_effect
from betahat.formula.syntax import Formula, from_columns, parse

__all__ = ["Formula", "bind", "from_columns", "narrow", "parse", "restore", "spell_effect"]
