"""The run-level figures of the dashboard and the HTML report, small enough to cache."""

from collections import Counter

import numpy as np
from msgspec import Struct

from goldgate.core.failure_causes import PROBLEM_STATUSES, get_failure_causes
from goldgate.core.outcome import flatten_scores
from goldgate.core.values import truncate_text
from goldgate.results.store import case_queries
from goldgate.results.store.runs import StoredRun
from goldgate.results.summary import Summary, VariantSummary
from goldgate.stats.agreement import compute_wilson_interval
from goldgate.stats.intervals import compute_clustered_interval
from goldgate.stats.samples import FloatArray

Interval = tuple[float, float]
_MAX_LISTED = 200


class Uncertainty(Struct, frozen=True):
    """95% intervals over the choice of cases. The repeats of a case, and a conversation's turns, count as one."""

    pass_rate: Interval | None
    mean_score: Interval | None


class Cause(Struct, frozen=True):
    suite: int
    name: str
    trials: int
    example: str


class RubricUsage(Struct, frozen=True):
    suite: int
    key: str
    """The hash of its text and its judges."""
    name: str
    trials: int


class RunOverview(Struct, frozen=True):
    summary: Summary
    uncertainty: list[Uncertainty]
    """One entry for each variant."""
    causes: list[Cause]
    """Most frequent first."""
    rubrics: list[RubricUsage]
    """Most frequent first."""


def _compute_uncertainty(variant_summary: VariantSummary, clusters: FloatArray) -> Uncertainty:
    if variant_summary.overall.pass_rate is None:
        return Uncertainty(None, None)
    _, weights, scored_weights, points = clusters[clusters[:, 0] == variant_summary.variant.index].T
    effective_case_count = round(weights.sum() ** 2 / (weights @ weights))  # Kish's effective number
    low, high = compute_wilson_interval(variant_summary.overall.pass_rate, effective_case_count)
    has_score = scored_weights > 0
    scored_weights = scored_weights[has_score]
    points = points[has_score]
    score = (
        compute_clustered_interval(points / scored_weights, scored_weights, np.arange(len(scored_weights)))
        if len(scored_weights)
        else None
    )
    if score and 0 <= (variant_summary.overall.mean_score or 0) <= 1:
        score = max(0.0, score[0]), min(1.0, score[1])
    return Uncertainty((max(0.0, low), min(1.0, high)), score)


def _count_failure_causes(run: StoredRun) -> list[Cause]:
    trials: Counter[tuple[int, str]] = Counter()
    examples: dict[tuple[int, str], str] = {}
    for result in run.iter_results(PROBLEM_STATUSES):
        for name, reason in get_failure_causes(result).items():
            key = (result.trial.request.variant.suite, name)
            trials[key] += 1
            examples.setdefault(key, reason)
    return [Cause(*key, count, truncate_text(examples[key], 300)) for key, count in trials.most_common(_MAX_LISTED)]


def _count_rubric_usage(run: StoredRun) -> list[RubricUsage]:
    trials = Counter(
        (result.trial.request.variant.suite, score.rubric, score.metric or score.name)
        for result in run.iter_results(["passed", "failed", "scorer_error"])
        for score in flatten_scores(result.verdict.scores)
        if score.rubric
    )
    return [RubricUsage(*key, count) for key, count in trials.most_common(_MAX_LISTED)]


def build_overview(run: StoredRun, summary: Summary) -> RunOverview:
    clusters = np.array(case_queries.query_cluster_totals(run), dtype=float).reshape(-1, 4)
    uncertainty = [_compute_uncertainty(variant_summary, clusters) for variant_summary in summary.variants]
    return RunOverview(
        summary, uncertainty, _count_failure_causes(run), _count_rubric_usage(run) if summary.spend.judges else []
    )
