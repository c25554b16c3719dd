"""The content and access control of the dashboard's pages."""

import html
import json
import re
import sqlite3
from contextlib import closing

import pytest
from statsmodels.stats.proportion import proportion_confint

import goldgate
from goldgate.results.store import schema
from tests.support.browser import start_server
from tests.support.project import UNREACHABLE_URL, make_cases, make_chat_response, make_numbered_cases


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def list_case_names(site, query):
    return re.findall(r'<tr><th><a href="/runs/\w+/cases/\d+">([^<]*)', site.get_page(f"/runs/last?{query}"))


@pytest.mark.slow
def test_empty_pages_suggest_a_command_and_create_no_store(project):
    with start_server(project, command="view") as site:
        for path, command in {"/": "demo", "/runs": "run", "/compare": "run", "/goldens": "goldens import"}.items():
            assert f"goldgate {command}" in site.get_page(path)
        assert "goldgate run" in site.get_page("/label")
        assert site.send_request("/runs/last").status == 404
    assert not (project.directory / ".goldgate/goldgate.db").exists()


@pytest.mark.slow
def test_cross_origin_requests_cannot_read_or_write_the_store(project, site):
    project.write("cases.csv", "id,input\na,1\nb,2\n")
    goldgate.golden_sets.import_file("cases.csv", "set")
    retire = {"id": "a", "action": "retire"}
    for headers in (
        {"Host": "attacker.invalid"},
        {"Host": "localhost.attacker.invalid:80"},
        {"Origin": "http://attacker.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "script"},
    ):
        assert [site.send_request("/goldens/set", form, **headers).status for form in (None, retire)] == [403, 403], (
            headers
        )
    assert site.send_request("/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document").status == 200
    assert (
        site.send_request("/", Host=f"localhost:{site.port}")
        .headers["Content-Security-Policy"]
        .startswith("default-src 'none'")
    )
    assert goldgate.golden_sets.open_set("set").latest.version == "v1.0"
    assert site.send_request("/goldens/set", retire, Origin=site.url).status == 303


@pytest.mark.slow
def test_non_loopback_host_requires_the_token(project):
    with start_server(project, "--host", "0.0.0.0") as site:
        token = site.startup_line.strip().partition("?token=")[2]
        for path in ("/", "/static/style.css", "/metrics", "/?token=wrong", "/?token=", "/?token=%C3%A9"):
            assert site.send_request(path).status == 401
        assert site.send_request("/", Authorization=f"Bearer {token}", Host="evals.example").status == 200
        redirect = site.send_request(f"/runs?q=a&token={token}")
        assert redirect.headers["Location"] == "/runs?q=a"
        assert "HttpOnly" in redirect.headers["Set-Cookie"]
        assert site.send_request("/", Cookie=redirect.headers["Set-Cookie"].partition(";")[0]).status == 200
    assert "16 or more" in project.run_cli("serve", env={"GOLDGATE_TOKEN": "short"}).stderr


@pytest.mark.slow
def test_port_in_use_is_reported(project, site):
    completed = project.run_cli("serve", "--port", site.port)
    assert (completed.returncode, "Choose another --port" in completed.stderr) == (1, True)


@pytest.mark.slow
def test_requests_cannot_read_arbitrary_files_or_run_scripts(project, tmp_path_factory, site):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "cases.csv").write_text("input\nprivate\n")
    project.write("check.py", "def get_assert(output, context):\n    open('ran', 'w').close()\n    return True")
    project.write_suite(checks=[{"type": "python", "value": "file://check.py"}])
    project.run().write(outside / "run.json")
    project.run()
    (project.directory / "ran").unlink()
    (project.directory / "goldens").mkdir()
    (project.directory / "goldens/linked").symlink_to(outside)
    escaped = str(outside).replace("/", "%2F")
    for path in (
        f"/runs/{escaped}%2Frun.json",
        f"/compare?base={escaped}%2Frun.json&new=last",
        f"/label/rate?run={escaped}%2Frun.json",
        f"/goldens/{escaped}",
        "/goldens/linked",
        "/goldens/..",
        "/static/../__init__.py",
        "/static/%2E%2E%2F__init__.py",
    ):
        assert site.send_request(path).status in (403, 404), path
    for path in ("/", "/runs/last", "/runs/last/cases/0", "/compare", "/label", "/label/rate?run=last"):
        site.get_page(path)
    assert not (project.directory / "ran").exists()


@pytest.mark.parametrize("query", ["order=1;DROP", "status=odd", "suite=x", "suite=-1", "suite=9"])
@pytest.mark.slow
def test_invalid_query_renders_the_error_page(project, site, query):
    project.write_suite()
    response = site.send_request(f"/runs/{project.run().id}?{query}")
    assert (response.status in (400, 404), "Request failed" in response.text) == (True, True)


@pytest.mark.slow
def test_the_matrix_is_searched_filtered_sorted_and_paged(project, site):
    texts = {"a": "ÉCOLE 100%", "b": 'say "no"', "c": "output", "d": "no good"}
    tests = [{"description": name, "vars": {"text": text}, "category": name < "c"} for name, text in texts.items()]
    tests = [test | {"category": "early" if test["category"] else "late"} for test in tests]
    checks = [{"type": "not-contains", "value": "no"}, {"type": "not-contains", "value": "!", "metric": "calm"}]
    project.write_suite(prompts=["{{text}}", "{{text}}{{ '!' if text == 'output' }}"], tests=tests, checks=checks)
    project.run()
    expected = {
        "": "bdca",
        "order=best": "acbd",
        "order=suite": "abcd",
        "q=%C3%A9cole": "a",
        "q=say+%22n": "b",
        "q=%25": "a",
        "q=output": "c",
        "status=problems&category=late": "dc",
        "status=mixed": "c",
        "cause=calm": "c",
        "cause=not-contains&q=good": "d",
        "status=target_error": "",
        "page=2": "",
    }
    assert {query: "".join(list_case_names(site, query)) for query in expected} == expected
    assert re.search(r"not-contains 4 .* calm 1 ", extract_text(site.get_page("/runs/last")))
    project.write_suite(
        tests=[{**case, "description": str(index)} for index, case in enumerate(make_numbered_cases(60))]
    )
    project.run()
    assert list_case_names(site, "page=2") == [str(index) for index in range(50, 60)]


@pytest.mark.slow
def test_pass_rate_matches_the_cli_and_interval_counts_cases_not_repeats(project, site):
    tests = [
        {**case, "metadata": {"weight": 3 if index < 5 else 1}} for index, case in enumerate(make_numbered_cases(40))
    ]
    project.write_suite(tests=tests, checks=[{"type": "not-contains", "value": "3"}])
    run = project.run(repeat=3)
    effective_case_count = round(50**2 / (5 * 9 + 35))
    low, high = proportion_confint(run.pass_rate * effective_case_count, effective_case_count, method="wilson")
    assert "70.0%" in str(run)
    for path in ("/", "/runs/last"):
        assert f"70.0% {low:.1%} to {high:.1%} 0.700 120/120" in extract_text(site.get_page(path))


@pytest.mark.slow
def test_overview_alerts_persist_until_the_regression_or_error_is_fixed(project, site):
    def get_alert_titles():
        return re.findall(r'<h2><span class="sign"[^>]*>.</span> ([^<]*)', site.get_page("/"))

    def write_suite(**keys):
        project.write_suite(
            name="s", tests=make_numbered_cases(30), checks=[{"type": "contains", "value": "case"}], **keys
        )

    write_suite()
    project.run(tags=["good"])
    assert get_alert_titles() == []
    write_suite(prompts=["nothing"])
    project.run()
    assert get_alert_titles() == ["Regression in s"]
    goldgate.gate(baseline="good")
    project.run()  # No regression from the previous run, but the gate's alert remains.
    assert get_alert_titles() == ["Regression in s"]
    write_suite()
    goldgate.gate(baseline="good")
    assert get_alert_titles() == []
    write_suite(providers=[{"id": UNREACHABLE_URL, "config": {"body": "{{prompt}}", "maxRetries": 0}}])
    project.run()
    assert get_alert_titles()[0].startswith("The last run of s ")


@pytest.mark.slow
def test_the_chart_marks_a_changed_judge(project, server, site):
    server.reply = lambda request: make_chat_response('{"reason": "thought it over", "pass": true, "score": 1}')
    for model in ("openai:a", "openai:a", "openai:b"):
        project.write_suite(checks=[{"type": "llm-rubric", "value": "Kind", "provider": server.model(model)}])
        project.run()
    assert re.findall(r'<text class="mark"[^>]*>([^<]*)', site.get_page("/")) == ["judge changed"]
    assert re.search(
        "Judge call: openai:b Response .*thought it over", extract_text(site.get_page("/runs/last/cases/0"))
    )


@pytest.mark.slow
def test_a_gate_against_a_baseline_file_keeps_the_diffs(project, site):
    project.write_suite(tests=make_numbered_cases(40), checks=[{"type": "contains", "value": "case"}])
    goldgate.record_baseline(write=False)
    project.write_suite(
        prompts=["{{text|replace('case', 'box')}}"],
        tests=make_numbered_cases(40),
        checks=[{"type": "contains", "value": "case"}],
    )
    assert goldgate.gate().verdict == "regression"
    page = site.get_page("/gates/last?page=2")
    assert "which is not in this store" in page
    assert page.count("<del>case</del>") == page.count("<ins>box</ins>") == 20


@pytest.mark.slow
def test_diff_of_long_outputs_includes_the_first_difference(project):
    for word in ("yes", "no"):
        project.write_suite(
            prompts=["{{text}} " + word],
            tests=make_cases("word " * 5000),
            checks=[{"type": "contains", "value": "yes"}],
        )
        project.run()
    assert project.run_cli("compare", "-o", "diff.html").returncode == 0
    assert re.search("<del>yes</del>.*<ins>no</ins>", (project.directory / "diff.html").read_text(), re.DOTALL)
    project.write("mine.html", "<!doctype html><p>mine")
    assert "would be overwritten" in project.run_cli("compare", "-o", "mine.html").stderr


@pytest.mark.slow
def test_case_page_shows_tool_call_diff_and_conversation(project, site):
    actual_calls = [
        {"name": "find", "arguments": {"id": 2}},
        {"name": "greet", "arguments": {}},
        {"name": "pay", "arguments": {}},
    ]
    expected_calls = [{"name": "find", "arguments": {"id": 1}}, "pay", "close"]
    project.write("a.jsonl", json.dumps({"text": json.dumps(actual_calls), "expected_tool_calls": expected_calls}))
    project.write_suite(dataset="a.jsonl", checks=[{"type": "trajectory-exact-match"}])
    project.run()
    call_statuses = re.findall(r'<th><span class="pill \w+">. ([^<]*)', site.get_page("/runs/last/cases/0"))
    assert call_statuses == ["other arguments", "extra", "as expected", "missing"]
    project.write_suite(tests=[{"turns": make_cases("hello there", "and again")}])
    project.run()
    assert re.search(
        "Conversation Turn 1 .* hello there .* Turn 2 .* and again", extract_text(site.get_page("/runs/last/cases/1"))
    )


@pytest.mark.slow
def test_format_1_store_is_migrated_without_data_loss(project):
    project.write_suite(tests=make_numbered_cases(3))
    run = project.run()
    results, path = list(run.results()), project.directory / ".goldgate/goldgate.db"
    newer = path.rename(path.with_name("newer.db"))
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        schema.apply_migrations(db, "store", schema.MIGRATIONS[:1])
        db.execute("ATTACH ? AS newer", (str(newer),))
        for table in ("runs", "slots", "cases", "trials"):
            db.execute(f"INSERT INTO {table} SELECT * FROM newer.{table}")
    with start_server(project) as site:
        assert "3 passed" in site.get_page("/runs/last")
    assert list(goldgate.load(run.id).results()) == results
