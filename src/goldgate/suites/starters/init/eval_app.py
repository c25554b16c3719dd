"""The system under test. Replace the body of `call_api` with a call to your own application."""

from typing import Any


def call_api(prompt: str, options: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    message = context["vars"]["message"].lower()
    if any(word in message for word in ("charge", "invoice", "refund")):
        return {"output": "billing"}
    if any(word in message for word in ("crash", "error", "upload")):
        return {"output": "technical"}
    return {"output": "other"}
