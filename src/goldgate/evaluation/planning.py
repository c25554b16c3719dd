"""Loads the suites of one run into a `RunPlan`. All validation happens here, before any target is called."""

import contextlib
from collections.abc import AsyncIterator, Container, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.errors import GoldgateError, SuiteError
from goldgate.core.plan import DEFAULT_TTL_SECONDS, SuitePlan
from goldgate.core.records import Selection
from goldgate.evaluation.invocation import ResolvedOptions
from goldgate.evaluation.report_guard import ReportGuard
from goldgate.evaluation.run import load, reject_suite_path
from goldgate.results.store.runs import StoredRun
from goldgate.runtime.context import RunContext
from goldgate.runtime.cost_limit import CostLimit
from goldgate.suites.cases.selection import format_filters
from goldgate.suites.loader import LoadedSuite, SuiteSource, load_suite
from goldgate.suites.sources import SuiteLike, read_suite_sources


class RescoreInput(Struct, frozen=True):
    """The stored run whose outputs a plan scores again."""

    run: StoredRun
    case_indexes: Sequence[int]
    """For each case of the plan, its index in `run`."""


class RunPlan(Struct, frozen=True, kw_only=True):
    """The validated suites of one run, and their settings for the run as a whole. Valid while `run_context` is open."""

    options: ResolvedOptions
    run_context: RunContext
    suites: tuple[SuitePlan, ...]
    outputs: tuple[Path, ...]
    """The report files to write."""
    required_pass_rate: float
    write: bool
    """Whether the run is kept in the store."""
    cache_ttl_seconds: float
    rescore_input: RescoreInput | None = None


@contextlib.asynccontextmanager
async def open_run_context(
    options: ResolvedOptions, *, cost_limit: CostLimit | None = None, diagnostic_targets: list[Any] | None = None
) -> AsyncIterator[RunContext]:
    """Yield a new `RunContext`, close it on exit, and remove its secrets from any `GoldgateError` that is raised.

    `cost_limit` defaults to `options.max_cost`.
    """
    run_context = RunContext(
        cost_limit or CostLimit(options.max_cost), verbose=options.verbose, diagnostic_targets=diagnostic_targets
    )
    try:
        yield run_context
    except GoldgateError as error:
        raise error.map_text(run_context.secrets.scrub) from None
    finally:
        await run_context.close()


def read_sources(
    options: ResolvedOptions, suites: Sequence[SuiteLike], report_guard: ReportGuard | None = None
) -> list[SuiteSource]:
    """Find and parse `suites`. With a `report_guard`, also invalidate the reports at their `outputPath`."""
    if report_guard:
        report_guard.set_suites(suites)
    sources = read_suite_sources(suites, optional=bool(options.overrides.providers and options.overrides.tests))
    if report_guard:
        report_guard.invalidate_suite_outputs(sources)
    return sources


async def load_suites(
    options: ResolvedOptions,
    sources: Sequence[SuiteSource],
    run_context: RunContext,
    report_guard: ReportGuard | None = None,
) -> RunPlan:
    """Validate `sources`, and return the plan for the cases that `options` selects. Raises `SuiteError`."""
    filter_run = None if options.select.failing is None else load(options.select.failing, home=options.home)
    if filter_run is not None and filter_run.path is None:
        # `last` will refer to another run by the time this one is resumed.
        options = replace(options, select=replace(options.select, failing=filter_run.id))
    loaded_suites: list[LoadedSuite] = []
    for source in sources:
        case_ids: Container[str] | None = None
        if options.select.ids:
            case_ids = set(options.select.ids.get(str(source.path), ()))
        elif filter_run is not None:
            case_ids = _find_case_ids(filter_run.stored, options.select, source.name, len(sources))
        loaded_suites.append(
            await load_suite(source, options, run_context, home=options.home, previous=loaded_suites, case_ids=case_ids)
        )
    if not any(suite.plan for suite in loaded_suites):
        raise _build_empty_selection_error(loaded_suites)
    outputs = options.outputs or tuple(path for suite in loaded_suites for path in suite.outputs)
    return build_run_plan(
        options, loaded_suites, run_context, sources=sources, outputs=outputs, report_guard=report_guard
    )


def build_run_plan(
    options: ResolvedOptions,
    loaded_suites: Sequence[LoadedSuite],
    run_context: RunContext,
    *,
    sources: Sequence[SuiteSource],
    outputs: tuple[Path, ...],
    report_guard: ReportGuard | None,
    rescore_input: RescoreInput | None = None,
) -> RunPlan:
    """Combine `loaded_suites`, at least one of which has a plan, and validate `outputs`. Raises `SuiteError`."""
    input_paths = [*run_context.source_files, *(source.path for source in sources if source.path)]
    _validate_outputs(outputs, input_paths, report_guard or ReportGuard((), uses_suite_outputs=False))
    selected_suites = [suite for suite in loaded_suites if suite.plan]
    ttl_settings = [suite.env_settings.cache_ttl_seconds for suite in loaded_suites]
    return RunPlan(
        options=options,
        run_context=run_context,
        suites=tuple(suite.plan for suite in loaded_suites if suite.plan),
        outputs=outputs,
        required_pass_rate=max(suite.env_settings.pass_rate_percent / 100 for suite in selected_suites),
        write=all(suite.options.write for suite in selected_suites),
        cache_ttl_seconds=next((ttl for ttl in reversed(ttl_settings) if ttl is not None), DEFAULT_TTL_SECONDS),
        rescore_input=rescore_input,
    )


def _find_case_ids(run: StoredRun, selection: Selection, suite_name: str, suite_count: int) -> set[str]:
    """Return the ids of the cases of `suite_name` that have one of `selection.statuses` in `run`."""
    suite_names = [suite.name for suite in run.info.suites]
    is_single_suite = suite_count == len(suite_names) == 1
    return {
        case_id
        for suite_index, case_id in run.iter_cases_with_status(selection.statuses)
        if is_single_suite or suite_names[suite_index] == suite_name
    }


def _build_empty_selection_error(loaded_suites: Sequence[LoadedSuite]) -> SuiteError:
    descriptions = [
        f"{format_filters(suite.options.select)} matched {suite.describe_empty_selection()}" for suite in loaded_suites
    ]
    return SuiteError(f"there is no case to run: {'; '.join(descriptions)}.", hint="Change or remove the filter.")


def _validate_outputs(outputs: Sequence[Path], input_paths: Sequence[Path], report_guard: ReportGuard) -> None:
    if not outputs and not report_guard.baseline_path:
        return
    from goldgate.reports.exporters.run_files import validate_export_path

    report_guard.recorded_inputs.files.update(input_paths)
    report_guard.reject_overwrite(outputs, report_guard.recorded_inputs.files)
    for path in outputs:
        validate_export_path(path)
        reject_suite_path(path)
