"""Resolves `$ref`: a JSON pointer to a value in the same file or in another local file."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

from goldgate.core.errors import KeyPath, ValidationError, format_suggestion
from goldgate.core.values import MAX_DEPTH
from goldgate.formats import record_files
from goldgate.formats.text import MAX_DOCUMENT_BYTES
from goldgate.formats.yaml12 import VALUE_SIZE, compute_expansion_limit

# Under these keys, a `$ref` that does not resolve in the file belongs to a JSON Schema, or is data.
_OPAQUE_KEYS = {"value", "config", "vars", "expected", "metadata", "options", "providerOutput"}


class ReferenceResolver:
    """Resolves the references in the file at `path`. Without `document`, the file is read when a pointer needs it."""

    def __init__(self, path: Path, document: Any = None) -> None:
        self._path = path
        self._documents: dict[Path, Any] = {} if document is None else {path: document}
        self._targets: dict[tuple[str, Path, bool], tuple[Any, Path]] = {}
        self._source_size = path.stat().st_size
        self._expanded_size = 0
        self.referenced_keys: set[str] = set()
        """The top-level keys of this file that a pointer refers to."""

    def resolve(self, value: Any) -> Any:
        """Return `value` with each `$ref` replaced by its target. Raises `ValidationError`."""
        self._expanded_size = 0
        return self._resolve_value(value, self._path, (), depth=0, is_opaque=False)

    def _resolve_value(self, value: Any, file: Path, key_path: KeyPath, *, depth: int, is_opaque: bool) -> Any:
        if depth > len(key_path):  # `value` was reached through a `$ref`
            self._expanded_size += VALUE_SIZE + (len(value) if isinstance(value, str) else 0)
            max_size = min(compute_expansion_limit(self._source_size), MAX_DOCUMENT_BYTES)
            if depth > 2 * MAX_DEPTH or self._expanded_size > max_size:
                raise ValidationError(
                    "`$ref` is circular, or expands too far.", *key_path[:8], hint="Write the value inline."
                )
        if not isinstance(value, dict | list):
            return value
        if isinstance(value, list):
            return [
                self._resolve_value(item, file, (*key_path, index), depth=depth + 1, is_opaque=is_opaque)
                for index, item in enumerate(value)
            ]
        pointer = value.get("$ref")
        members = {
            key: self._resolve_value(
                item, file, (*key_path, key), depth=depth + 1, is_opaque=is_opaque or key in _OPAQUE_KEYS
            )
            for key, item in value.items()
            if not (key == "$ref" and isinstance(pointer, str))
        }
        if not isinstance(pointer, str):
            return members
        cache_key = pointer, file, is_opaque
        try:
            if cache_key not in self._targets:
                self._targets[cache_key] = self._find_target(pointer, file, is_opaque=is_opaque)
        except ValidationError as error:
            if is_opaque and (pointer.startswith("#") or "://" in pointer.removeprefix("file://")):
                return value
            raise error.prepend_path(*key_path) from None
        target, target_file = self._targets[cache_key]
        resolved = self._resolve_value(target, target_file, key_path, depth=depth + 1, is_opaque=is_opaque)
        return resolved | members if isinstance(resolved, dict) else resolved

    def _find_target(self, pointer: str, file: Path, *, is_opaque: bool) -> tuple[Any, Path]:
        """Return the value that `pointer` in `file` refers to, and the file that contains it."""
        file_name, _, fragment = pointer.partition("#")
        is_remote = "://" in file_name.removeprefix("file://")
        if is_remote or (not file_name and (not fragment or (is_opaque and file != self._path))):
            raise ValidationError(f"`$ref: {pointer}` does not point to a value in a local file.")
        target_file = record_files.find_files(file_name, file.parent)[0] if file_name else file
        if target_file not in self._documents:
            self._source_size += target_file.stat().st_size
            is_document = target_file.suffix.lower() in record_files.DOCUMENTS
            self._documents[target_file] = record_files.read_document(target_file) if is_document else None
        target = self._documents[target_file]
        keys = [unquote(segment).replace("~1", "/").replace("~0", "~") for segment in fragment.split("/")[1:]]
        for key in keys:
            members = _index_members(target)
            if key not in members:
                raise ValidationError(
                    f"`$ref: {pointer}` does not resolve: there is no `{key}`.", hint=format_suggestion(key, members)
                )
            target = members[key]
        if target_file == self._path:
            self.referenced_keys.update(keys[:1])
        return target, target_file


def _index_members(value: Any) -> dict[str, Any]:
    """Return the members of a list or mapping by their JSON pointer segment."""
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    if isinstance(value, dict):
        return {str(key): item for key, item in value.items()}
    return {}
