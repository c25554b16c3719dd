"""Plans a run that scores the stored outputs of another run with the current checks."""

from collections.abc import Sequence

from goldgate.core.errors import SuiteError
from goldgate.core.records import RunInfo, Selection, SuiteInfo
from goldgate.core.values import format_count
from goldgate.evaluation.invocation import ResolvedOptions
from goldgate.evaluation.planning import RescoreInput, RunPlan, build_run_plan
from goldgate.evaluation.report_guard import ReportGuard
from goldgate.results.store.runs import StoredRun
from goldgate.runtime.context import RunContext
from goldgate.suites.loader import LoadedSuite, SuiteSource, load_suite
from goldgate.suites.rescore_source import RescoreSource


async def load_suites_for_rescoring(
    options: ResolvedOptions,
    sources: Sequence[SuiteSource],
    run_context: RunContext,
    *,
    stored_run: StoredRun,
    report_guard: ReportGuard,
) -> RunPlan:
    """Return a plan for the cases of `sources` that have an output in `stored_run`. Raises `SuiteError`.

    No prompt or provider is built, and the suites' `outputPath` is ignored.
    """
    info = stored_run.info
    loaded_suites: list[LoadedSuite] = []
    case_indexes: list[int] = []
    for suite_index, suite_info in enumerate(info.suites):
        source = _find_source(sources, suite_info, info)
        variants = [variant for variant in info.variants if variant.suite == suite_index]
        rescore_source = RescoreSource(suite_info, variants, stored_run.iter_cases(suite_index))
        loaded_suites.append(
            await load_suite(
                source, options, run_context, home=options.home, previous=loaded_suites, rescore_source=rescore_source
            )
        )
        if not rescore_source.case_indexes:
            raise SuiteError(
                f"run {info.id} has an output for none of the cases now in `{suite_info.name}`.",
                hint="Run the suite again.",
            )
        case_indexes += rescore_source.case_indexes
        _note_unmatched_cases(rescore_source, info, run_context)
    return build_run_plan(
        options,
        loaded_suites,
        run_context,
        sources=sources,
        outputs=options.outputs,
        report_guard=report_guard,
        rescore_input=RescoreInput(stored_run, case_indexes),
    )


def _find_source(sources: Sequence[SuiteSource], suite_info: SuiteInfo, info: RunInfo) -> SuiteSource:
    is_single_suite = len(sources) == len(info.suites) == 1
    for source in sources:
        if is_single_suite or source.name == suite_info.name:
            return source
    raise SuiteError(f"run {info.id} includes the suite `{suite_info.name}`.", hint="Name that suite too.")


def _note_unmatched_cases(rescore_source: RescoreSource, info: RunInfo, run_context: RunContext) -> None:
    suite_name = rescore_source.info.name
    if rescore_source.removed_case_count:
        cases = format_count(rescore_source.removed_case_count, "stored case")
        run_context.add_note(f"{suite_name}: left out {cases}, since removed or given a new input.")
    if rescore_source.new_case_count and info.selection == Selection():
        cases = format_count(rescore_source.new_case_count, "case")
        run_context.add_note(f"{suite_name}: left out {cases} with no output in run {info.id}.")
