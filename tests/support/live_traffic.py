"""Runs Goldgate's servers as processes on loopback, and builds OTLP requests for them."""

import http.client
import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

from goldgate.production.settings import SETTINGS_FILE
from goldgate.production.storage import queries
from goldgate.production.storage.store import TraceStore
from tests.support.project import COMMAND, wait_until

START = 1_790_000_000


class ServerProcess:
    def __init__(self, directory, *arguments, env=None):
        self.directory = directory
        self._log_path = directory / f"{arguments[0]}.log"
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, *arguments, "--port", "0"],
                cwd=directory,
                env=os.environ | {"GOLDGATE_HOME": str(directory / ".goldgate")} | (env or {}),
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        line = self.process.stdout.readline()
        assert line, self.stderr
        self.url = line.split()[-1].rstrip("/")

    @property
    def stderr(self):
        return self._log_path.read_text()

    def connection(self):
        return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)

    def request(self, method, path, body=None, headers=None):
        connection = self.connection()
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def post(self, body, **headers):
        """Post an OTLP request, retrying like an exporter while the server responds with 429 or 503."""
        headers = {"Content-Type": "application/json"} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        for _ in range(10):
            response = self.request("POST", "/v1/traces", body, headers)
            if response.status not in (429, 503):
                break
            time.sleep(1)
        return response

    def send(self, *spans, service="shop"):
        response = self.post(export_spans(*spans, service=service))
        assert (response.status, response.body) == (200, b"{}")

    def load_traces(self, **conditions):
        with TraceStore(self.directory / ".goldgate") as store:
            return list(queries.iter_traces(store, queries.TraceFilter(**conditions)))[::-1]

    def wait_for_traces(self, count, **conditions):
        wait_until(lambda: len(self.load_traces(**conditions)) >= count, 60)
        return self.load_traces(**conditions)

    def get_trace(self, trace_id):
        with TraceStore(self.directory / ".goldgate") as store:
            (stored_trace,) = queries.find_traces(store, trace_id)
            return stored_trace

    def bytes_on_disk(self):
        return b"".join(path.read_bytes() for path in (self.directory / ".goldgate").iterdir() if path.is_file())

    def stop(self, signal_number=signal.SIGTERM):
        if self.process.poll() is None:
            self.process.send_signal(signal_number)
            self.process.communicate(timeout=60)


@contextmanager
def run_server(directory, *arguments, env=None, **settings):
    (directory / SETTINGS_FILE).write_text(json.dumps(settings))
    server = ServerProcess(directory, *arguments, env=env)
    try:
        yield server
    finally:
        server.stop()


def new_id():
    return os.urandom(16).hex()


def _encode_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [_encode_value(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": encode_attributes(value)}}
    return {{str: "stringValue", int: "intValue", float: "doubleValue"}[type(value)]: str(value)}


def encode_attributes(attributes):
    return [{"key": key, "value": _encode_value(value)} for key, value in attributes.items()]


def make_span(trace_id, number, parent=None, seconds=(0, 1), attributes=None, **fields):
    """Return a span in OTLP's JSON format. The names in `attributes` omit the `gen_ai.` prefix."""
    return {
        "traceId": trace_id,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": "span",
        "startTimeUnixNano": str((START + seconds[0]) * 10**9),
        "endTimeUnixNano": str((START + seconds[1]) * 10**9),
        "attributes": encode_attributes({f"gen_ai.{name}": value for name, value in (attributes or {}).items()}),
        **fields,
    }


def make_message(role, text=None, tool=None):
    part = (
        {"type": "tool_call", "id": "c1", "name": tool, "arguments": {}} if tool else {"type": "text", "content": text}
    )
    return json.dumps([{"role": role, "parts": [part]}])


def make_model_attributes(prompt="Hello?", answer="Hello.", tokens=(100, 10), tool=None):
    return {
        "operation.name": "chat",
        "provider.name": "openai",
        "request.model": "gpt-4o-mini",
        "usage.input_tokens": tokens[0],
        "usage.output_tokens": tokens[1],
        "input.messages": make_message("user", prompt),
        "output.messages": make_message("assistant", answer, tool),
    }


def export_spans(*spans, service="shop"):
    resource = {"attributes": encode_attributes({"service.name": service})}
    return json.dumps({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}).encode()
