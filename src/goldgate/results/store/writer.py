"""Writes a run's trials and cached outputs while the run is in progress."""

import threading
import time
from collections import deque
from pathlib import Path

from goldgate.core.records import Output, Trial, Verdict
from goldgate.core.secrets import Secrets
from goldgate.core.values import encode
from goldgate.results.store.cache_expiry import delete_expired_rows
from goldgate.results.store.connection import insert_rows, open_database, translate_store_errors
from goldgate.results.store.rows import build_trial_row, decode_output
from goldgate.results.store.schema import MIGRATIONS

COMMIT_INTERVAL_SECONDS = 0.2
_BATCH_SIZE = 512
_MAX_PENDING_TRIALS = 8 * _BATCH_SIZE


class TrialWriter:
    """Commits at least five times a second from a thread, so that nothing on the event loop can delay a commit."""

    def __init__(self, path: Path, run_key: int, secrets: Secrets) -> None:
        self._path = path
        self._run_key = run_key
        self._secrets = secrets
        self._db = open_database(path, MIGRATIONS, pragmas=["cache_size = -16000"])
        self._trials: deque[tuple[Trial, Verdict | None]] = deque()
        self._cache_entries: deque[tuple[bytes, Output]] = deque()
        self._flush_lock = threading.Lock()
        self._flush_requested = threading.Event()
        self._is_closing = False
        self._commit_error: Exception | None = None
        self._thread = threading.Thread(target=self._run_commit_loop, daemon=True, name="goldgate-store")
        self._thread.start()

    def add(self, trial: Trial, verdict: Verdict | None = None) -> None:
        """Queue a trial, replacing what was stored for it. Raises the error of an earlier commit."""
        if self._commit_error:
            raise self._commit_error
        self._trials.append((trial, verdict))
        if len(self._trials) == _BATCH_SIZE:
            self._flush_requested.set()
        elif len(self._trials) > _MAX_PENDING_TRIALS:  # backpressure: the run waits for the disk
            self.flush()

    def add_cache_entry(self, key: bytes, output: Output) -> None:
        self._cache_entries.append((key, output))

    def flush(self) -> None:
        with self._flush_lock, translate_store_errors(self._path):
            latest: dict[tuple[int, int, int], tuple[Trial, Verdict | None]] = {}
            for _ in range(len(self._trials)):
                entry = self._trials.popleft()
                request = entry[0].request
                latest[request.case_index, request.repeat, request.variant.index] = entry
            trial_rows = [build_trial_row(self._run_key, *entry, self._secrets) for entry in latest.values()]
            now = time.time()
            cache_rows = []
            for _ in range(len(self._cache_entries)):
                key, output = self._cache_entries.popleft()
                body = encode(output)
                # A masked output could score differently, so an output that contains a secret is not cached.
                if not self._secrets.contains_secret(body):
                    cache_rows.append((key, now, body))
            if trial_rows or cache_rows:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    insert_rows(self._db, "trials", trial_rows)
                    insert_rows(self._db, "cache", cache_rows)

    def _run_commit_loop(self) -> None:
        try:
            while not self._is_closing:
                self._flush_requested.wait(COMMIT_INTERVAL_SECONDS)
                self._flush_requested.clear()
                self.flush()
        except Exception as error:  # raised again in the run's own thread
            self._commit_error = error

    def close(self) -> None:
        self._is_closing = True
        self._flush_requested.set()
        self._thread.join()
        try:
            if self._commit_error:
                raise self._commit_error
            self.flush()
        finally:
            self._db.close()


class OutputCache:
    """Model outputs by request. They expire, because a vendor may change a model under its name."""

    def __init__(self, path: Path, writer: TrialWriter, ttl_seconds: float) -> None:
        self._path = path
        self.put = writer.add_cache_entry
        self._min_created_at = time.time() - ttl_seconds
        self._db = open_database(path, MIGRATIONS)
        with translate_store_errors(path):
            delete_expired_rows(self._db, path.parent, ttl_seconds)
            # Only outputs from before this run are read, so that its results do not depend on its timing.
            self._max_rowid: int = self._db.execute("SELECT coalesce(max(rowid), 0) FROM cache").fetchone()[0]

    def get(self, key: bytes) -> Output | None:
        if not self._max_rowid:
            return None
        with translate_store_errors(self._path):
            query = "SELECT output FROM cache WHERE key = ? AND created >= ? AND rowid <= ?"
            rows = self._db.execute(query, (key, self._min_created_at, self._max_rowid)).fetchall()
        return decode_output(rows[0][0]) if rows else None

    def close(self) -> None:
        self._db.close()
