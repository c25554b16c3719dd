"""Time pushes to and reads from the BigQuery emulator, relative to the same operation on a local file.

    python bench/bigquery.py [RESULTS...]

Times are CPU seconds of the Goldgate process. The emulator's time is excluded, because it does not predict BigQuery's.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import RSS_UNITS_PER_MEGABYTE

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.support.bigquery_emulator import Dataset, running_emulator

SETUP_COMMANDS = ("goldens import cases.jsonl --name bench", "run --no-progress-bar", "bigquery init")


def measure_command(command_line, directory, env):
    """Run the Goldgate command `command_line`, and return its CPU seconds and peak memory in megabytes."""
    command = [sys.executable, "-m", "goldgate", *command_line.split()]
    process = subprocess.Popen(command, cwd=directory, env=env, stdout=subprocess.DEVNULL)
    _, wait_status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    if process.returncode not in (0, 100):
        sys.exit(f"`goldgate {command_line}` exited with code {process.returncode}. The timing is invalid.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / RSS_UNITS_PER_MEGABYTE


def write_inputs(directory, case_count):
    """Write a suite and `case_count` cases, of which one in ten fails."""
    with Path(directory, "cases.jsonl").open("w") as file:
        for index in range(case_count):
            text = f"Question {index}: what does clause {index % 97} say about notice periods? " * 3
            expected = text if index % 10 else "no"
            row = {"id": f"g{index}", "category": f"c{index % 12}", "input": text, "expected": expected}
            print(json.dumps(row), file=file)
    suite = {"providers": ["echo"], "goldens": "bench", "defaultTest": {"assert": [{"type": "equals"}]}}
    Path(directory, "goldgate.yaml").write_text(json.dumps(suite))


def benchmark_transfers(dataset, directory, result_count):
    env = os.environ | dataset.env | {"GOLDGATE_HOME": str(Path(directory, "home"))}
    write_inputs(directory, result_count)
    for command_line in SETUP_COMMANDS:
        measure_command(command_line, directory, env)
    command_pairs = (
        ("bigquery push --accept", "export last -o run.jsonl"),
        ("show bigquery", "show run.jsonl"),
        ("bigquery goldens push", "goldens export bench -o out.jsonl"),
        (f"bigquery goldens pull copy --table {dataset.name}.goldens_bench", "goldens import out.jsonl --name again"),
    )
    print(f"\n{result_count:,} results")
    for remote_command, local_command in command_pairs:
        seconds, megabytes = measure_command(remote_command, directory, env)
        local_seconds, _ = measure_command(local_command, directory, env)
        label = remote_command.partition(" copy")[0]
        ratio = seconds / local_seconds
        print(f"  {label:<24}{seconds:7.2f} s{megabytes:6.0f} MB{ratio:6.1f}x `{local_command}`", flush=True)
    assert dataset.count("whole_results") == result_count


def main():
    result_counts = [int(argument) for argument in sys.argv[1:]] or [10_000, 100_000]
    with running_emulator() as url:
        for result_count in result_counts:
            with tempfile.TemporaryDirectory() as directory:
                benchmark_transfers(Dataset(url), directory, result_count)


if __name__ == "__main__":
    main()
