"""The default provider and judge, used when no model is configured. The provider shows what trivial outputs score."""

from pathlib import Path


def call_api(prompt: str, options: dict, context: dict) -> str:
    """Return the `document` variable unchanged for a repair case, and the prompt's example for any other case."""
    return context["vars"].get("document") or Path("prompts/example.md").read_text(encoding="utf-8")


def no_judge(prompt: str) -> dict[str, str]:
    """Return an error, so that a judged check is a scorer error instead of a fabricated verdict."""
    return {"error": "No judge is configured. Set EVAL_JUDGE to a capable model."}
