"""Ranks stored traces by review priority, and finds the traffic that no golden covers."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.arguments import validate_count
from goldgate.core.directories import StrPath
from goldgate.core.errors import GoldgateError
from goldgate.core.records import Score
from goldgate.core.values import to_text, truncate_text
from goldgate.production.review.coverage import CoverageRate, compute_coverage_rate, find_clusters
from goldgate.production.review.input_index import InputIndex, build_input_index
from goldgate.production.review.priority import PriorityReason, compute_review_priority, select_traces
from goldgate.production.review.similarity import RowIndexes, find_nearest_neighbors
from goldgate.production.settings import ProductionSettings, load_settings
from goldgate.production.storage import queries
from goldgate.production.storage.aggregate import DAY
from goldgate.production.storage.lookup import TimeSpec, build_trace_filter
from goldgate.production.storage.sample import load_low_scores, query_sample
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import Trace
from goldgate.production.trace_inputs import extract_user_input, format_user_input, parse_input_templates

RECENT_DAYS = 7
_LOW_SCORE_THRESHOLD = 0.5


class RankedTrace(Struct, frozen=True):
    key: int
    id: str
    app: str
    model: str
    timestamp: float
    input: str
    output: str | None
    interest: float
    """The review priority, from 0 to 1."""
    reasons: list[PriorityReason]
    similar: int
    """The number of near-duplicates that it represents."""


class Ranking(Struct, frozen=True):
    traces: list[RankedTrace]
    considered: int
    measure: str
    """`words`, or the embedding model."""
    goldens: list[str]
    notes: list[str]


class UncoveredCluster(Struct, frozen=True):
    """Uncovered traces that a golden made from this one would cover. `share` is of all the traffic."""

    key: int
    id: str
    app: str
    input: str
    traces: int
    share: float


class Coverage(Struct, frozen=True):
    overall: CoverageRate
    apps: dict[str, CoverageRate]
    groups: list[UncoveredCluster]
    since: float
    measure: str
    threshold: float
    goldens: list[str]
    notes: list[str]


def rank(
    *,
    app: str | None = None,
    since: TimeSpec = None,
    goldens: str | None = None,
    limit: int = 20,
    settings: ProductionSettings | None = None,
    home: StrPath | None = None,
) -> Ranking:
    """Return the unreviewed traces with the highest review priority, one for each group of near-duplicates."""
    validate_count("limit", limit)
    settings = settings or load_settings()
    with TraceStore(home) as store:
        inputs = build_input_index(store, build_trace_filter(app, since), goldens, settings)
        low_scores = load_low_scores(store, [trace.key for trace in inputs.traces], _LOW_SCORE_THRESHOLD)
        reasons = {
            row: sorted(row_reasons, key=lambda reason: -reason.review_priority)
            for row, trace in enumerate(inputs.traces)
            if (row_reasons := list(_find_reasons(inputs, row, low_scores.get(trace.key, ()))))
        }
        rows = _select_unreviewed_rows(inputs, reasons)
        ranked = []
        for index, duplicate_count in islice(select_traces(inputs.index, rows, [reasons[row] for row in rows]), limit):
            row = rows[index]
            key = inputs.traces[row].key
            if trace := _load_content(store, key):
                ranked.append(
                    RankedTrace(
                        key=key,
                        id=trace.id,
                        app=trace.app,
                        model=trace.model,
                        timestamp=trace.timestamp,
                        input=_format_trace_input(trace, settings),
                        output=None if trace.output is None else to_text(trace.output),
                        interest=round(compute_review_priority(reasons[row]), 3),
                        reasons=reasons[row],
                        similar=duplicate_count,
                    )
                )
    notes = list(inputs.notes)
    if not inputs.goldens:
        notes.append("There are no goldens yet, so no input counts as far from them.")
    return Ranking(
        traces=ranked, considered=len(inputs.traces), measure=inputs.measure, goldens=inputs.goldens, notes=notes
    )


def _find_reasons(inputs: InputIndex, row: int, low_scores: Sequence[Score]) -> Iterator[PriorityReason]:
    trace = inputs.traces[row]
    similarity = float(inputs.similarity[row])
    if trace.key in inputs.errors:
        yield PriorityReason("error", f"error: {inputs.errors[trace.key]}")
    if trace.refused:
        yield PriorityReason("refusal", "refused")
    if low_scores:
        worst = min(low_scores, key=lambda score: bool(score.passed))
        strength = (1 - 0.3 * min(1.0, max(0.0, worst.value or 0.0))) * (0.5 if worst.passed else 1.0)
        scores = ", ".join(
            f"{score.name} {'passed' if score.passed else 'failed'} at {score.value:.2g}" for score in low_scores
        )
        yield PriorityReason("low_score", f"{scores}: {truncate_text(worst.reason, 200)}", strength)
    if inputs.goldens and similarity < inputs.threshold:
        strength = 1 - 0.7 * similarity / inputs.threshold
        yield PriorityReason("far", f"far from every golden (similarity {similarity:.2f})", round(strength, 3))


def _select_unreviewed_rows(inputs: InputIndex, reasons: dict[int, list[PriorityReason]]) -> RowIndexes:
    """Return the rows to review. A review also covers near-duplicates, unless they are newer or have other reasons."""
    rows = np.array([row for row in reasons if not inputs.traces[row].review], np.intp)
    reviewed_rows = np.array([row for row, trace in enumerate(inputs.traces) if trace.review], np.intp)
    if not len(reviewed_rows):
        return rows
    similarity, nearest_indexes = find_nearest_neighbors(inputs.index, rows, reviewed_rows)

    def is_covered_by_review(row: int, reviewed_row: int) -> bool:
        reviewed_kinds = {"far", *(reason.kind for reason in reasons.get(reviewed_row, ()))}
        kinds = {reason.kind for reason in reasons[row]}
        return kinds <= reviewed_kinds and (
            kinds == {"far"} or inputs.traces[row].timestamp <= inputs.traces[reviewed_row].timestamp
        )

    duplicate_indexes = np.flatnonzero(similarity >= inputs.index.duplicate_threshold)
    return np.delete(
        rows,
        [
            index
            for index in duplicate_indexes
            if is_covered_by_review(int(rows[index]), int(reviewed_rows[nearest_indexes[index]]))
        ],
    )


def _load_content(store: TraceStore, key: int) -> Trace | None:
    """Return the trace's content, or None if retention has deleted it since it was indexed."""
    stored = queries.load_trace(store, key)
    return stored.trace if stored else None


def _format_trace_input(trace: Trace, settings: ProductionSettings) -> str:
    return format_user_input(extract_user_input(trace.input, parse_input_templates(settings.input_template)))


def coverage(
    *,
    app: str | None = None,
    since: TimeSpec = None,
    goldens: str | None = None,
    limit: int = 10,
    settings: ProductionSettings | None = None,
    home: StrPath | None = None,
) -> Coverage:
    """Return the share of the sample that is similar to a golden, by default over the last seven days of data."""
    validate_count("limit", limit)
    settings = settings or load_settings()
    trace_filter = build_trace_filter(app, since)
    with TraceStore(home) as store:
        newest, _ = query_sample(store, trace_filter, 1)
        if trace_filter.start is None and newest:
            trace_filter = replace(trace_filter, start=newest[0].timestamp - RECENT_DAYS * DAY)
        inputs = build_input_index(store, trace_filter, goldens, settings)
        if not inputs.traces:
            raise GoldgateError(
                "the sample has no trace with an input to measure.", hint="Remove a filter, or raise `sampleRate`."
            )
        if not inputs.goldens:
            raise GoldgateError(
                "there are no goldens here to cover the traffic.", hint="Start with `goldgate traces review`."
            )
        is_covered = inputs.similarity >= np.float32(inputs.threshold)
        clusters = []
        for centre, members in find_clusters(inputs.index, np.flatnonzero(~is_covered), inputs.threshold, limit):
            key = inputs.traces[centre].key
            if trace := _load_content(store, key):
                clusters.append(
                    UncoveredCluster(
                        key=key,
                        id=trace.id,
                        app=trace.app,
                        input=_format_trace_input(trace, settings),
                        traces=len(members),
                        share=len(members) / len(is_covered),
                    )
                )
    apps = np.array([trace.app for trace in inputs.traces])
    return Coverage(
        overall=compute_coverage_rate(is_covered),
        apps={name: compute_coverage_rate(is_covered[apps == name]) for name in sorted(set(apps.tolist()))},
        groups=clusters,
        since=inputs.traces[-1].timestamp,
        measure=inputs.measure,
        threshold=inputs.threshold,
        goldens=inputs.goldens,
        notes=inputs.notes,
    )
