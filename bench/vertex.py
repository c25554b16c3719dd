"""Measure the CPU time and request count of the Vertex AI checks, against the test suite's fake server.

python bench/vertex.py [CASES]
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.vertex_fake import Vertex

RUN_COMMAND = [sys.executable, "-m", "goldgate", "run", "--json"]


def measure_cpu_seconds(command, **run_options):
    """Return the CPU time of `command`, which excludes the fake server and other load on the machine."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **run_options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def benchmark_check(check, case_count, fake_server):
    """Time a suite that has only `check`, first with an empty cache and then with a full one."""
    with tempfile.TemporaryDirectory() as directory:
        texts = (f"answer number {index} is a 5" for index in range(case_count))
        lines = (json.dumps({"prompt": text, "expected": text}) for text in texts)
        Path(directory, "rows.jsonl").write_text("\n".join(lines))
        suite = {"providers": ["echo"], "dataset": "rows.jsonl", "defaultTest": {"assert": [check]}}
        Path(directory, "goldgate.yaml").write_text(json.dumps(suite))
        env = os.environ | fake_server.env | {"GOLDGATE_HOME": f"{directory}/home"}
        fake_server.requests.clear()
        cold_seconds = measure_cpu_seconds(RUN_COMMAND, cwd=directory, env=env)
        cached_seconds = measure_cpu_seconds(RUN_COMMAND, cwd=directory, env=env)
        print(
            f"{check['type']:<16}{case_count:>7,} cases{len(fake_server.requests):>6} requests"
            f"{cold_seconds:7.2f} s, rerun{cached_seconds:6.2f} s"
        )


def main():
    case_count = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    for module in ("google.cloud.aiplatform_v1beta1", "vertexai.evaluation"):
        import_seconds = min(measure_cpu_seconds([sys.executable, "-c", f"import {module}"]) for _ in range(2))
        print(f"import {module:<34}{import_seconds:.2f} s")
    with Vertex() as fake_server:
        benchmark_check({"type": "sacrebleu"}, case_count, fake_server)
        benchmark_check({"type": "vertex-bleu"}, case_count, fake_server)
        benchmark_check({"type": "vertex-judge", "value": "fluency"}, min(case_count, 900), fake_server)


if __name__ == "__main__":
    main()
