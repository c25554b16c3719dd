"""Shared benchmark helpers: start the model stub, generate a workload, and time whole processes."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"
GOLDGATE = str(Path(sys.executable).with_name("goldgate"))
RSS_UNITS_PER_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10


@dataclass
class ProcessMeasurement:
    """The wall time, peak resident memory, standard output and exit code of a process."""

    seconds: float
    megabytes: float
    stdout: str = ""
    exit_code: int = 0


@contextlib.contextmanager
def start_model_stub(*flags):
    """Start a model stub on loopback and yield its base URL."""
    command = [sys.executable, SHARED_DIRECTORY / "tools/model-stub", *map(str, flags)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    try:
        yield process.stdout.readline().decode().strip()
    finally:
        process.kill()
        process.wait()


def fetch_stub_counts(url):
    """Return the request counters of the model stub at `url`."""
    with urllib.request.urlopen(url.removesuffix("/v1") + "/stats") as response:
        return json.load(response)


@contextlib.contextmanager
def create_workload(case_count, url):
    """Yield a temporary directory with a suite of `case_count` cases that calls the model at `url`."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, SHARED_DIRECTORY / "tools/make-workload", directory, str(case_count), url]
        subprocess.run(command, check=True)
        yield Path(directory)


def measure_process(command, directory, *, clear_store=True):
    """Run `command` in `directory` and return its `ProcessMeasurement`."""
    home = directory / "home"
    if clear_store:
        shutil.rmtree(home, ignore_errors=True)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= {
        "GOLDGATE_HOME": str(home),
        "PROMPTFOO_CONFIG_DIR": str(home),
        "PROMPTFOO_DISABLE_TELEMETRY": "1",
        "PROMPTFOO_DISABLE_UPDATE": "1",
        "PYTHONPYCACHEPREFIX": str(Path(tempfile.gettempdir(), "goldgate-bench-bytecode")),
    }
    with tempfile.TemporaryFile() as stdout_file:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, cwd=directory, env=env, stdout=stdout_file, stderr=subprocess.DEVNULL)
        _, wait_status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        stdout_file.seek(0)
        return ProcessMeasurement(
            seconds=seconds,
            megabytes=usage.ru_maxrss / RSS_UNITS_PER_MEGABYTE,
            stdout=stdout_file.read().decode(),
            exit_code=process.returncode,
        )


def build_goldgate_command(*flags):
    return [GOLDGATE, "run", "--json", *map(str, flags)]


def build_promptfoo_command(executable, *flags):
    return [executable, "eval", "--no-table", "--no-progress-bar", *map(str, flags)]


def parse_pass_rate(tool_name, stdout):
    """Return the pass rate, from 0 to 1, that the tool `tool_name` printed to `stdout`."""
    if tool_name == "goldgate":
        return json.loads(stdout)["summary"]["overall"]["pass_rate"]
    if tool_name == "promptfoo":
        return float(stdout.partition(" passed (")[2].partition("%")[0]) / 100
    return float(stdout.split()[-1])


def measure_interleaved(commands, directory, round_count, expected_pass_rate=0.9):
    """Return the median time and the maximum memory of each of `commands`, by tool name.

    Every round runs every command once, so that a change in machine load affects all of them equally.
    """
    measurements = {tool_name: [] for tool_name in commands}
    for _ in range(round_count):
        for tool_name, command in commands.items():
            measurement = measure_process(command, directory)
            pass_rate = parse_pass_rate(tool_name, measurement.stdout)
            if abs(pass_rate - expected_pass_rate) > 1e-6:
                sys.exit(
                    f"{tool_name} reported a pass rate of {pass_rate:.2%}; expected {expected_pass_rate:.0%}. "
                    "The timing is invalid."
                )
            measurements[tool_name].append(measurement)
    return {
        tool_name: ProcessMeasurement(
            seconds=statistics.median(sample.seconds for sample in samples),
            megabytes=max(sample.megabytes for sample in samples),
        )
        for tool_name, samples in measurements.items()
    }


def print_ratios(title, measurements):
    """Print each tool's time and memory, and its time as a multiple of Goldgate's."""
    print(f"\n{title}")
    for tool_name, measurement in measurements.items():
        ratio = measurement.seconds / measurements["goldgate"].seconds
        figures = f"{measurement.seconds:8.2f} s{measurement.megabytes:7.0f} MB{ratio:8.1f}x"
        print(f"  {tool_name:<16}{figures} Goldgate's time", flush=True)
