"""The prompt pack: one prompt function per task, formatted for the family of the provider's model.

EVAL_PROMPT selects the version. `v1` describes the format, and `v2` also shows an example.
"""

import os
import re
from pathlib import Path

_PROMPT_DIRECTORY = Path(__file__).parent
_INCLUDES_EXAMPLE = {"v1": False, "v2": True}
_FAMILY_PATTERNS = {
    "claude": r"claude|anthropic",
    "gemini": r"gemini|google:|vertex:",
    "small": r"smol|tiny|phi-?\d|gemma|\b(\d+m|[0-8](\.\d)?b)\b",
}

_VERSION = os.environ.get("EVAL_PROMPT") or "v2"
if _VERSION not in _INCLUDES_EXAMPLE:
    raise ValueError(f"EVAL_PROMPT must be one of {', '.join(_INCLUDES_EXAMPLE)}; got {_VERSION!r}.")


def detect_model_family(provider_id: str) -> str:
    for family, pattern in _FAMILY_PATTERNS.items():
        if re.search(pattern, provider_id.lower()):
            return family
    return "gpt"


def _format_system_prompt(family: str, task: str, sections: dict[str, str]) -> str:
    if family == "claude":  # sections in XML tags
        return "\n\n".join([*(f"<{name}>\n{text}\n</{name}>" for name, text in sections.items()), task])
    if family == "gemini":  # the sections first, and the instruction last
        return "\n\n".join([*(f"{name.title()}:\n{text}" for name, text in sections.items()), f"Your task: {task}"])
    if family == "small":  # no headings, which a small model copies into its output
        return "\n\n".join([*sections.values(), task])
    return "\n\n".join([f"# Task\n{task}", *(f"# {name.title()}\n{text}" for name, text in sections.items())])


def _read_prompt_file(relative_path: str) -> str:
    return (_PROMPT_DIRECTORY / relative_path).read_text(encoding="utf-8").strip()


def _build_messages(task: str, context: dict, user_prompt: str | None) -> list[dict[str, str]]:
    sections = {"format": _read_prompt_file("format.md")}
    if _INCLUDES_EXAMPLE[_VERSION]:
        sections["example"] = _read_prompt_file("example.md")
    if "house_rules" in context["vars"]:
        sections["customer"] = context["vars"]["house_rules"]
    family = detect_model_family(context["provider"]["id"])
    system_prompt = _format_system_prompt(family, _read_prompt_file(f"tasks/{task}.md"), sections)
    # Goldgate renders a prompt function's result as a template. `raw` keeps Cardmark's bindings from being rendered.
    messages = [("system", system_prompt), ("user", user_prompt)]
    return [{"role": role, "content": f"{{% raw %}}{text}{{% endraw %}}"} for role, text in messages if text]


def author(context: dict) -> list[dict[str, str]]:
    return _build_messages("author", context, context["vars"]["request"])


def converse(context: dict) -> list[dict[str, str]]:
    """Return only the system message. Goldgate appends the turns of the conversation."""
    return _build_messages("converse", context, user_prompt=None)


def build(context: dict) -> list[dict[str, str]]:
    return _build_messages("build", context, context["vars"]["team"])


def repair(context: dict) -> list[dict[str, str]]:
    document = context["vars"]["document"]
    issues = context["vars"]["issues"]
    return _build_messages("repair", context, f"{document}\n\nThe validator says:\n{issues}")


def guide(context: dict) -> list[dict[str, str]]:
    return _build_messages("guide", context, context["vars"]["question"])
