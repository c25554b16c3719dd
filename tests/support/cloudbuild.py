"""Runs the files of `init --ci cloudbuild` as Cloud Build and an administrator would, with Google's tools stubbed."""

import json
import os
import re
import shlex
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import yaml

REPOSITORY = "projects/acme-evals/locations/europe-west1/connections/github/repositories/app"
_STUB = """\
import json, os, shutil, sys
from pathlib import Path

directory, command = Path(__file__).parent, [sys.argv[1], *sys.argv[2:]]
files = [word.partition("=")[2] or word[1:] for word in command if word.startswith(("--source=", "--data-file=", "@/"))]
with open(directory / "calls", "a") as log:
    print(json.dumps({"command": command, "file": Path(files[0]).read_text() if files else None}), file=log)
if command[1:3] == ["storage", "cp"]:
    (bucket := directory / "bucket" / command[-1].removeprefix("gs://")).mkdir(parents=True)
    for name in command[3:-1]:
        shutil.copy(name, bucket)
elif "--format=value(id)" in command or "print-access-token" in command:
    print("dummy-id")
elif "describe" in command:
    sys.exit("EVERYTHING_EXISTS" not in os.environ)
elif "@-" in command:
    sys.stdin.read()
"""


class StubCommands:
    """A directory to prepend to PATH, with stub commands that record their arguments."""

    def __init__(self, project, *names):
        self.directory = project.directory / ".stubs" / uuid.uuid4().hex
        self.directory.mkdir(parents=True)
        (self.directory / "stub.py").write_text(_STUB)
        python = shlex.quote(sys.executable)
        stub = shlex.quote(str(self.directory / "stub.py"))
        for name, command in {"python": python, **{name: f"{python} -IS {stub} {name}" for name in names}}.items():
            (self.directory / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.directory / name).chmod(0o755)
        self.env = os.environ | {"PATH": f"{self.directory}{os.pathsep}{os.environ['PATH']}"}

    @property
    def calls(self):
        log = self.directory / "calls"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


@dataclass
class BuildResult:
    exit_code: int
    """The exit code of the step that failed the build, or 0."""
    log: str
    artifacts: dict[str, Path]
    """The files in the bucket, by name."""
    calls: list


def run_setup_script(project, repository=REPOSITORY, **env):
    stubs = StubCommands(project, "gcloud", "bq", "curl", "goldgate")
    command = ["bash", ".cloudbuild/goldgate/setup.sh", repository]
    return subprocess.run(command, env=stubs.env | env, capture_output=True, text=True, timeout=120), stubs.calls


def run_build(project, trigger="change", env=None, secrets=None, project_id="acme-evals", **substitutions):
    """Run the build with an empty store. `env` holds emulator endpoints, and overrides the build's variables."""
    config = yaml.safe_load((project.directory / "cloudbuild.yaml").read_text())
    trigger_yaml = (project.directory / f".cloudbuild/goldgate/{trigger}.yaml").read_text().replace("${BRANCH}", "main")
    event = {"_PR_NUMBER": "7", "BRANCH_NAME": "feature"} if trigger == "change" else {"BRANCH_NAME": "main"}
    values = config["substitutions"] | yaml.safe_load(trigger_yaml)["substitutions"] | event
    values |= {"PROJECT_ID": project_id, "BUILD_ID": uuid.uuid4().hex} | substitutions
    stubs = StubCommands(project, "gcloud", "pip")
    secrets = {"GOLDGATE_SOURCE": "goldgate.whl"} | (secrets or {})
    build_env = stubs.env | values | {"GOLDGATE_HOME": str(stubs.directory / "store")}
    exit_code = 0
    log = ""
    for step in config["steps"]:
        # Google documents substitution in a step's `env`, and not in that of `options`.
        step_env = dict(
            re.sub(r"\$(\w+)", lambda name: values[name[1]], pair).split("=", 1) for pair in step.get("env", ())
        )
        process = subprocess.run(
            ["bash", "-c", step["script"]],
            env=build_env | step_env | (env or {}) | {name: secrets[name] for name in step.get("secretEnv", ())},
            cwd=project.directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        log += f"--- {step['id']}\n{process.stdout}"
        if process.returncode and not step.get("allowFailure"):
            exit_code = process.returncode
            break
    return BuildResult(exit_code, log, {path.name: path for path in stubs.directory.glob("bucket/*/*/*")}, stubs.calls)
