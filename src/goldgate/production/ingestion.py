"""The `ingest` function: reads logs into the trace store."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldgate.production.settings import ProductionSettings, load_settings
from goldgate.production.storage.store import TraceStore

if TYPE_CHECKING:
    from goldgate.production.capture.ingest import IngestResult


def ingest(
    *logs: str | Path | Iterable[Mapping[str, Any]],
    fields: Mapping[str, str] | None = None,
    app: str | None = None,
    sample_rate: float | None = None,
    day_first: bool | None = None,
    replace: bool = False,
    settings: str | Path | ProductionSettings | None = None,
    home: str | Path | None = None,
) -> IngestResult:
    """Store the traces of each log: a file, a glob, `-` for standard input, or an iterable of dicts.

    `fields` maps a trace field to its name in the logs. `app` is the default app. Invalid records are counted and
    skipped, and raise no error: check `failures`. With `replace`, a trace overwrites the stored one with the same app
    and id.
    """
    from goldgate.production.capture.ingest import ingest_logs
    from goldgate.production.capture.log_fields import RecordParser
    from goldgate.production.capture.log_reader import open_logs

    resolved_settings = load_settings(settings, {"sampleRate": sample_rate})
    field_map = {**resolved_settings.fields, **(fields or {})}
    logs_and_parsers = [(log, RecordParser(field_map, app, day_first=day_first)) for log in open_logs(logs)]
    with TraceStore(home) as store:
        return ingest_logs(logs_and_parsers, store, resolved_settings, replace=replace)
