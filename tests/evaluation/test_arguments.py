"""Single values for collections, invalid enum values and numbers, and run references that a file could shadow."""

import math
from pathlib import Path

import pytest

import goldgate
from goldgate import Case, Overrides, Selection, Suite
from tests.support.project import get_outputs, make_cases


@pytest.mark.parametrize("path_type", [str, Path])
def test_single_value_is_accepted_for_a_collection(project, path_type):
    project.write("custom.env", "GREETING=hello")
    project.write("prompt.txt", "{{ env.GREETING }} {{ text }}")
    project.write("tests.json", make_cases("world"))
    project.write_suite()
    overrides = Overrides(prompts=path_type("prompt.txt"), providers="echo", tests=path_type("tests.json"))
    run = project.run(outputs=path_type("out.json"), tags="v8", env_files=path_type("custom.env"), overrides=overrides)
    assert (run.info.tags, get_outputs(run.results())) == (("v8",), ["hello world"])
    assert goldgate.load("out.json").id == run.id
    selection = Selection(failing=path_type("out.json"), statuses="passed")
    rerun = project.run(select=selection, overrides=overrides, env_files="custom.env")
    assert rerun.summary.overall.total == 1


@pytest.mark.parametrize("case", [{"input": "a", "expected": "a"}, Case({"input": "a"}, "a")])
def test_suite_takes_one_case(project, case):
    assert get_outputs(project.run(Suite(cases=case, targets="echo", checks="equals")).results()) == ["a"]


def test_misspelt_status_is_rejected_with_a_suggestion(project):
    project.write_suite()
    with pytest.raises(goldgate.SuiteError, match="Did you mean `failed`"):
        project.run().results("fail")
    assert "Did you mean `failed`" in project.get_run_error(select=Selection(failing="last", statuses=["fail"]))


@pytest.mark.parametrize("value", [math.nan, math.inf, -1])
def test_invalid_numbers_are_rejected(project, value):
    project.write_suite()
    run = project.run()
    for name in ("max_cost", "timeout", "repeat", "concurrency"):
        assert f"`{name}`" in project.get_run_error(**{name: value})
    assert "`delay_ms`" in project.get_run_error(overrides=Overrides(delay_ms=value))
    assert "`first`" in project.get_run_error(select=Selection(first=value))
    for function, name in [
        (goldgate.gate, "budget"),
        (goldgate.runs, "limit"),
        (run.report, "failures"),
        (goldgate.traces.list_traces, "limit"),
        (goldgate.traces.rank, "limit"),
        (goldgate.traces.coverage, "limit"),
    ]:
        with pytest.raises(goldgate.SuiteError, match=f"`{name}` must be an integer"):
            function(**{name: value})


@pytest.mark.parametrize("create", [Path.touch, Path.mkdir])
def test_file_does_not_shadow_a_stored_run(project, create):
    project.write_suite(tests=make_cases("a", ""))
    first = project.run(tags="baseline")
    second = project.run()
    expected = {"last": second, "previous": first, "baseline": first, first.id: first, second.id[:8]: second}
    for name, run in expected.items():
        create(Path(name))
        assert goldgate.load(name).id == run.id
    assert goldgate.compare("previous:echo", "last:echo").baseline == first.id
    assert project.run(select=Selection(failing="last")).info.selection.failing == second.id
    assert goldgate.gate().baseline == first.id


def test_file_without_an_extension_can_still_be_loaded(project):
    project.write_suite()
    exported = project.run(outputs="exported.json")
    project.run()
    for name in ("last", "snapshot"):
        Path("exported.json").copy(name)
    assert {goldgate.load(name).id for name in ("./last", Path("last"), "snapshot")} == {exported.id}


def test_directory_does_not_shadow_the_tag_of_a_flag(project):
    project.write_suite()
    tagged = project.run(tags="v1.2")
    project.run()
    Path("v1.2").mkdir()
    assert tagged.id in project.run_cli("run", "--resume", "v1.2").stdout
