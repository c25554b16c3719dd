"""A target that starts a command for each trial. Its stdout is the output."""

import asyncio
import errno
from collections.abc import Mapping
from time import perf_counter
from typing import Any

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import TargetError
from goldgate.core.plan import Target
from goldgate.core.records import Output, Request
from goldgate.core.values import encode
from goldgate.providers.applications.script import ProcessConfig
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.scripts.command import Command
from goldgate.runtime.scripts.context import build_provider_context
from goldgate.runtime.scripts.worker import ScriptError


def build_command_target(command_line: str, config: Mapping[str, Any], context: SuiteContext) -> Target:
    command = Command(command_line, context.directory, context.env)
    uses_stdin = config.get("stdin") is True
    options = encode({"id": f"exec:{command_line}", "config": {**config, "basePath": str(context.directory)}}).decode()
    timeout = convert_strict(config, ProcessConfig).resolve_timeout(context)

    async def call(request: Request) -> Output:
        arguments = [] if uses_stdin else [request.prompt, options, encode(build_provider_context(request)).decode()]
        start_time = perf_counter()
        try:
            async with asyncio.timeout(timeout):
                result = await command(arguments, request.prompt if uses_stdin else "")
        except TimeoutError:
            raise TargetError(f"the command did not exit within {timeout:g} s", "timeout") from None
        except ScriptError as error:
            raise TargetError(str(error)) from None
        except (OSError, ValueError) as error:
            hint = " Set `stdin: true` in its config." if getattr(error, "errno", errno.E2BIG) == errno.E2BIG else ""
            raise TargetError(f"the command cannot be started: {error}.{hint}") from None
        if result.exit_code or (result.stderr.strip() and not result.stdout.strip()):
            raise TargetError(str(result))
        return Output(result.stdout.strip(), latency_ms=(perf_counter() - start_time) * 1000)

    identity = context.run.secrets.mask([command.arguments, command.files, dict(config)])
    return Target(call, identity, needs_prompt=uses_stdin)
