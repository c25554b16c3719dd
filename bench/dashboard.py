"""Time every dashboard page on a store of 200 runs and a million results, and an HTML report of 10,000 cases.

python bench/dashboard.py [DIRECTORY]    keeps the store in DIRECTORY for reuse
"""

import contextlib
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from harness import GOLDGATE
from playwright.sync_api import sync_playwright

import goldgate
from goldgate.server.dashboard.history import load_overviews

RUN_COUNT = 200
CASE_COUNT = 5000
SUITE_COUNT = 4
WORDS = [
    onset + vowel + coda for onset in "bcdfgklmprst" for vowel in "aeiou" for coda in ("n", "ll", "st", "rry", "ck")
]
APP_SOURCE = """
import os, zlib
def call_api(prompt, options, context):
    seed = os.environ["SEED"] if len(prompt) % 4 == 0 else ""
    key = prompt.split()[1]
    if zlib.crc32((prompt + seed).encode()) % 10 == 0:
        return {"output": f"I do not know. {prompt[:400]}".replace(key, "it", 1), "cost": 0.0001}
    return {"output": f"{key} {prompt[:400]}", "cost": 0.0001}
"""
JUDGE_SOURCE = """
def call_api(prompt, options, context):
    return {"output": {"reason": "It answers the question.", "pass": "not know" not in prompt, "score": 1}}
"""


def import_golden_set(name, case_count):
    """Generate `case_count` cases, seeded by `name`, and import them as the golden set `name`."""
    rng = random.Random(name)
    rows = (
        {
            "id": f"{name}-{index}",
            "input": f"Ticket key{index}x " + " ".join(rng.choices(WORDS, k=rng.randint(30, 90))),
            "expected": f"key{index}x",
            "category": f"topic {index % 20}",
            "difficulty": "hard" if index % 2 else "easy",
        }
        for index in range(case_count)
    )
    Path("cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    goldgate.golden_sets.import_file("cases.jsonl", name)


def write_suite(name, case_count, *, has_judge=False):
    """Write the suite `name`, and its golden set if that does not exist. Return the suite's file name."""
    if not Path("goldens", name).exists():
        import_golden_set(name, case_count)
    checks = [{"type": "contains", "metric": "answer"}, {"type": "not-contains", "value": "sorry"}]
    if has_judge:
        checks.append({"type": "llm-rubric", "value": "Answers", "provider": "file://judge.py"})
    suite = {
        "name": name,
        "goldens": name,
        "prompts": ["{{input}}"],
        "providers": ["file://app.py"],
        "defaultTest": {"assert": checks},
    }
    Path(f"{name}.yaml").write_text(json.dumps(suite))
    return f"{name}.yaml"


def populate_store():
    """Add runs until the store has `RUN_COUNT`. The last two runs of suite 3 have a judge, and the last is a gate."""
    Path("app.py").write_text(APP_SOURCE)
    Path("judge.py").write_text(JUDGE_SOURCE)
    for run_index in range(len(goldgate.runs()), RUN_COUNT):
        os.environ["SEED"] = str(run_index)
        suite_index = run_index % SUITE_COUNT
        has_judge = run_index >= RUN_COUNT - 2 * SUITE_COUNT and suite_index == 3
        suite_path = write_suite(f"suite{suite_index}", CASE_COUNT, has_judge=has_judge)
        if run_index == RUN_COUNT - 1:
            goldgate.gate(suite_path, baseline=goldgate.runs()[SUITE_COUNT - 1], budget=500, tags=["judged"])
        else:
            goldgate.run(suite_path, system_version=f"v{run_index}", tags=[f"r{run_index}"])


@contextlib.contextmanager
def start_server():
    """Start `goldgate serve` on a free port, print its start-up time and yield its URL."""
    start_time = time.perf_counter()
    command = [GOLDGATE, "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            url = process.stdout.readline().decode().split()[-1].rstrip("/")
            print(f"The server listens after {time.perf_counter() - start_time:.1f} s.")
            yield url
        finally:
            process.terminate()


def measure_latency_ms(url):
    start_time = time.perf_counter()
    with urllib.request.urlopen(url) as response:
        response.read()
    return 1000 * (time.perf_counter() - start_time)


def build_page_paths(baseline_tag, candidate_tag):
    """Return the URL path of each page to time, by label."""
    judged_run = goldgate.load("judged")
    rubric_key = load_overviews([judged_run.stored])[0].rubrics[0].key
    rubric_query = f"run={judged_run.id}&rubric={rubric_key}"
    run_path = f"/runs/{goldgate.load(candidate_tag).id}"
    return {
        "overview": "/",
        "runs": "/runs",
        "run": run_path,
        "run, searched": f"{run_path}?q=ballot+bist",
        "run, common word": f"{run_path}?q=ticket&order=slowest",
        "run, by check": f"{run_path}?cause=answer&page=3",
        "case": f"{run_path}/cases/4321",
        "compare": f"/compare?base={baseline_tag}&new={candidate_tag}",
        "gate": "/gates/judged",
        "goldens": "/goldens/suite0?q=ball",
        "golden": "/goldens/suite1/case?id=suite1-4000",
        "versions": "/goldens/suite2/versions",
        "health": "/goldens/suite3/health",
        "label": "/label",
        "rate": f"/label/rate?{rubric_query}",
        "calibration": f"/label/calibration?{rubric_query}",
        "rate pairs": f"/label/rate?base={baseline_tag}&new={candidate_tag}",
    }


def benchmark_pages(title, base_url, page_paths):
    print(f"\n{title:<28}first visit   median of 5")
    for label, path in page_paths.items():
        first_ms = measure_latency_ms(base_url + path)
        median_ms = statistics.median(measure_latency_ms(base_url + path) for _ in range(5))
        print(f"  {label:<26}{first_ms:8.0f} ms{median_ms:11.0f} ms", flush=True)


@contextlib.contextmanager
def start_background_runs():
    """Run a suite in a loop in another process, so that the store is written at full speed."""
    script = "import goldgate\nwhile True: goldgate.run('suite0.yaml', tags=['live'])"
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"SEED": "live"}) as process:
        try:
            time.sleep(2)
            yield
        finally:
            process.terminate()


def benchmark_report():
    """Time the export of an HTML report of 10,000 cases, and its first paint in Chromium."""
    os.environ["SEED"] = "report"
    run = goldgate.run(write_suite("large", 10_000), write=False)
    report_path = Path("report.html").absolute()
    start_time = time.perf_counter()
    run.write(report_path)
    write_seconds = time.perf_counter() - start_time
    print(f"\nA report of 10,000 cases: {report_path.stat().st_size / 1e6:.0f} MB, in {write_seconds:.1f} s.")
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for _ in range(3):
            page = browser.new_page()
            start_time = time.perf_counter()
            page.goto(report_path.as_uri())
            page.evaluate("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))")
            seconds = time.perf_counter() - start_time
            print(f"  opens in {seconds:.2f} s, showing {page.inner_text('.pager span')}")
            page.close()


def main(directory):
    Path(directory).mkdir(exist_ok=True)
    os.chdir(directory)
    os.environ["GOLDGATE_HOME"] = str(Path("home").absolute())
    populate_store()
    with start_server() as url:
        benchmark_pages("Idle", url, build_page_paths("r0", "r100"))
    with start_server() as url, start_background_runs():
        page_paths = build_page_paths("r1", "r101") | {"the run itself": "/runs/live"}
        benchmark_pages("While a run writes", url, page_paths)
    benchmark_report()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(sys.argv[1] if len(sys.argv) > 1 else temporary_directory)
