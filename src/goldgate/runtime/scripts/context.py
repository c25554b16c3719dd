"""The `context` argument of the user's scripts, in the shape that promptfoo's scripts expect."""

from typing import Any

from goldgate.core.records import Case, Output, Request, Usage, Variant

HISTORY = "_conversation"


def serialize_test(case: Case) -> dict[str, Any]:
    groups = {name: value for name, value in (("category", case.category), ("difficulty", case.difficulty)) if value}
    test = {"id": case.id, "vars": case.vars, "metadata": groups | case.metadata, "assert": case.checks, "options": {}}
    optional = {"description": case.description, "threshold": case.threshold, "expected": case.expected}
    return test | {key: value for key, value in optional.items() if value is not None}


def serialize_provider(variant: Variant) -> dict[str, Any]:
    return {"id": variant.target, "label": variant.target_label}


def serialize_usage(usage: Usage | None) -> dict[str, int]:
    return {"prompt": usage.input, "completion": usage.output, "total": usage.input + usage.output} if usage else {}


def serialize_response(output: Output) -> dict[str, Any]:
    optional = {"cost": output.cost, "finishReason": output.finish, "metadata": output.metadata}
    optional |= {"latencyMs": output.latency_ms, "guardrails": (output.metadata or {}).get("guardrails")}
    response = {"output": output.value, "tokenUsage": serialize_usage(output.usage), "cached": output.cached}
    return response | {key: value for key, value in optional.items() if value is not None}


def _serialize_variables(request: Request) -> dict[str, Any]:
    """Return `vars`, with earlier turns both in `conversation` and, as in promptfoo, in `vars._conversation`."""
    if request.case.conversation is None:
        return {"vars": request.case.vars, "conversation": ()}
    return {"vars": {**request.case.vars, HISTORY: request.history}, "conversation": request.history}


def build_provider_context(request: Request) -> dict[str, Any]:
    return _serialize_variables(request) | {
        "prompt": {
            "raw": request.variant.prompt,
            "label": request.variant.prompt_label,
            "config": request.config or {},
        },
        "test": serialize_test(request.case),
        "testIdx": request.case_index,
        "repeatIndex": request.repeat,
        "sessionId": request.session,
    }


def build_transform_context(request: Request, output: Output | None = None) -> dict[str, Any]:
    prompt = {"raw": request.prompt or request.variant.prompt, "label": request.variant.prompt_label}
    return {"vars": request.case.vars, "prompt": prompt, "metadata": (output and output.metadata) or {}}


def build_check_context(request: Request, output: Output, config: dict[str, Any]) -> dict[str, Any]:
    return _serialize_variables(request) | {
        "expected": request.case.expected,
        "prompt": request.prompt,
        "test": serialize_test(request.case),
        "config": config,
        "provider": serialize_provider(request.variant),
        "providerResponse": serialize_response(output),
        "metadata": output.metadata or {},
        "logProbs": (output.metadata or {}).get("logProbs"),
    }
