"""A change to a golden set, collected in memory and committed atomically."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import replace

from goldgate.core.directories import format_path
from goldgate.core.errors import ErrorLocation, SuiteError, ValidationError
from goldgate.core.hashing import compute_hash
from goldgate.core.values import encode, format_count
from goldgate.formats.temporary import TemporaryDirectory
from goldgate.formats.transactions import hash_file
from goldgate.formats.writing import encode_yaml
from goldgate.goldens.changes import GoldenChanges, compute_changes
from goldgate.goldens.golden import Golden
from goldgate.goldens.golden_set import FORMAT, MANIFEST, GoldenSet, LegacyState, Manifest, Release, compute_seal
from goldgate.goldens.reader import GoldenReader


def encode_lines(records: Sequence[object]) -> bytes:
    return b"".join(encode(record) + b"\n" for record in records)


class SetUpdate:
    """A pending change. Use it inside `GoldenSet.lock(for_writing=True)`. Nothing is written before `commit`."""

    def __init__(self, golden_set: GoldenSet) -> None:
        self.golden_set = golden_set
        self.columns = dict(golden_set.manifest.columns)
        self.imports = dict(golden_set.manifest.imports)
        self.legacy_goldens = golden_set.read_legacy_goldens()
        self.working_files: dict[str, bytes | None] = {}
        """The new content of each changed working file, or None if it is deleted."""
        self.other_files: dict[str, bytes] = {}
        self._releases = list(golden_set.manifest.versions)

    @property
    def file_names(self) -> list[str]:
        names = {path.name for path in self.golden_set.files} | self.working_files.keys()
        return sorted(name for name in names if self.working_files.get(name, b"") is not None)

    def delete_file(self, name: str) -> None:
        self.columns.pop(name, None)
        if (self.golden_set.directory / name).exists():
            self.working_files[name] = None
        else:
            self.working_files.pop(name, None)

    def append_lines(self, name: str, content: bytes) -> None:
        previous = b""
        if name in self.file_names:
            previous = self.working_files.get(name) or (self.golden_set.directory / name).read_bytes()
        self.working_files[name] = (previous.rstrip() + b"\n").lstrip() + content

    @contextmanager
    def open_files(self) -> Iterator[dict[Path, dict[str, str]]]:
        """Yield the path and column mapping of each working file as it will be. Changed files are temporary copies."""
        with TemporaryDirectory() as directory:
            files = {}
            for name in self.file_names:
                content = self.working_files.get(name)
                path = Path(self.golden_set.directory if content is None else directory, name)
                if content is not None:
                    path.write_bytes(content)
                files[path] = self.columns.get(name, {})
            try:
                yield files
            except SuiteError as error:
                raise self._relocate_error(error, Path(directory)) from None

    def _relocate_error(self, error: SuiteError, temporary_directory: Path) -> SuiteError:
        """Return a copy of `error` that names the set's directory instead of `temporary_directory`."""
        directory = self.golden_set.directory
        relocated = error.map_text(lambda text: text.replace(format_path(temporary_directory), format_path(directory)))
        location = error.location
        if location and location.file and location.file.parent == temporary_directory:
            relocated.location = ErrorLocation(directory / location.file.name, location.line, location.key_path)
        return relocated

    def read_draft(self) -> tuple[list[Golden], GoldenChanges]:
        """Return what a release would hold, and how that differs from the latest release."""
        reader = GoldenReader(self.legacy_goldens)
        with self.open_files() as files:
            draft = self.golden_set.read_draft(files, reader)
        self.legacy_goldens = {golden_id: self.legacy_goldens[golden_id] for golden_id in reader.legacy_ids}
        return draft, compute_changes(self.golden_set.read_release(self.golden_set.latest), draft)

    def require_changes(self, changes: GoldenChanges) -> None:
        if not changes and self.golden_set.latest:
            raise ValidationError(
                f"nothing has changed since {self.golden_set.latest.version}, so there is nothing to release."
            )

    def add_release(
        self, draft: Sequence[Golden], version: str, note: str | None, released_at: str | None = None
    ) -> Release:
        active_count = sum(golden.is_active for golden in draft)
        if not active_count:
            raise ValidationError(
                f"none of the {format_count(len(draft), 'golden')} is active, so there would be nothing to run."
            )
        now = released_at or datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        goldens = [replace(golden, version=version, created_at=golden.created_at or now) for golden in draft]
        content = encode_lines(goldens)
        version_path = self.golden_set.get_version_path(version).relative_to(self.golden_set.directory)
        self.other_files[version_path.as_posix()] = content
        hashes = [*map(self._hash_working_file, self.file_names), hashlib.sha256(content).hexdigest()]
        release = Release(
            version=version,
            released_at=now,
            goldens=active_count,
            hash=compute_hash(goldens),
            seal=compute_seal(hashes, self.columns),
            note=note,
        )
        self._releases.append(release)
        return release

    def _hash_working_file(self, name: str) -> str | None:
        content = self.working_files.get(name)
        return hash_file(self.golden_set.directory / name) if content is None else hashlib.sha256(content).hexdigest()

    def release_draft(
        self, *, version: str | None = None, major: bool = False, note: str | None = None
    ) -> tuple[Release, GoldenChanges]:
        """Release the working files as the next version, and commit."""
        draft, changes = self.read_draft()
        self.require_changes(changes)
        release = self.add_release(draft, self.golden_set.compute_next_version(version, major=major), note)
        self.commit()
        return release, changes

    def commit(self) -> None:
        legacy = self.golden_set.legacy
        if legacy:
            legacy = LegacyState(legacy.version, goldens=list(self.legacy_goldens))
        manifest = Manifest(
            format=FORMAT, columns=self.columns, versions=self._releases, imports=self.imports, legacy=legacy
        )
        # The manifest is last, because the last file is the commit point.
        contents = {**self.working_files, **self.other_files, MANIFEST: encode_yaml(to_builtins(manifest))}
        self.golden_set.transactions.commit(contents)
        self.golden_set.manifest = manifest
