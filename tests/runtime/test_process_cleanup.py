"""No process that a command or script starts outlives Goldgate or a timeout."""

import asyncio
import os
import signal
import sys

import pytest

import goldgate
from tests.support.project import is_alive, wait_until

# Starts a child in its own process group, one in a new session with no environment, and an orphaned daemon.
SPAWNER = """
    import os, subprocess, sys, time

    def spawn_children():
        sleep = [sys.executable, "-c", "import time; time.sleep(120)"]
        child = subprocess.Popen(sleep)
        detached = subprocess.Popen(sleep, start_new_session=True, env={})
        launcher = f"import subprocess as s; print(s.Popen({sleep}, start_new_session=True, stdout=s.DEVNULL).pid)"
        daemon_pid = int(subprocess.check_output([sys.executable, "-c", launcher]))
        os.symlink(f"{os.getpid()} {child.pid} {detached.pid} {daemon_pid}", "pids")

    def call_api(prompt):
        spawn_children()
        time.sleep(120)

    if __name__ == "__main__":
        call_api("")
"""
COMMAND = f"exec: {sys.executable} spawner.py"
SUITES = {
    "command": {"providers": [COMMAND]},
    "validator": {"prompts": ["```yaml\na: 1\n```"], "checks": [{"type": "blocks-valid", "value": COMMAND}]},
    "python": {"providers": ["file://spawner.py"]},
    "javascript": {"providers": ["file://spawner.cjs"]},
}


@pytest.fixture(autouse=True)
def write_spawners(project, node):
    project.write("spawner.py", SPAWNER)
    spawn_call = f"require('child_process').spawnSync('{sys.executable}', ['spawner.py'], {{ stdio: 'inherit' }})"
    project.write("spawner.cjs", f"module.exports = () => {spawn_call}")


def read_pids(project):
    wait_until((project.directory / "pids").is_symlink)
    return [int(pid) for pid in (project.directory / "pids").readlink().name.split()]


def wait_for_exit(pids):
    wait_until(lambda: not any(map(is_alive, pids)))


def reset_signal_handlers():
    for signal_number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(signal_number, signal.SIG_DFL)


@pytest.mark.parametrize(
    ("suite_name", "signal_name"),
    [
        *((name, "SIGKILL") for name in SUITES),
        *(("command", name) for name in ("SIGHUP", "SIGTERM", "SIGINT")),
        ("python", "SIGINT"),
    ],
)
@pytest.mark.slow
def test_descendants_exit_after_signal(project, suite_name, signal_name):
    project.write_suite(**SUITES[suite_name])
    with project.start("run", start_new_session=True, preexec_fn=reset_signal_handlers) as process:
        pids = read_pids(project)
        assert all(map(is_alive, pids))
        os.killpg(process.pid, signal.Signals[signal_name])
        process.communicate(timeout=60)
    wait_for_exit(pids)


@pytest.mark.parametrize("suite_name", ["command", "python"])
@pytest.mark.slow
def test_timeout_kills_process_tree_while_goldgate_runs(project, suite_name):
    project.write_suite(evaluateOptions={"timeoutMs": 4000}, **SUITES[suite_name])
    (result,) = asyncio.run(goldgate.arun()).results()
    *tree_pids, daemon_pid = read_pids(project)
    os.kill(daemon_pid, signal.SIGKILL)
    assert result.status == "target_error"
    wait_for_exit(tree_pids)


def test_background_process_runs_until_goldgate_exits(project):
    script = """
        if [ ! -L pids ]; then
          env -i sleep 120 > /dev/null 2>&1 &
          ln -s $! pids
        fi
        kill -0 "$(readlink pids)" && echo running
    """
    project.write("app.sh", script)
    project.write_suite(providers=["exec: sh app.sh"], evaluateOptions={"repeat": 3, "maxConcurrency": 1})
    assert project.run_cli("run").returncode == 0
    wait_for_exit(read_pids(project))
