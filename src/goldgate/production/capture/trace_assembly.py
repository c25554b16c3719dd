"""Assembles a trace from the spans received so far, independently of their order of arrival."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from goldgate.core.records import UNREPORTED, Usage
from goldgate.production.capture.pricing import compute_list_cost
from goldgate.production.span import Span, SpanContent
from goldgate.production.storage.store import TraceEntry, hash_trace_id
from goldgate.production.trace import DEFAULT_APP, Measurement, Step, Trace

type _ToolCallRef = tuple[Span, int]
"""A span and an index into its tool calls."""


class _SpanTree:
    """`spans` lists parents before their children. `roots` are the spans whose parent has not been received."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self.by_id = {span.id: span for span in sorted(spans, key=lambda span: (span.start, -span.end, span.id))}
        self.spans: list[Span] = []
        self.roots: list[Span] = []
        self.children: dict[str, list[Span]] = {}
        spans_by_parent = defaultdict(list)
        for span in self.by_id.values():
            spans_by_parent[span.parent].append(span)
        visited_ids: set[str] = set()
        # Spans whose parents form a cycle are unvisited after the true roots, and become roots themselves.
        for root in sorted(self.by_id.values(), key=lambda span: span.parent in self.by_id):
            if root.id not in visited_ids:
                visited_ids.add(root.id)
                subtree = [root]
                for span in subtree:
                    children = [child for child in spans_by_parent[span.id] if child.id not in visited_ids]
                    self.children[span.id] = children
                    visited_ids.update(child.id for child in children)
                    subtree += children
                self.roots.append(root)
                self.spans += subtree
        self._attach_orphans()

    def _attach_orphans(self) -> None:
        """Attach orphans to the first agent, since many exporters drop the spans between it and its model calls."""
        agent_index = next((index for index, span in enumerate(self.spans) if span.kind == "agent"), None)
        if agent_index is None or len(self.roots) == 1:
            return
        agent = self.spans[agent_index]
        later_ids = {span.id for span in self.spans[agent_index + 1 :]}
        orphans = {
            root.id: root for root in self.roots if root.id in later_ids and root.parent and root.start < agent.end
        }
        self.children[agent.id] += orphans.values()
        self.roots = [root for root in self.roots if root.id not in orphans]

    def find_outermost_calls(self) -> list[Span]:
        """Return the agent and model spans that are not nested in another."""
        outermost = []
        queue = list(self.roots)
        for span in queue:
            if span.kind in ("agent", "model"):
                outermost.append(span)
            else:
                queue += self.children[span.id]
        return outermost


class _SubtreeUsage(NamedTuple):
    """The usage of a span and its descendants. `cost` is None if any part of it is unknown."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    tool_request_spans: tuple[Span, ...] = ()
    """The spans whose outputs request tool calls."""
    is_billed: bool = False


def _sum_known[N: (int, float)](values: Iterable[N | None]) -> N | None:
    known_values = [value for value in values if value is not None]
    return sum(known_values) if known_values else None


def _sum_usage(usages: Sequence[_SubtreeUsage]) -> _SubtreeUsage:
    if len(usages) <= 1:
        return usages[0] if usages else _SubtreeUsage()
    costs = [usage.cost for usage in usages if usage.is_billed]
    return _SubtreeUsage(
        input_tokens=_sum_known(usage.input_tokens for usage in usages),
        output_tokens=_sum_known(usage.output_tokens for usage in usages),
        cost=None if None in costs else _sum_known(costs),
        tool_request_spans=tuple(span for usage in usages for span in usage.tool_request_spans),
        is_billed=bool(costs),
    )


def _select_larger(first: int | None, second: int | None) -> int | None:
    if first is None or second is None:
        return second if first is None else first
    return max(first, second)


def _merge_span_usage(children: _SubtreeUsage, span: Span, model: str) -> _SubtreeUsage:
    """Return the usage of the subtree of `span`, given the total of its `children`.

    A span's own counts include its descendants', so they apply only where larger, as when descendants are missing.
    """
    measurement = span.measurement
    if measurement is None:
        return children
    request_spans = children.tool_request_spans
    if not request_spans and measurement.tools and span.kind != "tool":
        request_spans = (span,)
    has_tokens = measurement.input_tokens is not None or measurement.output_tokens is not None
    if not has_tokens and not span.has_reported_cost:
        is_billed = children.is_billed or (span.kind == "model" and not span.failed)
        return children._replace(tool_request_spans=request_spans, is_billed=is_billed)
    input_tokens = _select_larger(measurement.input_tokens, children.input_tokens)
    output_tokens = _select_larger(measurement.output_tokens, children.output_tokens)
    has_same_tokens = (input_tokens, output_tokens) == (children.input_tokens, children.output_tokens)
    cost = measurement.cost
    if not span.has_reported_cost and children.cost is not None and has_same_tokens:
        cost = children.cost
    elif cost is None and not measurement.model:
        cost = compute_list_cost(Usage(input_tokens or 0, output_tokens or 0), None, model)
    return _SubtreeUsage(input_tokens, output_tokens, cost, request_spans, is_billed=True)


def _compute_usage(tree: _SpanTree, model: str) -> _SubtreeUsage:
    usages: dict[str, _SubtreeUsage] = {}
    for span in reversed(tree.spans):
        children = _sum_usage([usages[child.id] for child in tree.children[span.id]])
        usages[span.id] = _merge_span_usage(children, span, model)
    return _sum_usage([usages[root.id] for root in tree.roots])


def _get_tool_names(span: Span) -> tuple[str, ...]:
    return span.measurement.tools if span.measurement else ()


def _collect_tool_calls(tree: _SpanTree, request_spans: Sequence[Span]) -> list[_ToolCallRef]:
    """Return each tool call once, in time order: those that were executed, and those that were only requested."""

    def duplicates_parent(span: Span) -> bool:
        parent = tree.by_id.get(span.parent)
        return parent is not None and parent.kind == "tool" and _get_tool_names(parent) == _get_tool_names(span)

    calls = [(span, 0) for span in tree.spans if span.kind == "tool" and not duplicates_parent(span)]
    execution_counts = Counter(_get_tool_names(span)[0] for span, _ in calls)
    for span in request_spans:
        for index, name in enumerate(_get_tool_names(span)):
            execution_counts[name] -= 1
            if execution_counts[name] < 0:
                calls.append((span, index))
    return sorted(calls, key=lambda call: call[0].start if call[0].kind == "tool" else call[0].end)


def _find_last_span(spans: Iterable[Span]) -> Span | None:
    return max(spans, key=lambda span: (span.end, span.id), default=None)


def _find_model_name(tree: _SpanTree) -> str:
    candidates = [span for span in tree.spans if span.kind != "other" and span.measurement and span.measurement.model]
    last = _find_last_span(span for span in candidates if span.kind == "model") or _find_last_span(candidates)
    return last.measurement.model if last and last.measurement else ""


def _find_output_span(tree: _SpanTree, main_span: Span) -> Span:
    """Return the span whose output is the trace's output."""
    if main_span.kind != "agent" or main_span.has_output:
        return main_span
    return (
        _find_last_span(span for span in tree.spans if span.kind in ("agent", "model") and span.has_output)
        or _find_last_span(span for span in tree.spans if span.kind == "model")
        or main_span
    )


def assemble_trace(spans: Iterable[Span]) -> TraceEntry | None:
    """Return the trace that `spans` form, or None if they include no agent or model call."""
    tree = _SpanTree(spans)
    main_span = _find_last_span(tree.find_outermost_calls())
    if main_span is None or main_span.measurement is None:
        return None
    model = _find_model_name(tree)
    output_span = _find_output_span(tree, main_span)
    output_measurement = output_span.measurement or main_span.measurement
    usage = _compute_usage(tree, model)
    calls = _collect_tool_calls(tree, usage.tool_request_spans)
    start = min(root.start for root in tree.roots)
    # A function that returns a stream ends before its output does.
    end = max(span.end for span in (output_span, *tree.roots))
    # An inner tool or model call that failed is a step of the trace, not its outcome.
    failed = main_span.failed or any(root.failed and not root.parent for root in tree.roots)
    apps = (span.measurement.app for span in (main_span, *tree.spans) if span.measurement)
    measurement = Measurement(
        id=output_measurement.id,
        timestamp=start / 1e9,
        app=next((app for app in apps if app != DEFAULT_APP), DEFAULT_APP),
        model=model,
        failed=failed,
        refused=None if failed else output_measurement.refused,
        length=None if failed else output_measurement.length,
        latency_ms=(end - start) / 1e6 or None,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cost=usage.cost,
        tools=tuple(_get_tool_names(span)[index] for span, index in calls),
    )
    content = None
    if main_span.content and output_span.content:
        content = _build_content(tree, measurement, calls, main=main_span.content, final=output_span.content)
    return TraceEntry(measurement, hash_trace_id(measurement.id), content)


def _build_content(
    tree: _SpanTree, measurement: Measurement, calls: list[_ToolCallRef], *, main: SpanContent, final: SpanContent
) -> Trace:
    """Return the trace's content. Its error comes from `main`, and its output from `final`."""
    steps = [(span, span.content) for span in tree.by_id.values() if span.content]
    inputs = (content.input for span, content in steps if span.kind in ("agent", "model") and content.input is not None)
    metadata = {key: value for _, content in steps for key, value in (content.metadata or {}).items() if key != "name"}
    parent_ids: dict[str, str | None] = {}  # skips the spans without content, which are not steps
    for span in tree.spans:
        parent_id = span.id if span.content else parent_ids.get(span.id)
        parent_ids |= {child.id: parent_id for child in tree.children[span.id]}
    tool_calls = tuple(span.content.tool_calls[index] for span, index in calls if span.content)
    if not tool_calls and not any(span.kind == "model" and span.has_output for span in tree.spans):
        tool_calls = UNREPORTED  # Only a model's captured output shows that no tool was called.
    return Trace(
        id=final.id,
        timestamp=measurement.timestamp,
        input=next(inputs, None),
        output=final.output,
        app=measurement.app,
        model=measurement.model,
        latency_ms=measurement.latency_ms,
        input_tokens=measurement.input_tokens,
        output_tokens=measurement.output_tokens,
        cost=measurement.cost,
        tool_calls=tool_calls,
        error=(main.error or "the request around the model call failed") if measurement.failed else None,
        metadata=metadata or None,
        finish=final.finish,
        refused=measurement.refused,
        steps=tuple(_build_step(span, content, parent_ids.get(span.id)) for span, content in steps)
        if len(steps) > 1
        else (),
    )


def _build_step(span: Span, content: SpanContent, parent_id: str | None) -> Step:
    return Step(
        name=(content.metadata or {}).get("name", span.kind),
        kind=span.kind,
        id=span.id,
        parent=parent_id,
        start=span.start / 1e9,
        latency_ms=(span.end - span.start) / 1e6,
        model=content.model or None,
        input=content.input,
        output=content.output,
        input_tokens=content.input_tokens,
        output_tokens=content.output_tokens,
        error=content.error,
    )
