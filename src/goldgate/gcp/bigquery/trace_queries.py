"""The queries that aggregate traces inside BigQuery. Each scans only the partitions of its time window."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from goldgate.gcp.bigquery.client import BigQueryClient
from goldgate.gcp.bigquery.tables import TRACES
from goldgate.production.storage.aggregate import BINS_PER_E, QUANTITIES, ZERO_BIN, ExampleFilter

_MAX_TIMESTAMP = 253_402_300_799  # the last second of the year 9999
_FILTER_CONDITIONS = {
    "model": "model = @model",
    "refused": "refused = @refused",
    "failed": "failed = @failed",
    "unanswered": "(refused IS NULL AND NOT failed AND IFNULL(ARRAY_LENGTH(tools), 0) = 0) = @unanswered",
    "tool": "@tool IN UNNEST(tools)",
    "score": """EXISTS (
        SELECT 1 FROM UNNEST(JSON_QUERY_ARRAY(scores, '$')) AS s WHERE JSON_VALUE(s, '$.name') = @score
        AND CAST(JSON_VALUE(s, '$.value') AS FLOAT64) BETWEEN @low AND @high)""",
}


class TraceWindowQuery:
    """Queries on the traces with `start <= timestamp < end`. A trace that was sent repeatedly counts once."""

    def __init__(self, client: BigQueryClient, start: float, end: float, app: str | None = None) -> None:
        self._client = client
        self._parameters: dict[str, Any] = {"since": _clamp_to_datetime(start), "before": _clamp_to_datetime(end)}
        if app is not None:
            self._parameters["app"] = app
        self._with_clause = f"""WITH deduplicated AS (
          SELECT {", ".join(TRACES.columns)} FROM {client.dataset.quote_table(TRACES.name)}
          WHERE timestamp >= @since AND timestamp < @before {"" if app is None else "AND app = @app"}
          QUALIFY ROW_NUMBER() OVER (PARTITION BY app, id ORDER BY revision DESC) = 1 AND moved IS NOT TRUE
        )"""

    def _run_query(self, sql: str, **parameters: Any) -> Iterator[Any]:
        return self._client.run_query(f"{self._with_clause}{sql}", **self._parameters, **parameters)

    def list_series(self) -> Iterator[Any]:
        """Return a row for each app and model, with `traces`, `oldest` and `newest`."""
        return self._run_query(
            """ SELECT app, model, COUNT(*) AS traces, MIN(timestamp) AS oldest, MAX(timestamp) AS newest
            FROM deduplicated GROUP BY app, model ORDER BY app, model"""
        )

    def compute_histograms(self, step: int) -> Iterator[Any]:
        """Return `counts`, `total` and `squares` for each app, model, interval of `step` seconds, `kind` and `name`.

        `counts` is a JSON object, without its braces, from bin to trace count. A `quantity` is binned by magnitude, a
        `tool` by calls per trace, and `failed` and `refused` by 0 or 1. `tool_only` and `sampled` have one bin.
        """
        value_cases = " ".join(f"WHEN '{name}' THEN CAST({_validate_column(name)} AS FLOAT64)" for name in QUANTITIES)
        return self._run_query(
            f""",
            timed AS (SELECT *, DIV(UNIX_MICROS(timestamp), @micros) * @step AS start FROM deduplicated),
            measured AS (
              SELECT app, model, start, name, CASE name {value_cases} END AS value
              FROM timed CROSS JOIN UNNEST([{", ".join(f"'{name}'" for name in QUANTITIES)}]) AS name
            ),
            facts AS (
              SELECT app, model, start, 'quantity' AS kind, name, value,
                IF(value > 0, CAST(FLOOR(LN(value) * @bins_per_e + 0.5) AS INT64), @zero_bin) AS bin
              FROM measured WHERE value IS NOT NULL
              UNION ALL
              SELECT app, model, start, 'failed', '', 0, IF(failed, 1, 0) FROM timed
              UNION ALL
              SELECT app, model, start, 'refused', '', 0, IF(refused, 1, 0) FROM timed WHERE refused IS NOT NULL
              UNION ALL
              SELECT app, model, start, 'tool_only', '', 0, 1 FROM timed
              WHERE refused IS NULL AND NOT failed AND ARRAY_LENGTH(tools) > 0
              UNION ALL
              SELECT app, model, start, 'sampled', '', 0, 1 FROM timed WHERE sampled
              UNION ALL
              SELECT app, model, start, 'tool', tool, 0, COUNT(*)
              FROM timed CROSS JOIN UNNEST(tools) AS tool GROUP BY app, model, start, id, tool
              UNION ALL
              SELECT app, model, start, 'score', JSON_VALUE(s, '$.name'), CAST(JSON_VALUE(s, '$.value') AS FLOAT64), 0
              FROM timed CROSS JOIN UNNEST(JSON_QUERY_ARRAY(scores, '$')) AS s
            ),
            binned AS (
              SELECT app, model, start, kind, name, bin,
                COUNT(*) AS traces, SUM(value) AS part, SUM(value * value) AS squared
              FROM facts GROUP BY app, model, start, kind, name, bin
            )
            SELECT app, model, start, kind, name,
              STRING_AGG(CONCAT('"', CAST(bin AS STRING), '":', CAST(traces AS STRING)), ',') AS counts,
              SUM(part) AS total, SUM(squared) AS squares
            FROM binned GROUP BY app, model, start, kind, name""",
            step=step,
            micros=step * 10**6,  # the emulator rounds UNIX_SECONDS, which would move a trace to the next step
            bins_per_e=BINS_PER_E,
            zero_bin=ZERO_BIN,
        )

    def find_example_ids(self, example_filter: ExampleFilter, limit: int) -> list[str]:
        """Return up to `limit` ids of matching traces: sampled traces first, and then the newest."""
        criteria = {
            "model": example_filter.model,
            "tool": example_filter.tool,
            "score": example_filter.score,
            "refused": example_filter.refused or None,
            "failed": example_filter.failed or None,
            "unanswered": example_filter.unanswered or None,
        }
        parameters: dict[str, Any] = {name: value for name, value in criteria.items() if value is not None}
        conditions = ["TRUE", *(_FILTER_CONDITIONS[name] for name in parameters)]
        if example_filter.quantity:
            conditions.append(f"{_validate_column(example_filter.quantity)} BETWEEN @low AND @high")
        if example_filter.quantity or "score" in parameters:
            parameters |= {"low": float(example_filter.low), "high": float(example_filter.high)}
        order_clause = f"ORDER BY sampled DESC, timestamp DESC, id LIMIT {limit:d}"
        rows = self._run_query(
            f" SELECT id FROM deduplicated WHERE {' AND '.join(conditions)} {order_clause}", **parameters
        )
        return [row[0] for row in rows]


def _clamp_to_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(min(max(timestamp, 0), _MAX_TIMESTAMP), UTC)


def _validate_column(name: str) -> str:
    """Return `name` if it is a column of `traces`, and therefore safe to interpolate into SQL."""
    if name not in TRACES.columns:
        raise ValueError(f"the traces table has no column {name!r}")
    return name
