"""Entry points: run the regression gate, and record its baseline."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from goldgate.core.arguments import validate_count
from goldgate.core.directories import StrPath
from goldgate.core.errors import RunNotFoundError, RunStoppedError, SuiteError
from goldgate.core.plan import SuitePlan
from goldgate.core.plugins import list_plugin_names
from goldgate.core.values import format_count
from goldgate.evaluation.evaluate import run_suites
from goldgate.evaluation.execution import execute_plan, report_progress
from goldgate.evaluation.invocation import ResolvedOptions, RunOptions, start_command
from goldgate.evaluation.planning import RunPlan, load_suites, open_run_context, read_sources
from goldgate.evaluation.report_guard import BASELINE_FILE, ReportGuard, get_reference_paths
from goldgate.evaluation.run import Run, load, reject_suite_path
from goldgate.evaluation.run_info import build_run_info
from goldgate.evaluation.runner import Progress
from goldgate.regression.accepted_regressions import find_common_directory, read_acceptances, record_acceptances
from goldgate.regression.compare import (
    SelectedVariants,
    attach_all_outputs,
    build_sequential_test,
    get_decisions,
    pair_results,
    select_run,
)
from goldgate.regression.comparison import Comparison, Sampling
from goldgate.regression.comparison_builder import build_comparison
from goldgate.regression.gate_conditions import VerdictReason, find_blocking_conditions
from goldgate.regression.groups import build_groups
from goldgate.regression.hypotheses import build_hypotheses
from goldgate.regression.resampling import Resampler
from goldgate.regression.sequential_test import Decision, SequentialTest, compute_default_sample_budget
from goldgate.results.store import verdicts
from goldgate.results.store.runs import StoredRun
from goldgate.runtime.event_loop import run_sync
from goldgate.suites.loader import SuiteSource
from goldgate.suites.sources import SuiteLike

BASELINE_TAG = "baseline"
BASELINE_REPEATS = 5


def get_baseline_path(sources: Sequence[SuiteSource]) -> Path:
    """Return the first `gate.baseline` that a suite sets, else the default file in the suites' common directory."""
    for source in sources:
        if source.spec.gate.baseline:
            return find_common_directory([source.path]) / source.spec.gate.baseline
    return find_common_directory(source.path for source in sources) / BASELINE_FILE


def find_baseline_problem(run: Run) -> str | None:
    """Return why `run` cannot be a baseline (incomplete, or too many errors), or None."""
    counts = run.summary.overall
    max_error_rate = min(suite.gate.max_error_rate for suite in run.info.suites)
    if run.summary.verdict == "incomplete":
        return "it is incomplete"
    error_count = counts.target_error + counts.scorer_error
    if error_count > max_error_rate * counts.total:
        return f"{format_count(error_count, 'trial')} ended in an error"
    return None


def record_baseline(
    *suites: SuiteLike, path: StrPath | None = None, **options: Unpack[RunOptions]
) -> tuple[Run, Path | None]:
    """Run five uncached repeats and write them to `path`, by default the file that `gate` reads.

    Returns the run and the file. If the run stopped or exceeded `gate.maxErrorRate`, nothing is written and the file
    is None.
    """
    run_options: RunOptions = {"cache": False, **options, "repeat": options.get("repeat") or BASELINE_REPEATS}
    with start_command(run_options, suites, path) as (resolved_options, report_guard):
        output_path = Path(path) if path else get_baseline_path(read_sources(resolved_options, suites, report_guard))
        if output_path.suffix.lower() not in (".json", ".jsonl"):
            raise SuiteError(f"{output_path}: a baseline's name must end in .jsonl or .json.")
        reject_suite_path(output_path)
        report_guard.reserve_baseline(output_path)
        run = run_sync(run_suites(resolved_options, suites, report_guard))
    if find_baseline_problem(run):
        return run, None
    run.write(output_path)
    return run, output_path


async def agate(
    *suites: SuiteLike,
    baseline: Run | StrPath | None = None,
    budget: int | None = None,
    accept: str | None = None,
    **options: Unpack[RunOptions],
) -> Comparison:
    """Run the suites, resample the groups that score below `baseline`, and return the verdict.

    `budget` is the maximum number of extra trials. `accept` is a reason to record for accepting the regressions.
    """
    with start_command(options, suites, baseline) as (resolved_options, report_guard):
        validate_count("budget", budget)
        if accept is not None and not accept.strip():
            raise SuiteError("`accept` is empty.", hint="State why the regression is accepted.")
        gate_options = replace(resolved_options, gating=True)
        return await _run_gate(gate_options, suites, report_guard, baseline=baseline, budget=budget, accept=accept)


def gate(
    *suites: SuiteLike,
    baseline: Run | StrPath | None = None,
    budget: int | None = None,
    accept: str | None = None,
    **options: Unpack[RunOptions],
) -> Comparison:
    """Run `agate` synchronously, for scripts and notebooks."""
    return run_sync(agate(*suites, baseline=baseline, budget=budget, accept=accept, **options))


async def _run_gate(
    options: ResolvedOptions,
    suites: Sequence[SuiteLike],
    report_guard: ReportGuard,
    *,
    baseline: Run | StrPath | None,
    budget: int | None,
    accept: str | None,
) -> Comparison:
    sources = read_sources(options, suites, report_guard)
    selected_baseline = _find_baseline(baseline, sources, options)  # before the run, which changes what `last` means
    async with open_run_context(options) as run_context:
        plan = await load_suites(options, sources, run_context, report_guard)
        baseline_paths = get_reference_paths(get_baseline_path(sources) if baseline is None else baseline)
        report_guard.reject_overwrite(plan.outputs, baseline_paths)
        info = build_run_info(plan)
        read_acceptances(info)  # an invalid file is reported before any call
        # `afterAll` runs after resampling, because it may tear down what resampling needs.
        deferred_suites = tuple(replace(suite, after_all=None) for suite in plan.suites)
        deferred_plan = replace(plan, suites=deferred_suites)
        candidate = (await execute_plan(deferred_plan, report_guard, info=info)).stored
        if isinstance(selected_baseline, VerdictReason):
            verdict = Comparison("inconclusive", [selected_baseline], None, candidate.info.id)
        else:
            if budget is None:
                budget = compute_default_sample_budget(sum(suite.info.trials for suite in plan.suites))
            decision = _GateDecision(selected_baseline, candidate, deferred_plan)
            await decision.resample(budget)
            decision.stop_reasons += await _run_after_all_hooks(plan.suites, candidate)
            verdict = decision.build_verdict(accept)
        # The verdict is stored because the extra trials are not, so it cannot be recomputed.
        verdicts.save_verdict(
            candidate.store, "gate", verdict.candidate, verdict.baseline or "", verdict, secrets=run_context.secrets
        )
        return verdict


async def _run_after_all_hooks(suites: Sequence[SuitePlan], candidate: StoredRun) -> list[VerdictReason]:
    """Call each suite's `afterAll` if `candidate` is complete. Return a reason for each hook that fails."""
    reasons = []
    for index, suite in enumerate(suites):
        if suite.after_all and candidate.info.status == "complete":
            results = (result for result in candidate.iter_results() if result.trial.request.variant.suite == index)
            try:
                await suite.after_all(candidate.info.id, results)
            except RunStoppedError as error:
                message = f"{str(error).rstrip('.')}."
                reasons.append(VerdictReason("inconclusive", message, "Fix the `afterAll` hook."))
    return reasons


def _find_baseline(
    reference: Run | StrPath | None, sources: Sequence[SuiteSource], options: ResolvedOptions
) -> SelectedVariants | VerdictReason:
    """Return the run `reference`, else the baseline file, else the run tagged `baseline`, else why there is none."""
    default_path = get_baseline_path(sources)
    prefix = reference.partition("@")[0] if isinstance(reference, str) else None
    try:
        if prefix and ":" not in str(reference) and prefix in list_plugin_names("warehouses"):
            reference = load(str(reference), home=options.home, suites=[source.name for source in sources])
        if reference is None:
            run = default_path if default_path.is_file() else Run(options.store.find(BASELINE_TAG))
            return select_run(run, options.home)
        return select_run(reference, options.home)
    except RunNotFoundError:
        message = f"There is no baseline{'' if reference is None else f' `{reference}`'}, so nothing was compared."
        next_step = "run `goldgate bigquery push --accept`" if prefix == "bigquery" else "commit it"
        return VerdictReason(
            "inconclusive", message, f"Record one on a version you trust with `goldgate baseline`, and {next_step}."
        )


class _GateDecision:
    """Resamples a candidate run against its baseline, and builds the verdict."""

    def __init__(self, baseline: SelectedVariants, candidate: StoredRun, plan: RunPlan) -> None:
        self._old = baseline[0]
        self._new = candidate
        self._plan = plan
        self._paired_results = pair_results(baseline, (candidate, list(candidate.info.variants)))
        self._groups = build_groups(self._paired_results)
        self._sequential_test: SequentialTest | None = None
        self._sampling = Sampling()
        self.stop_reasons: list[VerdictReason] = []

    async def resample(self, sample_budget: int) -> None:
        """Run up to `sample_budget` extra trials, until the sequential test has decided every hypothesis."""
        paired_results = self._paired_results
        cost_limit = self._plan.run_context.cost_limit
        spent_before = cost_limit.spent
        progress = Progress(0)
        with self._old.open_trial_lookup() as old, self._new.open_trial_lookup() as new:
            resampler = Resampler(paired_results, self._plan.suites, old, new, progress)
            if hypotheses := build_hypotheses(self._groups, paired_results, read_acceptances(self._new.info)):
                test = build_sequential_test(paired_results, hypotheses, resampler.renewable, resampler.settled)
                self._sequential_test = test
                if any(find_blocking_conditions(paired_results)):
                    sample_budget = 0  # more samples cannot fix errors or insufficient overlap
                unit_costs = paired_results.unit_sizes.astype(float)
                try:
                    async with report_progress(self._plan.options.watcher.confirming, progress):
                        while sample_counts := test.plan_next_round(sample_budget - progress.total, unit_costs):
                            await resampler.run_round(*sample_counts, test.weight)
                except RunStoppedError as error:
                    self._record_stop(test, error)
        self._sampling = resampler.summarize(cost_limit.spent - spent_before)

    def _record_stop(self, test: SequentialTest, error: RunStoppedError) -> None:
        test.stop()
        if error.kind != "budget" or "inconclusive" in test.decisions:
            message = self._plan.run_context.secrets.scrub(f"Sampling stopped: {error}")
            self.stop_reasons.append(VerdictReason("inconclusive", message, "Fix the cause and rerun the gate."))

    def build_verdict(self, accept: str | None) -> Comparison:
        """Return the comparison. With `accept`, record its regressions as accepted and decide again."""
        decisions = get_decisions(self._sequential_test)
        comparison = self._build_comparison(decisions)
        if accept and comparison.verdict == "regression" and not any(find_blocking_conditions(self._paired_results)):
            acceptances = record_acceptances(comparison, self._new.info, accept)
            acceptances_by_group = {acceptance.group_key: acceptance for acceptance in acceptances}
            for group in self._groups:
                if acceptance := acceptances_by_group.get(group.key):
                    group.acceptance = acceptance
                    for index in group.hypothesis_indexes:
                        decisions[index] = "pass"
            comparison = self._build_comparison(decisions)
        return attach_all_outputs(comparison, self._old, self._new)

    def _build_comparison(self, decisions: Sequence[Decision]) -> Comparison:
        return build_comparison(
            self._paired_results, self._groups, decisions, sampling=self._sampling, stop_reasons=self.stop_reasons
        )
