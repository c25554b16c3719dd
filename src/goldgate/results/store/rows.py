"""Converts records to and from table rows."""

from typing import Any

import msgspec

from goldgate.core.outcome import TrialMetrics, measure_trial
from goldgate.core.records import Case, CaseChanges, Failure, Output, Record, Request, Result, Trial, Variant, Verdict
from goldgate.core.secrets import Secrets
from goldgate.core.values import encode


class TrialRecord(Record, frozen=True):
    """A trial without its case and variant, which are stored once each."""

    prompt: str
    output: Output | None = None
    error: Failure | None = None
    changes: CaseChanges | None = None
    adjusted: bool = False
    """Whether the request had a config of its own, which is not stored."""

    @classmethod
    def from_trial(cls, trial: Trial) -> TrialRecord:
        return cls(
            prompt=trial.request.prompt,
            output=trial.output,
            error=trial.error,
            changes=trial.request.changes,
            adjusted=trial.request.config is not None,
        )

    def to_trial(self, case_index: int, case: Case, variant: Variant, repeat: int) -> Trial:
        if self.changes:
            case = self.changes.apply(case)
        config: dict[str, Any] | None = {} if self.adjusted else None
        request = Request(case_index, case, variant, repeat, prompt=self.prompt, changes=self.changes, config=config)
        return Trial(request, self.output, self.error)


type Row = tuple[Any, ...]
"""The values of one table row, in column order."""

decode_case = msgspec.json.Decoder(Case).decode
decode_trial_record = msgspec.json.Decoder(TrialRecord).decode
decode_verdict = msgspec.json.Decoder(Verdict).decode
decode_metrics = msgspec.json.Decoder(TrialMetrics).decode
decode_metrics_lines = msgspec.json.Decoder(TrialMetrics).decode_lines
decode_output = msgspec.json.Decoder(Output).decode
_NOT_RUN = Verdict("not_run", reason="the run ended before this trial finished")


def decode_result(
    case_index: int, repeat: int, variant: Variant, *, case: bytes, trial: bytes | None, verdict: bytes | None
) -> Result:
    """Decode a planned trial from its stored columns. `trial` and `verdict` are None if it was not run or scored."""
    record = decode_trial_record(trial) if trial else TrialRecord("")
    return Result(
        record.to_trial(case_index, decode_case(case), variant, repeat),
        decode_verdict(verdict) if verdict else _NOT_RUN,
    )


def build_case_row(case: Case, secrets: Secrets, *, run_key: int, case_index: int, suite_index: int) -> Row:
    body = encode(case)
    if secrets.contains_secret(body):
        body = secrets.encode(case)
        case = decode_case(body)
    return (
        run_key,
        case_index,
        suite_index,
        case.id,
        case.hash,
        case.category,
        case.difficulty,
        case.checks_hash,
        case.weight,
        case.conversation,
        None if case.variants is None else encode(case.variants).decode(),
        body,
    )


def build_trial_row(run_key: int, trial: Trial, verdict: Verdict | None, secrets: Secrets) -> Row:
    request = trial.request
    return (
        run_key,
        request.case_index,
        request.repeat,
        request.variant.index,
        verdict.status if verdict and verdict.status != "not_run" else None,
        verdict and verdict.score,
        secrets.encode(measure_trial(trial, verdict)),
        secrets.encode(TrialRecord.from_trial(trial)),
        verdict and secrets.encode(verdict),
    )
