"""Resolves the keyword arguments of an entry point, such as `run` or `gate`, into one frozen record."""

import contextlib
import math
import os
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict, get_args

from msgspec.structs import asdict, replace

from goldgate.core.arguments import path_to_str, to_tuple, validate_choice
from goldgate.core.conversion import convert_strict
from goldgate.core.directories import StrPath
from goldgate.core.errors import SuiteError, ValidationError
from goldgate.core.records import Overrides, Selection, Status
from goldgate.evaluation.report_guard import ReportGuard
from goldgate.evaluation.run import Run
from goldgate.evaluation.watcher import Watcher
from goldgate.formats.temporary import delete_orphans
from goldgate.results.store.runs import RESERVED_NAMES, RunStore, open_store
from goldgate.suites.options import Options
from goldgate.suites.sources import Suite, SuiteLike


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `run`. Each matches a flag of `goldgate run`."""

    concurrency: int | None
    repeat: int | None
    cache: bool
    resume: bool | str
    max_cost: float | None
    timeout: float | None
    tags: str | Sequence[str]
    select: Selection
    system_version: str | None
    prompt_version: str | None
    model_version: str | None
    env_files: StrPath | Sequence[StrPath]
    verbose: bool
    overrides: Overrides
    retry_errors: bool
    write: bool
    outputs: StrPath | Sequence[StrPath]
    home: StrPath | None
    watcher: Watcher


class ResolvedOptions(Options, frozen=True, kw_only=True):
    """The validated form of `RunOptions`: the `Options` that suites read, and the destinations of the results."""

    store: RunStore
    watcher: Watcher
    outputs: tuple[Path, ...]

    @property
    def home(self) -> Path:
        return self.store.home


def resolve_options(options: RunOptions) -> ResolvedOptions:
    """Validate `options`, and fix the store, the sampling seed and the base directory. Raises `SuiteError`."""
    selection = options.get("select", Selection())
    overrides = options.get("overrides", Overrides())
    for name, value, expected_type in (("select", selection, Selection), ("overrides", overrides, Overrides)):
        if not isinstance(value, expected_type):
            raise SuiteError(f"`{name}` must be a `goldgate.{expected_type.__name__}`, not {value!r}.")
    store = open_store(options.get("home"))
    fields: dict[str, Any] = {key: value for key, value in options.items() if key not in ("home", "watcher", "outputs")}
    fields["tags"] = _to_strings(options.get("tags"))
    fields["env_files"] = _to_strings(options.get("env_files"))
    fields["select"] = asdict(_resolve_selection(selection))
    fields["overrides"] = asdict(_resolve_overrides(overrides))
    return ResolvedOptions(
        **asdict(_validate_options(fields)),
        store=store,
        watcher=options.get("watcher") or Watcher(),
        outputs=tuple(map(Path, to_tuple(options.get("outputs")))),
    )


def _to_strings(collection: Any) -> tuple[Any, ...]:
    return tuple(map(path_to_str, to_tuple(collection)))


def _resolve_selection(selection: Selection) -> Selection:
    selection = replace(selection, statuses=to_tuple(selection.statuses), failing=path_to_str(selection.failing))
    if isinstance(selection.ids, dict):
        ids = {path_to_str(suite): to_tuple(case_ids) for suite, case_ids in selection.ids.items()}
        selection = replace(selection, ids=ids)
    for status in selection.statuses:
        validate_choice("statuses", status, get_args(Status))
    if selection.sample and selection.seed is None:  # the seed is stored, so that resuming draws the same sample
        selection = replace(selection, seed=secrets.randbits(31))
    return selection


def _resolve_overrides(overrides: Overrides) -> Overrides:
    overrides = replace(
        overrides,
        prompts=_to_strings(overrides.prompts),
        providers=_to_strings(overrides.providers),
        extensions=_to_strings(overrides.extensions),
        tests=path_to_str(overrides.tests),
        folder=path_to_str(overrides.folder),
    )
    if overrides == Overrides():
        return overrides
    return replace(overrides, folder=overrides.folder or str(Path.cwd()))


def _validate_options(fields: dict[str, Any]) -> Options:
    try:
        options = convert_strict(fields, Options)
    except ValidationError as error:
        raise SuiteError(f"invalid option: {error.message}", hint=error.hint) from None
    if options.overrides.delay_ms == math.inf:
        raise SuiteError("`delay_ms` (--delay) must be a finite number of milliseconds, not inf.")
    if reserved_tags := {*RESERVED_NAMES, ""} & set(options.tags):
        raise SuiteError(
            f"`{min(reserved_tags)}` cannot be a tag, because it already names a run.", hint="Choose another tag."
        )
    return options


@contextlib.contextmanager
def start_command(
    options: RunOptions,
    suites: Sequence[SuiteLike],
    *input_runs: Run | StrPath | None,
    uses_suite_outputs: bool = True,
) -> Iterator[tuple[ResolvedOptions, ReportGuard]]:
    """Yield the resolved options and the report guard of a command that writes reports.

    Earlier reports are invalidated before `options` is validated, so that an invalid option leaves no stale report.
    """
    # Either may be an iterator, and both are read twice.
    options = {**options, "outputs": to_tuple(options.get("outputs")), "env_files": to_tuple(options.get("env_files"))}
    input_files = [
        getattr(options.get("select"), "failing", None),
        getattr(options.get("overrides"), "tests", None),
        *(suite.cases for suite in suites if isinstance(suite, Suite) and isinstance(suite.cases, str | os.PathLike)),
    ]
    with ReportGuard(
        options["outputs"],
        suites=suites,
        input_references=[*input_runs, *input_files],
        env_files=options["env_files"],
        uses_suite_outputs=uses_suite_outputs,
    ) as report_guard:
        delete_orphans()
        yield resolve_options(options), report_guard
