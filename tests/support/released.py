"""Shared by the tests of released formats and by the script that wrote their fixtures."""

import json
import math
import os
import re
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import sqlglot

from tests.support.bigquery_emulator import PROJECT
from tests.support.project import COMMAND

FIXTURES = Path(__file__).parents[1] / "fixtures/released"
RELEASE = FIXTURES / "c3b28f1"
BIGQUERY_DATASET = "released"
BIGQUERY_ENV = {
    "GOOGLE_CLOUD_PROJECT": PROJECT,
    "GOLDGATE_BIGQUERY_DATASET": BIGQUERY_DATASET,
    "GOLDGATE_BIGQUERY_RETRY_SECONDS": "0",
}
TRACE_ID = "0123456789abcdef0123456789abcdef"
ROOT_SPAN_ID = "00000000000000a1"

# Messages may be reworded, so values under these keys are compared by JSON type only.
MESSAGE_KEYS = ("message", "reason", "remedy", "notes")


def restore_project(directory, release=RELEASE):
    """Copy the project, and everything that `release` wrote in it, into `directory`."""
    shutil.copytree(FIXTURES / "project", directory, dirs_exist_ok=True)
    shutil.copytree(release / "project", directory, dirs_exist_ok=True)
    shutil.copytree(release / "store", directory / ".goldgate")


def run_command(arguments, directory, env=None, program=COMMAND):
    environment = os.environ | (env or {})
    return subprocess.run(
        [*program, *arguments], cwd=directory, env=environment, capture_output=True, encoding="utf-8", timeout=120
    )


def read_json(path):
    return json.loads(path.read_bytes())


def get_json_type(value):
    return "number" if type(value) in (int, float) else type(value).__name__


def find_differences(expected, actual, volatile_keys, path="$"):
    """Yield each path of `expected` that `actual` lacks, or has with another JSON type or value.

    `actual` may have more keys. Under `volatile_keys` only keys and types are compared, and lists may differ in length.
    Each of those is a key at any depth, or consecutive keys such as `run.id`; `$` is the root.
    """
    is_volatile = any(f".{key}." in f".{path}." for key in volatile_keys)
    if get_json_type(expected) != get_json_type(actual):
        yield f"{path}: expected {expected!r}, found {actual!r}"
    elif isinstance(expected, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(value, actual[key], volatile_keys, f"{path}.{key}")
            else:
                yield f"{path}.{key}: the key is missing"
    elif isinstance(expected, list):
        if len(expected) != len(actual) and not is_volatile:
            yield f"{path}: expected {len(expected)} items, found {len(actual)}"
        for index, (expected_item, actual_item) in enumerate(zip(expected, actual, strict=False)):
            yield from find_differences(expected_item, actual_item, volatile_keys, f"{path}.{index}")
    elif not is_volatile:
        is_close = isinstance(expected, float) and math.isclose(expected, actual, rel_tol=1e-9, abs_tol=1e-12)
        if expected != actual and not is_close:
            yield f"{path}: expected {expected!r}, found {actual!r}"


def assert_compatible(expected, actual, volatile_keys=()):
    differences = list(find_differences(expected, actual, {*MESSAGE_KEYS, *volatile_keys}))
    assert not differences, "\n".join(differences)


def remove_keys(value, keys):
    if isinstance(value, dict):
        return {key: remove_keys(item, keys) for key, item in value.items() if key not in keys}
    return [remove_keys(item, keys) for item in value] if isinstance(value, list) else value


def replay_command(name, directory, volatile_keys=(), env=None, changed_keys=()):
    """Run the command recorded as `name`, and compare its exit code and JSON with those of the release.

    `changed_keys` are not compared, because the changelog lists a new value for them.
    """
    recording = read_json(RELEASE / f"commands/{name}.json")
    process = run_command(recording["arguments"], directory, env=recording["env"] | (env or {}))
    assert process.returncode == recording["exit_code"], process.stderr
    assert_compatible(remove_keys(recording["output"], changed_keys), json.loads(process.stdout), volatile_keys)


@contextmanager
def start_dashboard(directory, env=None, program=COMMAND):
    """Run `goldgate serve` on an ephemeral port, and yield its URL."""
    command = [*program, "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=directory, env=os.environ | (env or {}), stdout=subprocess.PIPE) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline().decode())[0]
        finally:
            process.terminate()


def post_span(dashboard_url, span_id, attributes):
    """Send one span of the trace `TRACE_ID` over OTLP. Any span but the root is a child of the root."""
    span = {
        "traceId": TRACE_ID,
        "spanId": span_id,
        "parentSpanId": "" if span_id == ROOT_SPAN_ID else ROOT_SPAN_ID,
        "name": attributes["gen_ai.operation.name"],
        "startTimeUnixNano": "1772359200000000000",  # 2026-03-01T10:00:00Z
        "endTimeUnixNano": "1772359201000000000",
        "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
    }
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "support"}}]}
    body = json.dumps({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span]}]}]}).encode()
    request = urllib.request.Request(f"{dashboard_url}/v1/traces", body, {"Content-Type": "application/json"})
    urllib.request.urlopen(request).close()


def parse_table_schemas(statements):
    """Return the columns of each table and view that the SQL `statements` create, and each table's layout."""
    schemas = {}
    for statement in statements:
        create = sqlglot.parse_one(statement, dialect="bigquery")
        name = create.this.find(sqlglot.exp.Table).name
        if create.kind == "VIEW":
            schemas[name] = {"columns": dict.fromkeys(create.expression.named_selects)}
        elif create.kind == "TABLE":
            schemas[name] = {
                "columns": {column.name: column.sql("bigquery") for column in create.this.expressions},
                "layout": re.findall(r"^(?:PARTITION|CLUSTER) BY .*", statement, re.MULTILINE),
            }
    return schemas
