"""A run as JSON or JSON Lines: promptfoo's shape, plus `goldgate` keys from which the whole run can be read back."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from goldgate.core.errors import ErrorLocation, RunNotFoundError, StoreError
from goldgate.core.file_tracking import track_run_file
from goldgate.core.records import Case, Record, Result, RunInfo, Status, Verdict
from goldgate.core.secrets import Secrets
from goldgate.core.values import encode
from goldgate.formats.record_files import JSON_LINES
from goldgate.formats.text import build_missing_file_error
from goldgate.reports.exporters.promptfoo import PromptfooSerializer
from goldgate.results.store.rows import TrialRecord
from goldgate.results.store.runs import RunStore, StoredRun
from goldgate.results.store.writer import TrialWriter
from goldgate.results.summary import Summary

FORMAT = 1
_MAX_LINE_BYTES = 256 * 2**20


class _Header(Struct):
    format: int
    run: Raw


class ExportedTrial(Record, frozen=True):
    """A case is written with its first trial only. In JSON Lines, the first line also has the `header`."""

    status: Status
    position: int
    repeat: int
    variant: int
    answer: TrialRecord | None
    verdict: Verdict
    case: Case | None = None
    header: _Header | None = None


class _Row(Struct):
    goldgate: ExportedTrial


class _Results(Struct):
    results: list[Raw]


class _Document(Struct):
    goldgate: _Header
    results: _Results


def iter_exported_trials(run: StoredRun, *, include_header: bool = True) -> Iterator[tuple[Result, ExportedTrial]]:
    """Yield each result with the record that `restore_run` reads from its `goldgate` key."""
    previous_case_index = None
    header = _Header(FORMAT, Raw(encode(run.info))) if include_header else None
    # The cases as planned, before any per-trial changes.
    planned_cases = (case for suite in range(len(run.info.suites)) for _, case in run.iter_cases(suite))
    for result in run.iter_results():
        trial = result.trial
        request = trial.request
        exported_trial = ExportedTrial(
            status=result.status,
            position=request.case_index,
            repeat=request.repeat,
            variant=request.variant.index,
            answer=TrialRecord.from_trial(trial) if trial.output or trial.error else None,
            verdict=result.verdict,
            case=None if request.case_index == previous_case_index else next(planned_cases),
            header=header,
        )
        yield result, exported_trial
        previous_case_index = request.case_index
        header = None


def _iter_encoded_rows(run: StoredRun, serializer: PromptfooSerializer, *, include_header: bool) -> Iterator[bytes]:
    for result, exported_trial in iter_exported_trials(run, include_header=include_header):
        yield encode(serializer.serialize_result(result) | {"goldgate": exported_trial})


def write_json(run: StoredRun, summary: Summary, file: BinaryIO) -> None:
    info = run.info
    serializer = PromptfooSerializer(run.info)
    metadata = {"format": FORMAT, "run": info, "summary": summary}
    file.write(encode({"evalId": info.id, "goldgate": metadata, "config": info.suites[0].config})[:-1])
    file.write(b',\n"results":{"version":3,"timestamp":%b,"results":[' % encode(info.created))
    for index, row in enumerate(_iter_encoded_rows(run, serializer, include_header=False)):
        file.write(b",\n" + row if index else b"\n" + row)
    file.write(
        b'\n],\n"prompts":%b,\n"stats":%b}}\n'
        % (encode(serializer.serialize_prompts(summary)), encode(serializer.serialize_stats(summary)))
    )


def write_json_lines(run: StoredRun, summary: Summary, file: BinaryIO) -> None:
    for row in _iter_encoded_rows(run, PromptfooSerializer(run.info), include_header=True):
        file.write(row + b"\n")


def read_run(path: Path, store: RunStore) -> StoredRun:
    """Copy the run file at `path` into `store`. Raise `StoreError` if it is incomplete or invalid."""
    track_run_file(path)
    try:
        with path.open("rb") as file:
            if path.suffix.lower() in JSON_LINES:
                bounded_lines = iter(lambda: file.readline(_MAX_LINE_BYTES), b"")  # a longer one then fails to parse
                lines = (line.removeprefix(b"\xef\xbb\xbf") for line in bounded_lines if line.strip())
                return restore_run(lines, store)
            document = msgspec.json.decode(file.read().removeprefix(b"\xef\xbb\xbf"), type=_Document)
            return restore_run(iter(document.results.results), store, document.goldgate)
    except FileNotFoundError:
        raise RunNotFoundError.from_error(build_missing_file_error(path)) from None
    except MemoryError:
        raise StoreError(
            "too large to read into memory.",
            hint="Export it as .jsonl, which is streamed.",
            location=ErrorLocation(path),
        ) from None
    except OSError as error:
        raise StoreError(f"cannot be read: {error.strerror}.", location=ErrorLocation(path)) from None
    except (ValueError, LookupError, RecursionError) as error:
        hint = "Write it again with `goldgate export RUN -o FILE.json`."
        raise StoreError(
            f"this is not a complete Goldgate run: {error}.", hint=hint, location=ErrorLocation(path)
        ) from None


def restore_run(lines: Iterator[Any], store: RunStore, header: _Header | None = None) -> StoredRun:
    """Copy a run's JSON rows into `store`. Raise `ValueError` or `LookupError` unless they form a complete run."""
    rows = (row.goldgate for row in map(msgspec.json.Decoder(_Row).decode, lines))
    first = next(rows, None)
    if first is not None:
        header = header or first.header
    if first is None or header is None:
        raise ValueError("its first result is missing")
    if header.format > FORMAT:
        raise ValueError(f"it has format {header.format}, so upgrade Goldgate")
    info = msgspec.json.decode(header.run, type=RunInfo)
    if info.status == "running":
        info = replace(info, status="stopped", stop_kind="interrupted", stop_reason="It was exported unfinished.")
    secrets = Secrets()
    run = store.create(info, secrets)
    writer = TrialWriter(store.path, run.key, secrets)
    row_count = 0

    def iter_cases() -> Iterator[tuple[int, int, Case]]:
        nonlocal row_count
        previous_key = -1, 0, 0
        for row in chain([first], rows):
            key = row.position, row.repeat, row.variant
            if key <= previous_key or (key[0] != previous_key[0] and not row.case):
                raise ValueError(f"result {row_count + 1:,} is out of order")
            row_count += 1
            previous_key = key
            variant = info.variants[row.variant]
            if row.case:
                yield row.position, variant.suite, row.case
            if row.answer:
                writer.add(row.answer.to_trial(row.position, Case(), variant, row.repeat), row.verdict)

    try:
        run.add_cases(iter_cases(), secrets)
    finally:
        writer.close()
    planned_count = sum(suite.trials for suite in info.suites)
    if row_count != planned_count:
        raise ValueError(f"it holds {row_count:,} of {planned_count:,} results")
    return run
