"""The parts of a result that aggregates need, compact enough to scan millions of trials."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.records import CalibrationStatus, Record, RunInfo, Score, Status, Trial, Usage, Verdict

_FLAGS_BY_FINISH_REASON = {"length": "truncated", "refusal": "refused", "content_filter": "blocked"}
_METRIC_STATUSES: dict[bool | None, Status] = {True: "passed", False: "failed", None: "skipped"}

MetricOutcome = tuple[Status, float | None, float]
"""A status, a score, and the weight of the checks behind them. A score-only metric is `skipped` and has a score."""


class TrialMetrics(Record, frozen=True, gc=False):
    answered: bool = False
    cached: bool = False
    latency_ms: float | None = None
    cost: float | None = None
    scoring_cost: float = 0.0
    usage: Usage | None = None
    retries: int = 0
    flag: str | None = None
    """`truncated`, `refused` or `blocked`."""
    metrics: dict[str, MetricOutcome] | None = None
    judged: int = 0
    """The number of judge calls, excluding cache hits."""
    judged_unpriced: int = 0
    off_scale: str | None = None
    """The name of a check that scored outside 0 to 1."""
    unusable: str | None = None
    """The name of a non-informational check whose judge has the calibration status `unusable`."""
    standings: dict[str, CalibrationStatus] | None = None
    """The calibration status of each judged check."""


class Outcome(Struct, frozen=True, gc=False):
    variant: int
    case_index: int
    weight: float
    category: str | None
    difficulty: str | None
    status: Status
    score: float | None
    measures: TrialMetrics


class RunColumns(Struct, frozen=True):
    """A run in columnar form. The fields before `case_indexes` have an entry per case, the rest per scored trial."""

    info: RunInfo
    suites: Sequence[int]
    ids: Sequence[str]
    hashes: Sequence[str]
    checks: Sequence[str]
    categories: Sequence[str | None]
    difficulties: Sequence[str | None]
    weights: Sequence[float]
    conversations: Sequence[str | None]
    only_variants: Sequence[str | None]
    """Each case's `variants`, as JSON."""
    case_indexes: Sequence[int]
    repeats: Sequence[int]
    variants: Sequence[int]
    statuses: Sequence[Status]
    scores: Sequence[float | None]
    measures: Sequence[TrialMetrics]


def get_trial_flag(trial: Trial) -> str | None:
    """Return `truncated`, `refused` or `blocked` if the error or finish reason of `trial` says so."""
    if trial.error and trial.error.kind in _FLAGS_BY_FINISH_REASON.values():
        return trial.error.kind
    return _FLAGS_BY_FINISH_REASON.get(trial.output.finish or "") if trial.output else None


def flatten_scores(scores: Iterable[Score]) -> Iterator[Score]:
    """Yield each score, followed by its members if it is a set."""
    for score in scores:
        yield score
        if score.members:
            yield from flatten_scores(score.members)


def measure_trial(trial: Trial, verdict: Verdict | None) -> TrialMetrics:
    output = trial.output
    flag = get_trial_flag(trial)
    if output:
        trial_metrics = TrialMetrics(
            answered=True,
            cached=output.cached,
            latency_ms=output.latency_ms,
            cost=output.cost,
            usage=output.usage,
            retries=output.retries,
            flag=flag,
        )
    else:
        trial_metrics = TrialMetrics(flag=flag)
    if verdict is None or not (verdict.metrics or any(map(_has_extra_metrics, verdict.scores))):
        return trial_metrics
    scores = list(flatten_scores(verdict.scores))
    calls = [call.reply for score in scores for call in score.judged if not call.reply.cached]
    skipped: dict[str, MetricOutcome] = {
        score.metric: ("skipped", None, 0.0) for score in scores if score.metric and not score.applies
    }
    return replace(
        trial_metrics,
        scoring_cost=sum(score.cost or 0.0 for score in scores),
        metrics=(skipped | compute_named_metrics(verdict)) or None,
        off_scale=next((score.name for score in scores if _is_off_scale(score)), None),
        unusable=next(_find_unusable_checks(verdict.scores), None),
        standings={score.metric or score.name: score.standing for score in scores if score.standing} or None,
        judged=len(calls),
        judged_unpriced=sum(call.cost is None for call in calls),
    )


def _find_unusable_checks(scores: Iterable[Score]) -> Iterator[str]:
    for score in scores:
        if score.informational:
            continue
        if score.standing == "unusable":
            yield score.metric or score.name
        yield from _find_unusable_checks(score.members)


def _has_extra_metrics(score: Score) -> object:
    return (
        score.metric
        or score.parts
        or score.cost
        or score.members
        or score.judged
        or score.standing
        or _is_off_scale(score)
    )


def _is_off_scale(score: Score) -> bool:
    return bool(score.value and score.weight) and not 0 <= (score.value or 0) <= 1


class _MetricInput(Struct, frozen=True, gc=False):
    """One check's contribution to a named metric."""

    value: float | None
    passed: bool | None
    weight: float


def _iter_metric_inputs(scores: Iterable[Score], parent_weight: float = 1.0) -> Iterator[tuple[str, _MetricInput]]:
    """Yield each metric name in `scores` with its input.

    A check of weight 0 cannot fail its case, but has weight 1 in its metric. A part passes at 1, unless it is
    score-only.
    """
    for score in scores:
        weight = parent_weight * (score.weight or 1.0)
        if score.metric and score.applies:
            yield score.metric, _MetricInput(score.value, score.passed, weight)
        for name, value in (score.parts or {}).items():
            if name != score.metric:
                passed = None if value is None or score.score_only_parts else value >= 1
                yield name, _MetricInput(value, passed, weight)
        for name, metric_input in _iter_metric_inputs(score.members, weight):
            if name != score.metric:
                yield name, metric_input


def _combine_verdicts(inputs: Iterable[_MetricInput]) -> bool | None:
    """Return whether every input that has a verdict passed, or None if no input has one."""
    verdicts = [metric_input.passed for metric_input in inputs if metric_input.passed is not None]
    return all(verdicts) if verdicts else None


def compute_named_metrics(verdict: Verdict, *, errors_as_zero: bool = False) -> dict[str, MetricOutcome]:
    """Return the outcome of each named metric. With `errors_as_zero`, a scorer error counts as 0 in the mean."""
    inputs_by_name: dict[str, list[_MetricInput]] = {}
    for name, metric_input in _iter_metric_inputs(verdict.scores):
        inputs_by_name.setdefault(name, []).append(metric_input)
    for name, value in (verdict.metrics or {}).items():  # These replace a metric's score, but not its verdict.
        inputs_by_name[name] = [_MetricInput(value, _combine_verdicts(inputs_by_name.get(name, [])), 1.0)]
    metrics: dict[str, MetricOutcome] = {}
    for name, inputs in inputs_by_name.items():
        weight = sum(metric_input.weight for metric_input in inputs)
        mean = sum((metric_input.value or 0.0) * metric_input.weight for metric_input in inputs) / weight
        if verdict.status == "target_error":
            metrics[name] = "target_error", 0.0, weight
        elif any(metric_input.value is None for metric_input in inputs):
            metrics[name] = "scorer_error", mean if errors_as_zero else None, weight
        else:
            metrics[name] = _METRIC_STATUSES[_combine_verdicts(inputs)], mean, weight
    return metrics
