"""Hashes a set of files together with everything that they import."""

from collections import deque
from collections.abc import Callable, Iterable
from hashlib import sha256
from pathlib import Path

from goldgate.core.file_tracking import track_file


def hash_import_graph(paths: Iterable[Path], find_imports: Callable[[Path, bytes], list[Path]]) -> dict[Path, str]:
    """Return the content hash of `paths` and their transitive imports, by real path, in order of discovery."""
    hashes: dict[Path, str] = {}
    pending = deque(paths)
    while pending:
        path = pending.popleft().resolve()
        if path in hashes:
            continue
        track_file(path)
        try:
            source = path.read_bytes()
        except OSError:  # The worker that imports the file reports the error.
            continue
        hashes[path] = sha256(source).hexdigest()
        pending += find_imports(path, source)
    return hashes
