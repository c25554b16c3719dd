"""Combines scores: within an `assert-set`, within a case, and across variants."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.conversion import convert_strict
from goldgate.core.outcome import flatten_scores
from goldgate.core.records import Case, Check, Result, Score, Verdict
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult, scorer


class RunnableCheck(Protocol):
    """The part of `CompiledCheck` that `run_checks` uses."""

    check: Check

    def build_skipped_score(self, case: Case) -> Score: ...

    async def score(self, scorer_input: ScorerInput) -> Score: ...


def combine_scores(scores: Sequence[Score], threshold: float | None) -> Verdict:
    """Return the verdict and weighted mean of `scores`. Every weighted check must pass, unless `threshold` is set."""
    weighted_sum = 0.0
    total_weight = 0.0
    failure_reasons = []
    counted_scores = [score for score in scores if score.applies and not score.informational]
    for score in counted_scores:
        if score.value is None:
            error_scores = (other for other in counted_scores if other.value is None)
            reason = "; ".join(f"{other.name}: {other.reason}" for other in error_scores)
            return Verdict("scorer_error", None, reason, tuple(scores))
        weighted_sum += score.value * score.weight
        total_weight += score.weight
        if not score.passed and score.weight:
            failure_reasons.append(f"{score.name}: {score.reason}")
    if not total_weight and not all(score.applies for score in scores):
        return Verdict("skipped", None, "no check applies to this output", tuple(scores))
    if not counted_scores:
        return Verdict("skipped", None, "its only checks are informational", tuple(scores))
    if not total_weight:
        return Verdict("skipped", None, "all of its checks have weight 0", tuple(scores))
    mean = weighted_sum / total_weight
    if threshold is not None:
        failure_reasons = (
            [] if mean >= threshold - 1e-12 else [f"scored {mean:.4g}, below {threshold:g}", *failure_reasons]
        )
    return Verdict("failed" if failure_reasons else "passed", mean, "; ".join(failure_reasons), tuple(scores))


async def run_checks(checks: Sequence[RunnableCheck], scorer_input: ScorerInput) -> list[Score]:
    """Score `checks` sequentially, skipping an `onlyIfPassing` check after a weighted failure."""
    scores: list[Score] = []
    for check in checks:
        if check.check.only_if_passing and any(score.weight and score.passed is False for score in scores):
            scores.append(check.build_skipped_score(scorer_input.request.case))
        else:
            scores.append(await check.score(scorer_input))
    return scores


@scorer("assert-set")
async def assert_set(scorer_input: ScorerInput, members: Sequence[RunnableCheck], check: Check) -> ScorerResult:
    """Combine the checks under its own `assert` into one score, as a case does, with its own `threshold`."""
    verdict = combine_scores(await run_checks(members, scorer_input), check.threshold)
    if verdict.status == "skipped":
        return ScorerResult(passed=None, reason=verdict.reason, members=verdict.scores, applies=False)
    passed = None if verdict.score is None else verdict.status == "passed"
    has_missing_input = any(score.missing_input for score in verdict.scores)
    return ScorerResult(
        passed=passed,
        reason=verdict.reason or "its checks passed",
        value=verdict.score,
        missing_input=has_missing_input,
        members=verdict.scores,
    )


class Ranking(Struct, frozen=True, forbid_unknown_fields=True):
    """The `value` of a `max-score` check."""

    method: Literal["average", "sum"] = "average"
    weights: dict[str, float] = {}
    threshold: float | None = None

    def compute_points(self, scores: Sequence[Score]) -> float:
        weighted_values = [
            (score.value or 0.0, self.weights.get(score.name.partition(" ")[0], 1.0))
            for score in flatten_scores(scores)
            if score.applies
        ]
        total = sum(value * weight for value, weight in weighted_values)
        total_weight = sum(weight for _, weight in weighted_values)
        return total if self.method == "sum" or not total_weight else total / total_weight


@scorer("max-score", compares=True)
def max_score(
    scorer_input: ScorerInput,
    value: Annotated[
        Any, ParameterReader(lambda value, context: convert_strict(value, Ranking), "`{method, weights, threshold}`")
    ] = None,
) -> ScorerResult:
    """Pass only the variant of a case that its other checks score highest. A tie goes to the first.

    `method` is `average` or `sum`, `weights` is by check type, and the winner must reach `threshold`.
    """
    raise AssertionError("`rank_by_max_score` decides this check once every variant has an output")


def rank_by_max_score(candidates: Sequence[Result], check: Check, placeholder: Score) -> list[Result]:
    """Return the final results of the pending `candidates`. `placeholder` is the score of `check` in their verdicts."""
    ranking = convert_strict(check.value or {}, Ranking)
    other_scores = [
        [score for score in candidate.verdict.scores if score.fingerprint != placeholder.fingerprint]
        for candidate in candidates
    ]
    points = {
        index: ranking.compute_points(scores)
        for index, scores in enumerate(other_scores)
        if scores and candidates[index].status != "target_error"
    }
    winner = max(points, key=points.__getitem__)
    results = []
    for index, candidate in enumerate(candidates):
        if candidate.status != "not_run" or index not in points:
            continue
        is_winner = index == winner and (ranking.threshold is None or points[index] >= ranking.threshold)
        reason = f"scored {points[index]:.3g}, and the best variant {points[winner]:.3g}"
        score = replace(placeholder, status="scored", value=float(is_winner), passed=is_winner, reason=reason)
        results.append(_finalize_result(candidate, score))
    return results


def apply_judge_choice(candidates: Sequence[Result], choice: Score) -> list[Result]:
    """Return the final results of the pending `candidates`.

    `choice.value` is the winner's index, scaled to 0 to 1. Only the first result keeps the judge's calls and cost.
    """
    winner = round((choice.value or 0.0) * (len(candidates) - 1))
    results: list[Result] = []
    for index, candidate in enumerate(candidates):
        score = (
            choice if choice.value is None else replace(choice, value=float(index == winner), passed=index == winner)
        )
        if candidate.status == "not_run":
            results.append(_finalize_result(candidate, replace(score, cost=None, judged=()) if results else score))
    return results


def _finalize_result(candidate: Result, ranking_score: Score) -> Result:
    """Apply `ranking_score` to `candidate`. The winner keeps its other checks' score, and a loser scores 0."""
    scores = tuple(
        ranking_score if score.fingerprint == ranking_score.fingerprint else score for score in candidate.verdict.scores
    )
    other_scores = [score for score in scores if score is not ranking_score]
    verdict = combine_scores(other_scores if ranking_score.value is not None else scores, candidate.case.threshold)
    if ranking_score.passed is False and ranking_score.weight:
        reasons = [verdict.reason] if verdict.status == "failed" else []
        verdict = Verdict("failed", 0.0, "; ".join([*reasons, f"{ranking_score.name}: {ranking_score.reason}"]))
    elif verdict.status == "skipped":  # No other check has weight, so the ranking decides.
        verdict = combine_scores(scores, candidate.case.threshold)
    return Result(candidate.trial, replace(verdict, scores=scores, metrics=candidate.verdict.metrics))
