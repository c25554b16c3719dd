"""A golden set on disk.

    goldens/NAME/cases.csv            any files that people edit
    goldens/NAME/set.yaml             their column names, and the hash of each released version
    goldens/NAME/versions/v1.0.jsonl  each release, whole
    goldens/NAME/imports/*.jsonl      each imported file as it was last imported: the base of the next merge

Everything is in git, so a fresh clone can tell an edit from a release.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.conversion import convert_strict
from goldgate.core.directories import find_nearest_directory, format_path
from goldgate.core.errors import ErrorLocation, SuiteError, ValidationError, format_suggestion
from goldgate.core.hashing import compute_hash
from goldgate.formats import record_files
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.transactions import TransactionalDirectory, hash_file
from goldgate.goldens.changes import GoldenChanges, compute_changes
from goldgate.goldens.golden import Golden
from goldgate.goldens.reader import GoldenReader

FORMAT = 2
MANIFEST = "set.yaml"
_WORKING_FILE_SUFFIXES = (*record_files.DOCUMENTS, *record_files.JSON_LINES, *record_files.TABLES)


class Release(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    version: str
    released_at: str
    goldens: int
    hash: str
    """The hash of its goldens, independent of their file format."""
    seal: str
    """The hash of its files' bytes. While it matches, a run need not parse the files to rule out an edit."""
    note: str | None = None


class ImportRecord(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    version: str
    """The newest release after the import."""
    columns: dict[str, str] = {}
    is_export: bool = False
    no_expected: bool = False
    is_extract: bool = False
    """Whether the file holds a selection of another file's rows, so that an absent row retires nothing."""
    is_partial: bool = False
    """Whether the snapshot has values for which the file has no column."""
    deleted_ids: list[str] = []
    """The ids that are inactive in the snapshot only because their rows were deleted from the file."""


class LegacyState(Struct, frozen=True, forbid_unknown_fields=True):
    version: str
    """The last release of format 1, which recorded no imports."""
    goldens: list[str] | None = None
    """The ids of the goldens that keep values as format 1 read them. None means all."""


class Manifest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    format: int = 1
    columns: dict[str, dict[str, str]] = {}
    """For each file that needs it, the column of each role."""
    versions: list[Release] = []
    imports: dict[str, ImportRecord] = {}
    """By file name, oldest first."""
    legacy: LegacyState | None = None


def compute_seal(file_hashes: Iterable[str | None], columns: Mapping[str, Mapping[str, str]]) -> str:
    return compute_hash(sorted(file_hash or "" for file_hash in file_hashes), columns)


def get_version_sort_key(version: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[vV]?\d{1,9}(\.\d{1,9}){0,2}", version):
        raise ValidationError(f"`{version}` is not a version.", hint="Write it like v1.0.")
    numbers = tuple(map(int, version.lstrip("vV").split(".")))
    return (*numbers, 0) if len(numbers) == 1 else numbers


def _format_version(key: Sequence[int]) -> str:
    return f"v{'.'.join(map(str, key))}"


def find_goldens_directory(start: Path) -> Path:
    return find_nearest_directory("goldens", start)


def find_all_sets(start: Path) -> list[GoldenSet]:
    directory = find_goldens_directory(start)
    if not directory.is_dir():
        return []
    golden_sets = (GoldenSet(child) for child in sorted(directory.iterdir()) if child.is_dir())
    return [golden_set for golden_set in golden_sets if golden_set.exists]


def resolve_set(name: str, start: Path) -> GoldenSet:
    """Return the set with this name or directory path. It need not exist yet."""
    if "/" in name:
        return GoldenSet(start / name)
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValidationError(f"`{name}` is not a valid golden set name.", hint="Use letters, digits, `_` and `-`.")
    return GoldenSet(find_goldens_directory(start) / name)


def find_set(name: str, start: Path) -> GoldenSet:
    """Return the set with this name or directory path. Raise `ValidationError` if it does not exist."""
    golden_set = resolve_set(name, start)
    if golden_set.exists:
        return golden_set
    if other_names := [other.name for other in find_all_sets(start)]:
        hint = format_suggestion(name, other_names)
    else:
        hint = f"Create it with `goldgate goldens import FILE --name {golden_set.name}`."
    raise ValidationError(f"there is no golden set `{name}` in {format_path(golden_set.directory.parent)}.", hint=hint)


class GoldenSet:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        self.name = self.directory.name
        self.transactions = TransactionalDirectory(self.directory)
        self.manifest = Manifest()
        self._manifest_hash: str | None = None
        with self.transactions.lock(for_writing=False) if self.transactions.has_journal else contextlib.nullcontext():
            self._load_manifest()

    def _load_manifest(self) -> None:
        path = self.directory / MANIFEST
        manifest_hash = hash_file(path) if path.is_file() else None
        if manifest_hash == self._manifest_hash:
            return
        with SourceLocation(path):
            document = record_files.read_document(path) if manifest_hash else {}
            if isinstance(document, dict) and document.get("format", FORMAT) not in (1, FORMAT):
                raise ValidationError(f"this set has format {document['format']}.", "format", hint="Upgrade Goldgate.")
            self.manifest = convert_strict(document, Manifest)
            for release in self.manifest.versions:
                get_version_sort_key(release.version)
        self._manifest_hash = manifest_hash

    @contextlib.contextmanager
    def lock(self, *, for_writing: bool = False) -> Iterator[None]:
        """Exclude other writers, and reload the manifest. The lock is reentrant."""
        with self.transactions.lock(for_writing=for_writing):
            self._load_manifest()
            yield

    @property
    def legacy(self) -> LegacyState | None:
        if self.manifest.format == 1 and self.latest:
            return LegacyState(self.latest.version)
        return self.manifest.legacy

    def read_legacy_goldens(self) -> dict[str, Golden]:
        """Return the released goldens whose cells may have been read by the rules of format 1."""
        legacy = self.legacy
        if legacy is None or legacy.goldens == []:
            return {}
        released = {golden.golden_id: golden for golden in self.read_release(self.latest)}
        if legacy.goldens is None:
            return released
        return {golden_id: released[golden_id] for golden_id in legacy.goldens if golden_id in released}

    @property
    def files(self) -> list[Path]:
        """The working files, sorted by name."""
        paths = sorted(self.directory.iterdir()) if self.directory.is_dir() else []
        return [
            path
            for path in paths
            if path.suffix.lower() in _WORKING_FILE_SUFFIXES and path.name != MANIFEST and path.name[0] not in ".~"
        ]

    @property
    def exists(self) -> bool:
        return bool(self.manifest.versions or self.files)

    @property
    def latest(self) -> Release | None:
        return self.manifest.versions[-1] if self.manifest.versions else None

    @property
    def cli_name(self) -> str:
        """The name or path that identifies this set from the working directory."""
        if find_goldens_directory(Path.cwd()) == self.directory.parent:
            return self.name
        path = format_path(self.directory)
        return path if "/" in path else f"./{path}"

    def get_version_path(self, version: str) -> Path:
        return self.directory / "versions" / f"{version}.jsonl"

    def get_release(self, version: str | None) -> Release:
        if self.latest is None:
            raise ValidationError(
                f"`{self.name}` has no released version.", hint=f"Run `goldgate goldens bump {self.cli_name}`."
            )
        releases = {get_version_sort_key(release.version): release for release in self.manifest.versions}
        if version and get_version_sort_key(version) not in releases:
            raise ValidationError(
                f"`{self.name}` has no version {version}.", hint=f"It has {', '.join(map(_format_version, releases))}."
            )
        return releases[get_version_sort_key(version)] if version else self.latest

    def iter_rows(self, release: Release) -> Iterator[tuple[SourceLocation, Golden]]:
        for location, record in record_files.read_records(self.get_version_path(release.version)):
            with location:
                golden = convert_strict(record, Golden)
            yield location, golden

    def read_release(self, release: Release | None) -> list[Golden]:
        goldens = [golden for _, golden in self.iter_rows(release)] if release else []
        if release and compute_hash(goldens) != release.hash:
            path = self.get_version_path(release.version)
            raise SourceLocation(path).build_error(
                f"{release.version} is released, but has been edited.",
                hint=f"Restore it with `git checkout -- {format_path(path)}`, make the edit in the set's own files, "
                f"and run `goldgate goldens bump {self.cli_name}`.",
            )
        return goldens

    def read_draft(
        self, files: Mapping[Path, Mapping[str, str]] | None = None, reader: GoldenReader | None = None
    ) -> list[Golden]:
        """Return the goldens that a release would hold now. A golden that no file holds is included as retired."""
        if files is None:
            with self.lock():
                return self.read_draft({path: self.manifest.columns.get(path.name, {}) for path in self.files}, reader)
        if not files:
            raise SuiteError(
                "the set has no working files.",
                hint="Add one, or restore it from git.",
                location=ErrorLocation(self.directory),
            )
        reader = reader or GoldenReader(self.read_legacy_goldens())
        unmatched = {golden.golden_id: golden for golden in self.read_release(self.latest)}
        draft = []
        for path, columns in files.items():
            for golden in reader.read_file(path, columns):
                previous = unmatched.pop(golden.golden_id, None)
                if previous and not golden.created_at:
                    golden = replace(golden, created_at=previous.created_at)
                draft.append(golden)
        return draft + [replace(golden, is_active=False) for golden in unmatched.values()]

    @property
    def is_sealed(self) -> bool:
        """Whether the files are byte-identical to those of the latest release."""
        return self.latest is not None and self.matches_seal(self.latest)

    def matches_seal(self, release: Release) -> bool:
        with contextlib.suppress(OSError):  # reading the files reports the error
            file_hashes = map(hash_file, [*self.files, self.get_version_path(release.version)])
            return release.seal == compute_seal(file_hashes, self.manifest.columns)
        return False

    def compute_unreleased_changes(self) -> GoldenChanges:
        with self.lock():
            if self.is_sealed:
                return GoldenChanges([], [], {})
            return compute_changes(self.read_release(self.latest), self.read_draft())

    def get_runnable_release(self, version: str | None) -> Release:
        """Return the release to run. Raise `ValidationError` if it is the latest and has unreleased edits."""
        with self.lock():
            release = self.get_release(version)
            if release is not self.latest:
                self.read_release(release)
            elif changes := self.compute_unreleased_changes():
                problem = f"`{self.name}` has been edited since {release.version} was released ({changes})"
                hint = f"Release the edits with `goldgate goldens bump {self.cli_name}`, or undo them."
                raise ValidationError(f"{problem}.", hint=hint)
        return release

    def compute_next_version(self, requested_version: str | None = None, *, major: bool = False) -> str:
        latest_key = get_version_sort_key(self.latest.version) if self.latest else (0, 0)
        if requested_version and self.latest and get_version_sort_key(requested_version) <= latest_key:
            raise ValidationError(
                f"{requested_version} is not after {_format_version(latest_key)}, and a released version never changes."
            )
        next_key = (latest_key[0] + 1, 0) if major or not self.latest else (latest_key[0], latest_key[1] + 1)
        return _format_version(get_version_sort_key(requested_version) if requested_version else next_key)
