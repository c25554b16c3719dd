"""Pushes runs to BigQuery through the outbox, and lists the pushed runs."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.directories import StrPath
from goldgate.core.errors import ErrorLocation, GoldgateError, RunNotFoundError
from goldgate.core.values import format_count
from goldgate.evaluation.run import Run, load
from goldgate.evaluation.watcher import Watcher
from goldgate.gcp.bigquery import run_rows, run_tables
from goldgate.gcp.bigquery.client import (
    BigQueryClient,
    BigQueryError,
    connect_bigquery,
    require_client,
    resolve_dataset,
)
from goldgate.gcp.bigquery.outbox import Outbox, PushRequest
from goldgate.gcp.bigquery.run_tables import PushedRun, PushEffect
from goldgate.gcp.environment import read_environment
from goldgate.regression.compare import find_gate_verdict
from goldgate.regression.comparison import Comparison
from goldgate.regression.gate import find_baseline_problem
from goldgate.results.store.runs import open_store

_REGRESSION_REASON = "its gate found a regression"


class PushResult(Struct, frozen=True):
    """The outcome for one run. The field names are the keys of `bigquery push --json`."""

    run: str
    results: int
    effect: PushEffect
    gate: str | None
    accepted: bool


def _read_verdict(path: Path, run: Run) -> Comparison:
    try:
        comparison = msgspec.json.decode(path.read_bytes(), type=Comparison)
    except (ValueError, RecursionError) as error:
        raise GoldgateError(
            f"not a valid gate verdict: {error}.",
            hint="Pass a file written by `goldgate gate -o FILE.json`.",
            location=ErrorLocation(path),
        ) from None
    if comparison.candidate != run.id:
        raise GoldgateError(
            f"this verdict is for the run {comparison.candidate}, not {run.id}.",
            hint="Pass the verdict of the run that you push.",
            location=ErrorLocation(path),
        )
    return comparison


def _build_baseline_error(run_id: str, reason: str) -> GoldgateError:
    return GoldgateError(
        f"the run {run_id} cannot be the baseline, because {reason}.",
        hint="Record one with `goldgate baseline` on a version you trust, and push that.",
    )


def _find_rejection_reason(run: Run, gate: Comparison | None) -> str | None:
    """Return why `run` cannot be accepted as the baseline, or None if it can."""
    if run.info.status == "complete" and not run.info.is_whole():
        return "it ran only some of its cases"
    if gate is not None and gate.verdict == "regression":
        return _REGRESSION_REASON
    return find_baseline_problem(run)


def _build_request(run: Run, reference: Run | StrPath, *, accept: bool, verdict_path: StrPath | None) -> PushRequest:
    if run.info.status == "running":
        raise GoldgateError(f"the run {run.id} is still in progress.", hint="Push it when it has ended.")
    gate = _read_verdict(Path(verdict_path), run) if verdict_path else find_gate_verdict(run.stored.store, run.id)
    rejection_reason = _find_rejection_reason(run, gate) if accept else None
    if rejection_reason:
        raise _build_baseline_error(run.id, rejection_reason)
    return PushRequest(
        run_id=run.id,
        source=str(run.path) if run.path and not isinstance(reference, Run) else run.id,
        accepted_at=datetime.now(UTC) if accept else None,
        gate=None if gate is None else replace(gate, cases={}),
    )


def _load_queued_run(request: PushRequest, home: StrPath | None) -> Run | None:
    """Return None if the run was deleted, or if its file now holds another run."""
    try:
        run = load(request.source, home=home)
    except RunNotFoundError:
        return None
    return run if run.id == request.run_id else None


def _send_run(client: BigQueryClient, run: Run, request: PushRequest, outbox: Outbox) -> PushResult:
    if request.accepted_at:
        # A copy of a run lacks the verdict that was pushed with the original.
        earlier_pushes = run_tables.find_runs_by_id_prefix(client, run.id)
        if any(pushed_run.gate_verdict == "regression" for pushed_run in earlier_pushes):
            outbox.remove(request)
            raise _build_baseline_error(run.id, _REGRESSION_REASON)
    row = replace(run_rows.build_run_row(run.stored, run.summary, request.gate), accepted_at=request.accepted_at)
    effect = run_tables.push_run(client, row, partial(run_rows.iter_result_rows, run.stored))
    is_accepted = bool(row.accepted_at) and effect != "a later state is there"
    return PushResult(run=run.id, results=row.trials, effect=effect, gate=row.gate_verdict, accepted=is_accepted)


def push_runs(
    *runs: Run | StrPath,
    accept: bool = False,
    verdict: StrPath | None = None,
    dataset: str | None = None,
    home: StrPath | None = None,
    watcher: Watcher | None = None,
) -> list[PushResult]:
    """Push `runs` with their gate verdicts, and then any run whose earlier push failed. This is idempotent.

    `accept` makes the run the baseline. `verdict` is the path of a gate's JSON file, for a run loaded from a file.
    """
    require_client()
    outbox = Outbox(open_store(home).home, str(resolve_dataset(read_environment(), dataset)))
    loaded_runs = [reference if isinstance(reference, Run) else load(reference, home=home) for reference in runs]
    new_requests = [
        _build_request(run, reference, accept=accept, verdict_path=verdict)
        for run, reference in zip(loaded_runs, runs, strict=True)
    ]
    requests = {request.run_id: outbox.add(request) for request in new_requests}
    for request in outbox.list_requests():
        requests.setdefault(request.run_id, request)
    runs_by_id = {run.id: run for run in loaded_runs}
    push_results = []
    try:
        with connect_bigquery(dataset) as client:
            for run_id, request in requests.items():
                run = runs_by_id[run_id] if run_id in runs_by_id else _load_queued_run(request, home)
                if run is None:
                    (watcher or Watcher()).note(f"The run {run_id} was queued for a push, but no longer exists.")
                else:
                    push_results.append(_send_run(client, run, request, outbox))
                outbox.remove(request)
    except BigQueryError as error:
        queued_runs = format_count(len(outbox.list_requests()), "run")
        retry_hint = f"Nothing is lost: the next `goldgate bigquery push` sends {queued_runs} from here."
        raise type(error)(error.message, hint=f"{error.hint} {retry_hint}" if error.hint else retry_hint) from None
    return push_results


def list_pushed_runs(*, limit: int = 20, dataset: str | None = None) -> list[PushedRun]:
    """Return up to `limit` runs, newest first."""
    with connect_bigquery(dataset) as client:
        return run_tables.list_runs(client, limit)
