"""Bulk queries on the sampled traces: their inputs, and their online scores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from goldgate.core.errors import StoreError, format_suggestion
from goldgate.core.records import Score
from goldgate.core.values import encode
from goldgate.production.storage.queries import MAX_TIMESTAMP, TraceFilter
from goldgate.production.storage.store import TraceStore

_PAGE_SIZE = 1000
_IN_JSON_LIST = "IN (SELECT value FROM json_each(?))"
_LACKS_SCORE = f"(SELECT count(*) FROM scores s WHERE s.trace = {{key}} AND +s.name {_IN_JSON_LIST}) < ?"


class SampledTrace(Struct, frozen=True, gc=False):
    key: int
    app: str
    timestamp: float
    refused: int | None
    review: str | None


class RankingContent(Struct, frozen=True):
    """The part of a trace that ranking reads."""

    input: Any = None
    error: str | None = None


_decode_content = msgspec.json.Decoder(RankingContent).decode
_decode_score = msgspec.json.Decoder(Score).decode


def _encode_list(values: Sequence[Any]) -> str:
    return encode(values).decode()


def find_series(store: TraceStore, app: str | None, model: str | None = None) -> dict[int, str]:
    """Return the app of each matching series, by key. An unknown name raises, since it would look like no traffic."""
    rows = store.query("SELECT key, app, model FROM series")
    for noun, name, column in (("app", app, 1), ("model", model, 2)):
        known_names = {row[column] for row in rows}
        if name is not None and rows and name not in known_names:
            raise StoreError(f"no trace is from the {noun} `{name}`.", hint=format_suggestion(name, known_names))
    return {key: row_app for key, row_app, row_model in rows if app in (None, row_app) and model in (None, row_model)}


def query_sample(
    store: TraceStore, trace_filter: TraceFilter, limit: int, *, by_hash: bool = False
) -> tuple[list[SampledTrace], int]:
    """Return the newest `limit` sampled traces of an app, model and period, and their total count.

    `by_hash` selects a uniform subset instead, which new traffic barely changes.
    """
    apps = find_series(store, trace_filter.app, trace_filter.model)
    where = f"c.series {_IN_JSON_LIST} AND c.timestamp >= ? AND c.timestamp < ?"
    values = _encode_list(list(apps)), trace_filter.start or -MAX_TIMESTAMP, trace_filter.end or MAX_TIMESTAMP
    rows = store.query(
        "SELECT t.key, t.series, t.timestamp, t.refused, c.review FROM contents c CROSS JOIN traces t"
        f" ON t.key = c.trace WHERE {where} ORDER BY {'t.spot' if by_hash else 'c.timestamp DESC'}, t.key LIMIT ?",
        *values,
        limit,
    )
    total = store.query(f"SELECT count(*) FROM contents c WHERE {where}", *values)[0][0]
    return [SampledTrace(key, apps[series], *rest) for key, series, *rest in rows], total


def load_contents(store: TraceStore, traces: Sequence[SampledTrace]) -> Iterator[tuple[SampledTrace, RankingContent]]:
    for start in range(0, len(traces), _PAGE_SIZE):
        page = traces[start : start + _PAGE_SIZE]
        bodies = dict(
            store.query(
                f"SELECT trace, body FROM contents WHERE trace {_IN_JSON_LIST}",
                _encode_list([trace.key for trace in page]),
            )
        )
        yield from ((trace, _decode_content(bodies[trace.key])) for trace in page if trace.key in bodies)


def load_low_scores(store: TraceStore, keys: Sequence[int], threshold: float) -> dict[int, list[Score]]:
    """Return, by trace key, the scores of current check versions that fail or are below `threshold`, lowest first."""
    scores = defaultdict(list)
    query = (
        "SELECT s.trace, s.body FROM json_each(?) j CROSS JOIN scores s ON s.trace = j.value"
        " WHERE s.value IS NOT NULL AND (NOT s.passed OR s.value < ?) ORDER BY s.value"
    )
    for key, body in store.query(query, _encode_list(keys), threshold):
        score = _decode_score(body)
        if not score.name.endswith(_format_versioned_name("", score.fingerprint)):
            scores[key].append(score)
    return scores


def _format_versioned_name(name: str, fingerprint: str) -> str:
    return f"{name}@{fingerprint[:8]}"


def load_check_states(store: TraceStore) -> dict[str, dict[str, bool]]:
    """Return, by app, the name of each check that has scored it and whether the check is still in the suite."""
    states: dict[str, dict[str, bool]] = defaultdict(dict)
    query = "SELECT s.app, c.name, max(c.active) FROM scorers c JOIN series s ON s.key = c.series GROUP BY 1, 2"
    for app, name, is_active in store.query(query):
        states[app][name] = bool(is_active)
    return states


def set_active_checks(store: TraceStore, series: Sequence[int], names: Sequence[str]) -> None:
    """Mark the checks of `series` that are not in `names` as removed, so that drift no longer expects their scores."""
    with store.transaction() as connection:
        connection.execute(
            f"UPDATE scorers SET active = name {_IN_JSON_LIST} WHERE series {_IN_JSON_LIST}",
            (_encode_list(names), _encode_list(series)),
        )


def update_check_versions(store: TraceStore, series: Sequence[int], checks: Mapping[str, str]) -> set[str]:
    """Make the fingerprints in `checks` the current versions of their names, and return the names that changed.

    The scores of another version are renamed to `name@version`, so that drift never compares two versions of a check.
    They are renamed back if that version returns.
    """
    rename = (
        "UPDATE OR REPLACE scores SET name = ?1, body = CAST(json_set(CAST(body AS TEXT), '$.name', ?1) AS BLOB)"
        " WHERE series = ?2 AND name = ?3"
    )
    changed_names = set()
    with store.transaction() as connection:
        rows = connection.execute("SELECT series, name, fingerprint FROM scorers")
        current_versions = {(key, name): version for key, name, version in rows}
        for key in series:
            for name, version in checks.items():
                previous_version = current_versions.get((key, name))
                if previous_version == version:
                    continue
                if previous_version:
                    connection.execute(rename, (_format_versioned_name(name, previous_version), key, name))
                    connection.execute(rename, (name, key, _format_versioned_name(name, version)))
                    changed_names.add(name)
                connection.execute("INSERT OR REPLACE INTO scorers VALUES (?, ?, ?, 1)", (key, name, version))
    return changed_names


def delete_error_scores(store: TraceStore, series: Sequence[int], names: Sequence[str]) -> None:
    with store.transaction() as connection:
        connection.execute(
            f"DELETE FROM scores WHERE series {_IN_JSON_LIST} AND name {_IN_JSON_LIST} AND value IS NULL"
            " AND json_extract(CAST(body AS TEXT), '$.status') = 'error'",
            (_encode_list(series), _encode_list(names)),
        )


def find_unscored_keys(
    store: TraceStore, series: Sequence[int], names: Sequence[str], start: float, stored_before: float
) -> list[int]:
    """Return the keys of the sampled traces without an error that lack a score in `names`, newest first.

    Only traces from `start` on that were stored by `stored_before` are included.
    """
    rows = store.query(
        f"SELECT c.trace FROM contents c CROSS JOIN traces t ON t.key = c.trace WHERE c.series {_IN_JSON_LIST}"
        f" AND c.timestamp >= ? AND {_LACKS_SCORE.format(key='c.trace')}"
        " AND c.stored <= ? AND NOT t.failed ORDER BY c.timestamp DESC",
        *(_encode_list(series), start, _encode_list(names), len(names), stored_before),
    )
    return [key for (key,) in rows]


def filter_unscored_keys(store: TraceStore, keys: Sequence[int], names: Sequence[str]) -> list[int]:
    """Return those of `keys` whose traces lack a score in `names`."""
    query = f"SELECT j.value FROM json_each(?) j WHERE {_LACKS_SCORE.format(key='j.value')} ORDER BY j.key"
    return [key for (key,) in store.query(query, _encode_list(keys), _encode_list(names), len(names))]


class ScoreTotals(Struct, frozen=True):
    """The stored scores of one check. `mean` is over its verdicts."""

    name: str
    passed: int = 0
    failed: int = 0
    errors: int = 0
    skipped: int = 0
    mean: float | None = None
    problem: str | None = None
    """The reason of one error, or else of one skipped score."""


def query_score_totals(store: TraceStore, series: Sequence[int], name: str, start: float) -> ScoreTotals:
    where = f"WHERE series {_IN_JSON_LIST} AND timestamp >= ? AND name = ?"
    values = _encode_list(series), start, name
    ((verdict_count, passed, mean),) = store.query(
        f"SELECT count(*), total(passed), avg(value) FROM scores {where} AND value IS NOT NULL", *values
    )
    unscored_rows = store.query(
        "SELECT json_extract(CAST(body AS TEXT), '$.status'), count(*), json_extract(CAST(body AS TEXT), '$.reason')"
        f" FROM scores {where} AND value IS NULL GROUP BY 1 ORDER BY 1",
        *values,
    )
    counts = {status: count for status, count, _ in unscored_rows}
    return ScoreTotals(
        name=name,
        passed=int(passed),
        failed=verdict_count - int(passed),
        errors=counts.get("error", 0),
        skipped=counts.get("skipped", 0),
        mean=mean,
        problem=unscored_rows[0][2] if unscored_rows else None,
    )
