"""Decides whether a log's rejected records are numerous or recent enough to fail the ingest."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import accumulate

from goldgate.production.storage.store import TraceEntry

MAX_REJECTED_SHARE = 0.1
_MIN_REJECTED_FOR_SHARE = 2
_MIN_REJECTED_NEWEST = 3
_EDGE_RECORD_COUNT = 1000


def is_large_share(rejected_count: int, record_count: int) -> bool:
    return rejected_count >= _MIN_REJECTED_FOR_SHARE and rejected_count > MAX_REJECTED_SHARE * record_count


class RejectionTracker:
    """Statistics on one log's valid, invalid and conflicting records, in constant memory."""

    def __init__(self) -> None:
        self.valid_count = 0
        self.invalid_count = 0
        self._written_count = 0
        # The records at the start and the end of the log: each one's index among the valid records, or None.
        self._head_indexes: list[int | None] = []
        self._tail_indexes: deque[int | None] = deque(maxlen=_EDGE_RECORD_COUNT)
        self._head_conflicts: set[int] = set()
        self._tail_conflicts: deque[int] = deque(maxlen=_EDGE_RECORD_COUNT)
        self._last_error_is_syntax_error = False
        self._previous_timestamp = math.nan
        self._ascending_count = self._descending_count = 0
        self._newest_accepted_timestamp = -math.inf
        self._newest_rejected_timestamps: list[float] = []

    def add_valid(self, timestamp: float) -> None:
        if timestamp > self._previous_timestamp:
            self._ascending_count += 1
        elif timestamp < self._previous_timestamp:
            self._descending_count += 1
        self._previous_timestamp = timestamp
        self._append_index(self.valid_count)
        self.valid_count += 1

    def add_invalid(self, timestamp: float | None, *, is_syntax_error: bool) -> None:
        """Count an invalid record. `timestamp` is None if the record has no valid one."""
        self.invalid_count += 1
        self._last_error_is_syntax_error = is_syntax_error
        if timestamp is not None:
            self._add_rejected_timestamp(timestamp)
        self._append_index(None)

    def add_batch(self, entries: Sequence[TraceEntry], conflicts: Sequence[TraceEntry]) -> None:
        """Record the write of the next valid records, `entries`. Those in `conflicts` count as rejected."""
        conflict_ids = set(map(id, conflicts))
        for index, entry in enumerate(entries, self._written_count):
            timestamp = entry.measurement.timestamp
            if conflict_ids and id(entry) in conflict_ids:
                self._add_rejected_timestamp(timestamp)
                self._tail_conflicts.append(index)
                if index < _EDGE_RECORD_COUNT:
                    self._head_conflicts.add(index)
            elif timestamp > self._newest_accepted_timestamp:
                self._newest_accepted_timestamp = timestamp
        self._written_count += len(entries)

    def _add_rejected_timestamp(self, timestamp: float) -> None:
        timestamps = [timestamp, *self._newest_rejected_timestamps]
        self._newest_rejected_timestamps = heapq.nlargest(_MIN_REJECTED_NEWEST, timestamps)

    def _append_index(self, index: int | None) -> None:
        self._tail_indexes.append(index)
        if len(self._head_indexes) < _EDGE_RECORD_COUNT:
            self._head_indexes.append(index)

    def describe_failure(self, conflict_count: int) -> str | None:
        """Return why the ingest of this log fails, or None. Requires at least one valid record."""
        invalid_count = self.invalid_count
        tail_indexes = list(self._tail_indexes)
        if tail_indexes[-1] is None and self._last_error_is_syntax_error:  # a partially written last line
            invalid_count -= 1
            tail_indexes.pop()
        record_count = invalid_count + self.valid_count
        if is_large_share(invalid_count, record_count):
            return f"{invalid_count:,} of {record_count:,} records were rejected (limit: {MAX_REJECTED_SHARE:.0%})."
        # A large share of conflicts is reported as a failure of its own.
        if not is_large_share(conflict_count, self.valid_count) and self._are_newest_records_rejected(tail_indexes):
            rejected_count = invalid_count + conflict_count
            return f"most of the newest records were rejected ({rejected_count:,} of {record_count:,} in the log)."
        return None

    def _are_newest_records_rejected(self, tail_indexes: list[int | None]) -> bool:
        newer_count = sum(timestamp > self._newest_accepted_timestamp for timestamp in self._newest_rejected_timestamps)
        if newer_count >= _MIN_REJECTED_NEWEST:
            return True
        rejected = {None, *self._head_conflicts, *self._tail_conflicts}
        # If the timestamps show no clear order, either end of the log may be the newest.
        is_ascending = self._ascending_count > 2 * self._descending_count
        is_descending = self._descending_count > 2 * self._ascending_count
        if not is_descending and _has_rejected_prefix(index in rejected for index in reversed(tail_indexes)):
            return True
        return not is_ascending and _has_rejected_prefix(index in rejected for index in self._head_indexes)


def _has_rejected_prefix(flags: Iterable[bool]) -> bool:
    """Return whether some prefix of `flags` has `_MIN_REJECTED_NEWEST` or more rejections, and a majority of them."""
    return any(
        rejected_count >= _MIN_REJECTED_NEWEST and rejected_count > length / 2
        for length, rejected_count in enumerate(accumulate(map(int, flags)), 1)
    )
