"""Stored traces and golden sets for the tests of scoring and promotion."""

import json
import time

from goldgate.goldens import operations as goldens
from goldgate.production.capture.recorder import Recorder
from goldgate.production.settings import ProductionSettings
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import Trace

NOW = time.time() // 1


def make_trace(name, asked="hello", output="fine", age=60, **fields):
    return Trace(name, NOW - age, asked, output, **fields)


def record_traces(*traces, rate=1.0, replace=False):
    with TraceStore() as store:
        Recorder(store, ProductionSettings(sample_rate=rate)).record(traces, replace=replace)


def make_chat(*texts, system="Be brief."):
    turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns]


def write_settings(project, **keys):
    project.write("production.goldgate.yaml", keys)


def golden_set(project, *inputs, name="support", expected="ok", **fields):
    rows = [
        {"id": f"g{index}", "input": golden_input, "expected": expected, **fields}
        for index, golden_input in enumerate(inputs)
    ]
    goldens.import_file(project.write(f"{name}.jsonl", "\n".join(map(json.dumps, rows))), name)


def get_stdout(project, *arguments, status=0):
    result = project.run_cli("traces", *arguments, "--json")
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)
