"""A user's own prompt for a judge, validated to show the output and to print only defined variables."""

import re
from collections.abc import Collection, Container, Mapping
from typing import Any, Protocol, runtime_checkable

from goldgate.core.errors import ScorerError, ValidationError, format_suggestion
from goldgate.core.records import Case
from goldgate.runtime.templates import DocumentTemplate
from goldgate.scorers.check_values import get_template_variables

_SENTINEL = "zqxjxqz"
_STRING_LITERAL = re.compile(r"""(?=["']([^"'\n]{1,40}?)\\?["'])""")
_PRINTED_PATH = re.compile(
    r"\{\{-?\s*(?P<path>[A-Za-z_]\w*(?:\.\w+|\[[^\[\]{}]*\])*)\s*(?P<filters>\|(?:(?!\{\{|\}\}).)*)?-?\}\}", re.DOTALL
)
_QUOTED_TEXT = re.compile(r"""'[^']*'|"[^"]*\"""")
_FALLBACK = re.compile(r"\b(?:or|and|if|is)\b|\|\s*(?:default|d)\b")
_UNDEFINED_MARKER = re.compile(rf"{_SENTINEL}-(\d+)-", re.IGNORECASE)


class MissingOutputError(ValidationError):
    """The rendered prompt does not contain the output."""

    def __init__(self) -> None:
        super().__init__(
            "the judge's prompt never shows the answer.",
            hint="Print {{ output }}, which is text, outside any comment or `if`.",
        )


def _has_fallback(expression: re.Match[str]) -> bool:
    return bool(_FALLBACK.search(_QUOTED_TEXT.sub("", expression["filters"] or "")))


def _remove_filters(source: str) -> str:
    """Return `source` without the filters of each expression that has no fallback for an undefined value."""
    return _PRINTED_PATH.sub(lambda match: match[0] if _has_fallback(match) else f"{{{{ {match['path']} }}}}", source)


def _mark_undefined_paths(source: str) -> tuple[str, list[str]]:
    """Return a template that prints a marker wherever `source` prints an undefined path, and the paths by index.

    The marker is a concatenation, so that it does not appear in the text of a raw block.
    """
    paths: list[str] = []

    def replace_expression(match: re.Match[str]) -> str:
        if _has_fallback(match):
            return match[0]
        paths.append(match["path"])
        return f"{{{{ ('{_SENTINEL}' ~ '-{len(paths) - 1}-') if {match['path']} is undefined else '' }}}}"

    return _PRINTED_PATH.sub(replace_expression, source), paths


def _build_undefined_error(path: str, suggestion: str | None = None) -> ValidationError:
    return ValidationError(
        f"the judge's prompt prints `{path}`, which this case does not define.",
        hint=f"{suggestion or 'Check the spelling.'} If it is optional, write {{{{ {path} or '' }}}}.",
    )


class JudgePrompt:
    """A compiled prompt template. Raises `MissingOutputError` if `source` can never show the output.

    `output_names` are the variables that hold the output, and `supplied_names` the others that the scorer supplies.
    `uses` and `requires` hold the variables that the template reads from a case, and those that it prints unguarded.
    """

    def __init__(self, source: str, *, output_names: Collection[str], supplied_names: Collection[str]) -> None:
        self._document = DocumentTemplate(source)
        self._output_names = output_names
        self._supplied_names = supplied_names
        scorer_names = {*output_names, *supplied_names}
        self.uses = self._document.uses - scorer_names
        printed_names = DocumentTemplate(_remove_filters(source)).requires
        self.requires = frozenset(name.partition(".")[0] for name in printed_names) - scorer_names
        marked_source, self._printed_paths = _mark_undefined_paths(source)
        # A prompt that prints only required names needs no second rendering, nor the template engine.
        needs_markers = not {*self.requires, *scorer_names}.issuperset(self._printed_paths)
        self._marked_document = DocumentTemplate(marked_source) if needs_markers else None
        # The second probe holds the template's string literals, for `output.split("Answer:")[1]` and the like.
        separators = dict.fromkeys([*_STRING_LITERAL.findall(source), "\n\n"])
        self._probes = _SENTINEL, "".join(f"{_SENTINEL}{separator}" for separator in separators) * 3 + _SENTINEL
        if output_names and self._document.uses.isdisjoint(output_names):
            raise MissingOutputError
        if not self.uses:
            self._validate_rendering({})

    def _render_probes(self, document: DocumentTemplate, variables: Mapping[str, Any]) -> list[str]:
        """Render `document` with each probe as the output, up to the first that fails.

        The template may need real values. If it fails on those too, that is a scorer error.
        """
        values = {**variables, **{name: name for name in self._supplied_names}}
        texts = []
        for probe in self._probes:
            try:
                texts.append(document.render(values | dict.fromkeys(self._output_names, probe)))
            except ValidationError:
                break
        return texts

    def _validate_rendering(self, variables: Mapping[str, Any]) -> None:
        """Raise `ValidationError` if every probe omits the output, or prints the same undefined path."""
        if self._output_names:
            # No comment, condition or `| length` passes the sentinel through.
            texts = self._render_probes(self._document, variables)
            if len(texts) == len(self._probes) and not any(_SENTINEL in text.lower() for text in texts):
                raise MissingOutputError
        if self._marked_document is None:
            return
        if texts := self._render_probes(self._marked_document, variables):
            indexes = set.intersection(*(set(map(int, _UNDEFINED_MARKER.findall(text))) for text in texts))
            if indexes:
                raise _build_undefined_error(self._printed_paths[min(indexes)])

    def validate_case(self, case: Case, deferred_names: Container[str] = ()) -> None:
        """Raise `ValidationError` if the prompt is incomplete for `case`. `deferred_names` are set during the trial."""
        variables = get_template_variables(case)
        for name in sorted(self.requires):
            if name not in variables and name not in deferred_names:
                known_names = [*self._output_names, *self._supplied_names, *variables]
                raise _build_undefined_error(name, format_suggestion(name, known_names))
        if self.uses and not any(name in deferred_names for name in self.uses):
            self._validate_rendering(variables)

    def render(self, case: Case, values: Mapping[str, str]) -> str:
        """Return the prompt for `case`. Raises `ScorerError` if a hook or transform left a variable undefined."""
        try:
            self.validate_case(case)
        except ValidationError as error:
            raise ScorerError(str(error)) from None
        return self._document.render({**get_template_variables(case), **values})


@runtime_checkable
class CustomPromptSetup(Protocol):
    """A scorer's setup that may replace the built-in judge prompt."""

    custom_prompt: JudgePrompt | None
