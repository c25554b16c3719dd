"""Creating, finding and reading runs."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from goldgate.core.directories import StrPath
from goldgate.core.errors import RunNotFoundError, StoreError
from goldgate.core.outcome import Outcome, RunColumns, TrialMetrics
from goldgate.core.records import Case, Result, RunInfo, Status
from goldgate.core.secrets import Secrets
from goldgate.core.values import encode
from goldgate.formats.temporary import TemporaryDirectory
from goldgate.results.store import rows
from goldgate.results.store.connection import (
    FILE_NAME,
    find_home,
    insert_rows,
    open_database,
    translate_store_errors,
)
from goldgate.results.store.file_lock import RunLock, delete_stale_run_locks
from goldgate.results.store.schema import MIGRATIONS

# Every trial that a run planned, whether or not it happened.
FROM_PLANNED_TRIALS = """
    FROM cases c
    CROSS JOIN slots s ON s.run = c.run AND s.suite = c.suite
    LEFT JOIN trials t ON t.run = c.run AND t.position = c.position AND t.repeat = s.repeat AND t.variant = s.variant
    WHERE c.run = ? AND (c.variants IS NULL OR s.variant IN (SELECT value FROM json_each(c.variants)))
"""
TRIAL_STATUS = "coalesce(t.status, 'not_run')"
_IN_JSON_LIST = "IN (SELECT value FROM json_each(?))"
_STATUS_CONDITION = f"AND {TRIAL_STATUS} {_IN_JSON_LIST}"
RESERVED_NAMES = ("last", "previous")
_NOT_MEASURED = TrialMetrics()
_decode_info = msgspec.json.Decoder(RunInfo).decode


class RunStore:
    """A store's directory. Holds no connection between calls, so it can be shared across threads."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.path = home / FILE_NAME

    @contextmanager
    def open(self) -> Iterator[sqlite3.Connection]:
        with closing(open_database(self.path, MIGRATIONS)) as db, translate_store_errors(self.path):
            yield db

    def create(self, info: RunInfo, secrets: Secrets) -> StoredRun:
        slots = [
            (variant.suite, repeat, variant.index)
            for variant in info.variants
            for repeat in range(info.suites[variant.suite].repeats)
        ]
        body = secrets.encode(info)
        delete_stale_run_locks(self.home)
        with self.open() as db, db:
            db.execute("BEGIN IMMEDIATE")
            key = db.execute("INSERT INTO runs (id, info) VALUES (?, ?)", (info.id, body)).lastrowid
            assert key is not None
            insert_rows(db, "slots", [(key, *slot) for slot in slots])
        return StoredRun(self, key, _decode_info(body), None)

    def iter_runs(self) -> Iterator[StoredRun]:
        """Yield the runs, newest first. A run whose process died is reported as interrupted."""
        if not self.path.exists():
            return
        with self.open() as db:
            for key, body, counts in db.execute("SELECT key, info, counts FROM runs ORDER BY key DESC"):
                info = _decode_info(body)
                if info.status == "running" and not RunLock(self.home, info.id).is_held():
                    info = replace(info, status="stopped", stop_kind="interrupted", stop_reason="Its process ended.")
                yield StoredRun(self, key, info, counts and msgspec.json.decode(counts))

    def find(self, name: str) -> StoredRun:
        """Return the run with the id, tag (the newest) or id prefix `name`, or the `last` or `previous` run."""
        if name in RESERVED_NAMES:
            index = RESERVED_NAMES.index(name)
            matches = list(islice(self.iter_runs(), index, index + 1))
        else:
            matches = []
            for run in self.iter_runs():
                if name == run.info.id or name in run.info.tags:
                    return run
                if name and run.info.id.startswith(name):
                    matches.append(run)
        if len(matches) > 1:
            run_ids = ", ".join(run.info.id for run in matches[:5])
            raise StoreError(f"the id prefix `{name}` matches several runs: {run_ids}.", hint="Use a longer prefix.")
        if not matches:
            hint = "`goldgate runs` lists them." if self.path.exists() else "`goldgate run` creates the first."
            raise RunNotFoundError(f"there is no run `{name}` in {self.home}.", hint=hint)
        return matches[0]


class StoredRun:
    def __init__(self, store: RunStore, key: int, info: RunInfo, counts: dict[Status, int] | None) -> None:
        self.store = store
        self.key = key
        self.info = info
        self._counts = counts

    def add_cases(self, cases: Iterable[tuple[int, int, Case]], secrets: Secrets) -> None:
        """Store (case index, suite index, case) in short transactions, which let other runs write in between."""
        pending = (
            rows.build_case_row(case, secrets, run_key=self.key, case_index=case_index, suite_index=suite)
            for case_index, suite, case in cases
        )
        with self.store.open() as db:
            while batch := _take_batch(pending):
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    insert_rows(db, "cases", batch)

    @property
    def state(self) -> tuple[object, ...]:
        """A value that changes whenever the run's results do."""
        return self.info.id, self.info.status, self.info.seconds, *self.count_statuses().values()

    def count_cases(self) -> int:
        return int(next(self.query("SELECT count(*) FROM cases WHERE run = ?"))[0])

    def update(self, info: RunInfo, secrets: Secrets) -> None:
        body = secrets.encode(info)
        self.info = _decode_info(body)
        self._counts = None
        counts = None if info.status == "running" else encode(self.count_statuses())
        with self.store.open() as db:
            db.execute("UPDATE runs SET info = ?, counts = ? WHERE key = ?", (body, counts, self.key))

    def delete_errored_trials(self, *, all_errors: bool) -> None:
        """Delete the trials whose server was unreachable, or `all_errors`, so that a resumed run retries them."""
        is_unreachable = "json_extract(CAST(body AS TEXT), '$.error.kind') = 'unreachable'"
        with self.store.open() as db, db:
            db.execute("BEGIN IMMEDIATE")
            db.execute(
                f"DELETE FROM trials WHERE run = ? AND status = 'target_error' AND (? OR {is_unreachable})",
                (self.key, all_errors),
            )
            db.execute(
                "UPDATE trials SET status = NULL WHERE run = ? AND ? AND status = 'scorer_error'",
                (self.key, all_errors),
            )

    def count_statuses(self) -> dict[Status, int]:
        if self._counts is not None:
            return self._counts
        query = "SELECT status, count(*) FROM trials WHERE run = ? AND status IS NOT NULL GROUP BY status"
        counts: dict[Status, int] = dict.fromkeys(get_args(Status), 0) | dict(self.query(query))
        counts["not_run"] = sum(suite.trials for suite in self.info.suites) - sum(counts.values())
        return counts

    def iter_outcomes(self) -> Iterator[Outcome]:
        """Yield outcomes in case order. A rescored run called no target, so its outputs count as cached."""
        columns = f"s.variant, c.position, c.weight, c.category, c.difficulty, {TRIAL_STATUS}, t.score, t.measures"
        for *labels, encoded in self.query(f"SELECT {columns} {FROM_PLANNED_TRIALS} ORDER BY c.position"):
            metrics = rows.decode_metrics(encoded) if encoded else _NOT_MEASURED
            if self.info.rescored_from and metrics.answered:
                metrics = replace(metrics, cached=True)
            yield Outcome(*labels, metrics)  # type: ignore[call-arg]

    def load_columns(self) -> RunColumns:
        case_columns = "suite, id, hash, checks_hash, category, difficulty, weight, conversation, variants"
        trial_columns = "position, repeat, variant, status, score, measures"
        with self.store.open() as db:
            cases = db.execute(f"SELECT {case_columns} FROM cases WHERE run = ? ORDER BY position", (self.key,))
            trials = db.execute(f"SELECT {trial_columns} FROM trials WHERE run = ? AND status IS NOT NULL", (self.key,))
            case_lists = _transpose_rows(cases)
            trial_lists = _transpose_rows(trials)
        columns: list[Any] = [*case_lists, *trial_lists[:-1], rows.decode_metrics_lines(b"\n".join(trial_lists[-1]))]
        return RunColumns(self.info, *columns)

    def iter_results(
        self,
        statuses: Sequence[Status] = (),
        variant: int | None = None,
        case: str | None = None,
        case_indexes: Sequence[int] | None = None,
    ) -> Iterator[Result]:
        """Yield the planned trials in order of case, repeat and variant. `case` is an id or an id prefix."""
        conditions: dict[str, Any] = {
            _STATUS_CONDITION: encode(statuses).decode() if statuses else None,
            "AND s.variant = ?": variant,
            f"AND c.position {_IN_JSON_LIST}": None if case_indexes is None else encode(case_indexes).decode(),
            "AND instr(c.id, ?) = 1": case,
        }
        conditions = {sql: value for sql, value in conditions.items() if value is not None}
        columns = "c.position, s.repeat, s.variant, c.body, t.body, t.verdict"
        query = (
            f"SELECT {columns} {FROM_PLANNED_TRIALS} {' '.join(conditions)} ORDER BY c.position, s.repeat, s.variant"
        )
        for case_index, repeat, index, case_body, body, verdict in self.query(query, *conditions.values()):
            yield rows.decode_result(
                case_index, repeat, self.info.variants[index], case=case_body, trial=body, verdict=verdict
            )

    def iter_cases_with_status(self, statuses: Sequence[Status]) -> Iterator[tuple[int, str]]:
        """Yield the suite index and id of each case that has a trial with one of these statuses."""
        return self.query(
            f"SELECT DISTINCT c.suite, c.id {FROM_PLANNED_TRIALS} {_STATUS_CONDITION}", encode(statuses).decode()
        )

    def filter_case_ids(self, status: Status, suite: int, case_ids: Iterable[str]) -> set[str]:
        """Return the members of `case_ids` that have a trial with `status`."""
        query = f"""SELECT id FROM cases c INDEXED BY cases_by_id WHERE run = ? AND id {_IN_JSON_LIST} AND suite = ?
            AND EXISTS (SELECT 1 FROM trials t WHERE t.run = c.run AND t.position = c.position AND t.status = ?)"""
        return {case for (case,) in self.query(query, encode(list(case_ids)).decode(), suite, status)}

    def iter_cases(self, suite: int) -> Iterator[tuple[int, Case]]:
        query = "SELECT position, body FROM cases WHERE run = ? AND suite = ? ORDER BY position"
        return ((case_index, rows.decode_case(body)) for case_index, body in self.query(query, suite))

    @contextmanager
    def open_trial_lookup(self) -> Iterator[TrialLookup]:
        with self.store.open() as db:
            yield TrialLookup(db, self.key)

    def query(self, sql: str, *values: Any) -> Iterator[Any]:
        """Yield the rows of `sql`, whose first parameter is the run's key and whose others are `values`."""
        with self.store.open() as db:
            cursor = db.execute(sql, (self.key, *values))
            while batch := cursor.fetchmany(64):
                yield from batch


class TrialLookup:
    """Single trials of a run, for resuming or rescoring it."""

    def __init__(self, db: sqlite3.Connection, run: int) -> None:
        self._db = db
        self._run_key = run

    def find_trial(self, case_index: int, repeat: int, variant: int) -> tuple[rows.TrialRecord, Status | None] | None:
        query = "SELECT body, status FROM trials WHERE run = ? AND position = ? AND repeat = ? AND variant = ?"
        matches = self._db.execute(query, (self._run_key, case_index, repeat, variant)).fetchall()
        return (rows.decode_trial_record(matches[0][0]), matches[0][1]) if matches else None


def _transpose_rows(cursor: sqlite3.Cursor) -> list[tuple[Any, ...]]:
    """Return one tuple for each column of `cursor`, even if it has no rows."""
    return list(zip(*cursor, strict=True)) or [()] * len(cursor.description)


def _take_batch(pending: Iterator[rows.Row]) -> list[rows.Row]:
    """Return about 4 MB of rows, whose last column is the large one."""
    batch = []
    byte_count = 0
    for row in pending:
        batch.append(row)
        byte_count += 200 + len(row[-1])
        if byte_count > 4 * 2**20:
            break
    return batch


def open_store(home: StrPath | None) -> RunStore:
    return RunStore(find_home() if home is None else Path(home).absolute())


def create_temporary_store() -> RunStore:
    """Return a store that is deleted when it is garbage collected."""
    directory = TemporaryDirectory()
    store = RunStore(directory.path)
    weakref.finalize(store, directory.cleanup)
    return store
