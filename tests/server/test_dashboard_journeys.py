"""End-to-end tests of the dashboard and the HTML reports, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

import goldgate
from tests.support.browser import start_server
from tests.support.project import make_chat_response, make_numbered_cases, wait_until

MARKUP = '<script>alert(1)</script><img src="http://example.invalid/x" onerror="alert(2)">![x](http://example.invalid)'


@pytest.fixture
def demo(project):
    completed = project.run_cli("demo")
    assert completed.returncode == 0
    assert re.search(r"goldgate-demo/report\.html .* `goldgate serve`", completed.stdout.splitlines()[-1])


def press_and_navigate(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def test_alert_links_to_the_diff_of_the_regressed_case(demo, site, page):
    page.goto(site.url)
    alert = page.locator("#alerts .banner")
    expect(alert).to_contain_text("Category confidentiality got worse: the pass rate went from 80.0% to 66.7%.")
    alert.get_by_role("link", name="nda-07").click()
    expect(page.locator("article del")).to_have_text("84")
    expect(page.locator("article ins")).to_have_text("85")
    second_page = page.context.new_page()
    second_page.goto(page.url)
    second_page.get_by_role("link", name="nda-07").click()
    expect(second_page.locator(".scores")).to_contain_text("secrecy_months is 85, expected 84")
    expect(second_page.locator("#history .pill")).to_have_text(["✗ failed", "✓ passed"])


def test_correcting_a_golden_releases_a_version_that_the_next_run_uses(demo, project, site, page):
    directory = project.directory / "goldgate-demo/goldens/contract_review"
    released = (directory / "versions/v1.0.jsonl").read_bytes()
    source = (directory / "cases.yaml").read_text()
    page.goto(f"{site.url}/runs/v8?q=nda-07")
    page.get_by_role("link", name="nda-07").click()
    page.get_by_role("link", name="Edit this golden").click()
    page.get_by_label("Expected output").fill('{"secrecy_months": 85')
    page.get_by_role("button", name="Save as v1.1").click()
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    expect(page.get_by_label("Expected output")).to_have_value('{"secrecy_months": 85')
    page.get_by_label("Expected output").fill('{"secrecy_months": 85}')
    page.get_by_role("button", name="Save as v1.1").click()
    expect(page.get_by_role("heading", name="From v1.0 to v1.1")).to_be_visible()
    expect(page.locator("ins")).to_have_text("85")
    assert (directory / "versions/v1.0.jsonl").read_bytes() == released
    removed_lines = set(source.splitlines()) - set((directory / "cases.yaml").read_text().splitlines())
    assert removed_lines == {"  expected: {secrecy_months: 84}"}
    run = goldgate.run("goldgate-demo")
    assert (run.info.suites[0].golden_version, next(run.results(case="nda-07")).status) == ("v1.1", "passed")
    page.goto(site.url)
    expect(page.locator("text.mark")).to_have_text("goldens v1.1")


def test_dashboard_labels_produce_the_same_calibration_as_the_cli(project, server, site, page):
    def judge(request):
        is_even = int(re.search(r"case (\d+)", request.prompt)[1]) % 2 == 0
        return make_chat_response(json.dumps({"reason": "the judge's secret", "pass": is_even, "score": int(is_even)}))

    server.reply = judge
    rubric = {"type": "llm-rubric", "value": "Is even", "metric": "even", "provider": server.model()}
    project.write_suite(name="numbers", tests=make_numbered_cases(50), checks=[rubric])
    project.run()
    page.goto(f"{site.url}/label")
    page.get_by_role("row", name="even").get_by_role("link", name="Label").click()
    for label_count in range(30):
        expect(page.get_by_text(f"{label_count} of 30 labelled")).to_be_visible()
        assert "secret" not in page.content()
        is_even = int(page.locator("#output").inner_text().split()[1]) % 2 == 0
        press_and_navigate(page, "p" if is_even != (label_count < 3) else "f")
    expect(page.locator(".banner:visible h2")).to_contain_text("Usable")
    expect(page.get_by_role("heading", name="3 disagreements")).to_be_visible()
    cells = [int(text) for text in page.locator(".confusion b").all_inner_texts()]
    assert (cells[0] + cells[3], cells[1] + cells[2]) == (27, 3)
    assert project.run().summary.spend.judges == [("even", "calibrated")]
    calibration = goldgate.calibrate("calibrations/numbers-even.csv")
    assert (calibration.n, calibration.agreement) == (30, 0.9)
    expect(page.get_by_role("row", name=re.compile("^Kappa"))).to_contain_text(f"{calibration.kappa:.3f}")


def test_pairs_are_labelled_in_shuffled_order_and_calibrate_the_pairwise_judge(project, server, site, page):
    for prompt in ("old {{text}}", "new {{text}}"):
        project.write_suite(prompts=[prompt], tests=make_numbered_cases(24))
        project.run()

    def is_candidate_first(request):
        return request.prompt.index("new case") < request.prompt.index("old case")

    server.reply = lambda request: make_chat_response(
        json.dumps({"reason": "r", "score": "first" if is_candidate_first(request) else "second"})
    )
    assert goldgate.pairwise("previous", "last", judge=server.model()).wins == 24
    page.goto(f"{site.url}/compare")
    expect(page.locator("#pairwise")).to_contain_text("24 · 0 · 0")
    page.get_by_role("link", name="Label pairs blind").click()
    candidate_was_left = []
    for label_count in range(24):
        candidate_was_left.append(page.locator("#left").inner_text().startswith("new"))
        candidate_key = "ArrowLeft" if candidate_was_left[-1] else "2"
        press_and_navigate(page, "t" if label_count < 2 else candidate_key)
    assert 0 < sum(candidate_was_left) < 24
    expect(page.get_by_role("row", name="Agreement on the verdict")).to_contain_text("91.7%")
    (sheet,) = project.directory.glob("calibrations/pairs-*.csv")
    assert goldgate.calibrate(sheet, judge="judge", pairs=True).agreement == 22 / 24
    assert "candidate in 22 pairs and the baseline in 0, with 2 ties" in site.get_page("/compare")


def test_a_run_in_progress_updates_without_a_reload(project, site, page):
    project.write(
        "app.py",
        """
        import pathlib, time
        def call_api(prompt, options, context):
            while prompt == "case 2" and not pathlib.Path("go").exists():
                time.sleep(0.02)
            return {"output": prompt}
        """,
    )
    project.write_suite(providers=["file://app.py"], tests=make_numbered_cases(3))
    with project.start("run", "-j", 1) as process:
        try:
            wait_until(lambda: [run for run in goldgate.runs() if run.stored.count_statuses()["passed"] == 2], 60)
            page.goto(f"{site.url}/runs/last")
            expect(page.get_by_text("Running: 2 of 3 trials are done")).to_be_visible()
        finally:
            project.write("go", "")
            process.communicate()
    expect(page.locator("h1")).to_contain_text("✓ passed")
    expect(page.locator(".matrix .pill")).to_have_text(["✓ passed"] * 3)


def test_html_report_works_offline_and_is_searchable(project, page):
    tests = [{**case, "category": "ab"[index % 2]} for index, case in enumerate(make_numbered_cases(120))]
    project.write_suite(tests=tests, checks=[{"type": "not-contains", "value": "11"}])
    project.run_cli("run", "-o", "report.html")
    page.context.set_offline(True)
    page.goto((project.directory / "report.html").as_uri())
    rows = page.locator(".matrix > tbody > tr:visible")
    status = page.get_by_role("status")
    expect(page.locator(".tile").first).to_contain_text("90.8%")
    expect(status).to_have_text("1 to 50 of 120")
    expect(rows.first).to_contain_text("failed")
    page.get_by_role("link", name="not-contains").click()
    expect(rows).to_have_count(11)
    page.get_by_label("Category").select_option("b")
    page.keyboard.press("Tab")
    page.get_by_label("Search").fill("CASE 115")
    page.reload()
    expect(status).to_have_text("1 to 1 of 1")
    rows.locator("summary").click()
    expect(rows.locator(".scores")).to_contain_text('contains "11"')


def test_the_report_of_a_gate_links_its_verdict_to_the_diffs(demo, project, page):
    page.context.set_offline(True)
    page.goto((project.directory / "goldgate-demo/report.html").as_uri())
    expect(page.get_by_role("row", name="Overall")).to_contain_text("76.7%84.4%")
    page.locator(".banner").get_by_role("link", name="nda-11").click()
    expect(page.locator("article:target")).to_contain_text("broke nda-11")


def test_markup_is_escaped_and_pages_fit_a_narrow_viewport(project, page):
    row = {"id": MARKUP, "input": MARKUP, "expected": MARKUP, "category": MARKUP, "expected_tool_calls": [MARKUP]}
    project.write("cases.jsonl", json.dumps(row))
    goldgate.golden_sets.import_file("cases.jsonl", "odd", note=MARKUP)
    keys = {"name": MARKUP, "goldens": "odd", "tests": None, "defaultTest": {"assert": [{"type": "equals"}]}}
    project.write_suite(prompts=[{"raw": "{{input}}", "label": MARKUP}], **keys)
    project.run(tags=[MARKUP], system_version=MARKUP)
    project.write_suite(prompts=[{"raw": "{{input}}</pre></script>", "label": MARKUP}], **keys)
    project.run_cli("gate", "--baseline", "last", "-o", "gate.html", "--save", "run.html")
    page.set_viewport_size({"width": 380, "height": 700})
    with start_server(project) as site:
        paths = ["", "runs", "runs/last", "runs/last/cases/0", "compare", "gates/last", "goldens", "label"]
        paths += ["goldens/odd/versions", "label/rate?run=last", f"runs/{MARKUP.replace('/', '')}"]
        files = [(project.directory / name).as_uri() for name in ("gate.html", "run.html")]
        for url in [*(f"{site.url}/{path}" for path in paths), *files]:
            page.goto(url)
            expect(page.locator("main")).to_contain_text("<script>alert(1)")
            assert page.locator("main img, main script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= 380, url


def test_the_theme_follows_the_system_until_it_is_switched(site, page):
    def is_dark():
        return (
            int(re.search(r"\d+", page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))[0]) < 50
        )

    page.emulate_media(color_scheme="dark")
    page.goto(site.url)
    assert is_dark()
    page.get_by_role("button", name="Switch between light and dark").press("Enter")
    page.reload()
    assert not is_dark()
