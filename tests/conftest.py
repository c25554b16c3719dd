import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import UNREACHABLE_URL, MockServer, ModelStub, Project, skip_missing_dependency

pytest_plugins = ["tests.support.browser"]
collect_ignore = ["fixtures"]  # `--goldgate` would collect the suites there

_VENDOR_PREFIXES = (
    "OPENAI",
    "ANTHROPIC",
    "AZURE",
    "GOOGLE",
    "GEMINI",
    "VERTEX",
    "OLLAMA",
    "OPENROUTER",
    "AWS",
    "PROMPTFOO",
)
_SETTING_PREFIXES = (
    "EVAL_PROVIDER",
    "VIRTUAL_ENV",
    "OTEL_",
    "BIGQUERY",
    "GOLDGATE_HOME",
    "GOLDGATE_TOKEN",
    "GOLDGATE_WEBHOOK",
    "GOLDGATE_BIGQUERY",
)
_BASE_URLS = (
    "OPENAI_BASE_URL ANTHROPIC_BASE_URL OPENROUTER_BASE_URL OLLAMA_BASE_URL GOOGLE_API_BASE_URL GOOGLE_VERTEX_BASE_URL"
)


def pytest_itemcollected(item):
    for name in ("browser", "emulator"):
        if name in getattr(item, "fixturenames", ()):
            item.add_marker(name)


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Hide real keys, point every vendor at a closed loopback port, and give the test its own store."""
    for name in os.environ:
        if name.startswith((*_VENDOR_PREFIXES, *_SETTING_PREFIXES)) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in _BASE_URLS.split():
        monkeypatch.setenv(name, UNREACHABLE_URL)
    monkeypatch.setenv("NO_GCE_CHECK", "True")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or importing LiteLLM fetches a price list
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def server():
    with MockServer() as mock_server:
        yield mock_server


@pytest.fixture
def stub():
    """Return a function that starts the shared model stub with its command-line flags."""
    started = []

    def start(*flags):
        started.append(ModelStub(*flags))
        return started[-1]

    yield start
    for model_stub in started:
        model_stub.stop()


@pytest.fixture(scope="session")
def node():
    """Return the path of the Node.js executable that Goldgate will use."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    executable = shutil.which(os.environ.get("GOLDGATE_NODE", "node"), path=path)
    if (
        not executable
        or subprocess.run([executable, "-e", "process.exit(+(parseInt(process.versions.node) < 26))"]).returncode
    ):
        skip_missing_dependency("Node.js 26")
    return executable
