"""A wrapper of Google's BigQuery client for one dataset: capped queries, idempotent loads and translated errors."""

import contextlib
import itertools
import math
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self

from msgspec import Struct

from goldgate.core.errors import GoldgateError
from goldgate.core.hashing import compute_hash
from goldgate.core.values import encode, truncate_text
from goldgate.gcp.bigquery.schema import FORMAT_LABEL, FORMAT_VERSION, Dataset, Table, View
from goldgate.gcp.credentials import is_emulator, load_credentials, require_library
from goldgate.gcp.environment import read_environment
from goldgate.gcp.json_types import JsonObject

if TYPE_CHECKING:
    from google.cloud import bigquery

type ResourceState = Literal["created", "exists", "name taken"]

DATASET_VARIABLE = "GOLDGATE_BIGQUERY_DATASET"
ENDPOINT_VARIABLE = "GOLDGATE_BIGQUERY_ENDPOINT"
EMULATOR_HOST_VARIABLE = "BIGQUERY_EMULATOR_HOST"
_MAX_GIB_VARIABLE = "GOLDGATE_BIGQUERY_MAX_GIB"
_RETRY_SECONDS_VARIABLE = "GOLDGATE_BIGQUERY_RETRY_SECONDS"
_REQUEST_TIMEOUT_SECONDS = 120
_JOB_TIMEOUT_SECONDS = 3600
_PAGE_SIZE = 5000
_MILLISECONDS_PER_DAY = 86_400_000
_SQL_TYPES = {str: "STRING", int: "INT64", float: "FLOAT64", bool: "BOOL", datetime: "TIMESTAMP"}
UPLOAD_CHUNK_BYTES = 8 * 2**20


class BigQueryError(GoldgateError):
    """A BigQuery request failed, or the dataset is not in the expected state."""


class NotFoundError(BigQueryError):
    """The dataset or a table does not exist."""


class AccessDeniedError(BigQueryError):
    """The account lacks a permission."""


class TypedParameter(Struct, frozen=True):
    """A query parameter whose SQL type cannot be inferred from its value, such as None or a list."""

    sql_type: str
    value: Any


def require_client() -> None:
    """Raise `GoldgateError` unless Google's BigQuery client is installed."""
    require_library("BigQuery", "google.cloud.bigquery")


def resolve_dataset(env: Mapping[str, str], name: str | None = None) -> Dataset:
    """Parse `name` as `DATASET` or `PROJECT.DATASET`, with defaults from `env`.

    The project is None if only the credentials can supply it.
    """
    reference = (name or env.get(DATASET_VARIABLE) or "evals").strip()
    if "." not in reference:
        reference = reference.replace(":", ".")
    project, _, dataset_name = reference.rpartition(".")
    return Dataset(project or env.get("GOOGLE_CLOUD_PROJECT") or None, dataset_name)


def connect_bigquery(dataset: str | None = None) -> BigQueryClient:
    """Return a client for `dataset`, configured from the process environment and `.env`."""
    return BigQueryClient(read_environment(), dataset)


def create_load_id() -> str:
    """Return an id that sorts after those created earlier."""
    return f"{time.time_ns():020}"


def limit_upload_chunk_size() -> None:
    """Make Google's client upload `UPLOAD_CHUNK_BYTES` at a time. Its default buffers 100 MB in memory.

    Private API: the client has no setting for this. See tests/gcp/test_library_contracts.py.
    """
    from google.cloud import bigquery

    bigquery.client._DEFAULT_CHUNKSIZE = UPLOAD_CHUNK_BYTES


def _read_number_variable(env: Mapping[str, str], name: str, default: float) -> float:
    with contextlib.suppress(ValueError):
        number = float(env.get(name) or default)
        if 0 <= number < math.inf:
            return number
    raise GoldgateError(f"{name} is `{env[name]}`.", hint=f"Set it to a non-negative number, such as {default}.")


class BigQueryClient:
    """Access to one dataset. Methods raise `BigQueryError`."""

    def __init__(self, env: Mapping[str, str], dataset: str | None = None) -> None:
        require_client()
        from google.cloud import bigquery
        from google.cloud.bigquery.retry import DEFAULT_JOB_RETRY

        requested_dataset = resolve_dataset(env, dataset)
        self._max_gib = _read_number_variable(env, _MAX_GIB_VARIABLE, 100)
        # The default retry timeout of Google's client is ten minutes, which looks like a hang.
        retry_timeout = _read_number_variable(env, _RETRY_SECONDS_VARIABLE, 30)
        self._retry = bigquery.DEFAULT_RETRY.with_timeout(retry_timeout)
        self._job_retry = DEFAULT_JOB_RETRY.with_timeout(retry_timeout)
        self._request_options: dict[str, Any] = {"retry": self._retry, "timeout": _REQUEST_TIMEOUT_SECONDS}

        endpoint = env.get(ENDPOINT_VARIABLE) or env.get(EMULATOR_HOST_VARIABLE) or None
        self._is_emulated = is_emulator(endpoint)
        if endpoint and "://" not in endpoint:
            endpoint = f"{'http' if self._is_emulated else 'https'}://{endpoint}"
        self._endpoint = endpoint or "bigquery.googleapis.com"

        credentials, default_project = load_credentials(env, endpoint)
        billing_project = env.get("GOOGLE_CLOUD_PROJECT") or requested_dataset.project or default_project
        if not billing_project:
            raise GoldgateError("BigQuery needs a project.", hint="Set GOOGLE_CLOUD_PROJECT.")
        billing_dataset = Dataset(billing_project, requested_dataset.name)  # validates the project id
        self.dataset = requested_dataset if requested_dataset.project else billing_dataset
        client_options = {"api_endpoint": endpoint.rstrip("/")} if endpoint else None
        self._client = bigquery.Client(billing_project, credentials, client_options=client_options)

    def close(self) -> None:
        self._client.close()  # type: ignore[no-untyped-call]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from google.api_core import exceptions
        from google.auth.exceptions import GoogleAuthError
        from requests import RequestException

        try:
            yield
        except (exceptions.GoogleAPIError, GoogleAuthError, RequestException, ConnectionError, TimeoutError) as error:
            cause: Any = error
            while isinstance(cause, exceptions.RetryError):
                cause = cause.cause
            raise self._convert_error(cause) from None

    def _convert_error(self, error: Exception) -> BigQueryError:
        from google.auth.exceptions import RefreshError
        from requests import RequestException

        status_code = getattr(error, "code", None)
        detail, *_ = getattr(error, "errors", None) or [{}]
        message = truncate_text(str(detail.get("message") or error).strip().rstrip("."), 600)
        if status_code == 401 or isinstance(error, RefreshError):
            return BigQueryError(
                f"Google rejected the credentials: {message}.", hint="Run `gcloud auth application-default login`."
            )
        if detail.get("reason") == "bytesBilledLimitExceeded":
            return BigQueryError(
                f"a query would read over {self._max_gib:g} GiB ({_MAX_GIB_VARIABLE}), so it was not run: {message}.",
                hint="Request less data, or raise that limit.",
            )
        if status_code == 404:
            return NotFoundError(
                f"{message}.", hint=f"Check the name `{self.dataset}`, and run `goldgate bigquery init`."
            )
        if status_code == 403 and detail.get("reason") == "accessDenied":
            roles = "roles/bigquery.jobUser on the project and roles/bigquery.dataEditor on the dataset"
            return AccessDeniedError(f"{message}.", hint=f"The account needs {roles}.")
        if status_code and 400 <= status_code < 500:
            return BigQueryError(f"BigQuery rejected the request: {message}.")
        if isinstance(error, RequestException):  # its message is a chain of nested exception reprs
            message = f"{type(error).__name__} at {self._endpoint}"
        return BigQueryError(f"BigQuery cannot be reached: {message}.", hint="Try again later.")

    def run_query(self, sql: str, **parameters: Any) -> Iterator[Any]:
        """Run `sql` immediately with the named `parameters`, and return an iterator that fetches rows by page."""
        from google.cloud import bigquery

        job_config = bigquery.QueryJobConfig(
            query_parameters=[_build_query_parameter(name, value) for name, value in parameters.items()],
            maximum_bytes_billed=max(1, int(self._max_gib * 2**30)),  # 0 would mean no limit
            labels={"client": "goldgate"},
        )

        def run_job() -> Any:
            # `query_and_wait` reports a failure on the emulator as zero rows. With any `job_retry`, the client keeps
            # trying to start the job for ten minutes.
            job = self._client.query(sql, job_config, job_retry=None, **self._request_options)
            return job.result(_PAGE_SIZE, retry=self._retry, timeout=_JOB_TIMEOUT_SECONDS, job_retry=None)

        with self._translate_errors():
            return self._iter_rows(self._job_retry(run_job)())

    def _iter_rows(self, rows: Iterable[Any]) -> Iterator[Any]:
        with self._translate_errors():
            yield from rows

    def load_rows(
        self, table_name: str, rows: Iterable[JsonObject], *, idempotency_key: object, is_loaded: Callable[[], object]
    ) -> None:
        """Append `rows` atomically, in one load job.

        The job id is derived from `idempotency_key`, and BigQuery runs each id once. If the id exists, from an earlier
        attempt or another machine, this waits for that job and starts a new one only if `is_loaded()` is then false.
        """
        from google.api_core.exceptions import Conflict
        from google.cloud import bigquery

        limit_upload_chunk_size()
        job_config = bigquery.LoadJobConfig(
            source_format="NEWLINE_DELIMITED_JSON", create_disposition="CREATE_NEVER", write_disposition="WRITE_APPEND"
        )
        table_id = self.dataset.qualify_table(table_name)
        with tempfile.TemporaryFile() as file, self._translate_errors():
            file.writelines(encode(row) + b"\n" for row in rows)
            region = self._client.get_table(table_id, **self._request_options).location
            for attempt in itertools.count():
                job_id = f"goldgate_{compute_hash(table_id, idempotency_key)}_{attempt}"
                try:
                    job = self._client.load_table_from_file(
                        file,
                        table_id,
                        rewind=True,
                        num_retries=2,
                        job_id=job_id,
                        location=region,
                        job_config=job_config,
                        timeout=_REQUEST_TIMEOUT_SECONDS,
                    )
                except Conflict:
                    self._wait_for_job(job_id, region)
                    if is_loaded():
                        return
                else:
                    job.result(self._retry, _JOB_TIMEOUT_SECONDS)
                    return

    def _wait_for_job(self, job_id: str, region: str | None) -> None:
        from google.api_core.exceptions import Forbidden, GoogleAPICallError

        with contextlib.suppress(Forbidden):  # the job belongs to another account
            job = self._client.get_job(job_id, location=region, **self._request_options)
            with contextlib.suppress(GoogleAPICallError):  # a failed load leaves no rows
                job.result(retry=self._retry, timeout=_JOB_TIMEOUT_SECONDS)

    def stream_rows(self, table_name: str, rows: Sequence[JsonObject]) -> None:
        """Append `rows` with a streaming insert.

        A retry can write a row twice, and BigQuery's deduplication is only best effort, so readers must deduplicate.
        """
        table_id = self.dataset.qualify_table(table_name)
        row_ids = [None] * len(rows)  # rows without an insert id have the higher quota
        with self._translate_errors():
            row_errors = self._client.insert_rows_json(table_id, rows, row_ids=row_ids, **self._request_options)
        if row_errors:
            first_error = truncate_text(str(row_errors[0]["errors"]), 300)
            raise BigQueryError(f"BigQuery rejected {len(row_errors):,} rows: {first_error}.")

    def ensure_dataset(self, region: str | None) -> ResourceState:
        """Create the dataset in `region` (default: US) unless it exists."""
        from google.cloud import bigquery

        with contextlib.suppress(NotFoundError), self._translate_errors():
            existing_region = self._client.get_dataset(str(self.dataset), **self._request_options).location
            if region and existing_region and existing_region.lower() != region.lower():
                raise BigQueryError(
                    f"`{self.dataset}` is in {existing_region}, and cannot move to {region}.",
                    hint="Use a new dataset name.",
                )
            return "exists"
        resource = bigquery.Dataset(str(self.dataset))
        resource.location = region or "US"
        with self._translate_errors():
            self._client.create_dataset(resource, exists_ok=True, **self._request_options)
        return "created"

    def _find_table(self, name: str) -> bigquery.Table | None:
        table_id = self.dataset.qualify_table(name)
        with contextlib.suppress(NotFoundError), self._translate_errors():
            resource = self._client.get_table(table_id, **self._request_options)
            format_version = resource.labels.get(FORMAT_LABEL, str(FORMAT_VERSION))
            if format_version != str(FORMAT_VERSION):
                raise BigQueryError(f"`{table_id}` has format {format_version}.", hint="Upgrade Goldgate.")
            return resource
        return None

    def has_table(self, table: Table) -> bool:
        """Return whether `table` exists. Raises `BigQueryError` if it lacks a column; extra columns are allowed."""
        resource = self._find_table(table.name)
        if resource is None:
            return False
        existing_columns = {field.name.lower() for field in resource.schema}
        if missing_columns := [name for name in table.columns if name not in existing_columns]:
            table_id = self.dataset.qualify_table(table.name)
            raise BigQueryError(
                f"`{table_id}` lacks the columns {', '.join(missing_columns)}, and was not modified.",
                hint="Add them, or use another dataset.",
            )
        return True

    def ensure_table(self, table: Table) -> ResourceState:
        """Create `table` unless it exists. For an existing table, only the partition expiration is updated."""
        from google.cloud import bigquery

        exists = self.has_table(table)
        resource = self._build_table_resource(table)
        resource.schema = [_build_schema_field(name, sql_type) for name, sql_type in table.columns.items()]
        resource.clustering_fields = list(table.cluster_columns)
        expiration_days = table.partition_expiration_days
        if table.partition_column:
            resource.time_partitioning = bigquery.TimePartitioning(
                field=table.partition_column, expiration_ms=expiration_days and expiration_days * _MILLISECONDS_PER_DAY
            )
            resource.require_partition_filter = table.requires_partition_filter
        with self._translate_errors():
            if not exists:
                # This gives a clearer error than `create_table` if the dataset is missing.
                self._client.get_dataset(str(self.dataset), **self._request_options)
                self._client.create_table(resource, exists_ok=True, **self._request_options)
            elif expiration_days:
                self._client.update_table(resource, ["time_partitioning"], **self._request_options)
        return "exists" if exists else "created"

    def ensure_view(self, view: View) -> ResourceState:
        """Create `view` or update its query. A resource that Goldgate did not create is left unchanged."""
        existing = self._find_table(view.name)
        resource = self._build_table_resource(view)
        resource.view_query = view.query
        with self._translate_errors():
            if existing is None:
                self._client.create_table(resource, exists_ok=True, **self._request_options)
                return "created"
            if FORMAT_LABEL not in existing.labels:
                return "name taken"
            if existing.view_query != view.query:
                self._client.update_table(resource, ["view_query"], **self._request_options)
        return "exists"

    def _build_table_resource(self, definition: Table | View) -> bigquery.Table:
        from google.cloud import bigquery

        resource = bigquery.Table(self.dataset.qualify_table(definition.name))
        resource.description = definition.description
        resource.labels = {FORMAT_LABEL: str(FORMAT_VERSION)}
        return resource

    def find_missing_permissions(self, table_name: str, permissions: Sequence[str]) -> list[str]:
        """Return the `permissions` that the account lacks on the table. An emulator has no IAM, so none are missing."""
        if self._is_emulated:
            return []
        table_id = self.dataset.qualify_table(table_name)
        with self._translate_errors():
            response = self._client.test_iam_permissions(table_id, permissions, **self._request_options)
        return [name for name in permissions if name not in response.get("permissions", ())]


def _build_schema_field(name: str, sql_type: str) -> bigquery.SchemaField:
    from google.cloud import bigquery

    if sql_type.startswith("ARRAY<"):
        return bigquery.SchemaField(name, sql_type.removeprefix("ARRAY<").removesuffix(">"), "REPEATED")
    return bigquery.SchemaField(name, sql_type.split()[0], "REQUIRED" if sql_type.endswith("NOT NULL") else "NULLABLE")


def _build_query_parameter(name: str, value: Any) -> Any:
    from google.cloud import bigquery

    parameter = value if isinstance(value, TypedParameter) else TypedParameter(_SQL_TYPES[type(value)], value)
    field = _build_schema_field(name, parameter.sql_type)
    parameter_class = bigquery.ArrayQueryParameter if field.mode == "REPEATED" else bigquery.ScalarQueryParameter
    return parameter_class(name, field.field_type, parameter.value)
