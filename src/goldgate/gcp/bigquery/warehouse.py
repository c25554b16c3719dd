"""The `bigquery` entry point of `goldgate.warehouses`: what suites, baselines and drift read from BigQuery."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from goldgate.core.errors import RunNotFoundError
from goldgate.evaluation.run import Run
from goldgate.gcp.bigquery import golden_sync, golden_tables, run_tables
from goldgate.gcp.bigquery.client import BigQueryClient, BigQueryError, connect_bigquery
from goldgate.gcp.bigquery.run_tables import PushedRun
from goldgate.gcp.bigquery.trace_source import BigQuerySource
from goldgate.goldens.golden import Golden
from goldgate.production.settings import ProductionSettings
from goldgate.reports.exporters.json_run import restore_run
from goldgate.results.store.runs import create_temporary_store


def fetch_run(reference: str, suite_names: Sequence[str]) -> Run:
    """Return the run for `bigquery@reference`. Raises `BigQueryError` if any of its results is missing.

    That is the last accepted run with `reference` as a tag or suite name, or else the run whose id starts with
    `reference`. An empty `reference` matches every accepted run. Accepted runs of `suite_names` take precedence.
    """
    with connect_bigquery() as client:
        pushed_run = run_tables.find_accepted_run(client, reference, suite_names) or _get_run_by_id(client, reference)
        try:
            return Run(restore_run(run_tables.read_trial_records(client, pushed_run), create_temporary_store()))
        except (ValueError, LookupError) as error:
            raise BigQueryError(
                f"the run {pushed_run.run_id} in `{client.dataset}` is incomplete: {error}.",
                hint="Push it again, or accept another run.",
            ) from None


def _get_run_by_id(client: BigQueryClient, id_prefix: str) -> PushedRun:
    accept_hint = "Accept one with `goldgate bigquery push --accept`."
    if not id_prefix:
        raise RunNotFoundError(f"`{client.dataset}` has no accepted run.", hint=accept_hint)
    matches = run_tables.find_runs_by_id_prefix(client, id_prefix)
    if not matches:
        raise RunNotFoundError(
            f"`{client.dataset}` has no run `{id_prefix}`, and no accepted run with that tag or suite.",
            hint=accept_hint,
        )
    if len(matches) > 1:
        run_ids = ", ".join(match.run_id for match in matches)
        raise BigQueryError(
            f"the id prefix `{id_prefix}` matches several runs: {run_ids}.", hint="Use a longer prefix."
        )
    return matches[0]


def read_goldens(
    name: str, version: str, env: Mapping[str, str], add_note: Callable[[str], None]
) -> tuple[str, str, list[Golden]]:
    """Return the set name, version and goldens for `bigquery:name@version`. An empty `version` selects the newest."""
    with golden_tables.open_golden_table(name, env) as table:
        version, goldens = golden_sync.read_version(table, version, add_note)
    return table.name.removeprefix(golden_tables.TABLE_PREFIX), version, goldens


@contextmanager
def open_trace_source(settings: ProductionSettings, app: str | None = None) -> Iterator[BigQuerySource]:
    """Open the traces of every receiver as a source for drift detection."""
    with connect_bigquery(settings.bigquery.dataset) as client:
        yield BigQuerySource(client, settings.drift.baseline_days, app)
