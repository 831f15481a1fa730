"""A site's formula, which simpleeval works out over ranges instead of numbers.

The answer holds every value that the inputs allow. It may be wider, where an input appears twice.
A condition is 0 or 1, and the range from 0 to 1 where it may be either.
"""

import ast
import math
from collections.abc import Callable, Mapping
from math import inf
from typing import Any

from simpleeval import SimpleEval  # type: ignore[import-untyped]

from models.core.shapes import Pair

MAX_LENGTH = 1_000
MAX_DEPTH = 50
ANYTHING = (-inf, inf)
_NO = (0.0, 0.0)


def hull(*values: float) -> Pair:
    return ANYTHING if any(map(math.isnan, values)) else (min(values), max(values))


def _times(a: Pair, b: Pair) -> Pair:
    return hull(*(x * y if x and y else 0.0 for x in a for y in b))


def _over(a: Pair, b: Pair) -> Pair:
    if b[0] < 0 < b[1] or b == _NO:
        return ANYTHING
    if b[0] and b[1]:
        return hull(*(x / y for x in a for y in b))
    return _times(a, (1 / b[1], inf) if b[1] else (-inf, 1 / b[0]))


def _raised(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        return inf if base >= 0 else math.nan


def _power(a: Pair, b: Pair) -> Pair:
    if a[0] < 0 and not (b[0] == b[1] and b[0].is_integer() and (b[0] > 0 or a[1] < 0)):
        return ANYTHING
    bases = (*a, 0.0) if a[0] < 0 < a[1] else a
    return hull(*(_raised(x, y) for x in bases for y in b))


def _logarithm(log: Callable[[float], float]) -> Callable[[Pair], Pair]:
    return lambda a: (log(a[0]) if a[0] > 0 else -inf, log(a[1])) if a[1] > 0 else ANYTHING


def _less(a: Pair, b: Pair, or_equal: bool = False) -> Pair:
    # Rounded, so that 0.1 + 0.2 is not above 0.3.
    most, least = round(a[1] - b[0], 9), round(a[0] - b[1], 9)
    surely, never = (most <= 0, least > 0) if or_equal else (most < 0, least >= 0)
    return float(surely), float(not never)


def _truth(a: Pair) -> Pair:
    return float(not a[0] <= 0 <= a[1]), float(a != _NO)


def _not(a: Pair) -> Pair:
    return 1 - _truth(a)[1], 1 - _truth(a)[0]


def _least(*ranges: Pair) -> Pair:
    return min(it[0] for it in ranges), min(it[1] for it in ranges)


def _most(*ranges: Pair) -> Pair:
    return max(it[0] for it in ranges), max(it[1] for it in ranges)


def _equal(a: Pair, b: Pair) -> Pair:
    return _least(_less(a, b, True), _less(b, a, True))


def _rounded(a: Pair) -> Pair:
    """Halves go up, as they do by hand."""
    return hull(*(float(math.floor(round(x, 9) + 0.5)) if math.isfinite(x) else x for x in a))


_OPERATORS: dict[type, Callable[..., Pair]] = {
    ast.Add: lambda a, b: hull(a[0] + b[0], a[1] + b[1]),
    ast.Sub: lambda a, b: hull(a[0] - b[1], a[1] - b[0]),
    ast.Mult: _times,
    ast.Div: _over,
    ast.Pow: _power,
    ast.USub: lambda a: (-a[1], -a[0]),
    ast.UAdd: lambda a: a,
    ast.Not: _not,
    ast.Lt: _less,
    ast.LtE: lambda a, b: _less(a, b, True),
    ast.Gt: lambda a, b: _less(b, a),
    ast.GtE: lambda a, b: _less(b, a, True),
    ast.Eq: _equal,
    ast.NotEq: lambda a, b: _not(_equal(a, b)),
}
FUNCTIONS: dict[str, Callable[..., Pair]] = {
    "sqrt": lambda a: _power((max(a[0], 0.0), a[1]), (0.5, 0.5)) if a[1] >= 0 else ANYTHING,
    "ln": _logarithm(math.log),
    "log10": _logarithm(math.log10),
    "exp": lambda a: _power((math.e, math.e), a),
    "abs": lambda a: (max(a[0], -a[1], 0.0), max(-a[0], a[1])),
    "round": _rounded,
    "min": _least,
    "max": _most,
}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or, ast.Compare, ast.IfExp, ast.Load, *_OPERATORS)


class Evaluator(SimpleEval):  # type: ignore[misc]
    """Python's own `if`, `and` and chained comparisons would settle a condition that is still open."""

    def __init__(self, values: Mapping[str, Pair]) -> None:
        super().__init__(_OPERATORS, FUNCTIONS, values)

    def range_of(self, expression: "Expression") -> Pair:
        found: Pair = self.eval(expression.text, expression.tree)
        return found

    def _eval_constant(self, node: Any) -> Pair:
        return float(node.value), float(node.value)

    def _eval_ifexp(self, node: ast.IfExp) -> Pair:
        surely, perhaps = _truth(self._eval(node.test))
        branches = [node.body] * bool(perhaps) + [node.orelse] * (not surely)
        return hull(*(end for it in branches for end in self._eval(it)))

    def _eval_boolop(self, node: ast.BoolOp) -> Pair:
        join = _least if isinstance(node.op, ast.And) else _most
        return join(*(_truth(self._eval(it)) for it in node.values))

    def _eval_compare(self, node: ast.Compare) -> Pair:
        sides = [self._eval(it) for it in (node.left, *node.comparators)]
        return _least(*(_OPERATORS[type(op)](*sides[at : at + 2]) for at, op in enumerate(node.ops)))


class Expression:
    """Arithmetic alone, with no loop, so its cost is bounded by its length. Raises ValueError."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"a formula may have {MAX_LENGTH:,} characters")
        self.text = " ".join(text.translate(str.maketrans({"×": "*", "÷": "/", "−": "-", "^": "**"})).split())
        try:
            self.tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError, ValueError):
            raise ValueError(f"{text!r} is not a formula: check its brackets and operators") from None
        self.names: set[str] = set()
        self._check(self.tree, 0)

    def _check(self, node: ast.AST, depth: int) -> None:
        below = list(ast.iter_child_nodes(node))
        if depth > MAX_DEPTH:
            raise ValueError(f"a formula may be {MAX_DEPTH} operations deep")
        if isinstance(node, ast.Call):
            if (name := ast.unparse(node.func)) not in FUNCTIONS:
                raise ValueError(f"{name} is not a function. There are: {', '.join(FUNCTIONS)}")
            takes_many = name in ("min", "max")
            if node.keywords or not (len(node.args) > 1 if takes_many else len(node.args) == 1):
                raise ValueError(f"{name} takes {'two values or more' if takes_many else 'one value'}")
            below = list(node.args)
        elif isinstance(node, ast.Name):
            self.names.add(node.id)
        elif not (isinstance(node, _SYNTAX) or _is_number(node)):
            raise ValueError(f"{ast.unparse(node) or type(node).__name__} is not allowed in a formula")
        for it in below:
            self._check(it, depth + 1)


def _is_number(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float) and node.value < 1e100
