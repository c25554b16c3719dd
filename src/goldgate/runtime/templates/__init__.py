"""Templates in Nunjucks syntax. They see the values passed to them and nothing else.

A value is printed once and never rendered again, which is what keeps data from becoming a template.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from goldgate.core.errors import ValidationError
from goldgate.core.values import dump_json, iter_strings, map_leaves, parse_json
from goldgate.runtime.templates.javascript import format_js_value, join_output

type TemplateVariables = Mapping[str, Any]

_BARE_NAME = re.compile(r"\{\{\s*(?!(?:true|false|none|null|True|False|None|not)\b)([A-Za-z_]\w*)\s*\}\}")
_RAW_TAG = re.compile(r"(\{%\s*(?:end)?(?:raw|verbatim)\s*%\})")
_RAW_OR_EXPRESSION = re.compile(
    r"\{%-?\s*(raw|verbatim)\s*-?%\}.*?\{%-?\s*end\1\s*-?%\}|\{\{(?:(?!\{\{).)*?\}\}", re.DOTALL
)


def is_template(text: str) -> bool:
    return "{" in text and ("{{" in text or "{%" in text or "{#" in text)


def _split_raw_blocks(source: str) -> list[str]:
    """Return template text and the contents of raw blocks, alternating. Raw blocks may nest."""
    pieces = [""]
    depth = 0
    for index, part in enumerate(_RAW_TAG.split(source)):
        is_tag = index % 2 == 1
        is_opening = "end" not in part
        if is_tag and depth == (0 if is_opening else 1):
            pieces.append("")
        else:
            pieces[-1] += part
        if is_tag:
            depth = depth + 1 if is_opening else max(0, depth - 1)
    if depth:
        raise ValidationError("a raw block is not closed.", hint="Add {% endraw %}.")
    return pieces


def _split_text_and_names(parts: list[str]) -> list[str] | None:
    """Return literal text and variable names, alternating, or None if `parts` use any other syntax."""
    pieces = [""]
    for index, part in enumerate(parts):
        is_raw = index % 2 == 1
        segments = [part] if is_raw else _BARE_NAME.split(part)
        if not is_raw and any(is_template(text) or text.endswith("{") for text in segments[::2]):
            return None
        pieces[-1] += segments[0]
        pieces += segments[1:]
    return pieces


class Template:
    """A compiled template. Compiling and rendering raise `ValidationError`.

    `uses` holds every variable it reads. `requires` holds those it prints with no `or`, `if` or filter,
    where an environment variable appears as `env.NAME`.
    """

    __slots__ = ("render", "requires", "uses")
    render: Callable[[TemplateVariables], str]
    uses: frozenset[str]
    requires: frozenset[str]

    def __init__(self, source: str) -> None:
        parts = _split_raw_blocks(source)
        pieces = _split_text_and_names(parts)
        if pieces is None:
            # Imported here because most prompts only print names, and the engine takes 50 ms to load.
            from goldgate.runtime.templates import nunjucks

            self.render, self.uses, self.requires = nunjucks.compile_nunjucks(parts)
            return
        names = pieces[1::2]

        def render(variables: TemplateVariables) -> str:
            rendered_pieces = pieces.copy()
            rendered_pieces[1::2] = [format_js_value(variables.get(name)) for name in names]
            return join_output(rendered_pieces)

        self.render = render
        self.uses = self.requires = frozenset(names)


compile_template = lru_cache(maxsize=512)(Template)


class TreeTemplate:
    """JSON data in which every string is a template. `finish` post-processes each rendered string."""

    __slots__ = ("_finish", "_value", "requires", "uses")

    def __init__(self, value: Any, finish: Callable[[str], Any] | None = None) -> None:
        templates = [compile_template(text) for text in iter_strings(value) if is_template(text)]
        self.uses: frozenset[str] = frozenset().union(*(part.uses for part in templates))
        self.requires: frozenset[str] = frozenset().union(*(part.requires for part in templates))
        self._value = map_leaves(
            value, lambda leaf: compile_template(leaf) if type(leaf) is str and is_template(leaf) else leaf
        )
        self._finish = finish

    def render(self, variables: TemplateVariables) -> Any:
        def render_leaf(leaf: Any) -> Any:
            if not isinstance(leaf, Template):
                return leaf
            return self._finish(leaf.render(variables)) if self._finish else leaf.render(variables)

        return map_leaves(self._value, render_leaf)


class DocumentTemplate:
    """Text that may be JSON. If it is, its strings are rendered one by one, so quotes in a value cannot break it."""

    __slots__ = ("render", "requires", "uses")
    render: Callable[[TemplateVariables], str]

    def __init__(self, source: str) -> None:
        try:
            parsed = parse_json(source) if source.lstrip().startswith(("{", "[")) else None
        except ValueError:
            parsed = None
        template = compile_template(source) if parsed is None else TreeTemplate(parsed)
        self.uses = template.uses
        self.requires = template.requires
        self.render = (
            template.render if parsed is None else lambda variables: dump_json(template.render(variables), indent=2)
        )


def require_env(requires: frozenset[str], env: Mapping[str, str]) -> None:
    """Raise `ValidationError` if `env` lacks a variable that `requires` lists as `env.NAME`."""
    for name in sorted(requires):
        if name.startswith("env.") and name[4:] not in env:
            hint = f"Export it, put it in .env, or give a fallback: {{{{ {name} or '...' }}}}."
            raise ValidationError(f"the environment variable {name[4:]} is not set.", hint=hint)


def filter_case_variables(names: frozenset[str]) -> frozenset[str]:
    """Return the `names` that a case must supply: all but `env` and its members."""
    return frozenset(name for name in names if name != "env" and not name.startswith("env."))


def fill_env(value: Any, env: Mapping[str, str]) -> Any:
    """Return `value` with the expressions that read only `env` rendered. The others are rendered for each case."""

    def render_expression(match: re.Match[str]) -> str:
        if match[1] or not re.search(r"\benv\b", match[0]):
            return match[0]
        try:
            compiled = compile_template(match[0])
        except ValidationError:
            return match[0]
        if compiled.uses != {"env"}:
            return match[0]
        require_env(compiled.requires, env)
        return compiled.render({"env": env})

    def render_leaf(leaf: Any) -> Any:
        if type(leaf) is not str or "env" not in leaf or "{{" not in leaf:
            return leaf
        env_template = _compile_env_template(leaf) if "{%" in leaf else None
        return env_template.render({"env": env}) if env_template else _RAW_OR_EXPRESSION.sub(render_expression, leaf)

    return map_leaves(value, render_leaf)


def _compile_env_template(source: str) -> Template | None:
    try:
        compiled = compile_template(source)
    except ValidationError:
        return None
    return compiled if compiled.uses == {"env"} and "endraw" not in source else None
