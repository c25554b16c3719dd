"""Resolves a provider id such as `openai:gpt-4.1-mini` to a URL, a wire format and credentials."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from msgspec import Struct

from goldgate.core.errors import ValidationError
from goldgate.core.records import Request
from goldgate.providers.models import anthropic, gemini, openai
from goldgate.providers.models.settings import ModelSettings
from goldgate.providers.models.wire_format import WireFormat
from goldgate.runtime.context import RunContext


class Vendor(Struct, frozen=True):
    wire_format: WireFormat
    base_url: str | None
    base_variables: tuple[str, ...]
    key_variables: tuple[str, ...]
    price_vendor: str | None
    """Its name in the price list."""
    path: str = "/chat/completions"
    key_header: str = "Authorization"
    litellm_name: str | None = None
    """For a vendor that is reached through LiteLLM, the prefix of its model names there."""


def _build_compatible_vendor(name: str, base_url: str, price_vendor: str | None) -> Vendor:
    """Return an OpenAI-compatible vendor whose environment variables start with `name`."""
    return Vendor(
        wire_format=openai,
        base_url=base_url,
        base_variables=(f"{name}_API_BASE_URL", f"{name}_BASE_URL"),
        key_variables=(f"{name}_API_KEY",),
        price_vendor=price_vendor,
    )


def _build_litellm_vendor(name: str, key_variable: str, price_vendor: str | None = None) -> Vendor:
    return Vendor(
        wire_format=openai,
        # This URL only separates vendors in concurrency limits and cache keys. LiteLLM has the real one.
        base_url=f"https://{name or 'vendor'}.invalid",
        base_variables=(),
        key_variables=(key_variable,),
        price_vendor=price_vendor,
        path="",
        litellm_name=name and f"{name}/",
    )


_GEMINI = Vendor(
    wire_format=gemini,
    base_url="https://generativelanguage.googleapis.com",
    base_variables=("GOOGLE_API_BASE_URL", "GOOGLE_GEMINI_BASE_URL"),
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    price_vendor="google",
    path="/models/{model}:generateContent",
    key_header="x-goog-api-key",
)
_AZURE = Vendor(
    wire_format=openai,
    base_url=None,
    base_variables=(
        "AZURE_API_BASE_URL",
        "AZURE_OPENAI_API_BASE_URL",
        "AZURE_OPENAI_BASE_URL",
        "AZURE_OPENAI_ENDPOINT",
        "AZURE_API_HOST",
    ),
    key_variables=("AZURE_API_KEY", "AZURE_OPENAI_API_KEY"),
    price_vendor="azure",
    path="/openai/deployments/{model}/chat/completions",
    key_header="api-key",
)
VENDORS = {
    "openai": Vendor(
        wire_format=openai,
        base_url="https://api.openai.com/v1",
        base_variables=("OPENAI_API_BASE_URL", "OPENAI_BASE_URL"),
        key_variables=("OPENAI_API_KEY",),
        price_vendor="openai",
    ),
    "openrouter": Vendor(
        wire_format=openai,
        base_url="https://openrouter.ai/api/v1",
        base_variables=("OPENROUTER_BASE_URL",),
        key_variables=("OPENROUTER_API_KEY",),
        price_vendor="openrouter",
    ),
    "ollama": Vendor(
        wire_format=openai,
        base_url="http://localhost:11434",
        base_variables=("OLLAMA_BASE_URL",),
        key_variables=("OLLAMA_API_KEY",),
        price_vendor=None,
    ),
    "azure": _AZURE,
    "azureopenai": _AZURE,
    "anthropic": Vendor(
        wire_format=anthropic,
        base_url="https://api.anthropic.com",
        base_variables=("ANTHROPIC_BASE_URL",),
        key_variables=("ANTHROPIC_API_KEY",),
        price_vendor="anthropic",
        path="/messages",
        key_header="x-api-key",
    ),
    "cerebras": _build_compatible_vendor("CEREBRAS", "https://api.cerebras.ai/v1", "cerebras"),
    "deepseek": _build_compatible_vendor("DEEPSEEK", "https://api.deepseek.com/v1", "deepseek"),
    "fireworks": _build_compatible_vendor("FIREWORKS", "https://api.fireworks.ai/inference/v1", "fireworks"),
    "groq": _build_compatible_vendor("GROQ", "https://api.groq.com/openai/v1", "groq"),
    "litellm": _build_compatible_vendor("LITELLM", "http://localhost:4000", None),
    "mistral": _build_compatible_vendor("MISTRAL", "https://api.mistral.ai/v1", "mistral"),
    "perplexity": _build_compatible_vendor("PERPLEXITY", "https://api.perplexity.ai", "perplexity"),
    "togetherai": _build_compatible_vendor("TOGETHER", "https://api.together.xyz/v1", "together"),
    "xai": _build_compatible_vendor("XAI", "https://api.x.ai/v1", "x-ai"),
    "bedrock": _build_litellm_vendor("bedrock", "AWS_BEARER_TOKEN_BEDROCK", "aws"),
    "cohere": _build_litellm_vendor("cohere_chat", "COHERE_API_KEY", "cohere"),
    "watsonx": _build_litellm_vendor("watsonx", "WATSONX_AI_APIKEY"),
    "vendor": _build_litellm_vendor("", "VENDOR_API_KEY"),
    "google": _GEMINI,
    "gemini": _GEMINI,
    "vertex": Vendor(
        wire_format=gemini,
        base_url=None,
        base_variables=("GOOGLE_VERTEX_BASE_URL", "VERTEX_API_HOST"),
        key_variables=("VERTEX_API_KEY",),
        price_vendor="google",
        path="/publishers/google/models/{model}:generateContent",
        key_header="x-goog-api-key",
    ),
}
_API_VERSIONS = {"ollama": "v1", "anthropic": "v1", "google": "v1beta", "gemini": "v1beta", "vertex": "v1"}
_UNSUPPORTED_APIS = {
    "responses",
    "completion",
    "embedding",
    "embeddings",
    "assistant",
    "image",
    "realtime",
    "moderation",
    "kb",
    "agents",
    "live",
    "video",
    "transcription",
    "chatkit",
    "codex-sdk",
    "claude-agent-sdk",
    "claude-code",
}


@dataclass(slots=True)
class ModelEndpoint:
    vendor: Vendor
    model: str
    url: str
    has_custom_base_url: bool
    """Whether the suite or the environment overrides the vendor's base URL."""
    key_source: str
    """Where the key comes from, for messages."""
    headers: dict[str, str] = field(default_factory=dict)
    fetch_auth_headers: Callable[[], Awaitable[Mapping[str, str]]] | None = None
    """Returns additional headers, for credentials that expire."""
    missing_credentials: ValidationError | None = None
    """Why it cannot be called, if a credential is missing."""

    def require_credentials(self, run_context: RunContext) -> None:
        """Raise `ValidationError` if a credential is missing. Under `doctor`, register for diagnostics instead."""
        if run_context.diagnostic_targets is not None:
            run_context.diagnostic_targets.append(self)
        elif self.missing_credentials:
            raise self.missing_credentials


def is_model(provider_id: str) -> bool:
    return provider_id.partition(":")[0] in VENDORS


def _get_first_variable(env: Mapping[str, str], *names: str) -> str | None:
    return next((env[name].strip() for name in names if env.get(name, "").strip()), None)


def resolve_endpoint(provider_id: str, settings: ModelSettings, env: Mapping[str, str]) -> ModelEndpoint:
    prefix, _, model = provider_id.partition(":")
    vendor = VENDORS[prefix]
    api, colon, rest = model.partition(":")
    if api in _UNSUPPORTED_APIS:
        raise ValidationError(
            f"`{prefix}:{api}` is not supported.", hint=f"For a chat model write `{prefix}:{rest or 'MODEL'}`."
        )
    model = rest if api in ("chat", "messages", "converse") and colon else model
    if not model or model in ("chat", "messages"):
        raise ValidationError(f"`{provider_id}` names no model.", hint=f"Write `{prefix}:MODEL`.")

    host = settings.host and f"{settings.host}{'/v1' if prefix == 'openai' else ''}"
    configured_url = settings.base_url or host or _get_first_variable(env, *vendor.base_variables)
    base_url = configured_url
    if configured_url:
        base_url = (
            (configured_url if "://" in configured_url else f"https://{configured_url}")
            .rstrip("/")
            .removesuffix("/chat/completions")
        )
    key_variables = (settings.api_key_envar,) if settings.api_key_envar else vendor.key_variables
    key = settings.api_key or _get_first_variable(env, *key_variables)
    key_source = (
        "`apiKey`" if settings.api_key else next((name for name in key_variables if env.get(name)), key_variables[0])
    )
    endpoint = ModelEndpoint(
        vendor, model, url="", has_custom_base_url=bool(base_url) and base_url != vendor.base_url, key_source=key_source
    )
    if key:
        endpoint.headers[vendor.key_header] = f"Bearer {key}" if vendor.key_header == "Authorization" else key
    path = vendor.path.format(model=quote(model.removeprefix("models/"), safe="@"))

    is_key_optional = endpoint.has_custom_base_url or prefix in ("ollama", "litellm") or vendor.litellm_name is not None
    if prefix == "vertex":
        base_url, path = _configure_vertex(endpoint, base_url, path, settings=settings, env=env)
    elif not key and settings.api_key_required and (settings.api_key_envar or not is_key_optional):
        endpoint.missing_credentials = ValidationError(
            f"`{provider_id}` needs an API key.", hint=f"Export {key_variables[0]}, or put it in .env."
        )
    base_url = base_url or vendor.base_url
    if not base_url:
        raise ValidationError(
            f"`{provider_id}` needs its resource's URL.", hint=f"Set `apiHost`, or {vendor.base_variables[0]}."
        )
    version = _API_VERSIONS.get(prefix)
    if version and not base_url.rpartition("/")[2].startswith("v1"):
        base_url += f"/{settings.api_version or version}"
    if vendor is _AZURE:
        path += f"?api-version={quote(settings.api_version or '2024-12-01-preview')}"
    if vendor.wire_format is anthropic:
        endpoint.headers["anthropic-version"] = "2023-06-01"
    organization = settings.organization or _get_first_variable(env, "OPENAI_ORGANIZATION")
    if prefix == "openai" and organization:
        endpoint.headers["OpenAI-Organization"] = organization
    endpoint.url = base_url + path
    endpoint.headers |= {"Content-Type": "application/json"} | settings.headers
    return endpoint


def resolve_vertex_location(
    env: Mapping[str, str], base_url: str | None, project: str | None, region: str | None, default_region: str
) -> tuple[str, str | None, str]:
    """Return the base URL, project and region. Each argument that is None is read from `env`."""
    region = region or _get_first_variable(env, "VERTEX_REGION", "GOOGLE_CLOUD_LOCATION") or default_region
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    base_url = base_url or _get_first_variable(env, *VENDORS["vertex"].base_variables)
    return (
        base_url or f"https://{hosts.get(region, f'{region}-aiplatform')}.googleapis.com",
        project or _get_first_variable(env, "VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT", "GOOGLE_PROJECT_ID"),
        region,
    )


def _configure_vertex(
    endpoint: ModelEndpoint, base_url: str | None, path: str, *, settings: ModelSettings, env: Mapping[str, str]
) -> tuple[str, str]:
    if not endpoint.model.startswith(("gemini", "gemma")):
        raise ValidationError(f"`vertex:` serves Gemini models, and `{endpoint.model}` is not one.")
    base_url, project, region = resolve_vertex_location(env, base_url, settings.project, settings.region, "global")
    if token := settings.access_token or _get_first_variable(env, "GOOGLE_OAUTH_ACCESS_TOKEN"):
        endpoint.headers = {"Authorization": f"Bearer {token}"}
        endpoint.key_source = "the access token"
    elif endpoint.headers and not project:  # express mode: a key and no project
        return base_url, path
    elif not endpoint.headers:
        from goldgate.providers.models.google_credentials import GoogleLogin

        endpoint.fetch_auth_headers = GoogleLogin(env).fetch_headers
        endpoint.key_source = "your Google login (`gcloud auth application-default login`)"
    if not project:
        raise ValidationError("Vertex AI needs a project.", hint="Set `projectId`, or GOOGLE_CLOUD_PROJECT.")
    return base_url, f"/projects/{quote(project, safe=':')}/locations/{quote(region, safe='')}{path}"


def is_model_request(request: Request) -> bool:
    """Return whether the request went directly to a model, whose response shows every tool call and content filter."""
    provider = (request.case.steps and request.case.steps.provider) or request.variant.target
    provider_id = provider.get("id", next(iter(provider))) if isinstance(provider, dict) else provider
    return (
        request.case.recorded is None and isinstance(provider_id, str) and ":" in provider_id and is_model(provider_id)
    )
