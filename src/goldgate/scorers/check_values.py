"""Resolves a check's `value`: a literal, a file, a template, the case's expected output, or a script's result."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from goldgate.core.errors import ScorerError, ValidationError, format_suggestion
from goldgate.core.records import Case, Check
from goldgate.core.values import iter_strings, quote_value
from goldgate.formats import record_files
from goldgate.formats.text import read_text
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.functions import get_function_name
from goldgate.runtime.scripts.code import is_script
from goldgate.runtime.scripts.context import build_check_context
from goldgate.runtime.scripts.host import Script
from goldgate.runtime.templates import TreeTemplate, is_template
from goldgate.scorers.registry import REQUIRED, ScorerDefinition, ScorerInput

NO_NAMES: frozenset[str] = frozenset()


def get_template_variables(case: Case) -> Mapping[str, Any]:
    """Return the variables that a check's templates can read."""
    return case.vars if case.expected is None else {"expected": case.expected, **case.vars}


class CheckValue:
    """The source of a scorer's `value` argument.

    `constant_arguments` holds the argument if it is the same for every case. Otherwise `varies` is true.
    """

    varies = False
    is_code = False
    uses = NO_NAMES
    requires = NO_NAMES
    content: Any = None
    """File contents or code hashes that the fingerprint covers in addition to the check itself."""
    script: Script | None = None
    _template: TreeTemplate | None = None

    def __init__(self, check: Check, definition: ScorerDefinition, context: SuiteContext) -> None:
        self._check = check
        self._context = context
        self.name = check.type
        self.constant_arguments: dict[str, Any] = {}
        value = check.value
        parameter = definition.parameters.get("value")
        if parameter is None:
            if value is not None:
                context.run.add_note(f"`{check.type}` takes no `value`, so its `value` is ignored.")
            return
        self._parameter = parameter
        self.is_code = bool(parameter.reader and parameter.reader.is_code)
        if value is None:
            if self.is_code:
                raise ValidationError(f"`{check.type}` needs its code in `value`.")
            self.varies = parameter.default is REQUIRED
            return
        value = self._resolve_constant(value, definition)
        if value is None:
            self.varies = True
        else:
            self.constant_arguments["value"] = parameter.read(value, context)

    def _resolve_constant(self, value: Any, definition: ScorerDefinition) -> Any:
        """Return the value if it is the same for every case, else None."""
        context = self._context
        is_text = isinstance(value, str)
        if is_text and not (self.is_code or "{" in value or value.startswith(("file://", "package:"))):
            return value
        if is_text and re.fullmatch(r"package:[@\w./-]+:[\w.]+", value):
            raise ValidationError(
                "`package:` values are not supported.", hint="Import the package in a `file://` script."
            )
        if self.is_code and is_text and value in context.functions:
            function = context.functions[value]
            self.name = self.name.replace(definition.name, get_function_name(function))
            self.content = context.scripts.fingerprints.hash_function(function)
            return function
        if is_text and _is_script_reference(value.strip(), context, is_code=self.is_code):
            code = context.load_code(value.strip(), "get_assert")
            self.content = context.scripts.fingerprints.hash_script(code)
            if self.is_code:
                self.name = f"{self.name} {code.label}"
                return code
            self.script = context.scripts.get_script(code)
            return None
        if is_text and value.startswith("file://"):
            self.content = load_file(value, context)
            return self.content
        if is_text and definition.name == "python":
            self.content = context.scripts.fingerprints.hash_inline_imports(value) or None
        # As in promptfoo, text inside a mapping is not a template, except for a scorer that compares fields.
        items = value if isinstance(value, list) and not self.is_code else [value]
        texts = list(iter_strings(value)) if definition.parts else [item for item in items if isinstance(item, str)]
        if any(text.startswith("file://") for text in texts) and isinstance(value, list):
            self.content = [load_file(item, context) if str(item).startswith("file://") else item for item in value]
            value = self.content
        if not any(map(is_template, texts)):
            return value
        self._template = TreeTemplate(value)
        self.uses = self._template.uses
        self.requires = self._template.requires
        self._read_text = lru_cache(256)(lambda rendered: self._parameter.read(rendered, context))
        return None

    def resolve_arguments(self, case: Case) -> dict[str, Any]:
        """Return the scorer's `value` argument for `case`. Raises `ValidationError`."""
        if self._template is None:
            if case.expected is None:
                raise ValidationError(
                    f"`{self._check.type}` has no `value`, and this case has no expected output.",
                    hint="Add `value` to the check or `expected` to the case.",
                )
            return {"value": self._parameter.read(case.expected, self._context)}
        variables = get_template_variables(case)
        if missing_name := next((name for name in self._template.requires if name not in variables), None):
            hint = (
                "Only the suite file can read `env`."
                if missing_name.startswith("env.")
                else format_suggestion(missing_name, variables)
            )
            raise ValidationError(
                f"`{self._check.type}` prints `{missing_name}`, which this case does not define.", hint=hint
            )
        value = self._template.render(variables)
        return {
            "value": self._read_text(value) if isinstance(value, str) else self._parameter.read(value, self._context)
        }

    async def run_script(self, scorer_input: ScorerInput) -> dict[str, Any]:
        """Return the scorer's `value` argument as computed by `script`."""
        assert self.script
        script_context = build_check_context(scorer_input.request, scorer_input.output, self._check.config or {})
        value = await self.script([scorer_input.output.value, script_context], self._context.scorer_timeout)
        if value is None or isinstance(value, bool) or (isinstance(value, dict) and "pass" in value):
            message = f"{self.script.code.label} must return the value to compare with, not {quote_value(value)}"
            raise ScorerError(f"{message}. For a verdict, use the type `{self.script.code.language}`")
        return {"value": self._parameter.read(value, self._context)}


def _is_script_reference(value: str, context: SuiteContext, *, is_code: bool) -> bool:
    if value.startswith("file://"):
        return is_code or is_script(value)
    return is_code and len(value) < 200 and is_script(value) and (context.directory / value.partition(":")[0]).is_file()


def load_file(reference: str, context: SuiteContext) -> Any:
    """Return a YAML or JSON file as data, and any other file as trimmed text."""
    paths = record_files.find_files(reference, context.directory)
    if len(paths) > 1:
        raise ValidationError(f"`{reference}` matches several files.", hint="Name one file.")
    context.run.source_files.add(paths[0])
    content = _read_file(paths[0], paths[0].stat().st_mtime_ns)
    if content is None:
        raise ValidationError(f"`{reference}` is empty.", hint="Write the value in it.")
    return content


@lru_cache(64)
def _read_file(path: Path, modified_time_ns: int) -> Any:
    """Read the file at `path`. `modified_time_ns` is only part of the cache key."""
    return (
        record_files.read_document(path) if path.suffix.lower() in record_files.DOCUMENTS else read_text(path).strip()
    )
