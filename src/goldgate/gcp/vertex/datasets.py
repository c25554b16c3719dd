"""Imports and exports datasets in Vertex AI's column convention, to and from golden sets, suites and runs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from goldgate.core.directories import StrPath, format_path
from goldgate.core.errors import ErrorLocation, SuiteError, TargetError
from goldgate.core.records import UNREPORTED, Overrides, Request
from goldgate.core.values import encode
from goldgate.evaluation.invocation import resolve_options
from goldgate.evaluation.planning import load_suites, open_run_context, read_sources
from goldgate.evaluation.run import Run
from goldgate.formats.temporary import TemporaryDirectory
from goldgate.formats.writing import encode_yaml, open_atomic_writer
from goldgate.gcp.json_types import JsonObject
from goldgate.gcp.vertex import columns
from goldgate.goldens import operations
from goldgate.goldens.changes import GoldenChanges
from goldgate.goldens.golden_set import Release
from goldgate.regression.compare import select_run
from goldgate.runtime.event_loop import run_sync
from goldgate.scorers.agents.tools import find_trial_tool_calls

_CHECKS_BY_COLUMN: dict[str, JsonObject] = {
    "reference": {"type": "vertex-rouge"},
    "reference_trajectory": {"type": "vertex-trajectory-in-order-match"},
    "baseline_model_response": {
        "type": "preferred-to",
        "value": "{{ baseline_model_response }}",
        "provider": "vertex:pairwise_question_answering_quality",
    },
}


def _write_rows(rows: Iterable[JsonObject], path: Path) -> int:
    """Write `rows` as JSON Lines, and return the row count. Raises `SuiteError` if there are none."""
    row_count = 0
    with open_atomic_writer(path) as file:
        for row in rows:
            file.write(encode(row) + b"\n")
            row_count += 1
        if not row_count:
            raise SuiteError("there are no rows to write, so no file was created.")
    return row_count


def import_goldens(file: StrPath, name: str, *, note: str | None = None) -> tuple[Release, GoldenChanges]:
    """Add the rows of `file` to the set `name`, and release it. An earlier import of that file name is replaced."""
    source_path = Path(file)
    with TemporaryDirectory() as directory:
        converted_path = directory / f"{source_path.stem}.jsonl"
        _write_rows(map(columns.convert_to_golden, columns.read_rows(source_path)), converted_path)
        try:
            return operations.import_file(converted_path, name, note=note)
        except SuiteError as error:
            raise _relocate_error(error, converted_path, source_path) from None


def _relocate_error(error: SuiteError, converted_path: Path, source_path: Path) -> SuiteError:
    """Return `error` with each line of the temporary `converted_path` named as that case of `source_path`."""
    case_prefix = f"{format_path(source_path)}, case "
    error = error.map_text(lambda text: text.replace(f"{format_path(converted_path)}:", case_prefix))
    location = error.location
    if location and location.file and location.line and location.file.resolve() == converted_path.resolve():
        return SuiteError(f"{case_prefix}{location.line}: {error.message}", hint=error.hint)
    return error


def import_suite(file: StrPath, directory: StrPath) -> Path:
    """Write a suite in `directory` whose cases are the rows of `file`. It scores their `response`, if present."""
    suite_path = Path(directory, "goldgate.yaml")
    cases_path = Path(directory, "cases.jsonl")
    for path in (suite_path, cases_path):
        if path.exists():
            raise SuiteError(
                f"{format_path(path)} already exists, and nothing was written.", hint="Pass another directory."
            )
    column_counts = Counter[str]()

    def iter_cases() -> Iterator[JsonObject]:
        for row in columns.read_rows(Path(file)):
            column_counts.update(row.keys())
            yield columns.convert_to_case(row)

    row_count = _write_rows(iter_cases(), cases_path)
    checks = [check for column, check in _CHECKS_BY_COLUMN.items() if column_counts[column] == row_count]
    has_outputs = any(column_counts[column] for column in columns.OUTPUT_COLUMNS)
    document = {
        "description": f"Imported from {Path(file).name}.",
        "providers": ["recorded:response" if has_outputs else "vertex:gemini-2.5-flash"],
        "dataset": cases_path.name,
        "defaultTest": {"assert": checks or [{"type": "vertex-judge", "value": "general_quality_v1"}]},
    }
    with open_atomic_writer(suite_path) as suite_file:
        suite_file.write(encode_yaml(document))
    return suite_path


def _require_new_jsonl_path(path: StrPath) -> Path:
    """Return `path` as a `Path`. Raises `SuiteError` if it exists or is not a .jsonl file."""
    output_path = Path(path)
    if output_path.suffix.lower() != ".jsonl" or output_path.exists():
        raise SuiteError(
            "the output must be a new .jsonl file, the format from which Vertex AI reads lists.",
            hint="Pass another path.",
            location=ErrorLocation(output_path),
        )
    return output_path


def export_goldens(name: str, path: StrPath) -> int:
    """Write the active goldens of the set or version `name` to `path`, and return the row count."""
    rows = (columns.build_golden_row(golden) for golden in operations.read(name) if golden.is_active)
    return _write_rows(rows, _require_new_jsonl_path(path))


def export_run(run: Run | StrPath, path: StrPath, *, home: StrPath | None = None) -> tuple[int, int]:
    """Write one variant's first output for each case. Return the counts of cases with and without an output."""
    output_path = _require_new_jsonl_path(path)
    stored_run, variants = select_run(run, home)
    if len(variants) > 1:
        labels = ", ".join(variant.label for variant in variants)
        raise SuiteError("a dataset holds one variant.", hint=f"Choose with RUN:LABEL from: {labels}.")
    missing_output_count = 0

    def iter_rows() -> Iterator[JsonObject]:
        nonlocal missing_output_count
        for result in stored_run.iter_results(variant=variants[0].index):
            request = result.trial.request
            if request.repeat != 0:
                continue
            if result.output is None or result.trial.error:
                missing_output_count += 1
                continue
            case = result.case
            outputs: JsonObject = {"response": result.output.text}
            calls = find_trial_tool_calls(result.output, request)
            if calls or (calls is not UNREPORTED and case.expected_tool_calls is not None):
                outputs["predicted_trajectory"] = columns.build_trajectory(calls)
            yield columns.build_case_row(case, request.prompt or case.vars.get("prompt", case.vars), outputs)

    row_count = _write_rows(iter_rows(), output_path)
    return row_count, missing_output_count


def export_suite(suite: StrPath, path: StrPath) -> int:
    """Write each case with its rendered prompt, and return the row count. No provider is called."""
    return run_sync(_write_suite_rows(suite, _require_new_jsonl_path(path)))


async def _write_suite_rows(suite: StrPath, output_path: Path) -> int:
    options = resolve_options({"overrides": Overrides(providers=("echo",))})
    async with open_run_context(options) as run_context:
        suite_plan, *other_plans = (await load_suites(options, read_sources(options, [suite]), run_context)).suites
        if other_plans or len(suite_plan.variants) > 1:
            raise SuiteError("a dataset holds one suite with one prompt.", hint="Run it, and export RUN:LABEL instead.")
        (variant_plan,) = suite_plan.variants
        with open_atomic_writer(output_path) as file:
            for case_index, case in enumerate(suite_plan.cases):
                try:
                    request = await variant_plan.build_request(Request(case_index, case, variant_plan.variant, 0), {})
                except TargetError as error:
                    raise SuiteError(f"the case `{case.id}` has no prompt: {error}") from None
                file.write(run_context.secrets.encode(columns.build_case_row(request.case, request.prompt, {})) + b"\n")
        return suite_plan.info.cases
