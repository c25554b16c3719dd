"""The table of reviewed traces that are pending release as goldens."""

from goldgate.production.storage.store import TraceStore


def save_review(store: TraceStore, key: int, review: str | None) -> None:
    """Set the review status of the trace with `key`, and delete its pending golden."""
    with store.transaction() as connection:
        connection.execute("DELETE FROM answers WHERE trace = ?", (key,))
        store.mark_reviewed(key, review)


def save_pending_golden(store: TraceStore, key: int, set_path: str, body: bytes) -> None:
    """Mark the trace with `key` as answered, and store its encoded golden for the set at `set_path`."""
    with store.transaction() as connection:
        save_review(store, key, "answered")
        connection.execute("INSERT INTO answers VALUES (?, ?, ?)", (key, set_path, body))


def load_pending_goldens(store: TraceStore) -> list[tuple[str, bytes]]:
    """Return the set path and the encoded body of each pending golden."""
    return store.query("SELECT goldens, body FROM answers")
