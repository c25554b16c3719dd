import html
import json
import re
import time
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from goldgate.core.records import ToolCall
from goldgate.goldens import operations as goldens
from goldgate.goldens.golden_set import MANIFEST
from goldgate.production.drift.check import drift
from goldgate.production.review import promotion
from goldgate.production.trace import Step, Trace
from tests.support import shop_traffic
from tests.support.browser import start_server
from tests.support.live_traffic import run_server
from tests.support.project import wait_until
from tests.support.shop_traffic import GOLDENS, HOUR, REFUSAL, SERIES, generate_traffic, record_traffic

MARKUP = '<img src="x" onerror="alert(1)"><script>alert(2)</script></textarea>{{ 7*7 }}'
NOON = 1_767_268_800  # 1 January 2026


def import_goldens(project, name="support", rows=GOLDENS):
    goldens.import_file(project.write(f"{name}.jsonl", "\n".join(map(json.dumps, rows))), name)


def wait_for_page(site, path):
    """Return the page at `path` once its background computation has finished."""
    pages = []
    wait_until(lambda: pages.append(site.get_page(path)) or "aria-busy" not in pages[-1], 60)
    return html.unescape(pages[-1])


def list_trace_ids(site, path):
    return re.findall(r"<code>([^<]+)</code></a>", wait_for_page(site, path))


def list_all_trace_ids(site, path):
    next_links = re.findall(r'href="([^"]+)" data-key="]"', wait_for_page(site, path))
    return list_trace_ids(site, path) + (list_all_trace_ids(site, next_links[0]) if next_links else [])


def build_trace_path(trace_id, app="default"):
    return "/traces/show?" + urlencode({"app": app, "id": trace_id})


def make_refused_trace(trace_id, question="Can I pay with points?", **fields):
    return Trace(trace_id, NOON, question, REFUSAL, **fields)


def test_drift_alert_links_to_a_trace_that_can_be_promoted(project, site, page):
    import_goldens(project)
    record_traffic(generate_traffic(time.time(), 6, 1500, bad_hours=1, series=SERIES[::2]))
    shop_traffic.score_sample()
    alert = next(alert for alert in drift().alerts if alert.signal == "refusal_rate")

    page.goto(site.url)
    banner = page.locator(".banner", has_text="Refusal rate drifted")
    banner.get_by_role("link", name="Charts").click()
    expect(banner).to_contain_text(f"rose from {alert.before:.1%} to {alert.after:.1%}, since about")
    expect(page.get_by_label("App")).to_have_value("support-bot")
    expect(page.locator(".card", has_text="of outputs")).to_contain_text("drift began")
    expect(page.locator(".card", has_text="of requests")).not_to_contain_text("drift began")
    charts = {"Refusal rate", "Error rate", "Latency", "Output length", "Cost", "Tokens", "Tools", "Score: helpful"}
    assert charts <= set(page.locator(".card:has(.chart) h2").all_inner_texts())

    banner.get_by_role("link", name=alert.examples[0]).click()
    expect(page.locator("pre", has_text=REFUSAL)).to_be_visible()
    expect(page.get_by_label("Expected output")).to_have_value("")
    expect(page.get_by_role("checkbox")).not_to_be_checked()
    page.get_by_role("button", name="Promote as support v1.1").click()
    expect(page.get_by_role("alert")).to_contain_text("needs an expected answer")

    page.get_by_role("textbox", name="Input").fill("Where is my canoe?\nIt is late.")
    page.get_by_label("Expected output").fill("It arrives on Thursday.")
    page.get_by_label("Expected tools").fill("track_order")
    page.get_by_label("Reviewer").fill("support team")
    page.get_by_role("button", name="Promote as support v1.1").click()
    expect(page.get_by_role("heading", name="A golden in support v1.1")).to_be_visible()
    page.get_by_role("link", name="See the golden").click()
    expect(page.get_by_label("Expected output")).to_have_value("It arrives on Thursday.")

    (new_golden,) = [golden for golden in goldens.read("support@v1.1") if golden.golden_id.startswith("trace-")]
    assert (new_golden.input, new_golden.expected_tool_calls) == ("Where is my canoe?\nIt is late.", ["track_order"])
    assert (new_golden.metadata["trace"]["id"], new_golden.metadata["labelled_by"]) == (
        alert.examples[0],
        "support team",
    )
    assert len(goldens.read("support@v1.0")) == len(GOLDENS)


def test_keyboard_review_of_several_traces_creates_a_golden_set(site, page):
    questions = ["Can I pay with points?", "Please delete the account", "Which tent sleeps four"]
    record_traffic([make_refused_trace(f"t{number}", text) for number, text in enumerate(questions)])
    page.goto(site.url + "/traces/review")
    for remaining_count, action in ((3, "Dismiss"), (2, "Save for later"), (1, "Save for later")):
        expect(page.locator(".traces .pill", has_text="refused")).to_have_count(remaining_count)
        page.keyboard.press("n")
        if remaining_count == 2:
            page.get_by_label("Expected output").fill("Yes.")
        elif remaining_count == 1:
            page.get_by_role("checkbox").check()
        page.get_by_role("button", name=action).press("Enter")
        page.wait_for_url("**/traces/review")
    expect(page.get_by_role("heading", name="Nothing to review")).to_be_visible()
    assert not goldens.list_sets()
    page.get_by_role("button", name="Promote into a new version").click()
    expect(page.get_by_role("heading", name="production v1.0 has 2 new goldens")).to_be_visible()
    assert {golden.expected_output for golden in goldens.read("production")} == {"Yes.", REFUSAL}


def test_trace_content_is_escaped_and_fits_a_narrow_viewport(project, site, page):
    import_goldens(project)
    steps = (Step(MARKUP, "tool", "a", "b", input=MARKUP, error=MARKUP), Step("its own parent", id="b", parent="b"))
    name = f"../?#&{MARKUP}"
    record_traffic([Trace(name, NOON, MARKUP, MARKUP, name, name, tool_calls=(ToolCall(MARKUP, MARKUP),), steps=steps)])
    page.set_viewport_size({"width": 380, "height": 800})
    for path in ("/production", "/traces/coverage", "/traces/review", "/traces", None):
        if path:
            page.goto(site.url + path)
        else:
            page.locator(".traces th a").click()
        expect(page.locator("[aria-busy]")).to_have_count(0)
        expect(page.locator("main")).to_contain_text('<img src="x"')
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 380, path
    expect(page.get_by_role("textbox", name="Input")).to_have_value(MARKUP)


@pytest.mark.slow
def test_empty_pages_suggest_a_command(site):
    for path in ("/production", "/traces", "/traces/review", "/traces/coverage"):
        assert "goldgate ingest" in site.get_page(path)
    record_traffic([make_refused_trace("t")], sample_rate=0)
    for path in ("/traces", "/traces/review", build_trace_path("t")):
        assert "goldgate ingest --sample-rate 1" in wait_for_page(site, path)
    assert "goldgate goldens import" in wait_for_page(site, "/traces/coverage")
    assert "goldgate traces score" in wait_for_page(site, "/production")


@pytest.mark.slow
def test_viewing_empty_traffic_pages_creates_no_store(project):
    project.write("production.goldgate.yaml", {"online": {"suite": "checks.yaml"}})
    with start_server(project) as site:
        for path in ("/", "/production", "/traces", "/traces/review", "/traces/coverage", "/metrics"):
            site.get_page(path)
        assert site.send_request(build_trace_path("t")).status == 404
        assert project.run_cli("drift").returncode == 101
        assert "No trace matches" in project.run_cli("traces", "list").stdout
    assert not (project.directory / ".goldgate").exists()


@pytest.mark.slow
def test_sparse_or_stopped_traffic_is_not_reported_as_steady(project, site):
    record_traffic([make_refused_trace("t")])
    text = wait_for_page(site, "/production")
    assert "Traffic has stopped for default" in text
    assert "No drift" not in text
    assert "--until 2026-01-01T12:01Z" in text
    assert "Traffic stopped at 2026-01-01 12:00 UTC" in text
    record_traffic(generate_traffic(time.time() - 3 * HOUR, 3, 1000, series=SERIES[:1]))
    text = wait_for_page(site, "/production")
    assert "Traffic stopped at" in text
    assert "banner good" not in text
    record_traffic(generate_traffic(time.time(), 3, 3000, series=SERIES[2:]))
    for path in ("/production", "/"):
        assert "Traffic has stopped for support-bot" in wait_for_page(site, path)
    record_traffic([Trace("t", time.time(), "q", "a", app="thin")])
    assert "Too little data from the app thin" in wait_for_page(site, "/production")


@pytest.mark.slow
def test_chart_points_link_to_the_traces_of_their_period(site):
    hours = [NOON + 60 + HOUR * (number // 20) for number in range(40)]
    record_traffic(
        Trace(f"t{index}", timestamp, "hi", REFUSAL if index >= 35 else "Hello.", model="m")
        for index, timestamp in enumerate(hours)
    )
    text = wait_for_page(site, "/production?range=24h")
    assert "m: 0.0% in 20 traces\n01 Jan 12:00 to 13:00 UTC" in text
    (link,) = re.findall(r'<a href="([^"]+)"[^>]*><path[^>]*><title>m: 25.0% in 20 traces\n01 Jan 13:00', text)
    assert list_trace_ids(site, link) == ["t39", "t38", "t37", "t36", "t35"]
    assert "do not record latency, cost, tokens" in text
    assert "m: 25.0%" not in wait_for_page(site, "/production?range=24h&until=2026-01-01T13:00Z")
    assert "No traffic in this period" in wait_for_page(site, "/production?until=2025-06-01")


@pytest.mark.slow
def test_search_filters_and_paging(site):
    record_traffic(
        Trace(f"t{index}", NOON + index // 7, f"question {index}", "Fine.", "ab"[index % 2]) for index in range(120)
    )
    record_traffic([Trace("broken", NOON - 1, "100% Rare_word", error="boom", tool_calls=(ToolCall("pay"),))])
    record_traffic([make_refused_trace("unsampled")], sample_rate=0)
    assert list_all_trace_ids(site, "/traces") == [f"t{index}" for index in reversed(range(120))] + ["broken"]
    for query in ("q=100%25+rare_WORD", "show=failed", "tool=pay", "app=default", "until=2026-01-01T12:00Z"):
        assert list_trace_ids(site, f"/traces?{query}") == ["broken"]
    assert list_trace_ids(site, "/traces?show=refused") == []
    assert (
        list_trace_ids(site, "/traces?show=refused&among=all")
        == list_trace_ids(site, "/traces?q=unsampled")
        == ["unsampled"]
    )
    record_traffic(
        (Trace(f"e{index}", NOON + 1000 * index, app="c", error="boom" if index % 3 else "") for index in range(100)),
        sample_rate=0,
    )
    errors = "/traces?app=c&show=failed&among=all"
    assert list_all_trace_ids(site, errors) == [f"e{index}" for index in reversed(range(100)) if index % 3]
    assert list_trace_ids(site, f"{errors}&since=2026-01-01T12:30Z&until=2026-01-01T13:10Z") == ["e4", "e2"]


@pytest.mark.slow
def test_coverage_page_lists_the_largest_uncovered_group(project, site):
    import_goldens(project)
    questions = [GOLDENS[0]["input"]] * 3 + ["Quel temps fait-il demain"]
    record_traffic(Trace(f"t{number}", NOON, text, "Fine.") for number, text in enumerate(questions))
    text = wait_for_page(site, "/traces/coverage")
    assert "<b>75.0%</b>" in text
    assert f'href="{build_trace_path("t3")}">Quel temps fait-il demain' in text


@pytest.mark.slow
def test_a_review_keeps_the_types_of_variables_and_can_be_undone(project, site):
    import_goldens(project, rows=[{"input": {"question": "Why?", "days": 1, "plan": "free"}, "expected": "Because."}])
    record_traffic([make_refused_trace("t", {"question": "How\r\nlong?", "days": 30})])
    assert '<textarea name="var.plan" required>' in site.get_page(build_trace_path("t"))
    form = {
        "var.question": "How\r\nlong?",
        "var.days": "31",
        "var.plan": "pro",
        "expected": "A month.",
        "reviewer": "r",
    }
    response = site.send_request(build_trace_path("t"), form | {"accept": "on"})
    assert (response.status, "not both" in response.text, "A month." in response.text) == (400, True, True)
    assert site.send_request(build_trace_path("t"), form).status == 303
    assert promotion.waiting()[0].golden["input"] == {"question": "How\r\nlong?", "days": 31, "plan": "pro"}
    assert "A month." in site.get_page(build_trace_path("t"))
    site.send_request(build_trace_path("t"), {"action": "dismiss"})
    assert (promotion.waiting(), "Reopen" in site.get_page(build_trace_path("t"))) == ([], True)
    site.send_request(build_trace_path("t"), {"action": "reopen"})
    assert list_trace_ids(site, "/traces/review") == ["t"]


@pytest.mark.slow
def test_duplicate_input_is_not_reported_as_added(project, site):
    import_goldens(project)
    record_traffic([make_refused_trace("t", GOLDENS[0]["input"])])
    response = site.send_request(build_trace_path("t"), {"action": "promote", "expected": "Soon.", "reviewer": "r"})
    assert "Nothing was added to support" in response.text
    assert "has the same input" in response.text


@pytest.mark.slow
def test_target_set_accepts_a_name_but_not_a_path(project, site):
    record_traffic([make_refused_trace("t")])
    for name in ("../elsewhere", str(project.directory / "elsewhere"), ".."):
        assert (
            site.send_request(build_trace_path("t"), {"action": "promote", "expected": "Yes.", "set": name}).status
            == 400
        )
    assert not promotion.waiting()
    assert (
        site.send_request(
            build_trace_path("t"), {"action": "promote", "expected": "Yes.", "set": "mine", "reviewer": "r"}
        ).status
        == 303
    )
    assert [golden.input for golden in goldens.read("mine")] == ["Can I pay with points?"]


@pytest.mark.slow
def test_invalid_queries_and_settings_are_reported(project, site):
    record_traffic([make_refused_trace("t")])
    for path, status in (
        ("/production?app=defualt", 404),
        ("/production?range=1y", 400),
        ("/traces?before=nan", 400),
        ("/traces?key=" + "9" * 30, 400),
        ("/traces/review?set=../x", 404),
        (build_trace_path("gone"), 404),
    ):
        assert site.send_request(path).status == status, path
    for path in ("/traces?since=soon", "/production?until=soon", "/traces/review?since=soon"):
        assert "is not a date or an age" in wait_for_page(site, path)
    project.write("production.goldgate.yaml", "drfit: {}")
    record_traffic([make_refused_trace("u")])
    assert "Checking for drift failed" in wait_for_page(site, "/production")
    assert REFUSAL in wait_for_page(site, build_trace_path("t"))


@pytest.mark.parametrize(
    ("body", "content_type"), [(b"note=caf\xe9", "application/x-www-form-urlencoded"), (b"x", "multipart/form-data")]
)
@pytest.mark.slow
def test_malformed_form_returns_400(tmp_path, body, content_type):
    with run_server(tmp_path, "serve") as server:
        assert server.request("POST", "/traces/review", body, {"Content-Type": content_type}).status == 400
    assert "Traceback" not in server.stderr


@pytest.mark.slow
def test_invalid_golden_set_does_not_hide_traces_or_cases(project, site):
    import_goldens(project, rows=GOLDENS[:1])
    project.run(project.write_suite(goldens="support", tests=None, checks=[{"type": "is-json"}], prompts=["{{input}}"]))
    record_traffic([make_refused_trace("t")])
    project.write(f"goldens/support/{MANIFEST}", "<<<<<<< HEAD\nversions: [\n")
    text = wait_for_page(site, build_trace_path("t"))
    assert REFUSAL in text and MANIFEST in text
    assert GOLDENS[0]["input"] in site.get_page("/runs/last/cases/0")


def test_resaving_a_review_preserves_tool_call_arguments(project, site, page):
    import_goldens(project)
    record_traffic([make_refused_trace("t")])
    calls = ["find", {"name": "pay", "arguments": {"points": 5}}]
    promotion.answer("t", "Yes.", tool_calls=calls)
    page.goto(site.url + build_trace_path("t"))
    page.get_by_label("Expected output").fill("Yes, you can.")
    page.get_by_role("button", name="Save for later").click()
    page.wait_for_url("**/traces/review")
    golden = promotion.waiting()[0].golden
    assert (golden["expected_output"], golden["expected_tool_calls"]) == ("Yes, you can.", calls)
