"""Pass rates, scores, cost and latency of a run, overall and by group."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, get_args

from msgspec import Struct

from goldgate.core.group_names import UNLABELLED, get_group_sort_key
from goldgate.core.outcome import Outcome, TrialMetrics
from goldgate.core.records import CalibrationStatus, RunInfo, Status, Usage, Variant
from goldgate.results.derived_metrics import compute_derived_metrics
from goldgate.results.pass_at_k import PassAtKAccumulator, Reliability

RunVerdict = Literal["passed", "failed", "incomplete"]


class StatusCounts(Struct, frozen=True):
    """Trial counts by status, and the rates derived from them. A rate is None if its denominator is 0."""

    total: int
    passed: int
    failed: int
    target_error: int
    scorer_error: int
    skipped: int
    not_run: int
    pass_rate: float | None
    """The share of trials with checks that are known to have passed. No error can raise it."""
    mean_score: float | None
    """Over trials with a verdict, and target errors as 0."""
    coverage: float | None
    """The share of all trials that have an output and a verdict. For a metric, those that gave it a score."""

    @property
    def covered(self) -> int:
        """The number of trials that `coverage` counts."""
        return round((self.coverage or 0) * self.total)


class UsageSummary(Struct, frozen=True):
    """The tokens, cost and latency of a run's calls. Cached outputs add to `cached` and `saved` only."""

    calls: int
    cached: int
    retries: int
    tokens: Usage
    cost: float | None
    """US dollars, scoring included. None if no call has a known price, and a lower bound if some are `unpriced`."""
    unpriced: int
    judged: int
    """Calls to judges."""
    saved: float
    answer_cost: float | None
    """The original cost of the outputs, cached ones included. None unless all have a price."""
    timed: int
    latency_p50_ms: float | None
    latency_p95_ms: float | None
    flags: dict[str, int]
    """The counts of outputs that were `truncated`, `refused` or `blocked`."""
    judges: list[tuple[str, CalibrationStatus]]
    """Each judged check, with the calibration status of its judge."""


class VariantSummary(Struct, frozen=True):
    variant: Variant
    overall: StatusCounts
    spend: UsageSummary
    categories: dict[str, StatusCounts]
    difficulties: dict[str, StatusCounts]
    metrics: dict[str, StatusCounts]
    derived: dict[str, float | None]
    """The suite's `derivedMetrics`. None where a formula has no value."""
    reliability: list[Reliability]


class VersionSummary(Struct, frozen=True):
    """The variants that have one target and one prompt version, whatever their suite."""

    target: str
    model_version: str | None
    prompt_version: str
    overall: StatusCounts
    metrics: dict[str, StatusCounts]
    derived: dict[str, float | None]
    """The `derivedMetrics` that all of its suites share."""


class Summary(Struct, frozen=True):
    verdict: RunVerdict
    overall: StatusCounts
    spend: UsageSummary
    categories: dict[str, StatusCounts]
    difficulties: dict[str, StatusCounts]
    metrics: dict[str, StatusCounts]
    variants: list[VariantSummary]
    versions: list[VersionSummary] = []
    """Empty unless several suites share a target and a prompt version."""


def build_status_counts(
    counts: Mapping[Status, int],
    points: float = 0.0,
    weights: Mapping[Status, float] | None = None,
    score_only_count: int = 0,
    score_only_weight: float = 0.0,
) -> StatusCounts:
    """Compute rates from `counts`, or from the case `weights` by status if those are passed.

    `score_only_count` and `score_only_weight` cover the `skipped` trials that gave a metric a score but no verdict.
    """
    weight_by_status = defaultdict[Status, float](float, weights or counts)
    total = sum(counts.values())
    judged = counts.get("passed", 0) + counts.get("failed", 0)

    def divide_or_none(numerator: float, denominator: float) -> float | None:
        return numerator / denominator if denominator else None

    return StatusCounts(
        total,
        **{status: counts.get(status, 0) for status in get_args(Status)},
        pass_rate=divide_or_none(
            weight_by_status["passed"],
            sum(weight for status, weight in weight_by_status.items() if status != "skipped"),
        ),
        mean_score=divide_or_none(
            points,
            weight_by_status["passed"]
            + weight_by_status["failed"]
            + weight_by_status["target_error"]
            + score_only_weight,
        ),
        coverage=divide_or_none(judged + score_only_count, total),
    )


def compute_run_verdict(info: RunInfo, overall: StatusCounts) -> RunVerdict:
    if info.status != "complete" or overall.not_run or overall.pass_rate is None:
        return "incomplete"
    required_count = info.required_pass_rate * (overall.total - overall.skipped)
    return "passed" if overall.passed >= required_count - 1e-9 else "failed"


def compute_percentile(sorted_values: Sequence[float], quantile: float) -> float | None:
    """Return the `quantile` (0 to 1) of `sorted_values`, interpolating linearly between the nearest ranks."""
    if not sorted_values:
        return None
    rank = quantile * (len(sorted_values) - 1)
    low = sorted_values[math.floor(rank)]
    high = sorted_values[math.ceil(rank)]
    return low + (high - low) * (rank % 1)


class UsageAccumulator:
    def __init__(self) -> None:
        self.calls = self.cached = self.retries = self.unpriced = self.judged = self.unknown_costs = 0
        self.input = self.output = self.cache_read = self.cache_write = self.reasoning = 0
        self.cost = self.saved = self.answer_cost = 0.0
        self.latencies = array("d")
        self.flags: Counter[str] = Counter()
        self.judges: set[tuple[str, CalibrationStatus]] = set()

    def add(self, measures: TrialMetrics) -> None:
        self.cost += measures.scoring_cost
        self.judged += measures.judged
        self.unpriced += measures.judged_unpriced
        self.answer_cost += measures.cost or 0.0
        self.unknown_costs += measures.answered and measures.cost is None
        if measures.standings:
            self.judges.update(measures.standings.items())
        if measures.flag:
            self.flags[measures.flag] += 1
        if measures.cached:
            self.cached += 1
            self.saved += measures.cost or 0.0
        elif measures.answered:
            self.calls += 1
            self.retries += measures.retries
            self.cost += measures.cost or 0.0
            self.unpriced += measures.cost is None
            if measures.latency_ms is not None:
                self.latencies.append(measures.latency_ms)
            if usage := measures.usage:
                self.input += usage.input
                self.output += usage.output
                self.cache_read += usage.cache_read
                self.cache_write += usage.cache_write
                self.reasoning += usage.reasoning


def sum_usage(accumulators: Sequence[UsageAccumulator]) -> UsageSummary:
    def sum_field(name: str) -> int:
        return sum(getattr(part, name) for part in accumulators)

    latencies = sorted(latency for part in accumulators for latency in part.latencies)
    cost = sum(part.cost for part in accumulators)
    return UsageSummary(
        calls=sum_field("calls"),
        cached=sum_field("cached"),
        retries=sum_field("retries"),
        tokens=Usage(*map(sum_field, Usage.__struct_fields__)),
        cost=None if sum_field("unpriced") and not cost else cost,
        unpriced=sum_field("unpriced"),
        judged=sum_field("judged"),
        saved=sum(part.saved for part in accumulators),
        answer_cost=None if sum_field("unknown_costs") else sum(part.answer_cost for part in accumulators),
        timed=len(latencies),
        latency_p50_ms=compute_percentile(latencies, 0.5),
        latency_p95_ms=compute_percentile(latencies, 0.95),
        flags=dict(sum((part.flags for part in accumulators), Counter())),
        judges=sorted({judge for part in accumulators for judge in part.judges}),
    )


type _Counters = dict[tuple[int, str | None, str | None, Status | Literal["score_only"]], list[float]]
"""Maps (variant index, category or metric, difficulty, status) to [trial count, weight, weighted score]."""

_CATEGORY_COLUMN = 1
_METRIC_COLUMN = 1
_DIFFICULTY_COLUMN = 2


def _count_by_group(counters: _Counters, column: int | None) -> dict[str, StatusCounts]:
    """Group `counters` by the element `column` of their keys, or into one group if `column` is None."""
    counts: defaultdict[str, Counter[Status]] = defaultdict(Counter)
    weights: defaultdict[str, defaultdict[Status, float]] = defaultdict(lambda: defaultdict(float))
    points: defaultdict[str, float] = defaultdict(float)
    score_only_counts: Counter[str] = Counter()
    score_only_weights: defaultdict[str, float] = defaultdict(float)
    for key, (trial_count, weight, weighted_score) in counters.items():
        name = UNLABELLED if column is None else str(key[column] or UNLABELLED)
        status = key[3]
        if status == "score_only":
            status = "skipped"
            score_only_counts[name] += int(trial_count)
            score_only_weights[name] += weight
        counts[name][status] += int(trial_count)
        weights[name][status] += weight
        points[name] += weighted_score
    if column is not None and counts.keys() == {UNLABELLED}:
        return {}
    return {
        name: build_status_counts(
            counts[name], points[name], weights[name], score_only_counts[name], score_only_weights[name]
        )
        for name in sorted(counts, key=get_group_sort_key)
    }


def _count_overall(counters: _Counters) -> StatusCounts:
    return _count_by_group(counters, None).get(UNLABELLED) or build_status_counts({})


def _merge_counters(parts: Iterable[_Counters]) -> _Counters:
    return {key: counter for part in parts for key, counter in part.items()}


def _summarize_versions(
    info: RunInfo, counters: Sequence[_Counters], metrics: Sequence[_Counters], totals: Sequence[Mapping[str, float]]
) -> list[VersionSummary]:
    groups: defaultdict[tuple[str, str | None, str], list[Variant]] = defaultdict(list)
    for variant in info.variants:
        groups[variant.target_label, variant.model_version, variant.prompt_version].append(variant)
    if all(len({variant.suite for variant in group}) == 1 for group in groups.values()):
        return []
    versions = []
    for key, group in groups.items():
        overall = _count_overall(_merge_counters(counters[variant.index] for variant in group))
        first, *others = (info.suites[variant.suite].derived for variant in group)
        shared_formulas = {
            name: formula for name, formula in first.items() if all(other.get(name) == formula for other in others)
        }
        names = {name for variant in group for name in totals[variant.index]}
        sums = {name: sum(totals[variant.index].get(name, 0.0) for variant in group) for name in names}
        versions.append(
            VersionSummary(
                *key,
                overall=overall,
                metrics=_count_by_group(_merge_counters(metrics[variant.index] for variant in group), _METRIC_COLUMN),
                derived=compute_derived_metrics(shared_formulas, {**sums, "__count": overall.total}),
            )
        )
    return versions


def summarize_run(info: RunInfo, outcomes: Iterable[Outcome]) -> Summary:
    counters: list[_Counters] = [defaultdict(lambda: [0, 0.0, 0.0]) for _ in info.variants]
    metrics: list[_Counters] = [defaultdict(lambda: [0, 0.0, 0.0]) for _ in info.variants]
    totals: list[defaultdict[str, float]] = [defaultdict(float) for _ in info.variants]
    usage_accumulators = [UsageAccumulator() for _ in info.variants]
    pass_at_k = [PassAtKAccumulator() for _ in info.variants]
    has_repeats = any(suite.repeats > 1 for suite in info.suites)
    for outcome in outcomes:
        index = outcome.variant
        counter = counters[index][index, outcome.category, outcome.difficulty, outcome.status]
        counter[0] += 1
        counter[1] += outcome.weight
        counter[2] += outcome.weight * (outcome.score or 0.0)
        if has_repeats and outcome.status != "skipped":
            pass_at_k[index].add(outcome.case_index, outcome.weight, passed=outcome.status == "passed")
        usage_accumulators[index].add(outcome.measures)
        for name, (status, score, weight) in outcome.measures.metrics.items() if outcome.measures.metrics else ():
            is_score_only = status == "skipped" and score is not None
            counter = metrics[index][index, name, None, "score_only" if is_score_only else status]
            counter[0] += 1
            counter[1] += outcome.weight
            counter[2] += outcome.weight * (score or 0.0)
            totals[index][name] += (score or 0.0) * weight
            totals[index][f"{name}__count"] += weight

    variants = []
    for index, variant in enumerate(info.variants):
        overall = _count_overall(counters[index])
        variants.append(
            VariantSummary(
                variant=variant,
                overall=overall,
                spend=sum_usage([usage_accumulators[index]]),
                categories=_count_by_group(counters[index], _CATEGORY_COLUMN),
                difficulties=_count_by_group(counters[index], _DIFFICULTY_COLUMN),
                metrics=_count_by_group(metrics[index], _METRIC_COLUMN),
                derived=compute_derived_metrics(
                    info.suites[variant.suite].derived, {**totals[index], "__count": overall.total}
                ),
                reliability=pass_at_k[index].compute_rates(),
            )
        )
    all_counters = _merge_counters(counters)
    overall = _count_overall(all_counters)
    return Summary(
        verdict=compute_run_verdict(info, overall),
        overall=overall,
        spend=sum_usage(usage_accumulators),
        categories=_count_by_group(all_counters, _CATEGORY_COLUMN),
        difficulties=_count_by_group(all_counters, _DIFFICULTY_COLUMN),
        metrics=_count_by_group(_merge_counters(metrics), _METRIC_COLUMN),
        variants=variants,
        versions=_summarize_versions(info, counters, metrics, totals),
    )
