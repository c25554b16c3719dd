"""A target that calls the user's application over HTTP."""

import asyncio
import ssl
import uuid
from collections.abc import Mapping
from functools import partial
from time import monotonic
from typing import Any
from urllib.parse import urlencode

from msgspec.structs import replace

from goldgate.core.errors import RunStoppedError, TargetError, ValidationError
from goldgate.core.plan import APP_CONCURRENCY, Target
from goldgate.core.records import Output, Request
from goldgate.core.values import encode, is_number, parse_json_or_text, to_text, truncate_text
from goldgate.formats.tool_calls import find_tool_calls, merge_tool_calls
from goldgate.providers.applications.http_config import Auth, HttpConfig, parse_http_config, register_credentials
from goldgate.providers.applications.http_request import RequestTemplate
from goldgate.providers.applications.responses import build_plain_output, has_explicit_tool_calls, parse_result
from goldgate.providers.models.settings import drop_none_values
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.http.endpoint import HttpRequest, HttpResponse, RetryableError, RetryPolicy, parse_url
from goldgate.runtime.scripts.context import build_provider_context
from goldgate.runtime.scripts.expressions import Expression
from goldgate.runtime.scripts.worker import ScriptError
from goldgate.runtime.templates import filter_case_variables, is_template

# A 500 is the application's own response to this input, and a retry would hide it.
_TRANSIENT_STATUSES = (502, 503, 504)
_BUILTIN_VARIABLES = frozenset(["prompt", "sessionId", "token", "tools"])


class _HttpApplication:
    def __init__(self, config: HttpConfig, context: SuiteContext) -> None:
        self._config = config
        self._context = context
        self.template = RequestTemplate(config, context.directory)
        timeout = config.timeout_ms / 1000 if config.timeout_ms else context.call_timeout
        self._retry_policy = RetryPolicy.from_settings(timeout, config.max_retries, timeout_retries=0)
        self._tls: ssl.SSLContext | bool = config.tls.build_ssl_context(context.directory) if config.tls else True
        self.versions: list[str] = []
        parser = config.transform_response or config.response_parser
        self._transform_response = self._compile_expression("transformResponse", parser, "json", "text", "context")
        self._transform_request = self._compile_expression(
            "transformRequest", config.transform_request, "prompt", "vars", "context"
        )
        self._validate_status = self._compile_expression("validateStatus", config.validate_status, "status")
        self._session_parser = self._compile_expression("sessionParser", config.session_parser, "data")
        self._token = ""
        self._token_expiry = 0.0
        self._token_lock = asyncio.Lock()
        origin = "/".join(config.url.split("/")[:3]).partition("?")[0]
        if context.run.diagnostic_targets is not None and not is_template(origin):
            # A request to its own path might do work, so `doctor` only probes the origin.
            context.run.diagnostic_targets.append(
                HttpRequest("HEAD", parse_url(origin).origin(), headers={}, body=None, tls=self._tls)
            )

    def _compile_expression(self, key: str, source: str | None, *parameters: str) -> Expression | None:
        try:
            expression = self._context.compile_expression(source, *parameters) if source else None
        except ValidationError as error:
            raise error.prepend_path(key) from None
        if expression:
            self.versions.append(expression.version)
        return expression

    async def __call__(self, request: Request) -> Output:
        try:
            response = await self._send_request(await self._build_request(request))
            return await self._parse_response(response, request)
        except (ValidationError, ScriptError) as error:
            raise TargetError(str(error)) from None

    async def _send_request(self, http_request: HttpRequest) -> HttpResponse:
        context = self._context
        http_request.tls = self._tls
        endpoint = context.run.get_endpoint(http_request.url, None, context.concurrency or APP_CONCURRENCY, context.env)
        return await endpoint.call(
            partial(endpoint.send, http_request, self._retry_policy), _raise_if_transient, self._retry_policy
        )

    async def _build_request(self, request: Request) -> HttpRequest:
        if request.case.is_data and self.template.has_templated_file_paths:
            raise ValidationError(
                "a row of a data set cannot name a file to upload.", hint="Put such cases under `tests`."
            )
        session_ids = ((turn.metadata or {}).get("sessionId") for turn in reversed(request.history))
        # With a parser the application names the session, so the first turn has none.
        session = next(filter(None, session_ids), "" if self._session_parser else request.session or str(uuid.uuid4()))
        values = {"sessionId": session, "tools": self._config.tools, **request.case.vars, "prompt": request.prompt}
        auth = self._config.auth
        if auth and auth.type == "oauth":
            values["token"] = await self._fetch_oauth_token(auth)
        if self._transform_request is None:
            return self.template.render(values)
        transformed = await self._transform_request.call([request.prompt, values, build_provider_context(request)])
        if transformed is None:
            raise ScriptError("transformRequest returned nothing")
        http_request = self.template.render(values | {"prompt": transformed})
        if isinstance(transformed, dict):  # an object is merged into the body
            body = parse_json_or_text((http_request.body or b"{}").decode(errors="replace"))
            http_request.body = encode((body if isinstance(body, dict) else {}) | transformed)
            if not any(name.lower() == "content-type" for name in http_request.headers):
                http_request.headers = {**http_request.headers, "Content-Type": "application/json"}
        return http_request

    async def _fetch_oauth_token(self, auth: Auth) -> str:
        async with self._token_lock:
            if monotonic() < self._token_expiry:
                return self._token
            form = {"grant_type": auth.grant_type, "client_id": auth.client_id, "client_secret": auth.client_secret}
            form |= {"username": auth.username, "password": auth.password, "scope": " ".join(auth.scopes) or None}
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
            response = await self._send_request(
                HttpRequest(
                    "POST", parse_url(auth.token_url or ""), headers, urlencode(drop_none_values(form)).encode()
                )
            )
            token_response = parse_json_or_text(response.text)
            if not isinstance(token_response, dict) or not isinstance(token_response.get("access_token"), str):
                raise RunStoppedError(
                    "the token server returned no access token.",
                    "credentials",
                    hint=f"Check the provider's `auth`. {_describe_response(response)}",
                )
            lifetime_seconds = token_response["expires_in"] if is_number(token_response.get("expires_in")) else 3600
            self._token = str(token_response["access_token"])
            self._token_expiry = monotonic() + 0.9 * lifetime_seconds
            self._context.run.secrets.add(self._token)
            return self._token

    async def _parse_response(self, response: HttpResponse, request: Request) -> Output:
        if not (
            await self._validate_status.call([response.status])
            if self._validate_status
            else 200 <= response.status < 300
        ):
            raise TargetError(_describe_response(response))
        text = response.text
        parsed = parse_json_or_text(text)
        turn_index = len(request.history)
        headers = _lowercase_headers(response.headers) if self._transform_response or self._session_parser else {}
        if self._transform_response:
            script_context = {"response": {"status": response.status, "headers": headers, "data": text}}
            value = await self._transform_response.call([None if parsed is text else parsed, text, script_context])
            output = parse_result(value, response.latency_ms, response.retries, turn_index)
            if not has_explicit_tool_calls(value):
                tool_calls = merge_tool_calls([find_tool_calls(parsed, turn_index), output.tool_calls])
                output = replace(output, tool_calls=tool_calls)
        elif not text.strip() or (isinstance(parsed, dict) and parsed.get("error")):
            raise TargetError(_describe_response(response))
        else:
            output = build_plain_output(parsed, response.latency_ms, response.retries, turn_index)
        if self._session_parser is None:
            return output
        try:
            session = await self._session_parser.call([{"headers": headers, "body": parsed}])
        except ScriptError:
            if not request.history:  # an application may name the session only once
                raise
            return output
        return (
            replace(output, metadata=(output.metadata or {}) | {"sessionId": to_text(session)}) if session else output
        )


def _lowercase_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value.encode(errors="replace").decode() for name, value in headers.items()}


def _describe_response(response: HttpResponse) -> str:
    return (
        f"HTTP {response.status}: {truncate_text(' '.join(response.text[:2000].split()), 500) or 'an empty response'}"
    )


def _raise_if_transient(response: HttpResponse) -> HttpResponse:
    if response.status == 429 or response.status in _TRANSIENT_STATUSES:
        raise RetryableError(
            _describe_response(response), "rate_limit" if response.status == 429 else "fault", response.retry_after
        )
    return response


def build_http_target(provider_id: str, raw_config: Mapping[str, Any], context: SuiteContext) -> Target:
    try:
        config = parse_http_config(provider_id, raw_config)
        application = _HttpApplication(config, context)
    except ValidationError as error:
        raise error.prepend_path("config") from None
    secrets = context.run.secrets
    register_credentials(config, secrets)
    identity_config = {
        key: value for key, value in raw_config.items() if key not in ("timeoutMs", "maxRetries", "auth", "tls")
    }
    used_variables = filter_case_variables(application.template.uses)
    required_variables = filter_case_variables(application.template.requires)
    return Target(
        application,
        [secrets.mask([provider_id, identity_config]), application.versions],
        needs_prompt="prompt" in used_variables,
        used_variables=used_variables - _BUILTIN_VARIABLES,
        required_variables=required_variables - _BUILTIN_VARIABLES,
    )
