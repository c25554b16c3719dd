"""Target wrappers: a transform, a delay, and for an application the cost limit and opt-in caching."""

import asyncio
import dataclasses

from msgspec.structs import replace

from goldgate.core.errors import TargetError
from goldgate.core.hashing import compute_cache_key
from goldgate.core.plan import Target
from goldgate.core.records import Output, Request
from goldgate.core.values import encode
from goldgate.formats.tool_calls import find_output_tool_calls
from goldgate.runtime.context import RunContext, SuiteContext
from goldgate.runtime.cost_limit import CostMeter
from goldgate.runtime.scripts.expressions import Expression
from goldgate.runtime.scripts.worker import ScriptError


def wrap_with_cost_meter(target: Target, label: str, run_context: RunContext) -> Target:
    if run_context.cost_limit.max_cost is None:
        return target
    run_context.add_note(f"The price of {label} is unknown. --max-cost counts only the `cost` that it reports.")
    meter = CostMeter(run_context.cost_limit)
    return dataclasses.replace(target, call=lambda request: meter.charge(lambda: target.call(request)))


def wrap_with_cache(target: Target, context: SuiteContext) -> Target:
    """Implement `cache: true`. The application is opaque, so the cache key includes the declared system version."""
    identity = encode(target.identity)

    async def call(request: Request) -> Output:
        encoded_request = encode(
            [
                request.prompt,
                request.case.vars,
                request.case.metadata,
                request.history,
                request.config,
                request.variant.system_version,
            ]
        )
        key = compute_cache_key(identity, encoded_request, request.repeat)
        return await context.call_with_cache(key, bypass_cache=request.bypass_cache, call=lambda: target.call(request))

    return dataclasses.replace(target, call=call)


def wrap_with_transform(target: Target, transform: Expression) -> Target:
    async def call(request: Request) -> Output:
        output = await target.call(request)
        tool_calls = find_output_tool_calls(output, len(request.history))
        try:
            return replace(output, value=await transform.transform(request, output), tool_calls=tool_calls)
        except ScriptError as error:
            raise TargetError(f"the provider's transform failed: {error}", output=output) from None

    return dataclasses.replace(
        target, call=call, identity=[target.identity, transform.version], stored_call=None, build_replay_target=None
    )


def wrap_with_delay(target: Target, seconds: float) -> Target:
    """Serialize the calls, and wait `seconds` after each one that was not served from the cache."""
    lock = asyncio.Lock()

    async def call(request: Request) -> Output:
        await lock.acquire()
        delay = seconds
        try:
            output = await target.call(request)
            if output.cached:
                delay = 0.0
            return output
        finally:
            asyncio.get_running_loop().call_later(delay, lock.release)

    return dataclasses.replace(target, call=call)
