"""The state that targets and scorers share during one run, and within one suite.

Both contexts are frozen. State that accumulates during a run lives in the registries that they hold.
"""

import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from msgspec.structs import replace

from goldgate.core.plan import Target
from goldgate.core.records import Output
from goldgate.core.secrets import Secrets
from goldgate.core.values import encode
from goldgate.runtime.cost_limit import CostLimit
from goldgate.runtime.functions import DaemonThreadPool, get_function_name
from goldgate.runtime.log_relay import LogRelay
from goldgate.runtime.scripts.code import CodeReference, reference_file
from goldgate.runtime.scripts.expressions import Expression, compile_expression
from goldgate.runtime.scripts.host import ScriptHost

if TYPE_CHECKING:
    from yarl import URL

    from goldgate.runtime.http.endpoint import Endpoint

DEFAULT_CALL_TIMEOUT = 300.0
DEFAULT_SCORER_TIMEOUT = 30.0


class CacheBackend(Protocol):
    """Stores outputs by cache key."""

    @property
    def put(self) -> Callable[[bytes, Output], None]: ...

    def get(self, key: bytes) -> Output | None: ...

    def close(self) -> None: ...


class RunCache:
    """The output cache of a run. Nothing is cached while no backend is attached."""

    def __init__(self) -> None:
        self.backend: CacheBackend | None = None

    @contextlib.contextmanager
    def attach(self, backend: CacheBackend) -> Iterator[None]:
        """Use `backend` inside the `with` block, and close it on exit."""
        self.backend = backend
        try:
            yield
        finally:
            self.backend = None
            backend.close()


class NoteLog:
    """The distinct notes of a run, in insertion order."""

    def __init__(self) -> None:
        self._notes: list[str] = []
        self._reported_count = 0

    def __iter__(self) -> Iterator[str]:
        return iter(self._notes)

    def add(self, message: str) -> None:
        if message not in self._notes:
            self._notes.append(message)

    def report_new(self, listener: Callable[[str], None]) -> None:
        """Pass each note that was added since the previous call to `listener`."""
        for note in self._notes[self._reported_count :]:
            listener(note)
        self._reported_count = len(self._notes)


class _EndpointRegistry:
    """One endpoint for each origin, model and proxy."""

    def __init__(self) -> None:
        self._endpoints: dict[tuple[str, str, str | None], Endpoint] = {}

    def get_endpoint(
        self, url: URL, *, model: str | None, max_concurrency: int, env: Mapping[str, str], secrets: Secrets
    ) -> Endpoint:
        from goldgate.runtime.http.concurrency_limiter import ConcurrencyLimiter
        from goldgate.runtime.http.endpoint import Endpoint, find_proxy

        key = str(url.origin()), model or "", find_proxy(url, env)
        if key not in self._endpoints:
            limiter = ConcurrencyLimiter(max_concurrency, adaptive=model is not None)
            # A model registers its own headers once. Those of an application can differ in each call.
            self._endpoints[key] = Endpoint(url, limiter, env, secrets if model is None else None)
        return self._endpoints[key]

    async def close(self) -> None:
        for endpoint in list(self._endpoints.values()):
            await endpoint.close()


class _ScriptHostRegistry:
    """The script hosts of a run, and the log relay that they share in verbose mode."""

    def __init__(self) -> None:
        self._hosts: list[ScriptHost] = []
        self._log_relay: LogRelay | None = None

    def create_host(self, directory: Path, env: Mapping[str, str], secrets: Secrets, *, verbose: bool) -> ScriptHost:
        if verbose and self._log_relay is None:
            self._log_relay = LogRelay(secrets.scrub)
        host = ScriptHost(directory, env, self._log_relay.descriptor if self._log_relay else None)
        self._hosts.append(host)
        return host

    async def close(self) -> None:
        for host in self._hosts:
            await host.close()
        if self._log_relay:
            self._log_relay.close()


@dataclass(frozen=True)
class RunContext:
    """The resources that all suites of one run share. Call `close` when the run ends."""

    cost_limit: CostLimit = field(default_factory=CostLimit)
    _: dataclasses.KW_ONLY
    verbose: bool = False
    diagnostic_targets: list[Any] | None = None
    """Set for `doctor`: each service that the suites would call appends itself, and does not reject a missing key."""
    secrets: Secrets = field(default_factory=Secrets)
    threads: DaemonThreadPool = field(default_factory=DaemonThreadPool)
    cache: RunCache = field(default_factory=RunCache)
    notes: NoteLog = field(default_factory=NoteLog)
    source_files: set[Path] = field(default_factory=set)
    """The files that suites were read from, which no report may overwrite."""
    _endpoints: _EndpointRegistry = field(default_factory=_EndpointRegistry)
    _script_hosts: _ScriptHostRegistry = field(default_factory=_ScriptHostRegistry)

    def add_note(self, message: str) -> None:
        """Record `message`, without secrets, as a warning that does not stop the run."""
        self.notes.add(self.secrets.scrub(message))

    def get_endpoint(self, url: URL, model: str | None, max_concurrency: int, env: Mapping[str, str]) -> Endpoint:
        """Return the endpoint, and so the concurrency limiter, of all calls to `model` on one origin and proxy."""
        return self._endpoints.get_endpoint(
            url, model=model, max_concurrency=max_concurrency, env=env, secrets=self.secrets
        )

    def create_script_host(self, directory: Path, env: Mapping[str, str]) -> ScriptHost:
        """Return a new script host that is closed with this context."""
        return self._script_hosts.create_host(directory, env, self.secrets, verbose=self.verbose)

    async def close(self) -> None:
        self.threads.close()
        await self._endpoints.close()
        await self._script_hosts.close()


class FunctionRegistry:
    """The scorer functions passed from Python, by the name that represents each one in stored checks."""

    def __init__(self) -> None:
        self._functions: dict[str, Callable[..., Any]] = {}
        self._names_by_id: dict[int, str] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._functions

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return self._functions[name]

    def register(self, function: Callable[..., Any], scripts: ScriptHost) -> str:
        """Return the unique name of `function`, as `name@fingerprint`."""
        name = self._names_by_id.get(id(function))
        if name is None:
            name = f"{get_function_name(function)}@{scripts.fingerprints.hash_function(function)[:8]}"
            if name in self._functions:
                name += f"+{len(self._functions)}"
            self._functions[name] = function
            self._names_by_id[id(function)] = name
        return name


@dataclass(frozen=True)
class SuiteContext:
    """The settings and resources of one suite. Paths in the suite are relative to `directory`.

    The `with_` methods derive a context that shares this one's registries.
    """

    run: RunContext
    directory: Path
    env: dict[str, str]
    scripts: ScriptHost
    _: dataclasses.KW_ONLY
    concurrency: int | None = None
    call_timeout: float = DEFAULT_CALL_TIMEOUT
    scorer_timeout: float = DEFAULT_SCORER_TIMEOUT
    use_cache: bool = True
    build_provider: Callable[[Any, SuiteContext], tuple[str, Target]] | None = None
    """The factory behind `get_provider`. None in a context that belongs to no suite."""
    default_judge: Any = None
    rubric_prompt: Any = None
    """With `default_judge`, the suite's defaults for checks that call a judge."""
    tools: Mapping[int, list[Any]] = field(default_factory=dict)
    """The tools in each variant's config, by variant index."""
    functions: FunctionRegistry = field(default_factory=FunctionRegistry)
    embedders: dict[bytes, Any] = field(default_factory=dict)
    """One embedder for each model, so that checks share their batches."""
    _providers: dict[bytes, tuple[str, Target]] = field(default_factory=dict)
    _code_references: dict[tuple[str, str], CodeReference] = field(default_factory=dict)
    _expressions: dict[tuple[str, tuple[str, ...]], Expression] = field(default_factory=dict)

    def with_env(self, env: dict[str, str]) -> SuiteContext:
        """Return a context whose templates and script workers see `env`."""
        # A compiled expression is bound to the workers of one environment.
        return dataclasses.replace(self, env=env, scripts=self.scripts.with_env(env), _expressions={})

    def with_hidden_env(self) -> SuiteContext:
        """Return a context whose templates see no environment variables. Script workers keep theirs."""
        return dataclasses.replace(self, env={})

    def with_check_settings(
        self, *, default_judge: Any, rubric_prompt: Any, tools: Mapping[int, list[Any]]
    ) -> SuiteContext:
        """Return the context for compiling checks, whose settings come from `defaultTest` and the variants."""
        return dataclasses.replace(self, default_judge=default_judge, rubric_prompt=rubric_prompt, tools=tools)

    def get_provider(self, definition: Any) -> tuple[str, Target]:
        """Return the label and target of a provider that a check or a test defines. Raises `ValidationError`.

        Each distinct `definition` is built once.
        """
        assert self.build_provider, "this context belongs to no suite"
        key = encode(definition)
        if key not in self._providers:
            self._providers[key] = self.build_provider(definition, self)
        return self._providers[key]

    def load_code(self, reference: str, python_default: str) -> CodeReference:
        """Return the function that `file://path[:name]` names. Each file is read once. Raises `ValidationError`."""
        key = reference, python_default
        if key not in self._code_references:
            self._code_references[key] = reference_file(reference, self.directory, python_default)
        return self._code_references[key]

    def compile_expression(self, source: str, *parameters: str) -> Expression:
        """Return `source` compiled as a function of `parameters`. Raises `ValidationError`."""
        key = source, parameters
        if key not in self._expressions:
            self._expressions[key] = compile_expression(
                source, parameters, self.scripts, self.directory, self.scorer_timeout
            )
        return self._expressions[key]

    async def call_with_cache(
        self,
        key: bytes,
        *,
        bypass_cache: bool,
        call: Callable[[], Awaitable[Output]],
    ) -> Output:
        """Return the cached output for `key`, or else await `call` and cache its output. Errors are not cached."""
        cache = self.run.cache.backend if self.use_cache else None
        if cache and not bypass_cache:
            cached_output = cache.get(key)
            if cached_output:
                return replace(cached_output, cached=True, latency_ms=None, retries=0)
        output = await call()
        if cache:
            self.run.secrets.add_variables(output.metadata)  # an output with a secret is not cached
            cache.put(key, output)
        return output
