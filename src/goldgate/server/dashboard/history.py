"""Stored runs over time: the timeline of each suite, and the runs that need attention."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from goldgate.core import VERSION
from goldgate.core.errors import StoreError
from goldgate.core.hashing import compute_hash
from goldgate.core.records import SuiteInfo
from goldgate.regression.compare import find_gate_verdict, get_cached_comparison, select_variants
from goldgate.regression.comparison import Comparison
from goldgate.results.overview import RunOverview, build_overview
from goldgate.results.store import verdicts
from goldgate.results.store.runs import RunStore, StoredRun
from goldgate.results.summary import VariantSummary, build_status_counts, summarize_run

_decode_overview = msgspec.json.Decoder(RunOverview).decode


def load_overviews(runs: Sequence[StoredRun]) -> list[RunOverview]:
    """Return the overview of each of `runs`, which must belong to one store.

    The overview of an ended run is cached in the store until the run or Goldgate's version changes.
    """
    fingerprints = [compute_hash(VERSION, run.state, run.info.rescored_from) for run in runs]
    cached_overviews = verdicts.load_overviews(runs[0].store, fingerprints) if runs else {}

    def load_overview(run: StoredRun, fingerprint: str) -> RunOverview:
        with suppress(KeyError, msgspec.ValidationError):
            return _decode_overview(cached_overviews[fingerprint])
        overview = build_overview(run, summarize_run(run.info, run.iter_outcomes()))
        if run.info.status != "running":
            with suppress(StoreError):  # The page must still render if the disk is full.
                verdicts.save_overview(run.store, run.key, fingerprint, overview)
        return overview

    return list(map(load_overview, runs, fingerprints, strict=True))


@dataclass(frozen=True)
class TimelineEntry:
    """One suite in one run. `changes` lists how its cases or checks differ from the previous whole run."""

    run: StoredRun
    overview: RunOverview
    suite_index: int
    changes: list[str]

    @property
    def suite(self) -> SuiteInfo:
        return self.run.info.suites[self.suite_index]

    @property
    def rubric_keys(self) -> set[str]:
        return {rubric.key for rubric in self.overview.rubrics if rubric.suite == self.suite_index}

    @property
    def variant_summaries(self) -> list[VariantSummary]:
        return [summary for summary in self.overview.summary.variants if summary.variant.suite == self.suite_index]


def _describe_changes(previous: TimelineEntry, current: TimelineEntry) -> Iterator[str]:
    # A column of recorded outputs that a run does not use counts among its inputs.
    has_same_output_column = previous.suite.answers == current.suite.answers
    if previous.suite.golden_version != current.suite.golden_version and has_same_output_column:
        yield f"goldens {current.suite.golden_version}" if current.suite.goldens else "cases changed"
    if previous.rubric_keys - current.rubric_keys and current.rubric_keys - previous.rubric_keys:
        yield "judge changed"
    elif previous.suite.checks != current.suite.checks:
        yield "checks changed"


def build_timelines(runs: Sequence[StoredRun]) -> dict[str, list[TimelineEntry]]:
    """Return the ended runs of each suite name, oldest first. `runs` must be newest first.

    The most recently run suite is the first key.
    """
    ended_runs = [run for run in runs if run.info.status != "running"]
    timelines: defaultdict[str, list[TimelineEntry]] = defaultdict(list)
    last_whole_entries: dict[str, TimelineEntry] = {}
    for run, overview in reversed(list(zip(ended_runs, load_overviews(ended_runs), strict=True))):
        for suite_index, suite in enumerate(run.info.suites):
            entry = TimelineEntry(run, overview, suite_index, changes=[])
            timelines[suite.name].append(entry)
            if run.info.is_whole(allow_variant_filters=True):
                entry.changes.extend(_describe_changes(last_whole_entries.get(suite.name, entry), entry))
                last_whole_entries[suite.name] = entry
    return dict(sorted(timelines.items(), key=lambda item: -item[1][-1].run.key))


@dataclass(frozen=True)
class RunAlert:
    """A run that needs attention. `comparison` is None if the run stopped or had errors."""

    run: StoredRun
    comparison: Comparison | None = None
    is_gated: bool = False


def find_previous_run(run: StoredRun, runs: Iterable[StoredRun]) -> StoredRun | None:
    """Return the newest whole run before `run` that has the same suites. `runs` must be newest first."""
    suite_names = {suite.name for suite in run.info.suites}
    earlier_runs = (other for other in runs if other.key < run.key and other.info.is_whole(allow_variant_filters=True))
    return next((other for other in earlier_runs if {suite.name for suite in other.info.suites} == suite_names), None)


def find_alerts(store: RunStore, runs: Sequence[StoredRun]) -> list[RunAlert]:
    """Return the alerts of each suite, regressions first.

    They are its last gate unless that passed, and a later run that stopped, had errors, or regressed from the
    previous run.
    """
    gated_run_ids = verdicts.list_gated_run_ids(store)
    alerts: list[RunAlert] = []
    seen_suites: set[str] = set()
    seen_gated_suites: set[str] = set()
    for run in runs:
        if run.info.status == "running":
            continue
        suite_names = {suite.name for suite in run.info.suites}
        counts = build_status_counts(run.count_statuses())
        if run.info.id in gated_run_ids:
            verdict = find_gate_verdict(store, run.info.id) if suite_names - seen_gated_suites else None
            if verdict is not None and not verdict:  # A `Comparison` is true if it passed.
                alerts.append(RunAlert(run, verdict, is_gated=True))
            seen_gated_suites |= suite_names
        elif suite_names <= seen_suites:
            continue
        elif run.info.status != "complete" or counts.target_error or counts.scorer_error:
            alerts.append(RunAlert(run))
        elif not run.info.is_whole(allow_variant_filters=True):
            continue
        elif previous_run := find_previous_run(run, runs):
            comparison = get_cached_comparison(select_variants(previous_run, ""), select_variants(run, ""))
            if comparison.verdict == "regression":
                alerts.append(RunAlert(run, comparison))
        seen_suites |= suite_names
    return sorted(alerts, key=lambda alert: alert.comparison is None or alert.comparison.verdict != "regression")
