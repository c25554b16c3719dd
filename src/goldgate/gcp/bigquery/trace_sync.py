"""Pushes production traces to BigQuery."""

import math

from goldgate.core.directories import StrPath
from goldgate.gcp.bigquery.client import connect_bigquery
from goldgate.gcp.bigquery.trace_forwarding import ForwardResult, forward_traces
from goldgate.production.settings import ProductionSettings, load_settings
from goldgate.production.storage.store import TraceStore
from goldgate.results.store.runs import open_store


def push_traces(
    *,
    dataset: str | None = None,
    settings: ProductionSettings | None = None,
    home: StrPath | None = None,
    timeout: float = math.inf,
) -> ForwardResult:
    """Send the stored traces that are new or changed since the last push. No batch starts after `timeout` seconds.

    `dataset` defaults to `bigquery.dataset` in `settings`, and then to the dataset in the environment.
    """
    dataset = dataset or (settings or load_settings()).bigquery.dataset
    with connect_bigquery(dataset) as client, TraceStore(open_store(home).home) as store:
        return forward_traces(store, client, timeout)
