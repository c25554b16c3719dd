"""Finds the merge base of an imported file: what it held when it last agreed with the set."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import PurePosixPath

from msgspec.structs import replace

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import ValidationError
from goldgate.core.values import is_json_equal
from goldgate.formats import record_files
from goldgate.goldens.golden import Golden
from goldgate.goldens.golden_set import GoldenSet, get_version_sort_key
from goldgate.goldens.import_source import ImportSource
from goldgate.goldens.merging import MergeBase

# The default notes of the dashboard and of promotion. They identify a format 1 release that was not an import.
_EDIT_NOTE = re.compile(
    r"(Correct|Add) (?P<golden_id>\S+)|(Accept|Retire) [\d,]+ goldens?|Tag [\d,]+ goldens? as .+"
    r"|Promoted [\d,]+ production traces?"
)


def get_snapshot_name(file_name: str) -> str:
    """Return the path, relative to the set, of the rows that `file_name` held at its last import."""
    return f"imports/{PurePosixPath(file_name).name}.jsonl"


def is_likely_copy(incoming_ids: Collection[str], other_ids: Collection[str]) -> bool:
    """Return whether a file with `incoming_ids` counts as a copy of one with `other_ids`."""
    return bool(other_ids) and 2 * sum(golden_id in incoming_ids for golden_id in other_ids) >= len(other_ids)


class _ReleaseHistory:
    """The revisions of each golden across the releases. Memory grows with the number of changes."""

    def __init__(self, golden_set: GoldenSet) -> None:
        self._revisions: dict[str, list[tuple[int, Golden]]] = {}
        releases = golden_set.manifest.versions
        self._indexes = {get_version_sort_key(release.version): index for index, release in enumerate(releases)}
        for index, release in enumerate(releases):
            for released in golden_set.read_release(release):
                golden = replace(released, version="")
                revisions = self._revisions.setdefault(released.golden_id, [])
                if not revisions or repr(revisions[-1][1]) != repr(golden):  # `==` equates True with 1
                    revisions.append((index, golden))

    def find_index(self, version: str) -> int | None:
        with suppress(ValidationError):
            return self._indexes.get(get_version_sort_key(version))
        return None

    def get_first_index(self, golden_id: str) -> int | None:
        return self._revisions[golden_id][0][0] if golden_id in self._revisions else None

    def get_revision(self, golden_id: str, index: int) -> Golden | None:
        return next((golden for start, golden in reversed(self._revisions.get(golden_id, [])) if start <= index), None)

    def list_revisions(self, golden_id: str, after_index: int = -1) -> list[Golden]:
        return [golden for start, golden in self._revisions.get(golden_id, []) if start > after_index]


class BaseFinder:
    """Finds the merge bases for `source`. `replaced_ids` are the ids of the working file that it replaces."""

    def __init__(
        self, golden_set: GoldenSet, source: ImportSource, replaced_ids: Collection[str], *, is_replacement: bool
    ) -> None:
        self._golden_set = golden_set
        self._source = source
        self._file_name = source.name
        self._incoming = source.goldens
        self._replaced_ids = replaced_ids
        self._is_replacement = is_replacement
        self._history = _ReleaseHistory(golden_set)
        self._snapshots = {name: self._read_snapshot(name) for name in reversed(golden_set.manifest.imports)}
        self._deleted_ids = {name: set(record.deleted_ids) for name, record in golden_set.manifest.imports.items()}
        self._own_snapshot = self._snapshots.get(source.name, {})
        self._own_record = golden_set.manifest.imports.get(source.name)
        self._export_indexes = _find_export_indexes(self._history, source.goldens.values())
        self.is_export = bool(self._export_indexes)
        self.is_same_name = source.name in self._snapshots or (golden_set.directory / source.name).exists()
        self._origin_snapshot = {} if self.is_same_name else self._find_origin_snapshot()
        self.is_extract = self._detect_extract()
        self._is_same_file = self.is_same_name and not self.is_export and not self.is_extract
        self._reuses_ids = not self.is_same_name and not self.is_export and self._has_other_inputs()
        self._import_indexes = self._list_possible_import_indexes()

    def _find_origin_snapshot(self) -> dict[str, Golden]:
        """Return the snapshot of the complete file of which the source is a renamed copy, or an empty one."""
        records = self._golden_set.manifest.imports
        snapshots = [
            snapshot
            for name, snapshot in self._snapshots.items()
            if not (records[name].is_export or records[name].is_extract)
            and is_likely_copy(self._incoming, [golden_id for golden_id, old in snapshot.items() if old.is_active])
        ]
        return max(snapshots, key=lambda snapshot: len(snapshot.keys() & self._incoming.keys()), default={})

    def _detect_extract(self) -> bool:
        if self.is_export or self._is_replacement:
            return False
        if self._own_record:
            return self._own_record.is_extract
        return not (self.is_same_name or self._replaced_ids or self._origin_snapshot)

    def had_all_columns(self, golden_id: str) -> bool:
        """Return whether every value in the merge base of `golden_id` came from a column of this same file."""
        if self._own_record and (self._own_record.is_partial or golden_id not in self._own_snapshot):
            return False
        return self._is_same_file

    def _read_snapshot(self, file_name: str) -> dict[str, Golden]:
        path = self._golden_set.directory / get_snapshot_name(file_name)
        goldens = {}
        for location, record in record_files.read_records(path) if path.exists() else ():
            with location:
                golden = convert_strict(record, Golden)
            goldens[golden.golden_id] = golden
        return goldens

    def _has_other_inputs(self) -> bool:
        """Return whether most of the shared ids name inputs that the set never had, as in an unrelated file."""
        matches = [
            any(is_json_equal(old.input, golden.input) for old in self._history.list_revisions(golden.golden_id))
            for golden in self._incoming.values()
            if self._history.list_revisions(golden.golden_id)
        ]
        return 2 * sum(matches) < len(matches)

    def _list_possible_import_indexes(self) -> list[int]:
        """Return the indexes of the releases that may be imports for which no snapshot was recorded."""
        releases = self._golden_set.manifest.versions
        legacy = self._golden_set.legacy
        if legacy is None:
            return list(range(len(releases)))
        indexes = []
        for index, release in enumerate(releases[: (self._history.find_index(legacy.version) or 0) + 1]):
            note = _EDIT_NOTE.fullmatch(release.note or "")
            if note is None or (note["golden_id"] and not self._history.list_revisions(note["golden_id"])):
                indexes.append(index)
        return indexes

    def _get_import_index(self, file_name: str) -> int:
        index = self._history.find_index(self._golden_set.manifest.imports[file_name].version)
        return -1 if index is None else index

    def find_base(self, golden_id: str) -> MergeBase:
        if self._reuses_ids:
            return MergeBase([])
        incoming = self._incoming.get(golden_id)
        last_imported = self._own_snapshot.get(golden_id)
        declared_index = min(self._export_indexes, default=None)
        if incoming:
            declared_index = self._history.find_index(incoming.version)
        declared = None if declared_index is None else self._history.get_revision(golden_id, declared_index)
        exported = declared if declared_index in self._export_indexes else None
        if last_imported and (exported is None or self._history.find_index(last_imported.version) == declared_index):
            # An older copy can have the same name, so the revisions before the last import are superseded too.
            after_index = self._get_import_index(self._file_name) if self._is_replacement else -1
            superseded = [*self._history.list_revisions(golden_id, after_index), *filter(None, [exported])]
            was_deleted = golden_id in self._deleted_ids[self._file_name]
            if was_deleted:  # restoring a deleted row reactivates its golden, unless the set did so in between
                later_revisions = self._history.list_revisions(golden_id, self._get_import_index(self._file_name))
                superseded = [*(replace(old, is_active=False) for old in superseded), *later_revisions]
                superseded += filter(None, [exported])
            return MergeBase([last_imported], superseded=superseded, was_deleted=was_deleted)
        if exported and declared_index is not None:
            exported = replace(exported, version=self._golden_set.manifest.versions[declared_index].version)
            # A source file with `version` and `created_at` columns of its own cannot be told from an export.
            source_revisions = [golden for golden in self._list_imported_revisions(golden_id) if golden.version]
            return MergeBase(
                [exported], superseded=[*self._history.list_revisions(golden_id, declared_index), *source_revisions]
            )
        revisions = self._history.list_revisions(golden_id)
        # A `version` column without the matching `created_at` may be the author's own numbering, so it is a candidate.
        candidates = [*self._list_imported_revisions(golden_id), *filter(None, [declared])]
        snapshot_name = self._find_snapshot_name(golden_id)
        was_deleted = snapshot_name is not None and golden_id in self._deleted_ids[snapshot_name]
        return MergeBase(candidates, superseded=revisions, was_deleted=was_deleted)

    def _find_snapshot_name(self, golden_id: str) -> str | None:
        """Return the most recently imported file that held `golden_id` and is not an export."""
        for name, snapshot in self._snapshots.items():
            if golden_id in snapshot and not self._golden_set.manifest.imports[name].is_export:
                return name
        return None

    def _list_imported_revisions(self, golden_id: str) -> list[Golden]:
        if snapshot_name := self._find_snapshot_name(golden_id):
            return [self._snapshots[snapshot_name][golden_id]]
        revisions = (self._history.get_revision(golden_id, index) for index in self._import_indexes)
        return [*self._history.list_revisions(golden_id)[:1], *filter(None, revisions)]

    def was_reactivated(self, golden_id: str, base: MergeBase) -> bool:
        """Return whether `golden_id` was inactive in a release after its merge base."""
        revisions = base.superseded
        if golden_id in self._own_snapshot and not self.is_export:
            revisions = self._history.list_revisions(golden_id, self._get_import_index(self._file_name))
        return not all(old.is_active for old in revisions)

    def find_absent_ids(self, current_ids: Collection[str]) -> dict[str, bool]:
        """Map each id that the file had or may have had, and now lacks, to whether its row was certainly deleted."""
        if self.is_extract:
            return {}
        if self.is_export:
            index = min(self._export_indexes)
            exported_ids = [golden_id for golden_id in current_ids if self._history.get_revision(golden_id, index)]
            previous = dict.fromkeys(self._own_snapshot, False) | dict.fromkeys(exported_ids, True)
        elif snapshot := self._own_snapshot or self._origin_snapshot:
            previous = self._classify_snapshot_ids(snapshot)
        else:
            previous = self._find_previous_ids()
        # A file with few of the previous rows may be an extract.
        is_complete = self._is_same_file or is_likely_copy(self._incoming, previous)
        return {
            golden_id: is_certain and is_complete and not self._reuses_ids
            for golden_id, is_certain in previous.items()
            if golden_id not in self._incoming and golden_id in current_ids
        }

    def _classify_snapshot_ids(self, snapshot: dict[str, Golden]) -> dict[str, bool]:
        """Map each id of `snapshot` to whether the source certainly had its row.

        A row that is newer than every row of the source may have been added after the source was copied. If no row is
        shared, the source may be an unrelated file.
        """
        if self._is_same_file and self._has_edited_inputs([old for old in snapshot.values() if old.is_active]):
            return dict.fromkeys(snapshot, True)
        first_indexes = {golden_id: self._history.get_first_index(golden_id) or 0 for golden_id in snapshot}
        shared_ids = snapshot.keys() & (self._incoming.keys() | self._source.previous_mapping_ids)
        newest_index = max((first_indexes[golden_id] for golden_id in shared_ids), default=-1)
        return {golden_id: index <= newest_index for golden_id, index in first_indexes.items()}

    def _has_edited_inputs(self, previous_rows: list[Golden]) -> bool:
        """Return whether rows without ids have new inputs, and therefore new ids, in place of the absent ones."""
        if "id" in self._source.roles:
            return False
        absent_count = sum(old.golden_id not in self._incoming for old in previous_rows)
        new_count = sum(self._history.get_first_index(golden_id) is None for golden_id in self._incoming)
        if absent_count < len(previous_rows):
            return new_count >= absent_count
        previous_outputs = [old.expected_output for old in previous_rows]
        outputs = [golden.expected_output for golden in self._incoming.values()]
        return new_count == absent_count and None not in outputs and outputs == previous_outputs

    def _find_previous_ids(self) -> dict[str, bool]:
        """Return the ids that a file with no snapshot had, each with whether that is certain."""
        is_related = not (self._incoming.keys() | self._source.previous_mapping_ids).isdisjoint(self._replaced_ids)
        first_indexes = {golden_id: self._history.get_first_index(golden_id) for golden_id in self._replaced_ids}
        earliest = min((index for index in first_indexes.values() if index is not None), default=None)
        return {
            golden_id: index == earliest and self.is_same_name and is_related
            for golden_id, index in first_indexes.items()
            if index is not None and (index == earliest or index in self._import_indexes)
        }


def _find_export_indexes(history: _ReleaseHistory, goldens: Collection[Golden]) -> set[int]:
    """Return the indexes of the releases that `goldens` were exported from, by their `version` and `created_at`."""
    indexes = set()
    for golden in goldens:
        index = history.find_index(golden.version) if golden.created_at else None
        released = None if index is None else history.get_revision(golden.golden_id, index)
        if index is not None and released and released.created_at == golden.created_at:
            indexes.add(index)
    return indexes
