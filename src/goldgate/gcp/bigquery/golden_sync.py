"""Reads, pushes and pulls the versions of a golden set in BigQuery. A version is the rows with that `version` value.

The columns are lossy: BigQuery sorts JSON keys, rounds large numbers, keeps no row order and stores a null array as
empty. So each version is also stored as text in `golden_releases`, which restores it exactly and reveals later edits.
"""

import contextlib
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from goldgate.core.errors import ValidationError
from goldgate.core.values import format_count
from goldgate.gcp.bigquery.client import AccessDeniedError
from goldgate.gcp.bigquery.golden_rows import (
    convert_to_row,
    decode_release,
    encode_release,
    normalize_goldens,
    read_row_goldens,
)
from goldgate.gcp.bigquery.golden_tables import GoldenTable, TableRelease
from goldgate.goldens.changes import compute_changes
from goldgate.goldens.golden import Golden, normalize_timestamp
from goldgate.goldens.golden_set import GoldenSet, Release, get_version_sort_key
from goldgate.goldens.updating import SetUpdate, encode_lines

type NoteCallback = Callable[[str], None]

_PULLED_FILE_NAME = "cases.jsonl"
_CONFLICT_HINT = "Move the local set to another directory, pull, and release your changes as a new version."


class _TableVersion(NamedTuple):
    version: str
    release: TableRelease
    goldens: list[Golden]


class _PendingVersion(NamedTuple):
    """A local release whose rows or release record are missing from BigQuery."""

    release: Release
    version: str
    """The version as the table spells it."""
    has_release: bool
    has_rows: bool


def _parse_version(version: str) -> tuple[int, ...] | None:
    """Return the sort key of `version`, or None if it is not numeric, such as `spring`."""
    with contextlib.suppress(ValidationError):
        return get_version_sort_key(version)
    return None


def _find_equivalent_version(versions: Sequence[str], version: str) -> str | None:
    """Return the item of `versions` that equals `version`. A table can spell v1.0 as `1.0` or `v1`."""
    if version in versions:
        return version
    sort_key = _parse_version(version)
    return next((candidate for candidate in versions if sort_key and _parse_version(candidate) == sort_key), None)


def _list_versions(table: GoldenTable) -> list[str]:
    """Return the versions, oldest first: by number if all are numeric, and otherwise by `created_at`."""
    if not table.exists():
        raise ValidationError(
            f"there is no table `{table.table_id}`.", hint="Check the name, or run `goldgate bigquery goldens push`."
        )
    timestamps = table.read_version_timestamps()
    if None in timestamps or None in timestamps.values():
        raise ValidationError(
            f"`{table.table_id}` has rows with no `version` or `created_at`.", hint="Set both columns in every row."
        )
    if all(map(_parse_version, timestamps)):
        return sorted(timestamps, key=lambda version: (_parse_version(version), version))
    return sorted(timestamps, key=lambda version: (timestamps[version], version))


def _require_unedited_rows(
    table: GoldenTable, version: str, released_goldens: Sequence[Golden], row_goldens: Sequence[Golden]
) -> None:
    if not row_goldens:
        raise ValidationError(
            f"`{table.table_id}` has no rows of {version}, which is released. "
            "Its push was interrupted, or the rows were deleted.",
            hint="Run `goldgate bigquery goldens push`, or restore them.",
        )
    if changes := compute_changes(normalize_goldens(released_goldens), normalize_goldens(row_goldens)):
        raise ValidationError(
            f"`{table.table_id}` has been edited since {version} was released ({changes}).",
            hint=f"Undo the edit, and make it under a new version. `{table.releases_table_id}` has the released rows.",
        )


def _load_version(table: GoldenTable, version: str, add_note: NoteCallback) -> _TableVersion:
    """Read and verify `version`. One that was inserted without Goldgate is released when it is first read."""
    row_goldens = read_row_goldens(table, version)
    if release := table.find_release(version):
        released_goldens = decode_release(release)
        _require_unedited_rows(table, version, released_goldens, row_goldens)
        return _TableVersion(version, release, released_goldens)
    release = encode_release(row_goldens, datetime.now(UTC).replace(microsecond=0), None)
    label = f"{version} of `{table.table_id}`"
    try:
        table.add_release(version, release)
    except AccessDeniedError:
        add_note(f"Edits to {label} are not detected until an account with write access to its dataset runs it.")
    else:
        add_note(f"{label} is now released, with {len(row_goldens):,} rows. Any edit to it will be rejected.")
    return _TableVersion(version, release, row_goldens)


def read_version(table: GoldenTable, requested_version: str, add_note: NoteCallback) -> tuple[str, list[Golden]]:
    """Return a version's name and goldens, including retired ones. An empty `requested_version` selects the newest."""
    versions = _list_versions(table)
    if not versions:
        raise ValidationError(
            f"`{table.table_id}` holds no goldens.", hint="Insert rows, or run `goldgate bigquery goldens push`."
        )
    version = _find_equivalent_version(versions, requested_version) if requested_version else versions[-1]
    if not version:
        raise ValidationError(
            f"`{table.table_id}` has no version {requested_version}.", hint=f"It has {', '.join(versions)}."
        )
    if version != versions[0]:
        previous_version = versions[versions.index(version) - 1]
        if dropped_count := table.count_dropped_goldens(previous_version, version):
            add_note(
                f"{version} of `{table.table_id}` has no row for {format_count(dropped_count, 'golden')} of "
                f"{previous_version}. A version includes only the rows with its `version` value, so those are not run."
            )
    return version, _load_version(table, version, add_note).goldens


def _require_same_goldens(
    golden_set: GoldenSet, table: GoldenTable, local_goldens: Sequence[Golden], remote_goldens: Sequence[Golden]
) -> None:
    if changes := compute_changes(remote_goldens, local_goldens):
        raise ValidationError(
            f"{local_goldens[0].version} of `{golden_set.name}` differs from that version in `{table.table_id}` "
            f"({changes}), and a released version is immutable.",
            hint=_CONFLICT_HINT,
        )


def _find_pending_versions(golden_set: GoldenSet, table: GoldenTable) -> list[_PendingVersion]:
    """Return the releases that `table` lacks. Raises `ValidationError` if a version in both differs."""
    table_versions = _list_versions(table) if table.exists() else []
    if non_numeric := next((version for version in table_versions if not _parse_version(version)), None):
        raise ValidationError(
            f"`{table.table_id}` has non-numeric versions, such as `{non_numeric}`.", hint="Push to another --table."
        )
    pending_versions = []
    for release in golden_set.manifest.versions:
        version = _find_equivalent_version(table_versions, release.version) or release.version
        local_goldens = golden_set.read_release(release)
        table_release = table.find_release(version) if version in table_versions else None
        row_goldens = read_row_goldens(table, version) if version in table_versions else []
        if table_release:
            released_goldens = decode_release(table_release)
            _require_same_goldens(golden_set, table, local_goldens, released_goldens)
            if row_goldens:
                _require_unedited_rows(table, version, released_goldens, row_goldens)
        elif row_goldens:
            _require_same_goldens(golden_set, table, normalize_goldens(local_goldens), normalize_goldens(row_goldens))
        if not (table_release and row_goldens):
            pending_versions.append(
                _PendingVersion(release, version, has_release=bool(table_release), has_rows=bool(row_goldens))
            )
    return pending_versions


def push_versions(golden_set: GoldenSet, table: GoldenTable) -> list[str]:
    """Add the versions that `table` lacks, and return them. Nothing is written if a version in both differs."""
    golden_set.get_runnable_release(None)
    pending_versions = _find_pending_versions(golden_set, table)
    table.create_if_missing()
    for pending in pending_versions:
        goldens = [replace(golden, version=pending.version) for golden in golden_set.read_release(pending.release)]
        # The release record goes first, so that a concurrent reader never releases the lossy rows in its place.
        if not pending.has_release:
            released_at = datetime.fromisoformat(pending.release.released_at)
            table.add_release(pending.version, encode_release(goldens, released_at, pending.release.note))
        if not pending.has_rows:
            table.add_rows(pending.version, map(convert_to_row, goldens))
    return [pending.version for pending in pending_versions if not pending.has_rows]


def _load_all_versions(table: GoldenTable, add_note: NoteCallback) -> dict[str, _TableVersion]:
    """Return each version by its local name. Unless all are distinct numbers, they become v1.0, v2.0 and so on."""
    versions = _list_versions(table)
    if not versions:
        raise ValidationError(f"`{table.table_id}` holds no goldens, so there is nothing to pull.")
    are_numeric = len({sort_key for sort_key in map(_parse_version, versions) if sort_key}) == len(versions)
    table_versions = {}
    for number, version in enumerate(versions, 1):
        table_version = _load_version(table, version, add_note)
        if are_numeric:
            table_versions[version] = table_version
        else:
            release = replace(table_version.release, note=f"`{version}` in BigQuery")
            table_versions[f"v{number}.0"] = table_version._replace(release=release)
    return table_versions


def pull_versions(golden_set: GoldenSet, table: GoldenTable, add_note: NoteCallback) -> list[str]:
    """Release the versions that `golden_set` lacks, and return them. Nothing is written if a shared version differs."""
    _require_no_local_edits(golden_set)
    table_versions = _load_all_versions(table, add_note)
    with golden_set.lock(for_writing=True):
        _require_no_local_edits(golden_set)
        local_versions = [release.version for release in golden_set.manifest.versions]
        update = SetUpdate(golden_set)
        pulled_versions = []
        for name, (version, release, goldens) in table_versions.items():
            if _find_equivalent_version(local_versions, name):
                _require_same_goldens(golden_set, table, golden_set.read_release(golden_set.get_release(name)), goldens)
            elif any(golden.is_active for golden in goldens):
                golden_set.compute_next_version(name, major=False)
                _stage_version(update, name, release, goldens)
                pulled_versions.append(name)
            else:
                add_note(f"{version} of `{table.table_id}` has no active golden, so it was not pulled.")
        if pulled_versions:
            newest_goldens = table_versions[pulled_versions[-1]].goldens
            _require_local_releases_kept(golden_set, table, list(table_versions), newest_goldens)
            update.commit()
    return pulled_versions


def _require_no_local_edits(golden_set: GoldenSet) -> None:
    if not golden_set.files:
        return
    if edits := golden_set.compute_unreleased_changes():
        raise ValidationError(
            f"`{golden_set.name}` has edits that a pull would replace ({edits}).",
            hint=f"Release them with `goldgate goldens bump {golden_set.cli_name}`, or undo them.",
        )


def _require_local_releases_kept(
    golden_set: GoldenSet, table: GoldenTable, table_versions: Sequence[str], newest_goldens: Sequence[Golden]
) -> None:
    """Raise if the table's `newest_goldens` would revert a change of a local release that was never pushed."""
    shared_releases = [
        release for release in golden_set.manifest.versions if _find_equivalent_version(table_versions, release.version)
    ]
    local_goldens = golden_set.read_release(golden_set.latest)
    unpushed = compute_changes(golden_set.read_release(shared_releases[-1] if shared_releases else None), local_goldens)
    unpushed_ids = {*unpushed.added, *unpushed.retired, *unpushed.changed}
    reverted = compute_changes(
        [golden for golden in local_goldens if golden.golden_id in unpushed_ids],
        [golden for golden in newest_goldens if golden.golden_id in unpushed_ids],
    )
    if reverted:
        raise ValidationError(
            f"`{golden_set.name}` has releases that `{table.table_id}` lacks, "
            f"and a pull would revert them ({reverted}).",
            hint=_CONFLICT_HINT,
        )


def _stage_version(update: SetUpdate, version: str, release: TableRelease, goldens: list[Golden]) -> None:
    """Replace the working files with one that holds `version`. Their goldens remain in the earlier releases."""
    for name in update.file_names:
        update.delete_file(name)
    update.columns = {}
    update.legacy_goldens = {}
    update.working_files[_PULLED_FILE_NAME] = encode_lines([replace(golden, version=version) for golden in goldens])
    update.add_release(goldens, version, release.note, normalize_timestamp(str(release.released_at)))
