"""Golden sets: released versions never change, and every supported file format is read."""

import datetime
import json
import shutil
import subprocess

import openpyxl
import pytest

import goldgate
from goldgate import golden_sets
from tests.support.project import get_statuses

CSV = """
    golden_id,category,difficulty,input,expected_output,source
    a,billing,easy,one,one,production
    b,billing,Edge Case,two,two,expert
    c,refunds,hard,three,wrong,synthetic
"""
WORKING_FILE = "goldens/support/cases.csv"


@pytest.fixture
def released_project(project):
    golden_sets.import_file(project.write("cases.csv", CSV), "support")
    write_suite(project, "support")
    return project


def write_suite(project, name):
    suite = {"providers": ["echo"], "goldens": name, "defaultTest": {"assert": [{"type": "equals"}]}}
    project.write("goldgate.yaml", suite)


def replace_in_file(project, old, new, name=WORKING_FILE):
    path = project.directory / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_run_records_the_golden_version(released_project):
    run = released_project.run()
    assert [(result.case.id, result.case.difficulty, result.status) for result in run.results()] == [
        ("a", "easy", "passed"),
        ("b", "edge_case", "passed"),
        ("c", "hard", "failed"),
    ]
    assert (run.info.suites[0].goldens, run.info.suites[0].golden_version) == ("support", "v1.0")
    first = golden_sets.read("support")[0]
    assert (first.version, first.metadata, first.is_active) == ("v1.0", {"source": "production"}, True)
    assert datetime.datetime.fromisoformat(first.created_at).tzinfo


@pytest.mark.parametrize("name", [WORKING_FILE, "goldens/support/versions/v1.0.jsonl"])
@pytest.mark.slow
def test_unreleased_edit_is_detected_in_a_fresh_clone(released_project, monkeypatch, name):
    replace_in_file(released_project, "wrong", "three", name)
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "."], ["clone", ".", "clone"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    monkeypatch.chdir("clone")
    for command in (["run"], ["goldens", "check"]):
        completed = released_project.run_cli(*command)
        assert (completed.returncode, "goldgate goldens bump support" in completed.stderr) == (1, True)


def test_reformatted_file_is_not_an_edit(released_project):
    path = released_project.directory / WORKING_FILE
    header, *rows = path.read_text().replace(",", ";").splitlines()
    path.write_bytes("\r\n".join([header.upper(), *reversed(rows), ""]).encode("utf-8-sig"))
    release = released_project.directory / "goldens/support/versions/v1.0.jsonl"
    release.write_bytes(release.read_bytes().replace(b"\n", b"\r\n"))
    assert released_project.run().summary.overall.total == 3


@pytest.mark.slow
def test_old_versions_run_and_retired_goldens_keep_their_history(released_project):
    replace_in_file(released_project, "wrong", "three")
    replace_in_file(released_project, "b,billing,Edge Case,two,two,expert", "d,billing,easy,four,four,expert")
    changes = golden_sets.diff("support")
    assert (changes.added, changes.retired) == (["d"], ["b"])
    assert changes.changed == {"c": {"expected_output": ("wrong", "three")}}
    assert "v1.1" in released_project.run_cli("goldens", "bump", "support", "-m", "fix c").stdout
    assert golden_sets.diff("support", "v1.0", "v1.1").retired == ["b"]
    assert {result.case.id: result.status for result in released_project.run().results()} == dict.fromkeys(
        "acd", "passed"
    )
    assert [(golden.version, golden.is_active) for golden in golden_sets.history("support", "b")] == [
        ("v1.0", True),
        ("v1.1", False),
    ]
    write_suite(released_project, "support@v1.0")
    assert [result.status for result in released_project.run().results()] == ["passed", "passed", "failed"]
    assert "fix c" in released_project.run_cli("goldens", "list").stdout
    assert "wrong" in released_project.run_cli("goldens", "show", "support", "c").stdout
    assert "Retired: 1 golden" in released_project.run_cli("goldens", "diff", "support", "1.0", "1.1").stdout


def test_version_cannot_be_released_twice(released_project):
    with pytest.raises(goldgate.SuiteError, match="nothing has changed"):
        golden_sets.bump("support")
    replace_in_file(released_project, "wrong", "three")
    with pytest.raises(goldgate.SuiteError, match="never changes"):
        golden_sets.bump("support", version="1.0")
    assert golden_sets.bump("support", major=True)[0].version == "v2.0"


@pytest.mark.parametrize(
    ("name", "message"), [("suport", "support"), ("support@v3", "It has v1.0"), ("support@new", "not a version")]
)
def test_unknown_set_or_version_is_rejected(released_project, name, message):
    write_suite(released_project, name)
    assert message in released_project.get_run_error()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,x,easy,again,y,1", "the id `a` is also at"),
        ("z,x,hardish,text,y,1", "`hardish` is not a difficulty"),
        ("z,x,easy,,y,1", "no input"),
        ("z,x,easy,text,y,-1", "not a number above 0"),
        ("z,x,easy,{'a': 1},y,1", "looks like JSON"),
        ("z,x,easy", "cells"),
    ],
)
@pytest.mark.slow
def test_invalid_row_aborts_the_import_with_its_location(project, row, message):
    project.write("new.csv", f"id,category,difficulty,input,expected,weight\na,x,easy,fine,y,1\n{row}\n")
    completed = project.run_cli("goldens", "import", "new.csv", "--name", "fresh")
    assert (completed.returncode, "new.csv:3" in completed.stderr, message in completed.stderr) == (1, True, True), (
        completed.stderr
    )
    assert not (project.directory / "goldens").exists()


def test_workbook_with_title_row_and_mapped_columns_is_imported(project):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    for row in (
        ["Support questions, reviewed in March"],
        [],
        ["Ticket", "Question", "Right Answer", "Difficulty", "Weight", "Created At", "Is Active", "Reviewer"],
        [101, "Refund?", 30, "EASY", 2, datetime.date(2026, 3, 4), True, "team"],
        [],
        ["007", '{"plan": "pro"}', "no", "edge-case", None, "4 March 2026", "No", None],
    ):
        sheet.append(row)
    workbook.save("review.xlsx")
    column_options = [f"--column={pair}" for pair in ("id=Ticket", "input=question", "expected=right answer")]
    assert project.run_cli("goldens", "import", "review.xlsx", "--name", "s", *column_options).returncode == 0
    assert [
        (
            golden.golden_id,
            golden.input,
            golden.expected_output,
            golden.difficulty,
            golden.metadata,
            golden.created_at[:10],
            golden.is_active,
        )
        for golden in golden_sets.read("s")
    ] == [
        ("101", "Refund?", "30", "easy", {"weight": 2, "Reviewer": "team"}, "2026-03-04", True),
        ("007", {"plan": "pro"}, "no", "edge_case", {}, "2026-03-04", False),
    ]
    assert not golden_sets.diff("s")


NOTES = [["From", "On"], ["a", "b"]]
CASES = [["id", "input"], ["a", "x"]]
OTHERS = [["q", "a"], ["x", "y"], ["z", "w"]]


@pytest.mark.parametrize(
    ("sheets", "expected_count"),
    [([NOTES, CASES], 1), ([CASES, OTHERS], 1), ([OTHERS, NOTES], 2), ([NOTES, OTHERS], None), ([CASES, CASES], None)],
)
def test_case_sheet_is_selected_or_reported_as_ambiguous(project, sheets, expected_count):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save("book.xlsx")
    if expected_count:
        assert golden_sets.import_file("book.xlsx", "s")[0].goldens == expected_count
    else:
        with pytest.raises(goldgate.SuiteError, match="`Sheet1` and `Sheet2` could both"):
            golden_sets.import_file("book.xlsx", "s")


def test_test_cases_are_loaded_from_a_workbook(project):
    workbook = openpyxl.Workbook()
    for row in (["text", "__expected"], ["a", "contains: a"], [7, "8"]):
        workbook.active.append(row)
    workbook.save("tests.xlsx")
    assert get_statuses(project.run_results(tests="file://tests.xlsx", defaultTest={})) == ["passed", "failed"]


@pytest.mark.parametrize("extension", ["jsonl", "json", "yaml", "csv", "xlsx"])
def test_export_round_trips(project, extension):
    values = [
        "=1+1",
        "-5",
        "no",
        "007",
        'a,"b"\nc',
        {"k": [1, None]},
        '{"k": 1}',
        30,
        1.5,
        True,
        " pad ",
        '"q"',
        "[1]",
        {},
    ]
    rows = [{"id": f"g{index}", "input": value or "x", "expected": value} for index, value in enumerate(values)]
    rows += [{"id": "t", "input": "é", "expected_tool_calls": [{"name": "f"}], "weight": 3, "is_active": False}]
    golden_sets.import_file(project.write("in.json", rows), "one")
    golden_sets.export("one", f"out.{extension}")
    golden_sets.import_file(f"out.{extension}", "two")
    assert golden_sets.read("two") == golden_sets.read("one")


def test_exported_cell_is_never_a_formula(project):
    golden_sets.import_file(project.write("in.json", [{"id": "a", "input": "=1+1"}]), "one")
    for extension in ("csv", "xlsx"):
        golden_sets.export("one", f"out.{extension}")
    assert ",'=1+1," in (project.directory / "out.csv").read_text()
    assert {cell.data_type for cell in openpyxl.load_workbook("out.xlsx").active[2] if cell.value} == {"s"}


def test_import_of_a_new_file_requires_edits_to_be_released(released_project):
    released_project.write("more.jsonl", '{"id": "d", "input": "four"}\n')
    replace_in_file(released_project, "wrong", "three")
    with pytest.raises(goldgate.SuiteError, match="not released"):
        golden_sets.import_file("more.jsonl", "support")
    golden_sets.bump("support")
    assert golden_sets.import_file("more.jsonl", "support")[0].goldens == 4
    shutil.copy("more.jsonl", "only.jsonl")
    with pytest.warns(UserWarning, match="--replace retires 3 goldens: a, b, c"):
        assert golden_sets.import_file("only.jsonl", "support", replace=True)[1].retired == ["a", "b", "c"]


def test_weights_apply_to_scores(released_project):
    rows = [{"input": "x", "expected": "x", "metadata": {"weight": 3}}, {"input": "y", "expected": "z"}]
    golden_sets.import_file(released_project.write("w.json", rows), "weighted")
    write_suite(released_project, "weighted")
    overall = released_project.run().summary.overall
    assert (overall.pass_rate, overall.mean_score, overall.passed, overall.total) == (0.75, 0.75, 1, 2)


def test_check_reports_each_concern(released_project):
    replace_in_file(released_project, "c,refunds", "d,billing,easy, ONE ,other,synthetic\nc,refunds")
    golden_sets.bump("support")
    released_project.run()
    health = json.loads(released_project.run_cli("goldens", "check", "support", "--json").stdout)
    assert {concern["kind"]: concern["goldens"] for concern in health["concerns"]} == {
        "size": [],
        "thin": [],
        "edge_cases": [],
        "duplicates": ["a", "d"],
        "never_passed": ["d", "c"],
        "sources": [],
    }
    assert [(category["name"], category["smallest_drop"]) for category in health["categories"]] == [
        ("billing", 1 / 3),
        ("refunds", 1),
    ]
    assert "25% real traffic (guide: 60%)" in released_project.run_cli("goldens", "check").stdout


def test_healthy_set_has_no_concerns_until_it_is_too_easy(project):
    sources = ["production"] * 10 + ["predecessor system"] * 2 + ["expert"] * 5 + ["synthetic"] * 3
    rows = [
        {"input": f"{index}", "expected": f"{index}", "difficulty": "edge_case", "source": sources[index % 20]}
        for index in range(60)
    ]
    golden_sets.import_file(project.write("rows.json", rows), "s")
    assert golden_sets.check("s").concerns == []
    write_suite(project, "s")
    project.run()
    assert [concern.kind for concern in golden_sets.check("s").concerns] == ["too_easy"]


@pytest.mark.slow
def test_column_mappings_accumulate_across_imports(project):
    project.write("sheet.csv", "ID,Question,Right answer\n1,Why?,Because\n")
    arguments = "goldens", "import", "sheet.csv", "--name", "s"
    assert "The input consists of Question, Right answer." in project.run_cli(*arguments, "--no-expected").stdout
    project.run_cli(*arguments, "--column", "expected=right answer")
    project.run_cli(*arguments, "--column", "input=Question")
    assert [(golden.input, golden.expected_output) for golden in golden_sets.read("s")] == [("Why?", "Because")]
    project.write("sheet.csv", "ID,input,Answer\n1,Why?,So\n")
    project.run_cli(*arguments, "--column", "expected=Answer")
    assert [(golden.input, golden.expected_output) for golden in golden_sets.read("s")] == [("Why?", "So")]


def test_reimport_keeps_category_spelling(project):
    first = project.write("a.csv", "id,category,input\n1,refunds,one\n")
    golden_sets.import_file(first, "s")
    golden_sets.import_file(project.write("b.csv", "id,category,input\n2,REFUNDS,two\n"), "s")
    golden_sets.import_file(project.write("a.csv", first.read_text() + "3,refunds,three\n"), "s")
    assert {golden.category for golden in golden_sets.read("s")} == {"refunds"}
