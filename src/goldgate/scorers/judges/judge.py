"""Requests one verdict from a judge. Every model-graded check uses this module."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from goldgate.core.errors import ScorerError, TargetError, ValidationError
from goldgate.core.hashing import compute_hash
from goldgate.core.records import Judgement, Output
from goldgate.core.values import dump_json, to_text
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.judges.responses import UnreadableResponseError, get_response_text
from goldgate.scorers.registry import ScorerInput, ScorerResult

_DEFAULT_JUDGE_BY_ENV_NAME = {
    "OPENAI_API_KEY": "openai:gpt-6-sol",
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-5",
    "GEMINI_API_KEY": "google:gemini-2.5-pro",
    "GOOGLE_API_KEY": "google:gemini-2.5-pro",
    "OPENAI_BASE_URL": "openai:gpt-6-sol",
}
_MAX_ATTEMPTS = 2


def _wrap_in_tags(name: str, text: str) -> str:
    """Return `text` between tags that it cannot close, since the tag name includes its hash."""
    tag = f"{name}-{compute_hash(text)[:8]}"
    return f"<{tag}>\n{text}\n</{tag}>"


def get_judge_input(scorer_input: ScorerInput) -> str:
    """Return the input to show a judge: the rendered prompt, or else the case's input variables."""
    variables = scorer_input.request.case.vars
    return scorer_input.request.prompt or to_text(
        variables.get("input") or variables.get("query") or variables.get("question") or variables
    )


def format_earlier_turns(scorer_input: ScorerInput) -> str:
    return "\n".join(
        f"User: {to_text(turn.input)}\nAssistant: {to_text(turn.output)}" for turn in scorer_input.request.history
    )


def build_judge_prompt(instructions: str, parts: Mapping[str, str]) -> str:
    """Return a chat prompt with `instructions` as the system message and each of `parts` in tags, as data."""
    data = "\n\n".join(_wrap_in_tags(name, text) for name, text in parts.items())
    return dump_json([{"role": "system", "content": instructions}, {"role": "user", "content": data}])


def build_object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    """Return an object schema in the strict form that structured output requires."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def build_structured_output_config(name: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return the provider config that requests a response in `schema`."""
    return {"response_format": {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": schema}}}


def attach_judgements(result: ScorerResult, judgements: list[Judgement]) -> ScorerResult:
    """Return `result` with `judgements` and the cost of those that were not cached."""
    cost = sum(call.reply.cost or 0.0 for call in judgements if not call.reply.cached)
    return replace(result, cost=cost or None, judged=tuple(judgements))


class Judge:
    """A provider that returns verdicts. Raises `ValidationError` if none is configured and no API key selects one."""

    def __init__(self, provider: Any, context: SuiteContext) -> None:
        spec = (
            provider
            or context.default_judge
            or next((model for key, model in _DEFAULT_JUDGE_BY_ENV_NAME.items() if context.env.get(key)), None)
        )
        if isinstance(spec, dict) and spec.keys() <= {"text", "embedding", "classification", "moderation"}:
            spec = spec.get("text")
        if spec is None:
            raise ValidationError(
                "this check needs a judge.", hint="Set `provider` on it or in `defaultTest.options`, or an API key."
            )
        try:
            self.label, self._target = context.get_provider(spec)
        except ValidationError as error:
            raise error.prepend_path("provider") from None
        self.identity = self._target.identity
        self._supports_schema = self._target.model is not None

    async def request_verdict[V](
        self,
        scorer_input: ScorerInput,
        prompt: str,
        schema: Mapping[str, Any] | None,
        parse: Callable[[str], V],
        judgements: list[Judgement],
    ) -> V:
        """Return `parse(response_text)`, retrying an unreadable response once. Append each call to `judgements`."""
        model = self._target.model
        if model and model == scorer_input.request.variant.model_version:
            scorer_input.context.run.add_note(f"{model} judges its own outputs, and models tend to favour their own.")
        for attempt in range(_MAX_ATTEMPTS):
            try:
                response = await self._call_target(scorer_input, prompt, schema, bypass_cache=attempt > 0)
            except TargetError as error:
                if error.output:
                    judgements.append(Judgement(self.label, prompt, error.output))
                if error.kind != "truncated":
                    raise ScorerError(f"the judge failed: {error}") from None
                problem = "was cut off"
                continue
            judgements.append(Judgement(self.label, prompt, response))
            try:
                if response.finish in ("length", "content_filter"):
                    raise UnreadableResponseError("was cut off")
                return parse(get_response_text(response))
            except UnreadableResponseError as error:
                problem = str(error)
        raise ScorerError(f"the judge was called twice, and its response {problem}")

    async def _call_target(
        self, scorer_input: ScorerInput, prompt: str, schema: Mapping[str, Any] | None, *, bypass_cache: bool
    ) -> Output:
        request = replace(
            scorer_input.request, prompt=prompt, bypass_cache=bypass_cache, config=None, history=(), session=None
        )
        if schema is None or not self._supports_schema:
            return await self._target.call(request)
        try:
            return await self._target.call(replace(request, config=build_structured_output_config("verdict", schema)))
        except TargetError as error:
            if not any(word in str(error) for word in ("response_format", "json_schema", "output_config", "format")):
                raise
        self._supports_schema = False  # The server does not support structured output.
        return await self._target.call(request)
