"""The BigQuery emulator on loopback, with a separate dataset for each test."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.support.project import MockResponse, MockServer, wait_until

EMULATOR_EXECUTABLE = Path(sys.prefix, "bqemulator/bin/bqemulator")
PROJECT = "test-project"
_URL_KEY = pytest.StashKey()


def _find_free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextlib.contextmanager
def running_emulator():
    """Start the emulator, and yield its URL."""
    rest_port, grpc_port = _find_free_ports()
    command = [EMULATOR_EXECUTABLE, "start", "--ephemeral", "--rest-host", "127.0.0.1", "--rest-port", str(rest_port)]
    command += ["--grpc-host", "127.0.0.1", "--grpc-port", str(grpc_port)]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= {"BQEMU_ENABLE_FORMAT_EXTENSIONS": "false", "NO_GCE_CHECK": "True"}
    with tempfile.TemporaryDirectory() as directory, Path(directory, "log").open("w+") as log:
        process = subprocess.Popen(command, env=env | {"TMPDIR": directory}, cwd=directory, stdout=log, stderr=log)

        def is_listening():
            assert process.poll() is None, Path(log.name).read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", rest_port)) == 0

        try:
            wait_until(is_listening, 120)
            yield f"http://127.0.0.1:{rest_port}"
        finally:
            process.kill()
            process.wait()


class Dataset:
    """Inspects a dataset with Google's client, independently of Goldgate's code."""

    def __init__(self, url):
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import bigquery

        self.url = url
        self.name = f"evals_{uuid.uuid4().hex[:8]}"
        self.client = bigquery.Client(PROJECT, AnonymousCredentials(), client_options={"api_endpoint": url})
        self.env = {
            "GOOGLE_CLOUD_PROJECT": PROJECT,
            "GOLDGATE_BIGQUERY_DATASET": self.name,
            "GOLDGATE_BIGQUERY_ENDPOINT": url,
            "GOLDGATE_BIGQUERY_RETRY_SECONDS": "0",
        }

    def run_query(self, query):
        """Return the rows of `query`, in which `evals.` stands for this dataset."""
        return [dict(row) for row in self.client.query(query.replace("evals.", f"{self.name}.")).result()]

    def count(self, table):
        return self.run_query(f"SELECT COUNT(*) AS n FROM evals.{table}")[0]["n"]


class Relay(MockServer):
    """A proxy in front of the emulator that records requests and injects failures.

    Like BigQuery, and unlike the emulator, it rejects a duplicate load job id.
    """

    def __init__(self, url):
        super().__init__()
        self._address = url.removeprefix("http://")
        self._jobs = {}
        self._uploads = {}
        self.reply = self.forward
        handler = self.RequestHandlerClass
        self.RequestHandlerClass = type("Handler", (handler,), {"do_PATCH": handler.answer})

    def forward(self, request):
        upload = re.search(r"upload_id=(\w+)", request.path)
        job_id = self._uploads.get(upload and upload[1])
        if job_id in self._jobs:
            return MockResponse({"error": {"message": "Already Exists", "errors": [{"reason": "duplicate"}]}}, 409)
        path = re.sub(r"(?<=/jobs/)goldgate_\w+", lambda name: self._jobs[name[0]], request.path)
        with contextlib.closing(http.client.HTTPConnection(self._address)) as connection:
            connection.request(request.method, path, request.body, request.headers)
            response = connection.getresponse()
            body = response.read().decode()
            headers = {name: value for name, value in response.getheaders() if name in ("location", "range")}
        if "location" in headers:
            self._uploads[re.search(r"upload_id=(\w+)", headers["location"])[1]] = request.json["jobReference"]["jobId"]
        elif job_id and response.status == 200:
            self._jobs[job_id] = json.loads(body)["jobReference"]["jobId"]
        return MockResponse(body, response.status, headers)

    @property
    def queries(self):
        jobs = (request.json for request in self.requests if request.method == "POST" and "/jobs?" in request.path)
        return [job["configuration"]["query"] for job in jobs if "query" in job["configuration"]]

    @property
    def loads(self):
        jobs = (request.json for request in self.requests if request.method == "POST" and "/upload/" in request.path)
        return [job["configuration"]["load"]["destinationTable"]["tableId"] for job in jobs]


def check_sql(sql):
    """Assert that `sql` parses as GoogleSQL and has no reserved word as an unquoted identifier."""
    import sqlglot

    tree = sqlglot.parse_one(sql, dialect="bigquery")
    assert not isinstance(tree, sqlglot.exp.Command), sql
    reserved = sqlglot.Dialect.get_or_raise("bigquery").generator_class.RESERVED_KEYWORDS
    assert "rows" in reserved
    assert not {name.name.lower() for name in tree.find_all(sqlglot.exp.Identifier) if not name.quoted} & reserved
    return tree


@pytest.fixture
def emulator(pytestconfig):
    """Return the URL of one shared emulator. A session fixture would be set up again for each importing module."""
    if not EMULATOR_EXECUTABLE.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs the BigQuery emulator, which `make test` installs"
        )
    if _URL_KEY not in pytestconfig.stash:
        stack = contextlib.ExitStack()
        pytestconfig.add_cleanup(stack.close)
        pytestconfig.stash[_URL_KEY] = stack.enter_context(running_emulator())
    return pytestconfig.stash[_URL_KEY]


@pytest.fixture
def dataset(emulator, offline, monkeypatch):
    test_dataset = Dataset(emulator)
    for name, value in test_dataset.env.items():
        monkeypatch.setenv(name, value)
    yield test_dataset
    test_dataset.client.close()


@pytest.fixture
def relay(dataset, monkeypatch):
    """Route Goldgate's requests through a `Relay`, and validate each recorded query at teardown."""
    with Relay(dataset.url) as proxy:
        monkeypatch.setenv("GOLDGATE_BIGQUERY_ENDPOINT", proxy.url)
        yield proxy
    for query in {query["query"]: query for query in proxy.queries}.values():
        check_sql(query["query"])
        assert int(query["maximumBytesBilled"]) > 0
        assert {parameter["name"] for parameter in query.get("queryParameters", ())} == set(
            re.findall(r"@(\w+)", query["query"])
        )
