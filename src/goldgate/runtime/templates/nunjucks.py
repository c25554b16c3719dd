"""Sandboxed Jinja2, adjusted to parse and evaluate as Nunjucks does."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import thread_time
from typing import Any, NamedTuple

import jinja2
from jinja2 import meta, nodes
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import SandboxedEnvironment, safe_range
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from goldgate.core.errors import ValidationError, describe_exception, format_suggestion
from goldgate.core.values import is_number
from goldgate.runtime.templates import javascript
from goldgate.runtime.templates.filters import FILTERS, TESTS

_TAG = re.compile(r"\{%-?\s*(raw|verbatim)\s*-?%\}.*?\{%-?\s*end\1\s*-?%\}|\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_TAG_TOKEN = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?<![\w.])r/(?P<regex>(?:\\.|[^/\\])+)/(?P<flags>[gimsy]*)"""
    r"|(?<![\w.])(?P<word>elseif|null)\b"
)
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "lteq": "<=", "gt": ">", "gteq": ">="}
_LOOP_FIELDS = {"index", "index0", "revindex", "revindex0", "first", "last", "length"}
_SCOPE = "_scope_"
_DEADLINE = "_deadline_"
_MAX_RENDER_SECONDS = 5  # CPU time, so that machine load does not change the result.


class CompiledTemplate(NamedTuple):
    render: Callable[[Mapping[str, Any]], str]
    uses: frozenset[str]
    """The variables that the template reads."""
    requires: frozenset[str]
    """The variables that it prints with no fallback, condition or filter."""


class _Undefined(jinja2.ChainableUndefined, javascript.UndefinedBase):
    __slots__ = ()


class _Environment(SandboxedEnvironment):
    """Members are JavaScript's. No attribute of a Python object can be reached."""

    def getattr(self, obj: Any, attribute: Any) -> Any:
        if isinstance(obj, Mapping):
            key = javascript.to_js_string(attribute)
            if key in obj:
                return obj[key]
        elif isinstance(obj, str | list | tuple):
            if attribute == "length":
                return javascript.get_js_length(obj)
            if (is_number(attribute) or str(attribute).isdigit()) and 0 <= javascript.to_js_number(attribute) < len(
                obj
            ):
                return obj[int(attribute)]
        elif isinstance(obj, LoopContext) and attribute in _LOOP_FIELDS:
            return getattr(obj, attribute)
        elif isinstance(obj, Namespace):
            return getattr(obj, attribute, _Undefined(name=attribute))
        return javascript.get_method(obj, str(attribute)) or _Undefined(hint=f"there is no `{attribute}`")

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self.getattr(obj, argument)


def _build_filter_node(filter_name: str, value: nodes.Expr, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, f"_{filter_name}", list(arguments), [], None, None, lineno=value.lineno)


def _build_operator_node(operator: str, left: nodes.Expr, right: nodes.Expr) -> nodes.Filter:
    return _build_filter_node("operate", left, nodes.Const(operator), right)


class _Parser(Parser):
    def parse_set(self) -> Any:
        """Parse `set x, y = 1` so that each name gets the whole value. Jinja would unpack it."""
        node = super().parse_set()
        if not isinstance(node.target, nodes.Tuple):
            return node
        names = node.target.items
        if not names or not all(isinstance(name, nodes.Name) for name in names):
            self.fail("`set` takes plain names", node.lineno)
        node.target, *others = names
        value = nodes.Name(next(node.find_all(nodes.Name)).name, "load", lineno=node.lineno)
        return [node, *(nodes.Assign(name, value, lineno=node.lineno) for name in others)]

    def parse_compare(self) -> nodes.Expr:
        left = self.parse_math1()
        while True:
            if operator := _COMPARISONS.get(self.stream.current.type):
                next(self.stream)
                if operator in ("==", "!=") and self.stream.skip_if("assign"):
                    operator += "="
            elif self.stream.skip_if("name:in"):
                operator = "in"
            elif self.stream.current.test("name:not") and self.stream.look().test("name:in"):
                self.stream.skip(2)
                operator = "not in"
            else:
                return left
            left = _build_operator_node(operator, left, self.parse_math1())


class _JavaScriptTransformer(NodeTransformer):
    """Rewrites conditions, arithmetic and loops to follow JavaScript.

    In Nunjucks a `set` inside a loop changes a variable that was set outside it. Jinja does that only for
    the members of a namespace, so the variables in `shared_names` move into one.
    """

    def __init__(self, shared_names: set[str]) -> None:
        self._shared_names = shared_names

    def generic_visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For | nodes.Macro):  # Only these nodes can repeat.
            deadline = nodes.Name(_DEADLINE, "load", lineno=node.lineno)
            node.body.insert(0, nodes.ExprStmt(_build_filter_node("check_deadline", deadline), lineno=node.lineno))
        match node:
            case nodes.CondExpr(expr2=None):
                return nodes.CondExpr(
                    _build_filter_node("truthy", node.test), node.expr1, nodes.Const(""), lineno=node.lineno
                )
            case nodes.If() | nodes.CondExpr():
                node.test = _build_filter_node("truthy", node.test)  # type: ignore[arg-type]
            case nodes.Not():
                node.node = _build_filter_node("truthy", node.node)
            case nodes.And():
                return _build_filter_node(
                    "first", nodes.And(_build_filter_node("box", node.left), _build_filter_node("box", node.right))
                )
            case nodes.Or():
                return _build_filter_node(
                    "first", nodes.Or(_build_filter_node("box", node.left), _build_filter_node("box", node.right))
                )
            case nodes.BinExpr():
                return _build_operator_node(node.operator, node.left, node.right)
            case nodes.Concat():
                return _build_filter_node("concat", nodes.List(node.nodes, lineno=node.lineno))
            case nodes.For():
                target_count = len(node.target.items) if isinstance(node.target, nodes.Tuple) else 0
                node.iter = _build_filter_node("entries", node.iter, nodes.Const(target_count))  # type: ignore[arg-type]
            case nodes.Name() if node.name in self._shared_names and node.ctx == "store":
                return nodes.NSRef(_SCOPE, node.name, lineno=node.lineno)
            case nodes.Name() if node.name in self._shared_names:
                return nodes.Getattr(nodes.Name(_SCOPE, "load"), node.name, "load", lineno=node.lineno)
            case nodes.Include() | nodes.Import() | nodes.FromImport() | nodes.Extends():
                raise ValidationError(
                    "a template cannot read other files.", hint="Load the text as a `file://` variable."
                )
        return node


class _TruthWrapper:
    """Gives a value JavaScript's truthiness, so that Python's `and` and `or` can choose between values."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __bool__(self) -> bool:
        return javascript.is_truthy(self.value)


def _list_loop_entries(value: Any, target_count: int) -> Any:
    """Return what a `for` loop iterates over. `target_count` is the number of names to unpack, or 0 for one name."""
    if not target_count:
        return value if isinstance(value, str | list | tuple) else ()
    if not isinstance(value, Mapping | list):
        return []
    rows = value.items() if isinstance(value, Mapping) else value
    return [[*row, *[_Undefined()] * target_count][:target_count] for row in rows]


def _check_deadline(deadline: float) -> None:
    if thread_time() > deadline:
        raise ValidationError(
            f"the template runs for more than the limit of {_MAX_RENDER_SECONDS} s.", hint="Shorten its loops."
        )


def _build_range(*bounds: Any) -> list[int]:
    return list(safe_range(*(math.ceil(javascript.to_js_number(bound)) for bound in bounds)))


def _create_joiner(between: str = ",") -> Callable[[], str]:
    first = iter([""])
    return lambda: next(first, between)


_ENVIRONMENT = _Environment(
    undefined=_Undefined, finalize=javascript.format_js_value, keep_trailing_newline=True, optimized=False
)
_ENVIRONMENT.globals = {"range": _build_range, "joiner": _create_joiner}
_ENVIRONMENT.tests = dict(TESTS)
_ENVIRONMENT.filters = FILTERS | {
    "_truthy": javascript.is_truthy,
    "_box": _TruthWrapper,
    "_first": lambda box: box.value,
    "_operate": lambda left, operator, right: javascript.OPERATORS[operator](left, right),
    "_concat": lambda parts: "".join(map(javascript.to_js_string, parts)),
    "_entries": _list_loop_entries,
    "_check_deadline": _check_deadline,
    "_pattern": javascript.compile_pattern,
}


def _translate_tag(tag: re.Match[str]) -> str:
    def translate_token(match: re.Match[str]) -> str:
        if match["regex"]:
            return f"({match['regex']!r}|_pattern({match['flags']!r}))"
        return {"elseif": "elif", "null": "none"}[match["word"]] if match["word"] else match[0]

    if tag[1]:
        return tag[0]
    return _TAG_TOKEN.sub(translate_token, tag[0])


def _build_constant_tag(text: str) -> str:
    """Return a tag that prints `text` and spans as many lines, so that line numbers are preserved."""
    return "{{ " + ascii(text) + "\n" * text.count("\n") + " }}"


def _find_printed_names(node: nodes.Node) -> Iterator[str]:
    if isinstance(node, nodes.Output):
        for expression in node.nodes:
            member = None
            while isinstance(expression, nodes.Getattr | nodes.Getitem):
                member = (
                    expression.attr if isinstance(expression, nodes.Getattr) else getattr(expression.arg, "value", None)
                )
                expression = expression.node
            if isinstance(expression, nodes.Name):
                yield f"env.{member}" if expression.name == "env" and member else expression.name
    elif not isinstance(node, nodes.If | nodes.Macro):
        for child in node.iter_child_nodes():
            yield from _find_printed_names(child)


def _find_assigned_names(node: nodes.Node, *, within_loops: bool) -> Iterator[str]:
    if isinstance(node, nodes.Assign | nodes.AssignBlock) and isinstance(node.target, nodes.Name):
        yield node.target.name
    if not isinstance(node, nodes.Macro) and (within_loops or not isinstance(node, nodes.For)):
        for child in node.iter_child_nodes():
            yield from _find_assigned_names(child, within_loops=within_loops)


def _reject_unknown_names(tree: nodes.Template) -> None:
    for node_type, description, known_names in ((nodes.Filter, "filter", FILTERS), (nodes.Test, "test", TESTS)):
        node: Any
        for node in tree.find_all(node_type):
            if node.name not in known_names and not node.name.startswith("_"):
                raise ValidationError(
                    f"the template uses the unknown {description} `{node.name}`.",
                    hint=format_suggestion(node.name, known_names),
                )


def compile_nunjucks(parts: Sequence[str]) -> CompiledTemplate:
    """Compile `parts`, which alternate between template text and raw text. Raises `ValidationError`."""
    source = "".join(
        _build_constant_tag(part) if index % 2 else _TAG.sub(_translate_tag, part) for index, part in enumerate(parts)
    )
    try:
        tree = _Parser(_ENVIRONMENT, source).parse()
        _reject_unknown_names(tree)
        uses = frozenset(meta.find_undeclared_variables(tree))
        assigned = set(_find_assigned_names(tree, within_loops=True))
        requires = frozenset(name for name in _find_printed_names(tree) if name.partition(".")[0] in uses - assigned)
        assigned_in_loops = {
            name for loop in tree.find_all(nodes.For) for name in _find_assigned_names(loop, within_loops=True)
        }
        shared_names = assigned_in_loops & set(_find_assigned_names(tree, within_loops=False))
        compiled = _ENVIRONMENT.from_string(
            _JavaScriptTransformer(shared_names).visit(tree).set_environment(_ENVIRONMENT)
        )
    except jinja2.TemplateSyntaxError as error:
        hint = "To keep braces as text, put them between {% raw %} and {% endraw %}."
        problem = str(error.message).rstrip(".")
        raise ValidationError(f"line {error.lineno} of the template is not valid: {problem}.", hint=hint) from None
    except RecursionError, SyntaxError:
        raise ValidationError("the template is nested too deeply.", hint="Simplify it.") from None

    def render(context: Mapping[str, Any]) -> str:
        internal_variables: dict[str, Any] = {_DEADLINE: thread_time() + _MAX_RENDER_SECONDS}
        if shared_names:
            internal_variables[_SCOPE] = Namespace({name: context[name] for name in shared_names if name in context})
        try:
            return javascript.join_output(compiled.generate(context, **internal_variables))
        except ValidationError:
            raise
        except Exception as error:  # The expressions are the user's code.
            raise ValidationError(f"the template failed: {describe_exception(error)}") from None

    return CompiledTemplate(render, uses, requires)
