"""A target that calls a function of the user's Python or JavaScript in worker processes."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import TargetError
from goldgate.core.hashing import compute_hash
from goldgate.core.plan import APP_CONCURRENCY, MAX_CONCURRENCY, Target
from goldgate.core.records import Milliseconds, Output, Record, Request
from goldgate.providers.applications.responses import parse_result
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.scripts.code import CodeReference
from goldgate.runtime.scripts.context import build_provider_context
from goldgate.runtime.scripts.worker import ScriptError, ScriptTimeoutError


class ProcessConfig(Record, frozen=True, rename="camel"):
    """The keys of a script's or command's `config` that Goldgate reads too."""

    timeout_ms: Milliseconds | None = None
    timeout: Milliseconds | None = None
    python_executable: str | None = None
    workers: Annotated[int, Meta(ge=1, le=MAX_CONCURRENCY)] | None = None

    def resolve_timeout(self, context: SuiteContext) -> float:
        """Return the timeout of one call, in seconds."""
        return (self.timeout_ms or self.timeout or context.call_timeout * 1000) / 1000


def build_script_target(
    code: CodeReference, provider_id: str, label: str, config: Mapping[str, Any], context: SuiteContext
) -> Target:
    process_config = convert_strict(config, ProcessConfig)
    options = {"id": provider_id, "config": {**config, "basePath": str(context.directory)}}
    code = replace(
        code, key=compute_hash(code.key, options, label), role="provider", options=options | {"label": label}
    )
    worker_count = process_config.workers or context.concurrency or APP_CONCURRENCY
    timeout = process_config.resolve_timeout(context)
    pooled_script = context.scripts.get_script(code, code.key, worker_count, process_config.python_executable)

    async def call(request: Request) -> Output:
        script = pooled_script
        if request.session and worker_count > 1:  # a conversation stays in one process, which may hold its state
            worker_index = int(request.session, 16) % worker_count
            script = context.scripts.get_script(code, f"{code.key}/{worker_index}", 1, process_config.python_executable)
        try:
            value, latency_ms = await script.call_timed(
                [request.prompt, options, build_provider_context(request)], timeout
            )
            return parse_result(value, latency_ms, turn_index=len(request.history))
        except ScriptError as error:
            raise TargetError(str(error), "timeout" if isinstance(error, ScriptTimeoutError) else "error") from None

    return Target(call, [code.version, context.run.secrets.mask(dict(config))], needs_prompt=False)
