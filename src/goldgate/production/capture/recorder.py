"""The only writer of traces to the trace store: it measures every trace, selects the sample, and redacts."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import structs

from goldgate.core.records import ToolCall
from goldgate.production.capture.redaction import Redactor
from goldgate.production.settings import ProductionSettings
from goldgate.production.storage.store import TraceEntry, TraceStore, TraceWriteResult, hash_trace_id
from goldgate.production.trace import Measurement, Step, Trace, measure_trace


def is_sampled(id_hash: int, rate: float) -> bool:
    """Return whether the trace with `id_hash` is in the sample, identically in every process.

    The sample at a higher `rate` contains the sample at a lower one.
    """
    return id_hash < rate * 2**63


class Recorder:
    def __init__(self, store: TraceStore, settings: ProductionSettings) -> None:
        self.redactor = Redactor(settings.redact)
        self.sample_rate = settings.sample_rate
        self._store = store
        self._redact_labels = lru_cache(4096)(lambda labels: tuple(map(self.redactor.redact_label, labels)))

    def record(self, traces: Iterable[Trace], *, replace: bool = False) -> TraceWriteResult:
        """Store `traces` in one transaction, skipping those whose app and id are already stored.

        With `replace`, a trace replaces the stored one with its id, in any app.
        """
        return self.record_entries([self.build_entry(trace) for trace in traces], replace=replace)

    def record_entries(
        self,
        entries: Sequence[TraceEntry],
        *,
        replace: bool = False,
        within_app: bool = False,
        content_cutoff: float = 0.0,
    ) -> TraceWriteResult:
        """Store `entries`, which this recorder has sampled and redacted. See `TraceStore.write` for the options."""
        return self._store.write(entries, replace=replace, within_app=within_app, content_cutoff=content_cutoff)

    def build_entry(self, trace: Trace, checksum: int | None = None) -> TraceEntry:
        """Return the measurement of `trace`, with its redacted content if it is sampled."""
        measurement = self.redact_measurement(measure_trace(trace))
        id_hash = hash_trace_id(measurement.id)
        content = self._redact_trace(trace, measurement) if is_sampled(id_hash, self.sample_rate) else None
        return TraceEntry(measurement, id_hash, content, checksum)

    def redact_measurement(self, measurement: Measurement) -> Measurement:
        """Return `measurement` with its id and the names of its app, model and tools redacted."""
        trace_id = self.redactor.redact_name(measurement.id)
        labels = (measurement.app, measurement.model, *measurement.tools)
        redacted = self._redact_labels(labels)
        if trace_id == measurement.id and redacted == labels:
            return measurement
        return structs.replace(measurement, id=trace_id, app=redacted[0], model=redacted[1], tools=redacted[2:])

    def redact_tool_calls(self, tool_calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
        if not tool_calls:
            return tool_calls  # preserves `UNREPORTED`
        redact = self.redactor.redact_value
        return tuple(
            ToolCall(self.redactor.redact_label(call.name), redact(call.arguments), redact(call.id))
            for call in tool_calls
        )

    def _redact_trace(self, trace: Trace, measurement: Measurement) -> Trace:
        redact = self.redactor.redact_value
        return structs.replace(
            trace,
            id=measurement.id,
            app=measurement.app,
            model=measurement.model,
            refused=measurement.refused,
            input=redact(trace.input),
            output=redact(trace.output),
            error=redact(trace.error),
            finish=redact(trace.finish),
            metadata=redact(trace.metadata),
            tool_calls=self.redact_tool_calls(trace.tool_calls),
            steps=tuple(map(self._redact_step, trace.steps)),
        )

    def _redact_step(self, step: Step) -> Step:
        redact = self.redactor.redact_value
        return structs.replace(
            step,
            id=step.id and self.redactor.redact_name(step.id),
            parent=step.parent and self.redactor.redact_name(step.parent),
            name=redact(step.name),
            model=redact(step.model),
            input=redact(step.input),
            output=redact(step.output),
            error=redact(step.error),
        )
