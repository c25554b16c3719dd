"""The `goldgate` command. Each command imports its dependencies lazily, which keeps start-up short."""

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from goldgate.cli.commands import (
    baseline,
    bigquery,
    calibrate,
    compare,
    demo,
    doctor,
    drift,
    export,
    gate,
    goldens,
    ingest,
    init,
    monitoring,
    pairwise,
    proxy,
    rescore,
    run,
    runs,
    schema,
    serve,
    show,
    traces,
    validate,
    vertex,
)
from goldgate.cli.console import EXIT_ERROR, EXIT_INTERRUPTED, print_error
from goldgate.core import VERSION

# The generated command reference follows this order.
_COMMANDS = (
    demo.demo,
    init.init,
    run.run,
    validate.validate,
    rescore.rescore,
    runs.runs,
    show.show,
    export.export,
    compare.compare,
    gate.gate,
    baseline.baseline,
    calibrate.calibrate,
    pairwise.pairwise,
    goldens.goldens,
    schema.schema,
    doctor.doctor,
    serve.serve,
    ingest.ingest,
    drift.drift,
    proxy.proxy,
    traces.traces,
    bigquery.bigquery,
    vertex.vertex,
    monitoring.monitoring,
)


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION, prog_name="goldgate")
def goldgate() -> None:
    """Find out whether a change made your LLM application worse. To get started, run `goldgate demo`."""


goldgate.add_command(run.run, "eval")
goldgate.add_command(serve.serve, "view")


def main() -> NoReturn:
    gc.set_threshold(50_000, 20, 20)  # a run allocates many short-lived objects and few cycles
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # CI cancels a job with SIGTERM
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    exit_code = _dispatch_command()
    gc.freeze()  # skips the final garbage collection at exit
    sys.exit(exit_code)


def _dispatch_command() -> int:
    try:
        exit_code = goldgate.main(prog_name="goldgate", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        from goldgate.cli.usage import invalidate_after_usage_error

        error.show()
        with suppress(OSError):  # such as an argument that is too long to be a path
            invalidate_after_usage_error(goldgate, sys.argv[1:])
        return EXIT_ERROR
    except click.Abort, KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_ERROR
    except Exception as error:
        from goldgate.core.errors import GoldgateError

        if not isinstance(error, GoldgateError | OSError):
            raise
        print_error(f"error: {error}")
        return EXIT_ERROR
    return exit_code if isinstance(exit_code, int) else 0
