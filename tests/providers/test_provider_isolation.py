"""Providers and checks do not share workers or cached outputs across environments or directories."""

import sys

import pytest

from tests.support.project import get_outputs

TRANSFORMS = {"python": "file://transform.py", "javascript": "process.env.NAME"}


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize("language", TRANSFORMS)
def test_shared_transform_uses_each_environment(project, language):
    project.write("transform.py", "import os\ndef get_transform(output, context): return os.environ['NAME']")
    provider = {"id": "echo", "transform": TRANSFORMS[language]}
    providers = [provider | {"env": {"NAME": "one"}}, provider | {"env": {"NAME": "two"}}, provider]
    assert get_outputs(project.run_results(providers=providers, env={"NAME": "suite"})) == ["one", "two", "suite"]


def test_provider_environment_selects_interpreter(project):
    project.write("wrapper", f'#!/bin/sh\nNAME=wrapped exec {sys.executable} "$@"').chmod(0o755)
    project.write("app.py", "import os\ndef call_api(prompt): return os.environ.get('NAME', 'default')")
    providers = [{"id": "file://app.py", "env": {"GOLDGATE_PYTHON": "./wrapper"}}, "file://app.py"]
    assert get_outputs(project.run_results(providers=providers, env={"NAME": "default"})) == ["wrapped", "default"]


def test_output_cache_is_keyed_by_environment(project):
    project.write("app.sh", "echo $NAME")
    results = [
        project.run_result(providers=[{"id": "exec: sh app.sh", "cache": True, "env": {"NAME": name}}])
        for name in ("one", "two", "one")
    ]
    assert get_outputs(results) == ["one", "two", "one"]
    assert [result.output.cached for result in results] == [False, False, True]


def test_checks_import_modules_from_their_own_directory(project):
    for directory, verdict in (("lenient", True), ("strict", False)):
        project.write(f"{directory}/rules.py", f"VERDICT = {verdict}")
        project.write(f"{directory}/check.py", "import rules\ndef get_assert(output, context): return rules.VERDICT")
    checks = [{"type": "python", "value": f"file://{directory}/check.py"} for directory in ("lenient", "strict")]
    assert [score.passed for score in project.run_result(checks=checks).verdict.scores] == [True, False]
