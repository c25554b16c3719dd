"""Run exporters and text layout."""

import csv
import json

import junitparser
import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import goldgate
from goldgate.reports.text_layout import Styler, format_table
from goldgate.results.summary import compute_percentile
from tests.support.project import make_chat_response, make_error_response, make_numbered_cases

SPECIAL_CHARACTERS = '=1+1 <b>&"\x00\x1b]]>\né'


@pytest.fixture
def mixed_run(project, server):
    """Return a stopped run with two repeats that contains every trial status."""
    server.reply = lambda request: (
        {"bad": make_error_response(400), "stop": make_error_response(401)}.get(request.prompt)
        or make_chat_response(request.prompt)
    )
    has_a = {"type": "contains", "value": "a", "metric": "m", "weight": 2}
    checks = {
        "a": [has_a],
        SPECIAL_CHARACTERS: [has_a],
        "bad": [has_a],
        "free": [],
        "x": [{"type": "latency", "threshold": 1}],
        "stop": [has_a],
    }
    tests = [
        {"vars": {"text": text}, "assert": case_checks, "providerOutput": "x" if text == "x" else None}
        for text, case_checks in checks.items()
    ]
    project.write_suite(providers=[server.model(cost=0.001)], tests=tests)
    return project.run(repeat=2, concurrency=1)


def test_json_export_matches_promptfoo_schema(project, mixed_run):
    mixed_run.write("deep/out.json")
    document = json.loads((project.directory / "deep/out.json").read_text())
    report, rows = document["results"], document["results"]["results"]
    assert (document["evalId"], report["version"], [row["testIdx"] for row in rows]) == (
        mixed_run.id,
        3,
        list(range(12)),
    )
    assert [(row["success"], row["failureReason"]) for row in rows[::2]] == [
        (True, 0),
        (False, 1),
        (False, 2),
        (True, 0),
        (False, 2),
        (False, 2),
    ]
    first = rows[0]
    assert (first["response"]["output"], first["prompt"]["raw"], first["vars"], first["namedScores"]) == (
        "a",
        "a",
        {"text": "a"},
        {"m": 1},
    )
    assert first["gradingResult"]["componentResults"][0]["assertion"]["type"] == "contains"
    assert [report["stats"][key] for key in ("successes", "failures", "errors")] == [4, 2, 6]
    assert report["prompts"][0]["metrics"]["namedScores"] == {"m": 4}


@pytest.mark.parametrize("name", ["run.json", "run.jsonl"])
def test_exported_run_round_trips_into_an_empty_store(project, mixed_run, monkeypatch, name):
    assert project.run_cli("export", mixed_run.id, "-o", name).returncode == 0
    monkeypatch.setenv("GOLDGATE_HOME", str(project.directory / "fresh"))
    imported_run = goldgate.load(name)
    assert (imported_run.info, imported_run.summary, list(imported_run.results())) == (
        mixed_run.info,
        mixed_run.summary,
        list(mixed_run.results()),
    )
    assert (
        goldgate.rescore(name, watcher=type("Quiet", (goldgate.Watcher,), {"note": print})()).summary.overall
        == mixed_run.summary.overall
    )


@pytest.mark.parametrize(
    "corrupt",
    [lambda lines: lines[:-1], lambda lines: lines[1:], lambda lines: [*lines[:-1], lines[1]], lambda lines: ["{}"]],
)
def test_run_file_with_missing_results_is_rejected(project, corrupt):
    project.write_suite(tests=make_numbered_cases(3))
    project.run().write("run.jsonl")
    project.write("run.jsonl", "\n".join(corrupt((project.directory / "run.jsonl").read_text().splitlines())))
    with pytest.raises(goldgate.StoreError, match="not a complete Goldgate run"):
        goldgate.load("run.jsonl")


def test_csv_export_escapes_formulas(project, mixed_run):
    mixed_run.write("out.csv")
    with (project.directory / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))[::2]
    assert [row["status"] for row in rows] == ["passed", "failed", "target_error", "skipped", "scorer_error", "not_run"]
    assert (rows[1]["output"], rows[1]["var:text"], rows[1]["metric:m"], rows[1]["cost"]) == (
        f"'{SPECIAL_CHARACTERS}",
        f"'{SPECIAL_CHARACTERS}",
        "0",
        "0.015",
    )


def test_junit_counts_not_run_trials_as_errors(mixed_run):
    mixed_run.write("out.xml")
    (suite,) = junitparser.JUnitXml.fromfile("out.xml")
    declared_counts = suite.tests, suite.failures, suite.errors, suite.skipped
    suite.update_statistics()
    assert declared_counts == (suite.tests, suite.failures, suite.errors, suite.skipped) == (12, 2, 6, 2)
    assert len({case.name for case in suite}) == 12


def test_report_never_overwrites_a_suite_file(project):
    project.write("rows.csv", "text\na")
    project.write_suite(dataset="rows.csv")
    assert "the report would replace it" in project.get_run_error(outputs=["rows.csv"])


@pytest.mark.parametrize(("style", "code"), [("bold", 1), ("dim", 2), ("red", 31), ("green", 32), ("yellow", 33)])
def test_styler_emits_ansi_codes_only_when_enabled(style, code):
    assert Styler(enabled=True)("text", style) == f"\x1b[{code}mtext\x1b[0m"
    assert Styler()("text", style) == "text"


def test_table_aligns_wide_and_combining_characters():
    rows = [["日本", "1"], ["e\u0301", "2"], ["abc", "3"]]
    assert format_table(rows, text_column_count=1) == ["日本  1", "e\u0301     2", "abc   3"]


def test_latency_percentiles_exclude_cached_outputs():
    def timed_target(input):
        return goldgate.Output("a", latency_ms=input) if input else goldgate.Output("a", cached=True)

    latencies = [3, 1, 400, 15, 92, 6, 0]
    usage = goldgate.run(
        goldgate.Suite(cases=[{"input": ms} for ms in latencies], targets=timed_target, checks=lambda output: True)
    ).summary.spend
    assert [usage.latency_p50_ms, usage.latency_p95_ms] == pytest.approx(numpy.percentile(latencies[:-1], [50, 95]))


@settings(derandomize=True, database=None)
@given(st.lists(st.floats(0, 1e6), min_size=1), st.floats(0, 1))
def test_percentile_agrees_with_numpy(values, share):
    assert compute_percentile(sorted(values), share) == pytest.approx(numpy.quantile(values, share), abs=1e-6)
