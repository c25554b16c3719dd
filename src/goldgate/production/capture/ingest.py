"""Writes logs to the trace store in batches."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing

from msgspec import Struct, json

from goldgate.core.errors import SuiteError, ValidationError
from goldgate.core.values import encode, format_count
from goldgate.production.capture.log_fields import RecordParser
from goldgate.production.capture.log_reader import Log
from goldgate.production.capture.recorder import Recorder
from goldgate.production.capture.rejections import RejectionTracker, is_large_share
from goldgate.production.settings import ProductionSettings
from goldgate.production.storage.occurrences import OccurrenceIndex
from goldgate.production.storage.retention import apply_retention, compute_content_cutoff
from goldgate.production.storage.store import TraceEntry, TraceStore
from goldgate.production.trace import Trace

_MAX_BATCH_TRACES = 10_000
_MAX_BATCH_BYTES = 16 * 2**20
_MAX_REPORTED_PROBLEMS = 50

_encode_sorted = json.Encoder(order="sorted").encode


class IngestResult(Struct):
    sample_rate: float
    added: int = 0
    duplicates: int = 0
    replaced: int = 0
    sampled: int = 0
    """Traces whose content was stored."""
    bad: int = 0
    problems: list[str] = []
    """The first invalid records, each as `file:line: message`."""
    failures: list[str] = []
    """Logs with too many rejected records or conflicts, with nothing at a mapped path, or with a read error."""
    notes: list[str] = []
    conflicts: int = 0
    """The `duplicates` that differ from the record with the same app and id."""
    expired: int = 0
    """Records that were skipped because retention has deleted their trace."""


def ingest_logs(
    logs: Iterable[tuple[Log, RecordParser]], store: TraceStore, settings: ProductionSettings, *, replace: bool
) -> IngestResult:
    recorder = Recorder(store, settings)
    result = IngestResult(settings.sample_rate)
    deleted = apply_retention(store, settings.retention)
    if deleted.traces or deleted.contents:
        result.notes.append(
            f"Retention deleted {format_count(deleted.traces, 'trace')}, and the content of {deleted.contents:,}."
        )
    content_cutoff = compute_content_cutoff(settings.retention)
    for log, parser in logs:
        added_before = result.added
        _LogIngester(log, parser, recorder, result).ingest(replace=replace, content_cutoff=content_cutoff)
        if failure := parser.describe_unresolved_path():
            result.failures.append(f"{log.name}: {failure}")
        suggestion = parser.suggest_mapping()
        if suggestion and result.added > added_before:
            result.notes.append(f"{log.name}: {recorder.redactor.redact_text(suggestion)}")
    if result.expired:
        result.notes.append(f"Skipped {format_count(result.expired, 'trace')} that retention had deleted.")
    return result


class _LogIngester:
    """Stores the traces of one log, and adds the counts and messages to `result`."""

    def __init__(self, log: Log, parser: RecordParser, recorder: Recorder, result: IngestResult) -> None:
        self._log = log
        self._parser = parser
        self._recorder = recorder
        self._result = result
        self._rejections = RejectionTracker()
        self._last_error = ""
        self._read_error: SuiteError | None = None
        self._conflict_count = 0
        self._first_conflict_id: str | None = None

    def ingest(self, *, replace: bool, content_cutoff: float) -> None:
        recorder = self._recorder
        result = self._result
        with closing(OccurrenceIndex()) as occurrences:
            entries = (
                recorder.build_entry(trace, _compute_checksum(trace)) for trace in self._read_traces(occurrences)
            )
            for batch in _split_batches(entries):
                counts = recorder.record_entries(batch, replace=replace, within_app=True, content_cutoff=content_cutoff)
                result.added += counts.added
                result.duplicates += len(batch) - counts.added - counts.replaced - counts.expired
                result.replaced += counts.replaced
                result.sampled += counts.sampled
                result.expired += counts.expired
                self._rejections.add_batch(batch, counts.conflicts)
                self._conflict_count += len(counts.conflicts)
                if counts.conflicts and not self._first_conflict_id:
                    self._first_conflict_id = counts.conflicts[0].measurement.id
                if replace:  # a record may differ from the stored trace, but not from another record of this log
                    occurrences.add_versions(batch)
            self._conflict_count += occurrences.count_conflicts()
        if failure := self._describe_failure():
            result.failures.append(failure)
        if self._conflict_count:
            self._report_conflicts(replace=replace)

    def _read_traces(self, occurrences: OccurrenceIndex) -> Iterator[Trace]:
        try:
            for line_number, record, decimal_mark in self._log.records:
                try:
                    if isinstance(record, ValidationError):
                        raise record
                    trace = self._parser.parse_trace(record, occurrences.assign_id, decimal_mark)
                except ValidationError as error:
                    self._reject_record(line_number, record, error)
                else:
                    self._rejections.add_valid(trace.timestamp)
                    yield trace
        except SuiteError as error:
            self._read_error = error

    def _reject_record(self, line_number: int, record: object, error: ValidationError) -> None:
        self._rejections.add_invalid(self._parser.find_timestamp(record), is_syntax_error=error is record)
        self._last_error = f"line {line_number}: {error}"
        self._result.bad += 1
        if len(self._result.problems) < _MAX_REPORTED_PROBLEMS:
            self._result.problems.append(
                f"{self._log.name}:{line_number}: {self._recorder.redactor.redact_text(str(error))}"
            )

    def _describe_failure(self) -> str | None:
        if self._read_error:
            suffix = " The preceding traces were stored." if self._rejections.valid_count else ""
            return f"{self._read_error}{suffix}"
        if not self._rejections.valid_count:
            return f"{self._log.name}: contains no valid trace."
        reason = self._rejections.describe_failure(self._conflict_count)
        if not reason:
            return None
        failure = (
            f"{self._log.name}: {reason} The other records were stored. Fix the log or --map, and ingest it again."
        )
        if self._conflict_count:
            failure += f" Records that reuse an id: {self._conflict_count:,}."
        if self._last_error:
            failure += f" The last rejection is at {self._recorder.redactor.redact_text(self._last_error)}"
        return failure

    def _report_conflicts(self, *, replace: bool) -> None:
        name = self._log.name
        count = self._conflict_count
        record_count = self._rejections.valid_count
        self._result.conflicts += count
        example = f", such as `{self._first_conflict_id}`" if self._first_conflict_id else ""
        message = f"{format_count(count, 'trace')} with the id of a stored one but different values{example}."
        hint = "If they are different requests, name a unique field with --map id=NAME."
        if not replace:
            hint += " To overwrite the stored traces, pass --replace."
        if is_large_share(count, record_count):
            self._result.failures.append(f"{name}: {count:,} of {record_count:,} records reuse an id. {hint}")
        self._result.notes.append(f"Left out: {message} They are in {name}. {hint}")


def _compute_checksum(trace: Trace) -> int:
    """Return 16 bits of the content's CRC-32: enough to detect a reused id, too few to recover the text."""
    return zlib.crc32(_encode_sorted((trace.input, trace.output or None, trace.error))) & 0xFFFF


def _split_batches(entries: Iterator[TraceEntry]) -> Iterator[list[TraceEntry]]:
    """Yield batches that are bounded by entry count and by the size of the sampled content."""
    batch = []
    size = 0
    for entry in entries:
        batch.append(entry)
        size += len(encode(entry.content)) if entry.content else 0
        if len(batch) >= _MAX_BATCH_TRACES or size > _MAX_BATCH_BYTES:
            yield batch
            batch = []
            size = 0
    yield batch
