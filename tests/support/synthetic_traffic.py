"""Generates synthetic production traffic."""

import json
import random

START = 1_767_225_600  # 2026-01-01
HOUR = 3600
TOOLS = {"search": 35, "lookup": 25, "calculate": 15, "summarise": 12, "email": 8, "refund": 5}
REFUSAL = "I'm sorry, but I can't help with that."


def generate_traffic(size, first_hour, hours, refusals=0.02, length=1, latency=1, cost=1, tools=TOOLS, **fields):
    """Yield `size` evenly spaced log records. The same arguments give the same records."""
    name = f"{fields.get('app', '')}{fields.get('model', '')}{first_hour}"
    rng = random.Random(name)
    for index in range(size):
        output = "x" * round(rng.lognormvariate(5, 0.4) * length)
        yield {
            "id": f"{name}-{index}",
            "timestamp": START + (first_hour + hours * index / size) * HOUR,
            "input": "Where is my order?",
            "output": REFUSAL if rng.random() < refusals else output,
            "latency_ms": 800 * rng.lognormvariate(0, 0.6) * latency,
            "cost": 0.002 * rng.lognormvariate(0, 0.4) * cost,
            "tool_calls": rng.choices(list(tools), tools.values()),
        } | fields


def make_log_line(id="a", **fields):
    return json.dumps({"id": id, "timestamp": "2026-01-01T00:00:00Z", "input": "q", "output": "a"} | fields) + "\n"
