"""`derivedMetrics`: arithmetic over the totals of named metrics. A formula is interpreted, never executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from goldgate.core.errors import ValidationError

_MAX_FORMULA_LENGTH = 10_000
_OPERATIONS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {"min": min, "max": max, "abs": abs, "sqrt": math.sqrt, "log": math.log}
_ALLOWED_NODE_TYPES = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call, ast.Name, ast.Load, ast.Constant)


def _translate_to_python(formula: str) -> str:
    """Translate `a ? b : c` to `(b) if (a) else (c)`, and prefix names, because a metric may be called `pass`."""
    text = re.sub(r"(?<![\w.])[^\W\d]\w*(?!\w|\s*\()", r"m_\g<0>", " ".join(formula.split())).replace("^", "**")
    groups: list[str] = []

    def translate_conditionals(expression: str) -> str:
        while "?" in expression:
            question_index = expression.rfind("?")  # the last `?` is the innermost
            start = max(expression.rfind(separator, 0, question_index) for separator in "?:,") + 1
            branches = re.match(r"([^:,]*):([^:,]*)", expression[question_index + 1 :])
            if not branches:
                raise SyntaxError("`?` lacks its `:`")
            condition = expression[start:question_index]
            suffix = expression[question_index + 1 + branches.end() :]
            expression = f"{expression[:start]} ({branches[1]}) if ({condition}) else ({branches[2]}){suffix}"
        return expression

    def replace_with_placeholder(group: re.Match[str]) -> str:
        groups.append(f"({translate_conditionals(group[1])})")
        return f"\0{len(groups) - 1}\0"

    replaced_count = 1
    while replaced_count:
        text, replaced_count = re.subn(r"\(([^()]*)\)", replace_with_placeholder, text)
    text = translate_conditionals(text)
    for index in reversed(range(len(groups))):
        text = text.replace(f"\0{index}\0", groups[index])
    return text.strip()


def parse_formula(formula: str) -> ast.expr:
    if len(formula) > _MAX_FORMULA_LENGTH:
        raise ValidationError(
            f"this formula is longer than {_MAX_FORMULA_LENGTH:,} characters.", hint="Split it into several metrics."
        )
    try:
        tree = ast.parse(_translate_to_python(formula), mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        tree = None
    if tree is None or not all(map(_is_allowed, ast.walk(tree))):
        allowed = f"numbers, metric names, + - * / ^, comparisons, `a ? b : c`, and {', '.join(_FUNCTIONS)}"
        raise ValidationError(f"`{formula}` is not a formula.", hint=f"It may use {allowed}.")
    return tree


def _is_allowed(node: ast.AST) -> bool:
    match node:
        case ast.Call():
            return isinstance(node.func, ast.Name) and node.func.id in _FUNCTIONS
        case ast.Constant():
            return isinstance(node.value, int | float)
        case ast.Compare():
            return len(node.ops) == 1
    return isinstance(node, (*_ALLOWED_NODE_TYPES, *_OPERATIONS))


def _evaluate_node(node: Any, values: Mapping[str, float | None]) -> float:
    match node:
        case ast.Name():
            return float(values[node.id.removeprefix("m_")])  # type: ignore[arg-type]
        case ast.BinOp():
            return float(
                _OPERATIONS[type(node.op)](_evaluate_node(node.left, values), _evaluate_node(node.right, values))
            )
        case ast.UnaryOp():
            return float(_OPERATIONS[type(node.op)](_evaluate_node(node.operand, values)))
        case ast.Compare():
            return float(
                _OPERATIONS[type(node.ops[0])](
                    _evaluate_node(node.left, values), _evaluate_node(node.comparators[0], values)
                )
            )
        case ast.IfExp():
            return _evaluate_node(node.body if _evaluate_node(node.test, values) else node.orelse, values)
        case ast.Call(func=ast.Name(id=name)):
            return _FUNCTIONS[name](*(_evaluate_node(argument, values) for argument in node.args))
    return float(node.value)


def compute_derived_metrics(formulas: Mapping[str, str], totals: Mapping[str, float]) -> dict[str, float | None]:
    """Evaluate `formulas` in order, so each can use earlier ones. Division by zero or an unknown metric gives None."""
    values: dict[str, float | None] = dict(totals)
    for name, formula in formulas.items():
        try:
            value = _evaluate_node(parse_formula(formula), values)
            values[name] = value if math.isfinite(value) else None
        except ArithmeticError, KeyError, TypeError, ValueError, RecursionError, ValidationError:
            values[name] = None
    return {name: values[name] for name in formulas}
