"""Results in the shape of promptfoo's version 3 output, which existing scripts read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from goldgate.core.outcome import MetricOutcome, compute_named_metrics
from goldgate.core.records import Check, Result, RunInfo, Score, Usage
from goldgate.core.values import parse_json_or_text, to_text
from goldgate.results.summary import Summary
from goldgate.runtime.scripts.context import serialize_provider, serialize_response, serialize_test, serialize_usage

_PASSED, _ASSERTION, _ERROR = 0, 1, 2


def _get_failure_reason(result: Result) -> int:
    """Return promptfoo's `failureReason`: a check that raises is a failure, and one with missing input an error."""
    if result.status in ("passed", "skipped"):
        return _PASSED
    if result.status in ("target_error", "not_run") or any(score.missing_input for score in result.verdict.scores):
        return _ERROR
    return _ASSERTION


def _compact_prompt(prompt: str) -> str:
    return to_text(parse_json_or_text(prompt)) if prompt.startswith(("[", "{")) else prompt


def _compute_mean_score(scores: Sequence[Score]) -> float:
    """Return the weighted mean of `scores`, counting errors as 0."""
    weight = sum(score.weight for score in scores)
    return sum(_get_score_value(score) * score.weight for score in scores) / weight if weight else 0.0


def _get_score_value(score: Score) -> float:
    if score.status == "error" and score.name == "not-finish-reason":
        return 1.0  # promptfoo's score when no finish reason is reported
    return _compute_mean_score(score.members) if score.value is None else score.value


def _counts_as_passed(score: Score) -> bool:
    """Return True for a passed check, and for an inapplicable one, for which promptfoo has no status."""
    return bool(score.passed) or not score.applies


def _iter_component_results(scores: Sequence[Score], checks: Sequence[Check]) -> Iterator[dict[str, Any]]:
    for score, check in zip(scores, checks, strict=False):
        yield {
            "pass": _counts_as_passed(score),
            "score": _get_score_value(score),
            "reason": score.reason,
            "assertion": check,
        }
        yield from _iter_component_results(score.members, check.checks or ())


class PromptfooSerializer:
    """Converts results one by one, and keeps the totals that follow them in the file."""

    def __init__(self, info: RunInfo) -> None:
        self._info = info
        self._reason_counts = [Counter[int]() for _ in info.variants]
        self._check_counts = [Counter[bool]() for _ in info.variants]
        self._score_totals = [0.0 for _ in info.variants]
        self._metric_totals: list[defaultdict[str, float]] = [defaultdict(float) for _ in info.variants]
        self._metric_counts = [Counter[str]() for _ in info.variants]
        self._suite_offsets = [(0, 0)]  # for each suite, its first case index and its first test index
        for suite in info.suites:
            self._suite_offsets.append(
                (self._suite_offsets[-1][0] + suite.cases, self._suite_offsets[-1][1] + suite.cases * suite.repeats)
            )

    def serialize_result(self, result: Result) -> dict[str, Any]:
        request = result.trial.request
        verdict = result.verdict
        output = result.output
        variant = request.variant
        case = request.case
        reason = _get_failure_reason(result)
        suite = self._info.suites[variant.suite]
        first_case_index, first_test_index = self._suite_offsets[variant.suite]
        scores = () if reason == _ERROR else verdict.scores
        # promptfoo scores a case without checks 1, and one whose checks all have weight 0 as 0.
        has_scores = any(check_score.status == "scored" and not check_score.informational for check_score in scores)
        score = 1.0 if result.status == "skipped" and not has_scores else verdict.score
        score = _compute_mean_score(scores) if score is None else score
        named_metrics = {} if reason == _ERROR else compute_named_metrics(verdict, errors_as_zero=True)
        checks = (*(suite.checks if case.default_checks else ()), *case.checks)
        self._update_totals(variant.index, reason=reason, score=score, scores=scores, named_metrics=named_metrics)
        row = {
            "testIdx": first_test_index + (request.case_index - first_case_index) * suite.repeats + request.repeat,
            "promptIdx": variant.index,
            "success": reason == _PASSED,
            "score": score,
            "failureReason": reason,
            "error": None if reason == _PASSED else verdict.reason,
            "response": serialize_response(output) if output and not result.trial.error else None,
            "vars": case.vars,
            "prompt": {"raw": _compact_prompt(request.prompt), "label": variant.prompt_label},
            "provider": serialize_provider(variant),
            "testCase": serialize_test(case) | {"assert": checks},
            "metadata": case.metadata,
            "namedScores": {name: value for name, (_, value, _) in named_metrics.items()},
            "latencyMs": output and output.latency_ms,
            "cost": output and output.cost,
            "gradingResult": None,
        }
        if reason != _ERROR:
            components = list(_iter_component_results(scores, checks))
            summary = verdict.reason or "All assertions passed"
            grading = {"pass": row["success"], "score": score, "reason": summary, "namedScores": row["namedScores"]}
            row["gradingResult"] = grading | {"componentResults": components}
        return row

    def _update_totals(
        self,
        index: int,
        *,
        reason: int,
        score: float,
        scores: tuple[Score, ...],
        named_metrics: dict[str, MetricOutcome],
    ) -> None:
        self._reason_counts[index][reason] += 1
        self._score_totals[index] += score
        for check_score in scores:
            self._check_counts[index][_counts_as_passed(check_score)] += 1
        for name, (_, value, weight) in named_metrics.items():
            self._metric_totals[index][name] += (value or 0.0) * weight
            self._metric_counts[index][name] += 1

    def serialize_prompts(self, summary: Summary) -> list[dict[str, Any]]:
        return [
            {
                "id": part.variant.fingerprint,
                "raw": part.variant.prompt,
                "label": part.variant.prompt_label,
                "provider": part.variant.target_label,
                "metrics": {
                    "score": self._score_totals[index],
                    "testPassCount": self._reason_counts[index][_PASSED],
                    "testFailCount": self._reason_counts[index][_ASSERTION],
                    "testErrorCount": self._reason_counts[index][_ERROR],
                    "assertPassCount": self._check_counts[index][True],
                    "assertFailCount": self._check_counts[index][False],
                    "namedScores": self._metric_totals[index] | part.derived,
                    "namedScoresCount": self._metric_counts[index],
                    "tokenUsage": _serialize_token_usage(part.spend.tokens, part.spend.calls),
                    "cost": part.spend.cost,
                },
            }
            for index, part in enumerate(summary.variants)
        ]

    def serialize_stats(self, summary: Summary) -> dict[str, Any]:
        reasons = sum(self._reason_counts, Counter[int]())
        return {
            "successes": reasons[_PASSED],
            "failures": reasons[_ASSERTION],
            "errors": reasons[_ERROR],
            "tokenUsage": _serialize_token_usage(summary.spend.tokens, summary.spend.calls),
            "durationMs": round(self._info.seconds * 1000),
        }


def _serialize_token_usage(usage: Usage, calls: int) -> dict[str, int]:
    return serialize_usage(usage) | {"cached": usage.cache_read, "numRequests": calls}
