"""Measure the pytest plugin's overhead: on a session that does not use it, and relative to `goldgate run`."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from harness import build_goldgate_command, create_workload, measure_process, start_model_stub

PYTEST_COMMAND = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-rN"]
PLAIN_TEST = "def test_one(pytestconfig): print('plugin', pytestconfig.pluginmanager.has_plugin('goldgate'))"


def measure_median_seconds(commands, directory, round_count):
    """Return the median time of each command, excluding one warm-up round.

    `commands` maps a name to a command and the text that its standard output must contain.
    """
    timings = {name: [] for name in commands}
    for _ in range(round_count + 1):
        for name, (command, expected_text) in commands.items():
            measurement = measure_process(command, directory)
            if expected_text not in measurement.stdout:
                sys.exit(f"The output of `{name}` does not contain `{expected_text}`. The timing is invalid.")
            timings[name].append(measurement.seconds)
    return {name: statistics.median(samples[1:]) for name, samples in timings.items()}


def print_timings(title, seconds_by_name):
    """Print each time, and its ratio to the first."""
    reference_seconds = next(iter(seconds_by_name.values()))
    print(f"\n{title}")
    for name, seconds in seconds_by_name.items():
        print(f"  {name:<20}{seconds:8.3f} s{seconds / reference_seconds:8.2f}x", flush=True)


def benchmark_startup(round_count):
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        (directory / "test_one.py").write_text(PLAIN_TEST)
        commands = {
            "without the plugin": ([*PYTEST_COMMAND, "-s", "-p", "no:goldgate"], "plugin False"),
            "with the plugin": ([*PYTEST_COMMAND, "-s"], "plugin True"),
        }
        print_timings("One plain test", measure_median_seconds(commands, directory, round_count))


def benchmark_suite(case_count, round_count):
    with start_model_stub() as url, create_workload(case_count, url) as directory:
        pass_count = case_count * 9 // 10
        pytest_command = [*PYTEST_COMMAND, "promptfooconfig.yaml", "--goldgate-concurrency", "64"]
        commands = {
            "goldgate run": (build_goldgate_command("-j", 64), f'"passed": {pass_count}'),
            "pytest": (pytest_command, f"{pass_count} passed"),
        }
        print_timings(f"{case_count:,} cases", measure_median_seconds(commands, directory, round_count))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rounds", type=int, default=3, help="repetitions of each suite; start-up gets 7 times as many"
    )
    parser.add_argument("--cases", type=int, nargs="*", default=[1000, 10_000], help="suite sizes to time")
    options = parser.parse_args()
    benchmark_startup(7 * options.rounds)
    for case_count in options.cases:
        benchmark_suite(case_count, options.rounds)


if __name__ == "__main__":
    main()
