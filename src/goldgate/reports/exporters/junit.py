"""A run as JUnit XML: a test suite for each variant, and a test case for each trial."""

import html
import re
from typing import BinaryIO

from goldgate.core.records import Result, RunInfo
from goldgate.core.values import truncate_text
from goldgate.results.store.runs import StoredRun
from goldgate.results.summary import StatusCounts, Summary

_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# A trial that never ran is an error. As `skipped`, it would let a stopped run show green.
_ELEMENTS = {"failed": "failure", "skipped": "skipped"} | dict.fromkeys(
    ("target_error", "scorer_error", "not_run"), "error"
)


def _escape_xml(text: str, limit: int = 10_000) -> str:
    return html.escape(_INVALID_XML_CHARACTERS.sub("\ufffd", truncate_text(text, limit)))


def _format_count_attributes(counts: StatusCounts, extra_errors: int = 0) -> str:
    errors = counts.target_error + counts.scorer_error + counts.not_run + extra_errors
    return (
        f'tests="{counts.total + extra_errors}" failures="{counts.failed}" errors="{errors}" skipped="{counts.skipped}"'
    )


def _format_test_case(info: RunInfo, class_name: str, result: Result) -> str:
    request = result.trial.request
    output = result.output
    verdict = result.verdict
    name = f"{result.case.description} ({result.case.id})" if result.case.description else result.case.id
    name += f" #{request.repeat + 1}" if info.suites[request.variant.suite].repeats > 1 else ""
    class_name += f".{result.case.category}" if result.case.category else ""
    seconds = ((output and output.latency_ms) or 0.0) / 1000
    start_tag = f'<testcase classname="{_escape_xml(class_name)}" name="{_escape_xml(name)}" time="{seconds:.3f}"'
    element = _ELEMENTS.get(verdict.status)
    if element is None:
        return f"{start_tag}/>\n"
    details = (
        f"{_escape_xml(verdict.reason)}\n\n"
        f"Prompt:\n{_escape_xml(request.prompt)}\n\n"
        f"Output:\n{_escape_xml(output.text if output else '')}"
    )
    problem = f'<{element} type="{verdict.status}" message="{_escape_xml(verdict.reason, 500)}">{details}</{element}>'
    return f"{start_tag}>{problem}</testcase>\n"


def format_run_error(message: str) -> str:
    """Return a `testsuite` element with one error, which stands for the run as a whole."""
    return (
        '<testsuite name="goldgate" tests="1" failures="0" errors="1" skipped="0">'
        f'<testcase classname="goldgate" name="run">'
        f'<error type="not_run" message="{_escape_xml(message, 500)}"/></testcase>'
        "</testsuite>"
    )


def write_junit(run: StoredRun, summary: Summary, file: BinaryIO) -> None:
    info = run.info
    overall = summary.overall
    # A run can stop after its last trial, as when `afterAll` fails. No test case would then show it.
    needs_run_error = summary.verdict == "incomplete" and overall.passed + overall.skipped == overall.total
    totals = _format_count_attributes(overall, extra_errors=int(needs_run_error))
    file.write(b'<?xml version="1.0" encoding="UTF-8"?>\n')
    file.write(f'<testsuites name="goldgate {_escape_xml(info.id)}" {totals} time="{info.seconds}">\n'.encode())
    for part in summary.variants:
        name = f"{info.suites[part.variant.suite].name}: {part.variant.label}"
        attributes = f'{_format_count_attributes(part.overall)} timestamp="{_escape_xml(info.created[:19])}"'
        file.write(f'<testsuite name="{_escape_xml(name)}" {attributes}>\n'.encode())
        for result in run.iter_results(variant=part.variant.index):
            file.write(_format_test_case(info, name, result).encode())
        file.write(b"</testsuite>\n")
    if needs_run_error:
        file.write(f"{format_run_error(info.stop_reason or 'The run has no verdict.')}\n".encode())
    file.write(b"</testsuites>\n")
