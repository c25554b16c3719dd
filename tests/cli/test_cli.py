import json
import os
import pty
import subprocess

import pytest

import goldgate
from tests.support.project import COMMAND, make_cases, make_chat_response, make_error_response, make_numbered_cases

CONTAINS_A = [{"type": "contains", "value": "a"}]


@pytest.mark.slow
def test_demo_runs_without_api_key_and_detects_regression(project):
    completed = project.run_cli("demo")
    assert completed.returncode == 0
    summary = goldgate.load("demo").summary
    assert (summary.overall.total, len(summary.categories)) == (90, 6)
    assert list(summary.difficulties) == ["easy", "medium", "hard", "edge_case"]
    assert (
        summary.difficulties["easy"].pass_rate > summary.overall.pass_rate > summary.difficulties["hard"].pass_rate > 0
    )
    assert sorted(path.name for path in project.directory.iterdir()) == [".goldgate", "goldgate-demo"]
    assert "Illinois" in project.run_cli("show", "v7", "--case", "law-13").stdout
    comparison = goldgate.compare("v7", "v8")
    assert comparison.overall.candidate > comparison.overall.baseline
    assert [category.name for category in comparison.categories if category.regressed] == ["confidentiality"]
    assert "Category `confidentiality` got worse" in completed.stdout
    assert project.run_cli("gate", "goldgate-demo", "--baseline", "v7").returncode == 100


@pytest.mark.parametrize(
    ("response", "exit_code"),
    [
        (make_chat_response('{"jurisdiction": "Texas"}'), 0),
        (make_error_response(401), 101),
        (make_error_response(400), 100),
    ],
)
@pytest.mark.slow
def test_demo_uses_model_from_eval_provider(project, server, response, exit_code):
    server.reply = response
    assert (
        project.run_cli("demo", env={"EVAL_PROVIDER": "openai:m", "OPENAI_BASE_URL": server.url}).returncode
        == exit_code
    )
    assert goldgate.load().summary.overall.passed == (exit_code == 0)


@pytest.mark.slow
def test_init_writes_passing_suite_and_does_not_overwrite(project):
    assert [project.run_cli(command).returncode for command in ("init", "validate", "run")] == [0, 0, 0]
    project.write("goldgate.yaml", "mine")
    assert (project.run_cli("init").returncode, (project.directory / "goldgate.yaml").read_text()) == (1, "mine")


@pytest.mark.parametrize(
    ("keys", "arguments", "exit_code"),
    [
        ({"tests": make_cases("a")}, [], 0),
        ({"tests": make_cases("a", "b")}, [], 100),
        ({"prompts": ["{{ text | load }}"]}, [], 100),
        ({"providers": [{"id": "openai:m", "config": {"cost": 1}}]}, ["--max-cost", 0], 101),
        ({"test": []}, [], 1),
        ({}, ["--no-such-flag"], 1),
        ({}, ["-j", 0], 1),
        ({}, ["absent.yaml"], 1),
        ({}, ["-o", "report.docx"], 1),
        ({}, ["--resume"], 1),
    ],
)
@pytest.mark.slow
def test_exit_codes(project, keys, arguments, exit_code):
    project.write_suite(checks=CONTAINS_A, **keys)
    completed = project.run_cli("run", *arguments)
    assert (completed.returncode, "Traceback" in completed.stderr) == (exit_code, False)


def test_summary_lists_groups_failures_and_usage(project, server):
    labels = [{"category": "x", "difficulty": "hard"}, {"metadata": {"category": "y", "difficulty": "easy"}}]
    tests = [test | label for test, label in zip(make_cases("a", "b"), labels, strict=True)]
    project.write_suite(providers=[server.model(cost=0.001)], tests=tests, checks=[CONTAINS_A[0] | {"metric": "m"}])
    completed = project.run_cli("eval", "-c", "goldgate.yaml")
    lines = [" ".join(line.split()) for line in completed.stdout.splitlines()]
    for line in [
        "x 100.0% 1.000 1 0 1/1",
        "easy 0.0% 0.000 0 1 1/1",
        "m 50.0% 0.500 1 1 2/2",
        "Overall 50.0% 0.500 1 1 2/2",
    ]:
        assert line in lines
    assert 'failed contains: does not contain "a"' in lines
    assert lines[-2].startswith("2 outputs; tokens 20 in, 10 out; cost $0.0300; latency p50 ")
    assert lines[-1].startswith("FAILED 1 passed, 1 failed of 2")
    assert "\x1b" not in completed.stdout + completed.stderr
    assert project.run_cli("show").stdout == completed.stdout


def test_pass_rate_below_one_is_not_rounded_to_100_percent(project):
    project.write_suite(tests=[*make_numbered_cases(2500), *make_cases("b")], checks=CONTAINS_A)
    assert "99.9%  0.999" in str(project.run())


def test_terminal_and_ci_control_sequences_are_escaped(project):
    output = "\x1b[2J\x9b\n::error::b\n##[error]"
    project.write("tests.json", [{"id": "x", "category": "::warning::b", "providerOutput": output}])
    project.write_suite(tests="tests.json", checks=CONTAINS_A)
    for stdout in (project.run_cli("run").stdout, project.run_cli("show", "--case", "x").stdout):
        assert "\\x1b[2J" in stdout
        assert not any(
            line.strip().startswith("::") or {"\x1b", "\x9b"} & set(line) or "##[" in line
            for line in stdout.split("\n")
        )


@pytest.mark.slow
def test_progress_bar_is_drawn_on_a_tty(project, server):
    server.delay = 0.2
    project.write_suite(providers=[server.model()], tests=make_numbered_cases(4))
    controller_fd, terminal_fd = pty.openpty()
    env = {name: value for name, value in os.environ.items() if name not in ("CI", "NO_COLOR")} | {"TERM": "xterm"}
    with subprocess.Popen([*COMMAND, "run", "-j", "1"], stdout=terminal_fd, stderr=terminal_fd, env=env):
        terminal_output = b""
        while b"PASSED" not in terminal_output:
            terminal_output += os.read(controller_fd, 65536)
    os.close(controller_fd)
    os.close(terminal_fd)
    assert "━".encode() in terminal_output
    assert b"2/4" in terminal_output or b"3/4" in terminal_output


@pytest.mark.parametrize(
    "arguments", [["run"], ["validate"], ["runs"], ["show"], ["show", "--case", "x"], ["rescore", "last"], ["export"]]
)
@pytest.mark.slow
def test_json_is_one_document_on_stdout(project, arguments):
    project.write("check.py", "def get_assert(output):\n    print('noise')\n    return True")
    project.run_results(
        tests=[{"id": "x", "vars": {"text": "a"}}], checks=[{"type": "python", "value": "file://check.py"}]
    )
    assert json.loads(project.run_cli(*arguments, "--json").stdout)


def test_directory_argument_runs_all_suites_in_one_run(project):
    suite = "prompts: ['{{text}}']\nproviders: [echo]\ntests: cases.yaml\n"
    suite += "defaultTest: {assert: [{type: contains, value: a}]}"
    for directory, text in (("evals/one", "a"), ("evals/two", "b"), ("evals/node_modules/x", "c")):
        project.write(f"{directory}/promptfooconfig.yaml", suite)
        project.write(f"{directory}/cases.yaml", f"- vars: {{text: {text}}}")
    project.write("evals/one/more.yml", suite)
    project.write("evals/compose.yaml", "services: {}")
    report = json.loads(project.run_cli("run", "evals", "evals/one/more.yml", "--json").stdout)
    assert [suite["name"] for suite in report["run"]["suites"]] == ["more", "one", "two"]
    assert [summary["overall"]["pass_rate"] for summary in report["summary"]["variants"]] == [1, 1, 0]


def test_trials_are_the_product_of_cases_variants_and_repeats(project):
    providers = ["echo", {"id": "echo", "label": "second", "prompts": ["p"]}]
    prompts = [{"label": name, "raw": name + "{{text}}"} for name in "pq"]
    project.write_suite(
        prompts=prompts, providers=providers, tests=[*make_cases(["a", "b"]), {"vars": {"text": "c"}, "prompts": ["q"]}]
    )
    run = project.run(repeat=2)
    assert [variant.label for variant in run.info.variants] == ["echo · p", "echo · q", "second · p"]
    assert " ".join(result.output.value for result in run.results()) == "pa qa pa pa qa pa pb qb pb pb qb pb qc qc"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--filter-pattern", "^refund"], "b"),
        (["--filter-metadata", "team=blue"], "ab"),
        (["--filter-metadata", "team=blue", "--filter-metadata", "category=money"], "b"),
        (["--filter-failing"], "bc"),
        (["--filter-failing", "goldgate.yaml"], "bc"),
        (["--filter-failing", "before.json", "-n", 1], "b"),
    ],
)
@pytest.mark.slow
def test_filter_flags_select_matching_cases(project, flags, expected):
    extras = [
        {"metadata": {"team": ["blue"]}},
        {"description": "refund", "category": "money", "metadata": {"team": "blue"}},
        {},
    ]
    project.write_suite(
        tests=[test | extra for test, extra in zip(make_cases(*"abc"), extras, strict=True)], checks=CONTAINS_A
    )
    project.run().write("before.json")
    assert "filtered" in project.run_cli("run", *flags).stdout
    assert "".join(result.output.value for result in goldgate.load().results()) == expected


def test_filtered_out_provider_requires_no_api_key(project):
    project.write_suite(providers=["echo", "azure:chat:x"])
    assert project.run_cli("run", "--filter-providers", "echo").returncode == 0


def test_run_reference_resolves_id_prefix_tag_and_alias(project):
    project.write_suite()
    first, second, third = (project.run(tags=tags).id for tags in (["v7"], ["v7"], []))
    names = (first, first[:8], "v7", "previous", "last")
    assert [goldgate.load(name).id for name in names] == [first, first, second, second, third]
    assert [line.split()[0] for line in project.run_cli("runs").stdout.splitlines()[1:]] == [third, second, first]
    assert "there is no run `v9`" in project.run_cli("show", "v9").stderr


def test_run_records_versions_and_git_commit(project, server):
    project.write_suite(providers=[server.model()], versions={"prompt": "p3"})
    for command in ("init -q", "add goldgate.yaml", "-c user.name=t -c user.email=t@example.test commit -qm suite"):
        subprocess.run(["git", *command.split()], check=True)
    info = project.run(system_version="v8").info
    variant = info.variants[0]
    assert (variant.system_version, variant.prompt_version, variant.model_version) == ("v8", "p3", "test")
    assert (info.commit, info.dirty) == (subprocess.getoutput("git rev-parse HEAD"), False)
    assert subprocess.getoutput("git status --porcelain") == ""

    project.write_suite(prompts=["a {{text}}", "b {{text}}", "a {{text}}"])
    info = project.run().info
    assert info.dirty
    assert info.variants[0].prompt_version == info.variants[2].prompt_version != info.variants[1].prompt_version


def test_store_is_found_in_parent_directory_or_goldgate_home(project, monkeypatch):
    (project.directory / ".git").mkdir()
    project.run_results()
    monkeypatch.chdir(project.write("deep/er/x", "").parent)
    assert len(goldgate.runs()) == 1
    monkeypatch.setenv("GOLDGATE_HOME", str(project.directory / "elsewhere"))
    assert goldgate.runs() == []


class TestRescore:
    def test_applies_current_checks_without_calling_the_target(self, project, server, monkeypatch):
        server.reply = lambda request: (
            make_error_response(400) if request.prompt == "c" else make_chat_response(request.prompt)
        )
        project.write_suite(providers=[server.model()], tests=make_cases(*"abc"), checks=CONTAINS_A)
        original_run = project.run(cache=False)
        project.write_suite(
            providers=["{{env.UNSET}}"], tests=make_cases(*"cba"), checks=[{"type": "contains", "value": "b"}]
        )
        assert project.run_cli("rescore", "last").returncode == 100
        rescored_run = goldgate.load()
        assert {r.case.vars["text"]: r.status for r in rescored_run.results()} == {
            "a": "failed",
            "b": "passed",
            "c": "target_error",
        }
        assert (rescored_run.info.rescored_from, len(server.requests), next(original_run.results()).status) == (
            original_run.id,
            3,
            "passed",
        )

    def test_skips_cases_whose_input_changed(self, project):
        project.run_results(tests=[{"id": name, "vars": {"text": "a"}} for name in "xy"])
        project.write_suite(tests=[{"id": "x", "vars": {"text": "a"}}, {"id": "y", "vars": {"text": "new"}}])
        assert "left out 1 stored case" in project.run_cli("rescore", "last").stderr
        assert [result.case.id for result in goldgate.load().results()] == ["x"]

    def test_incomplete_run_has_no_verdict_after_rescoring(self, project, server):
        project.write_suite(providers=[server.model(cost=0.001)], tests=make_numbered_cases(5))
        project.run(max_cost=0.04)
        assert project.run_cli("rescore", "last").returncode == 101
