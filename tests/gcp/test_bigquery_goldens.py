"""Golden sets in BigQuery, against the emulator."""

# ruff: noqa: F811

import json
import shutil

import pytest

from goldgate import GoldgateError, golden_sets
from goldgate.gcp.bigquery.setup import init_dataset, pull_goldens, push_goldens
from tests.support.bigquery_emulator import PROJECT, dataset, emulator, relay  # noqa: F401
from tests.support.project import NoteRecorder, make_error_response

EDGE_CASE_ROWS = [
    {"id": "z", "input": {"b": 1.0, "a": [10**30, None]}, "expected": 30, "expected_tool_calls": []},
    {"id": "a'; --", "input": '{"looks": "like JSON"}', "expected": "30", "category": "naïve `x`", "weight": 2},
    {
        "id": "m",
        "input": "{{ 7 * 7 }}\0\n",
        "expected": False,
        "expected_tool_calls": ["{}", {"name": "f", "arguments": {}}],
    },
    {"id": "r", "input": "retired", "is_active": False, "created_at": "2020-02-03T04:05:06.789Z", "difficulty": "hard"},
]
EXISTING_TABLE_DDL = """CREATE TABLE evals.goldens_contract_review (
    golden_id STRING NOT NULL, version STRING NOT NULL, category STRING, difficulty STRING, input JSON NOT NULL,
    expected_output JSON, expected_tool_calls ARRAY<STRING>, metadata JSON, created_at TIMESTAMP NOT NULL,
    is_active BOOL NOT NULL, owner STRING)"""


def write_goldens_suite(project, name):
    project.write(
        "goldgate.yaml", {"providers": ["echo"], "goldens": name, "defaultTest": {"assert": [{"type": "equals"}]}}
    )


def write_set(project, rows):
    return project.write("goldens/support/cases.jsonl", "\n".join(map(json.dumps, rows)))


@pytest.fixture
def pushed_dataset(project, dataset, relay):
    write_set(project, EDGE_CASE_ROWS)
    golden_sets.bump("support", note="first")
    write_set(project, [*EDGE_CASE_ROWS[1:], {"id": "new", "input": "x", "expected": "x"}])
    golden_sets.bump("support")
    with pytest.raises(GoldgateError, match="run `goldgate bigquery init`"):
        push_goldens("support")
    init_dataset()
    assert push_goldens("support").versions == ["v1.0", "v1.1"]
    return dataset


def insert_rows(dataset, *rows):
    values = ", ".join(
        f"""('{name}', '{version}', 'terms', 'easy', JSON '"{name}"', JSON '"{name}"', ['search'], NULL,
        TIMESTAMP '2025-0{month}-01', {active}, 'legal')"""
        for name, version, month, active in rows
    )
    dataset.run_query(f"INSERT INTO evals.goldens_contract_review VALUES {values}")


@pytest.fixture
def existing_dataset(dataset, relay):
    dataset.client.create_dataset(dataset.name)
    dataset.run_query(EXISTING_TABLE_DDL)
    return dataset


def test_push_and_pull_round_trip_is_lossless(project, pushed_dataset, relay):
    def read_version_files():
        return {path.name: path.read_bytes() for path in project.directory.glob("goldens/support/versions/*")}

    def list_releases():
        return [
            (entry.version, entry.released_at, entry.goldens, entry.hash, entry.note)
            for entry in golden_sets.open_set("support").manifest.versions
        ]

    before = (read_version_files(), list_releases())
    load_count = len(relay.loads)
    assert (push_goldens("support").versions, len(relay.loads), pushed_dataset.count("goldens_support")) == (
        [],
        load_count,
        9,
    )
    shutil.rmtree(project.directory / "goldens")
    assert pull_goldens("support").versions == ["v1.0", "v1.1"]
    assert (read_version_files(), list_releases()) == before
    assert pull_goldens("support").versions == []
    assert not golden_sets.diff("support")
    (row,) = pushed_dataset.run_query("SELECT * FROM evals.goldens_support WHERE golden_id = 'z' AND version = 'v1.0'")
    assert (row["input"]["b"], row["expected_output"], row["is_active"]) == (1, 30, True)


def test_suite_loads_the_same_cases_from_table_and_local_set(project, pushed_dataset):
    def load_cases(name):
        write_goldens_suite(project, name)
        run = project.run()
        return run.info.suites[0].goldens, run.info.suites[0].golden_version, [entry.case for entry in run.results()]

    assert load_cases("bigquery:support") == load_cases("support")
    assert load_cases(f"bigquery:{PROJECT}.{pushed_dataset.name}.goldens_support@1.0") == load_cases("support@v1.0")
    write_goldens_suite(project, "bigquery:support@v3")
    message = project.get_run_error()
    assert "goldgate.yaml:1: " in message
    assert "has no version v3. It has v1.0, v1.1." in message
    write_goldens_suite(project, "bigquery:suport")
    assert "there is no table" in project.get_run_error()


@pytest.mark.parametrize(
    ("edit", "expected_changes"),
    [
        ("UPDATE evals.goldens_support SET expected_output = JSON '30' WHERE golden_id LIKE 'a%'", "1 changed: a'"),
        ("UPDATE evals.goldens_support SET is_active = FALSE WHERE golden_id = 'new'", "1 retired: new"),
        ("DELETE FROM evals.goldens_support WHERE golden_id = 'm' AND version = 'v1.1'", "1 retired: m"),
    ],
)
def test_edit_to_a_released_version_is_detected(project, pushed_dataset, edit, expected_changes):
    pushed_dataset.run_query(edit)
    write_goldens_suite(project, "bigquery:support")
    assert f"has been edited since v1.1 was released ({expected_changes}" in project.get_run_error()
    for sync_goldens in (push_goldens, pull_goldens):
        with pytest.raises(GoldgateError, match="has been edited since"):
            sync_goldens("support")


def test_interrupted_push_is_not_run_and_the_next_push_completes_it(project, pushed_dataset):
    pushed_dataset.run_query("DELETE FROM evals.goldens_support WHERE version = 'v1.1'")
    write_goldens_suite(project, "bigquery:support")
    assert "has no rows of v1.1, which is released" in project.get_run_error()
    assert push_goldens("support").versions == ["v1.1"]
    assert project.run().summary.overall.total == 3


def test_conflicting_versions_never_overwrite_each_other(project, pushed_dataset):
    shutil.rmtree(project.directory / "goldens")
    path = write_set(project, [{"id": "mine", "input": "x"}])
    with pytest.raises(GoldgateError, match="edits that a pull would replace"):
        pull_goldens("support")
    golden_sets.bump("support")
    for sync_goldens in (push_goldens, pull_goldens):
        with pytest.raises(GoldgateError, match=r"v1\.0 of `support` differs from that version in"):
            sync_goldens("support")
    assert ("mine" in path.read_text(), pushed_dataset.count("goldens_support")) == (True, 9)


def test_pull_does_not_revert_an_unpushed_release(project, pushed_dataset):
    shutil.copytree("goldens/support", "other/support")
    write_set(project, [{"id": "theirs", "input": "x"}])
    golden_sets.bump("support", major=True)
    push_goldens("support")
    project.write("other/support/mine.jsonl", '{"id": "mine", "input": "y"}')
    golden_sets.bump("other/support")
    with pytest.raises(GoldgateError, match=r"a pull would revert them \(1 retired: mine"):
        pull_goldens("other/support")
    assert golden_sets.open_set("other/support").latest.version == "v1.2"


def test_existing_table_works_without_modification(project, existing_dataset):
    insert_rows(
        existing_dataset,
        ("a", "1.9", 2, True),
        ("gone", "1.9", 2, True),
        ("a", "1.10", 1, True),
        ("b", "1.10", 1, False),
    )
    before = existing_dataset.run_query("SELECT * FROM evals.goldens_contract_review")
    write_goldens_suite(project, f"bigquery:{existing_dataset.name}.goldens_contract_review")
    run = project.run()
    (case,) = [result.case for result in run.results("passed")]
    assert (run.info.suites[0].golden_version, case.id, case.expected_tool_calls) == ("1.10", "a", ["search"])
    assert any("has no row for 1 golden of 1.9" in note for note in project.notes)
    assert existing_dataset.run_query("SELECT * FROM evals.goldens_contract_review") == before

    assert pull_goldens("contract_review", watcher=NoteRecorder()).versions == ["1.9", "1.10"]
    path = project.directory / "goldens/contract_review/cases.jsonl"
    path.write_text(path.read_text() + '{"id": "c", "input": "c", "expected": "c"}\n')
    assert golden_sets.bump("contract_review")[1].changed == {}
    assert push_goldens("contract_review").versions == ["v1.11"]
    assert project.run().summary.overall.passed == 2
    insert_rows(existing_dataset, ("late", "1.10", 3, True))
    write_goldens_suite(project, "bigquery:contract_review@1.10")
    assert "edited since 1.10 was released (1 added: late)" in project.get_run_error()


def test_non_numeric_versions_are_ordered_by_date(project, existing_dataset):
    insert_rows(existing_dataset, ("a", "winter", 1, True), ("a", "spring", 4, True), ("b", "spring", 4, True))
    write_goldens_suite(project, "bigquery:contract_review")
    assert project.run().info.suites[0].golden_version == "spring"
    assert pull_goldens("contract_review", watcher=NoteRecorder()).versions == ["v1.0", "v2.0"]
    assert golden_sets.open_set("contract_review").latest.note == "`spring` in BigQuery"


def test_read_only_account_is_told_that_edits_are_not_detected(project, existing_dataset, relay):
    insert_rows(existing_dataset, ("a", "v1", 1, True))
    denied = make_error_response(403, "Access Denied", errors=[{"reason": "accessDenied"}])
    relay.reply = lambda request: (
        denied if request.method == "POST" and "/tables" in request.path else relay.forward(request)
    )
    write_goldens_suite(project, "bigquery:contract_review")
    assert project.run().passed
    assert any("are not detected" in note for note in project.notes)


def test_invalid_rows_are_reported(project, existing_dataset):
    write_goldens_suite(project, "bigquery:contract_review")
    assert "holds no goldens" in project.get_run_error()
    insert_rows(existing_dataset, ("a", "v1", 1, True), ("a", "v1", 2, True))
    assert "golden `a`: two different rows have this id" in project.get_run_error()
    existing_dataset.run_query("CREATE TABLE evals.goldens_other (golden_id STRING, input JSON)")
    write_goldens_suite(project, "bigquery:other")
    assert "lacks the columns version, category" in project.get_run_error()
