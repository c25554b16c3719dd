"""The golden sets that the dashboard may access, and cached reads of them."""

import threading
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

from cachetools import LRUCache, cached

from goldgate.core.errors import GoldgateError
from goldgate.core.hashing import compute_hash
from goldgate.core.records import SuiteInfo
from goldgate.goldens.changes import GoldenChanges, compute_changes
from goldgate.goldens.golden import Golden
from goldgate.goldens.golden_set import MANIFEST, GoldenSet, Release, find_all_sets, find_goldens_directory
from goldgate.goldens.health import Health
from goldgate.goldens.operations import assess_set_health
from goldgate.results.store.runs import RunStore

_CACHE_SIZE = 8


def _find_suite_goldens_directory(suite: SuiteInfo) -> Path:
    return find_goldens_directory(Path(suite.path).parent if suite.path else Path.cwd())


def find_project_sets(store: RunStore) -> dict[str, GoldenSet]:
    """Return the sets of the working directory and those beside the suites of stored runs, by their keys in URLs.

    A request can only select among these. A set with a symlink to a file outside its project is excluded.
    """
    suites = {suite.path: suite for run in store.iter_runs() for suite in run.info.suites if suite.goldens}
    directories = [find_goldens_directory(Path.cwd()), *map(_find_suite_goldens_directory, reversed(suites.values()))]
    golden_sets: dict[str, GoldenSet] = {}
    for directory in dict.fromkeys(directories):
        for golden_set in find_all_sets(directory.parent):
            paths = [*golden_set.files, *golden_set.directory.glob("versions/*"), golden_set.directory / MANIFEST]
            if all(path.resolve().is_relative_to(directory.parent.resolve()) for path in paths):
                set_key = golden_set.name
                if set_key in golden_sets:
                    set_key += f"~{compute_hash(str(directory))[:6]}"
                golden_sets[set_key] = golden_set
    return golden_sets


def find_set_key(store: RunStore, suite: SuiteInfo) -> str | None:
    """Return the URL key of the set that `suite` ran, or None. An invalid set must not hide a stored case."""
    if suite.goldens:
        with suppress(GoldgateError):
            directory = _find_suite_goldens_directory(suite) / suite.goldens
            for set_key, golden_set in find_project_sets(store).items():
                if golden_set.directory == directory:
                    return set_key
    return None


def _build_read_key(golden_set: GoldenSet, release: Release | None) -> Hashable:
    if release:
        paths = [golden_set.get_version_path(release.version)]
    else:
        paths = [*golden_set.files, golden_set.directory / MANIFEST]
    stats = [(path, path.stat()) for path in paths if path.exists()]
    return release, *((path, stat.st_mtime_ns, stat.st_size) for path, stat in stats)


# With a `condition`, concurrent requests for one key compute its value once.
@cached(LRUCache(_CACHE_SIZE), key=_build_read_key, condition=threading.Condition())
def _read_cached(golden_set: GoldenSet, release: Release | None) -> list[Golden]:
    return golden_set.read_release(release) if release else golden_set.read_draft()


def read_goldens(golden_set: GoldenSet, release: Release | None = None) -> list[Golden]:
    """Return the goldens of `release`, by default of the working files. They are cached until a file changes."""
    with golden_set.lock():
        if release is None and golden_set.is_sealed:
            release = golden_set.latest
        return _read_cached(golden_set, release)


def compute_unreleased_changes(golden_set: GoldenSet) -> GoldenChanges:
    with golden_set.lock():
        if golden_set.is_sealed:
            return GoldenChanges([], [], {})
        released_goldens = read_goldens(golden_set, golden_set.latest) if golden_set.latest else []
        return compute_changes(released_goldens, read_goldens(golden_set))


def _build_health_key(store: RunStore, golden_set: GoldenSet, release: Release, _goldens: list[Golden]) -> Hashable:
    ended_runs = (run for run in store.iter_runs() if run.info.status != "running")
    states = [run.state for run in ended_runs if any(suite.goldens == golden_set.name for suite in run.info.suites)]
    return release, *states


@cached(LRUCache(_CACHE_SIZE), key=_build_health_key, condition=threading.Condition())
def assess_health(store: RunStore, golden_set: GoldenSet, release: Release, goldens: list[Golden]) -> Health:
    """Return the health of `release`, whose goldens are `goldens`. It is cached until the set's runs change."""
    return assess_set_health(golden_set, release, goldens, store.home)
