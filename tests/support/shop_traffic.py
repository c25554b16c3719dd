"""Simulated traffic of a shop's support bot and its search, for the production pages and their benchmark."""

import math
import random
from itertools import count

from goldgate.core.records import Score, ToolCall
from goldgate.production.capture.recorder import Recorder
from goldgate.production.settings import ProductionSettings
from goldgate.production.storage import queries
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import Step, Trace

HOUR = 3600
ITEMS = ["kayak", "rain jacket", "tent", "backpack", "sleeping bag", "head torch", "water filter", "camping stove"]
TOPICS = [
    (30, "track_order", "Where is my order with the {}?", "Your {} left our warehouse and arrives on Thursday."),
    (22, "start_return", "How do I return the {} I bought?", "I have emailed you a prepaid label for the {}."),
    (18, "check_stock", "Is the {} back in stock yet?", "The {} is in stock, and ships today."),
    (14, "issue_refund", "I was charged twice for my {}, refund me", "I have refunded the second charge for the {}."),
    (10, "search_help", "Does the warranty cover a broken {}?", "The warranty covers the {} for two years."),
    (6, "hand_over", "Can I pay for a {} with a gift card and points?", "A colleague will confirm that for the {}."),
]
CLOSING = " You can follow it under Orders in your account. Tell me if there is anything else that you need." * 9
REFUSAL = "I'm sorry, but I can't help with that request."
SERIES = [("support-bot", "gpt-5-mini", 0.55, 900), ("support-bot", "claude-haiku-4-5", 0.25, 700)]
SERIES += [("product-search", "gemini-2.5-flash", 0.2, 350)]
GOLDENS = [
    {"id": f"{tool}-{number}", "category": tool, "input": question.format(item), "expected": output.format(item)}
    for _, tool, question, output in TOPICS[:4]
    for number, item in enumerate(ITEMS)
]


def generate_traffic(end, hours, traces_per_hour, bad_hours=0, series=SERIES):
    """Yield traces in a daily cycle. For the last `bad_hours` the first model refuses more often, and is slower."""
    rng = random.Random(7)
    trace_numbers = count()
    weights = [topic[0] for topic in TOPICS]
    for hours_ago in range(hours, 0, -1):
        start = end - hours_ago * HOUR
        trace_count = traces_per_hour * (1 + 0.5 * math.cos(hours_ago / 24 * math.tau))
        for index, (app, model, share, latency) in enumerate(series):
            is_degraded = index == 0 and hours_ago <= bad_hours
            for timestamp in sorted(start + rng.random() * HOUR for _ in range(int(trace_count * share))):
                _, tool, question, output = rng.choices(TOPICS, weights)[0]
                item = rng.choice(ITEMS)
                length = int(rng.lognormvariate(5.2, 0.4))
                failed = rng.random() < 0.006
                refused = rng.random() < (0.11 if is_degraded else 0.02)
                calls = () if refused or app != "support-bot" else (ToolCall(tool, {"item": item}),)
                latency_ms = rng.lognormvariate(0, 0.6) * latency * (1.6 if is_degraded else 1)
                input_tokens = int(rng.lognormvariate(6.5, 0.3))
                output = REFUSAL if refused else (output.format(item) + CLOSING)[:length]
                yield Trace(
                    id=f"req-{next(trace_numbers):07}",
                    timestamp=timestamp,
                    input=question.format(item),
                    output=None if failed else output,
                    app=app,
                    model=model,
                    latency_ms=latency_ms,
                    input_tokens=input_tokens,
                    output_tokens=length // 4,
                    cost=(input_tokens + 2 * length) * latency * 4e-10,
                    tool_calls=calls,
                    error="upstream timed out after 30 s" if failed else None,
                    metadata={"channel": "web"},
                    steps=build_steps(timestamp, latency_ms, model, calls),
                )


def build_steps(timestamp, latency_ms, model, calls):
    if not calls:
        return ()

    def build_step(name, kind, step_id, offset, share, **fields):
        start = timestamp + latency_ms * offset
        return Step(name, kind, id=step_id, parent="a", start=start, latency_ms=latency_ms * share, **fields)

    return (
        Step("support agent", "agent", id="a", start=timestamp, latency_ms=latency_ms),
        build_step("chat", "model", "b", offset=0, share=0.35, model=model),
        build_step(
            calls[0].name, "tool", "c", offset=0.00035, share=0.2, input=calls[0].arguments, output={"ok": True}
        ),
        build_step("chat", "model", "d", offset=0.00055, share=0.45, model=model),
    )


def record_traffic(traces, sample_rate=1.0, home=None):
    with TraceStore(home) as store:
        return Recorder(store, ProductionSettings(sample_rate=sample_rate)).record(traces)


def score_sample(home=None):
    rng = random.Random(8)
    with TraceStore(home) as store, store.transaction():
        for stored in queries.iter_traces(store, queries.TraceFilter(sampled=True, failed=False)):
            value = 0.1 if stored.measurement.refused else round(rng.betavariate(14, 2), 2)
            reason = "Answers the question." if value >= 0.5 else "Does not answer the question."
            store.put_scores(stored.key, [Score("helpful", "f", value=value, passed=value >= 0.5, reason=reason)])
