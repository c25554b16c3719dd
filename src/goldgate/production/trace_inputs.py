"""Converts a trace's input, which may be a complete chat request, to the input of a golden or a case."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from goldgate.core.errors import SuiteError, ValidationError
from goldgate.core.values import iter_strings, parse_json_or_text, to_text
from goldgate.production.trace import Trace

type UserInput = str | dict[str, Any]
"""Text, or variables by name."""

_VARIABLE = re.compile(r"\{\{-?\s*(\w+)\s*(?:\|[^{}]*)?-?\}\}")
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "model": "assistant"}
_MAX_COMPARED_CHARACTERS = 4000


class InputTemplate:
    """A prompt template that extracts its variables from a rendered text. Raises `ValidationError`."""

    def __init__(self, source: str) -> None:
        pieces = _VARIABLE.split(source.strip())
        self.literals = pieces[::2]
        self.names = pieces[1::2]
        if (
            not self.names
            or not all(self.literals[1:-1])
            or any("{{" in text or "{%" in text for text in self.literals)
        ):
            raise ValidationError("write the prompt with plain `{{ name }}` variables, and some text between any two.")

    def match(self, text: str) -> dict[str, str] | None:
        """Return the variables that render to `text`, or None if it does not match."""
        prefix, *separators, suffix = self.literals
        text = text.strip()
        if not (text.startswith(prefix) and text[len(prefix) :].endswith(suffix)):
            return None
        remainder = text[len(prefix) : len(text) - len(suffix)]
        values = []
        for separator in separators:
            if separator not in remainder:
                return None
            value, _, remainder = remainder.partition(separator)
            values.append(value)
        return dict(zip(self.names, [*values, remainder], strict=True))


def parse_input_templates(sources: str | Sequence[str] | None) -> list[InputTemplate]:
    try:
        return [InputTemplate(source) for source in ([sources] if isinstance(sources, str) else sources or ())]
    except ValidationError as error:
        raise SuiteError(f"`inputTemplate` in the production settings: {error.message}", hint=error.hint) from None


def _extract_messages(value: Any) -> list[tuple[str, str]]:
    """Return each message's role and text, from OpenAI's or OpenTelemetry's format, or [] if `value` is no chat."""
    items = value.get("messages") if isinstance(value, dict) else value
    if not isinstance(items, list) or not all(isinstance(item, dict) and "role" in item for item in items):
        return []
    return [(to_text(item["role"]), _extract_text(item.get("content", item.get("parts")))) for item in items]


def _extract_text(content: Any) -> str:
    if not isinstance(content, list):
        return "" if content is None else to_text(content)
    texts = (
        part.get("text", part.get("content")) if isinstance(part, dict) and part.get("type", "text") == "text" else part
        for part in content
    )
    return "\n".join(text for text in texts if isinstance(text, str))


def extract_chat(value: Any) -> list[dict[str, str]]:
    """Return the text messages up to the last user message, in OpenAI's format, or [] if `value` is no chat."""
    messages = _extract_messages(_parse_structured_input(value))
    last_index = max((index for index, (role, text) in enumerate(messages) if role == "user" and text), default=-1)
    normalized = ((_ROLES.get(role), text) for role, text in messages[: last_index + 1])
    return [{"role": role, "content": text} for role, text in normalized if role and text]


def _parse_structured_input(value: Any) -> Any:
    """Parse an object or a chat from JSON text, as a CSV log holds it. Any other `value` is returned as is."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        parsed = parse_json_or_text(value)
        if isinstance(parsed, dict) or _extract_messages(parsed):
            return parsed
    return value


def get_fallback_variables(trace: Trace) -> dict[str, Any]:
    """Return the values for variables that the input lacks: the metadata, and a chat as `messages`."""
    chat = extract_chat(trace.input)
    return (trace.metadata or {}) | ({"messages": chat} if chat else {})


def extract_user_input(value: Any, templates: Sequence[InputTemplate] = ()) -> UserInput:
    """Return the user's input without the system prompt. Several turns become one transcript."""
    value = _parse_structured_input(value)
    if _extract_messages(value):
        chat = [(message["role"], message["content"]) for message in extract_chat(value)]
    elif isinstance(value, dict):
        return value
    else:
        chat = [("user", "" if value is None else to_text(value))]
    turns = [(role, text) for role, text in chat if role != "system"]
    if not turns:
        return ""
    transcript = turns[-1][1] if len(turns) == 1 else "\n".join(f"{role.title()}: {text}" for role, text in turns)
    # A template that is only a variable would match every system prompt.
    system_templates = [template for template in templates if any(template.literals)]
    variables = _match_templates(system_templates, [text for role, text in chat if role == "system"])
    variables |= _match_templates(templates, [turns[-1][1]]) or {"input": transcript}
    return variables["input"] if variables.keys() == {"input"} else variables


def _match_templates(templates: Sequence[InputTemplate], texts: Sequence[str]) -> dict[str, str]:
    """Return the variables of all `texts`, each from the first template that it matches."""
    matches = (next(filter(None, (template.match(text) for template in templates)), {}) for text in texts)
    return {name: value for match in matches for name, value in match.items()}


def format_user_input(user_input: Any) -> str:
    """Return the text to compare and display. A long input keeps its two ends, where the question usually is."""
    text = user_input if isinstance(user_input, str) else "\n".join(iter_strings(user_input)) or to_text(user_input)
    half = _MAX_COMPARED_CHARACTERS // 2
    return text if len(text) <= _MAX_COMPARED_CHARACTERS else f"{text[:half]} {text[-half:]}"


def resolve_variables(user_input: UserInput, metadata: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return `user_input` as variables. Each of `names` comes from a field of the input, or else from `metadata`.

    If exactly one name is then missing and exactly one input field is unused, that field supplies the name.
    """
    input_variables = {"input": user_input} if isinstance(user_input, str) else user_input
    values = {name: metadata[name] for name in names if name in metadata} | input_variables
    missing_names = [name for name in names if name not in values]
    unused_names = [name for name in input_variables if name not in names]
    if len(missing_names) == len(unused_names) == 1:
        values[missing_names[0]] = values.pop(unused_names[0])
    return values
