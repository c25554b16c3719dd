"""Targets that make no call: they echo the prompt, or return an output recorded in the data."""

import msgspec
from msgspec.structs import replace

from goldgate.core.errors import TargetError
from goldgate.core.plan import Target
from goldgate.core.records import Output, Request
from goldgate.providers.applications.responses import build_plain_output

PRODUCTION = "production"
"""The provider, and the key in the metadata of a case made from a trace."""


def build_echo_target() -> Target:
    async def call(request: Request) -> Output:
        return Output(request.prompt, latency_ms=0.0, cost=0.0)

    return Target(call, "echo")


def build_recorded_target(column: str) -> Target:
    """Build a target that returns `column`. A recorded output has no latency or cost, so checks on those are errors."""

    async def call(request: Request) -> Output:
        value = request.case.vars.get(column)
        if value is None:
            raise TargetError(f"this case has no recorded `{column}`")
        return build_plain_output(value, None, turn_index=len(request.history))

    names = frozenset([column])
    return Target(
        call,
        ["recorded", column],
        needs_prompt=False,
        used_variables=names,
        required_variables=names,
        output_variables=names,
    )


def build_production_target() -> Target:
    """Build a target that returns the output of a stored trace, with its latency, cost and tool calls."""

    async def call(request: Request) -> Output:
        metadata = request.case.metadata
        recording = metadata.get(PRODUCTION)
        if not isinstance(recording, dict):
            raise TargetError("this case is not a stored trace, so it has no production output")
        if "error" in recording:
            raise TargetError(recording["error"])
        trace_metadata = {name: value for name, value in metadata.items() if name != PRODUCTION}
        return replace(msgspec.convert(recording["output"], Output), metadata=trace_metadata)

    return Target(call, PRODUCTION, needs_prompt=False)
