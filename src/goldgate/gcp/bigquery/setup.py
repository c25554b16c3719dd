"""Creates a BigQuery dataset, checks access to it, and copies golden sets to and from it.

A `dataset` argument is `DATASET` or `PROJECT.DATASET`, and defaults to the one in the environment.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.errors import GoldgateError, SuiteError, ValidationError
from goldgate.evaluation.watcher import Watcher
from goldgate.gcp.bigquery import golden_sync, schema, tables
from goldgate.gcp.bigquery.client import (
    DATASET_VARIABLE,
    EMULATOR_HOST_VARIABLE,
    ENDPOINT_VARIABLE,
    BigQueryClient,
    BigQueryError,
    ResourceState,
    connect_bigquery,
    resolve_dataset,
)
from goldgate.gcp.bigquery.golden_tables import GoldenTable, build_table_name, open_golden_table
from goldgate.gcp.bigquery.looker_studio import build_report_link
from goldgate.gcp.bigquery.views import VIEW_DEFINITIONS, build_views
from goldgate.gcp.credentials import Diagnostic
from goldgate.gcp.environment import read_environment
from goldgate.goldens.operations import list_sets, locate_set, open_set
from goldgate.production.settings import load_settings

_REQUIRED_PERMISSIONS = ("bigquery.tables.getData", "bigquery.tables.updateData")


class ResourceStatus(Struct, frozen=True):
    name: str
    kind: Literal["dataset", "table", "view"]
    state: ResourceState


class GoldenSyncResult(Struct, frozen=True):
    name: str
    table: str
    versions: list[str]
    """The versions that were copied."""


class _DatasetPlan(NamedTuple):
    dataset: str | None
    tables: list[schema.Table]
    has_views: bool


def _plan_datasets(dataset: str | None) -> list[_DatasetPlan]:
    """Return the contents of each dataset. The production settings can name a second dataset for traces."""
    settings = load_settings()
    golden_tables = [tables.build_goldens_table(build_table_name(golden_set.name)) for golden_set in list_sets()]
    run_tables = [tables.RESULTS, tables.RUNS, tables.RELEASES, *golden_tables]
    content_days = settings.retention.content_days
    expiration_days = math.ceil(content_days) if content_days else None
    trace_tables = [tables.TRACES, replace(tables.TRACE_CONTENTS, partition_expiration_days=expiration_days)]
    trace_dataset = settings.bigquery.dataset
    if dataset or trace_dataset is None or _resolve_dataset(trace_dataset) == _resolve_dataset(None):
        return [_DatasetPlan(dataset, run_tables + trace_tables, has_views=True)]
    return [_DatasetPlan(None, run_tables, has_views=True), _DatasetPlan(trace_dataset, trace_tables, has_views=False)]


def _resolve_dataset(dataset: str | None) -> schema.Dataset:
    return resolve_dataset(read_environment(), dataset)


def build_init_sql(*, dataset: str | None = None, location: str | None = None) -> list[str]:
    """Return the DDL statements equivalent to `init_dataset`. No credentials are needed."""
    statements = []
    for plan in _plan_datasets(dataset):
        resolved_dataset = _resolve_dataset(plan.dataset)
        statements.append(schema.build_dataset_ddl(resolved_dataset, location))
        statements += [schema.build_table_ddl(resolved_dataset, table) for table in plan.tables]
        if plan.has_views:
            statements += [schema.build_view_ddl(resolved_dataset, view) for view in build_views(resolved_dataset)]
    return statements


def init_dataset(*, dataset: str | None = None, location: str | None = None) -> list[ResourceStatus]:
    """Create the missing datasets and tables, including one table per local golden set, and update the views."""
    statuses = []
    for plan in _plan_datasets(dataset):
        with connect_bigquery(plan.dataset) as client:
            statuses.append(ResourceStatus(str(client.dataset), "dataset", client.ensure_dataset(location)))
            for table in plan.tables:
                statuses.append(ResourceStatus(table.name, "table", client.ensure_table(table)))
            if plan.has_views:
                for view in build_views(client.dataset):
                    statuses.append(ResourceStatus(view.name, "view", client.ensure_view(view)))
    return statuses


def build_report_links(*, dataset: str | None = None) -> dict[str, str]:
    """Return the URL that creates a Looker Studio report, by view name."""
    resolved_dataset = _resolve_dataset(dataset)
    if not resolved_dataset.project:
        with connect_bigquery(dataset) as client:
            resolved_dataset = client.dataset
    return {
        view.name: build_report_link(resolved_dataset, view.name) for view in VIEW_DEFINITIONS if view.has_report_link
    }


@contextmanager
def _open_sync_table(set_name: str, table: str | None, dataset: str | None) -> Iterator[GoldenTable]:
    """Open `table`, or the default table of `set_name`. A `ValidationError` becomes a `SuiteError`."""
    try:
        with open_golden_table(table or build_table_name(set_name), read_environment(), dataset) as golden_table:
            yield golden_table
    except ValidationError as error:
        raise SuiteError.from_error(error) from None


def push_goldens(name: str, *, table: str | None = None, dataset: str | None = None) -> GoldenSyncResult:
    """Add the released versions of the set `name` to `table`, a `DATASET.TABLE` that defaults to `goldens_NAME`."""
    golden_set = open_set(name)
    with _open_sync_table(golden_set.name, table, dataset) as golden_table:
        versions = golden_sync.push_versions(golden_set, golden_table)
    return GoldenSyncResult(golden_set.name, golden_table.table_id, versions)


def pull_goldens(
    name: str, *, table: str | None = None, dataset: str | None = None, watcher: Watcher | None = None
) -> GoldenSyncResult:
    """Add the versions in `table` to the set `name`, which is created if it does not exist."""
    golden_set = locate_set(name)
    with _open_sync_table(golden_set.name, table, dataset) as golden_table:
        versions = golden_sync.pull_versions(golden_set, golden_table, (watcher or Watcher()).note)
    return GoldenSyncResult(golden_set.name, golden_table.table_id, versions)


def is_configured() -> bool:
    """Return whether the environment names a dataset or an endpoint."""
    env = read_environment()
    return any(env.get(name) for name in (DATASET_VARIABLE, ENDPOINT_VARIABLE, EMULATOR_HOST_VARIABLE))


def diagnose_access() -> list[Diagnostic]:
    """Check that the account can run queries, and read and write the dataset. Nothing is written or billed."""
    diagnostics = []
    step_name = "BigQuery queries"
    try:
        with connect_bigquery() as client:
            client.run_query("SELECT 1")
            diagnostics.append(Diagnostic(step_name, ok=True, found="this account can run them"))
            step_name = "BigQuery dataset"
            for table in (tables.RESULTS, tables.RUNS, tables.RELEASES):
                _require_table_access(client, table)
            diagnostics.append(Diagnostic(step_name, ok=True, found=f"`{client.dataset}` can be read and written"))
    except GoldgateError as error:
        diagnostics.append(Diagnostic.from_error(step_name, error))
    return diagnostics


def _require_table_access(client: BigQueryClient, table: schema.Table) -> None:
    table_id = client.dataset.qualify_table(table.name)
    if not client.has_table(table):
        raise BigQueryError(f"`{table_id}` does not exist.", hint="Run `goldgate bigquery init`.")
    if missing_permissions := client.find_missing_permissions(table.name, _REQUIRED_PERMISSIONS):
        raise BigQueryError(
            f"the account lacks {' and '.join(missing_permissions)} on `{table_id}`.",
            hint="Grant roles/bigquery.dataEditor.",
        )
