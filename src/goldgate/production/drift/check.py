"""The `drift` function: opens a trace source and runs drift detection on it."""

from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from goldgate.core.errors import GoldgateError, ValidationError
from goldgate.core.plugins import load_plugin
from goldgate.formats.timestamps import parse_time, parse_time_or_age
from goldgate.production.drift.report import DriftReport
from goldgate.production.settings import ProductionSettings, load_settings
from goldgate.production.storage.aggregate import TraceSource
from goldgate.production.storage.queries import LocalSource
from goldgate.production.storage.store import TraceStore


def drift(
    *,
    app: str | None = None,
    window_minutes: int | None = None,
    baseline_days: float | None = None,
    until: str | float | datetime | None = None,
    live: bool | None = None,
    settings: str | Path | ProductionSettings | None = None,
    source: TraceSource | None = None,
    bigquery: bool = False,
    home: str | Path | None = None,
) -> DriftReport:
    """Compare the latest traffic with the traffic before it.

    Traffic that stopped before `until`, by default the current time, gives no verdict. `live=False` sets that time to
    the newest trace. `source` replaces the local store. With `bigquery`, the source is the traces that every receiver
    has sent to BigQuery.
    """
    from goldgate.production.drift.detection import detect_drift
    from goldgate.production.drift.unmeasured import ExpectedScores
    from goldgate.production.storage.sample import load_check_states

    resolved_settings = load_settings(
        settings, {"drift.windowMinutes": window_minutes, "drift.baselineDays": baseline_days}
    )
    try:
        end = parse_time_or_age(until) if isinstance(until, str | None) else parse_time(until)
    except ValidationError as error:
        raise GoldgateError(f"--until: {error.message}", hint=error.hint) from None
    with ExitStack() as stack:
        store = stack.enter_context(TraceStore(home, create=False))
        expected_scores = ExpectedScores(resolved_settings.online, load_check_states(store))
        if source is None and bigquery:
            source = stack.enter_context(
                load_plugin("warehouses", "bigquery").open_trace_source(resolved_settings, app)
            )
        elif source is None:
            stack.enter_context(store.snapshot())
            source = LocalSource(store)
        return detect_drift(
            source, resolved_settings.drift, app=app, until=end, live=live is not False, expected_scores=expected_scores
        )
