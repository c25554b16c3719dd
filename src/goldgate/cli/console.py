"""Exit codes and printing. Results go to stdout, and diagnostics go to stderr."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from goldgate.evaluation.run import Run
    from goldgate.reports.blocks import Block
    from goldgate.reports.text_layout import Styler

EXIT_PASSED = 0
EXIT_ERROR = 1
EXIT_FAILED = 100
EXIT_NO_VERDICT = 101
EXIT_INTERRUPTED = 130

MAX_PRINTED_FAILURES = 10

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")


def is_color_enabled() -> bool:
    """Return whether stdout gets ANSI colors. `NO_COLOR` takes precedence over `FORCE_COLOR`."""
    if os.environ.get("NO_COLOR"):
        return False
    return os.environ.get("FORCE_COLOR", "0") != "0" or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")


def create_styler() -> Styler:
    from goldgate.reports.text_layout import Styler

    return Styler(is_color_enabled())


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def print_error(message: str) -> None:
    """Print `message` to stderr, with terminal control sequences escaped."""
    from goldgate.reports.text_layout import escape_terminal_text

    print(escape_terminal_text(message), file=sys.stderr, flush=True)


def print_note(message: str) -> None:
    print_error(f"note: {message}")


def print_notes(messages: Iterable[str]) -> None:
    for message in messages:
        print_note(message)


def print_json(document: object) -> None:
    import msgspec

    remaining = memoryview(msgspec.json.format(msgspec.json.encode(document)) + b"\n")
    while remaining:  # Under PYTHONUNBUFFERED, a signal can cause a partial write.
        remaining = remaining[sys.stdout.buffer.write(remaining) :]


def print_blocks(document: object, blocks: Sequence[Block], *, as_json: bool) -> None:
    """Print `document` if `as_json` is set, else `blocks`."""
    from goldgate.reports.blocks import render_terminal

    if as_json:
        print_json(document)
    else:
        print_lines(render_terminal(blocks, create_styler()))


def print_run(
    run: Run, *, as_json: bool = False, max_failures: int | None = MAX_PRINTED_FAILURES, show_groups: bool = True
) -> None:
    """Print the summary of `run` and its first `max_failures` failures, or all failures if that is None."""
    if not as_json:
        print_lines(run.report(failures=max_failures, groups=show_groups, colour=is_color_enabled()))
        return
    from itertools import islice

    document = {"id": run.id, "verdict": run.summary.verdict, "run": run.info, "summary": run.summary}
    print_json(document | {"failures": list(islice(run.failures(), max_failures))})
