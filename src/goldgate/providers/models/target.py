"""A target that calls a chat model."""

from collections.abc import Mapping, MutableMapping
from typing import Any

from goldgate.core.errors import TargetError, ValidationError
from goldgate.core.plan import MODEL_CONCURRENCY, Target
from goldgate.core.records import Output, Request
from goldgate.core.values import encode
from goldgate.providers.models.client import ModelClient
from goldgate.providers.models.tool_loop import run_with_tools
from goldgate.providers.models.wire_format import parse_messages
from goldgate.runtime.context import SuiteContext

_MAX_CACHED_CLIENTS = 256


def build_model_target(provider_id: str, config: Mapping[str, Any], context: SuiteContext) -> Target:
    return _wrap_client(ModelClient(provider_id, config, context), provider_id, config, context)


def _wrap_client(client: ModelClient, provider_id: str, config: Mapping[str, Any], context: SuiteContext) -> Target:
    clients_by_config: MutableMapping[bytes, ModelClient] | None = None

    def get_client(request: Request) -> ModelClient:
        """Return the client for the request's own config, if it has one."""
        nonlocal clients_by_config
        if not request.config:
            return client
        if clients_by_config is None:
            from cachetools import LRUCache  # few suites override a config, so most runs skip this import

            clients_by_config = LRUCache(_MAX_CACHED_CLIENTS)
        key = encode(request.config)
        if key not in clients_by_config:
            clients_by_config[key] = ModelClient(provider_id, {**config, **request.config}, context)
        return clients_by_config[key]

    async def call(request: Request) -> Output:
        try:
            messages = parse_messages(request.prompt)
            request_client = get_client(request)
        except ValidationError as error:
            raise TargetError(str(error)) from None
        if request_client.settings.tool_results is not None:
            return await run_with_tools(request_client, messages, request)
        return await request_client.complete_chat(messages, repeat=request.repeat, bypass_cache=request.bypass_cache)

    def build_replay_target(stored_call: dict[str, Any]) -> Target | None:
        replay_client = client.build_replay_client(stored_call)
        return _wrap_client(replay_client, provider_id, config, context) if replay_client else None

    tool_results = client.settings.tool_results
    if tool_results is not None:  # a tool loop makes several requests, so no single stored call can replay it
        identity = [client.identity, tool_results, client.settings.max_steps]
        return Target(call, identity, concurrency=MODEL_CONCURRENCY, model=client.name)
    return Target(
        call,
        client.identity,
        concurrency=MODEL_CONCURRENCY,
        model=client.name,
        stored_call=client.stored_call,
        build_replay_target=build_replay_target,
    )
