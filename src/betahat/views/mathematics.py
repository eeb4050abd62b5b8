"""Prose, formulas and matrices, described once and set as text, MathML or LaTeX.

A formula is written as it reads in a terminal: `beta_hat = (X'X)^-1 X'y`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from betahat.views.markup import Name, latex_number, to_html, to_latex
from betahat.views.text import GAP, WIDTH, align_points, pad, visible, wrap

DOTS_ACROSS, DOTS_DOWN, DOTS_DIAGONAL = "⋯", "⋮", "⋱"

_TOKEN = re.compile(
    r"(?P<number>\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]\d+)?)"
    r"|(?P<letter>beta|sigma|kappa|se|TSS|NaN|inf|[A-Za-z)])(?P<accent>_hat|~)?"
    r"(?:\[(?P<index>[\d,]+)\])?(?P<power>'|\^-1|\^2)?"
    r"|(?P<sign>\S)"
)
# Each symbol's spelling in MathML and in LaTeX.
_SYMBOLS = {
    "beta": ("&beta;", r"\beta"),
    "sigma": ("&sigma;", r"\sigma"),
    "kappa": ("&kappa;", r"\kappa"),
    "se": ("se", r"\mathrm{se}"),
    "TSS": ("TSS", r"\mathrm{TSS}"),
    "inf": ("&infin;", r"\infty"),
    "NaN": ("NaN", r"\mathrm{NaN}"),
    "-": ("&minus;", "-"),
    "*": ("&times;", r"\times"),
    "'": ("&prime;", r"\prime"),
    "^-1": ("&minus;1", "-1"),
    "^2": ("2", "2"),
    "_hat": ("&circ;", r"\hat"),
    "~": ("&tilde;", r"\tilde"),
    DOTS_ACROSS: (DOTS_ACROSS, r"\cdots"),
    DOTS_DOWN: (DOTS_DOWN, r"\vdots"),
    DOTS_DIAGONAL: (DOTS_DIAGONAL, r"\ddots"),
}
_PLAIN = str.maketrans({DOTS_ACROSS: "...", DOTS_DOWN: ":", DOTS_DIAGONAL: "", "*": "x"})
# Borders, because brackets stretch only where the reader has a mathematical font.
_BRACKETS = "border:solid;border-width:0 1.5px;border-radius:.5em;margin:0 .25em;padding:0 .15em"


@dataclass(frozen=True)
class Matrix:
    rows: Sequence[Sequence[str]]  # of formulas


class Paragraph:
    """In each piece that is not a Name, formulas stand between dollars."""

    def __init__(self, *pieces: str) -> None:
        self.pieces = pieces


class Equation:
    """Formulas and matrices side by side. A line may break before any formula.

    One that starts with a comma names the matrix after it, and stays beside that.
    """

    def __init__(self, *pieces: str | Matrix) -> None:
        self.pieces = pieces


@dataclass(frozen=True)
class Step:
    title: str
    blocks: Sequence[Paragraph | Equation]


def _prose(
    paragraph: Paragraph, words: Callable[[str], str], formula: Callable[[str], str]
) -> Iterator[str]:
    for piece in paragraph.pieces:
        runs = [piece] if isinstance(piece, Name) else piece.split("$")
        yield from (formula(run) if at % 2 else words(run) for at, run in enumerate(runs))


def as_text(steps: Sequence[Step]) -> str:
    lines = []
    for count, step in enumerate(steps, 1):
        title = f"{count}. {step.title}"
        lines += [title, "-" * len(title)]
        for block in step.blocks:
            if isinstance(block, Equation):
                lines += _text_equation(block)
            else:
                # A no-break space holds a formula together while the paragraph is wrapped.
                prose = "".join(_prose(block, visible, lambda f: _plain(f).replace(" ", "\xa0")))
                lines += (line.replace("\xa0", " ") for line in wrap(prose))
            lines.append("")
    return "\n".join(lines[:-1])


def _plain(formula: str) -> str:
    return formula.translate(_PLAIN)


def _text_equation(equation: Equation) -> list[str]:
    runs: list[list[list[str]]] = [[]]
    for piece in equation.pieces:
        box = _text_matrix(piece) if isinstance(piece, Matrix) else [_plain(piece)]
        if runs[-1] and len(GAP) + sum(len(each[0]) + 1 for each in [*runs[-1], box]) > WIDTH:
            named = len(runs[-1]) > 1 and runs[-1][-1][0].startswith(", ")
            runs.append([[runs[-1].pop()[0].removeprefix(", ")]] if named else [])
        runs[-1].append(box)
    lines = []
    for boxes in runs:
        height = max(map(len, boxes))
        for row in range(height):
            places = ((box, row - (height - len(box)) // 2) for box in boxes)
            cells = (box[at] if 0 <= at < len(box) else " " * len(box[0]) for box, at in places)
            lines.append((GAP + " ".join(cells)).rstrip())
    return lines


def _text_matrix(matrix: Matrix) -> list[str]:
    cells = [[*map(_plain, column)] for column in zip(*matrix.rows, strict=True)]
    aligned = [align_points(column) for column in cells]
    numeric = not any("[" in cell for column in cells for cell in column)
    if numeric and sum(max(map(len, column)) + len(GAP) for column in aligned) < WIDTH - 16:
        cells = aligned
    padded = [[pad(cell, max(map(len, column)), ">") for cell in column] for column in cells]
    return [f"[ {GAP.join(row)} ]" for row in zip(*padded, strict=True)]


def as_html(steps: Sequence[Step]) -> str:
    parts = []
    for count, step in enumerate(steps, 1):
        parts.append(f"<section><h3>{count}. {to_html(step.title)}</h3>")
        for block in step.blocks:
            if isinstance(block, Equation):
                pieces = "".join(
                    f'<math displaystyle="true">{_mathml_piece(piece)}</math>'
                    for piece in block.pieces
                )
                parts.append(
                    '<div class="equation" style="display:flex;flex-wrap:wrap;align-items:center;'
                    f'gap:.5em 0;overflow-x:auto;padding:.4em 0">{pieces}</div>'
                )
            else:
                prose = _prose(block, to_html, lambda f: f"<math>{_mathml(f)}</math>")
                parts.append(f"<p>{''.join(prose)}</p>")
        parts.append("</section>")
    return "\n".join(parts)


def _mathml_piece(piece: str | Matrix) -> str:
    if isinstance(piece, str):
        return _mathml(piece)
    cell = '<mtd style="text-align:right;text-align:-webkit-right;padding:.2em .5em">{}</mtd>'
    rows = ("".join(cell.format(_mathml(entry)) for entry in row) for row in piece.rows)
    return f'<mtable style="{_BRACKETS}">{"".join(f"<mtr>{row}</mtr>" for row in rows)}</mtable>'


def _mathml(formula: str) -> str:
    def spell(symbol: str) -> str:
        return _SYMBOLS[symbol][0] if symbol in _SYMBOLS else to_html(symbol)

    def operator(symbol: str) -> str:
        tight = symbol == "-" and "- " not in formula
        form = ' form="prefix"' if tight else ' form="infix"' if symbol in "=+" else ""
        return f'<mo stretchy="false"{form}>{spell(symbol)}</mo>'

    def element(token: re.Match[str]) -> str:
        if token["number"]:
            figure, _, power = token["number"].partition("e")
            power = power and str(int(power)).replace("-", "&minus;")
            scale = (
                f'<mo lspace="0" rspace="0">&times;</mo><msup><mn>10</mn><mn>{power}</mn></msup>'
            )
            return f"<mn>{figure}</mn>{power and scale}"
        if token["sign"]:
            return operator(token["sign"])
        base = operator(")") if token["letter"] == ")" else f"<mi>{spell(token['letter'])}</mi>"
        if token["accent"]:
            base = f'<mover accent="true">{base}{operator(token["accent"])}</mover>'
        if token["index"]:
            base = f"<msub>{base}<mn>{token['index']}</mn></msub>"
        if token["power"] == "'":
            return f'{base}<mtext style="font-family:serif">&prime;</mtext>'
        return f"<msup>{base}<mn>{spell(token['power'])}</mn></msup>" if token["power"] else base

    return f"<mrow>{''.join(map(element, _TOKEN.finditer(formula)))}</mrow>"


def as_latex(steps: Sequence[Step]) -> str:
    parts = []
    for count, step in enumerate(steps, 1):
        parts.append(rf"\subsection*{{{count}. {to_latex(step.title)}}}")
        for block in step.blocks:
            if isinstance(block, Equation):
                parts[-1] += f"\n\\[ {' '.join(map(_latex_piece, block.pieces))} \\]"
            else:
                parts.append("".join(_prose(block, to_latex, lambda f: f"${_latex(f)}$")))
    return "\n\n".join(parts)


def _latex_piece(piece: str | Matrix) -> str:
    if isinstance(piece, str):
        return _latex(piece)
    rows = " \\\\\n".join(" & ".join(map(_latex, row)) for row in piece.rows)
    body = f"\\begin{{array}}{{{'r' * len(piece.rows[0])}}}\n{rows}\n\\end{{array}}"
    widest = max(sum(map(len, row)) for row in piece.rows)
    body = rf"\left[{body}\right]"
    return rf"\mbox{{\scriptsize ${body}$}}" if widest > 36 else body


def _latex(formula: str) -> str:
    def spell(symbol: str) -> str:
        return _SYMBOLS[symbol][1] if symbol in _SYMBOLS else symbol

    def element(token: re.Match[str]) -> str:
        if token["number"]:
            return latex_number(token["number"])
        text = spell(token["sign"] or token["letter"])
        text = f"{spell(token['accent'])}{{{text}}}" if token["accent"] else text
        text += f"_{{{token['index']}}}" if token["index"] else ""
        return text + (f"^{{{spell(token['power'])}}}" if token["power"] else "")

    return " ".join(map(element, _TOKEN.finditer(formula)))
