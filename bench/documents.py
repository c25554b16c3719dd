"""Measure the block checks: against equivalent Python scripts, by document size, and on adversarial outputs.

python bench/documents.py
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from goldgate.scorers.documents.fenced_blocks import parse_fenced_blocks

BLOCK_CHECKS = [
    {"type": "blocks-allowed", "value": ["form"]},
    {"type": "blocks-unique"},
    {"type": "blocks-match", "value": "^[a-z0-9]+(-[a-z0-9]+)*$"},
    {"type": "blocks-count", "value": {"min": 1}, "config": {"path": "$[*].fields[*]"}},
    {"type": "blocks-have", "value": {"sensitive": True}, "config": {"path": "$[*].fields[?@.kind == 'email']"}},
    {"type": "blocks-schema", "value": {"required": ["id", "fields"]}},
]
SCRIPT_SOURCE = """
import re, yaml
def parse_blocks(text):
    return [yaml.load(body, yaml.CSafeLoader) for body in re.findall(r"```yaml\\n(.*?)```", text, re.S)]
def list_fields(text): return [field for block in parse_blocks(text) for field in block["fields"]]
def check0(text): return all(block["type"] == "form" for block in parse_blocks(text))
def check1(text): return len(ids := [block["id"] for block in parse_blocks(text)]) == len(set(ids))
def check2(text): return all(re.search("^[a-z0-9]+(-[a-z0-9]+)*$", block["id"]) for block in parse_blocks(text))
def check3(text): return len(list_fields(text)) >= 1
def check4(text): return all(field.get("sensitive") for field in list_fields(text) if field["kind"] == "email")
def check5(text): return all("id" in block and "fields" in block for block in parse_blocks(text))
"""
SCRIPT_CHECKS = [{"type": "python", "value": f"file://checks.py:check{index}"} for index in range(len(BLOCK_CHECKS))]


def wrap_in_fence(body):
    return f"```yaml\n{body}\n```\n"


def build_document(case_index, block_count):
    """Return a document of `block_count` forms that passes every check."""
    fields = "".join(f"\n  - {{name: field-{index}, kind: text}}" for index in range(4))
    fields += "\n  - {name: email, kind: email, sensitive: true}"
    return "".join(
        f"Step {index}.\n\n" + wrap_in_fence(f"id: f-{case_index}-{index}\ntype: form\nfields:{fields}")
        for index in range(block_count)
    )


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_cpu_seconds(checks, case_count, block_count):
    """Return the CPU time of one `goldgate run` with `checks`, including its worker processes."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        lines = (json.dumps({"input": build_document(index, block_count)}) + "\n" for index in range(case_count))
        (directory / "cases.jsonl").write_text("".join(lines))
        (directory / "checks.py").write_text(SCRIPT_SOURCE)
        suite = {"providers": ["echo"], "dataset": "cases.jsonl", "defaultTest": {"assert": checks}}
        (directory / "goldgate.yaml").write_text(json.dumps(suite))
        command = [sys.executable, "-m", "goldgate", "run", "--no-write"]
        initial_cpu_seconds = get_child_cpu_seconds()
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        return get_child_cpu_seconds() - initial_cpu_seconds


def build_adversarial_outputs():
    """Return outputs that are designed to exhaust the parser's time or memory, by label."""
    alias_bomb = "a0: &a0 [x]\n"
    for depth in range(1, 12):
        aliases = ", ".join([f"*a{depth - 1}"] * 9)
        alias_bomb += f"a{depth}: &a{depth} [{aliases}]\n"
    return {
        "an alias bomb": wrap_in_fence(alias_bomb),
        "1,000 alias bombs": wrap_in_fence(alias_bomb) * 1000,
        "900,000 open brackets": wrap_in_fence("[" * 900_000),
        "a list of 450,000 values": wrap_in_fence("[" + "1," * 450_000 + "]"),
        "19,000 lines of nested lists": ("- " * 24 + "x\n") * 19_000,
        "19,000 lines of nested quotations": (">" * 45 + "x\n") * 19_000,
        "9,000 lazy lines of quotations": (">" * 45 + "x\ny\n") * 9_000,
        "30 MB": "x" * 30_000_000,
    }


def main():
    for case_count, block_count in ((20, 4), (2000, 4), (20, 400)):
        builtin_seconds = measure_cpu_seconds(BLOCK_CHECKS, case_count, block_count)
        script_seconds = measure_cpu_seconds(SCRIPT_CHECKS, case_count, block_count)
        print(
            f"{case_count:>5} outputs, {block_count:>3} blocks: {builtin_seconds:5.2f} s;"
            f" as scripts {script_seconds:5.2f} s ({script_seconds / builtin_seconds:.1f}x)"
        )
    for label, output in build_adversarial_outputs().items():
        start_time = time.process_time()
        document = parse_fenced_blocks(output)
        seconds = time.process_time() - start_time
        first_problem = (document.errors or ["no blocks"])[0]
        print(f"{label:<36}{seconds:5.2f} s  {first_problem[:70]}")


if __name__ == "__main__":
    main()
