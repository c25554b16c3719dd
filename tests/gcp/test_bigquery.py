"""Runs in BigQuery, against the emulator: init, push, baselines and views."""

# ruff: noqa: F811

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest
from msgspec.structs import asdict

import goldgate
from goldgate import GoldgateError
from goldgate.gcp.bigquery.run_sync import list_pushed_runs, push_runs
from goldgate.gcp.bigquery.setup import build_init_sql, diagnose_access, init_dataset
from tests.support.bigquery_emulator import PROJECT, check_sql, dataset, emulator, relay  # noqa: F401
from tests.support.project import DISCONNECT, UNREACHABLE_URL, NoteRecorder, make_chat_response, make_error_response

APP = """
    import os
    def call_api(prompt, options, context):
        if prompt.startswith("crash"):
            return {"error": "down"}
        return {"output": "no" if prompt.startswith(("miss", os.environ.get("BROKEN", "miss"))) else "yes"}
"""
EQUALS_YES = [{"type": "equals", "value": "yes"}]
SPECIAL_TEXT = 'it\'s "x"; DROP TABLE `runs` -- @run_id \\ é'


def make_case(text, category=None, **extra_keys):
    return {"vars": {"text": text}, "category": category, **extra_keys}


def write_support_suite(project, **keys):
    project.write("app.py", APP)
    tests = [make_case(f"{category} {number}", category) for category in ("refunds", "login") for number in range(3)]
    project.write_suite(
        **{"name": "support", "providers": ["file://app.py"], "tests": tests, "checks": EQUALS_YES} | keys
    )


def create_small_run(name="support", **options):
    cases = [{"input": f"{name} {number}", "expected": "yes"} for number in range(4)]
    return goldgate.run(
        goldgate.Suite(name=name, cases=cases, targets=lambda prompt: "yes", checks="equals"), **options
    )


@pytest.fixture
def initialized_dataset(dataset, relay):
    init_dataset()
    relay.requests.clear()
    return dataset


def assert_views_equal(dataset, run):
    counts_getters = {
        "version": lambda variant_summary: {None: variant_summary.overall},
        "category": lambda variant_summary: variant_summary.categories or {"(none)": variant_summary.overall},
        "difficulty": lambda variant_summary: variant_summary.difficulties or {"(none)": variant_summary.overall},
    }
    for grouping, get_counts in counts_getters.items():
        local_counts = {
            (variant_summary.variant.index, name): counts
            for variant_summary in run.summary.variants
            for name, counts in get_counts(variant_summary).items()
        }
        rows = dataset.run_query(f"SELECT * FROM evals.scores_by_{grouping} WHERE run_id = '{run.id}'")
        assert len(rows) == len(local_counts)
        for row in rows:
            expected = asdict(local_counts[row["variant_index"], row.get(grouping)])
            variant = run.info.variants[row["variant_index"]]
            assert {name: row[name] for name in expected} == pytest.approx(expected)
            assert (row["system_version"], row["prompt_version"]) == (variant.system_version, variant.prompt_version)
            assert row["run_verdict"] == run.summary.verdict


def test_init_is_idempotent_and_keeps_existing_data(initialized_dataset):
    push_runs(create_small_run())
    assert {resource.state for resource in init_dataset()} == {"exists"}
    assert initialized_dataset.count("whole_results") == 4
    results = initialized_dataset.client.get_table(f"{initialized_dataset.name}.results")
    assert (results.time_partitioning.field, results.clustering_fields[0]) == ("run_created_at", "run_id")


def test_init_does_not_modify_resources_it_did_not_create(dataset):
    dataset.client.create_dataset(dataset.name)
    dataset.run_query("CREATE VIEW evals.regression_alerts AS SELECT 7 AS theirs")
    assert [resource.name for resource in init_dataset() if resource.state == "name taken"] == ["regression_alerts"]
    assert dataset.run_query("SELECT * FROM evals.regression_alerts") == [{"theirs": 7}]
    dataset.run_query("DROP TABLE evals.runs")
    dataset.run_query("CREATE TABLE evals.runs (miles INT64)")
    with pytest.raises(GoldgateError, match=r"runs` lacks the columns run_id, .* was not modified"):
        init_dataset()


def test_dry_run_sql_needs_no_server_and_creates_a_working_dataset(project, dataset):
    process = project.run_cli(
        "bigquery", "init", "--dry-run", "--location", "US", env={"GOLDGATE_BIGQUERY_ENDPOINT": UNREACHABLE_URL}
    )
    statements = process.stdout.strip().removesuffix(";").split(";\n\n")
    assert (process.returncode, statements) == (0, build_init_sql(location="US"))
    assert "PARTITION BY DATE(run_created_at)\nCLUSTER BY run_id" in process.stdout
    dataset.client.create_dataset(dataset.name)
    for statement in statements:
        check_sql(statement)
    for statement in statements[1:]:
        dataset.client.query(statement).result()
    run = create_small_run()
    push_runs(run)
    assert_views_equal(dataset, run)


@pytest.mark.parametrize("name", ["a`; DROP TABLE x; --", "my-data", "UPPER.evals", "a.b.c", "p.", "evals\nx"])
def test_invalid_dataset_name_is_rejected_before_sql_is_built(name):
    with pytest.raises(GoldgateError, match=r"is not a valid BigQuery dataset name|is not a valid project id"):
        build_init_sql(dataset=name)


@pytest.mark.slow
def test_missing_gcp_extra_allows_help_and_gives_an_install_hint():
    script = "import sys; sys.modules['google.cloud.bigquery'] = None; from goldgate.cli import main; main()"
    for command, status in (("bigquery --help", 0), ("bigquery push", 1), ("bigquery init", 1), ("show bigquery", 1)):
        process = subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True, text=True)
        assert (process.returncode, "`gcp` extra" in process.stdout + process.stderr) == (status, True)


def test_views_and_fetched_run_equal_the_local_run(project, initialized_dataset, relay):
    failing_checks = {"assert": [{"type": "python", "value": "1 / 0"}]}
    partial_checks = {
        "assert": [{"type": "contains", "value": "zzz", "metric": SPECIAL_TEXT}, *EQUALS_YES],
        "metadata": {"weight": 2.5},
    }
    tests = [
        make_case("fine", SPECIAL_TEXT, difficulty="easy", metadata={"weight": 3}),
        make_case("miss", SPECIAL_TEXT, difficulty="hard"),
        make_case("crash", "login"),
        make_case("unscored", "login", **failing_checks),
        make_case("half", None, **partial_checks),
        make_case("unchecked", "other", options={"disableDefaultAsserts": True}),
    ]
    write_support_suite(project, tests=tests, prompts=["{{text}}", "miss {{text}}"])
    run = project.run(repeat=2, tags=[SPECIAL_TEXT], system_version="v8")
    assert all(
        getattr(run.summary.overall, status)
        for status in ("passed", "failed", "target_error", "scorer_error", "skipped")
    )
    assert [(result.results, result.effect) for result in push_runs(run)] == [(24, "loaded")]
    assert relay.loads == ["results"]
    assert not any(SPECIAL_TEXT in query["query"] or run.id in query["query"] for query in relay.queries)
    assert_views_equal(initialized_dataset, run)
    (row,) = initialized_dataset.run_query(
        "SELECT * FROM evals.results WHERE position = 4 AND variant_index = 0 AND repeat_index = 0"
    )
    assert (row["score_components"], row["overall_score"]) == (
        {SPECIAL_TEXT: 0, "equals": 1, "equals_2": 1},
        pytest.approx(2 / 3),
    )
    fetched = goldgate.load(f"bigquery@{run.id}", home=project.directory / "clean")
    assert (fetched.info, fetched.summary, list(fetched.results())) == (run.info, run.summary, list(run.results()))


def test_push_interrupted_at_any_request_is_atomic_and_completes_once(initialized_dataset, relay):
    push_runs(create_small_run())
    request_count = len(relay.requests)

    def forward_and_drop_response(request):
        relay.forward(request)
        return make_error_response(400)

    for step in range(request_count):
        run = create_small_run()
        relay.script = [relay.forward] * step + [forward_and_drop_response]
        with pytest.raises(GoldgateError, match="Nothing is lost"):
            push_runs(run)
        where_clause = f" WHERE run_id = '{run.id}'"
        assert (
            initialized_dataset.count("runs" + where_clause),
            initialized_dataset.count("whole_results" + where_clause),
        ) in ((0, 0), (1, 4))
        assert [result.run for result in push_runs()] == [run.id]
    assert [initialized_dataset.count(table) for table in ("runs", "results")] == [
        request_count + 1,
        4 * (request_count + 1),
    ]
    assert len(relay.loads) <= request_count + 2  # only an upload that never finished is repeated
    assert [result.effect for result in push_runs(run)] == ["already there"]


def test_load_completed_by_another_machine_is_not_repeated(initialized_dataset, relay, tmp_path):
    run = create_small_run()

    def push_from_another_machine(request):
        if "/upload/" in request.path:
            relay.reply = relay.forward
            push_runs(run, home=tmp_path / "other")
        return relay.forward(request)

    relay.reply = push_from_another_machine
    push_runs(run)
    assert (initialized_dataset.count("results"), initialized_dataset.count("runs"), relay.loads) == (
        4,
        1,
        ["results"] * 2,
    )


def test_concurrent_pushes_write_each_row_once_even_if_job_ids_repeat(dataset, tmp_path):
    init_dataset()
    run = create_small_run()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: push_runs(run, home=tmp_path / str(number)), range(3)))
    assert (dataset.count("results"), dataset.count("whole_results")) == (4, 4)


def test_resumed_run_replaces_its_earlier_push_and_never_the_reverse(project, initialized_dataset, server):
    server.script = [make_chat_response("yes"), make_error_response(401)]
    server.reply = lambda request: make_chat_response("yes")
    write_support_suite(project, providers=[server.model()])
    stopped = project.run(concurrency=1)
    stopped.write("stopped.jsonl")
    with pytest.raises(GoldgateError, match="cannot be the baseline, because it is incomplete"):
        push_runs(stopped, accept=True)
    push_runs(stopped)
    assert stopped.summary.overall.not_run
    assert_views_equal(initialized_dataset, stopped)
    resumed = project.run(resume=True)
    push_runs(resumed)
    assert [result.effect for result in push_runs("stopped.jsonl")] == ["a later state is there"]
    assert (initialized_dataset.count("results"), initialized_dataset.count("runs"), resumed.passed) == (6, 1, True)
    assert_views_equal(initialized_dataset, resumed)


def test_run_with_deleted_rows_is_rejected_until_pushed_again(initialized_dataset):
    run = create_small_run()
    push_runs(run, accept=True)
    initialized_dataset.run_query("DELETE FROM evals.results WHERE position = 3")
    assert initialized_dataset.count("scores_by_version") == 0
    with pytest.raises(GoldgateError, match="is incomplete: it holds 3 of 4 results"):
        goldgate.load("bigquery")
    push_runs(run)
    assert (goldgate.load("bigquery").summary, initialized_dataset.count("results")) == (run.summary, 4)


@pytest.mark.parametrize("outage", [DISCONNECT, make_error_response(503)], ids=["hang-up", "503"])
def test_run_is_queued_during_an_outage_and_keeps_its_acceptance(initialized_dataset, relay, outage):
    relay.reply = outage
    first = create_small_run()
    with pytest.raises(GoldgateError, match=r"cannot be reached.*sends 1 run from here"):
        push_runs(first, accept=True)
    with pytest.raises(GoldgateError, match="cannot be reached"):  # an outage is not reported as a missing baseline
        goldgate.load("bigquery")
    relay.reply = relay.forward
    second = create_small_run()
    assert [(result.run, result.accepted) for result in push_runs(second)] == [(second.id, False), (first.id, True)]
    assert (goldgate.load("bigquery").id, push_runs()) == (first.id, [])


def test_queued_file_that_now_holds_another_run_is_not_pushed(initialized_dataset, relay):
    create_small_run().write("run.jsonl")
    relay.script = [make_error_response(503)]
    with pytest.raises(GoldgateError, match="cannot be reached"):
        push_runs("run.jsonl", accept=True)
    create_small_run().write("run.jsonl")
    notes = NoteRecorder()
    assert (push_runs(watcher=notes), initialized_dataset.count("runs")) == ([], 0)
    assert "no longer exists" in notes.seen[0]


def test_baseline_is_the_last_accepted_run_of_the_same_suite(project, initialized_dataset):
    with pytest.raises(GoldgateError, match="has no accepted run"):
        goldgate.load("bigquery")
    old = create_small_run(tags=["staging"])
    new = create_small_run()
    other = create_small_run("sales")
    for run in (new, old, other):
        push_runs(run, accept=True)
    push_runs(create_small_run(), old)
    names = {"bigquery": other, "bigquery@support": old, "bigquery@staging": old, f"bigquery@{new.id[:-1]}": new}
    assert {name: goldgate.load(name).id for name in names} == {name: run.id for name, run in names.items()}
    write_support_suite(project)
    assert goldgate.gate(baseline="bigquery", watcher=NoteRecorder()).baseline == old.id
    assert [bool(run.accepted_at) for run in list_pushed_runs()] == [False, True, True, True]
    assert create_small_run(tags=["bigquery"]).id == goldgate.load("bigquery").id


def test_alerts_view_has_the_gate_verdict(project, initialized_dataset, monkeypatch):
    write_support_suite(project)
    first_gate = goldgate.gate(baseline="bigquery", watcher=NoteRecorder())
    assert "bigquery push --accept" in first_gate.reasons[0].remedy
    push_runs("last", accept=True)
    assert goldgate.gate(baseline="bigquery", watcher=NoteRecorder())
    push_runs("last")
    monkeypatch.setenv("BROKEN", "refunds 1")
    process = project.run_cli("gate", "--baseline", "bigquery", "-o", "verdict.json", "--save", "run.jsonl")
    assert process.returncode == 100
    with pytest.raises(GoldgateError, match="its gate found a regression"):
        push_runs("last", accept=True)
    with pytest.raises(GoldgateError, match=r"this verdict is for the run \S+, not "):
        push_runs("previous", verdict="verdict.json")
    push_runs("run.jsonl", verdict="verdict.json", home=project.directory / "clean")
    push_runs("run.jsonl", home=project.directory / "clean")
    with pytest.raises(GoldgateError, match="its gate found a regression"):
        push_runs("run.jsonl", accept=True, home=project.directory / "clean")
    assert push_runs(home=project.directory / "clean") == []
    alerts = initialized_dataset.run_query("SELECT * FROM evals.regression_alerts ORDER BY run_created_at, name")
    assert [
        (alert["gate_verdict"], alert["name"], alert["baseline_pass_rate"], alert["pass_rate"]) for alert in alerts
    ] == [
        ("inconclusive", "overall", None, None),
        ("regression", "overall", 1, pytest.approx(5 / 6)),
        ("regression", "refunds", 1, pytest.approx(2 / 3)),
    ]
    verdict = json.loads((project.directory / "verdict.json").read_text())
    assert alerts[-1]["baseline_run_id"] == verdict["baseline"] == first_gate.candidate
    assert verdict["reasons"][0]["message"] in alerts[-1]["gate_reasons"]
    assert initialized_dataset.count("gate_verdicts WHERE gate_verdict = 'pass'") == 3


def test_each_report_view_has_a_looker_studio_link(project, initialized_dataset):
    links = json.loads(project.run_cli("bigquery", "links", "--json").stdout)
    assert len(links) == 5
    for view, link in links.items():
        query = {name: value for name, (value,) in parse_qs(urlsplit(link).query).items()}
        assert (query["ds.projectId"], query["ds.datasetId"], query["ds.tableId"]) == (
            PROJECT,
            initialized_dataset.name,
            view,
        )
        assert initialized_dataset.count(view) == 0


def test_access_diagnostics_report_the_problem_and_remedy(dataset, relay):
    assert [(diagnostic.ok, diagnostic.remedy) for diagnostic in diagnose_access()] == [
        (True, None),
        (False, "Run `goldgate bigquery init`."),
    ]
    init_dataset()
    assert [diagnostic.ok for diagnostic in diagnose_access()] == [True, True]
    relay.script = [make_error_response(403, "Access Denied: Project", errors=[{"reason": "accessDenied"}])]
    (denied,) = diagnose_access()
    assert "Access Denied" in denied.found
    assert "roles/bigquery.jobUser" in denied.remedy
    relay.script = [make_error_response(400, "Query exceeded limit", errors=[{"reason": "bytesBilledLimitExceeded"}])]
    with pytest.raises(GoldgateError, match=r"over 100 GiB.*GOLDGATE_BIGQUERY_MAX_GIB"):
        list_pushed_runs()
    assert not any("authorization" in request.headers for request in relay.requests)
