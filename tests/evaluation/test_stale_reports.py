"""A command that fails to start, or is killed, leaves no earlier passing report and destroys no input."""

import json
import stat
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import goldgate
from tests.support.project import make_cases, wait_until

REPORT_NAMES = [f"report.{suffix}" for suffix in ("xml", "json", "jsonl", "csv", "html", "txt", "yaml")]
BLOCKING_CHECK = """
import pathlib, time
def get_assert(output, context):
    pathlib.Path("started").touch()
    time.sleep(60)
"""
BLOCKING_IMPORT = "import pathlib, time\npathlib.Path('started').touch()\ntime.sleep(60)\n"


def read_file(project, name):
    return (project.directory / name).read_text()


def is_placeholder(project, name):
    return "did not finish" in read_file(project, name)


def run_pytest(*arguments):
    return subprocess.run([sys.executable, "-m", "pytest", *arguments], capture_output=True, text=True, timeout=120)


def test_every_format_is_invalidated_and_then_rewritten(project):
    project.write_suite()
    project.run(outputs=REPORT_NAMES)
    (project.directory / "report.json").chmod(0o600)
    project.write_suite(providers=["file://missing.py"])
    project.get_run_error(outputs=REPORT_NAMES)
    assert [name for name in REPORT_NAMES if not is_placeholder(project, name)] == []
    assert ElementTree.parse(project.directory / "report.xml").find(".//testcase/error") is not None
    assert json.loads(read_file(project, "report.json"))["verdict"] == "incomplete"
    project.write_suite()
    assert project.run(outputs=REPORT_NAMES)
    assert [name for name in REPORT_NAMES if is_placeholder(project, name)] == []
    assert stat.S_IMODE((project.directory / "report.json").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "command_line",
    [
        "run missing.yaml -o report.json",
        "run --no-such-flag --output=report.json",
        "eval -o other.xml report.json --repeat 0",
        "run -oreport.json --share",
        "run -o report.json --filter-range x",
        "run -o report.json --max-cost nan",
        "run -o report.json --watch --json",
        "run -o report.json --resume missing",
        "rescore missing -o report.json",
        "rescore -o report.json",
        "export missing -o report.json",
        "gate --save report.json --tag last",
        "gate --save report.json -o verdict.pdf",
    ],
)
@pytest.mark.slow
def test_failed_command_invalidates_its_report(project, command_line):
    project.write_suite()
    project.run(outputs="report.json")
    assert project.run_cli(*command_line.split()).returncode == 1
    assert is_placeholder(project, "report.json")


@pytest.mark.parametrize("command_line", ["compare last missing", "compare a b c", "gate --budget -1"])
@pytest.mark.slow
def test_failed_command_invalidates_its_verdicts(project, command_line):
    project.write_suite()
    run = project.run()
    names = ["verdict.md", "verdict.json", "verdict.html"]
    for name in names:
        goldgate.write_verdict(goldgate.compare(run, run), name)
    assert project.run_cli(*command_line.split(), *(f"--output={name}" for name in names)).returncode == 1
    assert all(is_placeholder(project, name) for name in names)
    assert project.run_cli("compare", "last", "last", *(f"--output={name}" for name in names)).returncode == 0


@pytest.mark.parametrize(
    "suite_text",
    [
        "outputPath: report.json\nasserts: []",
        "tests: [unclosed\noutputPath: report.json  # comment",
        "outputPath:\n  - other.xml\n  - 'report.json'\ntests: {unclosed",
        '{"outputPath": ["report.json"], "tests": [',
        "commandLineOptions:\n  output: report.json\ntests: [unclosed",
        "env: {NAME: report.json}\noutputPath: '{{ env.NAME }}'\nproviders: [file://missing.py]",
    ],
)
def test_output_path_of_a_broken_suite_is_invalidated(project, suite_text):
    project.write_suite(outputPath="report.json")
    project.run()
    project.write("goldgate.yaml", suite_text)
    project.get_run_error()
    assert is_placeholder(project, "report.json")


@pytest.mark.slow
def test_output_path_is_invalidated_only_by_a_command_that_writes_it(project):
    project.write_suite(outputPath="report.xml")
    project.run()
    goldgate.validate()
    goldgate.rescore("last")
    project.run(outputs="other.xml")
    project.run_cli("run", "-o", "other.xml", "--no-such-flag")
    assert run_pytest("goldgate.yaml", "--collect-only").returncode == 0
    assert not is_placeholder(project, "report.xml")
    project.run_cli("run", "--no-such-flag")
    assert is_placeholder(project, "report.xml")


@pytest.mark.parametrize("fault", ["collection error", "nan cost limit"])
@pytest.mark.slow
def test_pytest_plugin_invalidates_the_output_path(project, fault):
    project.write_suite(outputPath="report.xml")
    project.run()
    if fault == "collection error":
        project.write_suite(outputPath="report.xml", asserts=[])
        assert run_pytest("goldgate.yaml").returncode == 2
    else:
        completed = run_pytest("goldgate.yaml", "--goldgate-max-cost", "nan")
        assert (completed.returncode, "`max_cost`" in completed.stdout) == (1, True)
    assert is_placeholder(project, "report.xml")


@pytest.mark.parametrize("script", [BLOCKING_IMPORT, BLOCKING_CHECK], ids=["loading", "running"])
def test_killed_run_leaves_a_placeholder(project, script):
    project.write_suite()
    project.run(outputs="report.xml")
    project.write("check.py", script)
    project.write_suite(checks=[{"type": "python", "value": "file://check.py"}])
    with project.start("run", "-o", "report.xml") as process:
        wait_until((project.directory / "started").exists)
        process.kill()
    assert is_placeholder(project, "report.xml")


@pytest.mark.parametrize(
    "command_line",
    [
        "rescore saved.jsonl missing.yaml -o saved.jsonl",
        "rescore -o new.json saved.jsonl",
        "gate --baseline saved.jsonl --save saved.jsonl",
        "gate --baseline saved.jsonl:echo --save ./saved.jsonl",
        "gate --basline saved.jsonl --save saved.jsonl",
        "gate --save baseline.jsonl",
        "run --filter-failing saved.jsonl -o saved.jsonl",
        "run -o baseline.jsonl --tag last",
        "baseline -o saved.jsonl --tag last",
        "baseline -o saved.jsonl --no-such-flag",
        "export last -o goldgate.yaml",
        "run -o goldgate.yaml --no-such-flag",
        "run -o cases.jsonl",
        "run -o cases.jsonl --tag last",
        "baseline -o cases.jsonl",
    ],
)
@pytest.mark.slow
def test_failed_command_preserves_its_inputs(project, command_line):
    project.write("cases.jsonl", '{"text": "hello"}\n')
    project.write_suite(dataset="cases.jsonl")
    project.run(outputs=["saved.jsonl", "baseline.jsonl"])
    expected = {
        name: read_file(project, name) for name in ("saved.jsonl", "baseline.jsonl", "cases.jsonl", "goldgate.yaml")
    }
    assert project.run_cli(*command_line.split()).returncode == 1
    assert {name: read_file(project, name) for name in expected} == expected


def test_junit_report_shows_a_stop_after_the_last_trial(project):
    project.write("hooks.py", "def hook(name, context):\n    assert name != 'afterAll'\n    return context\n")
    project.write_suite(extensions=["file://hooks.py:hook"])
    run = project.run(outputs="report.xml")
    assert (run.summary.verdict, run.summary.overall.passed) == ("incomplete", 1)
    root = ElementTree.parse(project.directory / "report.xml").getroot()
    assert (root.get("tests"), root.get("errors"), len(root.findall(".//error"))) == ("2", "1", 1)


def test_only_a_complete_rescore_replaces_its_input(project):
    project.write_suite()
    project.run(outputs="saved.jsonl")
    expected = read_file(project, "saved.jsonl")
    project.write("check.py", BLOCKING_CHECK)
    project.write_suite(checks=[{"type": "python", "value": "file://check.py"}])
    with project.start("rescore", "saved.jsonl", "-o", "saved.jsonl") as process:
        wait_until((project.directory / "started").exists)
        process.terminate()
        process.communicate()
    assert read_file(project, "saved.jsonl") == expected
    project.write_suite()
    assert goldgate.rescore("saved.jsonl", outputs="saved.jsonl").id == goldgate.load("saved.jsonl").id


@pytest.mark.parametrize(
    "suite_keys",
    [
        {"dataset": "report.csv", "asserts": []},
        {"dataset": "file://*.csv", "asserts": []},
        {"tests": "file://tests.json"},
    ],
    ids=["named", "glob", "nested"],
)
def test_report_that_the_suite_reads_is_preserved(project, suite_keys):
    project.write_suite()
    project.run(outputs="report.csv")
    expected = read_file(project, "report.csv")
    project.write("tests.json", make_cases("file://report.csv"))
    project.write_suite(**suite_keys)
    project.get_run_error(outputs="report.csv")
    assert read_file(project, "report.csv") == expected


@pytest.mark.parametrize("name", ["exported.json", "exported.jsonl"])
@pytest.mark.parametrize("command", ["gate", "compare"])
def test_a_rejected_verdict_path_keeps_its_exported_run(project, command, name):
    project.write_suite()
    assert project.run_cli("run", "-o", name).returncode == 0
    content = (project.directory / name).read_bytes()
    assert project.run_cli(command, "-o", name).returncode == 1
    assert (project.directory / name).read_bytes() == content
