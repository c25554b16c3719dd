"""A model's `config:`. One set of keys serves every vendor, and each sends only what its model accepts."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import ValidationError
from goldgate.core.records import Milliseconds

TokenCount = Annotated[int, Meta(ge=1)]
Dollars = Annotated[float, Meta(ge=0)]
Json = dict[str, Any]

_SETTING_ALIASES = {
    "maxOutputTokens": "max_tokens",
    "maxTokens": "max_tokens",
    "num_predict": "max_tokens",
    "topP": "top_p",
    "topK": "top_k",
    "stop_sequences": "stop",
    "stopSequences": "stop",
    "extra_body": "passthrough",
    "baseURL": "apiBaseUrl",
    "baseUrl": "apiBaseUrl",
    "base_url": "apiBaseUrl",
    "location": "region",
    "endpoint": "apiBaseUrl",
    "max_output_tokens": "max_completion_tokens",
    "timeout": "timeoutMs",
}


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    api_key: str | None = field(default=None, name="apiKey")
    api_key_envar: str | None = field(default=None, name="apiKeyEnvar")
    api_key_required: bool = field(default=True, name="apiKeyRequired")
    base_url: str | None = field(default=None, name="apiBaseUrl")
    host: str | None = field(default=None, name="apiHost")
    api_version: str | None = field(default=None, name="apiVersion")
    organization: str | None = None
    headers: dict[str, str] = {}
    project: str | None = field(default=None, name="projectId")
    region: str | None = None
    aws_key: str | None = field(default=None, name="accessKeyId")
    aws_secret: str | None = field(default=None, name="secretAccessKey")
    aws_session: str | None = field(default=None, name="sessionToken")
    aws_profile: str | None = field(default=None, name="profile")
    access_token: str | None = field(default=None, name="accessToken")
    timeout_ms: Milliseconds | None = field(default=None, name="timeoutMs")
    max_retries: Annotated[int, Meta(ge=0)] | None = field(default=None, name="maxRetries")

    cost: Dollars | None = None
    input_cost: Dollars | None = field(default=None, name="inputCost")
    output_cost: Dollars | None = field(default=None, name="outputCost")

    max_tokens: TokenCount | None = None
    max_completion_tokens: TokenCount | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop: str | list[str] | None = None
    seed: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    reasoning_effort: str | None = None
    response_format: Json | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    tool_results: Json | None = field(default=None, name="toolResults")
    max_steps: Annotated[int, Meta(ge=1, le=100)] = field(default=10, name="maxSteps")
    passthrough: Json = {}
    omit_defaults: bool = field(default=False, name="omitDefaults")
    show_thinking: bool = field(default=False, name="showThinking")

    # OpenAI and compatible servers
    is_reasoning_model: bool | None = field(default=None, name="isReasoningModel")
    parallel_tool_calls: bool | None = None
    verbosity: str | None = None
    logprobs: bool | None = None
    service_tier: str | None = None
    user: str | None = None
    reasoning: Json | None = None
    provider: Json | None = None

    metadata: Json | None = None
    store: bool | None = None

    # Anthropic
    thinking: Json | None = None
    output_format: Json | None = None

    # Gemini
    generation_config: Json = field(default_factory=dict, name="generationConfig")
    safety_settings: list[Json] | None = field(default=None, name="safetySettings")
    system_instruction: str | Json | None = field(default=None, name="systemInstruction")
    tool_config: Json | None = field(default=None, name="toolConfig")
    response_schema: Json | None = field(default=None, name="responseSchema")

    @property
    def stop_sequences(self) -> list[str] | None:
        return [self.stop] if isinstance(self.stop, str) else self.stop

    @property
    def schema(self) -> Json | None:
        """The JSON Schema that outputs must match, from any vendor's setting."""
        requested_format = self.response_format or self.output_format or {}
        inner = requested_format.get("json_schema", requested_format)
        schema = inner.get("schema") if isinstance(inner, dict) else None
        return schema if isinstance(schema, dict) else self.response_schema

    def list_functions(self) -> list[tuple[Json, Json | None]]:
        """Return each configured tool, paired with `{name, description, parameters}`, or None for a built-in tool."""
        pairs: list[tuple[Json, Json | None]] = []
        for tool in self.tools or ():
            for inner in tool.get("functionDeclarations") or [tool.get("function", tool)]:
                if not isinstance(inner, dict) or "name" not in inner or tool.get("type", "function") != "function":
                    pairs.append((tool, None))
                    continue
                parameters = (
                    inner.get("parameters") or inner.get("input_schema") or {"type": "object", "properties": {}}
                )
                function = {"name": inner["name"], "description": inner.get("description"), "parameters": parameters}
                pairs.append((tool, drop_none_values(function)))
        return pairs

    def parse_tool_choice(self) -> tuple[str | None, str | None]:
        """Return `tool_choice` as a mode (`auto`, `required` or `none`) and the tool that it forces, if any."""
        choice: Json = {"type": self.tool_choice} if isinstance(self.tool_choice, str) else self.tool_choice or {}
        name = choice.get("function", choice).get("name")
        return "required" if name or choice.get("type") == "any" else choice.get("type"), name


SETTING_NAMES = {*ModelSettings.__struct_encode_fields__, *_SETTING_ALIASES}


def read_settings(config: Mapping[str, Any]) -> ModelSettings:
    settings = convert_strict({_SETTING_ALIASES.get(key, key): value for key, value in config.items()}, ModelSettings)
    if settings.cost is None and (settings.input_cost is None) != (settings.output_cost is None):
        raise ValidationError("set both `inputCost` and `outputCost`, in US dollars per token.")
    if (settings.response_format or {}).get("type") == "json_schema" and settings.schema is None:
        raise ValidationError(
            "`response_format` lacks its schema.", "response_format", hint="Put it under `json_schema.schema`."
        )
    return settings


def drop_none_values(mapping: Mapping[str, Any]) -> Json:
    return {key: value for key, value in mapping.items() if value is not None}
