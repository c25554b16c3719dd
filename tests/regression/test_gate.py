"""The gate fails on a real drop, passes on noise, and is inconclusive under a blocking condition."""

import json
import random
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import msgspec
import pytest

import goldgate
from goldgate.regression.verdict_files import UNFINISHED
from goldgate.reports.exporters.placeholders import write_placeholder
from tests.support.project import ROOT, NoteRecorder, make_chat_response, make_error_response, skip_missing_dependency

APP_SOURCE = """
import random
rng = random.Random({seed})
def call_api(prompt, options, context):
    rate = {rates}.get(prompt, 1)
    if rate is None:
        return {{"error": "down"}}
    return {{"output": "yes" if rng.random() < rate else "no", "cost": {cost}}}
"""
EQUALS_YES_CHECKS = [{"type": "equals", "value": "yes", "metric": "right"}]


def make_cases(size=25, categories="ab"):
    return [
        {"id": f"{category}{index}", "category": category, "vars": {"text": f"{category}{index}"}}
        for category in categories
        for index in range(size)
    ]


class FakeApplication:
    """An application that is changed in place. Each case passes at its rate, 1 unless given."""

    def __init__(self, project):
        self.project = project

    def configure(self, rates=(), seed=0, cost=0.01, **suite_keys):
        self.project.write("app.py", APP_SOURCE.format(rates=dict(rates), seed=seed, cost=cost))
        self.project.write_suite(
            **{"providers": ["file://app.py"], "tests": make_cases(), "checks": EQUALS_YES_CHECKS} | suite_keys
        )

    def record_baseline(self, rates=(), repeat=None, **suite_keys):
        self.configure(rates, seed=1, **suite_keys)
        return goldgate.record_baseline(repeat=repeat, concurrency=1)[0]

    def run_gate(self, rates=(), options=(), **suite_keys):
        self.configure(rates, **suite_keys)
        return goldgate.gate(concurrency=1, watcher=NoteRecorder(), **dict(options))


@pytest.fixture
def application(project):
    return FakeApplication(project)


def list_regressed_groups(comparison):
    return [group.name for group in (*comparison.categories, *comparison.metrics) if group.regressed]


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.slow
def test_deterministic_system_is_gated_by_the_threshold_alone(seed):
    rng = random.Random(seed)
    sizes = {name: rng.choice([1, 3, 10, 33, 34, 100]) for name in "abc"}
    cases = [
        {"input": f"{category}{index}", "expected": "True", "category": category}
        for category, size in sizes.items()
        for index in range(size)
    ]
    old = {case["input"]: rng.random() < 0.8 for case in cases}
    new = {name: passed ^ (rng.random() < 0.06) for name, passed in old.items()}
    before, after = (
        goldgate.Suite(cases=cases, targets=lambda text, outcomes=outcomes: str(outcomes[text]), checks="equals")
        for outcomes in (old, new)
    )
    comparison = goldgate.gate(after, baseline=goldgate.run(before, repeat=rng.choice([1, 5])))
    net_failures = {category: sum(old[name] - new[name] for name in old if name[0] == category) for category in sizes}
    expected_groups = [category for category in sizes if 100 * net_failures[category] > 3 * sizes[category]]
    assert (list_regressed_groups(comparison), comparison.verdict) == (
        expected_groups,
        "regression" if expected_groups else "pass",
    )


@pytest.mark.slow
def test_category_drop_fails_despite_overall_gain_using_only_the_baseline_file(application, project):
    application.record_baseline({f"b{index}": 0 for index in range(10)})
    shutil.rmtree(".goldgate")
    application.configure({"a3": 0})
    process = project.run_cli("gate", "-o", "verdict.md", "-o", "verdict.json")
    comparison = json.loads(Path("verdict.json").read_text())
    assert (process.returncode, comparison["overall"]["candidate"], comparison["overall"]["baseline"]) == (
        100,
        0.98,
        0.8,
    )
    assert [reason["cases"] for reason in comparison["reasons"]] == [["a3"]]
    assert Path("verdict.md").read_text().startswith("### REGRESSION")
    assert "Category `a` got worse" in process.stdout
    application.configure()
    assert project.run_cli("gate").returncode == 0


@pytest.mark.slow
def test_resampling_clears_a_drop_caused_by_noise(application, project):
    flaky = {f"a{index}": 0.6 for index in range(5)}
    application.record_baseline(flaky)
    outcomes = [application.run_gate(flaky, seed=seed) for seed in range(10, 16)]
    assert {comparison.verdict for comparison in outcomes} == {"pass"}
    initial_differences = [
        goldgate.compare("baseline.jsonl", comparison.candidate).categories[0] for comparison in outcomes
    ]
    assert max(difference.baseline - difference.candidate for difference in initial_differences) > 0.03
    assert all(comparison.sampling.candidate_trials < 10 * 50 for comparison in outcomes)
    assert {comparison.sampling.baseline_trials for comparison in outcomes} == {0}


@pytest.mark.slow
def test_verdict_file_is_never_stale_and_never_overwrites_other_files(application, project):
    application.record_baseline(repeat=1)
    project.write("prompt.md", "mine")
    assert [project.run_cli("gate", "-o", name).returncode for name in ("verdict.md", "prompt.md")] == [0, 1]
    project.write("goldgate.yaml", "providers: [")
    assert project.run_cli("gate", "-o", "verdict.md").returncode == 1
    assert (Path("verdict.md").read_text()[:16], Path("prompt.md").read_text()) == ("### INCONCLUSIVE", "mine")


def test_json_placeholder_decodes_to_the_unfinished_verdict(project):
    path = project.write("verdict.json", '{"verdict":"pass"}')
    write_placeholder(path)
    assert msgspec.json.decode(path.read_bytes(), type=goldgate.Comparison) == UNFINISHED
    assert not UNFINISHED


def test_markdown_placeholder_matches_the_unfinished_verdict(project):
    placeholder_path = project.write("placeholder.md", "### PASS")
    write_placeholder(placeholder_path)
    goldgate.write_verdict(UNFINISHED, "verdict.md")
    (reason,) = UNFINISHED.reasons
    for path in (placeholder_path, Path("verdict.md")):
        text = path.read_text()
        assert text.startswith("### INCONCLUSIVE\n")
        assert reason.message in text
        assert reason.remedy in text


def test_suite_directory_shares_one_baseline_and_gates_each_suite(project):
    def write_suite(name, prompt):
        suite = project.write_suite(prompts=[prompt], tests=make_cases(5, "a"), checks=EQUALS_YES_CHECKS)
        project.write(f"evals/{name}/goldgate.yaml", suite.read_text())

    write_suite("one", "no"), write_suite("two", "yes")
    assert goldgate.record_baseline("evals", repeat=1)[1] == project.directory / "evals/baseline.jsonl"
    write_suite("one", "yes"), write_suite("two", "no")
    assert [group.name for group in goldgate.gate("evals").suites if group.regressed] == ["two"]
    single_suite = goldgate.gate("evals/one", baseline="evals/baseline.jsonl")
    assert (single_suite.verdict, "has no counterpart" in single_suite.reasons[0].message) == ("inconclusive", True)


def test_http_application_is_never_resampled_as_the_baseline(project, server):
    server.reply = "yes"
    provider = {"id": "http", "config": {"url": server.url, "method": "POST", "body": {"q": "{{prompt}}"}}}
    project.write_suite(providers=[provider], tests=make_cases(), checks=EQUALS_YES_CHECKS)
    goldgate.record_baseline()
    project.write_suite(prompts=["{{text}}?"], providers=[provider], tests=make_cases(), checks=EQUALS_YES_CHECKS)
    server.reply = lambda request: "no" if request.json["q"].startswith("a2") else "yes"
    comparison = goldgate.gate()
    assert (list_regressed_groups(comparison), comparison.sampling.baseline_trials) == (["a"], 0)


@pytest.mark.slow
def test_missing_baseline_is_inconclusive(application, project):
    application.configure()
    process = project.run_cli("gate")
    assert (process.returncode, "There is no baseline" in process.stdout) == (101, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rates": {"a0": None}}, "ended in an error"),
        ({"rates": dict.fromkeys(test["id"] for test in make_cases())}, "ended in an error"),
        ({"tests": make_cases(10)}, "Only 20 cases"),
        ({"tests": [*make_cases(), *make_cases(2, "c"), *make_cases(60, "z")]}, "Only 52 cases"),
        ({"checks": [{"type": "contains", "value": "y"}]}, "No case"),
        ({"tests": make_cases(), "name": "x", "checks": [{"type": "python", "value": "1 / 0"}]}, "ended in an error"),
        ({"tests": make_cases()}, "`c` of `x` is missing"),
        ({"rates": {f"a{index}": 0.5 for index in range(3)}, "seed": 2, "options": {"budget": 0}}, "too noisy"),
        ({"options": {"max_cost": 0.1}}, "did not finish"),
    ],
)
@pytest.mark.slow
def test_blocking_condition_is_inconclusive(application, change, message):
    all_cases = [*make_cases(), *make_cases(2, "c")]
    application.record_baseline({f"a{index}": 0.7 for index in range(3)}, tests=all_cases, name="x")
    comparison = application.run_gate(**{"tests": all_cases, "name": "x"} | change)
    assert (comparison.verdict, message in " ".join(reason.message for reason in comparison.reasons)) == (
        "inconclusive",
        True,
    ), comparison.reasons


@pytest.mark.slow
def test_baseline_with_errors_is_not_written(application, project):
    application.record_baseline()
    before = Path("baseline.jsonl").read_bytes()
    application.configure({"a0": None})
    assert (project.run_cli("baseline").returncode, Path("baseline.jsonl").read_bytes()) == (101, before)
    for flags in (["--save", "baseline.jsonl"], ["--save", "x.json", "--baseline", "absent.json"]):
        assert project.run_cli("gate", *flags).returncode != 0
    assert Path("baseline.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("policy", "verdict"),
    [
        ({}, "regression"),
        ({"maxDrop": 0.08}, "pass"),
        ({"maxDrop": 0.08, "categories": {"a": {"maxDrop": 0.05}}}, "regression"),
        ({"maxDrop": 0.04, "categories": {"a": {"maxRelativeDrop": 0.1}}}, "pass"),
        ({"maxRelativeDrop": 0.07}, "regression"),
        ({"maxDrop": 0.1, "metrics": {"right": {"maxDrop": 0.01}}}, "regression"),
        ({"maxDrop": 0.1, "metrics": {"rite": {"maxDrop": 0.01}}}, "inconclusive"),
        ({"maxDrop": 0.1, "floor": 0.96}, "pass"),
        ({"maxDrop": 0.1, "floor": 0.97}, "regression"),
        ({"maxDrop": 0.1, "categories": {"a": {"floor": 0.95}}}, "regression"),
        ({"maxDrop": 0.1, "mustPass": ["a2"]}, "pass"),
        ({"maxDrop": 0.1, "mustPass": ["a1"]}, "regression"),
        ({"maxDrop": 0.1, "maxCostPerCase": 0.015}, "regression"),
        ({"maxDrop": 0.1, "maxCostIncrease": 0.5}, "regression"),
        ({"maxDrop": 0.1, "maxCostIncrease": 1.0, "maxLatencyP95Ms": 60_000}, "pass"),
        ({"maxDrop": 0.1, "maxLatencyP95Ms": 0}, "regression"),
    ],
)
@pytest.mark.slow
def test_policy_determines_the_verdict(application, policy, verdict):
    application.record_baseline(repeat=2)
    assert application.run_gate({"a0": 0, "a1": 0}, cost=0.02, gate=policy).verdict == verdict


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"maxDrop": 3}, "maxDrop"),
        ({"max_drop": 0.1}, "maxDrop"),
        ({"categories": {"aa": {"maxDrop": 0.1}}}, "`aa`"),
        ({"mustPass": ["a99"]}, "`a99`"),
    ],
)
@pytest.mark.slow
def test_invalid_policy_is_rejected(application, project, policy, message):
    application.configure(gate=policy)
    process = project.run_cli("gate")
    assert (process.returncode, message in process.stderr) == (1, True), process.stderr


@pytest.mark.parametrize(("weight", "verdict"), [(0.5, "pass"), (1, "regression")])
def test_case_weights_scale_the_drop(application, weight, verdict):
    tests = make_cases()
    tests[0]["metadata"] = {"weight": weight}
    application.record_baseline(tests=tests, repeat=1)
    assert application.run_gate({"a0": 0}, tests=tests).verdict == verdict


@pytest.mark.slow
def test_mean_score_is_gated_when_every_case_passes(project):
    def write_suite(score, **scale):
        check = {"type": "python", "value": "float(output)", **scale}
        project.write_suite(prompts=[str(score)], tests=make_cases(), checks=[check])

    for old, new, scale, verdict in [
        (0.9, 0.8, {}, "regression"),
        (5, 4.9, {"range": [1, 5]}, "pass"),
        (5, 4.8, {"range": [1, 5]}, "regression"),
        (5, 5, {}, "inconclusive"),
    ]:
        write_suite(old, **scale)
        baseline = project.run()
        write_suite(new, **scale)
        assert goldgate.gate(baseline=baseline).verdict == verdict


@pytest.mark.slow
def test_acceptance_is_limited_to_its_drop_and_baseline(application, project):
    application.record_baseline(repeat=2)
    application.configure({"a0": 0, "a1": 0})
    assert project.run_cli("gate", "--accept", " ").returncode == 1
    assert project.run_cli("gate", "--accept", "These two are now handled upstream.").returncode == 0
    rerun = project.run_cli("gate", "--markdown")
    assert (rerun.returncode, "These two are now handled upstream." in rerun.stdout) == (0, True)
    assert list_regressed_groups(application.run_gate({"a0": 0, "a1": 0, "a2": 0})) == ["a"]
    assert list_regressed_groups(application.run_gate({"a0": 0, "a1": 0, "b0": 0})) == ["b"]
    application.record_baseline(repeat=2)
    assert list_regressed_groups(application.run_gate({"a0": 0, "a1": 0})) == ["a"]


class TestBaselineResampling:
    def write_suite(self, project, server, prompt, **suite_keys):
        project.write_suite(
            prompts=[prompt + " {{text}}"],
            providers=[server.model()],
            tests=make_cases(),
            checks=EQUALS_YES_CHECKS,
            **suite_keys,
        )

    def test_changed_request_is_replayed(self, project, server):
        server.reply = lambda request: make_chat_response("no" if request.prompt in ("new a0", "new a1") else "yes")
        self.write_suite(project, server, "old")
        project.run(outputs=["baseline.jsonl"])
        shutil.rmtree(".goldgate")
        self.write_suite(project, server, "new")
        server.requests.clear()
        comparison = goldgate.gate()
        prompt_counts = Counter(request.prompt for request in server.requests)
        assert (list_regressed_groups(comparison), comparison.sampling.baseline_renewable) == (["a"], True)
        assert prompt_counts["old a0"] > 0
        assert (
            sum(prompt_counts.values())
            == 50 + comparison.sampling.candidate_trials + comparison.sampling.baseline_trials
        )

    def test_identical_request_is_not_replayed(self, project, server):
        server.reply = make_chat_response("yes")
        self.write_suite(project, server, "same")
        project.run(outputs=["baseline.jsonl"])
        server.reply = lambda request: make_chat_response("no" if request.prompt in ("same a0", "same a1") else "yes")
        comparison = goldgate.gate(cache=False)
        assert (list_regressed_groups(comparison), comparison.sampling.baseline_trials) == (["a"], 0)

    @pytest.mark.slow
    def test_outputs_of_a_newer_model_snapshot_are_discarded(self, project, server):
        server.reply = make_chat_response("yes")
        self.write_suite(project, server, "old")
        project.run(outputs=["baseline.jsonl"])
        self.write_suite(project, server, "new")
        server.reply = lambda request: (
            make_chat_response("no" if request.prompt[4:] in ("a0", "a1") else "yes") | {"model": "newer"}
        )
        assert list_regressed_groups(goldgate.gate()) == ["a"]

    def test_unchanged_suite_makes_no_calls(self, project, server):
        server.reply = lambda request: make_chat_response("yes" if len(server.requests) % 3 else "no")
        self.write_suite(project, server, "same")
        project.run(tags=["baseline"])
        assert (goldgate.gate().verdict, len(server.requests)) == ("pass", 50)

    def test_server_error_during_resampling_is_inconclusive(self, project, server):
        server.reply = make_chat_response("yes")
        self.write_suite(project, server, "old")
        project.run(tags=["baseline"])
        self.write_suite(project, server, "new")
        server.script, server.reply = (
            [make_chat_response("no"), *[make_chat_response("yes")] * 49],
            make_error_response(401),
        )
        assert goldgate.gate().verdict == "inconclusive"


def test_resampling_clears_a_single_wrong_judge_verdict(project, server):
    def make_judge_response(passed):
        return make_chat_response(json.dumps({"pass": passed, "score": int(passed), "reason": "r"}))

    server.reply = make_judge_response(True)
    check = {"type": "llm-rubric", "value": "Is polite.", "provider": server.model()}
    project.write_suite(tests=make_cases(10), checks=[check])
    goldgate.record_baseline()
    server.script = [make_judge_response(False)]
    comparison = goldgate.gate()
    assert (comparison.verdict, goldgate.load().summary.overall.failed) == ("pass", 1)
    assert comparison.sampling.candidate_trials > 0


def test_conversation_is_resampled_with_all_turns(project, server):
    turn = {"assert": EQUALS_YES_CHECKS}
    tests = [
        {"id": f"t{index}", "turns": [turn | {"user": f"{index}.{turn_index}"} for turn_index in range(2)]}
        for index in range(10)
    ]
    project.write_suite(prompts=None, providers=[server.model()], tests=tests, defaultTest={})
    server.reply = make_chat_response("yes")
    goldgate.record_baseline(repeat=2)
    server.reply = lambda request: make_chat_response("no" if request.prompt == "3.1" else "yes")
    assert goldgate.gate().verdict == "regression"
    assert {len(request.json["messages"]) for request in server.requests if request.prompt == "3.1"} == {3}


@pytest.mark.parametrize("stored", [0, 5])
@pytest.mark.slow
def test_error_rates_in_a_short_simulation(stored):
    simulation = runpy.run_path(str(ROOT / "bench/gate.py"))
    unchanged, broken, degraded = (
        simulation["measure_verdict_rates"](simulation["SCENARIOS"]["usual"], change, stored, 150)
        for change in ("none", "three cases break", "a fifth worse")
    )
    assert (unchanged["pass"] >= 0.98, unchanged["calls"] <= 2.5) == (True, True)
    assert min(broken["regression"], degraded["regression"]) >= 0.93


@pytest.mark.slow
def test_github_workflow_passes_actionlint_and_runs_the_gate(project):
    linter = shutil.which("actionlint", path=Path(sys.executable).parent) or shutil.which("actionlint")
    assert "`goldgate baseline 'my evals'`" in project.run_cli("init", "my evals", "--ci", "github").stdout
    workflow = Path(".github/workflows/goldgate.yml")
    command = next(line for line in workflow.read_text().splitlines() if "run: goldgate gate" in line)
    script = f"CACHE=--no-cache; {sys.executable} -m {command.partition('run: ')[2]}"
    assert subprocess.run(script, shell=True, capture_output=True).returncode == 101
    assert project.run_cli("baseline", "my evals").returncode == 0
    assert subprocess.run(script, shell=True, capture_output=True).returncode == 0
    assert Path("goldgate-summary.md").read_text().startswith("### PASS")
    assert project.run_cli("init", "--ci", "github").returncode == 1
    process = subprocess.run(
        [linter or skip_missing_dependency("actionlint"), workflow], capture_output=True, text=True
    )
    assert (process.returncode, process.stdout) == (0, "")


def test_categories_match_case_insensitively(application):
    application.record_baseline(repeat=1)
    assert (
        application.run_gate(tests=[test | {"category": test["category"].upper()} for test in make_cases()]).verdict
        == "pass"
    )


def test_stopped_run_reports_no_overlap_problem(application):
    application.record_baseline(repeat=1)
    assert [reason.remedy for reason in application.run_gate(options={"max_cost": 0.1}).reasons] == [
        "Fix the cause and rerun."
    ]


def test_filtered_run_remedy_names_the_filter(application):
    application.record_baseline(repeat=1)
    (reason,) = application.run_gate(options={"select": goldgate.Selection(first=3)}).reasons
    assert reason.remedy == "This run is filtered. Run all the cases."


def test_unmatched_variants_remedy_suggests_label_selection():
    cases = [{"input": "a", "expected": "a"}]
    old, new = (
        goldgate.run(goldgate.Suite(cases=cases, targets=targets, checks="equals"))
        for targets in ("echo", [str.lower, str.strip])
    )
    assert "`RUN:LABEL`" in goldgate.compare(old, new).reasons[0].remedy
