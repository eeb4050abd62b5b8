"""The algebra of terms. A term is a product of variables; the intercept is the empty product."""

from collections.abc import Iterable

from betahat.data.structure import MAX_COLUMNS
from betahat.formula.expressions import read_variable
from betahat.formula.nodes import Node, column
from betahat.formula.tokens import Cursor, Token

MAX_ORDER = 32  # variables in one term
MAX_PRODUCTS = 500_000  # products of terms formed while expanding, repeats included

Term = tuple[str, ...]  # the texts of its variables, as first written
Terms = dict[frozenset[str], Term]  # an ordered set, in which a:b is b:a

_INTERCEPT: frozenset[str] = frozenset()


def ordered(terms: Terms) -> tuple[Term, ...]:
    """Main effects first, then pairs and so on, otherwise as written."""
    return tuple(sorted(terms.values(), key=len))


class TermReader:
    """Reads sums of terms, expanding them on the way. `dot` is what "." stands for."""

    def __init__(self, cursor: Cursor, dot: Iterable[str]) -> None:
        self.cursor = cursor
        self.variables: dict[str, Node] = {}
        self.dots: list[Token] = []
        self._dot = dot
        self._products = 0

    def variable(self) -> str:
        node = read_variable(self.cursor)
        for each in (node, *node.operands[1:]) if node.operation == "i" else (node,):
            self.variables.setdefault(each.text, each)
        return node.text

    def sum(self, intercept: bool = False) -> Terms:
        """Terms joined by + and -. With `intercept`, there is one unless it is taken away."""
        cursor = self.cursor
        cursor.descend()
        terms: Terms = {_INTERCEPT: ()} if intercept else {}
        if cursor.next.text == "+":
            cursor.refuse_gap()
        while True:
            adding = self._signs()
            start = cursor.next
            zero = cursor.accept("0")  # + 0 is - 1
            operand: Terms = {_INTERCEPT: ()} if zero else self._product()
            if adding != zero:
                self._extend(terms, operand, start)
            elif not intercept and _INTERCEPT in operand:
                cursor.refuse(
                    "Remove the intercept among the regressors and outside brackets, as in "
                    "y ~ 0 + x. For arithmetic, use I(), as in I(x - 1).",
                    start,
                )
            else:
                for key in operand:
                    terms.pop(key, None)
            if cursor.next.text not in ("+", "-"):
                cursor.depth -= 1
                return terms

    def _signs(self) -> bool:
        """Whether the next term is added. R's idiom x + -1 is the one use of two signs."""
        cursor, adding = self.cursor, True
        while cursor.next.text in ("+", "-"):
            adding ^= cursor.take().text == "-"
            if cursor.next.text == "+" or (cursor.next.text == "-" and cursor.spaced):
                cursor.refuse_gap()
        return adding

    def _product(self) -> Terms:
        dots = len(self.dots)
        left = self._interaction()
        while self.cursor.next.text in ("*", "/", "%in%"):
            operator = self.cursor.take()
            right = self._interaction()
            self._refuse_square(left, right, operator, dots)
            if operator.text == "%in%":
                left, right = right, left
            if operator.text == "*":
                products = self._cross(left, right, operator)
                self._extend(left, right, operator)
            else:
                parents = tuple(dict.fromkeys(text for term in left.values() for text in term))
                self._spend(len(left), operator)
                products = self._cross({frozenset(parents): parents}, right, operator)
            self._extend(left, products, operator)
        return left

    def _interaction(self) -> Terms:
        dots = len(self.dots)
        left = self._power()
        while self.cursor.next.text == ":":
            operator = self.cursor.take()
            right = self._power()
            self._refuse_square(left, right, operator, dots)
            left = self._cross(left, right, operator)
        return left

    def _refuse_square(self, left: Terms, right: Terms, operator: Token, dots: int) -> None:
        """Refuse x:x, which crossing would turn into x.

        Two sums may share variables, as they do in (a + b)^2, and so may any side with a ".".
        `dots` counts those read before the left side.
        """
        if min(len(left), len(right)) > 1 or len(self.dots) > dots or self.cursor.edition == 1:
            return
        if shared := frozenset().union(*left) & frozenset().union(*right):
            twice = min(shared)[:80]
            self.cursor.refuse(
                f"Outside a call, {operator.text} crosses terms, and {twice} crossed with itself "
                f"is only {twice}. For its square, write I({twice}^2).",
                operator,
            )

    def _power(self) -> Terms:
        cursor = self.cursor
        start, dots = cursor.next, len(self.dots)
        base = self._atom()
        if cursor.next.text not in ("^", "**"):
            return base
        operator, exponent = cursor.take(), cursor.next
        if len(base) < 2 and len(self.dots) == dots:
            written = cursor.text[start.start : operator.start].strip()[:80]
            power = exponent.text[:20] if exponent.kind == "number" else "2"
            cursor.refuse(
                f"Outside a call, {operator.text} crosses terms and would leave {written} as it "
                f"is. For a power, write I({written}^{power}).",
                operator,
            )
        order = cursor.number() if exponent.kind == "number" else 0
        if not isinstance(order, int) or order < 1:
            cursor.refuse(
                "The order of interactions is a whole number, as in (a + b + c)^2. "
                "For arithmetic, use I().",
                exponent,
            )
        terms = base
        for _ in range(min(order, len(base)) - 1):
            terms = self._cross(terms, base, operator)
        return terms

    def _atom(self) -> Terms:
        cursor = self.cursor
        token = cursor.next
        if cursor.accept("("):
            terms = self.sum()
            cursor.expect(")")
            return terms
        if cursor.accept("1"):
            return {_INTERCEPT: ()}
        if token.kind == "number":
            cursor.refuse(
                "A number is not a term. For arithmetic, use I(), as in I(x / 100). "
                "A column named by a number goes in `back-quotes`."
            )
        if cursor.accept("."):
            self.dots.append(token)
            columns = {node.text: node for node in map(column, self._dot)}
            self._spend(len(columns), token)
            self.variables.update(columns)
            return {frozenset((text,)): (text,) for text in columns}
        text = self.variable()
        return {frozenset((text,)): (text,)}

    def _cross(self, left: Terms, right: Terms, operator: Token) -> Terms:
        self._spend(len(left) * len(right), operator)
        terms: Terms = {}
        for left_key, first in left.items():
            for right_key, second in right.items():
                key = left_key | right_key
                if len(key) > MAX_ORDER:
                    self.cursor.refuse(f"A term may have up to {MAX_ORDER} variables.", operator)
                if key not in terms:
                    terms[key] = first + tuple(text for text in second if text not in left_key)
            self._check_count(terms, operator)
        return terms

    def _extend(self, terms: Terms, more: Terms, place: Token) -> None:
        for key, term in more.items():
            terms.setdefault(key, term)
        self._check_count(terms, place)

    def _spend(self, products: int, place: Token) -> None:
        self._products += products
        if self._products > MAX_PRODUCTS:
            self.cursor.refuse(
                f"Expanding the formula takes more than {MAX_PRODUCTS:,} products of terms, "
                "which is the limit. Ask for fewer interactions.",
                place,
            )

    def _check_count(self, terms: Terms, place: Token) -> None:
        if len(terms) > MAX_COLUMNS:
            self.cursor.refuse(
                f"The formula expands to more than {MAX_COLUMNS:,} terms, which is the limit. "
                "Ask for fewer columns or interactions.",
                place,
            )
