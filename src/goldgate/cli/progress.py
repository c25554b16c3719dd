"""Progress output: a live bar on a terminal, and a periodic log line elsewhere."""

import os
import sys
from time import monotonic
from typing import Any

from goldgate.cli.console import print_error, print_note
from goldgate.core.values import format_count
from goldgate.evaluation.run import Run
from goldgate.evaluation.runner import Progress
from goldgate.evaluation.watcher import Watcher
from goldgate.reports.terminal import format_status_counts
from goldgate.results.summary import build_status_counts

_LINE_INTERVAL_SECONDS = 10.0
_BAR_DELAY_SECONDS = 0.15


class ProgressDisplay(Watcher):
    def __init__(self, *, show_progress: bool = True) -> None:
        self.run: Run | None = None
        self._show_progress = show_progress
        self._is_interactive = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("CI")
        self._last_printed_at = monotonic()
        self._bar: Any = None

    def note(self, message: str) -> None:
        print_note(message)

    def started(self, run: Run) -> None:
        self.run = run
        self._last_printed_at = monotonic()
        if self._show_progress and not self._is_interactive:
            print_error(f"Run {run.id}: {format_count(sum(suite.trials for suite in run.info.suites), 'trial')}")

    def progress(self, progress: Progress, description: str | None = None) -> None:
        delay = _BAR_DELAY_SECONDS if self._is_interactive else _LINE_INTERVAL_SECONDS
        if not self._show_progress or monotonic() - self._last_printed_at < delay:
            return
        description = description or format_status_counts(build_status_counts(progress.counts))
        if self._is_interactive:
            self._update_bar(progress, description)
        else:
            self._last_printed_at = monotonic()
            print_error(f"{progress.done:,}/{progress.total:,}: {description}")

    def confirming(self, progress: Progress) -> None:
        if progress.total:
            self.progress(progress, "confirming suspected regressions")

    def _update_bar(self, progress: Progress, description: str) -> None:
        if self._bar is None:
            import rich.progress
            from rich.console import Console

            columns = (
                rich.progress.BarColumn(30),
                rich.progress.MofNCompleteColumn(),
                rich.progress.TimeRemainingColumn(),
                "{task.description}",
            )
            self._bar = rich.progress.Progress(
                *columns, console=Console(stderr=True), transient=True, auto_refresh=False
            )
            self._bar.add_task("", total=progress.total)
            self._bar.start()
        self._bar.update(0, completed=progress.done, total=progress.total, description=description, refresh=True)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
