"""Exports a run as CSV, one row per trial."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from goldgate.core.outcome import compute_named_metrics, get_trial_flag
from goldgate.core.records import Usage
from goldgate.formats.writing import write_table
from goldgate.results.store.runs import StoredRun
from goldgate.results.summary import Summary

_COLUMNS = "suite id description category difficulty provider prompt repeat status score reason output expected flag"
_USAGE_COLUMNS = "cached latency_ms input_tokens output_tokens cost"


def write_csv(run: StoredRun, summary: Summary, file: BinaryIO) -> None:
    write_table(_iter_rows(run, summary), file)


def _iter_rows(run: StoredRun, summary: Summary) -> Iterator[list[Any]]:
    suite_indexes = range(len(run.info.suites))
    variable_names = list(
        {name: None for suite in suite_indexes for _, case in run.iter_cases(suite) for name in case.vars}
    )
    metrics = [f"metric:{name}" for name in summary.metrics]
    yield [*_COLUMNS.split(), *_USAGE_COLUMNS.split(), *metrics, *(f"var:{name}" for name in variable_names)]
    for result in run.iter_results():
        request = result.trial.request
        verdict = result.verdict
        output = result.output
        case = result.case
        variant = request.variant
        named_metrics = compute_named_metrics(verdict) if metrics else {}
        usage: Usage | None = output.usage if output else None
        row = [run.info.suites[variant.suite].name, case.id, case.description, case.category, case.difficulty]
        values: list[Any] = [*row, variant.target_label, variant.prompt_label, request.repeat + 1]
        values += [verdict.status, verdict.score, verdict.reason, output and output.value, case.expected]
        values += [get_trial_flag(result.trial), output and output.cached, output and output.latency_ms]
        values += [usage and usage.input, usage and usage.output, output and output.cost]
        values += [named_metrics[name][1] if name in named_metrics else None for name in summary.metrics]
        yield [*values, *map(case.vars.get, variable_names)]
