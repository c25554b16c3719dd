"""Stores the data derived from runs: verdicts on pairs of runs, and cached overviews."""

from typing import Any, Literal

import msgspec

from goldgate.core.secrets import Secrets
from goldgate.core.values import encode
from goldgate.results.store.connection import insert_rows
from goldgate.results.store.runs import RunStore

type VerdictKind = Literal["gate", "pairwise"]


def save_verdict(
    store: RunStore, kind: VerdictKind, candidate: str, baseline: str, verdict: Any, secrets: Secrets | None = None
) -> None:
    """Store `verdict`, replacing an earlier one of this `kind` for the same `candidate` and `baseline`."""
    with store.open() as db:
        insert_rows(db, "findings", [(kind, candidate, baseline, (secrets.encode if secrets else encode)(verdict))])


def find_verdicts[T](store: RunStore, kind: VerdictKind, candidate: str, verdict_type: type[T]) -> list[T]:
    """Return the verdicts on `candidate`, newest first."""
    if not store.path.exists():
        return []
    with store.open() as db:
        query = "SELECT body FROM findings WHERE kind = ? AND candidate = ? ORDER BY rowid DESC"
        return [msgspec.json.decode(body, type=verdict_type) for (body,) in db.execute(query, (kind, candidate))]


def list_gated_run_ids(store: RunStore) -> set[str]:
    """Return the ids of the runs that have a gate verdict."""
    if not store.path.exists():
        return set()
    with store.open() as db:
        return {candidate for (candidate,) in db.execute("SELECT candidate FROM findings WHERE kind = 'gate'")}


def load_overviews(store: RunStore, cache_keys: list[str]) -> dict[str, bytes]:
    with store.open() as db:
        query = "SELECT stamp, body FROM digests WHERE stamp IN (SELECT value FROM json_each(?))"
        return dict(db.execute(query, (encode(cache_keys).decode(),)))


def save_overview(store: RunStore, run_key: int, cache_key: str, overview: Any) -> None:
    with store.open() as db:
        insert_rows(db, "digests", [(run_key, cache_key, encode(overview))])
