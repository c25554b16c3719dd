"""Options that several commands share, including promptfoo's, and their conversion to API arguments."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import IntRange, option

from goldgate.cli.console import json_option, print_note

if TYPE_CHECKING:
    from goldgate.core.records import Overrides, Selection


RUN_REFERENCE_HELP = "RUN is an id or id prefix, a tag, `last` (the default), `previous`, or an exported file."

_NEWEST_RUN = "\0"  # sentinel for --resume without its optional value
_VARIADIC_FLAGS = {"-c", "--config", "-o", "--output", "-p", "--prompts", "-r", "--providers", "-x", "--extension"}
_UNSUPPORTED_FLAGS = {
    "--share": "Goldgate never uploads results",
    "--remote": "Goldgate does not do red teaming",
    "--suggest-prompts": "Goldgate does not write prompts",
    "--safe-mode": "a suite's code always runs",
    "--assertions": "define the checks in a suite's `defaultTest`",
    "-a": "define the checks in a suite's `defaultTest`",
    "--model-outputs": "use the `recorded` provider",
}


def combine_options[F: Callable[..., Any]](*options: Callable[[F], F]) -> Callable[[F], F]:
    """Return one decorator that adds `options` in the order of their help."""

    def apply(function: F) -> F:
        for decorate in reversed(options):
            function = decorate(function)
        return function

    return apply


def is_suite_argument(argument: str) -> bool:
    """Return whether `argument` is a directory or a YAML suite file."""
    from goldgate.suites.discovery import is_suite_file

    path = Path(argument)
    return path.is_dir() or (path.suffix.lower() in (".yaml", ".yml") and path.is_file() and is_suite_file(path))


def _is_suite_path_not_tag(argument: str) -> bool:
    """Return whether `word` is a path to suites, and not the tag of a stored run, such as `v1.2`."""
    from goldgate.evaluation.run import runs

    return (
        bool({".", "/"} & set(argument))
        and is_suite_argument(argument)
        and all(argument not in run.info.tags for run in runs())
    )


class SuiteCommand(click.Command):
    """A command whose flags accept several values as in promptfoo (`-o a.json b.csv`). A suite path is not a value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded: list[str] = []
        flag = None
        for argument in args:
            if reason := _UNSUPPORTED_FLAGS.get(argument.partition("=")[0]):
                raise click.UsageError(f"promptfoo's {argument} is not supported: {reason}.", ctx)
            if argument.startswith("-"):
                flag = argument if argument in _VARIADIC_FLAGS else None
            elif flag and expanded[-1] != flag:
                if not is_suite_argument(argument) or flag in ("-c", "--config"):
                    expanded.append(flag)
            elif expanded[-1:] in (["--resume"], ["--filter-failing"]) and _is_suite_path_not_tag(argument):
                # The flag's optional value was omitted, so insert its default.
                expanded.append(_NEWEST_RUN if expanded[-1] == "--resume" else "last")
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


def suite_options[F: Callable[..., Any]](function: F) -> F:
    return combine_options(
        click.argument("suites", nargs=-1, metavar="[SUITE]..."),
        option("-c", "--config", "configs", multiple=True, metavar="SUITE", help="A suite file (promptfoo's syntax)."),
        option(
            "--env-file", "--env-path", "env_files", multiple=True, metavar="FILE", help="Load environment variables."
        ),
        option("--max-cost", type=click.FloatRange(0), metavar="DOLLARS", help="Cost limit. The run can be resumed."),
        option("--grader", metavar="PROVIDER", help="The default judge."),
        option("--verbose", is_flag=True, help="Show the output of your scripts."),
        json_option,
    )(function)


settings_option = option(
    "--settings", metavar="FILE", help="The production settings. [default: the nearest production.goldgate.yaml]"
)
output_option = option(
    "-o", "--output", "outputs", multiple=True, metavar="FILE", help="Write a report: .json, .xml, ..."
)


def execution_options[F: Callable[..., Any]](function: F) -> F:
    concurrency_help = "Maximum concurrent calls. [default: adaptive, up to 64 for a model, 4 for your application]"
    timeout_help = "Timeout per call and per check. [default: 300 and 30]"
    return combine_options(
        option("-j", "--max-concurrency", "concurrency", type=IntRange(1, 1024), metavar="N", help=concurrency_help),
        option("--cache/--no-cache", default=True, help="Read and write the model response cache."),
        option("--write/--no-write", default=True, help="Save the run in the store."),
        option("--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help=timeout_help),
        option("--tag", "tags", multiple=True, help="Tag the run. Repeatable."),
        option("--table/--no-table", default=True, help="Print the failures and the breakdowns."),
        option("--progress-bar/--no-progress-bar", default=True, help="Show progress."),
        option("--no-share", is_flag=True, hidden=True, expose_value=False),
        option("--table-cell-max-length", hidden=True, expose_value=False),
    )(function)


def resume_options[F: Callable[..., Any]](function: F) -> F:
    return combine_options(
        option(
            "--resume", is_flag=False, flag_value=_NEWEST_RUN, metavar="[RUN]", help="Resume RUN, or the newest run."
        ),
        option("--retry-errors", is_flag=True, help="Resume, and retry the trials that errored."),
    )(function)


def version_options[F: Callable[..., Any]](function: F) -> F:
    return combine_options(
        option("--repeat", type=IntRange(1, 10_000), metavar="N", help="Run each case N times."),
        option("--system-version", metavar="TEXT", help="Record this as the version of the system under test."),
        option("--prompt-version", metavar="TEXT", help="Record this as the version of the prompt."),
        option("--model-version", metavar="TEXT", help="Record this as the version of the model."),
    )(function)


def filter_options[F: Callable[..., Any]](function: F) -> F:
    failing_help = "Cases that did not pass in RUN, or in the last run."
    return combine_options(
        option("--filter-pattern", metavar="REGEX", help="Cases whose description, id or category matches."),
        option("--filter-metadata", multiple=True, metavar="KEY=VALUE", help="By metadata, category or difficulty."),
        option("--filter-failing", is_flag=False, flag_value="last", metavar="[RUN]", help=failing_help),
        option("--filter-failing-only", metavar="RUN", help="Cases that failed a check in RUN."),
        option("--filter-errors-only", metavar="RUN", help="Cases that errored in RUN."),
        option("-n", "--filter-first-n", type=IntRange(1), metavar="N", help="The first N cases of each suite."),
        option("--filter-range", metavar="START:END", help="Cases in this range, from 0, END exclusive."),
        option("--filter-sample", type=IntRange(1), metavar="N", help="N cases at random."),
        option("--filter-sample-seed", type=int, metavar="N", help="The seed for --filter-sample."),
        option("--filter-providers", "--filter-targets", metavar="REGEX", help="Providers whose id or label matches."),
        option("--filter-prompts", metavar="REGEX", help="Prompts whose id or label matches."),
    )(function)


def override_options[F: Callable[..., Any]](function: F) -> F:
    return combine_options(
        option("-p", "--prompts", multiple=True, metavar="PROMPT", help="Override the suite's prompts."),
        option("-r", "--providers", multiple=True, metavar="ID", help="Override the suite's providers."),
        option("-t", "--tests", "-v", "--vars", metavar="FILE", help="Override the suite's tests."),
        option("--var", multiple=True, metavar="NAME=VALUE", help="A default for a variable."),
        option("--prompt-prefix", metavar="TEXT", help="Prepend to every prompt."),
        option("--prompt-suffix", metavar="TEXT", help="Append to every prompt."),
        option("-x", "--extension", multiple=True, metavar="SCRIPT", help="An additional hook script."),
        option("--delay", type=click.FloatRange(0), metavar="MS", help="Delay between calls, made one at a time."),
        option("--description", metavar="TEXT", help="Override the suite's description."),
    )(function)


def pop_suites(flags: dict[str, Any]) -> tuple[str, ...]:
    """Remove the `--config` values and SUITE arguments from `flags`, and return them."""
    configs = flags.pop("configs")
    suites = flags.pop("suites")
    if len(configs) > 1:
        print_note("each suite runs with its own prompts, providers and tests. promptfoo would merge them.")
    return (*configs, *suites)


def build_run_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Convert a command's parsed `flags` to the keyword arguments of `goldgate.run`."""
    options = dict(flags)
    options["env_files"] = [name for names in flags["env_files"] for name in names.split(",")]
    if "resume" in options:
        options["resume"] = options["resume"] == _NEWEST_RUN or options["resume"] or False
    if "filter_pattern" in options:
        options["select"] = _pop_selection(options)
    options["overrides"] = _pop_overrides(options)
    return options


def _pop_selection(flags: dict[str, Any]) -> Selection:
    from goldgate.core.errors import SuiteError
    from goldgate.core.records import Selection
    from goldgate.suites.cases.selection import parse_metadata_filters, parse_range

    failing_run, failed_run, errored_run = (
        flags.pop(f"filter_{name}") for name in ("failing", "failing_only", "errors_only")
    )
    if len({name for name in (failing_run, failed_run, errored_run) if name}) > 1:
        raise click.UsageError(
            "--filter-failing, --filter-failing-only and --filter-errors-only must name the same run."
        )
    statuses = Selection().statuses
    if not failing_run and bool(failed_run) != bool(errored_run):
        statuses = tuple(status for status in statuses if (status == "failed") == bool(failed_run))
    try:
        start, stop = parse_range(flags.pop("filter_range"))
        metadata = parse_metadata_filters(flags.pop("filter_metadata"))
    except SuiteError as error:
        raise click.UsageError(str(error)) from None
    return Selection(
        pattern=flags.pop("filter_pattern"),
        metadata=metadata,
        failing=failing_run or failed_run or errored_run,
        first=flags.pop("filter_first_n"),
        providers=flags.pop("filter_providers"),
        prompts=flags.pop("filter_prompts"),
        statuses=statuses,
        start=start,
        stop=stop,
        sample=flags.pop("filter_sample"),
        seed=flags.pop("filter_sample_seed"),
    )


def parse_variables(assignments: Iterable[str]) -> dict[str, str]:
    """Parse the NAME=VALUE `assignments` of `--var`."""
    pairs = [assignment.partition("=") for assignment in assignments]
    if not all(name and separator for name, separator, _ in pairs):
        raise click.UsageError("--var takes NAME=VALUE.")
    return {name: value for name, _, value in pairs}


def _pop_overrides(flags: dict[str, Any]) -> Overrides:
    from goldgate.core.records import Overrides

    return Overrides(
        prompts=flags.pop("prompts", ()),
        providers=flags.pop("providers", ()),
        tests=flags.pop("tests", None),
        vars=parse_variables(flags.pop("var", ())),
        grader=flags.pop("grader"),
        prefix=flags.pop("prompt_prefix", None),
        suffix=flags.pop("prompt_suffix", None),
        extensions=flags.pop("extension", ()),
        description=flags.pop("description", None),
        delay_ms=flags.pop("delay", None),
    )
