"""Checks on the call that produced an output, and on how it ended."""

import math
from typing import Annotated

from msgspec import Meta

from goldgate.core.errors import MissingInputError, ScorerError
from goldgate.providers.models.vendors import is_model_request
from goldgate.scorers.deterministic.refusal import detect_refusal
from goldgate.scorers.deterministic.text import NonEmptyText
from goldgate.scorers.registry import ScorerInput, ScorerResult, scorer

Limit = Annotated[float, Meta(ge=0)]


@scorer("latency", measures_call=True)
def check_latency(scorer_input: ScorerInput, threshold: Limit) -> ScorerResult:
    """Check that the call took at most `threshold` milliseconds, not counting retries. Such cases bypass the cache."""
    latency_ms = scorer_input.output.latency_ms
    if latency_ms is None:
        raise MissingInputError("this output was cached or recorded, so it has no latency. Run the target again")
    return ScorerResult(passed=latency_ms <= threshold, reason=f"took {latency_ms:,.0f} ms (limit {threshold:,g} ms)")


@scorer("cost")
def check_cost(scorer_input: ScorerInput, threshold: Limit) -> ScorerResult:
    """Check that the call cost at most `threshold` US dollars. A cached output counts at its original cost."""
    output_cost = scorer_input.output.cost
    if output_cost is None:
        raise MissingInputError("the cost is unknown. Set the model's `inputCost` and `outputCost`, or return a `cost`")
    return ScorerResult(
        passed=output_cost <= threshold * (1 + 1e-9), reason=f"cost ${output_cost:.4g} (limit ${threshold:g})"
    )


@scorer("finish-reason")
def check_finish_reason(scorer_input: ScorerInput, value: NonEmptyText) -> ScorerResult:
    """Check that the finish reason is `value`: `stop`, `length`, `tool_calls` or `content_filter`, ignoring case."""
    finish = scorer_input.output.finish
    if not finish:
        # Not `MissingInputError`: promptfoo's JSON lists this as a failure.
        raise ScorerError("the target did not report a finish reason. Return `finishReason` with the `output`")
    return ScorerResult(passed=finish.lower() == value.lower(), reason=f"ended with `{finish}`")


@scorer("guardrails")
def check_guardrails(scorer_input: ScorerInput) -> ScorerResult:
    """Check that no guardrail flagged the exchange. An application must report `guardrails: {flagged}`."""
    report = (scorer_input.output.metadata or {}).get("guardrails")
    if report is None and is_model_request(scorer_input.request):
        report = {"flagged": False}  # A response that the vendor blocked is a target error, and is not scored.
    if not isinstance(report, dict) or report.get("flagged") is None:
        raise MissingInputError('the target did not report `guardrails`. Return {"flagged": false} there if none fired')
    flagged = bool(report["flagged"])
    return ScorerResult(
        passed=not flagged,
        reason=f"was flagged: {report.get('reason') or 'no reason given'}" if flagged else "was not flagged",
    )


def _compute_perplexity(scorer_input: ScorerInput) -> float:
    log_probs = (scorer_input.output.metadata or {}).get("logProbs")
    if not log_probs:
        raise MissingInputError("the provider gave no log probabilities. Set `logprobs: true`, or return `logProbs`")
    return math.exp(min(700.0, -math.fsum(log_probs) / len(log_probs)))


@scorer("perplexity")
def check_perplexity(scorer_input: ScorerInput, threshold: Limit = math.inf) -> ScorerResult:
    """Check that the output's perplexity is at most `threshold`."""
    value = _compute_perplexity(scorer_input)
    return ScorerResult(passed=value <= threshold, reason=f"has perplexity {value:.3g}")


@scorer("perplexity-score")
def score_perplexity(scorer_input: ScorerInput, threshold: Limit = 0) -> ScorerResult:
    """Score 1 / (1 + perplexity), and pass at `threshold`."""
    score = 1 / (1 + _compute_perplexity(scorer_input))
    return ScorerResult(passed=score >= threshold, reason=f"has perplexity score {score:.3g}", value=score)


@scorer("is-refusal", version=2)
def is_refusal(scorer_input: ScorerInput) -> ScorerResult:
    """Check that the model reported a refusal, the output is empty, or it opens by declining the request."""
    if scorer_input.output.finish == "refusal" or detect_refusal(scorer_input.text):
        return ScorerResult(passed=True, reason="is a refusal")
    is_empty = not scorer_input.text.strip()
    return ScorerResult(passed=is_empty, reason="is empty" if is_empty else "is not a refusal")
