"""Queries on the `runs` and `results` tables. A push has three steps, and can be interrupted or repeated at any point.

1. One job loads all the results under a `load_id`.
2. The run's row in `runs` is set to that `load_id`. Until then the load is invisible to readers.
3. Any earlier load of the run is deleted.

A `load_id` starts with the run's revision, so a resumed run sorts after its earlier state, and concurrent pushes all
keep the same load.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from goldgate.gcp.bigquery.client import BigQueryClient, BigQueryError, TypedParameter, create_load_id
from goldgate.gcp.bigquery.tables import RESULTS, RUNS
from goldgate.gcp.bigquery.views import build_latest_runs_query
from goldgate.gcp.json_types import JsonObject

type PushEffect = Literal["loaded", "already there", "a later state is there"]

_RUN_CONDITION = "run_created_at = @created_at AND run_id = @run_id"
_GATE_COLUMNS = ("gate_verdict", "baseline_run_id", "gate_reasons", "gate_groups")


class PushedRun(Struct, frozen=True):
    """A row of `runs`."""

    run_id: str
    created_at: datetime
    load_id: str
    trials: int
    run_verdict: str
    pass_rate: float | None
    suites: list[str]
    tags: list[str]
    git_commit: str | None
    accepted_at: datetime | None = None
    gate_verdict: str | None = None
    baseline_run_id: str | None = None
    gate_reasons: str | None = None
    gate_groups: str | None = None
    """The compared groups, as JSON text."""


def push_run(client: BigQueryClient, run: PushedRun, build_rows: Callable[[str], Iterable[JsonObject]]) -> PushEffect:
    """Load and publish `run`, whose `load_id` holds only its revision. `build_rows(load_id)` returns its results."""
    revision = run.load_id
    results_table = client.dataset.quote_table(RESULTS.name)
    run_key = {"created_at": run.created_at, "run_id": run.run_id}
    count_sql = f"SELECT load_id, COUNT(*) AS trials FROM {results_table} WHERE {_RUN_CONDITION} GROUP BY load_id"
    trial_counts: dict[str, int] = {}

    def find_complete_load() -> str | None:
        trial_counts.update((row.load_id, row.trials) for row in client.run_query(count_sql, **run_key))
        complete_ids = (load_id for load_id, count in trial_counts.items() if count == run.trials)
        return max((load_id for load_id in complete_ids if load_id > revision), default=None)

    kept_load_id = find_complete_load()
    effect: PushEffect = "already there" if kept_load_id else "loaded"
    if not kept_load_id:
        rows = build_rows(f"{revision}/{create_load_id()}")
        client.load_rows(RESULTS.name, rows, idempotency_key=(run.run_id, revision), is_loaded=find_complete_load)
        kept_load_id = find_complete_load()
        if not kept_load_id:
            raise BigQueryError(
                f"BigQuery does not hold all {run.trials:,} results of {run.run_id}.", hint="Push it again."
            )
    if not kept_load_id.startswith(revision):
        return "a later state is there"
    _upsert_run(client, replace(run, load_id=kept_load_id))
    if len(trial_counts) > 1:
        delete_sql = f"DELETE FROM {results_table} WHERE {_RUN_CONDITION} AND load_id < @kept"
        client.run_query(delete_sql, kept=kept_load_id, **run_key)
    return effect


def _upsert_run(client: BigQueryClient, run: PushedRun) -> None:
    columns = list(RUNS.columns)
    updates = {name: f"@{name}" for name in ("load_id", "run_verdict", "pass_rate")}
    # A gate verdict applies to one revision only. It is kept if a copy of that revision is pushed without it.
    keeps_verdict = "@gate_verdict IS NULL AND STARTS_WITH(old.load_id, @revision)"
    updates |= {name: f"IF({keeps_verdict}, old.{name}, @{name})" for name in _GATE_COLUMNS}
    updates["accepted_at"] = "IF(@accepted_at IS NULL OR old.accepted_at > @accepted_at, old.accepted_at, @accepted_at)"
    client.run_query(
        f"""MERGE INTO {client.dataset.quote_table(RUNS.name)} AS old
        USING (SELECT @run_id AS run_id) AS pushed ON old.run_id = pushed.run_id
        WHEN MATCHED AND old.load_id <= @load_id THEN
          UPDATE SET {", ".join(f"{name} = {value}" for name, value in updates.items())}
        WHEN NOT MATCHED THEN INSERT ({", ".join(columns)}) VALUES ({", ".join(f"@{name}" for name in columns)})""",
        revision=run.load_id.partition("/")[0],
        **{name: TypedParameter(RUNS.columns[name], value) for name, value in asdict(run).items()},
    )


def _select_runs(client: BigQueryClient, clauses: str, **parameters: Any) -> list[PushedRun]:
    columns = ", ".join(name for name in RUNS.columns if name != "gate_groups")
    sql = f"SELECT {columns} FROM ({build_latest_runs_query(client.dataset)}) {clauses}"
    return [PushedRun(**row) for row in client.run_query(sql, **parameters)]


def list_runs(client: BigQueryClient, limit: int) -> list[PushedRun]:
    """Return up to `limit` runs, newest first."""
    return _select_runs(client, f"ORDER BY created_at DESC LIMIT {limit:d}")


def find_runs_by_id_prefix(client: BigQueryClient, prefix: str) -> list[PushedRun]:
    return _select_runs(client, "WHERE STARTS_WITH(run_id, @prefix) ORDER BY run_id LIMIT 5", prefix=prefix)


def find_accepted_run(client: BigQueryClient, name: str, suite_names: Sequence[str]) -> PushedRun | None:
    """Return the last accepted run that has `name` as a tag or suite. An empty `name` matches every run.

    A run that includes more of `suite_names` takes precedence.
    """
    suite_parameters = {f"suite_{index}": suite_name for index, suite_name in enumerate(suite_names)}
    order = "accepted_at DESC"
    if suite_parameters:
        match_count = " + ".join(f"IF(@{parameter} IN UNNEST(suites), 1, 0)" for parameter in suite_parameters)
        order = f"{match_count} DESC, {order}"
    runs = _select_runs(
        client,
        f"""WHERE accepted_at IS NOT NULL AND (@name = '' OR @name IN UNNEST(tags) OR @name IN UNNEST(suites))
        ORDER BY {order} LIMIT 1""",
        name=name,
        **suite_parameters,
    )
    return runs[0] if runs else None


def read_trial_records(client: BigQueryClient, run: PushedRun) -> Iterator[str]:
    """Return the `record` column of the run's results, in run file order."""
    rows = client.run_query(
        f"""SELECT record FROM {client.dataset.quote_table(RESULTS.name)} WHERE {_RUN_CONDITION} AND load_id = @load_id
        ORDER BY position, repeat_index, variant_index""",
        created_at=run.created_at,
        run_id=run.run_id,
        load_id=run.load_id,
    )
    return (row[0] for row in rows)
