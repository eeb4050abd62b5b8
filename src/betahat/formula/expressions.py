"""The grammar of variables: columns, calls and the arithmetic inside them. Nothing is run."""

import math

from betahat.errors import BetahatError
from betahat.formula import calls, nodes
from betahat.formula.factors import Contrast, is_label
from betahat.formula.nodes import Node
from betahat.formula.tokens import Cursor, Token, quote, string_value, unquote
from betahat.formula.transform import is_number

_LEVELS = {
    "or": nodes.OR,
    "and": nodes.AND,
    "|": nodes.EITHER,
    "&": nodes.BOTH,
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!=", "in", "%in%", "not"), nodes.COMPARISON),
    **dict.fromkeys(("+", "-"), nodes.SUM),
    **dict.fromkeys(("*", "/", "//", "%"), nodes.PRODUCT),
}
_CONSTANTS = {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None}
_INFINITE = {text: Node("literal", text, float(text)) for text in ("inf", "-inf")}  # in a list
# Each prefix: its operation, its spelling, its level, and the level of what it applies to.
_PREFIXES = {
    "-": ("negate", "-", nodes.SIGN, nodes.SIGN),
    "+": ("I", "+", nodes.SIGN, nodes.SIGN),
    "~": ("not", "~", nodes.SIGN, nodes.SIGN),
    "!": ("not", "not ", nodes.NOT, nodes.COMPARISON),
    "not": ("not", "not ", nodes.NOT, nodes.NOT),
}


def read_variable(cursor: Cursor) -> Node:
    """The next variable of a term: a column, a call or {an expression}."""
    token = cursor.next
    if cursor.accept("{"):
        node = read_expression(cursor)
        cursor.expect("}")
    elif token.kind == "name" and cursor.following() == "(":
        node = _call(cursor)
    else:
        return nodes.column(read_column(cursor))
    if isinstance(node.value, Contrast):
        cursor.refuse(f"A contrast goes inside C(), as in C(g, {node.text}).", token)
    return node


def read_column(cursor: Cursor) -> str:
    if cursor.next.kind not in ("name", "quoted"):
        cursor.unexpected("a column")
    token = cursor.take()
    return token.text if token.kind == "name" else unquote(token.text)


def read_combination(cursor: Cursor) -> tuple[str, ...]:
    """The columns in state^year."""
    columns = [_combined_column(cursor)]
    while cursor.accept("^"):
        columns.append(_combined_column(cursor))
    return tuple(dict.fromkeys(columns))


def _combined_column(cursor: Cursor) -> str:
    token = cursor.next
    if token.text not in ("lag", "lead") or cursor.following() != "(":
        return read_column(cursor)
    node = _call(cursor)
    if node.operation != "column":
        cursor.refuse(f"Here {token.text}() takes a plain column.", token)
    return node.value


def read_expression(cursor: Cursor, floor: int = nodes.OR) -> Node:
    cursor.descend()
    left = _prefixed(cursor)
    while (level := _LEVELS.get(cursor.next.text, -1)) >= floor:
        operators, operands = [], [left]
        while _LEVELS.get(cursor.next.text) == level:
            operators.append(_operator(cursor))
            operands.append(read_expression(cursor, level + 1))
        left = nodes.chain(level, operators, operands)
    cursor.check_depth(left.depth)
    cursor.depth -= 1
    return left


def _operator(cursor: Cursor) -> str:
    operator = cursor.take().text
    if operator == "not":
        cursor.expect("in")
        return "not in"
    return "in" if operator == "%in%" else operator


def _prefixed(cursor: Cursor) -> Node:
    if cursor.next.text == "+" and cursor.spaced:
        cursor.refuse_gap()
    if cursor.next.text in _PREFIXES:
        operation, prefix, level, reach = _PREFIXES[cursor.take().text]
        operand = read_expression(cursor, reach)
        text = prefix + operand.spelled(level)
        if operation == "negate" and is_number(operand.value):
            return Node("literal", text, -operand.value, level=level)
        return Node(operation, text, None, (operand,), level=level)
    base = _atom(cursor)
    if not (cursor.accept("**") or cursor.accept("^")):
        return base
    exponent = read_expression(cursor, nodes.SIGN)
    text = f"{base.spelled(nodes.ATOM)} ** {exponent.spelled(nodes.POWER)}"
    return Node("power", text, None, (base, exponent), level=nodes.POWER)


def _atom(cursor: Cursor) -> Node:
    token = cursor.next
    if token.kind == "number":
        number = cursor.number()
        return Node("literal", repr(number), number)
    if token.kind == "string":
        text = string_value(cursor.take())
        return Node("literal", repr(text), text)
    if token.text in _CONSTANTS:
        constant = _CONSTANTS[cursor.take().text]
        return Node("literal", repr(constant), constant)
    if cursor.accept("np.pi"):
        return Node("literal", token.text, math.pi)
    if token.text in ("(", "["):
        return _bracketed(cursor)
    if token.kind == "name" and cursor.following() == "(":
        return _call(cursor)
    if token.kind not in ("name", "quoted"):
        cursor.unexpected("a column, a number or a call")
    name = read_column(cursor)
    return Node("column", quote(name) if name.isidentifier() else token.text, name)


def _bracketed(cursor: Cursor) -> Node:
    """An expression in brackets, or a list of constants."""
    opening = cursor.take()
    closing = ")" if opening.text == "(" else "]"
    items = [] if cursor.next.text == "]" else [read_expression(cursor)]
    if closing == ")" and items and cursor.accept(")"):
        return items[0]
    while cursor.accept(",") and cursor.next.text != closing:
        items.append(read_expression(cursor))
    cursor.expect(closing)
    items = [
        _INFINITE.get(item.text.removeprefix("+").lower().replace("np.", ""), item)
        for item in items
    ]
    if not all(item.operation == "literal" and is_label(item.value) for item in items):
        cursor.refuse("A list holds only numbers and quoted text.", opening)
    inside = ", ".join(item.text for item in items) + "," * (closing == ")" and len(items) == 1)
    return Node("literal", opening.text + inside + closing, tuple(item.value for item in items))


def _call(cursor: Cursor) -> Node:
    function = cursor.take()
    cursor.expect("(")
    positional: list[Node] = []
    named: dict[str, Node] = {}
    while cursor.next.text != ")":
        if cursor.next.kind == "name" and cursor.following() == "=":
            keyword = cursor.take()
            cursor.take()
            if keyword.text in named:
                cursor.refuse(f"{keyword.text}= is given twice.", keyword)
            named[keyword.text] = read_expression(cursor)
        elif named:
            cursor.unexpected("name=value or ')'")
        else:
            positional.append(read_expression(cursor))
        if not cursor.accept(","):
            break
    cursor.expect(")")
    return _interpreted(cursor, function, positional, named)


def _interpreted(
    cursor: Cursor, function: Token, positional: list[Node], named: dict[str, Node]
) -> Node:
    try:
        return calls.interpret(function.text, positional, named)
    except BetahatError as error:
        problem = str(error)
    cursor.refuse(problem, function)
