"""A rescored run spends only what its checks cost, and keeps what its outputs first cost."""

import json

import pytest

import goldgate
from tests.support.project import make_cases


@pytest.fixture
def original_run(project, server):
    provider = server.model(inputCost=0.01, outputCost=0.02)
    project.write_suite(providers=[provider], tests=make_cases("a", "b"), checks=[{"type": "cost", "threshold": 0.1}])
    return project.run()


def test_rescore_reports_no_target_spending(project, original_run):
    assert original_run.summary.spend.cost == pytest.approx(0.4)
    rescored = goldgate.rescore("last", max_cost=0.01, outputs=["report.json", "report.html"])
    for run in (rescored, goldgate.load("report.json")):
        spend = run.summary.spend
        assert (run.info.status, run.info.charged) == ("complete", 0)
        assert (spend.cost, spend.calls, spend.tokens.input) == (0, 0, 0)
        assert spend.answer_cost == pytest.approx(0.4)
    assert "2 stored outputs rescored; cost $0" in str(rescored)
    assert "0 calls, 2 rescored" in (project.directory / "report.html").read_text()
    assert json.loads((project.directory / "report.json").read_text())["results"]["prompts"][0]["metrics"]["cost"] == 0


def test_cost_checks_and_gate_limits_see_the_original_cost(project, server, original_run):
    assert goldgate.rescore(original_run).summary.overall.failed == 2
    project.write_suite(providers=[server.model()], tests=make_cases("a", "b"), gate={"maxCostPerCase": 0.1})
    first = goldgate.rescore(original_run)
    second = goldgate.rescore(original_run)
    assert goldgate.compare(first, second).verdict == "regression"


def test_resume_counts_each_call_once(project, server, original_run):
    stopped = project.run(cache=False, max_cost=0.25, concurrency=1)
    assert (stopped.info.stop_kind, stopped.summary.spend.cost) == ("budget", pytest.approx(0.2))
    for _ in range(2):
        resumed = project.run(resume=True, max_cost=1)
        assert (resumed.summary.spend.cost, resumed.info.charged) == pytest.approx((0.4, 0.4))
