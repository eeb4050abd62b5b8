"""A whole formula: responses ~ regressors | effects | endogenous ~ instruments."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from betahat.data.lags import NO_TIMELINE, Timeline
from betahat.errors import BetahatError, listing
from betahat.formula.expressions import read_combination
from betahat.formula.nodes import Node, column
from betahat.formula.terms import Term, TermReader, ordered
from betahat.formula.tokens import EDITION, Cursor, check_text


@dataclass(frozen=True)
class Formula:
    """A parsed formula. Variables are named by their text, and `variables` has their trees."""

    text: str
    dot: tuple[str, ...] | None  # the columns that "." stands for; None until they are known
    columns: tuple[str, ...] = field(compare=False)  # every column that is named
    variables: Mapping[str, Node] = field(compare=False, repr=False)
    responses: tuple[str, ...] = field(compare=False)
    regressors: tuple[Term, ...] = field(compare=False)
    offsets: tuple[str, ...] = field(compare=False, default=())
    effects: tuple[tuple[str, ...], ...] = field(compare=False, default=())  # of columns
    slopes: tuple[tuple[int, str], ...] = field(compare=False, default=())  # effect and variable
    endogenous: tuple[Term, ...] = field(compare=False, default=())
    instruments: tuple[Term, ...] = field(compare=False, default=())
    edition: int = EDITION
    timeline: Timeline = NO_TIMELINE  # of its lags, or of a panel that was declared

    def variables_in(self, terms: Iterable[Term]) -> list[Node]:
        texts = dict.fromkeys(text for term in terms for text in term)
        return [self.variables[text] for text in texts]

    def columns_in(self, terms: Iterable[Term]) -> tuple[str, ...]:
        nodes = self.variables_in(terms)
        return tuple(dict.fromkeys(name for node in nodes for name in node.columns()))

    @cached_property
    def used(self) -> tuple[Term, ...]:
        """The variables that are evaluated, in groups: all but those that "-" removed."""
        slopes = tuple(text for _, text in self.slopes)
        return (
            *self.regressors,
            *self.endogenous,
            self.offsets,
            slopes,
            *self.instruments,
            self.responses,
        )

    @cached_property
    def used_columns(self) -> tuple[str, ...]:
        return self.columns_in(self.used)

    def with_dot(self, columns: Iterable[str]) -> "Formula":
        """This formula with "." standing for those `columns` that have no other role."""
        taken = {*self.columns_in((self.responses, *self.endogenous, *self.instruments))}
        taken.update(*self.effects, self.columns_in([tuple(text for _, text in self.slopes)]))
        taken.update(self.timeline.names)
        dot = tuple(name for name in columns if name not in taken)
        return replace(read(self.text, dot, self.edition), timeline=self.timeline)


def parse(text: str) -> Formula:
    """Read a formula, or refuse it and point at the place."""
    check_text(text, "formula", "y ~ x")
    return read(text, None)


def from_columns(regressors: Sequence[str], responses: Sequence[str], intercept: bool) -> Formula:
    """The formula responses ~ regressors, with each name taken as a plain column."""
    for names in (regressors, responses):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        if repeated:
            raise BetahatError(f"More than one column is named {listing(repeated)}. Rename them.")
    nodes = {name: column(name) for name in (*responses, *regressors)}
    left = tuple(nodes[name].text for name in responses)
    right = [nodes[name].text for name in regressors]
    start = ["0"] if not intercept else [] if right else ["1"]
    return Formula(
        text=f"{' + '.join(left)} ~ {' + '.join(start + right)}",
        dot=(),
        columns=tuple(nodes),
        variables={node.text: node for node in nodes.values()},
        responses=left,
        regressors=((),) * bool(intercept) + tuple((text,) for text in right),
    )


@lru_cache(maxsize=128)
def read(text: str, dot: tuple[str, ...] | None, edition: int = EDITION) -> Formula:
    """`parse` for text of any length, with `dot` for what "." stands for."""
    cursor = Cursor(text, edition)
    reader = TermReader(cursor, dot or ())
    responses = _responses(reader)
    regressors = ordered(reader.sum(intercept=True))
    dots = len(reader.dots)
    effects: tuple[tuple[str, ...], ...] = ()
    slopes: tuple[tuple[int, str], ...] = ()
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()
    if cursor.next.text == "|" and not _instruments_follow(cursor):
        cursor.take()
        effects, slopes = _effects(reader)
    if cursor.accept("|"):
        endogenous = _stage(reader)
        if not cursor.accept("~"):
            cursor.refuse("The parts of a formula are: y ~ x | effects | endogenous ~ instruments.")
        instruments = _stage(reader)
    if cursor.next.kind != "end":
        cursor.unexpected(
            "'+' or the end",
            "The parts of a formula are: y ~ x | effects | endogenous ~ instruments."
            if cursor.next.text in ("~", "|")
            else "Arithmetic and comparisons go inside I().",
        )
    if len(reader.dots) > dots:
        cursor.refuse("'.' can stand only among the regressors.", reader.dots[dots])

    variables = reader.variables
    alone = (term for term in regressors if len(term) == 1)
    offsets = {term: term[0] for term in alone if variables[term[0]].operation == "offset"}
    regressors = tuple(term for term in regressors if term not in offsets)
    if effects and () not in regressors:
        regressors = ((), *regressors)  # the effects span it, so factors must leave a level out
    named = [name for node in variables.values() for name in node.columns()]
    return Formula(
        text=text,
        dot=dot if dots else (),
        columns=tuple(dict.fromkeys(named + [name for effect in effects for name in effect])),
        variables=variables,
        responses=responses,
        regressors=regressors,
        offsets=tuple(offsets.values()),
        effects=effects,
        slopes=slopes,
        endogenous=endogenous,
        instruments=instruments,
        edition=edition,
    )


def _responses(reader: TermReader) -> tuple[str, ...]:
    cursor = reader.cursor
    if cursor.next.text == "~" or all(token.text != "~" for token in cursor.tokens):
        cursor.refuse("A formula needs a response, then '~', then the regressors, as in 'y ~ x'.")
    responses = [reader.variable()]
    while cursor.accept("+"):
        responses.append(reader.variable())
    if not cursor.accept("~"):
        cursor.unexpected("'~'", "Arithmetic on the response goes inside I(), as in I(y / 100).")
    return tuple(dict.fromkeys(responses))


def _instruments_follow(cursor: Cursor) -> bool:
    """Whether the part after the next "|" is endogenous ~ instruments, and not effects."""
    depth = 0
    for token in cursor.tokens[cursor.index + 1 :]:
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        if depth == 0 and token.text in ("|", "~"):
            return token.text == "~"
    return False


def _effects(reader: TermReader) -> tuple[tuple[tuple[str, ...], ...], tuple[tuple[int, str], ...]]:
    """Each effect's columns; and each slope's effect, by position, with its variable."""
    cursor = reader.cursor
    effects: dict[frozenset[str], tuple[str, ...]] = {}
    slopes: dict[tuple[int, str], None] = {}
    while not effects or cursor.accept("+"):
        columns = read_combination(cursor)
        effects.setdefault(key := frozenset(columns), columns)
        if cursor.accept("["):
            slopes[list(effects).index(key), reader.variable()] = None
            while cursor.accept(","):
                slopes[list(effects).index(key), reader.variable()] = None
            if not cursor.accept("]"):
                cursor.unexpected("',' or ']'", "Slopes are written as in | firm[year, I(year^2)].")
    if cursor.next.kind != "end" and cursor.next.text != "|":
        cursor.unexpected(
            "'+', '^', '[' or the end",
            "Effects are plain columns, joined by + or combined by ^, as in | firm + state^year. "
            "firm[year] gives each firm a slope too.",
        )
    return tuple(effects.values()), tuple(slopes)


def _stage(reader: TermReader) -> tuple[Term, ...]:
    """The endogenous terms or the instruments, which share the regressors' intercept."""
    start = reader.cursor.next
    terms = tuple(term for term in ordered(reader.sum()) if term)
    if not terms and not reader.dots:
        reader.cursor.refuse("This part needs a column, as in y ~ w | x ~ z.", start)
    return terms
