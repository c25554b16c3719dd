"""The causes by which trials that did not pass are grouped."""

from goldgate.core.records import Result, Status

PROBLEM_STATUSES: tuple[Status, ...] = ("target_error", "scorer_error", "failed")


def get_failure_causes(result: Result) -> dict[str, str]:
    """Return the reason for each cause: a check that failed or errored, or the kind of the target's error."""
    verdict = result.verdict
    if verdict.status not in PROBLEM_STATUSES:
        return {}
    if error := result.trial.error:
        return {f"target: {error.kind}": error.message}
    causes = {}
    for score in verdict.scores:
        if score.weight and not score.informational and score.status != "skipped" and not score.passed:
            suffix = ": error" if score.status == "error" else ""
            causes[f"{score.metric or score.name}{suffix}"] = score.reason
    return causes or {"the case's total": verdict.reason}
