"""Suites as pytest files, and their cases as tests."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from goldgate.core.errors import GoldgateError
from goldgate.core.hashing import compute_hash
from goldgate.core.records import Result, RunInfo, Selection
from goldgate.evaluation.invocation import RunOptions, resolve_options
from goldgate.evaluation.report_guard import invalidate_reports
from goldgate.formats.record_files import DOCUMENTS
from goldgate.formats.temporary import TemporaryDirectory
from goldgate.pytest_plugin.background_run import BackgroundRun, RunRequest
from goldgate.pytest_plugin.case_listing import CaseListing, ListedCase, list_cases
from goldgate.reports.terminal import render_result
from goldgate.reports.text_layout import Styler, escape_terminal_text, format_single_line
from goldgate.suites.discovery import is_discoverable, is_suite_file

_MAX_REPORTED_TRIALS = 5
_MAX_NAME_LENGTH = 60


class SuitePlugin:
    """The hooks of one pytest process. pytest-xdist workers share one run through the controller's directory."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._listings: dict[Path, CaseListing] = {}
        self._suite_paths: list[Path] = []
        self._selected_items: list[CaseItem] = []
        self._summary_lines: Sequence[str] = ()
        if worker_input := getattr(config, "workerinput", None):
            self.background_run = BackgroundRun(Path(worker_input["goldgate"]))
        else:
            directory = TemporaryDirectory()
            config.add_cleanup(directory.cleanup)
            self.background_run = BackgroundRun(directory.path)
            self.background_run.open_session()
            config.add_cleanup(self.pytest_sessionfinish)  # pytest skips this hook if the session never starts.

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["goldgate"] = str(self.background_run.directory)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> SuiteFile | None:
        if parent.session.isinitpath(file_path):
            is_collected = file_path.suffix.lower() in DOCUMENTS and is_suite_file(file_path)
        else:
            is_hidden = file_path.name.startswith(".")
            is_collected = self._config.getoption("goldgate") and not is_hidden and is_discoverable(file_path)
        return SuiteFile.from_parent(parent, path=file_path, plugin=self) if is_collected else None

    def get_listing(self, path: Path) -> CaseListing:
        if path not in self._listings:
            self._suite_paths.append(path)
            self._listings[path] = list_cases(path)
        return self._listings[path]

    @pytest.hookimpl(tryfirst=True)  # before pytest-xdist lets another worker start the run
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        cases = (item for item in session.items if isinstance(item, CaseItem))
        self._selected_items = [item for item in cases if not item.get_closest_marker("skip")]
        if self._config.getoption("collectonly") or self._config.getoption("setuponly", default=False):
            return
        # A collection error stops the session before the run can replace the suites' `outputPath` reports.
        suite_paths = self._suite_paths if session.testsfailed else list({item.path for item in self._selected_items})
        if suite_paths:
            invalidate_reports((), suites=suite_paths)

    def _build_run_options(self) -> RunOptions:
        """Raise `SuiteError` for an invalid flag, before the run's process starts."""
        get_option = self._config.getoption
        options: RunOptions = {
            "max_cost": get_option("goldgate_max_cost"),
            "concurrency": get_option("goldgate_concurrency"),
            "repeat": get_option("goldgate_repeat"),
            "cache": not get_option("goldgate_no_cache"),
            "tags": get_option("goldgate_tag"),
        }
        resolve_options(options)
        return options

    def is_last_item(self, item: CaseItem) -> bool:
        return item is self._selected_items[-1]

    def build_run_request(self) -> RunRequest:
        """Return a request for the selected cases. If all are selected, the run is unfiltered and can be a baseline."""
        ids_by_path: dict[Path, dict[str, None]] = {}
        for item in self._selected_items:
            ids_by_path.setdefault(item.path, {})[item.case.id] = None
        is_complete = all(
            len(ids_by_path[path]) == len(self.get_listing(path).cases) and not self.get_listing(path).is_sampled
            for path in ids_by_path
        )
        selected_ids = {str(path): tuple(case_ids) for path, case_ids in ids_by_path.items()}
        return RunRequest(
            working_directory=str(self._config.invocation_params.dir),
            suites=list(selected_ids),
            selection=Selection() if is_complete else Selection(ids=selected_ids),
            options=dict(self._build_run_options()),
        )

    def pytest_sessionfinish(self) -> None:
        self._summary_lines = self.background_run.close_session()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._summary_lines:
            terminalreporter.section("goldgate")
            terminalreporter.write_line("\n".join(self._summary_lines))


class SuiteFile(pytest.File):
    def __init__(self, *, plugin: SuitePlugin, **node: Any) -> None:
        super().__init__(**node)
        self._plugin = plugin

    def collect(self) -> Iterator[CaseItem]:
        try:
            cases = self._plugin.get_listing(self.path).cases
        except GoldgateError as error:
            raise self.CollectError(escape_terminal_text(str(error))) from None
        names = [re.sub(r"[^\w.#~/-]+", "-", case.title)[:_MAX_NAME_LENGTH].strip("-.") for case in cases]
        name_counts = Counter(names)
        for name, case in zip(names, cases, strict=True):
            unique_name = name if name and name_counts[name] == 1 else f"{name}-{compute_hash(case.id)[:8]}".lstrip("-")
            yield CaseItem.from_parent(self, name=unique_name, case=case, plugin=self._plugin)


class CaseItem(pytest.Item):
    """A test that passes if every trial of its case passed. A missing verdict is reported as a setup error."""

    def __init__(self, *, case: ListedCase, plugin: SuitePlugin, **node: Any) -> None:
        super().__init__(**node)
        self.case = case
        self._plugin = plugin
        self._failure_message: str | None = None
        self._skip_reason: str | None = None
        self.add_marker("goldgate")
        self.extra_keyword_matches.update(case.keywords)

    def setup(self) -> None:
        if self.config.getoption("setuponly", default=False):  # --setup-plan and --setup-only run no test
            return
        background_run = self._plugin.background_run
        try:
            background_run.ensure_started(self._plugin.build_run_request)
            info, results = background_run.wait_for_results(str(self.path), self.case.id)
            if self._plugin.is_last_item(self):  # a run can still stop after its last trial
                background_run.wait_for_completion()
        except GoldgateError as error:
            raise pytest.fail.Exception(escape_terminal_text(str(error)), pytrace=False) from None
        self.user_properties += [("goldgate_run", info.id), ("goldgate_case", self.case.id)]
        failures = [result for result in results if result.status not in ("passed", "skipped")]
        if any(result.status not in ("failed", "target_error") for result in failures):
            pytest.fail(_format_failure(info, failures, len(results)), pytrace=False)
        self._failure_message = _format_failure(info, failures, len(results)) if failures else None
        self._skip_reason = results[0].verdict.reason if all(result.status == "skipped" for result in results) else None

    def runtest(self) -> None:
        if self._failure_message:
            pytest.fail(self._failure_message, pytrace=False)
        if self._skip_reason is not None:
            pytest.skip(self._skip_reason)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _format_failure(info: RunInfo, failures: Sequence[Result], trial_count: int) -> str:
    """Return the failure message. Its first line is self-contained, for pytest's short summary."""
    first = failures[0]
    count_prefix = f"{len(failures)} of {trial_count} trials: " if trial_count > 1 else ""
    status_prefix = "" if first.status == "failed" else f"{first.status.replace('_', ' ')}: "
    lines = [f"{count_prefix}{status_prefix}{format_single_line(first.verdict.reason)}"]
    for result in failures[:_MAX_REPORTED_TRIALS]:
        lines += ["", *render_result(info, result, Styler())]
    return "\n".join(
        [*lines, "", f"Details: goldgate show {info.id} --case {shlex.quote(escape_terminal_text(first.case.id))}"]
    )
