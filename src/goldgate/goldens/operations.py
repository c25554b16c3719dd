"""Golden sets: `goldgate.golden_sets` in Python, and `goldgate goldens` on the command line.

A set is named by `NAME`, `NAME@VERSION`, or the path of its directory.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from goldgate.core.directories import StrPath
from goldgate.core.errors import ErrorLocation, SuiteError, ValidationError
from goldgate.core.notes import NoteListener
from goldgate.formats.writing import open_atomic_writer
from goldgate.goldens import health, importing
from goldgate.goldens.changes import GoldenChanges, compute_changes
from goldgate.goldens.editing import stage_goldens
from goldgate.goldens.export import FORMATS, write_goldens
from goldgate.goldens.golden import Golden
from goldgate.goldens.golden_set import GoldenSet, Release, find_all_sets, find_set, resolve_set
from goldgate.goldens.import_source import ExpectedColumnError as ExpectedColumnError
from goldgate.goldens.import_source import read_source
from goldgate.goldens.merging import MergeBase, find_changed_fields, merge_golden
from goldgate.goldens.merging import MergeConflictError as MergeConflictError
from goldgate.goldens.updating import SetUpdate, encode_lines
from goldgate.results.store.runs import open_store
from goldgate.results.summary import summarize_run

_MAX_HISTORY_RUNS = 100


@contextmanager
def _raise_as_suite_error() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise SuiteError.from_error(error) from None


def locate_set(name: str) -> GoldenSet:
    """Return the set `name`, which need not exist yet."""
    with _raise_as_suite_error():
        return resolve_set(name, Path.cwd())


def open_set(name: str) -> GoldenSet:
    with _raise_as_suite_error():
        return find_set(name.partition("@")[0], Path.cwd())


def list_sets() -> list[GoldenSet]:
    return find_all_sets(Path.cwd())


def read(name: str) -> list[Golden]:
    """Return the goldens of a released version, including retired ones. The default is the latest version."""
    golden_set = open_set(name)
    with _raise_as_suite_error():
        return golden_set.read_release(golden_set.get_release(name.partition("@")[2]))


def history(name: str, golden_id: str) -> list[Golden]:
    """Return the revisions of one golden: one for each version that added or changed it."""
    golden_set = open_set(name)
    revisions: list[Golden] = []
    for release in golden_set.manifest.versions:
        matches = [golden for golden in golden_set.read_release(release) if golden.golden_id == golden_id]
        if compute_changes(revisions[-1:], matches):
            revisions += matches
    if not revisions:
        raise SuiteError(f"no version of `{golden_set.name}` has a golden `{golden_id}`.")
    return revisions


def import_file(
    file: StrPath,
    name: str,
    *,
    columns: Mapping[str, str] | None = None,
    no_expected: bool = False,
    version: str | None = None,
    replace: bool = False,
    prefer: str | Mapping[str, str] | None = None,
    note: str | None = None,
    watcher: NoteListener | None = None,
) -> tuple[Release, GoldenChanges]:
    """Merge a file into a set and release the result. Nothing is written unless every row is valid.

    Raises `MergeConflictError` if the file and the set changed the same field, unless `prefer` is "file" or "set", or
    maps golden ids ("*" for the rest) to one of those. With `replace`, the file replaces all the set's files, and
    each edit that it would overwrite is a conflict.

    Raises `ExpectedColumnError` if the file has no expected outputs, but has a column such as `Answer` or would erase
    those of the set, unless `no_expected` is true.
    """
    preferences = {importing.ALL_GOLDENS: prefer} if isinstance(prefer, str) else prefer or {}
    for side in preferences.values():
        if side not in ("file", "set"):
            raise SuiteError(f"--prefer takes `file` or `set`, not `{side}`.")
    options = importing.ImportOptions(
        version=version, note=note, replace=replace, preferences=preferences, notify=(watcher or NoteListener()).note
    )
    with _raise_as_suite_error():
        golden_set = locate_set(name)
        # Reading precedes locking, so that an invalid file creates no directory.
        manifest = golden_set.manifest
        source = read_source(golden_set, Path(file), columns or {}, no_expected=no_expected)
        with golden_set.lock(for_writing=True):
            if golden_set.manifest != manifest:
                source = read_source(golden_set, Path(file), columns or {}, no_expected=no_expected)
            return importing.import_source(golden_set, source, options)


def append_records(
    name: str, file_name: str, records: Sequence[Mapping[str, object]], *, note: str
) -> tuple[Release, GoldenChanges]:
    """Append `records` to the JSON Lines file `file_name` of a set, which may be new, and release the result."""
    golden_set = locate_set(name)
    with _raise_as_suite_error(), golden_set.lock(for_writing=True):
        if golden_set.files:
            importing.require_no_edits(golden_set, golden_set.compute_unreleased_changes())
        update = SetUpdate(golden_set)
        update.append_lines(file_name, encode_lines(records))
        return update.release_draft(note=note)


def bump(
    name: str, *, version: str | None = None, major: bool = False, note: str | None = None
) -> tuple[Release, GoldenChanges]:
    """Release the set's files as they are now, as the next version."""
    golden_set = open_set(name)
    with _raise_as_suite_error(), golden_set.lock(for_writing=True):
        return SetUpdate(golden_set).release_draft(version=version, major=major, note=note)


def revise(name: str, goldens: Sequence[Golden], *, note: str | None = None) -> tuple[Release, GoldenChanges]:
    """Add `goldens` to the set's working files, replacing those with the same id, and release the result.

    An edited golden from `read` is merged with the changes made since its `version`, and a field that both changed
    raises `MergeConflictError`. An unedited one restores that version, and one with `version=""` overwrites.
    """
    golden_set = open_set(name)
    with _raise_as_suite_error(), golden_set.lock(for_writing=True):
        current = {golden.golden_id: golden for golden in golden_set.read_draft()}
        merged = _merge_revisions(golden_set, current, goldens)
        if not any({golden.golden_id: golden.is_active for golden in (*current.values(), *merged)}.values()):
            raise ValidationError("no golden would be left active, so there would be nothing to run.")
        update = SetUpdate(golden_set)
        stage_goldens(update, merged)
        return update.release_draft(note=note)


def _merge_revisions(golden_set: GoldenSet, current: Mapping[str, Golden], goldens: Sequence[Golden]) -> list[Golden]:
    versions = {golden.version for golden in goldens}
    releases = (release for release in golden_set.manifest.versions if release.version in versions)
    bases = {(old.version, old.golden_id): old for release in releases for old in golden_set.read_release(release)}
    merged = []
    conflicts = []
    for golden in goldens:
        base = bases.get((golden.version, golden.golden_id))
        if base and golden.golden_id in current and find_changed_fields(base, golden):
            golden, golden_conflicts = merge_golden(MergeBase([base]), current[golden.golden_id], golden)
            conflicts += golden_conflicts
        merged.append(golden)
    if conflicts:
        problem = f"`{golden_set.name}` has changed since these goldens were read. Nothing was saved."
        lines = [problem, *importing.format_conflicts(conflicts), 'Read them again, or set `version=""` to overwrite.']
        raise MergeConflictError("\n".join(lines), conflicts)
    return merged


def diff(name: str, old: str | None = None, new: str | None = None) -> GoldenChanges:
    """Return the changes from version `old` (default: the latest) to version `new` (default: the working files)."""
    golden_set = open_set(name)
    with _raise_as_suite_error(), golden_set.lock():
        old_goldens = golden_set.read_release(golden_set.get_release(old) if old else golden_set.latest)
        return compute_changes(
            old_goldens, golden_set.read_release(golden_set.get_release(new)) if new else golden_set.read_draft()
        )


def export(name: str, path: StrPath) -> None:
    """Write a released version to `path`, in the format that its extension names."""
    path = Path(path)
    golden_set = open_set(name)
    file_format = path.suffix.lower()[1:]
    if file_format not in FORMATS:
        extensions = ", ".join(f".{extension}" for extension in FORMATS)
        raise SuiteError(f"the name must end in one of {extensions}.", location=ErrorLocation(path))
    if golden_set.directory.resolve() in path.resolve().parents:
        raise SuiteError(
            "this path is inside the set, where the export would count as an edit.",
            hint="Write it elsewhere.",
            location=ErrorLocation(path),
        )
    goldens = read(name)
    with open_atomic_writer(path) as file:
        write_goldens(goldens, file_format, file)


def check(name: str, *, home: StrPath | None = None) -> health.Health:
    """Return the health of a version. Raise `SuiteError` if a released version's file has been edited."""
    with _raise_as_suite_error():
        golden_set = open_set(name)
        for release in golden_set.manifest.versions:
            golden_set.read_release(release)
        release = golden_set.get_runnable_release(name.partition("@")[2])
        return assess_set_health(golden_set, release, golden_set.read_release(release), home)


def assess_set_health(
    golden_set: GoldenSet, release: Release, goldens: list[Golden], home: StrPath | None
) -> health.Health:
    """Return the health of `release`, using the most recent runs of the set in the store at `home`."""
    suite_runs = (
        (stored_run, suite_index)
        for stored_run in open_store(home).iter_runs()
        for suite_index, suite in enumerate(stored_run.info.suites)
        if suite.goldens == golden_set.name
    )
    run_count = 0
    latest_pass_rate = None
    never_passed_ids = {golden.golden_id for golden in goldens}
    failed_ids: set[str] = set()
    for stored_run, suite_index in islice(suite_runs, _MAX_HISTORY_RUNS):
        info = stored_run.info
        run_count += 1
        never_passed_ids -= stored_run.filter_case_ids("passed", suite_index, never_passed_ids)
        if unscored_ids := never_passed_ids - failed_ids:
            failed_ids |= stored_run.filter_case_ids("failed", suite_index, unscored_ids)
        if latest_pass_rate is None and info.is_whole() and info.suites[suite_index].golden_version == release.version:
            latest_pass_rate = max(
                summary.overall.pass_rate or 0.0
                for summary in summarize_run(info, stored_run.iter_outcomes()).variants
                if summary.variant.suite == suite_index
            )
    run_history = health.RunHistory(run_count, latest_pass_rate, frozenset(never_passed_ids & failed_ids))
    return health.assess_health(goldens, run_history)
