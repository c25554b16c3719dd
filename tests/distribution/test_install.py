"""Goldgate as users get it: installed into a fresh virtualenv, and used away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path
from urllib.parse import urljoin

import pytest

from tests.support.project import ROOT, skip_missing_dependency

MAX_INSTALL_MB = 300
# Read before a test hides the proxy settings, which the installer may need.
INSTALLER_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}


def run_uv(*arguments):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [shutil.which("uv", path=path) or skip_missing_dependency("uv"), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=INSTALLER_ENVIRONMENT, timeout=900)
    assert process.returncode == 0, process.stderr


def build_wheel():
    """Build the wheel from the source distribution, so that a file missing from either fails the test."""
    run_uv("build", "--python", sys.executable, "--out-dir", "dist", ROOT)
    return next(Path("dist").glob("*.whl"))


def get_git_url():
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


def fetch_page(url):
    with urllib.request.urlopen(url, timeout=60) as response:
        return response.headers.get_content_type(), response.read().decode()


def measure_size_mb(directory):
    return sum(path.lstat().st_size for path in directory.rglob("*")) / 1e6


@pytest.mark.parametrize(
    ("source", "python_command"), [(build_wheel, "python3.15"), (get_git_url, sys.executable)], ids=["wheel", "git"]
)
@pytest.mark.slow
def test_an_install_works_away_from_the_checkout(project, monkeypatch, node, source, python_command):
    venv = project.directory / ".venv"
    run_uv("venv", "--python", shutil.which(python_command) or skip_missing_dependency(python_command), venv)
    run_uv("pip", "install", "--python", venv, "--constraints", ROOT / "requirements-dev.txt", source())
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("GOLDGATE_NODE", node)

    def run_goldgate(*arguments):
        process = subprocess.run([venv / "bin/goldgate", *arguments], capture_output=True, text=True, timeout=300)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    assert "REGRESSION" in run_goldgate("demo")
    assert "Goldgate suite" in run_goldgate("schema")
    project.write("check.mjs", "export default (output) => output === 'hello'")
    project.write_suite(name="scripted", checks=[{"type": "javascript", "value": "file://check.mjs"}])
    assert "PASSED  1 passed of 1" in run_goldgate("run")

    with subprocess.Popen([venv / "bin/goldgate", "serve", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
            content_type, page = fetch_page(address)
            assert content_type == "text/html" and "scripted" in page
            stylesheet = re.search(r'href="([^"]+\.css[^"]*)"', page)[1]
            content_type, rules = fetch_page(urljoin(address, stylesheet))
            assert content_type == "text/css" and "{" in rules
        finally:
            server.terminate()

    # pip also compiles every module, which adds less than the size of its source.
    assert measure_size_mb(venv) + sum(path.stat().st_size for path in venv.rglob("*.py")) / 1e6 < MAX_INSTALL_MB
