"""Public data with published figures, and suites with promptfoo's recorded results."""

import csv
import json
import re
import subprocess
import sys

import pytest

import goldgate
from tests.support.project import COMMAND, get_shared_path


@pytest.mark.slow
def test_the_54_published_bbh_accuracies_are_reproduced(project):
    providers = [{"id": f"recorded:{name}_answer", "label": name} for name in ("direct", "cot")]
    dataset = {
        "path": str(get_shared_path("data/bbh/results.csv")),
        "columns": {"category": "task", "expected": "target"},
    }
    project.write_suite(prompts=None, providers=providers, dataset=dataset, checks=[{"type": "equals"}])
    accuracies = {
        (task, variant_summary.variant.label): (counts.total, round(100 * counts.pass_rate, 2))
        for variant_summary in project.run().summary.variants
        for task, counts in variant_summary.categories.items()
    }
    with get_shared_path("data/bbh/published.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert accuracies == {
        (row["task"], name): (int(row["n"]), float(row[f"{name}_accuracy"]))
        for row in rows
        for name in ("direct", "cot")
    }
    assert len(accuracies) == 54


@pytest.mark.slow
def test_the_gate_finds_the_three_bbh_tasks_that_chain_of_thought_makes_worse(project):
    dataset = {
        "path": str(get_shared_path("data/bbh/results.csv")),
        "columns": {"category": "task", "expected": "target"},
    }
    keys = {"prompts": None, "dataset": dataset, "checks": [{"type": "equals"}]}
    project.write_suite(providers=["recorded:direct_answer"], **keys)
    direct = project.run()
    project.write_suite(providers=["recorded:cot_answer"], **keys)
    for comparison in (goldgate.gate(baseline=direct), goldgate.compare(direct, "last")):
        assert (comparison.verdict, round(comparison.overall.baseline, 2), round(comparison.overall.candidate, 2)) == (
            "regression",
            0.52,
            0.74,
        )
        not_passed = {task.name: task.verdict for task in comparison.categories if task.verdict != "pass"}
        assert not_passed == dict.fromkeys(["word_sorting", "causal_judgement", "ruin_names"], "regression")


def test_the_published_taubench_reliability_is_reproduced():
    rows = map(
        json.loads, get_shared_path("data/taubench/airline_gpt4o.jsonl").read_text(encoding="utf-8").splitlines()
    )
    rewards = {(row["task_id"], row["trial"]): row["reward"] for row in rows}
    cases = [{"task": task, "expected": "True"} for task, trial in rewards if trial == 0]
    suite = goldgate.Suite(cases=cases, targets=lambda task, repeat: str(rewards[task, repeat] == 1), checks="equals")
    run = goldgate.run(suite, repeat=4)
    assert [round(rate.pass_hat_k, 3) for rate in run.summary.variants[0].reliability] == [0.420, 0.273, 0.220, 0.200]
    assert "27.3%" in str(run)


@pytest.mark.usefixtures("node")
@pytest.mark.slow
def test_results_match_those_recorded_from_promptfoo():
    checker = [
        sys.executable,
        get_shared_path("tools/check-promptfoo-cases"),
        get_shared_path("promptfoo-cases"),
        *COMMAND,
    ]
    process = subprocess.run(checker, capture_output=True, text=True)
    assert re.fullmatch(r"0 of \d+ results and metric tables differ\n", process.stdout), process.stdout + process.stderr
