"""Descriptions of BigQuery datasets, tables and views, and the DDL that creates them."""

import re

from msgspec import Struct

from goldgate.core.errors import GoldgateError

FORMAT_VERSION = 1
FORMAT_LABEL = "goldgate_format"
"""The label that holds `FORMAT_VERSION` on every table and view that Goldgate creates."""

_PROJECT_ID_PATTERN = r"([a-z0-9.-]+:)?[a-z][a-z0-9-]{0,62}"  # a legacy project id starts with its domain


class Dataset(Struct, frozen=True):
    """A dataset reference. Identifiers cannot be query parameters, so each is validated before it reaches SQL."""

    project: str | None
    name: str

    def __post_init__(self) -> None:
        if self.project is not None and not re.fullmatch(_PROJECT_ID_PATTERN, self.project):
            raise GoldgateError(
                f"`{self.project}` is not a valid project id.", hint="Use lowercase letters, digits and `-`."
            )
        if not re.fullmatch(r"\w{1,1024}", self.name, re.ASCII):
            raise GoldgateError(
                f"`{self.name}` is not a valid BigQuery dataset name.", hint="Use letters, digits and `_`."
            )

    def __str__(self) -> str:
        return f"{self.project}.{self.name}" if self.project else self.name

    def qualify_table(self, table_name: str) -> str:
        """Return the table id, `PROJECT.DATASET.TABLE`."""
        if not re.fullmatch(r"\w[\w-]{0,255}", table_name):
            raise GoldgateError(
                f"`{table_name}` is not a valid BigQuery table name.", hint="Use letters, digits, `_` and `-`."
            )
        return f"{self}.{table_name}"

    def quote_table(self, table_name: str) -> str:
        """Return the table id as a quoted SQL identifier."""
        return f"`{self.qualify_table(table_name)}`"


class Table(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    columns: dict[str, str]
    """The SQL type of each column."""
    cluster_columns: tuple[str, ...]
    partition_column: str | None = None
    """A timestamp column that partitions the table by day."""
    requires_partition_filter: bool = False
    partition_expiration_days: int | None = None


class View(Struct, frozen=True):
    name: str
    description: str
    query: str


def build_dataset_ddl(dataset: Dataset, region: str | None) -> str:
    statement = f"CREATE SCHEMA IF NOT EXISTS `{dataset}`"
    if not region:
        return statement
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", region):
        raise GoldgateError(f"`{region}` is not a valid location.", hint="Use a name such as EU or us-central1.")
    return f'{statement} OPTIONS (location = "{region}")'


def build_table_ddl(dataset: Dataset, table: Table) -> str:
    columns = ",\n".join(f"  {name} {sql_type}" for name, sql_type in table.columns.items())
    options = [_format_common_options(table)]
    if table.requires_partition_filter:
        options.append("require_partition_filter = TRUE")
    if table.partition_expiration_days:
        options.append(f"partition_expiration_days = {table.partition_expiration_days}")
    clauses = [f"CREATE TABLE IF NOT EXISTS {dataset.quote_table(table.name)} (\n{columns}\n)"]
    if table.partition_column:
        clauses.append(f"PARTITION BY DATE({table.partition_column})")
    clauses.append(f"CLUSTER BY {', '.join(table.cluster_columns)}")
    clauses.append(f"OPTIONS ({', '.join(options)})")
    return "\n".join(clauses)


def build_view_ddl(dataset: Dataset, view: View) -> str:
    options = _format_common_options(view)
    return f"CREATE OR REPLACE VIEW {dataset.quote_table(view.name)}\nOPTIONS ({options}) AS\n{view.query}"


def _format_common_options(resource: Table | View) -> str:
    return f'description = "{resource.description}", labels = [("{FORMAT_LABEL}", "{FORMAT_VERSION}")]'
