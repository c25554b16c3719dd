"""Gate rule: how drops, limit violations and blocking conditions combine into one verdict."""

from collections.abc import Sequence
from typing import NamedTuple

from goldgate.regression.gate_conditions import VerdictReason
from goldgate.regression.paired_results import PairedResults
from goldgate.regression.sequential_test import Decision


class GateOutcome(NamedTuple):
    """`confirmed_regressions` is the prefix of `reasons` that makes the verdict `regression`."""

    verdict: Decision
    reasons: list[VerdictReason]
    confirmed_regressions: list[VerdictReason]


def combine_decisions(decisions: Sequence[Decision]) -> Decision:
    """Return the most severe of `decisions`."""
    if "regression" in decisions:
        return "regression"
    return "inconclusive" if "inconclusive" in decisions else "pass"


def decide_verdict(
    paired_results: PairedResults,
    *,
    drops: Sequence[VerdictReason],
    limit_violations: Sequence[VerdictReason],
    blocking_conditions: Sequence[VerdictReason],
) -> GateOutcome:
    """Return `regression` if one is confirmed, `pass` if cases were compared without findings, else `inconclusive`."""
    candidate = paired_results.new
    has_unusable_judge = any(metrics.unusable for metrics in candidate.trials.measures)
    errored_cases = {case for reason in blocking_conditions for case in reason.cases}
    confirmed: list[VerdictReason] = []
    if candidate.info.status == "complete" and not has_unusable_judge:
        # An error counts as a failure, so a drop that errors could explain is inconclusive, not a regression.
        confirmed = [
            reason
            for reason in (*drops, *limit_violations)
            if reason.verdict == "regression"
            and errored_cases.isdisjoint(reason.cases)
            and (reason.cases or not errored_cases)
        ]
    if blocking_conditions:  # these, not noise, are then the cause of an inconclusive drop
        drops = [reason for reason in drops if reason.verdict == "regression"]
    unconfirmed = [reason for reason in (*drops, *limit_violations) if reason not in confirmed]
    reasons = [*confirmed, *blocking_conditions, *unconfirmed]
    if confirmed:
        return GateOutcome("regression", reasons, confirmed)
    has_compared_cases = len(paired_results.weights) > 0
    return GateOutcome("pass" if has_compared_cases and not reasons else "inconclusive", reasons, confirmed)
