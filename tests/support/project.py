"""A project directory to run Goldgate in, and a scripted server on loopback."""

import json
import os
import sqlite3
import subprocess
import sys
import textwrap
import threading
import time
import urllib.request
from contextlib import closing
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import goldgate

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
UNREACHABLE_URL = "http://127.0.0.1:9"
COMMAND = [sys.executable, "-m", "goldgate"]


def get_shared_path(path):
    if not (SHARED / path).exists():
        if os.environ.get("CI") and SHARED.exists():
            pytest.fail(f"../shared/{path} is missing")
        pytest.skip(f"needs ../shared/{path}")
    return SHARED / path


def skip_missing_dependency(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


class NoteRecorder(goldgate.Watcher):
    def __init__(self):
        self.seen = []

    def note(self, message):
        self.seen.append(message)


class Project:
    def __init__(self, directory):
        self.directory = directory
        self.notes = []

    def write(self, name, content):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(textwrap.dedent(content).lstrip("\n") if isinstance(content, str) else json.dumps(content))
        return path

    def write_suite(self, **keys):
        """Write goldgate.yaml. By default the suite echoes `text`, and checks that the output is not empty."""
        checks = keys.pop("checks", None)
        defaults = {"prompts": ["{{text}}"], "providers": ["echo"]}
        if "tests" not in keys and "dataset" not in keys:
            defaults["tests"] = make_cases("hello")
        if checks or ("defaultTest" not in keys and not any("assert" in test for test in keys.get("tests", ()))):
            defaults["defaultTest"] = {"assert": checks or [{"type": "regex", "value": "[^]"}]}
        content = {key: value for key, value in (defaults | keys).items() if value is not None}
        return self.write("goldgate.yaml", json.dumps(content, indent=1, ensure_ascii=False))

    def run(self, *suites, **options):
        watcher = NoteRecorder()
        self.notes = watcher.seen
        return goldgate.run(*suites, watcher=watcher, **options)

    def run_results(self, **keys):
        self.write_suite(**keys)
        return list(self.run().results())

    def run_result(self, **keys):
        (only,) = self.run_results(**keys)
        return only

    def get_run_error(self, *suites, **options):
        with pytest.raises(goldgate.GoldgateError) as caught:
            self.run(*suites, **options)
        return str(caught.value)

    def get_suite_error(self, **keys):
        self.write_suite(**keys)
        return self.get_run_error()

    def run_cli(self, *arguments, env=None, **popen):
        environment = os.environ | (env or {})
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120, **popen)

    def start(self, *arguments, **popen):
        pipe = subprocess.PIPE
        return subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=pipe, stderr=pipe, text=True, **popen)

    def sql(self, query):
        with closing(sqlite3.connect(self.directory / ".goldgate/goldgate.db")) as db, db:
            return db.execute(query).fetchall()


def make_cases(*texts):
    return [{"vars": {"text": text}} for text in texts]


def make_numbered_cases(count):
    return make_cases(*(f"case {number}" for number in range(count)))


def get_statuses(results):
    return [result.status for result in results]


def get_outputs(results):
    return [result.output.value for result in results]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


@dataclass
class RecordedRequest:
    method: str
    path: str
    headers: dict
    body: bytes
    at: float = field(default_factory=time.monotonic)

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def prompt(self):
        return self.json["messages"][-1]["content"]


@dataclass
class MockResponse:
    body: object = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


DISCONNECT = MockResponse(status=0)


def make_chat_response(content, finish="stop", usage=(10, 5), **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    tokens = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return {"id": "c", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": tokens}


def make_error_response(status, message="no", headers=None, **details):
    return MockResponse({"error": {"message": message, **details}}, status, headers or {})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = RecordedRequest(
            self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, body
        )
        answer = self.server.respond(seen)
        if answer is DISCONNECT:
            self.close_connection = True
            return
        data = (answer.body if isinstance(answer.body, str) else json.dumps(answer.body)).encode()
        self.send_response(answer.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = answer  # noqa: N815

    def log_message(self, *arguments):
        pass


class MockServer(ThreadingHTTPServer):
    """Answers from `script` while it lasts, and then with `reply`, which echoes as an OpenAI model by default."""

    request_queue_size = 256

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.script = [], []
        self.reply = lambda seen: make_chat_response(seen.prompt)
        self.delay = self.active = self.peak = 0
        self._lock = threading.Lock()

    def respond(self, seen):
        with self._lock:
            self.requests.append(seen)
            self.active += 1
            self.peak = max(self.peak, self.active)
            answer = self.script.pop(0) if self.script else self.reply
        try:
            time.sleep(self.delay)
            answer = answer(seen) if callable(answer) else answer
            return answer if isinstance(answer, MockResponse) else MockResponse(answer)
        finally:
            with self._lock:
                self.active -= 1

    def model(self, name="openai:test", **config):
        return {"id": name, "config": {"apiBaseUrl": self.url, "apiKey": "dummy", **config}}

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class ModelStub:
    def __init__(self, *flags):
        command = [sys.executable, get_shared_path("tools/model-stub"), *map(str, flags)]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = self._process.stdout.readline().strip()
        self.model = {"id": "openai:stub", "config": {"apiBaseUrl": self.url, "apiKey": "dummy"}}

    @property
    def counts(self):
        with urllib.request.urlopen(self.url.removesuffix("/v1") + "/stats") as reply:
            return json.load(reply)

    def stop(self):
        self._process.kill()
        self._process.communicate()


def is_alive(pid):
    with os.popen(f"ps -o stat= -p {pid}") as listing:
        return listing.read().strip()[:1] not in ("", "Z")
