"""Measure the time and memory of `goldgate run`: against its peers, at scale, and with a degraded model server."""

import argparse
import contextlib
import json
import statistics

from harness import (
    GOLDGATE,
    SHARED_DIRECTORY,
    build_goldgate_command,
    build_promptfoo_command,
    create_workload,
    fetch_stub_counts,
    measure_interleaved,
    measure_process,
    print_ratios,
    start_model_stub,
)

CONCURRENCY = 64
RUN_COMMAND = build_goldgate_command("-j", CONCURRENCY)
PEER_SCRIPTS = {
    "bare loop": "bare_loop.py",
    "braintrust": "peer_braintrust.py",
    "pydantic-evals": "peer_pydantic_evals.py",
}


def build_suite_commands(options):
    """Return the command of each tool that reads the suite file: Goldgate, and promptfoo if `--promptfoo` is set."""
    commands = {"goldgate": RUN_COMMAND}
    if options.promptfoo:
        commands["promptfoo"] = build_promptfoo_command(options.promptfoo, "-j", CONCURRENCY)
    return commands


def build_peer_commands(options, directory, url):
    """Return the command of each Python peer, or no commands if `--peers` is not set."""
    if not options.peers:
        return {}
    return {
        tool_name: [options.peers, SHARED_DIRECTORY / "bench" / script, directory, url, str(CONCURRENCY)]
        for tool_name, script in PEER_SCRIPTS.items()
    }


@contextlib.contextmanager
def edit_suite(directory):
    """Yield the parsed suite file of `directory`, and write it back on exit."""
    path = directory / "promptfooconfig.yaml"
    suite = json.loads(path.read_text())
    yield suite
    path.write_text(json.dumps(suite))


def benchmark_speed(options):
    """Time the standard workload in Goldgate and its peers."""
    with start_model_stub() as url:
        for case_count in (150, 10_000):
            with create_workload(case_count, url) as directory:
                commands = build_suite_commands(options) | build_peer_commands(options, directory, url)
                if case_count == 150:
                    measure_interleaved(commands, directory, round_count=1)  # Warm-up: compiles the bytecode.
                print_ratios(f"{case_count:,} cases", measure_interleaved(commands, directory, options.rounds))


def benchmark_scale(options):
    """Time 10,000 and 100,000 cases, and a cached rerun of each."""
    seconds_by_size = {}
    with start_model_stub() as url:
        for case_count in (10_000, 100_000):
            with create_workload(case_count, url) as directory:
                cold_run = measure_interleaved({"goldgate": RUN_COMMAND}, directory, options.rounds)["goldgate"]
                seconds_by_size[case_count] = cold_run.seconds
                initial_request_count = fetch_stub_counts(url)["requests"]
                rerun = measure_process(RUN_COMMAND, directory, clear_store=False)
                call_count = fetch_stub_counts(url)["requests"] - initial_request_count
                print(f"\n{case_count:,} cases: {cold_run.seconds:.2f} s, {cold_run.megabytes:.0f} MB")
                print(f"  unchanged rerun: {rerun.seconds:.2f} s, {call_count} model calls")
    print(f"  100,000 cases take {seconds_by_size[100_000] / seconds_by_size[10_000]:.1f}x the time of 10,000")


def benchmark_degraded_server(options):
    """Time the default settings against a model server with latency, faults or a rate limit."""
    conditions = {
        "150 cases, 1 s latency": (150, ["--latency", 1]),
        "1,000 cases, 0.2 s latency, 20% faults": (1000, ["--latency", 0.2, "--faults", 0.2]),
        "1,000 cases, 0.2 s latency, 50 a second": (1000, ["--latency", 0.2, "--rps", 50]),
    }
    for title, (case_count, stub_flags) in conditions.items():
        print(f"\n{title}, default settings")
        for seed in range(options.rounds):
            with start_model_stub(*stub_flags, "--seed", seed) as url, create_workload(case_count, url) as directory:
                measurement = measure_process(build_goldgate_command(), directory)
                overall = json.loads(measurement.stdout)["summary"]["overall"]
                lost_count = case_count - overall["passed"] - overall["failed"]
                limited_count = fetch_stub_counts(url).get("rate_limited", 0)
                print(f"  {measurement.seconds:.1f} s, {lost_count} lost, {limited_count} rate-limited", flush=True)


def benchmark_script_checks(options):
    """Time the standard workload with one additional check from a JavaScript or Python file."""
    scripts = {
        "javascript": ("check.mjs", "export default (output, context) => output.includes(context.vars.id)"),
        "python": ("check.py", "def get_assert(output, context):\n    return context['vars']['id'] in output"),
    }
    for language, (file_name, source) in scripts.items():
        with start_model_stub() as url, create_workload(10_000, url) as directory:
            (directory / file_name).write_text(source)
            with edit_suite(directory) as suite:
                suite["defaultTest"]["assert"].append({"type": language, "value": f"file://{file_name}"})
            measurements = measure_interleaved(build_suite_commands(options), directory, options.rounds)
            print_ratios(f"10,000 cases with a {language} file", measurements)


def benchmark_conversations(options):
    """Time multi-turn conversations against a model server with latency."""
    turns = [
        {"user": f"turn {index}", "assert": [{"type": "contains", "value": f"turn {index}"}]} for index in range(5)
    ]
    tests = [{"vars": {"topic": f"topic {index}"}, "turns": turns} for index in range(200)]
    with start_model_stub("--latency", 0.2) as url, create_workload(1, url) as directory:
        with edit_suite(directory) as suite:
            suite.update(prompts=["Talk about {{topic}}."], defaultTest={}, tests=tests)
        measurements = measure_interleaved({"goldgate": RUN_COMMAND}, directory, options.rounds, expected_pass_rate=1)
        print_ratios("200 conversations of 5 turns, 0.2 s latency", measurements)


def benchmark_judge(options):
    """Time the standard workload with one judge call per case.

    The stub echoes its prompt, so the judge's prompt contains the verdict.
    """
    prompt = 'For {{ id }}, {{ output }}: {"pass": true, "score": 1, "reason": "fine"}'
    with start_model_stub() as url, create_workload(10_000, url) as directory:
        with edit_suite(directory) as suite:
            check = {"type": "llm-rubric", "value": "x", "rubricPrompt": prompt, "provider": suite["providers"][0]}
            suite["defaultTest"]["assert"].append(check)
        measurements = measure_interleaved(build_suite_commands(options), directory, options.rounds)
        print_ratios("10,000 cases with a judge", measurements)


def benchmark_comparison(options):
    """Time `goldgate compare` on two runs of the standard workload. The second prompt fails one case in ten."""
    with start_model_stub() as url, create_workload(100_000, url) as directory:
        baseline_run = measure_process(RUN_COMMAND, directory)
        with edit_suite(directory) as suite:
            suite["prompts"] = [suite["prompts"][0] + "{% if id | last == '7' %} as an AI{% endif %}"]
        measure_process(RUN_COMMAND, directory, clear_store=False)
        samples = [
            measure_process([GOLDGATE, "compare", "--json"], directory, clear_store=False)
            for _ in range(options.rounds)
        ]
        comparison = json.loads(samples[0].stdout)
        seconds = statistics.median(sample.seconds for sample in samples)
        ratio = seconds / baseline_run.seconds
        print(f"\nComparing {comparison['overall']['cases']:,} cases, of which {comparison['counts']['broke']:,} broke")
        print(f"  {seconds:.2f} s, {samples[0].megabytes:.0f} MB, {ratio:.2f}x the time of one run")


BENCHMARKS = {
    "speed": benchmark_speed,
    "scale": benchmark_scale,
    "trouble": benchmark_degraded_server,
    "scripts": benchmark_script_checks,
    "conversations": benchmark_conversations,
    "judged": benchmark_judge,
    "comparing": benchmark_comparison,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"benchmarks to run: {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has the Python peers installed")
    parser.add_argument("--promptfoo", metavar="EXECUTABLE", help="the promptfoo executable to compare with")
    parser.add_argument("--rounds", type=int, default=3, help="repetitions of each measurement")
    options = parser.parse_args()
    for name in options.parts or BENCHMARKS:
        BENCHMARKS[name](options)


if __name__ == "__main__":
    main()
