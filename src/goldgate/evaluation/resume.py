"""Finds the run to resume, restores its options, and verifies that its suites have not changed."""

from collections.abc import Sequence

from msgspec.structs import replace

from goldgate.core.errors import StoreError, SuiteError
from goldgate.core.plan import SuitePlan
from goldgate.core.records import RunInfo
from goldgate.evaluation.invocation import ResolvedOptions
from goldgate.evaluation.overrides import restore_overrides
from goldgate.results.store.runs import RunStore, StoredRun
from goldgate.suites.loader import SuiteSource


def find_resumable_run(store: RunStore, reference: str | None, sources: Sequence[SuiteSource]) -> StoredRun:
    """Return the run named by `reference`, or else the newest run of `sources`. Raises `StoreError`.

    A complete run is accepted: resuming it makes no call.
    """
    if reference is not None:
        run = store.find(reference)
        if run.info.rescored_from:
            raise StoreError(
                f"run {run.info.id} is a rescoring.", hint=f"Repeat `goldgate rescore {run.info.rescored_from}`."
            )
        return run
    suite_keys = {(source.name, source.path and str(source.path)) for source in sources}
    for run in store.iter_runs():
        if run.info.rescored_from:
            continue
        if not suite_keys or {(suite.name, suite.path) for suite in run.info.suites} <= suite_keys:
            return run
    raise StoreError(f"there is no run to resume in {store.home}.", hint="Omit --resume to start one.")


def restore_options(options: ResolvedOptions, info: RunInfo) -> ResolvedOptions:
    """Return `options` with the repeats, filters, overrides, cache setting and limits of the run `info`.

    A cost limit that stopped the run is not restored.
    """
    repeat_counts = {suite.repeats for suite in info.suites}
    stored_max_cost = None if info.stop_kind == "budget" else info.max_cost
    return replace(
        options,
        repeat=options.repeat or (repeat_counts.pop() if len(repeat_counts) == 1 else None),
        select=info.selection,
        overrides=restore_overrides(info, options.overrides),
        cache=options.cache and info.cache,
        concurrency=options.concurrency or info.concurrency,
        max_cost=stored_max_cost if options.max_cost is None else options.max_cost,
    )


def get_suite_paths(info: RunInfo) -> list[str]:
    """Return the suite files of the run `info`: none if flags alone defined its suite. Raises `SuiteError`."""
    if info.overrides.providers and info.overrides.tests and info.suites[0].path is None:
        return []
    paths = [suite.path or "" for suite in info.suites]
    if not all(paths):
        raise SuiteError(
            f"run {info.id} was made from Python.", hint="Pass its `Suite` to `goldgate.run` or `goldgate.rescore`."
        )
    return paths


def reject_changed_suites(info: RunInfo, plans: Sequence[SuitePlan]) -> None:
    """Raise `SuiteError` unless `plans` have the suite fingerprints of the run `info`."""
    if [suite.fingerprint for suite in info.suites] != [plan.info.fingerprint for plan in plans]:
        raise SuiteError(
            f"the cases, prompts, providers or checks have changed since run {info.id} began, "
            "and a run cannot mix two versions.",
            hint="Revert the change, or omit --resume to start a new run.",
        )
