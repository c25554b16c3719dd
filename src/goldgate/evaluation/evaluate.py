"""The entry points that run, validate and rescore suites."""

from collections.abc import Sequence
from typing import Unpack

from msgspec.structs import replace

from goldgate.core.directories import StrPath
from goldgate.core.records import RunInfo
from goldgate.evaluation.execution import execute_plan
from goldgate.evaluation.invocation import ResolvedOptions, RunOptions, resolve_options, start_command
from goldgate.evaluation.overrides import restore_overrides
from goldgate.evaluation.planning import load_suites, open_run_context, read_sources
from goldgate.evaluation.report_guard import ReportGuard
from goldgate.evaluation.rescoring import load_suites_for_rescoring
from goldgate.evaluation.resume import find_resumable_run, get_suite_paths, reject_changed_suites, restore_options
from goldgate.evaluation.run import Run, load
from goldgate.evaluation.run_info import build_run_info
from goldgate.runtime.event_loop import run_sync
from goldgate.suites.sources import SuiteLike


async def arun(*suites: SuiteLike, **options: Unpack[RunOptions]) -> Run:
    """Run `suites` as one stored run. Raises `SuiteError` before any call if a suite is invalid.

    Failures, errors and an early stop are results, not exceptions: see `Run.passed` and `Run.summary`.
    """
    with start_command(options, suites) as (resolved_options, report_guard):
        return await run_suites(resolved_options, suites, report_guard)


def run(*suites: SuiteLike, **options: Unpack[RunOptions]) -> Run:
    """Run `suites` synchronously, for scripts and notebooks. See `arun`."""
    return run_sync(arun(*suites, **options))


async def run_suites(options: ResolvedOptions, suites: Sequence[SuiteLike], report_guard: ReportGuard) -> Run:
    """Start a run of `suites`, or resume one if `options.resume` or `options.retry_errors` is set."""
    if options.resume or options.retry_errors:
        return await _resume_run(options, suites, report_guard)
    sources = read_sources(options, suites, report_guard)
    async with open_run_context(options) as run_context:
        plan = await load_suites(options, sources, run_context, report_guard)
        return await execute_plan(plan, report_guard)


async def _resume_run(options: ResolvedOptions, suites: Sequence[SuiteLike], report_guard: ReportGuard) -> Run:
    sources = read_sources(options, suites, report_guard) if suites else []
    reference = options.resume if isinstance(options.resume, str) and options.resume else None
    stored_run = find_resumable_run(options.store, reference, sources)
    options = restore_options(options, stored_run.info)
    async with open_run_context(options) as run_context:
        sources = sources or read_sources(options, get_suite_paths(stored_run.info), report_guard)
        plan = await load_suites(options, sources, run_context, report_guard)
        reject_changed_suites(stored_run.info, plan.suites)
        tags = tuple(dict.fromkeys([*stored_run.info.tags, *options.tags]))
        info = replace(stored_run.info, tags=tags, max_cost=options.max_cost)
        return await execute_plan(plan, report_guard, info=info, resumed_run=stored_run)


def validate(*suites: SuiteLike, **options: Unpack[RunOptions]) -> RunInfo:
    """Validate `suites` as `run` does, and describe the run it would start. Calls no target and stores nothing."""
    return run_sync(_validate_suites(resolve_options(options), suites))


async def _validate_suites(options: ResolvedOptions, suites: Sequence[SuiteLike]) -> RunInfo:
    async with open_run_context(options) as run_context:
        plan = await load_suites(options, read_sources(options, suites), run_context)
        run_context.notes.report_new(options.watcher.note)
        info: RunInfo = run_context.secrets.redact(build_run_info(plan))
        return replace(info, notes=tuple(run_context.notes))


async def arescore(run: Run | StrPath, *suites: SuiteLike, **options: Unpack[RunOptions]) -> Run:
    """Score the stored outputs of `run` with the current checks and expected outputs, as a new run.

    No target is called. `suites` defaults to the files that `run` was loaded from.
    """
    with start_command(options, suites, run, uses_suite_outputs=False) as (resolved_options, report_guard):
        return await _rescore_run(resolved_options, run, suites, report_guard)


def rescore(run: Run | StrPath, *suites: SuiteLike, **options: Unpack[RunOptions]) -> Run:
    """Rescore `run` synchronously, for scripts and notebooks. See `arescore`."""
    return run_sync(arescore(run, *suites, **options))


async def _rescore_run(
    options: ResolvedOptions, run: Run | StrPath, suites: Sequence[SuiteLike], report_guard: ReportGuard
) -> Run:
    stored_run = (run if isinstance(run, Run) else load(run, home=options.home)).stored
    overrides = restore_overrides(stored_run.info, options.overrides)
    options = replace(options, overrides=replace(overrides, grader=options.overrides.grader or overrides.grader))
    sources = read_sources(options, suites or get_suite_paths(stored_run.info), report_guard)
    async with open_run_context(options) as run_context:
        plan = await load_suites_for_rescoring(
            options, sources, run_context, stored_run=stored_run, report_guard=report_guard
        )
        return await execute_plan(plan, report_guard)
