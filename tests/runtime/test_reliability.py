"""Retries, concurrency limits and the cost limit."""

import socket
import threading
import time
from email.utils import formatdate

import pytest

from tests.support.project import (
    DISCONNECT,
    MockResponse,
    MockServer,
    get_statuses,
    make_cases,
    make_chat_response,
    make_error_response,
    make_numbered_cases,
)


@pytest.mark.parametrize(
    "failure",
    [
        make_error_response(500),
        make_error_response(503),
        make_error_response(529),
        make_error_response(429),
        DISCONNECT,
        MockResponse({"error": {"code": 502, "message": "upstream"}}),
        MockResponse({"choices": []}),
        MockResponse("<html>"),
        make_chat_response("half", finish="error"),
    ],
)
@pytest.mark.slow
def test_transient_failure_is_retried(project, server, failure):
    server.script = [failure, failure]
    result = project.run_result(providers=[server.model()])
    assert (result.output.value, result.output.retries) == ("hello", 2)


def test_error_body_with_status_200_is_a_target_error(project, server):
    server.reply = MockResponse({"error": {"message": "Provider returned error"}})
    result = project.run_result(providers=[server.model(maxRetries=1)], checks=[{"type": "not-contains", "value": "x"}])
    assert (result.status, result.verdict.reason) == ("target_error", "HTTP 200: Provider returned error (2 attempts)")


def test_bad_request_is_not_retried(project, server):
    server.script = [make_error_response(400, "context length exceeded")]
    project.write_suite(providers=[server.model()], tests=make_cases("a", "b"))
    assert get_statuses(project.run(concurrency=1).results()) == ["target_error", "passed"]
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "error_response",
    [
        lambda request: make_error_response(429, headers={"Retry-After": "1"}),
        lambda request: make_error_response(503, headers={"retry-after-ms": "1000"}),
        lambda request: make_error_response(429, headers={"Retry-After": formatdate(time.time() + 2.1, usegmt=True)}),
        lambda request: make_error_response(
            429, "You exceeded your current quota, check your billing details", details=[{"retryDelay": "1s"}]
        ),
    ],
)
@pytest.mark.slow
def test_retry_waits_for_the_requested_delay(project, server, error_response):
    server.script = [error_response]
    assert project.run_result(providers=[server.model()]).status == "passed"
    assert server.requests[1].at - server.requests[0].at >= 0.99


@pytest.mark.slow
def test_hanging_call_times_out(project, server):
    server.reply = lambda request: time.sleep(2 if request.prompt == "slow" else 0) or make_chat_response("a")
    results = project.run_results(
        providers=[server.model(timeoutMs=500, maxRetries=1)], tests=make_cases("slow", "quick")
    )
    assert get_statuses(results) == ["target_error", "passed"]
    assert results[0].trial.error.kind == "timeout"


@pytest.mark.parametrize(
    ("error_response", "kind", "expected_hint"),
    [
        (make_error_response(401), "credentials", "Check `apiKey`"),
        (
            make_error_response(400, "API key not valid", details=[{"reason": "API_KEY_INVALID"}]),
            "credentials",
            "Check `apiKey`",
        ),
        (make_error_response(429, code="insufficient_quota"), "quota", "Add credit"),
        (make_error_response(400, "Your credit balance is too low"), "quota", "Add credit"),
        (make_error_response(402), "quota", "Add credit"),
        (MockResponse({"error": {"code": 402, "message": "no credit"}}), "quota", "Add credit"),
        (make_error_response(429, headers={"Retry-After": "3600"}), "quota", "3600 s"),
        (make_error_response(404), "unavailable", "Check the model's name"),
    ],
)
@pytest.mark.slow
def test_permanent_error_stops_the_run_immediately(project, server, error_response, kind, expected_hint):
    echo_response = server.reply
    server.reply = error_response
    project.write_suite(providers=[server.model()], tests=make_numbered_cases(100))
    run = project.run()
    assert (run.summary.verdict, run.info.stop_kind, run.summary.overall.not_run) == ("incomplete", kind, 100)
    assert expected_hint in run.info.stop_reason
    assert len(server.requests) <= 8
    server.reply = echo_response
    assert project.run(resume=True).summary.overall.passed == 100


def test_unreachable_server_stops_the_run_and_resume_completes_it(project):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        config = {"apiBaseUrl": f"http://127.0.0.1:{port}", "maxRetries": 0}
        project.write_suite(providers=[{"id": "openai:m", "config": config}], tests=make_numbered_cases(100))
        assert project.run().info.stop_kind == "unavailable"
    with MockServer(port):
        assert project.run(resume=True).summary.overall.passed == 100


@pytest.mark.slow
def test_all_trials_pass_despite_random_faults(project, stub):
    faulty_server = stub("--faults", 0.2)
    project.write_suite(providers=[faulty_server.model], tests=make_numbered_cases(300))
    summary = project.run().summary
    assert (summary.overall.passed, summary.spend.retries) == (300, faulty_server.counts["faults"])


@pytest.mark.slow
def test_all_trials_pass_under_a_rate_limit(project, stub):
    limited_server = stub("--rps", 100, "--latency", 0.05)
    project.write_suite(providers=[limited_server.model], tests=make_numbered_cases(300))
    assert project.run().summary.overall.passed == 300
    assert 0 < limited_server.counts["rate_limited"] < 150


class TestConcurrency:
    @pytest.mark.parametrize(("max_concurrency", "min_peak"), [(None, 33), (5, 5), (1, 1)])
    @pytest.mark.slow
    def test_model_concurrency_grows_to_the_limit(self, project, server, max_concurrency, min_peak):
        server.delay = 0.3 if max_concurrency is None else 0.05
        project.write_suite(
            providers=[server.model()], tests=make_numbered_cases(200 if max_concurrency is None else 15)
        )
        project.run(concurrency=max_concurrency)
        assert min_peak <= server.peak <= (max_concurrency or 64)

    def test_concurrency_limit_is_shared_across_providers(self, project, server):
        server.delay = 0.05
        project.write_suite(
            providers=[server.model("openai:a"), server.model("openai:b")], tests=make_numbered_cases(8)
        )
        project.run(concurrency=3)
        assert server.peak == 3

    @pytest.mark.parametrize(("max_concurrency", "peak"), [(None, 4), (12, 12)])
    @pytest.mark.slow
    def test_application_concurrency_defaults_to_four(self, project, server, max_concurrency, peak):
        server.delay = 0.2
        server.reply = "a"
        project.write_suite(providers=[server.url], prompts=["a", "b"], tests=make_numbered_cases(12))
        project.run(concurrency=max_concurrency)
        assert server.peak == peak

    @pytest.mark.slow
    def test_concurrency_decreases_for_a_queueing_server(self, project, server):
        lock = threading.Lock()
        active_counts = []

        def respond_serially(request):
            active_counts.append(server.active)
            with lock:
                time.sleep(0.04)
            return make_chat_response("a")

        server.reply = respond_serially
        project.write_suite(providers=[server.model()], tests=make_numbered_cases(100))
        assert project.run().passed
        assert sorted(active_counts[-30:])[15] <= 4

    @pytest.mark.slow
    def test_concurrency_decreases_after_rate_limit_responses(self, project, server):
        server.reply = lambda request: (
            make_error_response(429) if server.active > 3 else time.sleep(0.02) or make_chat_response("a")
        )
        project.write_suite(providers=[server.model()], tests=make_numbered_cases(100))
        assert project.run().passed
        assert len(server.requests) < 140


class TestCostLimit:
    def test_run_stops_at_the_limit_and_resumes(self, project, server):
        server.delay = 0.01
        project.write_suite(
            providers=[server.model(cost=0.001, max_tokens=5)], tests=make_numbered_cases(100)
        )  # $0.015 a call
        run = project.run(max_cost=0.5)
        assert (run.info.stop_kind, run.summary.verdict) == ("budget", "incomplete")
        assert 0.45 <= len(server.requests) * 0.015 <= 0.5
        assert run.summary.spend.cost == pytest.approx(len(server.requests) * 0.015)
        for max_cost in (0.5, 1.0):  # The limit includes the cost before the resume.
            assert project.run(resume=True, max_cost=max_cost).summary.spend.cost <= max_cost
        finished = project.run(resume=True, max_cost=5)
        assert (finished.id, finished.passed, len(server.requests)) == (run.id, True, 100)

    def test_limit_is_shared_across_providers(self, project, server):
        project.write_suite(
            providers=[server.model(f"openai:{name}", cost=0.001) for name in "abc"], tests=make_numbered_cases(30)
        )
        project.run(max_cost=0.2)
        assert 0.1 < len(server.requests) * 0.015 <= 0.2

    def test_cached_outputs_are_not_charged(self, project, server):
        project.run_results(providers=[server.model(cost=0.001)])
        assert project.run(max_cost=0).passed

    def test_unknown_price_is_rejected_before_any_call(self, project, server):
        project.write_suite(providers=[server.model()])
        assert "price of `openai:test` is unknown" in project.get_run_error(max_cost=1)
        assert server.requests == []

    def test_cost_reported_by_an_application_is_charged(self, project):
        project.write("app.py", "def call_api(prompt): return {'output': 'a', 'cost': 1}")
        project.write_suite(providers=["file://app.py"], tests=make_numbered_cases(10))
        assert project.run(max_cost=3.5).summary.spend.cost == 3
        assert "counts only the `cost` that it reports" in project.notes[0]

    def test_cost_reported_by_a_check_is_charged(self, project):
        project.write_suite(
            tests=make_numbered_cases(50), checks=[{"type": "python", "value": "{'pass': True, 'cost': 1}"}]
        )
        run = project.run(max_cost=3.5)
        assert (run.info.stop_kind, run.summary.spend.cost) == ("budget", 3)
