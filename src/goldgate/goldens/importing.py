"""Imports a file into a golden set, merging it with the edits that the set has had since."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from goldgate.core.directories import format_path
from goldgate.core.errors import SuiteError, ValidationError
from goldgate.core.values import format_count, is_json_equal, quote_value
from goldgate.goldens import merging
from goldgate.goldens.changes import GoldenChanges, compute_changes, format_ids
from goldgate.goldens.editing import ADDED_FILE_NAME, stage_goldens
from goldgate.goldens.golden import Golden
from goldgate.goldens.golden_set import GoldenSet, ImportRecord, Release
from goldgate.goldens.import_source import ImportSource, build_expected_column_error, has_expected_outputs
from goldgate.goldens.merge_bases import BaseFinder, get_snapshot_name, is_likely_copy
from goldgate.goldens.merging import Conflict, MergeBase, MergeConflictError
from goldgate.goldens.reader import GoldenReader
from goldgate.goldens.updating import SetUpdate, encode_lines

ALL_GOLDENS = "*"
_MAX_LISTED = 50


class ImportOptions(Struct, frozen=True, kw_only=True):
    version: str | None
    note: str | None
    replace: bool
    preferences: Mapping[str, str]
    """For a golden id or `ALL_GOLDENS`, the side that wins a conflict: "file" or "set"."""
    notify: Callable[[str], None]


def import_source(golden_set: GoldenSet, source: ImportSource, options: ImportOptions) -> tuple[Release, GoldenChanges]:
    update = SetUpdate(golden_set)
    if source.is_in_set:
        _stage_working_file(update, source, options)
        merge = None
    else:
        merge = _ImportMerge(update, source, options)
        merge.stage_files()
    draft, changes = update.read_draft()
    if not changes and golden_set.latest and merge and merge.resolved:
        release = golden_set.latest  # only the snapshot changes, so that these conflicts do not recur
    else:
        update.require_changes(changes)
        declared_versions = {golden.version for golden in draft}
        version = options.version or (
            declared_versions.pop() if len(declared_versions) == 1 and not golden_set.latest else None
        )
        release = update.add_release(draft, golden_set.compute_next_version(version, major=False), options.note)
    if merge:
        merge.stage_snapshot(release.version)
    if options.replace and changes.retired:
        retired_ids = format_ids(changes.retired, _MAX_LISTED)
        options.notify(f"--replace retires {format_count(len(changes.retired), 'golden')}: {retired_ids}.")
    if merge and merge.resolved:
        options.notify("\n".join(["Resolving these conflicts by --prefer:", *format_conflicts(merge.resolved)]))
    update.commit()
    return release, changes


def require_no_edits(golden_set: GoldenSet, edits: GoldenChanges) -> None:
    if edits:
        hint = f"Run `goldgate goldens bump {golden_set.cli_name}` first."
        raise ValidationError(f"`{golden_set.name}` has edits that are not released ({edits}).", hint=hint)


def _stage_working_file(update: SetUpdate, source: ImportSource, options: ImportOptions) -> None:
    golden_set = update.golden_set
    _set_columns(update, source)
    for name in update.file_names if options.replace else ():
        if name != source.name:
            draft = golden_set.read_draft({golden_set.directory / name: update.columns.get(name, {})})
            edits = compute_changes(golden_set.read_release(golden_set.latest), draft)
            require_no_edits(golden_set, replace(edits, retired=[]))
            update.delete_file(name)


def _set_columns(update: SetUpdate, source: ImportSource) -> None:
    update.columns.pop(source.name, None)
    if source.columns:
        update.columns[source.name] = source.columns


class _ImportMerge:
    def __init__(self, update: SetUpdate, source: ImportSource, options: ImportOptions) -> None:
        self._update = update
        self._source = source
        self._options = options
        golden_set = update.golden_set
        released = golden_set.read_release(golden_set.latest)
        reader = GoldenReader(update.legacy_goldens)
        current = golden_set.read_draft(reader=reader) if golden_set.files else released
        self._merged = {golden.golden_id: golden for golden in current}
        self._ids_by_file = reader.ids_by_file
        self._snapshot = dict(source.goldens)
        self._is_export = False
        self._is_extract = False
        self._is_partial = False
        self._deleted_ids: list[str] = []
        self._replaced_name = self._find_replaced_name()
        self.resolved: list[Conflict] = []
        self._unresolved: list[Conflict] = []
        is_update = self._replaced_name is not None or not self._merged.keys().isdisjoint(source.goldens)
        if options.replace or not is_update:
            require_no_edits(golden_set, compute_changes(released, current))
        if is_update:
            previous = dict(self._merged)
            self._merge_goldens()
            self._require_expected_outputs(previous)
        self._merged = source.goldens | self._merged
        if self._unresolved:
            raise MergeConflictError(self._describe_conflicts(), self._unresolved)

    def _find_replaced_name(self) -> str | None:
        """Return the working file of the same name, or else the largest one of which the source is a copy."""
        if self._source.name in self._ids_by_file:
            return self._source.name
        previous_import = self._update.imports.get(self._source.name)
        if previous_import and previous_import.is_extract:
            return None
        copies = [name for name, ids in self._ids_by_file.items() if is_likely_copy(self._source.goldens, ids)]
        return max(copies, key=lambda name: len(self._ids_by_file[name]), default=None)

    def _merge_goldens(self) -> None:
        source = self._source
        replaced_ids = self._ids_by_file.get(self._replaced_name or "", [])
        finder = BaseFinder(self._update.golden_set, source, replaced_ids, is_replacement=self._options.replace)
        self._is_export = finder.is_export
        self._is_extract = finder.is_extract
        overwrite = self._options.replace or self._has_interrupted_import()
        for golden_id, incoming in source.goldens.items():
            if golden_id not in self._merged:
                continue
            base = finder.find_base(golden_id)
            if not self._options.replace:
                if not finder.had_all_columns(golden_id):
                    incoming = self._fill_absent_columns(incoming, base)
                    self._snapshot[golden_id] = incoming
                elif not source.has_field("is_active") and not base.was_deleted:
                    # Removing the column may not be meant to reactivate a golden, so that is a conflict.
                    base = replace(
                        base, superseded=[*base.superseded, replace(self._merged[golden_id], is_active=True)]
                    )
            merged, conflicts = merging.merge_golden(base, self._merged[golden_id], incoming, overwrite=overwrite)
            self._resolve_conflicts(merged, conflicts, {conflict.field: conflict.file_value for conflict in conflicts})
        if not self._options.replace:
            self._merge_absent_rows(finder)

    def _merge_absent_rows(self, finder: BaseFinder) -> None:
        # A file with a new name that lacks both columns and rows may be an extract, whatever its size.
        may_be_extract = self._is_partial and not finder.is_same_name and not finder.is_export
        absent_ids = finder.find_absent_ids(self._merged)
        for golden_id, is_certain in absent_ids.items():
            base = finder.find_base(golden_id)
            is_deletion = is_certain and not may_be_extract and not finder.was_reactivated(golden_id, base)
            self._merge_absent_row(self._merged[golden_id], base, is_certain=is_deletion)
        if may_be_extract and any(self._merged[golden_id].is_active for golden_id in absent_ids):
            self._is_extract = True
            self._snapshot = {golden_id: self._snapshot[golden_id] for golden_id in self._source.goldens}
            self._deleted_ids = []

    def _require_expected_outputs(self, previous: Mapping[str, Golden]) -> None:
        """Raise `ExpectedColumnError` if the source has lost the column that held the outputs in `previous`."""
        source = self._source
        if source.no_expected or has_expected_outputs(source.goldens.values()):
            return
        shared = [previous[golden_id] for golden_id in source.goldens if golden_id in previous]
        labelled = [old for old in shared if old.expected_output is not None]
        renamed_columns = []
        for column in source.other_columns:
            match_count = sum(
                is_json_equal(source.goldens[old.golden_id].metadata.get(column), old.expected_output)
                for old in labelled
                if column not in old.metadata
            )
            if 2 * match_count > len(labelled):
                renamed_columns.append(column)
        erases_outputs = any(self._merged[old.golden_id].expected_output is None for old in labelled)
        replaced = (previous[golden_id] for golden_id in self._ids_by_file.get(self._replaced_name or "", []))
        adds_unlabelled_rows = len(shared) < len(source.goldens) and has_expected_outputs(replaced)
        if renamed_columns or erases_outputs or adds_unlabelled_rows:
            raise build_expected_column_error(source.path, renamed_columns or list(source.other_columns))

    def _has_interrupted_import(self) -> bool:
        """Return whether format 1 released an import but left the previous release's files, which look like edits."""
        golden_set = self._update.golden_set
        return golden_set.manifest.format == 1 and any(
            map(golden_set.matches_seal, golden_set.manifest.versions[-2:-1])
        )

    def _fill_absent_columns(self, incoming: Golden, base: MergeBase) -> Golden:
        """Return `incoming` with the previous value of each field for which the source has no column."""
        current = self._merged[incoming.golden_id]
        previous = base.candidates[0] if len(base.candidates) == 1 else current
        fields = [field for field in merging.list_fields(previous) if not self._source.has_field(field)]
        if base.was_deleted and len(base.candidates) == 1 and not self._is_export and "is_active" in fields:
            fields.remove("is_active")  # a row that was deleted from the file and then restored is active again
        filled = merging.replace_fields(incoming, {field: merging.get_field(previous, field) for field in fields})
        if filled != incoming:
            self._is_partial = True
        return filled

    def _merge_absent_row(self, current: Golden, base: MergeBase, *, is_certain: bool) -> None:
        previous = base.candidates[0] if base.candidates else current
        self._snapshot[current.golden_id] = replace(previous, is_active=False)
        if previous.is_active or base.was_deleted:
            self._deleted_ids.append(current.golden_id)
        was_inactive = bool(base.candidates) and not any(old.is_active for old in base.candidates)
        if not current.is_active or was_inactive:
            return
        conflicts = []
        edited_fields = [field for old in base.candidates for field in merging.find_changed_fields(old, current)]
        for field in dict.fromkeys(edited_fields):
            base_values = merging.list_distinct_values(base.candidates, field)
            conflicts.append(Conflict(current.golden_id, field, base_values, merging.get_field(current, field), UNSET))
        if not conflicts and not is_certain:
            conflicts.append(Conflict(current.golden_id, "is_active", base_values=[], set_value=True, file_value=UNSET))
        self._resolve_conflicts(
            current if conflicts else replace(current, is_active=False), conflicts, {"is_active": False}
        )

    def _resolve_conflicts(self, merged: Golden, conflicts: Sequence[Conflict], file_values: Mapping[str, Any]) -> None:
        preferences = self._options.preferences
        side = preferences.get(merged.golden_id, preferences.get(ALL_GOLDENS))
        (self.resolved if side else self._unresolved).extend(conflicts)
        if conflicts and side == "file":
            merged = merging.replace_fields(merged, file_values)
        self._merged[merged.golden_id] = merged

    def _describe_conflicts(self) -> str:
        file_name = format_path(self._source.path)
        set_name = self._update.golden_set.name
        conflict_count = format_count(len(self._unresolved), "field")
        problem = f"{file_name} conflicts with `{set_name}` in {conflict_count}"
        if self._options.replace:
            problem = f"--replace with {file_name} would discard edits to {conflict_count} of `{set_name}`"
        example_id = self._unresolved[0].golden_id
        hint = "If the file's rows are different goldens, give them ids that the set does not have."
        if self._source.goldens.keys().isdisjoint(self._ids_by_file.get(self._source.name, self._source.goldens)):
            hint = (
                f"The file shares no id with the set's {self._source.name}. To add it as a separate file, rename it. "
                "To replace the whole set, add `--replace`."
            )
        return "\n".join(
            [
                f"{problem}. Nothing was imported.",
                *format_conflicts(self._unresolved),
                "Make the values agree, or add `--prefer set` or `--prefer file`, which retires a golden whose row is "
                f"absent. For one golden, add `--prefer {example_id}=set`. In Python, pass `prefer=`.",
                hint,
            ]
        )

    def stage_files(self) -> None:
        """Make the working files hold the merged goldens."""
        update = self._update
        source = self._source
        if self._options.replace:
            deleted_names = update.file_names
        elif self._replaced_name and (not self._is_export or self._replaced_name == source.name):
            deleted_names = [self._replaced_name]
        else:
            deleted_names = []
        for name in deleted_names:
            update.delete_file(name)
        retained_ids = {golden_id for name in update.file_names for golden_id in self._ids_by_file[name]}
        legacy_ids = retained_ids | source.legacy_ids
        update.legacy_goldens = {key: golden for key, golden in update.legacy_goldens.items() if key in legacy_ids}
        goldens = self._list_goldens_to_write(retained_ids)
        if retained_ids.isdisjoint(source.goldens):
            update.working_files[source.name] = source.content
            _set_columns(update, source)
            try:
                stage_goldens(update, goldens)
            except ValidationError, SuiteError:  # such as a workbook with formulas, which cannot be edited
                update.delete_file(source.name)
            else:
                return
        overflow_name = f"{Path(source.name).stem}.jsonl"
        if not deleted_names or overflow_name in update.file_names:
            overflow_name = ADDED_FILE_NAME
        stage_goldens(update, goldens, overflow_name=overflow_name)
        if deleted_names:
            self._options.notify(f"The merged rows do not fit a copy of {source.name}, so {overflow_name} holds them.")

    def _list_goldens_to_write(self, retained_ids: set[str]) -> list[Golden]:
        """Omit each golden that the next release retires because no file holds it."""
        golden_set = self._update.golden_set
        retired = {old.golden_id: replace(old, is_active=False) for old in golden_set.read_release(golden_set.latest)}
        goldens = []
        for golden_id, golden in self._merged.items():
            has_row = golden_id in self._source.goldens or golden_id in retained_ids
            is_retired = golden_id in retired and not merging.find_changed_fields(retired[golden_id], golden)
            if has_row or not (is_retired or self._options.replace):
                goldens.append(golden)
        return goldens

    def stage_snapshot(self, version: str) -> None:
        update = self._update
        source = self._source
        update.other_files[get_snapshot_name(source.name)] = encode_lines(list(self._snapshot.values()))
        update.imports.pop(source.name, None)  # the most recent import is last
        update.imports[source.name] = ImportRecord(
            version,
            columns=source.columns,
            is_export=self._is_export,
            no_expected=source.no_expected,
            is_extract=self._is_extract,
            is_partial=self._is_partial,
            deleted_ids=self._deleted_ids,
        )


def _format_value(value: Any) -> str:
    return "(absent)" if value is UNSET else re.sub(r"\r?\n", r"\\n", quote_value(value, 200))


def format_conflicts(conflicts: Sequence[Conflict]) -> list[str]:
    lines = []
    for conflict in conflicts[:_MAX_LISTED]:
        base = " or ".join(map(_format_value, conflict.base_values)) or "(unknown)"
        values = f"base {base}, set {_format_value(conflict.set_value)}, file {_format_value(conflict.file_value)}"
        lines.append(f"  `{conflict.golden_id}` {conflict.field}: {values}")
    if len(conflicts) > _MAX_LISTED:
        lines.append(f"  and {len(conflicts) - _MAX_LISTED:,} more")
    return lines
