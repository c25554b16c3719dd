"""The public `Run` class, and the functions that load stored runs."""

import html
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import get_args

from goldgate.core.arguments import to_tuple, validate_choice, validate_count
from goldgate.core.directories import StrPath, format_path
from goldgate.core.errors import RunNotFoundError, SuiteError
from goldgate.core.plugins import PluginError, call_plugin, list_plugin_names
from goldgate.core.records import Result, RunInfo, Status
from goldgate.formats.writing import open_atomic_writer
from goldgate.reports import terminal
from goldgate.reports.text_layout import Styler
from goldgate.results.store.runs import RESERVED_NAMES, StoredRun, create_temporary_store, open_store
from goldgate.results.summary import Summary, build_status_counts, compute_run_verdict, summarize_run


class Run:
    """A stored run. It is truthy only if it passed, so `assert goldgate.run(...)` fails for any other run."""

    def __init__(self, stored: StoredRun, path: Path | None = None) -> None:
        self.stored = stored
        self.path = path
        """The exported file that it was loaded from, if any."""

    @property
    def id(self) -> str:
        return self.stored.info.id

    @property
    def info(self) -> RunInfo:
        """The run's suites, variants, versions and status."""
        return self.stored.info

    @cached_property
    def summary(self) -> Summary:
        return summarize_run(self.info, self.stored.iter_outcomes())

    @property
    def passed(self) -> bool:
        """Whether the run is complete, and every trial with a check passed."""
        return self.summary.verdict == "passed"

    @property
    def pass_rate(self) -> float:
        return self.summary.overall.pass_rate or 0.0

    def results(self, *statuses: Status, case: str | None = None) -> Iterator[Result]:
        """Yield the result of each planned trial lazily, filtered by `statuses` and by the case id prefix `case`."""
        for status in statuses:
            validate_choice("statuses", status, get_args(Status))
        return self.stored.iter_results(statuses, case=case)

    def failures(self) -> Iterator[Result]:
        """Yield target errors, then scorer errors, then failed trials."""
        return terminal.iter_problems(self.stored, self.summary)

    def write(self, path: StrPath) -> None:
        """Write the run as .json, .jsonl, .csv, JUnit .xml, .html or .txt. `goldgate.load` reads the first two."""
        from goldgate.reports.exporters.run_files import WRITERS, get_extension, validate_export_path

        path = Path(path)
        reject_suite_path(path)
        validate_export_path(path)
        extension = get_extension(path)
        with open_atomic_writer(path, f"The run is stored: `goldgate export {self.id}` writes it again.") as file:
            if extension in WRITERS:
                WRITERS[extension](self.stored, self.summary, file)
            else:
                call_plugin("exporters", extension, self, file)

    def report(self, *, failures: int | None = 10, groups: bool = True, colour: bool = False) -> Iterator[str]:
        """Yield the lines that `goldgate show` prints. `failures` is the maximum number of failures listed."""
        validate_count("failures", failures)
        return terminal.render_report(self.stored, self.summary, Styler(colour), failures, groups=groups)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(self.report())

    def __repr__(self) -> str:
        overall = build_status_counts(self.stored.count_statuses())
        return f"<Run {self.id} {compute_run_verdict(self.info, overall)}: {terminal.format_status_counts(overall)}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def reject_suite_path(report_path: Path) -> None:
    """Raise `SuiteError` if writing `report_path` would overwrite a suite file."""
    from goldgate.reports.exporters.placeholders import is_report
    from goldgate.suites.discovery import is_discoverable

    has_content = report_path.is_file() and report_path.stat().st_size > 0
    if has_content and not is_report(report_path) and is_discoverable(report_path):
        raise SuiteError(
            f"{format_path(report_path)}: this file is a suite, and the report would replace it.",
            hint="Choose another output path.",
        )


def load(run: StrPath = "last", *, home: StrPath | None = None, suites: str | Sequence[str] = ()) -> Run:
    """Load a run by its id or an id prefix, a tag, `last`, `previous`, or the path of an exported file.

    `bigquery` is the latest accepted run in BigQuery, preferably of `suites`, and `bigquery@ID` is any other.
    A file without a `.json` or `.jsonl` extension never shadows a stored run: pass it as a `Path`, or as `./NAME`.
    """
    name = str(run)
    path = Path(run)
    is_explicit_file = isinstance(run, os.PathLike) and path.is_file()
    if not is_explicit_file and path.suffix.lower() not in (".json", ".jsonl"):
        try:
            return Run(open_store(home).find(name))
        except RunNotFoundError:
            warehouse_name, _, reference = name.partition("@")
            if warehouse_name in list_plugin_names("warehouses"):
                return _fetch_warehouse_run(warehouse_name, reference, to_tuple(suites))
            if name in RESERVED_NAMES or not path.is_file():
                raise
    from goldgate.reports.exporters.json_run import read_run

    return Run(read_run(path, create_temporary_store()), path.absolute())


def _fetch_warehouse_run(warehouse_name: str, reference: str, suite_names: Sequence[str]) -> Run:
    run = call_plugin("warehouses", warehouse_name, reference, suite_names, function_name="fetch_run")
    if run is None:
        raise RunNotFoundError(f"the warehouse `{warehouse_name}` has no run `{reference}`.")
    if not isinstance(run, Run):
        raise PluginError(
            f"`fetch_run` of the warehouse `{warehouse_name}` returned {type(run).__name__}, not a `Run`."
        )
    return run


def runs(*, limit: int | None = None, home: StrPath | None = None) -> list[Run]:
    """Return at most `limit` stored runs, newest first."""
    validate_count("limit", limit)
    return [Run(stored) for stored in islice(open_store(home).iter_runs(), limit)]
