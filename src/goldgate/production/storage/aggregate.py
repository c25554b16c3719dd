"""Traffic summed over a time range. Aggregates add exactly, so any engine that can count can produce them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Literal, Protocol

from msgspec import Struct, field

from goldgate.production.trace import Measurement

MINUTE = 60
HOUR = 3600
DAY = 86400

BINS_PER_E = 20
"""A value above zero falls in bin FLOOR(LN(value) * 20 + 0.5). Bins are 5% wide, and no round number is on an edge."""
ZERO_BIN = -100_000

Quantity = Literal["length", "latency_ms", "cost", "input_tokens", "output_tokens"]
QUANTITIES: tuple[Quantity, ...] = ("length", "latency_ms", "cost", "input_tokens", "output_tokens")
_get_columns = attrgetter("failed", "refused", "tools", *QUANTITIES)


def compute_bin(value: float) -> int:
    return math.floor(math.log(value) * BINS_PER_E + 0.5) if value > 0 else ZERO_BIN


def compute_bin_value(bin_index: float) -> float:
    """Return the inverse of `compute_bin`. An integer `bin_index` gives the middle of its bin."""
    return math.exp(bin_index / BINS_PER_E)


def _add_counts(counts: dict[int, int], other_counts: dict[int, int], sign: int) -> None:
    for key, count in other_counts.items():
        if new_count := counts.get(key, 0) + sign * count:
            counts[key] = new_count
        else:
            counts.pop(key, None)


class Histogram(Struct, array_like=True, gc=False):
    bins: dict[int, int] = {}
    total: float = 0.0

    @property
    def count(self) -> int:
        return sum(self.bins.values())

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.bins else None

    def quantile(self, share: float) -> float | None:
        """Return the quantile at `share` to within half a bin, or None if there are no values."""
        rank = share * self.count
        for bin_index in sorted(self.bins):
            if rank <= self.bins[bin_index]:
                return compute_bin_value(bin_index - 0.5 + rank / self.bins[bin_index])
            rank -= self.bins[bin_index]
        return None


class Moments(Struct, array_like=True, gc=False):
    """The values of one online score."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0


class Aggregate(Struct, array_like=True, gc=False):
    """Stored as a JSON list in the order of these fields."""

    traces: int = 0
    errors: int = 0
    answers: int = 0
    """Traces whose `refused` is known."""
    refusals: int = 0
    length: Histogram = field(default_factory=Histogram)
    latency_ms: Histogram = field(default_factory=Histogram)
    cost: Histogram = field(default_factory=Histogram)
    input_tokens: Histogram = field(default_factory=Histogram)
    output_tokens: Histogram = field(default_factory=Histogram)
    tools: dict[str, dict[int, int]] = {}
    """For each tool, how many traces called it once, twice and so on."""
    scores: dict[str, Moments] = {}
    tool_only_traces: int = 0
    """Traces with tool names, but with no output and no error."""
    sampled_traces: int = 0
    """Traces whose content is stored. Like `scores`, it is filled in by a `TraceSource` and stored empty."""

    @property
    def no_output_traces(self) -> int:
        """Traces with no output, tool call or error."""
        return max(self.traces - self.errors - self.answers - self.tool_only_traces, 0)

    @property
    def lacks_content(self) -> bool:
        """Whether most outputs are unknown, and the known ones, if any, are all refusals (known by finish reason)."""
        return self.answers == self.refusals and self.traces - self.errors > 2 * self.answers

    @property
    def refusal_rate(self) -> float | None:
        return self.refusals / self.answers if self.answers and not self.lacks_content else None

    @property
    def known_tool_traces(self) -> int:
        """Traces whose tool calls are known. Those without output count if their source reports tool names anyway."""
        if self.tool_only_traces:
            return self.traces
        return 0 if self.lacks_content else self.traces - self.no_output_traces

    def merge(self, other: Aggregate, sign: int = 1) -> None:
        """Add `other` to this aggregate, or subtract it if `sign` is -1."""
        self.traces += sign * other.traces
        self.errors += sign * other.errors
        self.answers += sign * other.answers
        self.refusals += sign * other.refusals
        self.tool_only_traces += sign * other.tool_only_traces
        self.sampled_traces += sign * other.sampled_traces
        for quantity in QUANTITIES:
            histogram = getattr(self, quantity)
            other_histogram = getattr(other, quantity)
            _add_counts(histogram.bins, other_histogram.bins, sign)
            histogram.total += sign * other_histogram.total
        for name, counts in other.tools.items():
            _add_counts(self.tools.setdefault(name, {}), counts, sign)
            if not self.tools[name]:
                del self.tools[name]
        for name, other_moments in other.scores.items():
            moments = self.scores.setdefault(name, Moments())
            moments.count += sign * other_moments.count
            moments.total += sign * other_moments.total
            moments.squares += sign * other_moments.squares


def _build_histogram(column: Sequence[float | None]) -> Histogram:
    bins: dict[int, int] = {}
    total = 0.0
    for value in column:
        if value is not None:
            bin_index = compute_bin(value)
            bins[bin_index] = bins.get(bin_index, 0) + 1
            total += value
    return Histogram(bins, total)


def build_aggregate(rows: Sequence[Measurement]) -> Aggregate:
    failed, refused, tool_names, *quantities = zip(*map(_get_columns, rows), strict=True)
    tools: dict[str, dict[int, int]] = {}
    for names in filter(None, tool_names):
        for name, calls in Counter(names).items() if len(names) > 1 else [(names[0], 1)]:
            counts = tools.setdefault(name, {})
            counts[calls] = counts.get(calls, 0) + 1
    length, latency_ms, cost, input_tokens, output_tokens = map(_build_histogram, quantities)
    aggregate = Aggregate(
        traces=len(rows),
        errors=sum(failed),
        answers=len(rows) - refused.count(None),
        refusals=refused.count(True),
        length=length,
        latency_ms=latency_ms,
        cost=cost,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        tools=tools,
    )
    if aggregate.answers < len(rows):
        aggregate.tool_only_traces = sum(1 for row in rows if row.refused is None and row.tools and not row.failed)
    return aggregate


def merge_aggregates(parts: Iterable[Aggregate]) -> Aggregate:
    total = Aggregate()
    for part in parts:
        total.merge(part)
    return total


class Bucket(Struct, frozen=True, gc=False):
    """The traces of one app and model from `start`, a multiple of the step, until the next."""

    app: str
    model: str
    start: int
    aggregate: Aggregate


class TrafficSeries(Struct, frozen=True):
    """All the traffic of one app and model. `first` and `last` are the timestamps of traces."""

    app: str
    model: str
    traces: int
    first: float
    last: float


class ExampleFilter(Struct, frozen=True):
    """Selects an alert's example traces: those from `start` until before `end` that meet every condition set."""

    app: str
    model: str | None
    start: float
    end: float
    refused: bool = False
    failed: bool = False
    unanswered: bool = False
    """With no output, tool call or error."""
    tool: str | None = None
    quantity: Quantity | None = None
    score: str | None = None
    low: float = 0.0
    high: float = 1e300
    """With `low`, the inclusive range of the quantity or the score."""


class TraceSource(Protocol):
    """The source of traffic for drift detection. Times are Unix seconds, and each end is exclusive."""

    def series(self, until: float) -> Sequence[TrafficSeries]:
        """Return each app and model that has a trace before `until`, a multiple of a minute, without later traces."""

    def buckets(self, start: int, end: int, step: int, app: str | None = None) -> Iterable[Bucket]:
        """Return the non-empty buckets in any order. `step` is MINUTE or HOUR, and divides `start` and `end`."""

    def examples(self, example_filter: ExampleFilter, limit: int) -> Sequence[str]:
        """Return at most `limit` trace ids, ordered by sampled first, then newest first, then id."""
