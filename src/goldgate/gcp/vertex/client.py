"""Calls the Gen AI evaluation service with Google's client, with caching, batching, a rate limit and the cost limit.

Google's client takes over a second to import, so it is loaded on the first cache miss.
"""

import asyncio
import re
import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from time import monotonic
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from goldgate.core.errors import GoldgateError, RunStoppedError, TargetError, ValidationError, describe_exception
from goldgate.core.hashing import compute_cache_key
from goldgate.core.records import Output
from goldgate.core.values import dump_json, encode, parse_json, truncate_text
from goldgate.gcp.credentials import Diagnostic, is_emulator, load_credentials, require_library
from goldgate.gcp.json_types import JsonObject
from goldgate.providers.models.google_credentials import stop_on_auth_error
from goldgate.providers.models.vendor_errors import classify_error, extract_error
from goldgate.providers.models.vendors import VENDORS, ModelEndpoint, resolve_vertex_location
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.http.batching import RequestBatcher
from goldgate.runtime.http.endpoint import HttpResponse, RetryableError, RetryPolicy, parse_url

SERVICE = "Vertex AI evaluation"
_LIBRARY_MODULE = "google.cloud.aiplatform_v1beta1"  # v1 has no trajectory metrics
_MAX_CONCURRENCY = 20
_MAX_BATCH_SIZE = 64
_BATCH_DELAY_SECONDS = 0.05
_QUOTA_WINDOW_SECONDS = 61.0  # one minute, plus a second for requests that arrive closer together than they were sent

_request_times: defaultdict[tuple[str, str], deque[float]] = defaultdict(deque)
"""The send times in the quota window, by URL and location. Module state, because the quota spans suites and runs."""


class VertexConnection(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """The connection keys in the `config` of a check's `provider`."""

    project: str | None = field(default=None, name="projectId")
    region: str | None = None
    base_url: str | None = field(default=None, name="apiBaseUrl")
    requests_per_minute: Annotated[int, Meta(ge=1)] = 1000
    max_retries: Annotated[int, Meta(ge=0)] | None = None
    cost: Annotated[float, Meta(ge=0)] | None = None
    """US dollars per score. The service reports neither tokens nor a price."""


class VertexEvaluator:
    """A client for one connection. Raises `ValidationError` if the library, credentials or project are missing."""

    def __init__(self, connection: VertexConnection, context: SuiteContext) -> None:
        self._connection = connection
        self._context = context
        base_url, project, region = resolve_vertex_location(
            context.env, connection.base_url, connection.project, connection.region, "us-central1"
        )
        if not re.fullmatch(r"[a-z0-9-]+", region):
            raise ValidationError(f"`{region}` is not a region.", hint="Use a name such as us-central1.")
        url = str(parse_url(base_url if "://" in base_url else f"https://{base_url}")).rstrip("/")
        self.url = re.sub(r"/v1\w*$", "", url)
        try:
            require_library(SERVICE, _LIBRARY_MODULE)
            self._credentials, default_project = load_credentials(context.env, self.url)
        except GoldgateError as error:
            raise ValidationError(error.message, hint=error.hint) from None
        project = project or default_project or ""
        if not re.fullmatch(r"[\w.:-]+", project):
            raise ValidationError(f"{SERVICE} needs a valid project id.", hint="Set GOOGLE_CLOUD_PROJECT.")
        cost_limit = context.run.cost_limit
        if cost_limit.max_cost is not None and connection.cost is None:
            raise ValidationError(
                f"the price of {SERVICE} is unknown, so --max-cost cannot be enforced.",
                hint="Set `cost` in the config of the check's `provider`, in US dollars per score.",
            )
        self.location_name = f"projects/{project}/locations/{region}"
        self.is_emulated = is_emulator(self.url)
        access = f"that the Vertex AI API is enabled in {project}, and that your account has roles/aiplatform.user"
        service_url = f"{self.url}/v1beta1/{self.location_name}"
        self._model_endpoint = ModelEndpoint(
            VENDORS["vertex"], SERVICE, service_url, has_custom_base_url=False, key_source=access
        )
        self._meter = None if cost_limit.max_cost is None else cost_limit.get_meter((SERVICE, connection))
        self._retry_policy = RetryPolicy.from_settings(context.call_timeout, connection.max_retries, timeout_retries=2)
        concurrency = min(context.concurrency or _MAX_CONCURRENCY, _MAX_CONCURRENCY)
        self._http_endpoint = context.run.get_endpoint(parse_url(self.url), SERVICE, concurrency, context.env)
        self._batchers: dict[bytes, RequestBatcher] = {}
        self._thread_state = threading.local()  # one client per thread, because a client pools only ten connections
        self._library: Any = None
        self._import_lock = asyncio.Lock()
        if context.run.diagnostic_targets is not None:
            context.run.diagnostic_targets.append(self)

    async def diagnose(self) -> Diagnostic:
        """Check access with an empty request, which gets HTTP 400 only if the account may use the service."""
        try:
            response = await self._send_once({})
            if response.status not in (200, 400):
                raise classify_error(extract_error(response), response, self._model_endpoint)
        except RunStoppedError as error:
            return Diagnostic.from_error(SERVICE, error)
        except (RetryableError, TargetError) as error:
            remedy = "Check the region and the network, and try again."
            return Diagnostic(SERVICE, ok=False, found=str(error), remedy=remedy)
        return Diagnostic(SERVICE, ok=True, found=f"{self.url} lets this account evaluate in {self.location_name}")

    async def compute_metric(self, metric: str, spec: JsonObject, instance: JsonObject) -> Output:
        """Return the score of a computed `metric`, such as `bleu`. Raises `TargetError` or `RunStoppedError`."""
        batch_key = encode([self.url, metric, spec])
        if batch_key not in self._batchers:
            compute_batch = partial(self._compute_batch, metric, spec)
            self._batchers[batch_key] = RequestBatcher(compute_batch, _MAX_BATCH_SIZE, _BATCH_DELAY_SECONDS)
        instance_json = dump_json(instance)

        async def request_score() -> Output:
            output = await self._batchers[batch_key].submit(instance_json)
            if output.value is None:
                raise TargetError("the response has no score")
            return output

        cache_key = compute_cache_key(batch_key, instance_json.encode(), 0)
        return await self._context.call_with_cache(cache_key, bypass_cache=False, call=request_score)

    async def _compute_batch(self, metric: str, spec: JsonObject, instances: Sequence[str]) -> Output:
        request = {f"{metric}Input": {"metricSpec": spec, "instances": list(map(parse_json, instances))}}
        response = await self.send_request(request, score_count=len(instances))
        values = response.value.get(f"{metric}Results", {}).get(f"{metric}MetricValues", [])
        if len(values) != len(instances):
            raise TargetError(f"the response has {len(values)} scores for {len(instances)} instances")
        return Output([value.get("score") for value in values], cost=response.cost)

    def build_cache_key(self, request: JsonObject, repeat: int) -> bytes:
        return compute_cache_key(self.url.encode(), encode(request), repeat)

    async def send_request(self, request: JsonObject, score_count: int = 1) -> Output:
        """Return the JSON response, bypassing the cache. Raises `TargetError` or `RunStoppedError`."""
        cost = self._connection.cost and self._connection.cost * score_count

        def parse_response(response: HttpResponse) -> Output:
            if response.status >= 300:
                raise classify_error(extract_error(response), response, self._model_endpoint)
            return Output(
                parse_json(response.body), latency_ms=response.latency_ms, cost=cost, retries=response.retries
            )

        call = partial(self._http_endpoint.call, partial(self._send_once, request), parse_response, self._retry_policy)
        return await (self._meter.charge(call, cost or 0.0) if self._meter else call())

    async def _send_once(self, request: JsonObject) -> HttpResponse:
        threads = self._context.run.threads
        async with self._import_lock:
            self._library = self._library or await threads.run(partial(import_module, _LIBRARY_MODULE))
        await self._wait_for_quota()
        outcome: HttpResponse | Exception = await threads.run(partial(self._send_blocking, request))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _wait_for_quota(self) -> None:
        send_times = _request_times[self.url, self.location_name]
        max_requests = self._connection.requests_per_minute
        now = monotonic()
        while send_times and send_times[0] < now - _QUOTA_WINDOW_SECONDS:
            send_times.popleft()
        if len(send_times) < max_requests:
            send_times.append(now)
        else:
            send_times.append(max(send_times[-1], send_times[-max_requests] + _QUOTA_WINDOW_SECONDS))
        await asyncio.sleep(send_times[-1] - now)

    def _send_blocking(self, request: JsonObject) -> HttpResponse | Exception:
        """Make one attempt in a worker thread. An error is returned, because the thread pool wraps raised ones."""
        import requests
        from google.api_core.exceptions import GoogleAPICallError
        from google.protobuf.json_format import MessageToJson, ParseError

        start_time = monotonic()
        timeout = self._context.call_timeout
        message = self._library.EvaluateInstancesRequest.from_json(encode({"location": self.location_name, **request}))
        if not hasattr(self._thread_state, "client"):
            self._thread_state.client = self._library.EvaluationServiceClient(
                credentials=self._credentials, transport="rest", client_options={"api_endpoint": self.url}
            )
        try:
            with stop_on_auth_error():
                response = self._thread_state.client.evaluate_instances(message, retry=None, timeout=timeout)
        except GoogleAPICallError as error:
            return HttpResponse(error.response.status_code, error.response.headers, error.response.content, 0.0, 0)
        except requests.Timeout:
            return RetryableError(f"no response from {self.url} within {timeout:g} s", "timeout")
        except requests.ConnectionError:
            return RetryableError(f"cannot connect to {self.url}", "unreachable")
        except (requests.RequestException, ParseError, UnicodeDecodeError) as error:
            return RetryableError(f"invalid evaluation response: {truncate_text(describe_exception(error), 200)}")
        except RunStoppedError as error:
            return error
        body = MessageToJson(type(response).pb(response), indent=None).encode()
        return HttpResponse(200, {}, body, latency_ms=(monotonic() - start_time) * 1000, retries=0)
