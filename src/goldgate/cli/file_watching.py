"""Detects changes to the files that a run read, for `goldgate run --watch`.

A file system event only triggers a scan. Changes are found by comparing the states of the watched files, so the
store, reports and logs in the same directories do not trigger a run.
"""

import glob
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import watchfiles

from goldgate.core import file_tracking
from goldgate.core.directories import format_path
from goldgate.core.errors import SuiteError
from goldgate.goldens.golden_set import MANIFEST, find_goldens_directory
from goldgate.runtime.scripts.code import is_script
from goldgate.suites.discovery import find_suites, walk_project

_MAX_DIRECTORIES = 5_000
_MAX_CONSECUTIVE_CHANGES = 3
_DEBOUNCE_MS = 100  # an editor saves in several steps

type FileStates = dict[Path, tuple[int, int]]
"""The `st_ctime_ns` and `st_size` of each file."""


class FileWatcher:
    def __init__(self, suites: Sequence[str], on_note: Callable[[str], None]) -> None:
        self._suites = suites
        self._on_note = on_note
        self._tracked_files = file_tracking.TrackedFiles()
        self._run_started_ns = 0
        self._states_at_start: FileStates = {}
        self._consecutive_changes: Counter[Path] = Counter()

    @contextmanager
    def track_run(self) -> Iterator[None]:
        """Record the files that are read inside the context, which must enclose one run."""
        self._states_at_start, _ = self._scan_files()
        self._run_started_ns = time.time_ns()
        with file_tracking.track_files() as self._tracked_files:
            yield

    def wait_for_changes(self, on_ready: Callable[[], None]) -> list[str]:
        """Block until a file has changed since the last run started, and return the changed paths.

        A file that is created after the call to `on_ready` counts as a change.
        """
        before, directories = self._scan_files()
        on_ready()
        changed = self._find_changes_during_run(before)
        while not changed:
            with suppress(FileNotFoundError):  # a directory was removed before it could be watched
                self._wait_until_changed(before, directories)
            now, directories = self._scan_files()
            changed = {path for path, _ in before.items() ^ now.items()}
        for path in changed:  # Python reuses stale bytecode if the size and the mtime in seconds are unchanged.
            for bytecode_path in (path.parent / "__pycache__").glob(f"{glob.escape(path.stem)}.*.pyc"):
                with suppress(OSError):
                    bytecode_path.unlink()
        return sorted(map(format_path, changed))

    def _find_changes_during_run(self, states: FileStates) -> set[Path]:
        """Return the files that were edited during the last run.

        New files, and files that change in `_MAX_CONSECUTIVE_CHANGES` consecutive runs, count as the suite's output.
        """
        read_paths = {path.resolve() for path in self._tracked_files.files}
        now = time.time_ns()
        modified = {
            path for path in states.keys() & self._states_at_start if states[path] != self._states_at_start[path]
        }
        modified |= {path for path in states.keys() & read_paths if self._run_started_ns <= states[path][0] <= now}
        self._consecutive_changes = Counter({path: self._consecutive_changes[path] + 1 for path in modified})
        for path, change_count in self._consecutive_changes.items():
            if change_count == _MAX_CONSECUTIVE_CHANGES:
                self._on_note(
                    f"{format_path(path)} changes during every run, so only a change between runs triggers a rerun."
                )
        return {
            path for path, change_count in self._consecutive_changes.items() if change_count < _MAX_CONSECUTIVE_CHANGES
        }

    def _wait_until_changed(self, states: FileStates, directories: set[Path]) -> None:
        """Block until a scan differs from `states` or `directories`."""
        batches = watchfiles.watch(
            *directories,
            watch_filter=None,
            recursive=False,
            step=_DEBOUNCE_MS,
            rust_timeout=500,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        for batch_index, events in enumerate(batches):
            # The first scan also detects a change that preceded the watch.
            if (events or batch_index == 0) and self._scan_files() != (states, directories):
                return

    def _scan_files(self) -> tuple[FileStates, set[Path]]:
        """Return the states of the watched files, and the directories in which they can change or appear."""
        suites = self._find_suite_files()
        files = set(self._tracked_files.files)
        directories: set[Path] = set()
        # Every file in the directory of a golden set is part of the set.
        golden_set_patterns = {(path.parent, "*") for path in files if path.name == MANIFEST}
        manifest_patterns = {(find_goldens_directory(path.parent), f"*/{MANIFEST}") for path in suites}
        for directory, pattern in self._tracked_files.patterns | (golden_set_patterns or manifest_patterns):
            files.update(directory / name for name in glob.glob(pattern, root_dir=directory, recursive=True))  # noqa: PTH207
        # The imports of a script are unknown, so every script in the project is watched.
        for root in {Path.cwd(), *(path.parent for path in (*suites, *filter(_is_script_path, files)))}:
            for directory, names in islice(walk_project(root), _MAX_DIRECTORIES):
                directories.add(directory)
                files.update(directory / name for name in names if is_script(name))
        states = {}
        for path in (*suites, *files):
            with suppress(OSError):
                directories.add(next(filter(Path.is_dir, path.absolute().parents)))
                if path.is_file():
                    stat = path.stat()
                    states[path.resolve()] = stat.st_ctime_ns, stat.st_size
        return states, {directory.resolve() for directory in directories} | {path.parent for path in states}

    def _find_suite_files(self) -> list[Path]:
        paths = []
        names: Sequence[str | None] = self._suites or [None]
        for name in names:
            with suppress(SuiteError, OSError):  # already reported by the run
                paths += find_suites(name)
        return paths


def _is_script_path(path: Path) -> bool:
    return is_script(path.name)
