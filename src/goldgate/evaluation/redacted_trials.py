"""Prevents resuming and rescoring from using a redacted trial as if it were the original."""

from collections.abc import Callable, Iterable

from goldgate.core.plan import SuitePlan
from goldgate.core.records import Check, Score, Status, Trial, Verdict
from goldgate.core.secrets import MASK, get_redacted_fields
from goldgate.core.values import encode, to_text
from goldgate.evaluation.conversations import ConversationKey, PlannedTrial, get_conversation_key
from goldgate.results.store.rows import TrialRecord

type StoredTrial = tuple[TrialRecord, Status | None]
"""A stored trial and its status, which is None if the trial still has to be scored."""

_REDACTED_OUTPUT_REASON = (
    "a secret was removed from the stored output's `{fields}`, so it cannot be scored again. "
    "Use `goldgate run` to score a new output."
)


def is_redacted(record: TrialRecord) -> bool:
    return MASK.encode() in encode(record)


def find_conversations_to_restart(
    plan: SuitePlan, planned_trials: Iterable[PlannedTrial], find_stored_trial: Callable[[int, int], StoredTrial | None]
) -> set[ConversationKey]:
    """Return the keys of unfinished conversations whose next turn would be sent `MASK` instead of a secret.

    `find_stored_trial` takes a case index and a repeat.
    """
    redacted_keys: set[ConversationKey] = set()
    unfinished_keys: set[ConversationKey] = set()
    for planned in planned_trials:
        if planned.case.conversation is None:
            continue
        key = get_conversation_key(plan, planned)
        record, status = find_stored_trial(planned.case_index, planned.repeat) or (None, None)
        if status is None:
            unfinished_keys.add(key)
        if record is not None and is_redacted(record):
            redacted_keys.add(key)
    return redacted_keys & unfinished_keys


def get_rescore_error(trial: Trial, default_checks: Iterable[Check]) -> Verdict | None:
    """Return a scorer error if the checks would read a part of the stored output that was masked."""
    fields = get_redacted_fields(trial.output)
    case = trial.request.case
    if not fields or (trial.error and trial.error.kind != "transform"):
        return None
    checks = [*(default_checks if case.default_checks else ()), *case.checks]
    transform = case.steps and case.steps.transform
    reads_metadata = any(map(_may_read_metadata, checks)) or (transform and _may_read_context(transform))
    if not checks or (fields == ["metadata"] and not reads_metadata):
        return None
    reason = _REDACTED_OUTPUT_REASON.format(fields="`, `".join(fields))
    return Verdict("scorer_error", None, reason, (Score("redacted-output", "", "error", reason=reason),))


def _may_read_metadata(check: Check) -> bool:
    if check.type.removeprefix("not-") in ("python", "javascript") and _may_read_context(to_text(check.value)):
        return True
    if check.transform and _may_read_context(check.transform):
        return True
    return any(map(_may_read_metadata, check.checks or ()))


def _may_read_context(source: str) -> bool:
    """Return False only for inline code that names `output` and not `context`, and so ignores the metadata.

    A function passed from Python is stored as `name@version`.
    """
    return source.startswith("file://") or "@" in source or "context" in source or "output" not in source
