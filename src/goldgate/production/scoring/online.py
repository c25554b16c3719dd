"""Online scoring: a suite's reference-free checks, applied to the stored sample."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from msgspec import Struct

from goldgate.core.directories import StrPath
from goldgate.core.errors import StoreError, SuiteError
from goldgate.core.plan import MODEL_CONCURRENCY
from goldgate.core.records import Score
from goldgate.evaluation.invocation import resolve_options
from goldgate.evaluation.planning import open_run_context, read_sources
from goldgate.formats.source_location import SourceLocation
from goldgate.production.scoring.checks import OnlineChecks
from goldgate.production.settings import SETTINGS_FILE, ProductionSettings, load_settings
from goldgate.production.storage import queries, sample
from goldgate.production.storage.daily_cost import DailyBudget, get_cost_today
from goldgate.production.storage.lookup import TimeSpec, build_trace_filter
from goldgate.production.storage.queries import StoredTrace
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace_inputs import parse_input_templates
from goldgate.results.store.file_lock import RunLock
from goldgate.runtime.event_loop import run_sync
from goldgate.suites.discovery import find_default_suite
from goldgate.suites.loader import load_checks
from goldgate.suites.sources import SuiteLike

_PAGE_SIZE = 256


class SuiteScores(Struct, frozen=True):
    """`scored` counts the traces that this call scored. `checks` cover all stored scores of the period."""

    suite: str
    apps: list[str]
    scored: int
    waiting: int
    checks: list[sample.ScoreTotals]
    left_out: list[str]
    stopped: str | None
    notes: list[str]

    @property
    def complete(self) -> bool:
        return not self.stopped and all(check.passed + check.failed > check.errors for check in self.checks)


class OnlineScores(Struct, frozen=True):
    """Costs are in US dollars."""

    complete: bool
    """Nothing stopped the scoring, and every check has more verdicts than errors."""
    suites: list[SuiteScores]
    cost: float
    spent_today: float
    max_cost_per_day: float


@dataclass(frozen=True)
class _ScoringJob:
    store: TraceStore
    settings: ProductionSettings
    start: float
    stored_before: float
    retry_errors: bool
    overrides_configured_suite: bool


async def ascore(
    suite: SuiteLike | None = None,
    *,
    app: str | None = None,
    since: TimeSpec = None,
    retry_errors: bool = False,
    settle_seconds: float = 0.0,
    settings: ProductionSettings | None = None,
    home: StrPath | None = None,
) -> OnlineScores:
    """Add the missing scores to each sampled trace, newest first, until done or the daily cost limit is reached.

    `suite` defaults to those in the settings, and then to the one in the current directory. Traces stored in the last
    `settle_seconds` are skipped.
    """
    settings = settings or load_settings()
    with TraceStore(home) as store:
        lock = RunLock(store.home, "scoring")
        if not lock.acquire(timeout=1):
            raise StoreError("another process is scoring this sample.", hint="Wait for it, or stop it.")
        try:
            initial_cost = get_cost_today(store)
            start = build_trace_filter(app, since).start or 0.0
            overrides_configured_suite = bool(suite and (settings.online.suite or settings.online.apps))
            job = _ScoringJob(
                store=store,
                settings=settings,
                start=start,
                stored_before=time.time() - settle_seconds,
                retry_errors=retry_errors,
                overrides_configured_suite=overrides_configured_suite,
            )
            results = [
                await _score_suite(job, *assignment) for assignment in _assign_suites(store, settings, suite, app)
            ]
        finally:
            lock.release()
        spent_today = get_cost_today(store)
    return OnlineScores(
        complete=all(result.complete for result in results),
        suites=results,
        cost=max(0.0, spent_today - initial_cost),
        spent_today=spent_today,
        max_cost_per_day=settings.online.max_cost_per_day,
    )


def score(
    suite: SuiteLike | None = None,
    *,
    app: str | None = None,
    since: TimeSpec = None,
    retry_errors: bool = False,
    settings: ProductionSettings | None = None,
    home: StrPath | None = None,
) -> OnlineScores:
    """Run `ascore` synchronously, for scripts and notebooks."""
    return run_sync(ascore(suite, app=app, since=since, retry_errors=retry_errors, settings=settings, home=home))


def _assign_suites(
    store: TraceStore, settings: ProductionSettings, suite: SuiteLike | None, app: str | None
) -> Iterator[tuple[SuiteLike, dict[int, str]]]:
    """Yield each suite with the series that it scores, as app names by series key."""
    series = sample.find_series(store, app)
    suites_by_app = {} if suite else settings.online.apps
    configured_apps = [name for name in suites_by_app if app in (None, name)]
    default_suite = suite or settings.online.suite
    if not default_suite and not configured_apps:
        default_suite = find_default_suite()
        if not default_suite:
            raise SuiteError(
                "no suite is named to score with.", hint=f"Name one here, or as `online.suite` in {SETTINGS_FILE}."
            )
    for name in configured_apps:
        yield suites_by_app[name], {key: series_app for key, series_app in series.items() if series_app == name}
    other_series = {key: series_app for key, series_app in series.items() if series_app not in suites_by_app}
    if default_suite and (other_series or not configured_apps):
        yield default_suite, other_series


async def _score_suite(job: _ScoringJob, suite: SuiteLike, series: dict[int, str]) -> SuiteScores:
    store = job.store
    series_keys = list(series)
    options = resolve_options({"home": store.home})
    source, *others = read_sources(options, [suite])
    if others:
        raise SuiteError(f"{suite} holds several suites, and one scores an app.", hint="Name its file.")
    budget = DailyBudget(store, job.settings.online.max_cost_per_day)
    async with open_run_context(options, cost_limit=budget) as run_context:
        plan = await load_checks(source, options, run_context)
        with SourceLocation(source.path, ("defaultTest",)):
            checks = OnlineChecks(plan, parse_input_templates(job.settings.input_template))
        names = list(checks.versions)
        for name in sorted(sample.update_check_versions(store, series_keys, checks.versions)):
            run_context.add_note(f"`{name}` has changed, so its earlier scores are kept apart as `{name}@VERSION`.")
        if not job.overrides_configured_suite:
            sample.set_active_checks(store, series_keys, names)
        if job.retry_errors:
            sample.delete_error_scores(store, series_keys, names)
        due_keys = sample.find_unscored_keys(store, series_keys, names, job.start, job.stored_before)
        scored_count = await _score_traces(store, checks, due_keys, plan.context.concurrency or MODEL_CONCURRENCY)
        waiting_keys = sample.find_unscored_keys(store, series_keys, names, job.start, time.time()) if due_keys else []
        stop_error = next(iter(checks.stop_errors.values()), None)
        return SuiteScores(
            suite=source.name,
            apps=sorted(set(series.values())),
            scored=scored_count,
            waiting=len(waiting_keys),
            checks=[sample.query_score_totals(store, series_keys, name, job.start) for name in names],
            left_out=checks.exclusions,
            stopped=run_context.secrets.scrub(budget.explain(stop_error)) if stop_error else None,
            notes=list(run_context.notes),
        )


async def _score_traces(store: TraceStore, checks: OnlineChecks, keys: Sequence[int], concurrency: int) -> int:
    def iter_due_traces() -> Iterator[StoredTrace]:
        for start in range(0, len(keys), _PAGE_SIZE):
            active_names = [name for name in checks.versions if name not in checks.stop_errors]
            if not active_names:
                return
            yield from queries.load_traces(
                store, sample.filter_unscored_keys(store, keys[start : start + _PAGE_SIZE], active_names)
            )

    async def run_worker() -> None:
        for stored in due_traces:
            scores = await checks.score(stored.trace, stored.scores) if stored.trace else []
            if scores:
                writer.add(stored, scores)
            await asyncio.sleep(0)  # so that Ctrl-C also cancels checks that never await

    due_traces = iter_due_traces()
    with closing(_ScoreWriter(store)) as writer:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(concurrency, len(keys))):
                    group.create_task(run_worker())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
    return writer.saved_count


class _ScoreWriter:
    """Commits a score that cost money at once, and the others in batches."""

    def __init__(self, store: TraceStore) -> None:
        self._store = store
        self.saved_count = 0
        self._last_flush_time = time.monotonic()
        self._buffer: dict[int, tuple[StoredTrace, list[Score]]] = {}

    def add(self, stored: StoredTrace, scores: list[Score]) -> None:
        self._buffer[stored.key] = stored, scores
        if (
            any(score.cost for score in scores)
            or len(self._buffer) >= _PAGE_SIZE
            or time.monotonic() - self._last_flush_time > 1
        ):
            self.close()

    def close(self) -> None:
        buffered = self._buffer
        self._buffer = {}
        self._last_flush_time = time.monotonic()
        with self._store.transaction():
            for current in queries.load_traces(self._store, list(buffered)):
                stored, scores = buffered[current.key]
                if current.trace == stored.trace:  # a late span may have rewritten it, and it is then due again
                    self._store.put_scores(current.key, scores)
                    self.saved_count += 1
