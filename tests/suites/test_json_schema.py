"""The JSON Schema agrees with Goldgate's own validation. Another implementation, `jsonschema`, applies it."""

import json
import re

import jsonschema
import pytest

from goldgate.formats import record_files, yaml12
from goldgate.scorers.registry import list_scorers
from goldgate.suites.discovery import find_suites
from goldgate.suites.json_schema import build_suite_schema
from tests.support.project import ROOT, get_shared_path

SCHEMA = build_suite_schema()
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
SUITE = {"prompts": ["{{text}}"], "providers": ["echo"], "tests": [{"vars": {"text": "a"}, "expected": "a"}]}
SUITE["defaultTest"] = {"assert": [{"type": "equals"}]}


def list_schema_errors(suite):
    return [f"{error.json_path}: {error.message[:200]}" for error in VALIDATOR.iter_errors(suite)]


def find_invalid_files(paths):
    return {str(path): errors for path in paths if (errors := list_schema_errors(record_files.read_document(path)))}


def make_default_test(check):
    return {"defaultTest": {"assert": [check]}}


def test_schema_is_valid_and_describes_every_key_and_scorer():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    for name, record in {"suite": SCHEMA, **SCHEMA["definitions"]}.items():
        undescribed_keys = [
            key for key, property_schema in record["properties"].items() if not property_schema.get("description")
        ]
        assert not undescribed_keys, f"describe these keys of {name} in suites/descriptions.yaml"
    assert {*list_scorers(), "not-contains"} <= set(
        SCHEMA["definitions"]["Check"]["properties"]["type"]["anyOf"][0]["enum"]
    )


def test_reference_suites_match_the_schema():
    paths = sorted(get_shared_path("promptfoo-cases").glob("*/promptfooconfig.*"))
    assert len(paths) >= 35
    assert find_invalid_files(paths) == {}


def test_bundled_suites_match_the_schema():
    directories = [ROOT / "src/goldgate/suites/starters", *ROOT.glob("examples")]
    paths = [path for directory in directories for path in find_suites(directory)]
    assert find_invalid_files(paths) == {}


def test_documented_suites_match_the_schema():
    validated_count = 0
    # The suite in plugins.md needs its plugin, which tests/distribution/test_plugins.py installs.
    pages = [page for page in (ROOT / "docs").rglob("*.md") if page.name != "plugins.md"]
    for page in [ROOT / "README.md", *pages]:
        for block in re.findall(r"(?ms)^```yaml\n(.*?)^```", page.read_text(encoding="utf-8")):
            document = yaml12.parse_yaml(block)
            document = {"defaultTest": document} if "assert" in document else document
            if isinstance(document, dict) and document.keys() & {
                "providers",
                "defaultTest",
                "gate",
                "dataset",
                "tests",
            }:
                assert list_schema_errors(document) == [], page.name
                validated_count += 1
    assert validated_count > 10


@pytest.mark.parametrize(
    "keys",
    [
        {"defaultTests": {}},
        {"tests": [{"vars": {"text": "a"}, "asserts": []}]},
        {"tests": [{"turns": [{"usr": "a"}]}]},
        {"tests": [{"options": {"transfrom": "output"}}]},
        {"tests": [{"path": "file://make.py", "confg": {}}]},
        {"scenarios": [{"config": [{"var": {}}]}]},
        {"prompts": [{"raw": "a", "lable": "b"}]},
        {"providers": [{"id": "echo", "lable": "b"}]},
        {"providers": [{"idd": "echo"}]},
        {"providers": [{"id": "openai:test", "config": {"temprature": 0}}]},
        {"providers": [{"id": "http://127.0.0.1:9", "config": {"transformRespons": "json"}}]},
        {"dataset": {"path": "rows.csv", "columns": {"expectd": "a"}}},
        {"gate": {"categories": {"a": {"maxDorp": 0.1}}}},
        {"gate": {"maxDrop": 3}},
        {"evaluateOptions": {"repeat": "often"}},
        make_default_test({"type": "contians", "value": "a"}),
        make_default_test({"value": "a"}),
        make_default_test({"type": "not-max-score"}),
        make_default_test({"type": "equals", "vaule": "a"}),
        make_default_test({"type": "json-match", "config": {"tolerence": 1}}),
        make_default_test({"type": "assert-set", "assert": [{"type": "equal"}]}),
    ],
    ids=json.dumps,
)
def test_schema_and_loader_reject_the_same_suites(project, keys):
    assert list_schema_errors(SUITE | keys)
    project.write("goldgate.yaml", SUITE | keys)
    assert project.get_run_error()


@pytest.mark.parametrize(
    "keys",
    [
        {"x-checks": [{"type": "equals"}], "defaultTest": {"assert": {"$ref": "#/x-checks"}}},
        {"evaluateOptions": {"repeat": "2", "cache": "false"}, "sharing": False},
        {"providers": [{"echo": {"label": "b"}}], "prompts": {"{{text}}": "label"}},
        {"providers": "echo", "prompts": "{{text}}"},
        {"tests": {"vars": {"text": "a"}, "expected": "a", "options": {"temperature": 0}}},
        make_default_test({"type": "python", "value": "3", "range": [1, 5], "config": {"anything": 1}}),
    ],
    ids=json.dumps,
)
def test_schema_and_loader_accept_the_same_suites(project, keys):
    assert list_schema_errors(SUITE | keys) == []
    project.write("goldgate.yaml", SUITE | keys)
    assert project.run()


@pytest.mark.slow
def test_starter_references_an_up_to_date_local_schema(project):
    assert project.run_cli("init", "evals").returncode == 0
    first_line = (project.directory / "evals/goldgate.yaml").read_text().splitlines()[0]
    schema_path = (
        project.directory / "evals" / re.fullmatch(r"# yaml-language-server: \$schema=([\w.]+)", first_line)[1]
    )
    assert schema_path.read_text() == project.run_cli("schema").stdout, "run `make docs`"
    assert project.run_cli("run", "evals").returncode == 0
