"""Time each command and the Python API, at a base size and at ten times that size.

python bench/commands.py [CASES]    CASES defaults to 1,000; the log has 100 traces per case
"""

import csv
import json
import random
import shlex
import sys
import tempfile
from pathlib import Path

from harness import GOLDGATE, measure_process

SYLLABLES = [onset + rime for onset in "bdfgklmnprstvz" for rime in ("a", "e", "i", "o", "u", "ü", "ar", "en")]
APP_SOURCE = """
def call_api(prompt, options, context):
    words = prompt.split()
    return {"output": " ".join(words[::-1] if len(prompt) % FAILURE_MODULUS else words[:1])}
"""
SUITE = {
    "prompts": ["{{ input }}"],
    "providers": ["file://app.py"],
    "goldens": "words",
    "defaultTest": {"assert": [{"type": "equals"}, {"type": "not-is-refusal", "metric": "answers"}]},
}
PYTHON_API_SCRIPT = """
import csv, goldgate
cases = [{"input": row["input"], "expected": row["expected"]} for row in csv.DictReader(open("words.csv"))]
suite = goldgate.Suite(cases=cases, targets=lambda input: " ".join(input.split()[::-1]), checks="equals")
assert goldgate.compare(goldgate.run(suite), goldgate.run(suite))
"""
COMMANDS = """
    goldens import words.csv --name words
    goldens check words
    goldens export words -o words.xlsx
    validate
    doctor
    run --tag old
    baseline
    gate
    compare old last -o verdict.html
    rescore old
    runs
    show old
    export old -o run.json
    export old -o run.csv
    export old -o run.xml
    export old -o run.html
    calibrate words.csv --judge judge --pass-at 3 --text input
    ingest log.jsonl
    drift
    traces score
    traces rank
    traces coverage
    traces run
"""


def generate_words(rng):
    return ["".join(rng.choices(SYLLABLES, k=3)) for _ in range(rng.randint(10, 60))]


def write_app(directory, failure_modulus):
    """Write the target, which fails each prompt whose length is a multiple of `failure_modulus`."""
    (directory / "app.py").write_text(APP_SOURCE.replace("FAILURE_MODULUS", str(failure_modulus)))


def write_inputs(directory, case_count):
    """Write the golden set, the trace log, the suite and the target."""
    rng = random.Random(case_count)
    with (directory / "words.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "category", "input", "expected", "human", "judge"])
        for index in range(case_count):
            words = generate_words(rng)
            human_label = rng.randint(1, 5)
            judge_score = min(5, human_label + rng.randint(0, 1))
            expected = " ".join(words[::-1])
            writer.writerow([index, f"kind {index % 12}", " ".join(words), expected, human_label, judge_score])
    texts = [" ".join(generate_words(rng)) for _ in range(5000)]
    with (directory / "log.jsonl").open("w") as file:
        for index in range(100 * case_count):
            trace = {
                "id": f"t{index}",
                "timestamp": 1.77e9 + index * 3000 / case_count,
                "latency_ms": rng.expovariate(0.01),
                "input": rng.choice(texts),
                "output": rng.choice(texts),
            }
            file.write(json.dumps(trace) + "\n")
    (directory / "goldgate.yaml").write_text(json.dumps(SUITE))
    write_app(directory, failure_modulus=10)


def measure_commands(case_count):
    """Yield the label and the measurement of each of `COMMANDS` in order, then those of the Python API."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_inputs(directory, case_count)
        measure_process([GOLDGATE, "demo"], directory)  # Warm-up: compiles the bytecode.
        for command_line in map(str.strip, COMMANDS.strip().splitlines()):
            if command_line == "gate":
                write_app(directory, failure_modulus=9)
            command = [GOLDGATE, *shlex.split(command_line)]
            clear_store = command_line.startswith("goldens import")
            yield command_line, measure_process(command, directory, clear_store=clear_store)
        measurement = measure_process([sys.executable, "-c", PYTHON_API_SCRIPT], directory, clear_store=False)
        yield "Python: two runs and their comparison", measurement


def main():
    case_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print(f"{'':<60}{case_count:>17,}{10 * case_count:>19,}")
    small_measurements = dict(measure_commands(case_count))
    for label, large_measurement in measure_commands(10 * case_count):
        samples = (small_measurements[label], large_measurement)
        figures = "".join(f"{sample.seconds:9.2f} s{sample.megabytes:5.0f} MB" for sample in samples)
        print(f"{label:<58}{figures}", flush=True)
        for sample in samples:
            if sample.exit_code not in (0, 100):
                sys.exit(f"`{label}` exited with code {sample.exit_code}. The timing is invalid.")


if __name__ == "__main__":
    main()
