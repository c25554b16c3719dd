"""A durable queue of run pushes to BigQuery. Each request is a file in the store until its push completes."""

from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.errors import ErrorLocation, StoreError
from goldgate.core.hashing import compute_hash
from goldgate.core.values import encode
from goldgate.formats.writing import open_atomic_writer
from goldgate.regression.comparison import Comparison
from goldgate.results.store.connection import create_home


class PushRequest(Struct, frozen=True):
    """A queued push. Its JSON is a stored format."""

    run_id: str
    source: str
    """The run id or file path to pass to `load`."""
    accepted_at: datetime | None
    gate: Comparison | None
    format: int = 1


class Outbox:
    def __init__(self, home: Path, dataset: str) -> None:
        self._home = home
        self._directory = home / "bigquery-outbox" / compute_hash(dataset)

    def _get_request_path(self, run_id: str) -> Path:
        return self._directory / f"{compute_hash(run_id)}.json"

    def add(self, request: PushRequest) -> PushRequest:
        """Store and return `request`. An unset `accepted_at` or `gate` is taken from a queued request for that run."""
        path = self._get_request_path(request.run_id)
        if queued_request := _read_request(path):
            request = replace(
                request,
                accepted_at=request.accepted_at or queued_request.accepted_at,
                gate=queued_request.gate if request.gate is None else request.gate,
            )
        create_home(self._home)
        with open_atomic_writer(path) as file:
            file.write(encode(request))
        return request

    def list_requests(self) -> list[PushRequest]:
        return list(filter(None, map(_read_request, sorted(self._directory.glob("*.json")))))

    def remove(self, request: PushRequest) -> None:
        self._get_request_path(request.run_id).unlink(missing_ok=True)


def _read_request(path: Path) -> PushRequest | None:
    """Return None if `path` does not exist, as when another process has completed the push."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=PushRequest)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise StoreError(
            f"this file is corrupt: {error}.", hint="Delete it, and push again.", location=ErrorLocation(path)
        ) from None
