"""Queries on a table of goldens, and on its release records in the `golden_releases` table of the same dataset."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from msgspec import Struct

from goldgate.gcp.bigquery.client import BigQueryClient, NotFoundError, create_load_id
from goldgate.gcp.bigquery.tables import RELEASES, build_goldens_table
from goldgate.gcp.json_types import JsonObject

TABLE_PREFIX = "goldens_"


class TableRelease(Struct, frozen=True):
    """A version as `golden_releases` stores it."""

    released_at: datetime
    note: str | None
    records: list[str]
    """Each golden as JSON text."""


class GoldenTable:
    def __init__(self, client: BigQueryClient, name: str) -> None:
        self._client = client
        self._definition = build_goldens_table(name)
        self.name = name
        self.table_id = client.dataset.qualify_table(name)
        self.releases_table_id = client.dataset.qualify_table(RELEASES.name)

    def exists(self) -> bool:
        return self._client.has_table(self._definition)

    def create_if_missing(self) -> None:
        self._client.ensure_table(self._definition)

    def read_version_timestamps(self) -> dict[str, datetime]:
        """Return the newest `created_at` of each version, or the release time of a version that has no rows."""
        release_times = {}
        with contextlib.suppress(NotFoundError):  # nothing in this dataset has been released yet
            sql = f"SELECT version, MIN(released_at) FROM `{self.releases_table_id}` WHERE golden_table = @name"
            rows = self._client.run_query(f"{sql} GROUP BY version", name=self.name)
            release_times = {row[0]: row[1] for row in rows}
        rows = self._client.run_query(f"SELECT version, MAX(created_at) FROM `{self.table_id}` GROUP BY version")
        return release_times | {row[0]: row[1] for row in rows}

    def read_rows(self, version: str) -> Iterator[JsonObject]:
        """Return the rows of `version`. JSON columns are text, which distinguishes the string "30" from the number."""
        columns = ", ".join(
            f"TO_JSON_STRING({name}) AS {name}" if sql_type.startswith("JSON") else f"{name} AS {name}"
            for name, sql_type in self._definition.columns.items()
        )
        sql = f"SELECT {columns} FROM `{self.table_id}` WHERE version = @version ORDER BY golden_id"
        return map(dict, self._client.run_query(sql, version=version))

    def count_dropped_goldens(self, earlier_version: str, version: str) -> int:
        """Count the goldens that are active in `earlier_version` and have no row in `version`."""
        sql = f"""SELECT COUNT(*) FROM `{self.table_id}` WHERE version = @earlier AND is_active
            AND golden_id NOT IN (SELECT golden_id FROM `{self.table_id}` WHERE version = @version)"""
        return int(next(self._client.run_query(sql, earlier=earlier_version, version=version))[0])

    def add_rows(self, version: str, rows: Iterable[JsonObject]) -> None:
        self._client.load_rows(self.name, rows, idempotency_key=version, is_loaded=lambda: any(self.read_rows(version)))

    def find_release(self, version: str) -> TableRelease | None:
        """Return the release of `version`. If it was recorded twice concurrently, the first load takes precedence."""
        rows = []
        with contextlib.suppress(NotFoundError):
            sql = f"""SELECT released_at, note, record FROM `{self.releases_table_id}`
                WHERE golden_table = @name AND version = @version
                QUALIFY load_id = MIN(load_id) OVER () ORDER BY position"""
            rows = list(self._client.run_query(sql, name=self.name, version=version))
        return TableRelease(rows[0].released_at, rows[0].note, [row.record for row in rows]) if rows else None

    def add_release(self, version: str, release: TableRelease) -> None:
        common_columns = {
            "golden_table": self.name,
            "version": version,
            "load_id": create_load_id(),
            "released_at": release.released_at,
            "note": release.note,
        }
        rows = ({**common_columns, "position": index, "record": record} for index, record in enumerate(release.records))
        self._client.ensure_table(RELEASES)
        self._client.load_rows(
            RELEASES.name, rows, idempotency_key=(self.name, version), is_loaded=lambda: self.find_release(version)
        )


def build_table_name(set_name: str) -> str:
    return TABLE_PREFIX + set_name.replace(".", "_")


@contextlib.contextmanager
def open_golden_table(name: str, env: Mapping[str, str], default_dataset: str | None = None) -> Iterator[GoldenTable]:
    """Open a table by `name`: a golden set's name, `DATASET.TABLE` or `PROJECT.DATASET.TABLE`."""
    dataset, _, table_name = name.rpartition(".")
    if not dataset:
        table_name = build_table_name(table_name.removeprefix(TABLE_PREFIX))
    with BigQueryClient(env, dataset or default_dataset) as client:
        yield GoldenTable(client, table_name)
