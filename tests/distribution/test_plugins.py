"""The plugin package of the user guide, built and installed, and used through the command line."""

import json
import shutil
import sys

import pytest

from tests.distribution.test_docs_examples import find_code_block, list_code_blocks, run_shell
from tests.distribution.test_install import run_uv
from tests.support.project import Project, make_cases

GUIDE = "docs/guides/plugins.md"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed_package(tmp_path_factory):
    source = Project(tmp_path_factory.mktemp("plugin"))
    for _, name, body in list_code_blocks(GUIDE):
        if name:
            source.write(name, body)
    site = source.directory / "site"
    run_uv("pip", "install", "--python", sys.executable, "--no-cache", "--target", site, source.directory / "acme")
    return site


@pytest.fixture
def site(installed_package, project, monkeypatch):
    """Return a copy of the installed package that subprocesses import, and write the guide's suite."""
    directory = shutil.copytree(installed_package, project.directory / "site-packages")
    monkeypatch.setenv("PYTHONPATH", str(directory))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    project.write("acme.yaml", find_code_block(GUIDE, "acme:small"))
    return directory


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def get_metadata_path(site, name):
    return next(site.glob("goldgate_acme-*.dist-info")) / name


def test_the_guides_commands_use_every_kind_of_plugin(project, site):
    assert "PASS" in run_shell(find_code_block(GUIDE, "goldgate run acme.yaml"))
    assert (project.directory / "results.tap").read_text() == "1..1\nok - greeting\n"
    (result,) = json.loads(project.run_cli("show", "--case", "greeting", "--json").stdout)
    assert result["trial"]["output"]["value"] == "Hi from small. You said good morning."
    assert result["verdict"]["scores"][0]["reason"] == "has 2 sentences (limit 2)"


def test_a_plugin_scorer_is_negated_configured_and_validated(project, site):
    check = {"type": "not-max-sentences", "value": 1, "config": {"terminators": ";"}}
    project.write_suite(tests=make_cases("a; b;", "a. b."), checks=[check])
    assert "1 passed, 1 failed" in project.run_cli("run").stdout
    project.write_suite(checks=[{"type": "max-sentences", "value": "many"}])
    process = project.run_cli("run")
    assert process.returncode == 1 and "goldgate.yaml:" in process.stderr
    assert "max-sentences" in project.run_cli("schema").stdout


@pytest.mark.parametrize("fields", ['passed="no"', "passed=True, value=float('nan')", "passed=True, cost='1'"])
def test_a_malformed_result_is_a_scorer_error(project, site, fields):
    replace_text(site / "goldgate_acme/scorers.py", "passed=sentence_count <= value", fields)
    process = project.run_cli("run", "acme.yaml")
    assert process.returncode == 100 and "1 scorer error" in process.stdout


def test_the_gate_compares_nothing_after_a_scorers_package_is_upgraded(project, site):
    assert project.run_cli("baseline", "acme.yaml").returncode == 0
    replace_text(get_metadata_path(site, "METADATA"), "Version: 1.0", "Version: 1.1")
    process = project.run_cli("gate", "acme.yaml")
    assert process.returncode == 101 and "goldgate rescore" in process.stdout


def test_a_warehouse_supplies_goldens_and_reports_a_missing_run(project, site):
    project.write("archive/support-v1.json", [{"id": "a", "input": {"text": "a"}, "expected": "b"}])
    project.write_suite(tests=[], goldens="archive:support", checks=[{"type": "equals"}])
    assert 'expected "b", got "a"' in project.run_cli("run").stdout
    assert project.run_cli("gate", "--baseline", "archive@absent").returncode == 101
    project.write_suite(tests=[], goldens="archive:absent", checks=[{"type": "equals"}])
    process = project.run_cli("run")
    assert process.returncode == 1 and "`goldgate-acme`" in process.stderr and "FileNotFoundError" in process.stderr


def test_a_failed_command_leaves_no_earlier_plugin_report(project, site):
    assert project.run_cli("run", "acme.yaml", "-o", "results.tap").returncode == 0
    replace_text(site / "goldgate_acme/exporters.py", "list(run.results())", "1 / 0")
    process = project.run_cli("run", "acme.yaml", "-o", "results.tap")
    assert process.returncode == 1 and "ZeroDivisionError" in process.stderr
    assert (project.directory / "results.tap").read_text().startswith("NO VERDICT")


def test_a_broken_plugin_fails_only_the_suites_that_use_it(project, site):
    (site / "goldgate_acme/__init__.py").write_text("import absent_dependency")
    project.write_suite()
    assert project.run_cli("run").returncode == 0
    process = project.run_cli("run", "acme.yaml")
    assert process.returncode == 1 and "absent_dependency" in process.stderr and "Traceback" not in process.stderr


@pytest.mark.parametrize(
    ("name", "taken_name"), [("max-sentences", "equals"), ("acme", "openai"), ("tap", "xml"), ("archive", "bigquery")]
)
def test_a_duplicate_name_is_refused(project, site, name, taken_name):
    replace_text(get_metadata_path(site, "entry_points.txt"), f"\n{name} =", f"\n{taken_name} =")
    project.write_suite()
    arguments = ["gate", "--baseline", "bigquery"] if name == "archive" else ["run", "-o", "results.xml"]
    process = project.run_cli(*arguments)
    assert process.returncode == 1 and f"`{taken_name} = goldgate_acme" in process.stderr


def test_a_scorer_cannot_replace_a_builtin(project, site):
    replace_text(site / "goldgate_acme/scorers.py", '@scorer("max-sentences")', '@scorer("equals")')
    process = project.run_cli("run", "acme.yaml")
    assert process.returncode == 1 and "`equals` is already registered" in process.stderr


def test_a_value_that_the_factory_binds_is_part_of_the_cache_key(project, site):
    replace_text(site / "goldgate_acme/providers.py", 'config.get("greeting", "Hello")', 'open("greeting.txt").read()')
    project.write_suite(providers=[{"id": "acme:small", "cache": True}], checks=[{"type": "contains", "value": "Hi"}])
    project.write("greeting.txt", "Hi")
    assert project.run_cli("run").returncode == 0
    project.write("greeting.txt", "Bye")
    assert project.run_cli("run").returncode == 100


@pytest.mark.parametrize(
    ("module", "statement", "exit_code"),
    [
        ("scorers", "from goldgate import", 1),
        ("scorers", "    sentence_count = sum", 100),
        ("providers", "    greeting = ", 1),
        ("exporters", "    results = ", 1),
    ],
)
def test_system_exit_in_a_plugin_is_an_error(project, site, module, statement, exit_code):
    indent = statement.removesuffix(statement.lstrip())
    replace_text(site / f"goldgate_acme/{module}.py", statement, f"{indent}raise SystemExit\n{statement}")
    process = project.run_cli("run", "acme.yaml", "-o", "results.tap")
    assert process.returncode == exit_code and "SystemExit" in process.stdout + process.stderr


@pytest.mark.parametrize(
    "result",
    ["None", "name, 1, []", "name, None, []", "name, version, [1]", "name, version, (exit() for _ in 'a')"],
)
def test_malformed_goldens_from_a_warehouse_are_rejected(project, site, result):
    project.write("site-packages/goldgate_acme/warehouse.py", f"def read_goldens(name, version, *_): return {result}")
    project.write_suite(goldens="archive:support")
    process = project.run_cli("run")
    assert process.returncode == 1 and "archive" in process.stderr and "Traceback" not in process.stderr
    assert project.run_cli("runs").returncode == 0


def test_an_async_exporter_is_rejected(project, site):
    replace_text(site / "goldgate_acme/exporters.py", "def write_tap", "async def write_tap")
    process = project.run_cli("run", "acme.yaml", "-o", "results.tap")
    assert process.returncode == 1 and "without `async`" in process.stderr


def test_a_duplicate_exporter_leaves_no_earlier_report(project, site):
    arguments = ["run", "acme.yaml", "-o", "results.tap", "-o", "results.xml"]
    assert project.run_cli(*arguments).returncode == 0
    replace_text(get_metadata_path(site, "entry_points.txt"), "\ntap =", "\ntap = other:write\ntap =")
    assert project.run_cli(*arguments).returncode == 1
    assert all("NO VERDICT" in (project.directory / name).read_text() for name in ("results.tap", "results.xml"))


@pytest.mark.parametrize("flag", ["-o", "--save"])
def test_the_gate_does_not_replace_the_file_of_a_warehouse_baseline(project, site, flag):
    assert project.run_cli("run", "acme.yaml", "-o", "archive/v7.jsonl").returncode == 0
    path = project.directory / "archive/v7.jsonl"
    content = path.read_bytes()
    assert project.run_cli("gate", "acme.yaml", "--baseline", "archive@v7", flag, "archive/v7.jsonl").returncode == 1
    assert path.read_bytes() == content
