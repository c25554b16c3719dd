"""Executes a `RunPlan`: creates or resumes the stored run, runs its trials, and records its final status."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import groupby
from time import monotonic, time

from msgspec.structs import replace

from goldgate.core.directories import format_path
from goldgate.core.errors import RunStoppedError, StoreError
from goldgate.core.plan import MODEL_CONCURRENCY
from goldgate.core.records import Result, RunInfo, Trial, Verdict
from goldgate.evaluation.planning import RunPlan
from goldgate.evaluation.redacted_trials import StoredTrial
from goldgate.evaluation.report_guard import ReportGuard
from goldgate.evaluation.run import Run
from goldgate.evaluation.run_info import build_run_info
from goldgate.evaluation.runner import Progress, Runner, StoredTrialFinder
from goldgate.results.store.connection import create_home, translate_store_errors
from goldgate.results.store.file_lock import RunLock
from goldgate.results.store.runs import StoredRun, create_temporary_store
from goldgate.results.store.scrubbing import scrub_cache, scrub_run
from goldgate.results.store.writer import OutputCache, TrialWriter

_PROGRESS_INTERVAL_SECONDS = 0.1


async def execute_plan(
    plan: RunPlan, report_guard: ReportGuard, *, info: RunInfo | None = None, resumed_run: StoredRun | None = None
) -> Run:
    """Run the trials of `plan`, store them, and write its reports.

    `info` defaults to `build_run_info(plan)`. With `resumed_run`, that run is continued and none is created.
    A run that stops early is returned with its stop reason.
    """
    watcher = plan.options.watcher
    notes = plan.run_context.notes
    executor = _PlanExecutor(plan, info or build_run_info(plan), resumed_run)
    run = Run(executor.stored_run)
    with _open_stored_trials(plan, resumed_run) as find_stored_trial:
        report_guard.invalidate_remaining(plan.outputs)
        notes.report_new(watcher.note)
        watcher.started(run)
        try:
            await executor.execute(find_stored_trial)
        finally:
            notes.report_new(watcher.note)
            if run.info.status != "running":
                _write_reports(run, plan, report_guard)
    return run


@contextlib.asynccontextmanager
async def report_progress(listener: Callable[[Progress], None], progress: Progress) -> AsyncIterator[None]:
    """Pass `progress` to `listener` periodically inside the `with` block, and once on exit."""

    async def report_periodically() -> None:
        while True:
            listener(progress)
            await asyncio.sleep(_PROGRESS_INTERVAL_SECONDS)

    reporter = asyncio.create_task(report_periodically())
    try:
        yield
    finally:
        reporter.cancel()
        listener(progress)


@contextlib.contextmanager
def _open_stored_trials(plan: RunPlan, resumed_run: StoredRun | None) -> Iterator[StoredTrialFinder | None]:
    """Yield the lookup of the trials that need no call: those of the run that is resumed or rescored."""
    if resumed_run:
        with resumed_run.open_trial_lookup() as lookup:
            yield lookup.find_trial
    elif plan.rescore_input:
        case_indexes = plan.rescore_input.case_indexes
        with plan.rescore_input.run.open_trial_lookup() as lookup:

            def find_unscored_trial(case_index: int, repeat: int, variant_index: int) -> StoredTrial | None:
                stored_trial = lookup.find_trial(case_indexes[case_index], repeat, variant_index)
                return stored_trial and (stored_trial[0], None)

            yield find_unscored_trial
    else:
        yield None


def _write_reports(run: Run, plan: RunPlan, report_guard: ReportGuard) -> None:
    for path in plan.outputs:
        if report_guard.is_reserved(path):
            continue  # `record_baseline` writes it only if the run is usable as a baseline
        if run.info.status != "complete" and report_guard.is_protected(path):
            plan.options.watcher.note(
                f"{format_path(path)} is an input or a baseline, so the incomplete run did not replace it."
            )
        else:
            run.write(path)


class _PlanExecutor:
    """Writes one stored run. It holds the run's lock from construction until `execute` returns."""

    def __init__(self, plan: RunPlan, info: RunInfo, resumed_run: StoredRun | None) -> None:
        self._plan = plan
        self._secrets = plan.run_context.secrets
        # A run that is not kept lives in a temporary store, and still uses the project's cache.
        is_temporary = not plan.write and resumed_run is None
        store = create_temporary_store() if is_temporary else plan.options.store
        self._separate_cache_store = plan.options.store if is_temporary and plan.options.cache else None
        self._lock = RunLock(store.home, info.id)
        with translate_store_errors(store.path):
            create_home(store.home)
            if not self._lock.acquire(timeout=0.5):
                raise StoreError(f"run {info.id} is still running in another process.", hint="Wait for it, or stop it.")
        self._secrets.add_variables(info.overrides.vars)
        self._secrets_revision = self._secrets.revision
        self._start_time = time()
        self.stored_run = resumed_run or store.create(info, self._secrets)
        if resumed_run:
            self._reopen_run(info)

    def _reopen_run(self, info: RunInfo) -> None:
        """Mark the resumed run as running, and charge its earlier trials to the cost limit."""
        run = self.stored_run
        cost_limit = self._plan.run_context.cost_limit
        run.delete_errored_trials(all_errors=self._plan.options.retry_errors)
        run.update(replace(info, status="running", stop_kind=None, stop_reason=None), self._secrets)
        for outcome in run.iter_outcomes():
            call_cost = 0.0 if outcome.measures.cached else outcome.measures.cost or 0.0
            cost_limit.spent += call_cost + outcome.measures.scoring_cost
            cost_limit.max_earlier_call_cost = max(cost_limit.max_earlier_call_cost, call_cost)
        cost_limit.spent = max(cost_limit.spent, info.charged)  # a stop can interrupt a trial that was already charged

    async def execute(self, find_stored_trial: StoredTrialFinder | None) -> None:
        """Run the trials. However this ends, finished trials are committed and the run's status records the cause."""
        start_time = monotonic()
        stop_error: RunStoppedError | None = RunStoppedError("It was interrupted.", "interrupted")
        try:
            self._store_cases()
            await self._run_trials(find_stored_trial)
            stop_error = None
        except RunStoppedError as error:
            stop_error = error
        except StoreError:
            self._lock.release()  # nothing more can be written, and an unlocked run reads as interrupted
            raise
        finally:
            if self._lock.is_acquired:
                self._finish_run(stop_error, monotonic() - start_time)

    def _store_cases(self) -> None:
        suites = self._plan.suites
        if self.stored_run.count_cases() < sum(suite.info.cases for suite in suites):
            indexed_cases = (
                (case_index, suite_index, case)
                for suite_index, suite in enumerate(suites)
                for case_index, case in enumerate(suite.cases, suite.first_case_index)
            )
            self.stored_run.add_cases(indexed_cases, self._secrets)

    async def _run_trials(self, find_stored_trial: StoredTrialFinder | None) -> None:
        run = self.stored_run
        suites = self._plan.suites
        progress = Progress(sum(suite.info.trials for suite in suites))
        with (
            contextlib.closing(TrialWriter(run.store.path, run.key, self._secrets)) as writer,
            self._attach_cache(writer),
        ):

            def save_trial(trial: Trial, verdict: Verdict | None) -> None:
                self._register_secrets(trial)
                writer.add(trial, verdict)

            async with report_progress(self._plan.options.watcher.progress, progress):
                await Runner(run.info.id, save_trial, progress, find_stored_trial).run(suites)
            if progress.counts["not_run"]:
                await self._compare_variants(writer)
            for suite_index, suite in enumerate(suites):
                if suite.after_all:
                    writer.flush()
                    results = (
                        result for result in run.iter_results() if result.trial.request.variant.suite == suite_index
                    )
                    await suite.after_all(run.info.id, results)

    def _register_secrets(self, trial: Trial) -> None:
        request = trial.request
        if request.changes:
            self._secrets.add_variables(request.changes.metadata)
        if trial.output:
            self._secrets.add_variables(trial.output.metadata)
            if request.case.steps and request.case.steps.store_as:
                self._secrets.add_variables({request.case.steps.store_as: trial.output.value})

    @contextlib.contextmanager
    def _attach_cache(self, writer: TrialWriter) -> Iterator[None]:
        """Attach the output cache to the run context. It shares `writer` unless it is in a separate store."""
        store = self._separate_cache_store or self.stored_run.store
        with contextlib.ExitStack() as stack:
            if self._separate_cache_store:
                stack.enter_context(store.open())
                writer = stack.enter_context(contextlib.closing(TrialWriter(store.path, 0, self._secrets)))
            with self._plan.run_context.cache.attach(OutputCache(store.path, writer, self._plan.cache_ttl_seconds)):
                yield

    async def _compare_variants(self, writer: TrialWriter) -> None:
        """Finish the checks that need a case's outputs from every variant."""
        writer.flush()
        groups = groupby(
            self._iter_unmasked_results(), lambda result: (result.trial.request.case_index, result.trial.request.repeat)
        )
        candidate_lists = (list(group) for _, group in groups)

        async def run_worker() -> None:
            for candidates in candidate_lists:
                if any(candidate.status == "not_run" and candidate.verdict.scores for candidate in candidates):
                    scorer = self._plan.suites[candidates[0].trial.request.variant.suite].scorer
                    for result in await scorer.compare_variants(candidates):
                        writer.add(result.trial, result.verdict)

        errors = await asyncio.gather(*(run_worker() for _ in range(MODEL_CONCURRENCY)), return_exceptions=True)
        if error := next(filter(None, errors), None):
            raise error

    def _iter_unmasked_results(self) -> Iterator[Result]:
        """Yield the stored results with their planned cases, whose variables and judge keys are not masked."""
        planned_cases = (
            entry for suite in self._plan.suites for entry in enumerate(suite.cases, suite.first_case_index)
        )
        case_index, case = next(planned_cases)
        for result in self.stored_run.iter_results():
            request = result.trial.request
            while case_index < request.case_index:
                case_index, case = next(planned_cases)
            request = replace(request, case=request.changes.apply(case) if request.changes else case)
            yield replace(result, trial=replace(result.trial, request=request))

    def _finish_run(self, stop_error: RunStoppedError | None, elapsed_seconds: float) -> None:
        run = self.stored_run
        run_context = self._plan.run_context
        info = replace(
            run.info,
            status="stopped" if stop_error else "complete",
            stop_kind=stop_error.kind if stop_error else None,
            stop_reason=str(stop_error) if stop_error else None,
            charged=run_context.cost_limit.spent,
            seconds=round(run.info.seconds + elapsed_seconds, 3),
            notes=tuple(dict.fromkeys([*run.info.notes, *run_context.notes])),
        )
        try:
            run.update(info, self._secrets)
            if self._secrets.revision != self._secrets_revision:
                scrub_run(run, self._secrets)
                scrub_cache(self._separate_cache_store or run.store, self._secrets, self._start_time)
        finally:
            self._lock.release(delete_file=True)
