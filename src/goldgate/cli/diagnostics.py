"""Checks credentials, permissions and endpoints before a run, using only free requests."""

import asyncio
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from goldgate.core.directories import StrPath
from goldgate.core.errors import GoldgateError, RunStoppedError, TargetError, ValidationError
from goldgate.core.values import format_count
from goldgate.evaluation.invocation import ResolvedOptions, resolve_options
from goldgate.evaluation.planning import load_suites, open_run_context, read_sources
from goldgate.gcp.bigquery import setup
from goldgate.gcp.credentials import Diagnostic
from goldgate.gcp.monitoring import export
from goldgate.gcp.vertex.client import SERVICE, VertexConnection, VertexEvaluator
from goldgate.production.settings import load_settings
from goldgate.providers.models import gemini
from goldgate.providers.models.vendor_errors import classify_error, extract_error
from goldgate.providers.models.vendors import ModelEndpoint
from goldgate.runtime.context import RunContext, SuiteContext
from goldgate.runtime.event_loop import run_sync
from goldgate.runtime.http.endpoint import HttpRequest, HttpResponse, RetryableError, RetryPolicy, parse_url
from goldgate.suites.discovery import find_default_suite
from goldgate.suites.document import load_environment
from goldgate.suites.loader import SuiteSource
from goldgate.suites.schema import SuiteSpec

GoogleService = Literal["bigquery", "vertex", "monitoring"]

_TIMEOUT_SECONDS = 15.0


def run_diagnostics(*suites: StrPath, services: Collection[GoogleService] = ()) -> list[Diagnostic]:
    """Return one diagnostic for each suite and for each endpoint that it calls.

    A Google Cloud service is checked if it is in `services`, or if the project's suites or settings use it.
    """
    return run_sync(_collect_diagnostics(suites, services))


async def _collect_diagnostics(suites: Sequence[StrPath], services: Collection[GoogleService]) -> list[Diagnostic]:
    diagnostics: list[Diagnostic] = []
    options = resolve_options({"timeout": _TIMEOUT_SECONDS})
    if not suites:
        default_suite = find_default_suite()
        suites = [default_suite] if default_suite else []
    for suite in suites:
        try:
            for source in read_sources(options, [suite]):
                diagnostics += await _diagnose_suite(options, source)
        except GoldgateError as error:
            diagnostics.append(Diagnostic.from_error(f"Suite {suite}", error))
    if "vertex" in services and not any(diagnostic.name == SERVICE for diagnostic in diagnostics):
        diagnostics.append(await _diagnose_vertex(options))
    try:
        settings = load_settings()
    except GoldgateError as error:
        return [*diagnostics, Diagnostic.from_error("Production settings", error)]
    if "bigquery" in services or setup.is_configured() or settings.bigquery.dataset:
        diagnostics += setup.diagnose_access()
    if "monitoring" in services or settings.monitoring.project:
        diagnostics.append(_diagnose_monitoring())
    no_suite = Diagnostic(
        "Suite", ok=False, found="no suite was found", remedy="Pass a SUITE, or create one with `goldgate init`."
    )
    return list(dict.fromkeys(diagnostics)) or [no_suite]


async def _diagnose_suite(options: ResolvedOptions, source: SuiteSource) -> list[Diagnostic]:
    name = f"Suite {source.name}"
    targets: list[ModelEndpoint | VertexEvaluator | HttpRequest] = []
    async with open_run_context(options, diagnostic_targets=targets) as run_context:
        try:
            plan = await load_suites(options, [source], run_context)
            suite_diagnostic = Diagnostic(
                name,
                ok=True,
                found=f"is valid, with {format_count(plan.suites[0].info.cases, 'case')}, and its scripts load",
            )
        except GoldgateError as error:
            suite_diagnostic = Diagnostic.from_error(name, error)
        context = _create_default_context(run_context)
        unique_targets = {repr(target): target for target in targets}  # many checks may use one judge
        target_diagnostics = await asyncio.gather(
            *(_diagnose_target(target, context) for target in unique_targets.values())
        )
        scrub = run_context.secrets.scrub
        return [
            replace(diagnostic, found=scrub(diagnostic.found), remedy=diagnostic.remedy and scrub(diagnostic.remedy))
            for diagnostic in (suite_diagnostic, *target_diagnostics)
        ]


def _create_default_context(run_context: RunContext) -> SuiteContext:
    env = load_environment(SuiteSpec(), Path.cwd(), (), run_context)
    return SuiteContext(
        run_context, Path.cwd(), env, run_context.create_script_host(Path.cwd(), env), call_timeout=_TIMEOUT_SECONDS
    )


async def _diagnose_target(target: ModelEndpoint | VertexEvaluator | HttpRequest, context: SuiteContext) -> Diagnostic:
    if isinstance(target, VertexEvaluator):
        return await target.diagnose()
    name = f"Model {target.model}" if isinstance(target, ModelEndpoint) else f"Application {target.url}"
    try:
        if isinstance(target, ModelEndpoint):
            return await _diagnose_model(name, target, context)
        await _send_request(target, context)
    except RetryableError as error:
        return Diagnostic(name, ok=False, found=str(error), remedy="Start the server, or correct its URL.")
    except (RunStoppedError, TargetError) as error:
        return Diagnostic.from_error(name, error)
    return Diagnostic(name, ok=True, found="can be reached")


async def _send_request(request: HttpRequest, context: SuiteContext) -> HttpResponse:
    return await context.run.get_endpoint(request.url, None, 1, context.env).send(
        request, RetryPolicy.from_settings(_TIMEOUT_SECONDS, 0, 0)
    )


def _build_free_request(endpoint: ModelEndpoint, headers: dict[str, str]) -> HttpRequest:
    """Return a request that is not billed: a token count for Gemini, else the list of models."""
    if endpoint.vendor.wire_format is gemini:
        url = parse_url(endpoint.url.removesuffix(":generateContent") + ":countTokens")
        return HttpRequest("POST", url, headers, b'{"contents":[{"role":"user","parts":[{"text":"a"}]}]}')
    chat_url = parse_url(endpoint.url)
    path = re.sub(r"(/deployments/[^/]+)?/(chat/completions|messages)$", "/models", chat_url.path)
    return HttpRequest("GET", chat_url.with_path(path, keep_query=True), headers, None)


async def _diagnose_model(name: str, endpoint: ModelEndpoint, context: SuiteContext) -> Diagnostic:
    if endpoint.missing_credentials:
        return Diagnostic.from_error(name, endpoint.missing_credentials)
    if endpoint.vendor.litellm_name is not None:
        return Diagnostic(name, ok=True, found="was not checked, because LiteLLM has no free request")
    headers = {**endpoint.headers, **(await endpoint.fetch_auth_headers() if endpoint.fetch_auth_headers else {})}
    context.run.secrets.mask(headers)
    response = await _send_request(_build_free_request(endpoint, headers), context)
    host = parse_url(endpoint.url).origin()
    if response.status < 300:
        return Diagnostic(name, ok=True, found=f"{host} accepted a free request")
    error = classify_error(extract_error(response), response, endpoint)
    # A key may be allowed to chat and not to list models.
    if isinstance(error, RunStoppedError) and error.kind != "unavailable" and "Missing scopes" not in response.text:
        raise error
    if response.status >= 500 and response.status != 501:
        return Diagnostic(
            name, ok=False, found=f"{host} returned HTTP {response.status}", remedy="Check that server, and try again."
        )
    return Diagnostic(
        name,
        ok=True,
        found=f"{host} can be reached, but has no free request that verifies the API key (HTTP {response.status})",
    )


async def _diagnose_vertex(options: ResolvedOptions) -> Diagnostic:
    async with open_run_context(options) as run_context:
        try:
            return await VertexEvaluator(VertexConnection(), _create_default_context(run_context)).diagnose()
        except ValidationError as error:
            return Diagnostic.from_error(SERVICE, error)


def _diagnose_monitoring() -> Diagnostic:
    try:
        with export.connect_monitoring() as client:
            return client.diagnose()
    except GoldgateError as error:
        return Diagnostic.from_error("Cloud Monitoring", error)
